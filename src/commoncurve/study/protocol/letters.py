"""The files of a study: signed JSON, headed by what it holds in plain words."""

from collections.abc import Iterator
from functools import reduce
from hashlib import sha256
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Meta, Raw, Struct

import commoncurve.study.analyses  # noqa: F401 - It brings in every kind of message.
from commoncurve.engine.messages.stacks import Message
from commoncurve.engine.messages.wire import decode, encode
from commoncurve.errors import CommonCurveError, plain
from commoncurve.study.plans.plan import Plan
from commoncurve.study.protocol.checks import Checker, PendingError
from commoncurve.study.rounds import Arrays, Sums

FORMAT = "commoncurve study"
VERSION = 3

Token = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16,128}\Z")]
Key = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Number = Annotated[int, Meta(ge=1, le=999)]
T = TypeVar("T")


def _kinds(kind: type) -> Iterator[type]:
    subclasses: list[type] = kind.__subclasses__()
    for each in subclasses:
        yield from [each] * (each.__module__.startswith("commoncurve") and each is not Sums)
        yield from _kinds(each)


if TYPE_CHECKING:
    AnyMessage = Message
else:
    AnyMessage = reduce(or_, _kinds(Message))


class Letter(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Terms(Letter, frozen=True, kw_only=True):
    """What a site approves. `run` counts the study's starts, and this one has these `sites`."""

    study: Token
    run: Number
    coordinator: str
    release: str
    sites: list[str]
    plan: Plan


class Member(Letter, frozen=True, kw_only=True):
    """A site's lasting `key`, and its `mask` key for one run. It signed both, with the terms."""

    key: Key
    mask: Key
    proof: Token


class Request(Letter, frozen=True, kw_only=True, tag="request"):
    """A run begins with no `roster`, by asking who joins. Then it `asks` for analyses' sums."""

    terms: Terms
    site: str
    round: Number
    roster: dict[str, Member] | None
    asks: dict[str, AnyMessage]


class Part(Letter, frozen=True, kw_only=True, omit_defaults=True):
    """An `Answer`, whose masked arrays have these `shapes` and lie one after another."""

    shapes: dict[str, list[int]] = {}
    masked: str = ""
    clear: Arrays = {}
    message: AnyMessage | None = None


class Reply(Letter, frozen=True, kw_only=True, tag="reply"):
    """An answer to the request with this checksum. A site that declines to join is no `member`."""

    site: str
    round: Number
    request: Token
    member: Member | None = None
    parts: dict[str, Part] = {}


class End(Letter, frozen=True, kw_only=True, tag="end"):
    """Tells a site that no more is asked of it: the study is over, or the site was `dropped`."""

    study: Token
    site: str
    dropped: bool


class Label(Struct):
    format: str
    version: int


class _Sealed(Label, forbid_unknown_fields=True):
    about: list[str]
    signer: Key
    signature: Token
    content: Raw


def checksum(content: object) -> str:
    return sha256(encode(content, order="sorted")).hexdigest()


def public(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def sign(key: Ed25519PrivateKey, content: object) -> str:
    return key.sign(f"{FORMAT} {VERSION} {checksum(content)}".encode()).hex()


def has_signed(signer: str, signature: str, content: object) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signer))
        key.verify(bytes.fromhex(signature), f"{FORMAT} {VERSION} {checksum(content)}".encode())
    except (InvalidSignature, ValueError):
        return False
    return True


def seal(content: object, about: list[str], key: Ed25519PrivateKey) -> bytes:
    """The signature is of the values, so that mail may change line endings or spacing."""
    text, about = encode(content, compact=True), [*map(plain, about)]
    signature = sign(key, [about, msgspec.json.decode(text)])
    return msgspec.json.format(
        encode(_Sealed(FORMAT, VERSION, about, public(key), signature, Raw(text)))
    )


def label_of(text: bytes, source: str) -> Label:
    try:
        return decode(text, Label, source)
    except CommonCurveError as error:
        raise PendingError(str(error)) from None


def unseal(text: bytes, kind: type[T], source: str) -> tuple[T, str]:
    """A file's content, and the key that signed it. Whose key that is, the caller must check."""
    label, check = label_of(text, source), Checker(source)
    check.require(label.format == FORMAT, "it is not part of a commoncurve study")
    if label.version != VERSION:
        raise CommonCurveError(
            f"{source} has format version {label.version}, and this release reads version "
            f"{VERSION}. Use the same release of commoncurve at every site."
        )
    sealed = decode(text, _Sealed, source)
    values: Any = decode(bytes(sealed.content), Any, source)  # type: ignore[arg-type]
    signed = has_signed(sealed.signer, sealed.signature, [sealed.about, values])
    check.require(signed, "it was edited or damaged, and does not match its signature")
    return decode(bytes(sealed.content), kind, source), sealed.signer


def key_fingerprint(coordinator: str, roster: dict[str, Member]) -> str:
    """128 bits of the hash of everyone's lasting keys, to read aloud."""
    digits = checksum([coordinator, {site: member.key for site, member in roster.items()}])
    return "-".join(digits[i : i + 4] for i in range(0, 32, 4))
