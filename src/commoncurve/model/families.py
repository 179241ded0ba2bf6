"""Outcome distributions, each with its canonical link."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from commoncurve.arrays import Floats


@dataclass(frozen=True)
class Family:
    """`mean` inverts `link`. `start` gives a row's first mean from its outcome and its site's mean.

    `scale` is the dispersion, or None where it is estimated. Bias is reduced by adding to a row,
    for each unit of its leverage, half an event over `added_trials` further trials. `ratio` names
    the exponential of a difference on the link scale.
    """

    link: Callable[[Floats], Floats]
    mean: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    start: Callable[[Floats, Floats], Floats] = lambda y, typical: (y + typical) / 2
    scale: float | None = None
    added_trials: float = 0.0
    ratio: str | None = None

    @property
    def linear(self) -> bool:
        return self.ratio is None


FAMILIES = {
    "gaussian": Family(np.asarray, np.asarray, np.ones_like),
    "binomial": Family(
        link=lambda mean: np.log(mean / (1 - mean)),
        mean=lambda eta: 1 / (1 + np.exp(-np.clip(eta, -30, 30))),
        variance=lambda mean: mean * (1 - mean),
        scale=1.0,
        added_trials=1.0,
        ratio="odds ratio",
    ),
    "poisson": Family(
        link=np.log,
        mean=lambda eta: np.exp(np.clip(eta, -200, 200)),
        variance=np.asarray,
        start=lambda y, typical: y + np.minimum(typical, 1.0) / 2,
        ratio="rate ratio",
    ),
}
