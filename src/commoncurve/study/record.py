"""What a site remembers of a study, away from the shared folder.

Answers from two versions of the data could be subtracted to show the rows that differ, and two
answers under one mask would cancel it. So the record pins the data, the keys and every answer.
"""

import hmac
import os
import secrets
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import Struct

from commoncurve.data.chunk import WholeSite
from commoncurve.engine.messages.wire import decode, encode
from commoncurve.errors import CommonCurveError
from commoncurve.model.options import Options
from commoncurve.study.folder import read, read_bytes, stem, version_of, write
from commoncurve.study.letters import VERSION, Key, Token, seal
from commoncurve.study.masks import new_private_key

VARIABLE = "COMMONCURVE_RECORDS"


class Answered(Struct, frozen=True, forbid_unknown_fields=True):
    """The checksum and the type of a request that was answered, and its agreement's checksum."""

    round: int
    request: Token
    kind: str
    agreement: Token


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag="record"):
    """`secret` keys the fingerprint `data`. `keys` is the first list of public keys that came."""

    options: Options
    secret: Token
    data: Token
    private_key: Key
    keys: dict[str, Key] = {}
    table: bool = True
    answers: list[Answered] = []

    @property
    def answered(self) -> dict[int, Answered]:
        return {answer.round: answer for answer in self.answers}


class _FirstRecord(Struct):
    """What still holds of a format 1 record: a study starts again from the same rows."""

    options: Options
    secret: Token
    data: Token


class _FirstSealed(Struct):
    content: _FirstRecord


@dataclass(frozen=True)
class Drawer:
    """The folder that holds one site's record of one study, and a copy of each reply."""

    path: Path

    def load(self) -> Record | None:
        """The record, or None if there is none yet.

        One of format 1 keeps only its options and its fingerprint of the data, and gets a new key.
        """
        file = self.path / "record.json"
        if not os.path.lexists(file):
            return None
        source = f"The record {str(file)!r}"
        if version_of(file, source) != 1:
            return read(file, Record, source)
        old = decode(read_bytes(file, source), _FirstSealed, source).content
        return Record(
            options=old.options, secret=old.secret, data=old.data, private_key=new_private_key()
        )

    def save(self, record: Record) -> None:
        about = ["This is the site's private record of a study. Keep it, and never send it."]
        write(self.path / "record.json", seal(record, about), mode=0o700)

    def keep(self, number: int, reply: bytes, unmasked: bytes | None) -> None:
        """Copies go before the record, so that it never names one that is not there."""
        write(self._copy(number), reply, mode=0o700)
        if unmasked is not None:
            write(self.unmasked(number), unmasked)

    def reply(self, number: int) -> bytes:
        return read_bytes(self._copy(number), f"The record {str(self._copy(number))!r}")

    def unmasked(self, number: int) -> Path:
        return self.path / f"reply-{number}-unmasked.json"

    def _copy(self, number: int) -> Path:
        return self.path / f"reply-{number}-format-{VERSION}.json"


def new_record(options: Options, whole: WholeSite) -> Record:
    secret = secrets.token_hex(32)
    data = fingerprint(secret, whole)
    return Record(options=options, secret=secret, data=data, private_key=new_private_key())


def records_root(records: str | os.PathLike[str] | None, folder: Path) -> Path:
    root = Path(records or os.environ.get(VARIABLE) or Path.home() / ".commoncurve" / "records")
    if Path(os.path.realpath(root)).is_relative_to(os.path.realpath(folder)):
        raise CommonCurveError(
            f"The site's records hold a secret, so {str(root)!r} cannot lie in the study's folder. "
            "Name another place with records= (--records)."
        )
    return root


def drawer(records: str | os.PathLike[str] | None, folder: Path, study: str, site: str) -> Drawer:
    return Drawer(records_root(records, folder) / f"{study}-{stem(site)}")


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
