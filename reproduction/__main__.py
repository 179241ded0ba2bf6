"""Run the studies, or as much of them as time allows, and write their figures and tables."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import track

from commoncurve import CommonCurveError
from reproduction import paper, report, talk
from reproduction.runs import Results, execute, pending

STUDIES = {"paper": paper, "talk": talk}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m reproduction",
        description="Reproduce the simulations of the paper and the talk. Run it again to resume.",
    )
    parser.add_argument("study", nargs="?", choices=STUDIES, help="by default, both")
    parser.add_argument("--setting", choices=("quick", "hour", "full"), default="quick")
    parser.add_argument("--out", type=Path, required=True, help="the folder that keeps the runs")
    parser.add_argument("--report", type=Path, help="where figures and tables go, if not in --out")
    parser.add_argument("--workers", type=int, default=1, help="processes, each on one core")
    parser.add_argument(
        "--minutes", type=float, default=math.inf, help="start no run after this; 0 only redraws"
    )
    given = parser.parse_args(arguments)
    if given.workers < 1 or not given.minutes >= 0:
        parser.error("--workers must be at least 1, and --minutes at least 0")
    return given


def main(arguments: Sequence[str] | None = None) -> int:
    given = parse(arguments)
    names = [given.study] if given.study else list(STUDIES)
    plans = {name: STUDIES[name].plan(given.setting) for name in names}
    folder, status = given.out / "runs", 0
    runs = pending({cell: count for plan in plans.values() for cell, count in plan.items()}, folder)
    console = Console(stderr=True)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            finished = execute(runs, folder, given.workers, 60 * given.minutes)
            for _ in track(finished, "Runs", len(runs), console=console, transient=True):
                pass
        except KeyboardInterrupt:
            status = 130
        for name, plan in plans.items():
            study, results = STUDIES[name], Results(plan, folder)
            charts = study.charts(given.setting, results)
            page = report.write(given.report or given.out, name, study.HEADING, charts, results)
            print(
                f"{page}: {results.stored:,} of {sum(plan.values()):,} runs, "
                f"{results.refusals.total():,} refused, {results.cpu_seconds / 60:.1f} CPU minutes"
            )
    except (CommonCurveError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return status


if __name__ == "__main__":
    sys.exit(main())
