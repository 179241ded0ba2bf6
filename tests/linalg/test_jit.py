import errno

import pytest
from numba.core import caching, config

from commoncurve.linalg.jit import compiled


def double(x):
    return 2 * x


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cache_that_is_cut_short_is_made_again(tmp_path, suffix):
    assert compiled()(double)(1) == 2
    [path] = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:40])
    assert compiled()(double)(2) == 4
    again = compiled()(double)
    assert (again(3), sum(again.stats.cache_hits.values())) == (6, 1)


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert compiled()(double)(1) == 2
    assert not list(tmp_path.rglob("*.nb?"))
