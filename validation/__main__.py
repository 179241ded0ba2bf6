"""Measure calibration, coverage and power by seeded simulation, and print the tables.

The exit status is 1 if any figure of calibration is outside its limits.
"""

import argparse
import json
import re
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from commoncurve.storage.atomic import write_atomically
from validation import (
    bases,
    calibration,
    groups,
    levels,
    mixed,
    outcomes,
    papers,
    power,
    private,
    risks,
    shapes,
    surfaces,
    tables,
)
from validation.grid import CELLS

# Each part's number of runs, and its designs as functions of the seed.
PARTS: dict[str, tuple[int, dict[str, Callable[[int], dict]]]] = {
    "calibration": (250, {name: partial(calibration.run, cell) for name, cell in CELLS.items()}),
    "outcomes": (250, {n: partial(calibration.run, cell) for n, cell in outcomes.MAIN.items()}),
    "further": (100, {n: partial(calibration.run, cell) for n, cell in outcomes.FURTHER.items()}),
    "mixed": (150, {name: partial(mixed.run, cell) for name, cell in mixed.CELLS.items()}),
    "levels": (150, {name: cell.run for name, cell in levels.CELLS.items()}),
    "risks": (200, {name: cell.run for name, cell in risks.CELLS.items()}),
    "papers": (400, {name: cell.run for name, cell in papers.CELLS.items()}),
    "private": (100, {name: cell.run for name, cell in private.CELLS.items()}),
    "groups": (200, {name: cell.run for name, cell in groups.CELLS.items()}),
    "surfaces": (200, {name: cell.run for name, cell in surfaces.CELLS.items()}),
    "shapes": (100, {name: cell.run for name, cell in shapes.cells().items()}),
    "bases": (100, {name: partial(bases.run, name) for name in bases.DESIGNS}),
    "power": (100, dict(power.DESIGNS)),
}


def measure(part: str, name: str, folder: Path | None) -> list[dict]:
    """Run one design on seeds 0, 1, 2 and so on, unless the folder has its results already."""
    path = folder and folder / f"{part}-{re.sub(r'[^a-z0-9]+', '-', name.lower())}.json"
    if path and path.exists():
        return json.loads(path.read_text())
    runs, designs = PARTS[part]
    with threadpool_limits(1):
        text = json.dumps([designs[name](seed) for seed in range(runs)], default=float)
    if path:
        write_atomically(path, text.encode())
    print(f"{part}: {name}", file=sys.stderr, flush=True)
    return json.loads(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="designs, as in 'binomial*'")
    parser.add_argument("--out", type=Path, help="a folder that keeps results, to resume from")
    parser.add_argument("--workers", type=int, help="processes; by default, one for each core")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    given, results = parser.parse_args(), {}
    if given.out:
        given.out.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(given.workers) as pool:
        for part, (_, designs) in PARTS.items():
            names = [name for name in designs if any(fnmatch(name, p) for p in given.patterns)]
            names = names if part in given.parts else []
            found = pool.map(partial(measure, part, folder=given.out), names)
            results[part] = dict(zip(names, found, strict=True))
    if not any(results.values()):
        parser.error("no design matches")
    runs = results["calibration"] | results["outcomes"] | results["further"]
    text, missed = tables.calibration_tables(runs, CELLS | outcomes.CELLS)
    judged = {"mixed": mixed, "levels": levels, "risks": risks, "groups": groups}
    judged |= {"surfaces": surfaces, "shapes": shapes, "private": private, "papers": papers}
    tabled = [module.table(results[part]) for part, module in judged.items()]
    missed += [each for _, more in tabled for each in more]
    others = [text for text, _ in tabled]
    others += [tables.bases_table(results["bases"]), tables.power_table(results["power"])]
    filled = [each for each in [*text.split("\n\n"), *others] if each.count("\n") > 1]
    print(*filled, f"Not calibrated: {'; '.join(missed) or 'nothing'}", sep="\n\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
