"""What a command does with a fit: print its summary, and fill the `--out` folder."""

import os
import secrets
import shutil
import signal
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from commoncurve.atomic import write_atomically
from commoncurve.cli.terminal import say
from commoncurve.errors import CommonCurveError

if TYPE_CHECKING:
    from commoncurve.result import Fit

NAMES = ("curve.csv", "coefficients.csv", "fit.json", "report.html")
# Only a fit with random effects has this file. Any other fit removes an earlier one.
COMPONENTS = "variance_components.csv"


def check_out(out: Path, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse, before the work starts, a folder that cannot be written or that holds the input.

    `inputs` are local files and folders.
    """
    existing = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise CommonCurveError(f"--out needs a folder, and {str(existing)!r} is a file.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise CommonCurveError(f"--out: there is no permission to write in {str(existing)!r}.")
    targets = [out / name for name in (*NAMES, COMPONENTS) if os.path.exists(out / name)]
    for target in targets:
        if target.is_dir():
            raise CommonCurveError(f"--out cannot replace {str(target)!r}, which is a folder.")
    for path in map(Path, inputs):
        if path.is_dir() and out.resolve().is_relative_to(path.resolve()):
            raise CommonCurveError(
                f"--out lies in the data folder {str(path)!r}, where the next fit would read the "
                "results as data. Choose another folder."
            )
        if any(path.samefile(target) for target in targets):
            raise CommonCurveError(
                f"--out would replace the input file {str(path)!r}. Choose another folder."
            )


def deliver(
    fit: "Fit",
    out: Path | None,
    level: float = 0.95,
    reference: Mapping[str | None, float] | None = None,
) -> None:
    """Print the summary and, with `out`, write the files."""
    from commoncurve import findings

    summary = findings.summary(fit, level, reference)
    try:
        if out is not None:
            write_results(fit, out, level, reference)
    finally:  # A full disk does not cost the summary, nor a closed pipe the files.
        say(summary)
    if out is not None:
        say(f"\nWrote {', '.join(_names(fit))} in {out}")


def write_results(
    fit: "Fit",
    out: Path,
    level: float = 0.95,
    reference: Mapping[str | None, float] | None = None,
) -> None:
    """Put all the files on the disk before replacing any."""
    from commoncurve import findings, storage
    from commoncurve.present.sheets import curves_csv, to_csv

    anchors = findings.reference_values(fit.estimate.model.options.formula, reference)
    curves = {
        name: fit.curve(None, level, anchor, smooth=name)
        for name, anchor in zip(fit.smooths, anchors, strict=True)
    }
    contents = [
        curves_csv(curves),
        to_csv(fit.coefficients(level)),
        storage.to_json(fit.estimate),
        findings.report(fit, level, reference).encode(),
    ]
    if fit.estimate.random:
        contents.append(to_csv(fit.variance_components(level)))
    # Not a temporary directory, whose files would stay readable by their owner alone on Windows.
    staging = out / f".writing-{secrets.token_hex(4)}"
    try:
        staging.mkdir(parents=True)
        try:
            for name, content in zip(_names(fit), contents, strict=True):
                write_atomically(staging / name, content)
            interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                _replace_all(staging, out, _names(fit))
            finally:
                signal.signal(signal.SIGINT, interrupt)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise CommonCurveError(f"Cannot write in {str(out)!r}: {error.strerror}.") from None


def _names(fit: "Fit") -> tuple[str, ...]:
    return (*NAMES, COMPONENTS) if fit.estimate.random else NAMES


def _replace_all(staging: Path, out: Path, names: Iterable[str]) -> None:
    """Swap the files in, or undo it all: on Windows, one open in a spreadsheet cannot move."""
    earlier = [name for name in (*NAMES, COMPONENTS) if os.path.lexists(out / name)]
    moves = [(out / name, staging / f"old-{name}") for name in earlier]
    moves += [(staging / name, out / name) for name in names]
    for done, (source, target) in enumerate(moves):
        try:
            source.replace(target)
        except OSError:
            for back, moved in reversed(moves[:done]):
                moved.replace(back)
            raise
