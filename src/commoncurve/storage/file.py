"""The file that holds a fit: versioned JSON, with a checksum of its values."""

import os
from hashlib import sha256
from pathlib import Path

from msgspec import Raw, Struct

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.stack import Stacks
from commoncurve.engine.messages.wire import decode, encode
from commoncurve.errors import CommonCurveError
from commoncurve.storage.atomic import write_atomically
from commoncurve.storage.first_format import first_fault
from commoncurve.storage.many import SavedStacks, stacks_from_saved, stacks_to_saved
from commoncurve.storage.migration import MIGRATIONS, Json
from commoncurve.storage.schema import SavedFit, from_saved, to_saved

FORMAT, VERSION = "commoncurve fit", 4
MANY_FORMAT, MANY_VERSION = "commoncurve fits", 1


class _Saved(Struct):
    format: str
    version: int
    fit: Raw
    checksum: str | None = None


def to_json(fitted: Estimate | Stacks) -> bytes:
    if isinstance(fitted, Stacks):
        kind, text = (MANY_FORMAT, MANY_VERSION), encode(stacks_to_saved(fitted), compact=True)
    else:
        kind, text = (FORMAT, VERSION), encode(to_saved(fitted), compact=True)
    return encode(_Saved(*kind, Raw(text), _checksum(text, "The fit")))


def save(fitted: Estimate | Stacks, path: str | os.PathLike[str]) -> None:
    write_atomically(path, to_json(fitted))


def load(path: str | os.PathLike[str]) -> Estimate | Stacks:
    """Read a fit of any version, if it is whole and unedited."""
    name = f"The fit {os.fspath(path)!r}"
    try:
        saved = decode(Path(path).read_bytes(), _Saved, name)
    except OSError as error:
        raise CommonCurveError(f"{name} cannot be read: {error.strerror}.") from None
    if not (latest := {FORMAT: VERSION, MANY_FORMAT: MANY_VERSION}.get(saved.format)):
        raise CommonCurveError(f"{name} is not a commoncurve fit.")
    if not 1 <= saved.version <= latest:
        raise CommonCurveError(
            f"{name} has format version {saved.version}, and this release reads up to version "
            f"{latest}. Upgrade commoncurve."
        )
    summed = (saved.format, saved.version) != (FORMAT, 1)
    if summed and saved.checksum != _checksum(bytes(saved.fit), name):
        raise CommonCurveError(f"{name} was edited or is damaged: its checksum does not match.")
    if saved.format == MANY_FORMAT:
        return stacks_from_saved(decode(bytes(saved.fit), SavedStacks, name), name)
    estimate = from_saved(decode(_migrated(saved, name), SavedFit, name), name)
    # A checksum vouches for later versions, whatever their methods put in them.
    if saved.version == 1 and (part := first_fault(estimate)):
        raise CommonCurveError(f"{name} was edited or is damaged: its {part} are impossible.")
    return estimate


def _checksum(text: bytes, name: str) -> str:
    """It is of the values, so that indenting the file or changing its line endings is no edit."""
    return sha256(encode(decode(text, Json, name))).hexdigest()


def _migrated(saved: _Saved, name: str) -> bytes:
    text = bytes(saved.fit)
    for version in range(saved.version, VERSION):
        try:
            text = encode(MIGRATIONS[version](decode(text, Json, name), name))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise CommonCurveError(f"{name} is damaged: {error!r}.") from None
    return text
