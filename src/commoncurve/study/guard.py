"""Decide which of a site's rows may be summarised, and group them.

The checks use every group's indicator in place of the splines. Any spline of grouped values lies
in their span, so what passes here is safe on whatever knots a request brings.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod

import numpy as np
from msgspec import Struct

from commoncurve.arrays import Bools, Floats, Ints
from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.reading import ROUNDING
from commoncurve.errors import CommonCurveError
from commoncurve.formula.expression import evaluate
from commoncurve.formula.parser import parse_formula
from commoncurve.formula.syntax import Formula, Term
from commoncurve.likelihoods import LIKELIHOODS, Likelihood
from commoncurve.model.coding import MAX_CENTRED_VARIABLES, MAX_COLUMNS, shared_terms
from commoncurve.model.options import Options
from commoncurve.study.exposure import ONE_ROW, Columns, Projection, cells, products
from commoncurve.study.grouping import grouped, outlying
from commoncurve.study.rules import MIN_PEOPLE, MIN_ROWS, POOL_ROWS, ROWS_PER_PARAMETER, followers

# The sums of a numeric variable with no more values than this give the count of each.
FEW_VALUES = 4
# Two outcomes with more than this share of the sum of squares could be read from it.
DOMINANT = 0.95
# Events, counts and clusters take larger groups, up to this size, if that leaves MIN_GROUPS.
LARGE_GROUP = 12
MIN_GROUPS = 20
# Exact robust sums are worth withholding this share of the rows, and checking this many columns.
EXACT_COST = 0.05
EXACT_COLUMNS = 2500
EXACT_TERMS = 16


class DeclinedError(Exception):
    """The site can release nothing. The reason is for its own staff, and does not leave it."""


class Verdict(Struct, frozen=True, forbid_unknown_fields=True):
    """The positions of the rows withheld for each cause. `exact` allows exact robust sums."""

    withheld: dict[str, list[int]]
    exact: bool

    def kept(self, rows: int) -> Ints:
        return np.setdiff1d(np.arange(rows), [i for found in self.withheld.values() for i in found])


@dataclass(frozen=True)
class Guard:
    options: Options

    @property
    def formula(self) -> Formula:
        return parse_formula(self.options.formula)

    @property
    def likelihood(self) -> Likelihood:
        return LIKELIHOODS[self.options.family]

    def judge(self, chunk: Chunk) -> Verdict:
        """Withhold rows until none is exposed, or raise `DeclinedError`."""
        withheld, kept = self._settle(chunk, np.arange(len(chunk)), {}, exact=False)
        if self._could_be_exact(self.group(chunk.take(kept))):
            fewest = max(MIN_ROWS, (1 - EXACT_COST) * len(kept))
            try:
                more, left = self._settle(chunk, kept, withheld, exact=True, fewest=fewest)
            except DeclinedError:
                return Verdict(withheld, exact=False)
            if self._could_be_exact(self.group(chunk.take(left))):
                return Verdict(more, exact=True)
        return Verdict(withheld, exact=False)

    def group(self, chunk: Chunk) -> Chunk:
        """Put each smooth's variable, and whatever is computed from it, at its group's value."""
        formula, numbers = self.formula, dict(chunk.numbers)
        size, strata = self._group_size(chunk), self._strata(chunk)
        members = np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1])
        for smooth in formula.smooths:
            w, values = smooth.variable, np.empty(len(chunk))
            for rows in members:
                people = None if chunk.cluster is None else chunk.cluster.codes[rows]
                values[rows] = grouped(chunk.numbers[w.label][rows], size, people)
            numbers[w.label] = values
            for variable in followers(formula, w):
                numbers[variable.label] = evaluate(variable.expression, {w.columns[0]: values})
                if not np.isfinite(numbers[variable.label]).all():
                    raise CommonCurveError(
                        f"{variable.label!r} is undefined at the mean of a group of {w.label!r}."
                    )
        factors = {label: _in_use(factor) for label, factor in chunk.factors.items()}
        return replace(chunk, numbers=numbers, factors=factors)

    def design(self, chunk: Chunk) -> list[Columns]:
        """Columns that span all that a request can build from grouped rows."""
        formula, rows = self.formula, len(chunk)
        groups = (cells(rows, chunk.numbers[s.variable.label]) for s in formula.smooths)
        design = [*(Columns(g, np.ones(rows)) for g in groups), *_linear(chunk, formula.terms)]
        extra = () if chunk.extra is None else chunk.extra.T
        return design + [Columns(np.zeros(rows, np.int64), column) for column in extra]

    def parameters(self, chunk: Chunk) -> int:
        """The number of coefficients that are the site's own."""
        shared = shared_terms(self.options)
        own = [term for term in self.formula.terms if term not in shared]
        constant = Columns(np.zeros(len(chunk), np.int64), np.ones(len(chunk)))
        return Projection([constant, *_linear(chunk, own)]).rank

    def outcome(self, chunk: Chunk) -> Floats:
        label = self.formula.response.label
        if label in chunk.numbers:
            return chunk.numbers[label]
        return chunk.factors[label].codes.astype(float)

    def _settle(
        self,
        chunk: Chunk,
        kept: Ints,
        withheld: dict[str, list[int]],
        exact: bool,
        fewest: float = MIN_ROWS,
    ) -> tuple[dict[str, list[int]], Ints]:
        while len(kept) >= fewest:
            rows = chunk.take(kept)
            found = next(
                ((c, marked) for c, marked in self._risks(rows, exact) if marked.any()), None
            )
            if found is None:
                return withheld, kept
            cause, marked = found
            withheld = {**withheld, cause: withheld.get(cause, []) + kept[marked].tolist()}
            kept = kept[~marked]
        causes = "".join(f"; {len(rows):,} withheld for {c}" for c, rows in withheld.items())
        raise DeclinedError(f"it has {len(kept):,} usable row(s), and needs {MIN_ROWS}{causes}")

    def _risks(self, chunk: Chunk, exact: bool) -> Iterator[tuple[str, Bools]]:
        """Yield each cause with its rows. A later check may assume that the earlier found none."""
        formula = self.formula
        for smooth in formula.smooths:
            label, w = smooth.variable.label, chunk.numbers[smooth.variable.label]
            if smooth.range is not None and smooth.basis != "periodic":
                low, high = smooth.range
                slack = ROUNDING * (high - low)
                yield f"{label} outside range=", (w < low - slack) | (w > high + slack)
            yield f"outlying {label}", outlying(w)
        discrete = self._discrete(chunk)
        for label, key in discrete.items():
            yield f"rare value of {label}", _rare(chunk, [key])
        for term in formula.terms:
            keys = [discrete[v.label] for v in term.variables if v.label in discrete]
            if len(keys) > 1:
                yield f"rare cell of {term.label}", _rare(chunk, keys)
        # Cross-products sum a slope's variable in each cell that it shares with another term.
        if by := self._sloped(chunk):
            yield "rare cell of an interaction", _rare(chunk, by)
            for term in formula.terms:
                keys = [discrete[v.label] for v in term.variables if v.label in discrete]
                yield "rare cell of an interaction", _rare(chunk, by + keys)
        if not self.likelihood.two_valued:
            yield f"outlying {formula.response.label}", _dominant(self.outcome(chunk))
        design = self.design(self.group(chunk))
        if sum(part.width for part in design[len(formula.smooths) :]) > 2 * MAX_COLUMNS:
            raise DeclinedError("the formula has too many columns to check")
        self._check_site(chunk)
        projection = Projection(design, chunk.weights)
        # Pairs come second, since one odd row makes a pair of the two left in its group.
        yield "high leverage", projection.leverage > ONE_ROW
        yield "high leverage", projection.exposed()
        if exact:
            yield "rare combination of values", Projection(products(design)).exposed()

    def _check_site(self, chunk: Chunk) -> None:
        if (count := self.parameters(chunk)) * ROWS_PER_PARAMETER > len(chunk):
            raise DeclinedError(
                f"its {count:,} coefficients need {count * ROWS_PER_PARAMETER:,} usable rows, and "
                f"it has {len(chunk):,}"
            )
        if chunk.cluster is not None and _people(chunk, np.ones(len(chunk), bool)) < MIN_PEOPLE:
            raise DeclinedError(f"it has fewer than {MIN_PEOPLE} clusters")
        y = self.outcome(chunk)
        values, counts = np.unique(y, return_counts=True)
        if _people(chunk, y != values[counts.argmax()]) < MIN_PEOPLE or (
            self.likelihood.two_valued and counts.min() < MIN_PEOPLE
        ):
            raise DeclinedError(f"fewer than {MIN_PEOPLE} people have its rarer outcomes")

    def _could_be_exact(self, chunk: Chunk) -> bool:
        options, design = self.options, self.design(chunk)
        return (
            self.likelihood.quadratic
            and options.vcov == "robust"
            and not (options.sparse or options.cluster)
            and len(self.formula.smooths) == 1
            and np.bincount(design[0].codes).min() >= POOL_ROWS / 2
            and len(design) <= EXACT_TERMS
            and sum(part.width for part in products(design)) <= EXACT_COLUMNS
        )

    def _covariates(self) -> list[str]:
        """The variables of the terms, other than those that grouping replaces."""
        formula = self.formula
        smoothed = {column for smooth in formula.smooths for column in smooth.variable.columns}
        variables = (v for term in formula.terms for v in term.variables)
        return list(dict.fromkeys(v.label for v in variables if not smoothed & set(v.columns)))

    def _discrete(self, chunk: Chunk) -> dict[str, np.ndarray]:
        """The factors, and the numeric covariates that act as factors."""
        return {
            label: chunk.factors[label].codes if label in chunk.factors else chunk.numbers[label]
            for label in self._covariates()
            if label in chunk.factors or len(np.unique(chunk.numbers[label])) <= FEW_VALUES
        }

    def _sloped(self, chunk: Chunk) -> list[np.ndarray]:
        """The discrete variables that a term multiplies by a continuous covariate."""
        discrete, labels = self._discrete(chunk), set[str]()
        continuous = set(self._covariates()) - set(discrete)
        for term in self.formula.terms:
            if (own := {variable.label for variable in term.variables}) & continuous:
                labels |= own
        return [key for label, key in discrete.items() if label in labels]

    def _strata(self, chunk: Chunk) -> Ints:
        """Groups do not mix these, or the x of a group's only man would be its sum of x:sex."""
        return cells(len(chunk), *self._sloped(chunk))

    def _group_size(self, chunk: Chunk) -> int:
        """Groups grow with the smooths, and with the terms that read one column, as powers do."""
        formula = self.formula
        continuous = set(self._covariates()) - set(self._discrete(chunk))
        powers = Counter(c for v in formula.predictors if v.label in continuous for c in v.columns)
        size = max(2 * len(formula.smooths) + 1, 2 + max(powers.values(), default=1))
        if chunk.weights is not None:
            size += MIN_PEOPLE
        if not self.likelihood.quadratic or chunk.cluster is not None:
            size = max(size, min(len(chunk) // MIN_GROUPS, LARGE_GROUP))
        return size


def _linear(chunk: Chunk, terms: Iterable[Term]) -> list[Columns]:
    """Every cell of each term, times each product of its variables that centring can bring in."""
    found: dict[tuple[frozenset[str], frozenset[str]], Columns] = {}
    for term in terms:
        factors = [v.label for v in term.variables if v.label in chunk.factors]
        numerics = [v.label for v in term.variables if v.label not in chunk.factors]
        codes = cells(len(chunk), *(chunk.factors[label].codes for label in factors))
        centred = len(numerics) <= MAX_CENTRED_VARIABLES
        for size in range(not factors, len(numerics) + 1) if centred else [len(numerics)]:
            for chosen in combinations(numerics, size):
                parts = (_scaled(chunk.numbers[label], centred) for label in chosen)
                values = np.ones(len(chunk)) * prod(parts)
                found[frozenset(factors), frozenset(chosen)] = Columns(codes, values)
    return list(found.values())


def _scaled(values: Floats, centre: bool) -> Floats:
    values = values - np.median(values) if centre else values
    return values / (np.abs(values).max() or 1.0)


def _in_use(factor: Factor) -> Factor:
    """Forget the labels that no row has, which a declared order would name."""
    used, codes = np.unique(factor.codes, return_inverse=True)
    return Factor(codes.astype(np.int32), [factor.labels[i] for i in used], factor.declared)


def _people(chunk: Chunk, marked: Bools) -> int:
    """A cluster may be one person's visits, so it counts once."""
    return int(marked.sum()) if chunk.cluster is None else len(set(chunk.cluster.codes[marked]))


def _rare(chunk: Chunk, keys: list[np.ndarray]) -> Bools:
    cell = counted = cells(len(chunk), *keys)
    if chunk.cluster is not None:
        counted = cell[np.unique(cells(len(cell), cell, chunk.cluster.codes), return_index=True)[1]]
    return np.bincount(counted)[cell] < MIN_PEOPLE


def _dominant(y: Floats) -> Bools:
    squares = _scaled(y, centre=True) ** 2
    ordered = np.sort(squares)
    dominated = ordered[1 - MIN_PEOPLE :].sum() > DOMINANT * ordered.sum()
    return dominated & (squares == ordered[-1])
