import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The run stops unless the checks are really on: a group past the end must be an IndexError.
SCRIPT = """
import sys
import numpy as np, pytest
from commoncurve.linalg.sparse_rows import add_values

with pytest.raises(IndexError):
    add_values(np.zeros(4)[:2], np.array([2]), np.ones(1))
sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", sys.argv[1]]))
"""


def test_the_kernels_stay_within_their_arrays(tmp_path):
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "0"}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, HERE / "test_sparse_rows.py"],
        cwd=HERE.parents[1],
        env=os.environ | checked,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
