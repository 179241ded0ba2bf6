"""The survival of new rows, from a Cox fit's baselines.

A row with the predictor eta has the cumulative hazard H(t) = exp(eta - level) * baseline(t), and
survives with the probability exp(-H). The error in log H is the baseline's own, which is that of a
count of events, plus (u - the baseline's mean design row)' times the error in the coefficients.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError
from commoncurve.families.cox.hazards import later
from commoncurve.families.distribution import LARGEST_PREDICTOR
from commoncurve.inference.quantiles import t_critical
from commoncurve.linalg.arrays import Bools, Floats

MAX_TIMES = 10_000


@dataclass(frozen=True)
class Baseline:
    """One site's baseline at T times. It stays level at those `beyond` the site's follow-up.

    `means` (T, P) is the mean design row over its hazard so far, and `unit` what one event is
    worth: the hazard's variance is `hazard` * `unit`.
    """

    level: float
    hazard: Floats
    unit: Floats
    means: Floats
    beyond: Bools

    @property
    def relative_variance(self) -> Floats:
        """That of the hazard over its square, and 0 before the first event."""
        return np.divide(self.unit, self.hazard, out=0 * self.hazard, where=self.hazard > 0)


def checked_times(estimate: Estimate, times: ArrayLike) -> Floats:
    """The user's times as numbers, if the fit has baselines to give survival at them."""
    if estimate.extras.baselines is None:
        raise CommonCurveError(
            "A study gives no survival probabilities, since each site's baseline hazard would show "
            "when its people had their events. Run cc.fit at the site."
        )
    try:
        if np.asarray(times).dtype.kind in "mM":
            raise TypeError
        found = np.asarray(times, float).ravel()
    except (TypeError, ValueError):
        raise CommonCurveError("times must hold numbers, in the units of the data.") from None
    if not 0 < len(found) <= MAX_TIMES or not np.isfinite(found).all():
        raise CommonCurveError(f"times must hold from 1 to {MAX_TIMES:,} finite numbers.")
    if estimate.model.formula.start is None and found.min() < 0:
        raise CommonCurveError(f"times cannot be negative, as {found.min():g} is.")
    return found


def baseline_at(estimate: Estimate, j: int, times: Floats) -> Baseline:
    """Straight lines join the times of the grid, and rise to its first from no hazard."""
    grid, sums = estimate.extras.times, estimate.extras.baselines
    origin = 2 * grid[0] - grid[:2][-1] if estimate.model.formula.start else 0.0
    right = np.minimum(np.searchsorted(grid, times), len(grid) - 1)
    left = np.append(origin, grid)[right]
    width = grid[right] - left
    share = np.divide(times - left, width, out=1.0 * (times >= left), where=width > 0).clip(0, 1)

    def between(values: Floats) -> Floats:
        padded = np.concatenate([np.zeros_like(values[:1]), values]).T
        return np.asarray(padded[..., right] * (1 - share) + padded[..., right + 1] * share).T

    hazard, variance, loading = map(between, (sums.hazard[j], sums.variance[j], sums.loading[j]))
    beyond, some = later(times, grid[min(sums.reach[j], len(grid) - 1)]), hazard > 0
    unit = np.divide(variance, hazard, out=sums.step[j, right], where=some)
    means = np.divide(loading, hazard[:, None], out=0 * loading, where=some[:, None])
    return Baseline(float(sums.level[j]), hazard, unit, means, beyond)


def survival(baseline: Baseline, eta: Floats) -> tuple[Floats, Floats]:
    """Each row's probability (rows, T), and its derivative in log H.

    exp(-H) is too high by half the variance of H, which adds up in an average over small sites. So
    H gains that half, as the Kaplan-Meier estimate does to second order.
    """
    hazards = _hazards(baseline, eta)
    variances = hazards**2 * baseline.relative_variance
    found = np.exp(-hazards - variances / 2)
    return found, -found * (hazards + variances)


def survival_limits(
    errors_of: Callable[[Floats], tuple[Floats, Floats]],
    baseline: Baseline,
    design: Floats,
    eta: Floats,
    level: float,
) -> list[Floats]:
    """The standard error of each probability, and its two limits: (rows, T) each.

    The baseline has Jeffreys' limits for a count, which hold with few events or none. On the log
    scale, their distances and the coefficients' are added as errors are (Zou and Donner, 2008).
    """
    hazards = _hazards(baseline, eta)
    (found, slopes), (errors, least, most) = survival(baseline, eta), np.zeros((3, *hazards.shape))
    events, tails = np.nan_to_num(baseline.hazard / baseline.unit), np.array([-level, level])
    ends = gammaincinv(events[:, None] + 0.5, (1 + tails) / 2)
    for t, (count, (low, high)) in enumerate(zip(events, ends, strict=True)):
        if not count:
            unit = np.nan_to_num(baseline.unit[t], nan=np.inf)  # Nobody was at risk.
            most[:, t] = high * unit * _relative_risks(baseline, eta)
            continue
        error, degrees = errors_of(design - baseline.means[t])
        half = np.minimum(t_critical(level, np.maximum(degrees, 1.0)) * error, LARGEST_PREDICTOR)
        errors[:, t] = -slopes[:, t] * np.sqrt(error**2 + 1 / count)
        least[:, t] = hazards[:, t] * np.exp(-np.hypot(half, np.log(min(low / count, 1.0))))
        most[:, t] = hazards[:, t] * np.exp(np.hypot(half, np.log(high / count)))
    return [errors, np.minimum(np.exp(-most), found), np.exp(-least)]


def _relative_risks(baseline: Baseline, eta: Floats) -> Floats:
    return np.exp(np.clip(eta - baseline.level, -LARGEST_PREDICTOR, LARGEST_PREDICTOR))


def _hazards(baseline: Baseline, eta: Floats) -> Floats:
    return np.outer(_relative_risks(baseline, eta), baseline.hazard)
