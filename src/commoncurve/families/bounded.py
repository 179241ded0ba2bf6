"""A family as a private study fits it: by a loss that adds over rows, with weights that bound it.

A weight may follow a person's covariates, but never an outcome, or it would bias the fit. That is
Mallows's kind of bounded influence (Hampel, Ronchetti, Rousseeuw and Stahel, 1986, section 6.3).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from commoncurve.engine.sites.rows import Rows, outcome
from commoncurve.errors import CommonCurveError
from commoncurve.families.distribution import Distribution
from commoncurve.linalg.arrays import Floats, Ints

if TYPE_CHECKING:
    from commoncurve.model.design import Model
    from commoncurve.model.formula.syntax import Formula


@dataclass(frozen=True)
class Episodes:
    """Terms of the loss, each of one `row`, with the columns `z` (n, K) and `x` (n, q).

    `planned` is the offset that an episode would have had, whatever its outcome.
    """

    row: Ints
    z: Floats
    x: Floats
    y: Floats
    offset: Floats
    planned: Floats
    intervals: int = 1


@dataclass(frozen=True)
class Bounded:
    """Each row is one episode of this `law`.

    No row has more information than `heaviest`, or a score beyond `widest`.
    """

    law: Distribution
    heaviest: float = np.inf
    widest: float = np.inf

    def tallied(self, formula: Formula, numbers: Mapping[str, Floats]) -> dict[str, Floats]:
        """For some variables, the values to count a second time, with NaN for the others."""
        return {}

    def cuts(
        self, model: Model, again: Mapping[str, Floats], each: float, times: Sequence[float]
    ) -> Floats:
        """Where to cut follow-up, by the values counted `again`, and how many `each` site has."""
        return np.zeros(0)

    def episodes(self, model: Model, rows: Rows, cuts: Floats) -> Episodes:
        z, x = np.hsplit(rows.dense(model.design.size), [model.design.common])
        offset = np.broadcast_to(rows.offset, len(z))
        return Episodes(np.arange(len(z)), z, x, outcome(model, rows.chunk), offset, offset)

    def onto(self, model: Model, cuts: Floats) -> Floats:
        """The map from the coefficients of an episode's x to those of the design's own columns."""
        return np.eye(model.design.size - model.design.common)

    def start(
        self, model: Model, found: Episodes, again: Mapping[str, Floats], cuts: Floats, rate: float
    ) -> tuple[Floats, Floats]:
        """The coefficients of [z x] that add 1 to every episode, and those to start from."""
        with np.errstate(divide="ignore"):
            level, offset = self.law.link(
                np.array([found.y.mean(), self.law.mean(found.offset).mean()])
            )
        if not np.isfinite(level):
            raise CommonCurveError(
                f"{model.formula.response.label!r} is the same in nearly every row."
            )
        return model.design.constant, (level - offset) * model.design.constant

    def weights(
        self, found: Episodes, person: Ints, lengths: Floats, information: Floats, heaviest: float
    ) -> Floats:
        """Each episode's, so that its person's weighted loads add up to at most 1.

        A load is length * information / heaviest. So do the `lengths` times the squared weight.
        Both follow from the covariates alone.
        """
        loads = lengths * information / heaviest
        length, load = (np.bincount(person, each)[person] for each in (lengths, loads))
        return np.asarray(1 / np.maximum(np.maximum(np.sqrt(length), load), 1))

    def risks(
        self,
        model: Model,
        rows: Rows,
        cuts: Floats,
        times: Floats,
        predictor: Callable[..., Floats],
    ) -> tuple[Floats, Floats]:
        """Each row's risk (n, T), and its gradient (n, T, K + q) in the coefficients of [z x]."""
        found = self.episodes(model, rows, cuts)
        eta = found.offset + predictor(found.z, found.x)
        slopes = self.law.slope(eta)[:, None] * np.hstack([found.z, found.x])
        return self.law.mean(eta)[:, None], slopes[:, None]

    def gives_risks(self) -> bool:
        return bool(self.widest <= 1)
