import gc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from commoncurve.run.carriers.cluster import connect
from run.support import make_rows, running_cluster, write_files


@pytest.fixture(scope="session")
def frame():
    return make_rows()


@pytest.fixture(scope="session")
def files(frame, tmp_path_factory):
    return write_files(frame, tmp_path_factory.mktemp("rows"))


@pytest.fixture(scope="session")
def pool():
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        yield executor


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    pytest.importorskip("distributed")
    with running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def client(cluster):
    """Closed after each test, so that no other test finds a client open."""
    gc.collect()  # A stale client that is collected while another starts waits for that one's lock.
    with connect(cluster.address) as connected:
        connected.wait_for_workers(2, timeout=120)
        yield connected


@pytest.fixture
def streamed(monkeypatch):
    """Treat small files as large ones: keep no rows, and put sparse columns on disk."""
    monkeypatch.setattr("commoncurve.data.sources.SMALL_BYTES", 0)
    monkeypatch.setattr("commoncurve.run.carriers.carrier.KEPT_BYTES", 0)
    monkeypatch.setattr("commoncurve.run.carriers.carrier.MEMORY_BUDGET", 0)
