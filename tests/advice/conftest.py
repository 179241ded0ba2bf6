import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, no_band):
    monkeypatch.chdir(tmp_path)
