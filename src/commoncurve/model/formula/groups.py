"""Find lme4's random terms, such as (1 + t | a/b), in a formula's text."""

from itertools import accumulate, pairwise
from typing import NamedTuple

from commoncurve.errors import CommonCurveError
from commoncurve.model.formula.masking import blanked


class Written(NamedTuple):
    """The two sides of a bar. `apart` says that it was doubled, as in (1 + t || g)."""

    effects: str
    grouping: str
    apart: bool


def split_groups(formula: str) -> tuple[str, list[Written]]:
    """The formula without its random terms, and those. One with no other term gets a 1."""
    response, tilde, right = partitioned(formula, "~")
    fixed, found = [], []
    for piece in pieces(right, "+"):
        inner = piece.strip()[1:-1]
        closed = blanked(piece).strip()[:1] == "(" and min(_depths(inner), default=0) >= 0
        effects, bar, grouping = partitioned(inner, "|") if closed else ("", "", "")
        if not bar:
            fixed.append(piece)
        elif effects.strip() and grouping.lstrip("|").strip():
            found.append(Written(effects, grouping.removeprefix("|"), grouping.startswith("|")))
        else:
            raise CommonCurveError(f"{piece.strip()} needs terms and a column, as in (1 | g).")
    return (f"{response}{tilde} {'+'.join(fixed).strip() or 1}" if found else formula), found


def pieces(text: str, symbol: str) -> list[str]:
    """What lies between the symbols that are outside all brackets, names and quotes."""
    pairs = enumerate(zip(blanked(text), _depths(text), strict=True))
    cuts = [-1, *(place for place, pair in pairs if pair == (symbol, 0)), len(text)]
    return [text[start + 1 : stop] for start, stop in pairwise(cuts)]


def partitioned(text: str, symbol: str) -> tuple[str, str, str]:
    """As `str.partition`, at the first such symbol."""
    first = pieces(text, symbol)[0]
    return first, text[len(first) : len(first) + 1], text[len(first) + 1 :]


def _depths(text: str) -> list[int]:
    return list(accumulate((c == "(") - (c == ")") for c in blanked(text)))
