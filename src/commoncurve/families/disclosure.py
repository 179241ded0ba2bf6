"""What a family's sums show in a study, how they are guarded, and how a site is told of them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from commoncurve.linalg.arrays import Bools, Floats

if TYPE_CHECKING:
    from msgspec import Struct

    from commoncurve.data.chunk import Chunk
    from commoncurve.engine.fitting.plan import Plan
    from commoncurve.engine.messages.exchange import Exchange
    from commoncurve.engine.messages.residuals import ResidualsRequest
    from commoncurve.engine.messages.rounds import Point
    from commoncurve.engine.messages.totals import TrendTotals
    from commoncurve.model.design import Model


@dataclass(frozen=True)
class Disclosure:
    """The defaults suit a likelihood that is fitted by Newton's method.

    Attributes:
        rounds: The fewest and the most that a study takes.
        most_curves: The limit on `s()` terms, where the totals of more give away outcomes.
        shapes: The lengths that a request's shape may have.
        averaged: How often squared residuals are averaged over neighbours, where there are no
            weights. The mean of an event decides its variance, so that needs none.
        bin_digits: What is kept of the binned residuals. Exact, they would be further equations in
            the outcomes, unless the other sums are exact already.
        table_bias: 1 if a site's estimates move with their precision, which biases their mean.
        held: What the masked sums hold beyond the scores and their variances.
        shown: What a bracket's totals give of the outcome.
        spread: What a site's table says of its dispersion.
        level: What it says of a first coefficient that is no intercept.
    """

    rounds: tuple[int, int] = (4, 8)
    most_curves: float = np.inf
    shapes: tuple[int, ...] = (0,)
    averaged: int = 1
    bin_digits: int = 3
    table_bias: float = 1.0
    held: str = ""
    shown: str = "the mean outcome"
    spread: str = "One number for how far its outcomes scatter about the fit"
    level: tuple[str, ...] = ()

    def sums(self, parts: Collection[str]) -> list[str]:
        """Any sentence on what the masked `parts` hold."""
        return [f"Among them are {self.held}."] if self.held else []

    def telling(self, y: Floats, censored: Callable[[], int]) -> Bools:
        """The rows whose outcome is not the usual one, of which a site needs several."""
        values, counts = np.unique(y, return_counts=True)
        return np.asarray(y != values[counts.argmax()])

    def prepared(self, plan: Plan) -> Exchange[Plan]:
        """One site's plan, with whatever it must find from its own rows before it fits."""
        yield from ()
        return plan

    def weighing(self, information: Floats) -> Floats:
        """What one site's scores are weighed against. See `Family.weighing`."""
        return information

    def trend_columns(self, model: Model) -> int:
        """The number of columns whose trends in time are summed."""
        return 0

    def trends(self, request: ResidualsRequest, point: Point, chunk: Chunk) -> TrendTotals:
        raise NotImplementedError

    def extras(self, model: Model, trends: TrendTotals | None) -> Struct | None:
        """What `Family.finish` would have given, as far as totals can."""
        return None


@dataclass(frozen=True)
class OfObservedInformation(Disclosure):
    most_curves: float = 1

    def weighing(self, information: Floats) -> Floats:
        return np.asarray(np.eye(len(information)) * np.trace(information) / len(information))
