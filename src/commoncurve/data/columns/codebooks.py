"""The value labels of SPSS, Stata and SAS files, made into one coding for a column."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from commoncurve.data.columns.factors import to_factor
from commoncurve.data.columns.values import NUMBER, Rule, label
from commoncurve.data.part import Part
from commoncurve.errors import CommonCurveError

Book = Mapping[str, str]

# Codes that questionnaires give to no answer, such as -1, 8, 77 and 998.
CUSTOMARY = re.compile(r"-\d+|[7-9]|[6-9]{2,}|9+\d")
# Any other code is far from its scale beyond this many times the scale's length.
FAR = 3


def with_value_labels(
    rule: Rule, name: str, parts: Sequence[Part], as_number: bool | None
) -> tuple[Rule, bool] | None:
    """Add the files' labels to a rule, if they have any, and say whether it reads a factor.

    With `as_number` None, that is when every value has a label. Files with none take the others'.
    """
    books: dict[str, Book] = {}
    present: set[str] = set()
    unlabelled: set[str] = set()
    for part in parts:
        if book := part.value_labels(name):
            books[part.table] = book
            for _, columns in part.batches([name]):
                codes = set(to_factor(columns[name], Rule(rule.missing)).labels)
                present |= {code for code in codes if book.get(code) not in rule.missing}
                unlabelled |= codes - book.keys()
    if not books:
        return None
    complete = bool(present) and not unlabelled
    if as_number is None:
        as_number = not complete and all(map(NUMBER.fullmatch, present))
    gaps = set(rule.missing)
    kept = {t: {c: v for c, v in b.items() if gaps.isdisjoint((c, v))} for t, b in books.items()}
    recoded = _recoded(kept, name, as_number, rule.confirmed)
    merged = {code: text for book in books.values() for code, text in book.items()}
    # A label that two values would share gets its code beside it.
    counts = (Counter([*book.values(), *unlabelled]) for book in kept.values())
    shared = {text for count in counts for text in count if count[text] > 1}

    def levels(book: Book) -> Book:
        names = {
            code: f"{text} ({code})" if text in shared else text for code, text in book.items()
        }
        return names | {code: "" for code in book if code in gaps or book[code] in gaps}

    own = {table: levels(book if recoded else {**merged, **book}) for table, book in books.items()}
    rule = replace(rule, named={} if recoded else levels(merged), named_in=own)
    if complete and not as_number:
        witness = next(iter(own))
        rule = replace(rule, witness=witness, known=frozenset(own[witness].values()) - {""})
    if as_number and not rule.confirmed:
        labelled = {c: v for book in kept.values() for c, v in book.items() if NUMBER.fullmatch(c)}
        codes = _off_scale(sorted(map(float, labelled))) if complete else set(labelled)
        rule = replace(rule, doubtful={c: v for c, v in labelled.items() if c in codes})
    return rule, not as_number


def _recoded(books: Mapping[str, Book], name: str, as_number: bool, confirmed: bool) -> bool:
    """Whether each file's own labels, and not the codes, say which values are equal.

    That is plain when files give the same labels other codes, as Stata's `encode` does.
    """
    recoded = False
    distinct = {tuple(book.items()): table for table, book in books.items()}
    for tables in combinations(distinct.values(), 2):
        one, other = books[tables[0]], books[tables[1]]
        moved = [
            (code, text)
            for code, text in one.items()
            if other.get(code) != text and text in other.values()
        ]
        renamed = [(code, text) for code, text in one.items() if other.get(code, text) != text]
        recoded |= bool(moved or (renamed and not as_number))
        if not confirmed and (moved if as_number else renamed and not moved):
            code, text = (moved or renamed)[0]
            there = f"is labelled {other[code]!r}" if code in other else "is not"
            raise CommonCurveError(
                f"In column {name!r}, {code} is labelled {text!r} in {tables[0]} but {there} in "
                f"{tables[1]}. Give both the same codes and labels or, to take each file as it "
                f"is, pass missing={{{name!r}: []}}."
            )
    return recoded


def _off_scale(codes: list[float]) -> set[str]:
    """The codes that lie apart from the main run of evenly spaced ones: 99 beside 1 to 5."""
    steps = np.diff(codes)
    usual = np.quantile(steps, 0.5, method="lower") if len(steps) else 0
    runs = np.split(np.array(codes), np.flatnonzero(steps > 1.5 * usual) + 1)
    scale = max(runs, key=lambda run: sum(not CUSTOMARY.fullmatch(label(code)) for code in run))
    if all(CUSTOMARY.fullmatch(label(code)) for code in scale):
        return set(map(label, codes))
    reach = FAR * (scale[-1] - scale[0])
    return {
        label(code)
        for code in set(codes).difference(scale)
        if CUSTOMARY.fullmatch(label(code)) or not scale[0] - reach <= code <= scale[-1] + reach
    }
