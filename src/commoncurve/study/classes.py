"""Classes of people: those who have the same values of some discrete variables.

A shared term's total for a class is a sum over its people, so a class needs enough of them. Each
site names those that it has enough people in, and rows of a class that no site named are withheld.
"""

from collections.abc import Sequence

import numpy as np

from commoncurve.data.chunk import Chunk
from commoncurve.data.columns.factors import BITS
from commoncurve.linalg.arrays import Bools, Ints
from commoncurve.model.coding import shared_terms
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.formula.syntax import Formula, Term, Variable
from commoncurve.model.options import Options
from commoncurve.study.letters import Classes
from commoncurve.study.rules import MIN_PEOPLE

# A number with no more values than this at a site counts there as a factor.
FEW_VALUES = 5
# It stands in a class for every value of a number that has more.
ANY = "(any number)"


def covariates(formula: Formula, term: Term) -> list[str]:
    """A term's variables, other than those that grouping replaces."""
    smoothed = {column for smooth in formula.smooths for column in smooth.variable.columns}
    return [v.label for v in term.variables if not smoothed & set(v.columns)]


def is_discrete(chunk: Chunk, label: str) -> bool:
    return label in chunk.factors or len(np.unique(chunk.numbers[label])) <= FEW_VALUES


def people(chunk: Chunk, marked: Bools) -> int:
    """A cluster may be one person's visits, so it counts once."""
    return int(marked.sum()) if chunk.cluster is None else len(set(chunk.cluster.codes[marked]))


def people_by_class(chunk: Chunk, member: Ints, marked: Bools | None = None) -> Ints:
    """The people in each class, given each row's, counting only the `marked` rows."""
    rows = np.arange(len(member)) if marked is None else np.flatnonzero(marked)
    if chunk.cluster is not None:
        pairs = member[rows] * len(chunk.cluster.labels) + chunk.cluster.codes[rows]
        rows = rows[np.unique(pairs, return_index=True)[1]]
    return np.bincount(member[rows], minlength=member.max() + 1)


def classify(chunk: Chunk, labels: Sequence[str]) -> tuple[Ints, list[list[str]]]:
    """Each row's class by these variables, and the values of each class."""
    member, columns = np.zeros(len(chunk), np.int64), []
    for label in labels:
        if label in chunk.factors:
            codes, texts = chunk.factors[label].codes, chunk.factors[label].labels
        elif is_discrete(chunk, label):
            values, codes = np.unique(chunk.numbers[label], return_inverse=True)
            texts = [f"{value + 0.0:.12g}" for value in values]
        else:
            codes, texts = np.zeros(len(chunk), np.int64), [ANY]
        member = np.unique(member * len(texts) + codes, return_inverse=True)[1]
        columns.append((codes, texts))
    firsts = np.unique(member, return_index=True)[1]
    return member, [[texts[codes[row]] for codes, texts in columns] for row in firsts]


def by_labels(formula: Formula, w: Variable) -> list[str]:
    return sorted({s.by.label for s in formula.smooths if s.by and s.variable == w})


def by_classes(formula: Formula, chunk: Chunk, w: Variable) -> Ints:
    """Each row's class by the `by` of every curve in `w`. Totals tell those classes apart."""
    return classify(chunk, by_labels(formula, w))[0]


def common_classes(chunk: Chunk, labels: Sequence[str]) -> list[list[str]]:
    member, values = classify(chunk, labels)
    return sorted(values[c] for c in np.flatnonzero(people_by_class(chunk, member) >= MIN_PEOPLE))


def named_classes(options: Options, chunk: Chunk) -> Classes:
    """Those of each shared term, and of each plain number, which another site may hold as text."""
    formula = parse_formula(options.formula)
    wanted = {
        label: [label]
        for term in formula.terms
        for label in covariates(formula, term)
        if label in chunk.numbers
    }
    wanted |= {term.label: covariates(formula, term) for term in shared_terms(options)}
    return {name: common_classes(chunk, labels) for name, labels in wanted.items() if labels}


def unnamed(chunk: Chunk, labels: Sequence[str], named: list[list[str]]) -> Bools:
    """Mark the rows of the classes that no site named."""
    member, values = classify(chunk, labels)
    known = {_as_truths(found) for found in named}
    open_ended = [found for found in known if ANY in found and len(found) == len(labels)]

    def is_named(own: tuple[str, ...]) -> bool:
        return own in known or any(
            all(theirs in (ours, ANY) for ours, theirs in zip(own, found, strict=True))
            for found in open_ended
        )

    return ~np.array([is_named(_as_truths(found)) for found in values])[member]


def _as_truths(values: list[str]) -> tuple[str, ...]:
    return tuple(BITS.get(value, value) for value in values)
