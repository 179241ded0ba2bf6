"""Whether a column holds numbers or labels, and how it spells them, judged from its first rows."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from commoncurve.data.columns.factors import BITS, respell, to_factor
from commoncurve.data.columns.numbers import has_decimal_commas
from commoncurve.data.columns.values import (
    NUMBER,
    NUMBER_GAPS,
    PADDED,
    TRUTHS,
    BadValueError,
    Column,
    Rule,
    Spelling,
    is_text,
    plain,
)
from commoncurve.data.part import Part

SAMPLE_ROWS = 10_000
SAMPLE_PARTS = 20
MANY_NUMBERS = 10
# This many labels show how a table spells a column.
MAX_KNOWN = 50

# Anything meant as a quantity, readable or not: it must stop the fit, never become a level.
QUANTITY = re.compile(
    r"['(]?[-+\u2212]?[$€£¥]? ?[-+]?[.,]?\d[\d.,'\u2019 \u202f]*([eE][-+]?\d+)? ?[-%$€£)]?"
    r"|[-+]?\d+[.,]\d+ [^\W\d]{1,4}|[-+]?[iI]nf|\d{1,4}[-/]\d\d?[-/]\d{1,4}([ T]\d.*)?"
)
# A last count that stands for all above it.
TOP_COUNT = re.compile(r"\d+ ?(\+|or more)|(>=?|≥) ?\d+")


@dataclass
class Evidence:
    """What the sampled rows of one column hold.

    `numbers` counts values stored as numbers, and `tables` has some labels of each table.
    """

    rule: Rule
    numbers: int = 0
    categorical: bool = False
    untyped: bool = False
    texts: Counter[str] = field(default_factory=Counter)
    tables: dict[str, set[str]] = field(default_factory=dict)
    truthful: str | None = None

    def add(self, column: Column, table: str) -> None:
        values = plain(column.values)
        encoded = pa.types.is_dictionary(values.type)
        kind = values.type.value_type if encoded else values.type
        written = not column.declared and (is_text(kind) or pa.types.is_binary(kind))
        self.untyped |= column.style.untyped
        if not written:
            self.categorical |= encoded
            if not (encoded or pa.types.is_boolean(kind)):
                self.numbers += values.is_null(nan_is_null=True).false_count
            values = values.unique()[:MAX_KNOWN]
        with suppress(BadValueError):  # Reading reports it, with its row.
            factor = to_factor(replace(column, values=values), self.rule.within(table))
            counts = np.bincount(factor.codes + 1, minlength=len(factor.labels) + 1)[1:]
            if written:
                self.texts.update(dict(zip(factor.labels, counts.tolist(), strict=True)))
            if found := set(factor.labels).difference(NUMBER_GAPS):
                self.tables.setdefault(table, set()).update(found)
            if (column.style.untyped or pa.types.is_boolean(kind)) and _are_truths(found):
                self.truthful = self.truthful or table

    @property
    def words(self) -> list[str]:
        return [text for text in self.texts if text not in NUMBER_GAPS]

    @property
    def only_digits(self) -> bool:
        """Whether a table holds whole numbers that its maker chose to store as text."""
        stored_as_text = bool(self.texts) and not (self.untyped or self.numbers)
        return stored_as_text and all(map(str.isdecimal, self.texts))

    @property
    def ends_in_a_bound(self) -> bool:
        """Whether it holds a few counts such as 0, 1, 2 and 3+."""
        if any(len(labels) > MANY_NUMBERS for labels in self.tables.values()):
            return False
        others = {x for labels in self.tables.values() for x in labels if not x.isdecimal()}
        return len(others) == 1 and bool(TOP_COUNT.fullmatch(min(others)))

    @property
    def is_factor(self) -> bool:
        if self.categorical or self.truthful or self.only_digits or self.ends_in_a_bound:
            return True
        words = self.words
        if all(map(str.isdecimal, words)) and any(map(PADDED.fullmatch, words)):
            return True
        quantities = list(filter(QUANTITY.fullmatch, words))
        if len(quantities) >= MANY_NUMBERS and 2 * len(quantities) > len(words):
            return False
        numeric = self.numbers + sum(self.texts[word] for word in quantities)
        return 2 * numeric < self.numbers + sum(self.texts[word] for word in words)

    @property
    def is_two_codes(self) -> bool:
        """Whether its numbers are all 0 and 1, or all 1 and 2."""
        found = {respell(text, "whole") for labels in self.tables.values() for text in labels}
        return found <= {"0", "1"} or found <= {"1", "2"}

    @property
    def is_blank(self) -> bool:
        return not (self.numbers or self.categorical or self.tables)

    def settled(self, is_term: bool, is_number: bool) -> Rule:
        """The column's rule. Sites and clusters keep their decimals, since 1.1 may not be 1.10."""
        rule = replace(self.rule, comma=has_decimal_commas(self.texts))
        if rule.named_in:
            spelling: Spelling = "whole" if are_numbers(rule.named or ["0"]) else "written"
            return replace(rule, spelling=spelling)
        if self.truthful:
            known = frozenset(BITS.values())
            return replace(rule, spelling="truth", witness=self.truthful, known=known)
        if is_number:
            some = ((t, [*islice(labels, MAX_KNOWN)]) for t, labels in self.tables.items())
            witness, few = next((pair for pair in some if are_numbers(pair[1])), ("", []))
            known = frozenset(respell(text, "whole") for text in few)
            return replace(rule, witness=witness, known=known)
        witness, labels = next(iter(self.tables.items()), ("", set()))
        if (self.untyped or self.numbers) and labels and are_numbers({*labels, *self.words}):
            apart = not is_term or rule.confirmed or any(map(_has_twins, self.tables.values()))
            rule = replace(rule, spelling="whole" if apart else "number")
            labels = {respell(text, rule.spelling, ",") for text in sorted(labels)[:MAX_KNOWN]}
        return replace(rule, witness=witness, known=frozenset(sorted(labels)[:MAX_KNOWN]))


def _has_twins(labels: Collection[str]) -> bool:
    """Whether one table writes a number in two ways, as it would the codes 1.1 and 1.10."""
    numbers, wholes = ({respell(x, how, ",") for x in labels} for how in ("number", "whole"))
    return len(numbers) < len(wholes)


def are_numbers(labels: Collection[str]) -> bool:
    return all(NUMBER.fullmatch(text) and not PADDED.fullmatch(text) for text in labels)


def _are_truths(labels: Collection[str]) -> bool:
    readable = all(text in BITS or text.lower() in TRUTHS for text in labels)
    return readable and not BITS.keys() >= set(labels)


def survey(
    parts: Sequence[Part], rules: Mapping[str, Rule], undecided: Collection[str]
) -> dict[str, Evidence]:
    """Sample the ruled columns, reading on while one of the `undecided` could go either way."""
    found = {name: Evidence(rule) for name, rule in rules.items()}
    rows = 0
    for number, part in enumerate(parts if rules else (), start=1):
        for count, columns in part.batches(list(rules), SAMPLE_ROWS, sample=True):
            rows += count
            for name, column in columns.items():
                found[name].add(column, part.table)
            if (rows >= SAMPLE_ROWS or number >= SAMPLE_PARTS) and not any(
                found[name].is_blank or (found[name].only_digits and part.reader.in_memory)
                for name in undecided
            ):
                return found
    return found
