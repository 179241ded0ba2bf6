"""What a command does with a fit: print its summary, and fill the `--out` folder."""

import os
import secrets
import shutil
import signal
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from commoncurve.cli.terminal import say
from commoncurve.errors import CommonCurveError
from commoncurve.storage.atomic import write_atomically

if TYPE_CHECKING:
    import pandas as pd

    from commoncurve.result import Fit


def check_out(out: Path, inputs: Iterable[str | Path] = (), names: Iterable[str] = ()) -> None:
    """Refuse, before the work starts, a folder that cannot be written or that holds the input.

    `inputs` are local files and folders. The `names` to be written are by default those of a fit.
    """
    from commoncurve.report.files import makers

    existing = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise CommonCurveError(f"--out needs a folder, and {str(existing)!r} is a file.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise CommonCurveError(f"--out: there is no permission to write in {str(existing)!r}.")
    targets = [out / name for name in names or makers() if os.path.exists(out / name)]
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
    reference: Mapping[str | None, float | str] | None = None,
    margins: Sequence["pd.DataFrame"] = (),
    profile: "pd.DataFrame | None" = None,
    contrast: "pd.DataFrame | None" = None,
    attributable: "pd.DataFrame | None" = None,
) -> None:
    """Print the summary and, with `out`, write the files."""
    from commoncurve.report import sections
    from commoncurve.report.files import contents, makers
    from commoncurve.report.view import View

    view = View(fit, level, reference, margins, profile, contrast, attributable)
    summary = sections.summary(view)
    try:
        if out is not None:
            names = write_files(contents(view), out, makers())
    finally:  # A full disk does not cost the summary, nor a closed pipe the files.
        say(summary)
    if out is not None:
        say(f"\nWrote {', '.join(names)} in {out}")


def write_files(files: Mapping[str, bytes], out: Path, every: Iterable[str]) -> list[str]:
    """Put all the files on the disk before replacing any. Return their names.

    Any other of `every` name, which an earlier run left, is removed.
    """
    # Not a temporary directory, whose files would stay readable by their owner alone on Windows.
    staging = out / f".writing-{secrets.token_hex(4)}"
    try:
        staging.mkdir(parents=True)
        try:
            for name, content in files.items():
                write_atomically(staging / name, content)
            interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                _replace_all(staging, out, files, every)
            finally:
                signal.signal(signal.SIGINT, interrupt)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise CommonCurveError(f"Cannot write in {str(out)!r}: {error.strerror}.") from None
    return list(files)


def _replace_all(staging: Path, out: Path, names: Iterable[str], every: Iterable[str]) -> None:
    """Swap the files in, or undo it all: on Windows, one open in a spreadsheet cannot move."""
    earlier = [name for name in every if os.path.lexists(out / name)]
    moves = [(out / name, staging / f"old-{name}") for name in earlier]
    moves += [(staging / name, out / name) for name in names]
    for done, (source, target) in enumerate(moves):
        try:
            source.replace(target)
        except OSError:
            for back, moved in reversed(moves[:done]):
                moved.replace(back)
            raise
