import gc
import secrets
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

# A shell's background jobs ignore Ctrl-C, and the tests that send it would wait for minutes.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Spare every collection of garbage a walk through all the libraries that the tests import."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def no_wait_for_the_disk():
    """Studies write thousands of files. Only a power cut could tell whether they were synced."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda descriptor: None)
        yield


@pytest.fixture
def no_band(monkeypatch):
    """Skip the simulation of the simultaneous band, for a test that never reads it."""
    monkeypatch.setattr("commoncurve.inference.contrast.Contrast.band", lambda *_: float("nan"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real data that the project may not redistribute."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(autouse=True)
def records(tmp_path_factory, monkeypatch):
    """Each test's sites have keys and budgets of their own, away from the home folder."""
    folder = tmp_path_factory.getbasetemp() / "records" / secrets.token_hex(8)
    monkeypatch.setenv("COMMONCURVE_RECORDS", str(folder))
    return folder
