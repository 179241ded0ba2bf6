import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
KERNELS = ("sparse_rows", "site_products")
# The run stops unless the checks are really on: a lane past the end must be an IndexError.
SCRIPT = """
import sys
import numpy as np, pytest
from commoncurve.linalg.spline_kernels import fill_cubics

with pytest.raises(IndexError):
    fill_cubics(np.zeros((4, 1)), np.zeros(1, int), *np.zeros((3, 1)), np.zeros((1, 4, 3)))
sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", *sys.argv[1:]]))
"""


def test_the_kernels_stay_within_their_arrays(tmp_path):
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "0"}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *(HERE / f"test_{name}.py" for name in KERNELS)],
        cwd=HERE.parents[1],
        env=os.environ | checked,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
