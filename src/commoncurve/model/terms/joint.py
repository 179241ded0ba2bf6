"""A penalised function of several numeric variables, common to all sites."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.formula.syntax import Joint
from commoncurve.model.smooths.basis import Candidates, Setting
from commoncurve.model.terms.base import Term, Values


class JointTerm(Term, frozen=True, kw_only=True):
    """f(`variables`), fitted within their `ranges`. It has a mean of zero over the rows.

    A new kind gives `planned`, `width`, `fill` and `reparameterise`, and enters `JOINT_TERMS`. Its
    fields are saved with a fit. `Fit.surface`, predictions, margins and the test that it is flat
    then follow. To travel in a study's files, it also enters `AnyTerm`.
    """

    variables: tuple[str, ...]
    ranges: tuple[tuple[float, float], ...]

    @classmethod
    def check(cls, call: Joint) -> None:
        """Refuse arguments that this kind cannot use, before any row is read."""

    @classmethod
    def planned(
        cls, call: Joint, settings: Sequence[Setting], **fields: Any
    ) -> tuple[Self, list[Candidates]]:
        """The term for these margins' histograms, and the bases that its `margins` choose among.

        A kind calls this with its own `fields`.
        """
        variables = tuple(margin.variable.label for margin in call.margins)
        ranges = tuple((float(setting.low), float(setting.high)) for setting in settings)
        return cls(
            label=call.label, scope="common", variables=variables, ranges=ranges, **fields
        ), []

    @property
    def bounded(self) -> list[tuple[str, float, float]]:
        return [(v, *ends) for v, ends in zip(self.variables, self.ranges, strict=True)]

    def grid(self, count: int) -> dict[str, Floats]:
        """Every combination of `count` even values of each variable, with the last fastest."""
        axes = np.meshgrid(*(np.linspace(*ends, count) for ends in self.ranges), indexing="ij")
        return {label: axis.ravel() for label, axis in zip(self.variables, axes, strict=True)}

    def contrast(self, points: Mapping[str, Floats]) -> Floats:
        """Its columns at these points, (points, width)."""
        count = len(points[self.variables[0]])
        index, value = np.empty((self.slots, count), np.int32), np.empty((self.slots, count))
        self.fill(Values(points, {}, {}, None), 0, index, value)
        rows = np.zeros((count, self.width))
        np.put_along_axis(rows, index.T, value.T, axis=1)
        return rows

    def interactions(self, functions: Sequence[int]) -> Bools | None:
        """Marks the fitted functions that no sum of curves has, if its basis keeps them apart."""
        return None

    def nearby(self, points: Mapping[str, Floats], totals: Floats) -> Floats:
        """About how many rows lie near each point, from its columns' `totals`. NaN if unknown."""
        return np.full(len(points[self.variables[0]]), np.nan)
