"""Run the benchmarks: each module of this folder that has `run()`, which returns its table."""

import argparse
import importlib
import os
import pkgutil
import platform
import sys
from pathlib import Path

import psutil
from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchmarks.common import INSTALL_PEERS, PeerError


def hardware() -> str:
    """Describe the processor, memory and system."""
    processor = platform.processor() or platform.machine()
    if sys.platform == "linux":  # Where `platform` gives only the architecture.
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
        processor = next(models, processor)
    return (
        f"{processor}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB; "
        f"{platform.system()}, Python {platform.python_version()}"
    )


def main() -> int:
    """Print each benchmark's table as it ends. Return 1 if any lacked its peer."""
    found = pkgutil.iter_modules([str(Path(__file__).parent)])
    names = [module.name for module in found if not module.name.startswith("_")]
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in names}
    runs = {name: module.run for name, module in modules.items() if hasattr(module, "run")}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure commoncurve against its peers.",
        epilog=INSTALL_PEERS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(runs)}; by default, all")
    chosen = parser.parse_args().names or list(runs)
    if unknown := [name for name in chosen if name not in runs]:
        parser.error(f"no benchmark is named {unknown[0]!r}; choose from {', '.join(runs)}")

    print(hardware(), flush=True)
    status = 0
    for name in chosen:
        try:
            rows = runs[name]()
        except PeerError as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 1
            continue
        table = Table(name, "measured")
        for row in rows:
            table.add_row(*map(Text, row))
        Console().print(table)
    return status


if __name__ == "__main__":
    sys.exit(main())
