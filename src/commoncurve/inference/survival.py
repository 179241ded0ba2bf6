"""Cumulative hazards of new rows, from a Cox fit's baselines.

A row with the predictor eta has H(t) = exp(eta - level) * baseline(t), and survives with the
probability exp(-H). The error in log H is the baseline's own, which is that of a count of events,
plus (u - the baseline's mean design row)' times the error in the coefficients.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv

from commoncurve.arrays import Bools, Floats
from commoncurve.errors import CommonCurveError
from commoncurve.fitting.estimate import Estimate
from commoncurve.inference.linear import mean_errors
from commoncurve.inference.quantiles import t_critical
from commoncurve.likelihoods.cox import later

MAX_TIMES = 10_000


@dataclass(frozen=True)
class Baseline:
    """One site's baseline at T times. It is NaN at those `beyond` the site's follow-up.

    `means` (T, P) is the mean design row over its hazard so far, and `unit` what one event is
    worth: the hazard's variance is `hazard` * `unit`.
    """

    level: float
    hazard: Floats
    unit: Floats
    means: Floats
    beyond: Bools


def checked_times(estimate: Estimate, times: ArrayLike) -> Floats:
    if estimate.survival is None:
        raise CommonCurveError("times= is for Cox models, as in Surv(time, event) ~ ...")
    if estimate.survival.baselines is None:
        raise CommonCurveError(
            "A study gives no survival probabilities, since each site's baseline hazard would show "
            "when its people had their events. Run cc.fit at the site."
        )
    try:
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
    assert estimate.survival and estimate.survival.baselines and estimate.survival.times is not None
    grid, sums = estimate.survival.times, estimate.survival.baselines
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
    return Baseline(float(sums.level[j]), np.where(beyond, np.nan, hazard), unit, means, beyond)


def cumulative_hazards(baseline: Baseline, eta: Floats) -> Floats:
    """(rows, T). Where a site has had no event it is zero, whatever the row."""
    hazards = np.outer(np.exp(eta - baseline.level), baseline.hazard)
    return np.where(baseline.hazard == 0, 0.0, hazards)


def hazard_limits(
    estimate: Estimate, j: int, baseline: Baseline, design: Floats, eta: Floats, level: float
) -> tuple[Floats, Floats, Floats]:
    """The standard error of each cumulative hazard, and its two limits: (rows, T) each.

    The baseline has Jeffreys' limits for a count, which hold with few events or none. On the log
    scale, their distances and the coefficients' are added as errors are (Zou and Donner, 2008).
    """
    common, hazards = estimate.model.design.common, cumulative_hazards(baseline, eta)
    errors, lower, upper = np.zeros((3, *hazards.shape))
    events, tails = baseline.hazard / baseline.unit, np.array([1 - level, 1 + level]) / 2
    ends = gammaincinv(events[:, None] + 0.5, tails)
    for t, (count, (low, high)) in enumerate(zip(events, ends, strict=True)):
        if not count > 0:
            upper[:, t] = high * baseline.unit[t] * np.exp(eta - baseline.level)
            errors[:, t] = lower[:, t] = hazards[:, t]
            continue
        gaps = design - baseline.means[t]
        error, degrees = mean_errors(estimate, j, gaps[:, :common], gaps[:, common:])
        half = t_critical(level, np.maximum(degrees, 1.0)) * error
        errors[:, t] = hazards[:, t] * np.sqrt(error**2 + 1 / count)
        lower[:, t] = hazards[:, t] * np.exp(-np.hypot(half, np.log(min(low / count, 1.0))))
        upper[:, t] = hazards[:, t] * np.exp(np.minimum(np.hypot(half, np.log(high / count)), 100))
    return errors, lower, upper
