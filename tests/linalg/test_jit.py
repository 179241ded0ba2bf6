import errno
import os
import shutil
import subprocess
import sys

import pytest
from numba.core import caching, config

from commoncurve.linalg import jit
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


def test_an_index_that_outlives_a_failed_write_does_not_serve_other_code(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (first := compiled()(double))(1)
    first._cache.flush()
    with monkeypatch.context() as patch:
        patch.setattr(caching.IndexDataCacheFile, "_save_data", full)
        assert compiled()(double)(0.25) == 0.5
    assert compiled()(double)(0.25) == 0.5


KERNEL = """
from commoncurve.linalg import (
    helper,
)
from commoncurve.linalg.jit import kernel

@kernel
def outer(x):
    return helper.inner(x)
"""
HELPER = """
from commoncurve.constants import FACTOR
from commoncurve.linalg.jit import kernel

@kernel
def inner(x):
    return FACTOR * x
"""
RUN = """
import sys
from numba.core.caching import IndexDataCacheFile
from commoncurve.linalg.loops import outer
if sys.argv[1:]:
    IndexDataCacheFile._save_data = None
print(outer(1), sum(outer.stats.cache_hits.values()))
"""


def test_an_upgrade_that_changes_only_what_a_kernel_imports_gives_the_new_result(tmp_path):
    (linalg := tmp_path / "commoncurve" / "linalg").mkdir(parents=True)
    shutil.copy(jit.__file__, linalg)
    for name, text in {
        "__init__": "",
        "../__init__": "",
        "loops": KERNEL,
        "helper": HELPER,
    }.items():
        (linalg / f"{name}.py").write_text(text)

    def run(factor, *disk_is_full):
        (linalg.parent / "constants.py").write_text(f"FACTOR = {factor}")
        command = [sys.executable, "-B", "-c", RUN, *disk_is_full]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output(command, env=environment, text=True).split()

    assert run(2) == ["2", "0"]
    assert run(3, "full") == ["3", "0"]
    assert run(3) == ["3", "0"]
    assert run(3) == ["3", "1"]
