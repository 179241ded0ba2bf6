"""The files of a study: sealed JSON that a person can read."""

import json
from hashlib import sha256
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from msgspec import Meta, Raw, Struct

from commoncurve.engine.messages.stacks import Message
from commoncurve.engine.messages.totals import SiteTables
from commoncurve.engine.messages.wire import decode, encode
from commoncurve.errors import CommonCurveError
from commoncurve.study.brackets import Brackets

if TYPE_CHECKING:
    AnyMessage = Message
else:
    from commoncurve.run.dispatch.kinds import AnyMessage

FORMAT = "commoncurve study"
VERSION = 2

Token = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16,64}\Z")]
Key = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Number = Annotated[int, Meta(ge=1, le=1000)]
# For a term or a variable, by its label: combinations of values that enough people have.
Classes = dict[str, list[list[str]]]
T = TypeVar("T")


class PendingError(CommonCurveError):
    """A fault that a watcher waits out: a file is not whole, is not there, or came late."""


class Agreement(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What follows from the first replies of the sites that take part.

    It holds their public `keys`, the `brackets` of each smooth, and the `classes` that any named.
    """

    keys: dict[str, Key]
    brackets: list[Brackets]
    classes: Classes


class Request(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag="request"):
    """It is the same for every site, but for `site`. `invited` counts those first asked."""

    study: Token
    site: str
    round: Number
    invited: Number
    agreement: Agreement | None
    message: AnyMessage


class Opening(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What goes with a survey. `moved` is the root mean square of what grouping changed."""

    key: Key
    classes: Classes
    moved: list[float]


class Masked(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The names and shapes of some sums, and their `values` as `masks.mask` gives them."""

    shapes: dict[str, list[int]]
    values: str


class Reply(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag="reply"):
    """An answer to the request with the checksum `request`. All but `masked` is in the clear.

    `data` is the keyed fingerprint of the site's rows. A site that declines has none.
    """

    study: Token
    site: str
    round: Number
    request: Token
    data: Token | None = None
    opening: Opening | None = None
    message: AnyMessage | None = None
    table: SiteTables | None = None
    masked: Masked | None = None


class End(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag="end"):
    """Tells a site that no more is asked of it: the study is done, or the site was `dropped`."""

    study: Token
    site: str
    dropped: bool


class Label(Struct):
    format: str
    version: int


class _Sealed(Label, forbid_unknown_fields=True):
    about: list[str]
    checksum: str
    content: Raw


def checksum(content: object) -> str:
    """A hash of the values, so that mail may change line endings or spacing."""
    return sha256(encode(content, order="sorted")).hexdigest()


def seal(content: object, about: list[str]) -> bytes:
    sealed = _Sealed(FORMAT, VERSION, about, checksum([about, content]), Raw(encode(content)))
    return (_indented(json.loads(encode(sealed)), "") + "\n").encode()


def key_fingerprint(keys: dict[str, str]) -> str:
    """128 bits of the hash of a list of keys, to read aloud."""
    digits = checksum(keys)
    return "-".join(digits[i : i + 4] for i in range(0, 32, 4))


def label_of(text: bytes, source: str) -> Label:
    try:
        return decode(text, Label, source)
    except CommonCurveError as error:
        raise PendingError(str(error)) from None


def unseal(text: bytes, kind: type[T], source: str) -> T:
    """The content of a sealed file, once its format, version and checksum are verified.

    The version is read first, so that another release's file is not reported as damaged. The
    checksum shows accidents, and is no signature.
    """
    label = label_of(text, source)
    if label.format != FORMAT:
        raise CommonCurveError(f"{source} is damaged, or is not part of a commoncurve study.")
    if label.version != VERSION:
        raise CommonCurveError(
            f"{source} has format version {label.version}, and this release reads version "
            f"{VERSION}. Use the same release of commoncurve at every site."
        )
    sealed = decode(text, _Sealed, source)
    content = decode(bytes(sealed.content), kind, source)
    if checksum([sealed.about, content]) != sealed.checksum:
        raise CommonCurveError(f"{source} is damaged: it does not match its checksum.")
    return content


def _indented(value: Any, margin: str, width: int = 0) -> str:
    """One field or sentence to a line, and one row of an array, which has `width` numbers."""
    inner = margin + "  "
    if isinstance(value, dict) and value:
        shape = value["shape"] if value.get("type") in ("numbers", "integers") else []
        row = shape[-1] if prod(shape[:-1]) > 1 else 0
        lines = [
            f"{_plain(key)}: {_indented(item, inner, row if key == 'values' else 0)}"
            for key, item in value.items()
        ]
        return "{\n" + ",\n".join(inner + line for line in lines) + f"\n{margin}}}"
    if not isinstance(value, list) or not value:
        return _plain(value)
    if width:
        lines = [_plain(value[i : i + width])[1:-1] for i in range(0, len(value), width)]
    elif isinstance(value[0], dict | list) or (isinstance(value[0], str) and len(value[0]) > 40):
        lines = [_indented(item, inner) for item in value]
    else:
        return _plain(value)
    return "[\n" + ",\n".join(inner + line for line in lines) + f"\n{margin}]"


def _plain(value: object) -> str:
    """Escape whatever would not show, such as marks that reverse the direction of text."""
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)
