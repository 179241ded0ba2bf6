"""The thresholds of an ordered outcome, and terms whose effect may change from one to the next."""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, Self

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.terms.base import Values
from commoncurve.model.terms.linear import LinearTerm

THRESHOLD = "(threshold)"


class ThresholdTerm(LinearTerm, frozen=True, kw_only=True):
    """Its first variable is the factor `THRESHOLD`, whose first level the intercept stands for.

    A row lies between two thresholds, and has a slot for each. They are empty in the design, and
    the family fills them.
    """

    @classmethod
    def between(cls, levels: list[str]) -> Self:
        """The thresholds between an outcome's levels, such as `mild|severe`."""
        cuts = [f"{lower}|{upper}" for lower, upper in pairwise(levels)]
        return cls(
            label=THRESHOLD,
            scope="common",
            variables=(THRESHOLD,),
            levels={THRESHOLD: cuts},
            contrasted=(THRESHOLD,),
        )

    def times(self, term: LinearTerm) -> Self:
        """How far a term's effect at each threshold lies from that at the first."""
        return type(self)(
            label=f"{THRESHOLD}:{term.label}",
            scope="common",
            variables=(THRESHOLD, *term.variables),
            levels=self.levels | term.levels,
            contrasted=(THRESHOLD, *term.contrasted),
        )

    @property
    def kind(self) -> Literal["thresholds"]:
        return "thresholds"

    @property
    def written(self) -> bool:
        return False

    @property
    def slots(self) -> int:
        return 2

    @property
    def steady(self) -> bool:
        return False

    @cached_property
    def names(self) -> list[str]:
        return [name.replace("[T.", "[", 1) for name in super().names]

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        index[:], value[:] = start, 0.0

    def at(self, values: Values, threshold: Ints, start: int) -> tuple[Ints, Floats]:
        """Each row's column and value at one of its thresholds. The first has none, nor has -1."""
        index, value = np.empty((1, len(threshold)), np.int32), np.empty((1, len(threshold)))
        super().fill(
            replace(values, codes={**values.codes, THRESHOLD: threshold}), start, index, value
        )
        return index[0], value[0]
