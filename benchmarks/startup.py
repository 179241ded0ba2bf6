"""How long `commoncurve demo` takes, beside importing the libraries that it uses.

Each run is a new process, after a first run has compiled the bytecode and Numba's loops. There
are two baselines: all the package's dependencies, and only those that the demo is seen to load.
The command line collects garbage less often than Python's default, which the baselines keep.
"""

import os
import subprocess
import sys
import tempfile
import time

REPEATS = 7
USED = (
    "numpy",
    "scipy.linalg",
    "scipy.special",
    "pandas",
    "pyarrow.compute",
    "pyarrow.parquet",
    "numba",
    "formulaic",
    "msgspec",
    "threadpoolctl",
    "typer",
    "pydantic",  # Recent releases of Typer load it.
)
# The required packages that the demo can do without.
UNUSED = (
    "matplotlib.figure",
    "jinja2",
    "rich.progress",
    "fsspec",
    "clevercsv",
    "chardet",
)
# After a small fit, the longest of 30 large ones beyond the shortest.
LATER_WAIT = """
import sys, timeit, commoncurve as cc
small, large = (cc.simulate("boosting", n=n).data for n in (500, 2_000_000))
cc.fit("y ~ s(w) + x", small, site="site")
times = timeit.repeat(lambda: cc.fit("y ~ s(w) + x", large, site="site"), number=1, repeat=30)
waits = [each - min(times) for each in times]
print(f"{waits[0]:.2f} s at the first, and at most {max(waits):.2f} s", file=sys.stderr)
"""
DEMO = ["-m", "commoncurve", "demo"]


def _python(arguments: list[str], environment: dict[str, str]) -> tuple[float, float, str]:
    """The wall-clock seconds, processor seconds and standard error of one process."""
    before, start = os.times(), time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=True
    )
    wall, after = time.perf_counter() - start, os.times()
    return wall, sum(after[2:4]) - sum(before[2:4]), done.stderr


def run() -> list[tuple[str, str]]:
    """The commands take turns, and each one's best time counts."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {"PYTHONPYCACHEPREFIX": cache} | os.environ
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        trace = _python(["-X", "importtime", *DEMO], environment)[2]
        loaded = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
        used, unused = ", ".join(name for name in USED if name in loaded), ", ".join(UNUSED)
        commands = {
            "demo": DEMO,
            "help": ["-m", "commoncurve", "--help"],
            "used": ["-c", f"import {used}"],
            "all": ["-c", f"import {used}, {unused}"],
        }
        _python(commands["all"], environment)
        runs = [{n: _python(c, environment) for n, c in commands.items()} for _ in range(REPEATS)]
        fresh = [environment | {"NUMBA_CACHE_DIR": f"{cache}/loops {n}"} for n in range(3)]
        first = min(_python(DEMO, each)[0] for each in fresh)
        later = _python(["-c", LATER_WAIT], environment | {"NUMBA_CACHE_DIR": f"{cache}/later"})[2]
    wall, processor = ({n: min(r[n][kind] for r in runs) for n in commands} for kind in (0, 1))
    return [
        ("commoncurve --help", f"{wall['help']:.2f} s"),
        ("commoncurve demo", f"{wall['demo']:.2f} s"),
        ("The first, which compiles the loops", f"{first:.2f} s, {first / wall['demo']:.1f} times"),
        ("Waits in large fits that follow a first, small one", later.strip()),
        (f"Importing what the demo uses: {used}", f"{wall['used']:.2f} s"),
        ("The demo against those imports", f"{wall['demo'] / wall['used']:.2f} times"),
        ("The same, in processor time", f"{processor['demo'] / processor['used']:.2f} times"),
        (f"Importing those and also {unused}", f"{wall['all']:.2f} s"),
        ("The demo against all dependencies", f"{wall['demo'] / wall['all']:.2f} times"),
        ("The same, in processor time", f"{processor['demo'] / processor['all']:.2f} times"),
    ]
