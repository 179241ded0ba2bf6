"""Minimise REML's criterion over all the log lambdas together.

Newton's method, with exact derivatives, finds the nearest minimum. A scan along each lambda, from
the same factor of H, then looks for a lower one, or for a flat stretch to an end of its range.
"""

from collections.abc import Sequence

import numpy as np

from commoncurve.engine.reml.criterion import PenalisedFit, Problem
from commoncurve.engine.reml.profile import GRID_STEP, Profile, Range, profiles, ranges
from commoncurve.linalg.arrays import Floats

MAX_SCANS = 30
# Newton's method creeps along a flat stretch, which the next scan crosses at once.
STEPS_BETWEEN_SCANS = 8
# The criterion is twice a log likelihood, so a difference under this is immaterial.
FLAT = 1e-5


def solve(problem: Problem, fixed: Sequence[float | None]) -> PenalisedFit:
    """Fit with the given lambdas, choosing by REML those that are None."""
    spans = ranges(problem, fixed)
    lambdas = anchors(fixed, spans)
    if len(spans) == 1:  # Its profile is then the whole criterion.
        ((k, span),) = spans.items()
        lambdas[k] = Profile(problem, lambdas, k, span).lowest(FLAT)[0]
        return descend(PenalisedFit(problem, lambdas), spans)[0]
    fit, settled = PenalisedFit(problem, lambdas), not spans
    for _ in range(MAX_SCANS):
        if (moved := _scan(fit, spans)) is fit and settled:
            break
        fit, settled = descend(moved, spans)
    return fit


def anchors(fixed: Sequence[float | None], spans: dict[int, Range]) -> Floats:
    """The lambdas from which a search starts."""
    given = (1.0 if value is None else value for value in fixed)
    return np.array([spans[k].anchor if k in spans else value for k, value in enumerate(given)])


def descend(
    fit: PenalisedFit, spans: dict[int, Range], enough: float = FLAT**3
) -> tuple[PenalisedFit, bool]:
    """Newton steps in the log lambdas that lie within their spans. Also whether they converged.

    They have once the criterion could fall by less than `enough`. Convergence is quadratic, so a
    short step that gains its 2/3 power will leave less than that.
    """
    for _ in range(STEPS_BETWEEN_SCANS):
        free = [k for k, span in spans.items() if span.ends[0] < fit.lambdas[k] < span.ends[1]]
        if not free:
            return fit, True
        gradient, hessian = fit.derivatives(free)
        values, vectors = np.linalg.eigh(hessian)
        step = -vectors @ (gradient @ vectors / np.maximum(np.abs(values), FLAT**2))
        if (gain := -float(gradient @ step)) < enough:
            return fit, True
        step /= max(np.abs(step).max() / 4, 1.0)
        low, high = np.transpose([spans[k].ends for k in free])
        while True:
            lambdas = fit.lambdas.copy()
            lambdas[free] = np.clip(lambdas[free] * np.exp(step), low, high)
            trial = PenalisedFit(fit.problem, lambdas)
            # A gain that small may be lost in the rounding of the criterion, but not of its slope.
            if trial.criterion <= fit.criterion or -gradient @ step < FLAT:
                break
            step /= 2
        fit = trial
        if gain < enough ** (2 / 3) and np.abs(step).max() < enough ** (1 / 6):
            return fit, True
    return fit, False


def _scan(fit: PenalisedFit, spans: dict[int, Range]) -> PenalisedFit:
    """Move each lambda whose profile is lowest elsewhere. If they clash, only the best moves."""
    lambdas, gains = fit.lambdas.copy(), dict[int, float]()
    for k, profile, _ in profiles(fit, spans):
        (best, lowest), span = profile.lowest(FLAT), spans[k]
        gain = float(profile.criterion(np.log(lambdas[[k]] / span.anchor))[0]) - lowest
        at_end = best in span.ends or lambdas[k] in span.ends
        far = abs(np.log(best / lambdas[k])) > GRID_STEP and gain > FLAT
        if best != lambdas[k] and (at_end or far):
            lambdas[k], gains[k] = best, gain
    if not gains:
        return fit
    together, best_one = PenalisedFit(fit.problem, lambdas), max(gains, key=gains.__getitem__)
    if together.criterion <= fit.criterion + FLAT * len(gains) or len(gains) == 1:
        return together
    only = np.where(np.arange(len(lambdas)) == best_one, lambdas, fit.lambdas)
    return PenalisedFit(fit.problem, only)
