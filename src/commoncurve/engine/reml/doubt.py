"""What REML's one smoothness leaves out of the errors: another lambda, or a break in the curve.

REML often takes a faint curve for a line, whose intervals allow no bend at all. And one lambda
rounds off a threshold, so intervals miss there far more often than elsewhere. So the fit stands,
and its covariance gains the mean squared shift to the other fits that the data allow. Each counts
by its restricted likelihood and its prior: flat on lambda**-0.5, with even odds of a break.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from commoncurve.engine.reml.criterion import PenalisedFit
from commoncurve.engine.reml.profile import Profile, profiles, ranges
from commoncurve.linalg.arrays import Floats


@dataclass(frozen=True)
class Breaks:
    """The fits with one break each, at each lambda of a grid: arrays are (grid, breaks).

    The curve is a smooth part plus gamma times the break, and only the first is penalised. Gamma
    has the ridges `priors` (breaks,), and the estimates `sizes`. `log_odds` are against no break.
    In the profile's coordinates times sqrt(d), a unit of gamma moves the fit by `pulls` * `shapes`,
    which are (grid, coordinates) and (coordinates, breaks).
    """

    sizes: Floats
    priors: Floats
    log_odds: Floats
    pulls: Floats
    shapes: Floats

    @classmethod
    def of(cls, profile: Profile, grid: Floats, functions: Floats, scale: float) -> "Breaks":
        """Gamma's prior SD makes each break as plain to see as the plainest one in the data.

        The `functions` are alike in size. So one that these rows hardly reach, as where a group has
        none, is held to ten times the size of the others.
        """
        shapes = profile.coordinates(functions)
        pulls = np.exp(grid)[:, None] / profile.diagonal(grid)
        information = (pulls * (1 - profile.d)) @ shapes**2
        scores = (pulls * profile.loads) @ shapes
        precision = np.maximum(information[-1], np.median(information[-1]) / 100) + 1e-300
        ratio = max(float(np.max(scores[-1] ** 2 / precision)) / scale, 1.0)
        variances = 1 / (information + precision / ratio)
        sizes, occam = scores * variances, np.log(variances * precision / ratio)
        gained = profile.misfit(grid) - profile.misfit(grid, scores * sizes)
        log_odds = (gained + occam) / 2 - np.log(functions.shape[1])
        return cls(sizes, precision / ratio, log_odds, pulls, shapes)

    def second_moment(self, weights: Floats, shifts: Floats, units: Floats) -> Floats:
        """E(mm') over these fits, for the move m = `shifts` + gamma * pull * shape * `units`.

        The least likely fits are left out of gamma's square, which is most of the work.
        """
        crossed = shifts.T @ (self.pulls * ((weights * self.sizes) @ self.shapes.T) * units)
        at, which = np.nonzero(weights > 1e-2 / weights.size)
        squares = (weights * self.sizes**2)[at, which]
        moves = (self.pulls * units).take(at, axis=0)
        moves *= np.ascontiguousarray(self.shapes.T).take(which, axis=0)
        moves *= np.sqrt(squares)[:, None]
        return (shifts.T * weights.sum(axis=1)) @ shifts + crossed + crossed.T + moves.T @ moves


def doubt(profile: Profile, fitted: float, functions: Floats, scale: float) -> Floats:
    """A root of what is added to the covariance of theta at the `fitted` lambda.

    It averages both the squared shift of theta, and the rise in `scale` * H^-1 in each direction
    where it rises. The covariance holds `scale` * H^-1 S H^-1 for the bias of a smooth curve
    already, so of the fits with no break only the excess over that counts.
    """
    grid, d = profile.span.grid, profile.d
    chosen = np.log(np.array([fitted]) / profile.span.anchor)
    diagonal, present = profile.diagonal(grid), profile.diagonal(chosen)[0]
    logs = -(profile.criterion(grid) + grid) / 2
    # The prior stops where the data have all but their way, or few values would not tame it.
    edfs = ((1 - d) / diagonal).sum(axis=1)
    # A lambda that stood while the information fell can lie above the whole grid.
    logs[(edfs > edfs[0] - 0.25) & (grid < np.minimum(chosen, grid[-1]) - 2)] = -np.inf
    breaks = Breaks.of(profile, grid, functions, scale) if functions.size else None
    logs = logs[:, None] + (np.pad(breaks.log_odds, ((0, 0), (1, 0))) if breaks else 0.0)
    weights = np.exp(logs - logs.max())
    weights /= weights.sum()
    # From here on, in coordinates where the fitted H is I.
    change, smooth = (np.exp(chosen) - np.exp(grid))[:, None] / diagonal, weights[:, 0]
    shifts = change * profile.loads * np.sqrt(d / present)
    rise = np.maximum(weights.sum(axis=1) @ change, 0) - smooth.sum() * np.exp(chosen) / present
    added = (shifts.T * smooth) @ shifts + np.diag(scale * d * rise)
    if breaks:
        added += breaks.second_moment(weights[:, 1:], shifts, np.sqrt(d * present))
    values, vectors = np.linalg.eigh(added)
    directions = (profile.directions / np.sqrt(d * present)) @ vectors
    return np.asarray(directions * np.sqrt(np.maximum(values, 0)))


def smoothness_covariance(
    fit: PenalisedFit, fixed: Sequence[float | None], breaks: Sequence[Floats], scale: float
) -> Floats:
    """What the doubt about each lambda that REML chose adds to the covariance of theta, (K, K)."""
    roots = [np.zeros((len(fit.theta), 0))]
    for k, profile, follow in profiles(fit, ranges(fit.problem, fixed)):
        roots.append(follow @ doubt(profile, fit.lambdas[k], breaks[k], scale))
    root = np.hstack(roots)
    return root @ root.T
