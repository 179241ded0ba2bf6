"""Studies that were begun under format 1, whose messages no estimator now sends.

A finished one is left as it is. An unfinished one starts its rounds again, with the same model and
sites, and its files are kept in a folder within.
"""

import os

from msgspec import Raw, Struct

from commoncurve.engine.messages.rounds import SurveyRequest
from commoncurve.engine.messages.wire import decode
from commoncurve.errors import CommonCurveError
from commoncurve.model.options import Options
from commoncurve.study.folder import Folder, read_bytes, version_of, write
from commoncurve.study.ledger import Ledger
from commoncurve.study.letters import Number, Token

ARCHIVE = "format-1"
ADVICE = (
    "This study was begun by an earlier release of commoncurve. The coordinator runs advance, "
    "which starts its rounds again."
)


class FirstLedger(Struct, frozen=True):
    """What matters of a format 1 ledger. Its `request` is null once the study is done."""

    study: Token
    options: Options
    sites: list[str]
    round: Number
    request: Raw
    dropped: dict[str, int]
    declined: list[str]

    @property
    def done(self) -> bool:
        return bytes(self.request) == b"null"

    def restarted(self) -> Ledger:
        return Ledger(
            study=self.study,
            options=self.options,
            sites=self.sites,
            round=1,
            request=SurveyRequest(names=[], options=self.options),
            dropped=self.dropped,
        )


class _Sealed(Struct):
    content: FirstLedger


def first_ledger(folder: Folder) -> FirstLedger | None:
    """The study's ledger, if it is in format 1."""
    source = f"The study's file {str(folder.state)!r}"
    if not os.path.lexists(folder.state) or version_of(folder.state, source) != 1:
        return None
    return decode(read_bytes(folder.state, source), _Sealed, source).content


def put_aside(folder: Folder) -> None:
    """Move the old files to the archive. After a crash it can run again."""
    archive = folder.root / ARCHIVE
    write(archive / folder.state.name, read_bytes(folder.state, "The study's file"))
    for name in ("requests", "replies"):
        try:
            if os.path.lexists(folder.root / name):
                os.rename(folder.root / name, archive / name)
        except OSError as error:
            raise CommonCurveError(
                f"Cannot move {str(folder.root / name)!r} to {str(archive)!r}: {error.strerror}."
            ) from None
