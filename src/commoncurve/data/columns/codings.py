"""Whether two sets of labels are one variable written in two ways."""

import re
from collections.abc import Set

TRUTHS = frozenset({"False", "True"})
_NUMERAL = re.compile(r"[-+]?[0-9]*\.?[0-9]+")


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
