"""Whether labels are one variable or one value written in two ways, and which names are ids."""

import re
from collections.abc import Iterable, Set

from commoncurve.errors import skeleton

TRUTHS = frozenset({"False", "True"})
_NUMERAL = re.compile(r"[-+]?[0-9]*\.?[0-9]+")
_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)|(?<=\d)\.0+$")
# ID1 and BID are genes, so "id" must be a word of its own, as in sample_id and SampleID.
_ID = re.compile(r"(?i:^#?(fid|iid|sid|e?id|id_[12]|u?subjid)|[ _.]id)$|[a-z]I[Dd]$")


def names_ids(name: str) -> bool:
    """Whether a column's name says that it tells who a row is."""
    return "id" in name[-4:].lower() and bool(_ID.search(name))


def loosely(text: str) -> str:
    """A label without what a spreadsheet or a typist may change, such as zeros and letter case."""
    return _ZEROS.sub("", skeleton(text.strip()))


def by_loose_spelling(labels: Iterable[str]) -> dict[str, str]:
    """Labels by what `loosely` makes of them."""
    return {loosely(text): text for text in sorted(labels)}


def codings_clash(one: Set[str], other: Set[str]) -> bool:
    """True for 01 and 1, for True and 2, for 1, 2 and Male, Female, and for True, False and Y, N.

    Other labels that differ are taken for other levels, as wards of two hospitals are.
    """
    if _numbers(one - other) & _numbers(other - one):
        return True
    if any(a and a <= TRUTHS and _numbers(b) for a, b in ((one, other), (other, one))):
        return True
    return min(len(one), len(other)) > 1 and set(map(_kind, one)).isdisjoint(map(_kind, other))


def _numbers(labels: Set[str]) -> set[float]:
    return {float(text) for text in labels if _NUMERAL.fullmatch(text)}


def _kind(text: str) -> str:
    return "truth" if text in TRUTHS else "digits" if _NUMERAL.match(text) else "word"
