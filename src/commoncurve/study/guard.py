"""Decide which of a site's rows are summarised, and coarsen the smooths' variables.

It acts twice. Before the survey it withholds what a group's mean would show, and groups the rest.
After it, rows go to the agreed brackets, and those of a level that no site named are withheld.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from commoncurve.data.chunk import Chunk
from commoncurve.data.columns.factors import used_only
from commoncurve.data.reading import ROUNDING
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.coding import shared_terms
from commoncurve.model.design import Model
from commoncurve.model.events import event_levels
from commoncurve.model.formula.expression import evaluate
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.formula.syntax import Formula, Term
from commoncurve.model.options import Options
from commoncurve.study.classes import (
    by_classes,
    by_labels,
    covariates,
    is_discrete,
    people,
    people_by_class,
    unnamed,
)
from commoncurve.study.grouping import grouped_within, outlying
from commoncurve.study.letters import Agreement
from commoncurve.study.rules import (
    BRACKET_ROWS,
    HANDFUL,
    MANY_SITES,
    MIN_BRACKETS,
    MIN_PEOPLE,
    MIN_ROWS,
    MIN_ROWS_AMONG_MANY,
    OPEN_SITES,
    followers,
)

# Two values with more than this share of a sum of squares could be read from it.
DOMINANT = 0.95
WITHHELD = "withheld: "
UNUSABLE = "missing or unusable values"


class DeclinedError(Exception):
    """The site can release nothing. The reason is for its own staff, and does not leave it."""


@dataclass(frozen=True)
class Guarded:
    """The rows that are left, which are those at `kept` among the complete rows.

    `left_out` counts the others by cause, the incomplete ones included.
    """

    chunk: Chunk
    kept: np.ndarray
    left_out: Counter[str]

    def without(self, cause: str, marked: Bools) -> "Guarded":
        rest = np.flatnonzero(~marked)
        counts = Counter({WITHHELD + cause: int(marked.sum())})
        return Guarded(self.chunk.take(rest), self.kept[rest], self.left_out + counts)


@dataclass(frozen=True)
class Guard:
    options: Options

    @property
    def formula(self) -> Formula:
        return parse_formula(self.options.formula)

    @property
    def causes(self) -> list[str]:
        """Every cause under which rows may be counted in a masked total."""
        formula = self.formula
        labels = [variable.label for variable in (formula.response, *formula.predictors)]
        causes = [f"{smooth.variable.label} outside range=" for smooth in formula.smooths]
        causes += [f"outlying {label}" for label in labels]
        causes += [f"rare value of {label}" for label in labels + [t.label for t in formula.terms]]
        return [UNUSABLE, *dict.fromkeys(WITHHELD + cause for cause in causes)]

    def admit(self, chunk: Chunk, invited: int) -> Guarded:
        """The rows of the survey, in groups. It raises `DeclinedError` if they are too few."""
        # Scores for sparse columns go unmasked, so many sites do not hide a small one.
        hidden = invited >= MANY_SITES and not self.options.sparse
        size, fewest = MIN_PEOPLE, MIN_ROWS_AMONG_MANY if hidden else MIN_ROWS
        if invited <= OPEN_SITES:  # Masks hide little, so each group is a bracket's worth.
            size, fewest = BRACKET_ROWS, MIN_BRACKETS * BRACKET_ROWS
        dropped = Counter({cause: count for (_, cause), count in chunk.dropped.items()})
        rows = Guarded(chunk, np.arange(len(chunk)), dropped)
        while len(rows.chunk) >= fewest:
            found = next((risk for risk in self._risks(rows.chunk, size) if risk[1].any()), None)
            if found is None:
                self._check_site(rows.chunk, hidden)
                return replace(rows, chunk=self._grouped(rows.chunk, size))
            rows = rows.without(*found)
        causes = "".join(f"; {count:,} {cause}" for cause, count in rows.left_out.items())
        raise DeclinedError(f"it has {len(rows.chunk):,} usable row(s), and needs {fewest}{causes}")

    def agree(self, rows: Guarded, model: Model, agreement: Agreement) -> Guarded:
        """The rows of every later round, from those of the survey."""
        shared, surveyed, site = shared_terms(self.options), rows.chunk, rows.chunk.site.labels[0]
        marks = [
            (label, ~np.isin(factor.labels, model.levels[label])[factor.codes])
            for label, factor in rows.chunk.factors.items()
            if label != self.formula.response.label
        ]
        marks += [
            (term.label, unnamed(rows.chunk, labels, agreement.classes.get(term.label, [])))
            for term in shared
            if (labels := covariates(self.formula, term))
        ]
        left = np.ones(len(rows.chunk), bool)
        for label, marked in marks:
            rows, left = rows.without(f"rare value of {label}", marked[left]), left & ~marked
        values = [
            found.values[found.places(site, surveyed.numbers[s.variable.label])[left]]
            for s, found in zip(self.formula.smooths, agreement.brackets, strict=True)
        ]
        return replace(rows, chunk=self._with_smooths(rows.chunk, values))

    def outcome(self, chunk: Chunk) -> Floats:
        """For a text outcome, either value may be the 1."""
        label = self.formula.response.label
        if label in chunk.numbers:
            return chunk.numbers[label]
        return chunk.factors[label].codes.astype(float)

    def outcome_varies(self, chunk: Chunk) -> bool:
        """Whether a handful of people have another outcome than the commonest."""
        telling = self.options.outcome_family.disclosure.telling
        return people(chunk, telling(self.outcome(chunk), lambda: self._censored(chunk))) >= HANDFUL

    def _censored(self, chunk: Chunk) -> int:
        """The value of `outcome` that is not an event, as far as the site alone can tell."""
        response = self.formula.response
        if (factor := chunk.factors.get(response.label)) is None:
            return 0
        levels = event_levels(self.formula, used_only(factor).labels, factor.declared)
        return factor.labels.index(levels[0]) if levels[0] in factor.labels else -1

    def _risks(self, chunk: Chunk, size: int) -> Iterator[tuple[str, Bools]]:
        """Each cause for withholding rows, with the rows that it marks, which may be none.

        They are a smooth's variable outside its range=, a class of its `by` too small to fill a
        group of `size`, a value so far out that its group's mean would show it, and a value that
        dominates the sum of squares of a shared number or of the outcome. Withholding rows can
        expose others, so `admit` acts on the first that marks any, and then asks again.
        """
        formula = self.formula
        for smooth in formula.smooths:
            label, w = smooth.variable.label, chunk.numbers[smooth.variable.label]
            if smooth.range is not None and smooth.basis != "periodic":
                low, high = smooth.range
                slack = ROUNDING * (high - low)
                yield f"{label} outside range=", (w < low - slack) | (w > high + slack)
            member, marked = by_classes(formula, chunk, smooth.variable), np.zeros(len(w), bool)
            for by in by_labels(formula, smooth.variable)[:1]:  # A class must fill a group.
                few = (people_by_class(chunk, member) < MIN_PEOPLE) | (np.bincount(member) < size)
                yield f"rare value of {by}", few[member]
            for found in np.unique(member):
                marked[member == found] = outlying(w[member == found])
            yield f"outlying {label}", marked
        if len(chunk) < MIN_ROWS:  # Among so few, two rows can dominate by chance.
            return
        shared: list[Term] = shared_terms(self.options)
        labels = [label for term in shared for label in covariates(formula, term)]
        labels += [v.label for v in self.options.outcome_family.outcome.amounts(formula)]
        for label in labels:
            if not is_discrete(chunk, label):
                yield f"outlying {label}", _dominant(chunk.numbers[label])

    def _check_site(self, chunk: Chunk, hidden: bool) -> None:
        if people(chunk, np.ones(len(chunk), bool)) < MIN_PEOPLE:
            raise DeclinedError(f"it has fewer than {MIN_PEOPLE} clusters")
        if not hidden and not self.outcome_varies(chunk):
            raise DeclinedError(f"fewer than {HANDFUL} people have its rarer outcomes")

    def _grouped(self, chunk: Chunk, size: int) -> Chunk:
        labels = None if chunk.cluster is None else chunk.cluster.codes
        columns = [
            grouped_within(chunk.numbers[w.label], by_classes(self.formula, chunk, w), size, labels)
            for w in (smooth.variable for smooth in self.formula.smooths)
        ]
        return self._with_smooths(chunk, columns)

    def _with_smooths(self, chunk: Chunk, columns: list[Floats]) -> Chunk:
        """Replace each smooth's variable, and whatever is computed from it."""
        formula, numbers = self.formula, dict(chunk.numbers)
        for smooth, values in zip(formula.smooths, columns, strict=True):
            w = smooth.variable
            numbers[w.label] = values
            for variable in followers(formula, w):
                numbers[variable.label] = evaluate(variable.expression, {w.columns[0]: values})
                if not np.isfinite(numbers[variable.label]).all():
                    raise CommonCurveError(
                        f"{variable.label!r} is undefined at the mean of a group of {w.label!r}."
                    )
        return replace(chunk, numbers=numbers, dropped={})


def _dominant(values: Floats) -> Bools:
    gaps = np.abs(values - np.median(values))
    squares = np.sort(gaps / gaps.max()) ** 2
    return (gaps == gaps.max()) & (squares[1 - HANDFUL :].sum() > DOMINANT * squares.sum())
