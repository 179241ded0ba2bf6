"""Whether a column holds numbers or labels, judged once from its first rows."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from commoncurve.data.part import Part
from commoncurve.data.values import (
    DOUBTFUL,
    NUMBER_GAPS,
    PADDED,
    TRUTHS,
    BadValueError,
    Column,
    is_text,
    label,
    to_factor,
)
from commoncurve.errors import CommonCurveWarning, listing

SAMPLE_ROWS = 10_000
SAMPLE_PARTS = 20
MANY_NUMBERS = 10

# Anything meant as a quantity, readable or not: it must stop the fit, never become a level.
QUANTITY = re.compile(
    r"['(]?[-+\u2212]?[$€£¥]? ?[-+]?[.,]?\d[\d.,'\u2019 \u202f]*([eE][-+]?\d+)? ?[-%$€£)]?"
    r"|[-+]?\d+[.,]\d+ [^\W\d]{1,4}|[-+]?[iI]nf|\d{1,4}[-/]\d\d?[-/]\d{1,4}([ T]\d.*)?"
)
WHOLE = re.compile(r"-?\d+([.,]00?)?")


@dataclass
class Evidence:
    """What the sampled rows of one column hold. `numbers` counts values stored as numbers."""

    numbers: int = 0
    booleans: bool = False
    categorical: bool = False
    untyped: bool = False
    unquoted: bool = False
    texts: Counter[str] = field(default_factory=Counter)
    value_labels: set[str] = field(default_factory=set)

    def add(self, column: Column) -> None:
        values, kind, style = column.values, column.values.type, column.style
        if column.named is not None:
            found = [v for v in values.unique().to_pylist() if v is not None and v == v]
            found = [value for value in found if label(value) not in (style.missing or ())]
            if is_text(kind) or all(value in column.named for value in found):
                self.categorical |= bool(found)
                return
            self.value_labels |= {
                f"{label(v)} = {column.named[v]}" for v in found if v in column.named
            }
        if column.declared:
            self.categorical = True
        elif pa.types.is_boolean(kind):
            self.booleans = True
        elif not (is_text(kind) or pa.types.is_dictionary(kind) or pa.types.is_binary(kind)):
            self.numbers += values.is_null(nan_is_null=True).false_count
        else:
            self.untyped |= style.untyped
            self.unquoted |= not (style.literal or style.quoted or style.gaps_seen)
            try:
                factor = to_factor(column)
            except BadValueError:
                return  # Reading reports it, with its row.
            counts = np.bincount(factor.codes + 1, minlength=len(factor.labels) + 1)[1:]
            self.texts.update(dict(zip(factor.labels, counts.tolist(), strict=True)))

    @property
    def words(self) -> list[str]:
        return [text for text in self.texts if text not in NUMBER_GAPS]

    @property
    def is_boolean(self) -> bool:
        words = self.words
        written = self.untyped and bool(words) and all(word.lower() in TRUTHS for word in words)
        return self.booleans or written

    @property
    def is_coded(self) -> bool:
        """Whether the text of a file stands for whole numbers or booleans."""
        words = self.words
        whole = all(map(WHOLE.fullmatch, words)) and not any(map(PADDED.fullmatch, words))
        return self.is_boolean or (bool(words) and whole)

    @property
    def only_digits(self) -> bool:
        """Whether a table holds whole numbers that its maker chose to store as text."""
        stored_as_text = bool(self.texts) and not (self.untyped or self.numbers)
        return stored_as_text and all(map(str.isdecimal, self.texts))

    @property
    def is_factor(self) -> bool:
        if self.categorical or self.is_boolean or self.only_digits:
            return True
        words = self.words
        if all(map(str.isdecimal, words)) and any(map(PADDED.fullmatch, words)):
            return True
        quantities = [word for word in words if QUANTITY.fullmatch(word)]
        if len(quantities) >= MANY_NUMBERS and 2 * len(quantities) > len(words):
            return False
        numeric = self.numbers + sum(self.texts[word] for word in quantities)
        return 2 * numeric < self.numbers + sum(self.texts[word] for word in words)

    @property
    def is_blank(self) -> bool:
        return not (self.numbers or self.booleans or self.categorical or self.words)


def survey(
    parts: Sequence[Part], names: Sequence[str], undecided: Collection[str]
) -> dict[str, Evidence]:
    """Sample the named columns, reading on while one of the `undecided` could go either way."""
    found = {name: Evidence() for name in names}
    rows = 0
    for number, part in enumerate(parts if names else (), start=1):
        for count, columns in part.batches(names, SAMPLE_ROWS, sample=True):
            rows += count
            for name, column in columns.items():
                found[name].add(column)
            if (rows >= SAMPLE_ROWS or number >= SAMPLE_PARTS) and not any(
                found[name].is_blank or (found[name].only_digits and part.reader.in_memory)
                for name in undecided
            ):
                return found
    return found


def warn_of_labels(name: str, evidence: Evidence) -> None:
    """Point out labels that are kept as written but may not be meant so."""
    spellings: dict[str, list[str]] = {}
    for text in evidence.texts:
        spellings.setdefault(text.casefold(), []).append(text)
    alike = [text for texts in spellings.values() if len(texts) > 1 for text in sorted(texts)]
    if alike and not evidence.is_boolean:
        _warn(f"Column {name!r} has labels that differ only in case, kept apart: {listing(alike)}.")
    doubtful = [text for text in DOUBTFUL if text in evidence.texts]
    if doubtful and evidence.unquoted and not evidence.is_coded:
        _warn(
            f"{doubtful[0]!r} in column {name!r} is read as a label. If it stands for a missing "
            f"value, pass missing=[{doubtful[0]!r}]; to confirm the label, pass missing=['']."
        )


def warn_of_numbers(name: str, evidence: Evidence) -> None:
    """Point out labelled values, such as 99 = Refused, in a column that is used as numbers."""
    if evidence.value_labels:
        labelled = listing(sorted(evidence.value_labels))
        _warn(
            f"Column {name!r} is used as numbers, including {labelled}. "
            "List any that stand for a missing value in missing=."
        )


def _warn(message: str) -> None:
    warnings.warn(message, CommonCurveWarning, stacklevel=4)
