"""Settings of a whole process that its user, or Dask, may have made."""

import os
import platform
import socket
import subprocess
import sys

import pytest

import commoncurve as cc
from run.support import FORMULA, assert_same_fit

FAULTS = """
import resource, runpy, sys
import numpy as np

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        np.ones(100_000)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

before = faults()
runpy.run_path(sys.argv[1])["keep_freed_pages"]()
print(before, faults())
"""


def test_a_pool_works_where_sockets_have_a_timeout(frame, pool):
    socket.setdefaulttimeout(0.001)
    try:
        fit = cc.fit(FORMULA, frame, site="site", executor=pool)
    finally:
        socket.setdefaulttimeout(None)
    assert_same_fit(fit, cc.fit(FORMULA, frame, site="site"))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_arrays_keep_their_pages_under_the_setting_of_dasks_workers():
    from commoncurve.run.carriers import heap

    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    said = subprocess.check_output([sys.executable, "-c", FAULTS, heap.__file__], env=environment)
    before, after = map(int, said.split())
    assert after < before / 20
