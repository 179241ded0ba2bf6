"""Fit models that were built by rule from real tables, here and in R, and list where they part.

The exit status is 1 if an entry is not in known.toml, and 2 if R is needed and absent.
"""

import argparse
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from validation.peers import known, report
from validation.peers.entries import compare
from validation.peers.models import every_model, slice_of_models
from validation.peers.theirs import NeedsR


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.peers", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="models, as in 'cox/*' or '*/weights/*'")
    parser.add_argument("--out", type=Path, help="a folder that keeps R's answers between runs")
    parser.add_argument("--slice", action="store_true", help="only the models that the tests fit")
    parser.add_argument("--entries", action="store_true", help="print the known entries too")
    given = parser.parse_args(arguments)
    models = [
        model
        for model in (slice_of_models() if given.slice else every_model())
        if any(fnmatch(model.name, pattern) for pattern in given.patterns or ["*"])
    ]
    if not models:
        parser.error("no model matches")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            comparisons = compare(models, given.out or Path(scratch))
    except NeedsR as error:
        parser.error(f"{error} Rscript was not found.")

    causes = known.causes()
    print(report.counts(comparisons), report.by_cause(comparisons, causes), sep="\n\n", end="\n\n")
    entries = [entry for one in comparisons for entry in one.entries()]
    for cause in causes if given.entries else []:
        if listed := [entry for entry in entries if entry.key in cause.entries]:
            print(report.listing(cause.title, listed), end="\n\n")
    cleared = known.cleared(comparisons, causes, whole=not (given.slice or given.patterns))
    print(f"Listed, but cleared: {len(cleared)}", *(f"- {key}" for key in cleared), sep="\n")
    unlisted = known.unlisted(comparisons, causes)
    print("", report.listing("Not listed", unlisted), sep="\n")
    return int(bool(unlisted))


if __name__ == "__main__":
    sys.exit(main())
