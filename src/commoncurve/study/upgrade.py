"""Studies that an earlier release began: in format 1, or with requests that are now others.

A finished one is left as it is. An unfinished one starts its rounds again, with the same model and
sites. The files of format 1 are kept in a folder within.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Raw, Struct, structs

from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.survey import SurveyRequest
from commoncurve.engine.messages.wire import decode
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.model.options import Options
from commoncurve.study.folder import Folder, read_bytes, version_of, write
from commoncurve.study.ledger import Ledger
from commoncurve.study.letters import Number, Reply, Token
from commoncurve.study.rounds import Round, replay
from commoncurve.study.rules import MAX_RESTARTS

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


def asks_the_same(
    ledger: Ledger, firsts: Mapping[str, Reply], before: Sequence[Round], asked: ModelRequest
) -> bool:
    """Whether the rounds `before` lead this release to the knots and the theta that were `asked`.

    A study is resumed by replay, so otherwise the replies would answer another question.
    """
    try:
        now = replay(ledger, firsts, before)[0]
    except CommonCurveError:
        return False
    if not isinstance(now, type(asked)):
        return False
    pairs: list[tuple[Any, Any]] = [(getattr(now, "theta", None), getattr(asked, "theta", None))]
    pairs += zip(*([s.spline.breaks for s in r.model.smooths] for r in (now, asked)), strict=True)
    return all(
        one is other or (np.shape(one) == np.shape(other) and _close(one, other))
        for one, other in pairs
    )


def _close(one: Floats, other: Floats) -> bool:
    return bool(np.abs(one - other).max(initial=0) <= 0.01 * np.abs(other).max(initial=0))


def started_again(ledger: Ledger) -> Ledger:
    """The ledger with only its survey, which no release reads otherwise."""
    if ledger.request is None or ledger.restarts == MAX_RESTARTS:
        raise CommonCurveError(
            "An earlier release fitted this study's model in another way, and its rounds cannot "
            "start again. Nothing was changed. Go on with that release, or start a new study."
        )
    return structs.replace(ledger, closed=ledger.closed[:1], restarts=ledger.restarts + 1)
