"""What the coordinator or a site keeps to itself: its key, the keys it knows, and its records."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from filelock import FileLock
from msgspec import Struct

from commoncurve.engine.messages.wire import decode, encode
from commoncurve.errors import CommonCurveError, listing
from commoncurve.study.protocol.checks import Checker
from commoncurve.study.protocol.folder import Folder, Place, read_bytes, stem, write
from commoncurve.study.protocol.letters import Key, Member, Terms, Token
from commoncurve.study.rounds import Arrays

VARIABLE = "COMMONCURVE_RECORDS"
# The keys that a party knows, by coordinator and then by site. A coordinator's own has no site.
Pins = dict[str, dict[str, Key]]
T = TypeVar("T")


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A site's memory of a study. It holds no rows.

    `answered` has each round's request. By analysis, `spent` has the costs of this run, `kept` what
    its last answer kept, and `among` the sites that mask it. Runs before this one cost `earlier`,
    and `charged` is what counts against the site's limit: the whole plan's until the study ends.
    """

    terms: Terms
    coordinator: Key
    data: Token
    mask: Key | None
    roster: dict[str, Member] | None = None
    table: bool = True
    answered: dict[int, Token] = {}
    spent: dict[str, float] = {}
    kept: dict[str, Arrays] = {}
    among: dict[str, list[str]] = {}
    earlier: float = 0.0
    charged: float = 0.0


class _Charge(Struct):
    """What any release can read of a record. An exact study's charge is 0."""

    charged: float


def records_root(records: Place | None) -> Path:
    return Path(records or os.environ.get(VARIABLE) or Path.home() / ".commoncurve" / "records")


@dataclass(frozen=True)
class Party:
    root: Path
    name: str

    @classmethod
    def of(cls, records: Place | None, folder: Folder, role: str, name: str) -> "Party":
        root = records_root(records)
        if Path(os.path.realpath(root)).is_relative_to(os.path.realpath(folder.root)):
            raise CommonCurveError(
                f"The records hold secret keys, so {str(root)!r} cannot lie in the study's folder. "
                "Name another place with records= (--records)."
            )
        return cls(root, f"{role}-{stem(name)}")

    @property
    def path(self) -> Path:
        return self.root / "parties" / self.name

    def locked(self) -> FileLock:
        """Two answers to one request would spend twice, and under one mask."""
        self.write("lock", b"")
        return FileLock(self.root / "parties" / ".lock", mode=0o600)

    def write(self, name: str, content: bytes) -> None:
        write(self.path / name, content, private=True)

    def read(self, name: str, kind: type[T]) -> T | None:
        source = f"The record {str(self.path / name)!r}"
        found = os.path.lexists(self.path / name)
        return decode(read_bytes(self.path / name, source), kind, source) if found else None

    @cached_property
    def key(self) -> Ed25519PrivateKey:
        """It is made on first use, and serves every study."""
        if (found := self.read("key.json", Key)) is None:  # type: ignore[arg-type, var-annotated]
            self.write(
                "key.json", encode(found := Ed25519PrivateKey.generate().private_bytes_raw().hex())
            )
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(found))

    @property
    def pins(self) -> Pins:
        return self.read("known.json", Pins) or {}

    def recognise(self, check: Checker, coordinator: str, keys: Mapping[str, str]) -> None:
        """Refuse a key that is not the one first seen under its name."""
        known = self.pins.get(coordinator, {})
        changed = [site or coordinator for site, key in keys.items() if known.get(site, key) != key]
        check.require(
            not changed,
            f"the key of {listing(changed)} is not the one seen before. If they confirm by another "
            "channel that it changed, run 'commoncurve study forget' with that name",
        )

    def pin(self, coordinator: str, keys: Mapping[str, str]) -> None:
        pins = self.pins
        self.write(
            "known.json", encode(pins | {coordinator: {**keys, **pins.get(coordinator, {})}})
        )

    def record(self, study: str) -> Record | None:
        return self.read(f"{study}/record.json", Record)

    def save(self, record: Record) -> None:
        self.write(f"{record.terms.study}/record.json", encode(record, compact=True))

    def charges(self) -> dict[str, float]:
        """Each study's, under whatever name a site with these records took part."""
        found: dict[str, float] = {}
        for path in self.path.parent.glob("*/*/record.json"):
            charge = decode(
                read_bytes(path, str(path)), _Charge, f"The record {str(path)!r}"
            ).charged
            found[path.parent.name] = max(charge, found.get(path.parent.name, 0.0))
        return found


def forget(name: str, *, records: Place | None = None) -> None:
    """Forget the key of a site or a coordinator, so that the next one seen is taken for theirs.

    Examples:
        >>> plan = {"sites": ["a", "b"], "codebook": cc.study.draft_codebook(rows)}
        >>> status = cc.study.init("trial", "y ~ s(w)", **plan)
        >>> joined = cc.study.respond("trial", rows, site="a")
        >>> cc.study.forget("coordinator")
    """
    found = False
    for path in records_root(records).glob("parties/*/known.json"):
        party = Party(records_root(records), path.parent.name)
        with party.locked():
            pins = party.pins
            kept = {
                c: {s: k for s, k in keys.items() if (s or c) != name} for c, keys in pins.items()
            }
            party.write("known.json", encode(kept))
        found |= kept != pins
    if not found:
        raise CommonCurveError(f"The records know no key of {name!r}.")
