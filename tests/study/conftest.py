import pytest


@pytest.fixture(autouse=True)
def records(tmp_path_factory, monkeypatch):
    """Keep the sites' records out of the home folder."""
    folder = tmp_path_factory.mktemp("records")
    monkeypatch.setenv("COMMONCURVE_RECORDS", str(folder))
    return folder
