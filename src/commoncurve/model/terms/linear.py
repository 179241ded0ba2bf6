"""A number, a factor, an interaction of them, or the intercept."""

from functools import cached_property
from itertools import product
from math import prod
from typing import Literal

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.terms.base import Term, Values

INTERCEPT = "(Intercept)"

# A column as the numeric variables that it multiplies and the (factor, level) pairs that it marks.
Key = tuple[frozenset[str], frozenset[tuple[str, str]]]


class LinearTerm(Term, frozen=True, kw_only=True):
    """The product of `variables`, with a column for each cell of those that have `levels`.

    Cells run through the levels with the last factor fastest. The baseline of a factor in
    `contrasted` gets no column, nor do the first `skipped` cells. If it is `centred`, its numeric
    variables are taken about their site means.
    """

    variables: tuple[str, ...]
    levels: dict[str, list[str]]
    contrasted: tuple[str, ...] = ()
    skipped: int = 0
    centred: bool = False

    @property
    def factors(self) -> list[str]:
        return [label for label in self.variables if label in self.levels]

    @property
    def numerics(self) -> list[str]:
        return [label for label in self.variables if label not in self.levels]

    @property
    def kind(self) -> Literal["intercept", "factors", "numbers", "both", "thresholds", "spline"]:
        if self.factors:
            return "both" if self.numerics else "factors"
        return "numbers" if self.numerics else "intercept"

    @property
    def written(self) -> bool:
        """Whether it is one of the formula's terms."""
        return bool(self.variables)

    @property
    def shape(self) -> list[int]:
        """The number of levels of each factor."""
        return [len(self.levels[factor]) for factor in self.factors]

    @property
    def width(self) -> int:
        return prod(len(self._coded(factor)) for factor in self.factors) - self.skipped

    @property
    def slots(self) -> int:
        return 1

    @property
    def steady(self) -> bool:
        return self.width == 1

    @cached_property
    def keys(self) -> list[Key]:
        return [(frozenset(self.numerics), frozenset(cell.items())) for cell in self._cells()]

    @cached_property
    def names(self) -> list[str]:
        """Its columns' names, such as `dose:sex[T.Women]`."""
        marks = {factor: "T." if factor in self.contrasted else "" for factor in self.factors}
        return [
            ":".join(f"{v}[{marks[v]}{cell[v]}]" if v in cell else v for v in self.variables)
            or INTERCEPT
            for cell in self._cells()
        ]

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        if self.levels:
            column = self._column(values)
            np.add(np.maximum(column, 0), start, out=index[0])
            value[0] = column >= 0
        else:
            index[0] = start
            if not self.variables:
                value[0] = 1.0
        for place, label in enumerate(self.numerics):
            shift = values.means[label] if self.centred else 0.0
            if place or self.levels:
                value[0] *= values.numbers[label] - shift
            else:
                np.subtract(values.numbers[label], shift, out=value[0])

    def _coded(self, factor: str) -> list[str]:
        return self.levels[factor][1:] if factor in self.contrasted else self.levels[factor]

    def _cells(self) -> list[dict[str, str]]:
        cells = list(product(*map(self._coded, self.factors)))[self.skipped :]
        return [dict(zip(self.factors, cell, strict=True)) for cell in cells]

    def _column(self, values: Values) -> Ints:
        """Each row's column, negative where it has none."""
        cell = None
        for factor in self.factors:
            code = values.codes[factor] - int(factor in self.contrasted)
            if cell is not None:
                code = np.where((cell < 0) | (code < 0), -1, cell * len(self._coded(factor)) + code)
            cell = code
        assert cell is not None
        return cell - self.skipped if self.skipped else cell
