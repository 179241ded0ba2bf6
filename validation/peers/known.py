"""The entries that are known, by cause, as `known.toml` lists them."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from validation.peers.entries import Comparison, Entry

FILE = Path(__file__).parent / "known.toml"


@dataclass(frozen=True)
class Cause:
    """Why some entries arise, and `whose` doing that is: "ours" or "R's"."""

    title: str
    whose: str
    evidence: str
    entries: list[str]


def causes() -> list[Cause]:
    return [Cause(**cause) for cause in tomllib.loads(FILE.read_text("utf-8")).get("cause", [])]


def unlisted(comparisons: list[Comparison], known: list[Cause]) -> list[Entry]:
    listed = {key for cause in known for key in cause.entries}
    return [entry for one in comparisons for entry in one.entries() if entry.key not in listed]


def cleared(comparisons: list[Comparison], known: list[Cause], *, whole: bool) -> list[str]:
    """Listed entries that did not arise. Only the `whole` sweep can tell that a model is gone."""
    found = {entry.key for one in comparisons for entry in one.entries()}
    fitted = {one.model.name for one in comparisons}
    absent = [key for cause in known for key in cause.entries if key not in found]
    return [key for key in absent if whole or key.rsplit(" ", 2)[0] in fitted]
