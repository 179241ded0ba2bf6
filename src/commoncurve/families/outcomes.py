"""The kinds of outcome. Counts and events have limits to which a term can drive their mean."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from commoncurve.families.classes import Classes, finish_separation
from commoncurve.families.separation import separated
from commoncurve.linalg.arrays import Bools, Floats, Ints

if TYPE_CHECKING:
    from commoncurve.engine.messages.residuals import ResidualsRequest, Separation
    from commoncurve.model.design import Model
    from commoncurve.model.formula.syntax import Formula, Variable

# A row with the rarer outcome supports as many columns as this many measurements.
ROWS_PER_EVENT = 3


class Outcome:
    """A measurement or an amount.

    Attributes:
        advice: What to try where a fit does not settle.
        omission: 0 if leaving out any cause of the outcome biases the other effects, as it shrinks
            odds and hazard ratios, and 2 if that only adds noise. See `wide.budget`.
        fewest_values: How many of its labels must occur, for there to be something to fit.
    """

    advice = (
        "Too few rows may decide some coefficient: share more terms, or look for wild outcomes."
    )
    omission = 2
    fewest_values = 2

    def labelled(self, formula: Formula) -> tuple[Variable, ...]:
        """The response, if it may be given as two labels."""
        return ()

    def ranked(self, formula: Formula) -> tuple[Variable, ...]:
        """The response, if it is any number of labels, in an order."""
        return ()

    def amounts(self, formula: Formula) -> tuple[Variable, ...]:
        """The response, if a few wild values could rule its sum of squares."""
        return (formula.response,)

    def events(self, sums: Floats) -> Floats | None:
        """The numbers of events, given sums of the outcome."""
        return None

    def sides(self, y: Floats) -> list[Bools]:
        """For each limit of the mean, the rows that keep it from there."""
        return []

    def room(self, y: Floats, rows: int) -> int:
        """How many more columns a site with these spare rows can support."""
        return min([rows, *(ROWS_PER_EVENT * int(side.sum()) for side in self.sides(y))])

    def classes(self, request: ResidualsRequest) -> Classes | None:
        """What records how a site's events lie among its other rows."""
        return None

    def finished(self, model: Model, sums: Separation) -> Separation:
        """Those records, once their sites are whole."""
        raise NotImplementedError

    def separated(self, model: Model, found: Separation) -> Ints:
        """Mark with 1 each named coefficient that would run to infinity, by site."""
        raise NotImplementedError


class Counts(Outcome):
    """A number of events, whose mean can be driven to 0."""

    advice = "The curve or a shared term may separate the outcome: set penalty=, or drop the term."
    # Whether the mean can be driven to 1, and whether a level with only events is then infinite.
    bounded = two_sided = False

    def amounts(self, formula: Formula) -> tuple[Variable, ...]:
        return ()

    def events(self, sums: Floats) -> Floats:
        return sums

    def sides(self, y: Floats) -> list[Bools]:
        return [y > 0, y < 1] if self.bounded else [y > 0]

    def classes(self, request: ResidualsRequest) -> Classes:
        return Classes(request, lambda y: [y > 0])

    def finished(self, model: Model, sums: Separation) -> Separation:
        return finish_separation(model, sums, self.bounded)

    def separated(self, model: Model, found: Separation) -> Ints:
        return separated(model, found, self.bounded, self.two_sided)


class Events(Counts):
    """An event or none."""

    bounded = two_sided = True
    omission = 0

    def labelled(self, formula: Formula) -> tuple[Variable, ...]:
        return (formula.response,)


class Shares(Counts):
    """The share of a row's trials that were events. A row with some of each is in both classes."""

    bounded = two_sided = True
    omission = 0

    def classes(self, request: ResidualsRequest) -> Classes:
        return Classes(request, lambda y: [y > 0, np.greater_equal(y, 1)])
