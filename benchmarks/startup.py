"""How long `commoncurve demo` takes, beside importing the libraries that it uses.

Each run is a new process, after a first run has compiled the bytecode and Numba's loops. The
baseline imports only libraries that the demo loads too, so leaving one out earns the demo nothing.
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
)
# The required packages that the demo can do without.
UNUSED = (
    "matplotlib.figure",
    "jinja2",
    "rich.progress",
    "fsspec",
    "clevercsv",
    "charset_normalizer",
)
COMMANDS = {
    "demo": ["-m", "commoncurve", "demo"],
    "help": ["-m", "commoncurve", "--help"],
    "used": ["-c", f"import {', '.join(USED)}"],
    "all": ["-c", f"import {', '.join(USED + UNUSED)}"],
}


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
        trace = _python(["-X", "importtime", *COMMANDS["demo"]], environment)[2]
        loaded = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
        if unloaded := set(USED) - loaded:
            raise RuntimeError(f"The baseline imports {unloaded}, which the demo does not.")
        _python(COMMANDS["all"], environment)
        runs = [{n: _python(c, environment) for n, c in COMMANDS.items()} for _ in range(REPEATS)]
    wall, processor = ({n: min(r[n][kind] for r in runs) for n in COMMANDS} for kind in (0, 1))
    return [
        ("commoncurve --help", f"{wall['help']:.2f} s"),
        ("commoncurve demo", f"{wall['demo']:.2f} s"),
        (f"Importing what the demo uses: {', '.join(USED)}", f"{wall['used']:.2f} s"),
        ("The demo against those imports", f"{wall['demo'] / wall['used']:.2f} times"),
        ("The same, in processor time", f"{processor['demo'] / processor['used']:.2f} times"),
        (f"Importing those and also {', '.join(UNUSED)}", f"{wall['all']:.2f} s"),
        ("The demo against all dependencies", f"{wall['demo'] / wall['all']:.2f} times"),
    ]
