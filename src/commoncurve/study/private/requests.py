"""A private fit's requests, and what both sides work out from them: the bounds and the costs.

A request only says in what units to measure a person's vector. Whatever it holds, the site cuts
that vector to a length of 1, and adds the noise that the plan's budget sets.

Shapes use K for the common columns Z, of which d directions are fitted, and q for the own, X.
"""

import numpy as np

from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.linalg.arrays import Floats
from commoncurve.study.private.noise import Purse

# The shares of a model's budget for its survey, and for each step but the last, which has the rest.
SURVEY, STEP, MOST_STEPS = 0.07, 0.06, 6
# How a step's cost is divided. The sums that are a site's own stay there.
PARTS = {
    "score": 18,
    "information": 18,
    "sizes": 8,
    "own score": 8,
    "own information": 3,
    "own cross": 5,
}
LAST_PARTS = {
    "score": 36,
    "information": 18,
    "meat": 6,
    "scatter": 1,
    "own score": 5,
    "own information": 2,
    "own cross": 6,
    "own meat": 1.5,
}


class Step(ModelRequest, frozen=True, kw_only=True):
    """Asks for the sums of a Newton step from the `coefficients` (K + q,) of [Z X].

    Times `whiten` (K + q, q + d), a row is X and then what X leaves of Z, with a mean square of
    about 1 in each. Their information is `expected` to be a multiple of this matrix. A person is
    weighted down beyond `reach` times the typical row's squared length, where a row's information
    counts up to `heaviest`. Their score is cut to the length `score`. `cuts` are the family's.
    """

    cuts: Floats
    coefficients: Floats
    whiten: Floats
    expected: Floats
    reach: float
    heaviest: float
    score: float

    @property
    def own(self) -> int:
        return len(self.coefficients) - self.model.design.common

    @property
    def fitted(self) -> int:
        """d, or 1 where there are only own columns."""
        return max(self.whiten.shape[1] - self.own, 1)

    @property
    def pooled(self) -> slice:
        """The whitened columns whose sums are pooled. With X, all sites' own move together."""
        return slice(None)

    @property
    def dual(self) -> Floats:
        """The map (d, K) from theta to the whitened coefficients."""
        return np.asarray(
            np.linalg.pinv(self.whiten[: self.model.design.common, self.own :], rcond=1e-15)
        )

    @property
    def bounds(self) -> dict[str, float]:
        """The unit of each sum."""
        own, size = self.own, max(self.whiten[:, self.pooled].shape[1], 1)
        square, load = self.score**2 / self.fitted, self.reach * self.heaviest
        return {
            "score": np.sqrt(square * size),
            "information": load * size,
            "meat": square * size,
            "sizes": 1.0,
            "scatter": 1.0,
            "own score": np.sqrt(square * own),
            "own information": load * own,
            "own cross": load * np.sqrt(own * self.fitted),
            "own meat": square * own,
        }

    def costs(self, purse: Purse) -> dict[str, float]:
        return divided(STEP * purse.budget, PARTS, self.own)


class LastStep(Step, frozen=True, kw_only=True):
    """Asks also for the sums behind standard errors, and for each site's table."""

    @property
    def pooled(self) -> slice:
        return slice(self.own, None)

    def costs(self, purse: Purse) -> dict[str, float]:
        return divided(purse.left, LAST_PARTS, self.own)


def divided(cost: float, parts: dict, own: int) -> dict[str, float]:
    used = {name: part for name, part in parts.items() if own or not name.startswith("own")}
    return {name: cost * part / sum(used.values()) for name, part in used.items()}


def spread(sd: float, size: int) -> float:
    """How far noise can move an eigenvalue of a matrix of this `size`, once made symmetric."""
    return float(sd * np.sqrt(2 * size))


def at_least(matrix: Floats, least: float) -> Floats:
    """The nearest symmetric matrix with no smaller eigenvalue."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return np.asarray(vectors * np.maximum(values, least) @ vectors.T)


def steadied(noised: Floats, expected: Floats, sd: float) -> Floats:
    """What is `expected` of a matrix, and those departures from it that noise cannot explain.

    A departure t shows as the eigenvalue t + s**2 / 4t, once it is over half the `spread` s
    (Capitaine, Donati-Martin and Feral, 2009). Any smaller one is unseen.
    """
    edge = spread(sd, len(noised))
    values, vectors = np.linalg.eigh((noised + noised.T) / 2 - expected)
    seen = (values + np.sign(values) * np.sqrt(np.maximum(values**2 - edge**2, 0))) / 2
    return at_least(expected + vectors * (seen * (np.abs(values) > edge)) @ vectors.T, edge / 2)
