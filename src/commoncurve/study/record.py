"""What a site remembers of a study, away from the shared folder.

Answers from two versions of the data could be subtracted to show the rows that differ. So the
record pins the data, the rows withheld and every answer given.
"""

import hmac
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from commoncurve.data.chunk import WholeSite
from commoncurve.errors import CommonCurveError
from commoncurve.model.options import Options
from commoncurve.protocol.messages import ResidualsRequest
from commoncurve.protocol.wire import encode
from commoncurve.study.folder import read_bytes, stem, version_of, write
from commoncurve.study.guard import Verdict
from commoncurve.study.letters import VERSION, Token, seal, unseal

VARIABLE = "COMMONCURVE_RECORDS"


class Answered(Struct, frozen=True, forbid_unknown_fields=True):
    """The checksum and the type of a request that was answered."""

    round: int
    request: Token
    kind: str


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag="record"):
    options: Options
    secret: Token
    data: Token
    verdict: Verdict
    answers: list[Answered] = []

    @property
    def answered(self) -> dict[int, Answered]:
        return {answer.round: answer for answer in self.answers}

    @property
    def last_rounds(self) -> int:
        """How often the site has sent the sums behind standard errors."""
        return sum(answer.kind == ResidualsRequest.__name__ for answer in self.answers)


@dataclass(frozen=True)
class Drawer:
    """The folder that holds one site's record of one study, and a copy of each reply."""

    path: Path

    def load(self) -> Record | None:
        """A format 1 study starts again, from the same rows. Exact robust sums go out only once."""
        file = self.path / "record.json"
        if not os.path.lexists(file):
            return None
        source = f"The record {str(file)!r}"
        record = unseal(read_bytes(file, source), Record, source, oldest=1)
        if version_of(file, source) == VERSION:
            return record
        exact = record.verdict.exact and all(a.kind != "ErrorsRequest" for a in record.answers)
        return structs.replace(record, verdict=Verdict(record.verdict.withheld, exact), answers=[])

    def save(self, record: Record, number: int, reply: bytes) -> None:
        """The record is written last, so that it never names a copy that is not there."""
        write(self._copy(number), reply, mode=0o700)
        about = ["This is the site's private record of a study. Keep it, and never send it."]
        write(self.path / "record.json", seal(record, about))

    def reply(self, number: int) -> bytes:
        return read_bytes(self._copy(number), f"The record {str(self._copy(number))!r}")

    def _copy(self, number: int) -> Path:
        return self.path / f"reply-{number}-format-{VERSION}.json"


def drawer(records: str | os.PathLike[str] | None, folder: Path, study: str, site: str) -> Drawer:
    root = Path(records or os.environ.get(VARIABLE) or Path.home() / ".commoncurve" / "records")
    if Path(os.path.realpath(root)).is_relative_to(os.path.realpath(folder)):
        raise CommonCurveError(
            f"The site's records hold a secret, so {str(root)!r} cannot lie in the study's folder. "
            "Name another place with records= (--records)."
        )
    return Drawer(root / f"{study}-{stem(site)}")


def fingerprint(secret: str, site: WholeSite) -> str:
    """A hash of the complete rows. Without the secret, nobody can test a guess against it."""
    chunk, digest = site.chunk, hmac.new(secret.encode(), digestmod="sha256")
    for label, values in [*sorted(chunk.numbers.items()), ("", chunk.weights)]:
        if values is not None:
            digest.update(encode([label, len(values)]) + (values + 0.0).tobytes())
    for label, factor in [*sorted(chunk.factors.items()), ("", chunk.cluster)]:
        if factor is not None:
            digest.update(encode([label, np.array(factor.labels, object)[factor.codes].tolist()]))
    for _, block in site.wide.blocks() if site.wide else ():
        digest.update(block.tobytes())
    return digest.hexdigest()
