"""What the benchmarks share: timing, memory, and running the R peers."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

INSTALL_PEERS = (
    "On Debian or Ubuntu, install the peers with\n"
    "    sudo apt-get install r-cran-{mgcv,survival,glmnet,lme4,survey,ordinal,jsonlite} "
    "r-cran-{cmprsk,conquer,quantreg} r-bioc-limma libopenblas0-pthread\n"
    "The last gives R a fast BLAS, without which the comparison is unfair to it."
)


class PeerError(RuntimeError):
    """A peer is not installed, or failed."""


def best_of(work: Callable[[], object], repeats: int = 5, threads: int = 1) -> float:
    """Return the least wall-clock seconds of `repeats` calls, with BLAS held to `threads`.

    One more call comes first and is not timed, so that imports and compilation are left out.
    """
    work()
    seconds = []
    with threadpool_limits(threads):
        for _ in range(repeats):
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
    return min(seconds)


def peak_mb() -> float:
    """This process's peak resident memory."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux `ru_maxrss` starts from the parent's.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def peak_mebibytes(work: Callable[[], object]) -> float:
    """The most that Python and NumPy hold during the work, beyond the table that it is given."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a fresh process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def run_r(script: str | Path, *arguments: object) -> Any:
    """Run an R script, named relative to this folder, on one thread; return the JSON it prints."""
    if shutil.which("Rscript") is None:
        raise PeerError(f"Rscript was not found. {INSTALL_PEERS}")
    done = subprocess.run(
        ["Rscript", str(Path(__file__).parent / script), *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise PeerError(f"{script} failed:\n{done.stderr.strip()}\n{INSTALL_PEERS}")
    return json.loads(done.stdout)


def compared(job: str, ours: float, peer: str, theirs: float) -> list[tuple[str, str]]:
    return [
        (f"{job}: commoncurve, one thread", f"{ours:.3f} s"),
        (f"{job}: {peer}", f"{theirs:.3g} s"),
        (f"{job}: speed-up", f"{theirs / ours:.3g} times"),
    ]
