"""The chance Q(t) of not having had the event, and its gradient in the steps of the baselines.

At step k, a row with the relative risks r_c has the hazard a_c = r_c h_ck of each cause c, and the
first cause is the event. With x = sum(a), Aalen and Johansen's (1978) formula is

    S_k = S_(k-1) exp(-x),   F_ck = F_c(k-1) + (S_(k-1) - S_k) a_c / x,   Q = 1 - F_1 = S + F_2.

A step before t acts on Q(t) at once, and through everything after it. So the derivative has the
form dQ(t) / da_ck = D_ck - Q(t), and needs no array of steps by times. The area R(t) under Q, which
is the restricted mean, likewise has D_ck (t - t_k) + R(t_k) - R(t). With one cause, D = 0.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families.cox.hazards import ROUNDING, later
from commoncurve.families.distribution import LARGEST_PREDICTOR
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import group_sums

MAX_TIMES = 10_000


def checked_times(estimate: Estimate, times: ArrayLike) -> Floats:
    """The user's times as numbers, if the fit can give risks at them."""
    if estimate.tables is not None:
        raise CommonCurveError(
            "A study gives no survival probabilities, since each site's baseline hazard would show "
            "when its people had their events. Ask for margins in the study's plan."
        )
    if estimate.extras.baselines is None:
        raise CommonCurveError("The fit was saved without its baselines, so it gives no risks.")
    if others := estimate.extras.others:
        raise CommonCurveError(
            f"The rows without the event differ: {others[0]!r} holds {listing(others[1:])} there. "
            "If some had a competing event, such as death, risks that ignore it are too high. Name "
            f"it, as in Surv(..., competing={others[0]} == VALUE), or write competing=False there "
            "if all were censored."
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


@dataclass(frozen=True)
class Steps:
    """One site's K steps up to the last of T `times`, of which `upto` (T,) come by each.

    The fields are those of `Baselines`, for C causes: `levels` (C,), and `hazard` and `variance`
    (C, K). Each cause's `loadings` (K, P) are its hazard times its `means`. An area is measured
    from `origin`, which is None if only Q is wanted.
    """

    times: Floats
    upto: Ints
    origin: float | None
    at: Floats
    levels: Floats
    hazard: Floats
    variance: Floats
    loadings: list[Floats]

    @classmethod
    def of(cls, estimate: Estimate, j: int, times: Floats, origin: float | None = None) -> "Steps":
        """With one cause and no area, only the sum of the steps between two times matters."""
        causes = [cause.extras.baselines for cause in estimate.causes]
        edges = times + ROUNDING * np.abs(times)
        own = [cause.times[j][cause.times[j] <= edges.max()] for cause in causes]
        at = np.sort(np.concatenate(own))
        firsts = later(at, np.append(at[:1] - 1 - np.abs(at[:1]), at[:-1]))
        if len(causes) == 1 and origin is None:
            firsts = np.diff(np.searchsorted(np.sort(edges), at), prepend=-1) > 0
        at, hazard, variance, loadings = at[firsts], [], [], []
        for cause, each in zip(causes, own, strict=True):
            step, kept = np.searchsorted(at, each, "right") - 1, slice(len(each))
            hazard.append(np.bincount(step, cause.hazard[j][kept], len(at)))
            variance.append(np.bincount(step, cause.variance[j][kept], len(at)))
            loadings.append(group_sums(step, cause.means[j][kept], len(at), cause.hazard[j][kept]))
        levels, upto = np.array([c.level[j] for c in causes]), np.searchsorted(at, edges, "right")
        return cls(times, upto, origin, at, levels, np.array(hazard), np.array(variance), loadings)

    @property
    def basis(self) -> Floats:
        """What multiplies each of a step's `Incidence.lines` at each time, (L, T)."""
        return np.array([np.ones(len(self.times)), self.times][: 1 + (self.origin is not None)])

    def so_far(self, values: Floats) -> Floats:
        """The sums (..., T) of values (..., K) up to each time."""
        return _from_zero(values.cumsum(axis=-1))[..., self.upto]


@dataclass(frozen=True)
class Incidence:
    """For n rows with the predictors `eta` (C, n).

    exp(-H) is too high by half the variance of H, which adds up in an average over small sites. So
    H gains the `share` of that half, which is what makes the Kaplan-Meier estimate unbiased.
    """

    steps: Steps
    eta: Floats
    share: float = 0.0

    @cached_property
    def relative(self) -> Floats:
        return np.exp(
            (self.eta - self.steps.levels[:, None]).clip(-LARGEST_PREDICTOR, LARGEST_PREDICTOR)
        )

    @cached_property
    def _path(self) -> tuple[Floats, Floats]:
        """Q (n, K + 1) before any step and after each, and D (C, n, K)."""
        relative, steps = self.relative[:, :, None], self.steps
        each = relative * (
            steps.hazard[:, None] + relative * self.share / 2 * steps.variance[:, None]
        )
        total = each.sum(axis=0)
        alive = np.exp(-_from_zero(total.cumsum(axis=1)).clip(0, 2 * LARGEST_PREDICTOR))
        if len(each) == 1:
            return alive, np.broadcast_to(0.0, each.shape)
        reached, part = alive[:, :-1] * -np.expm1(-total) / total, each[1] / total
        other = _from_zero((reached * each[1]).cumsum(axis=1))
        first = other[:, 1:] - part * (reached - alive[:, 1:])
        return alive + other, np.array([first, first + reached])

    @cached_property
    def _areas(self) -> Floats:
        """R (n, K + 1), at the origin and at each step."""
        widths = np.diff(self.steps.at, prepend=self.steps.origin or 0.0)
        return _from_zero((self._path[0][:, :-1] * widths).cumsum(axis=1))

    @cached_property
    def values(self) -> Floats:
        """Q or R at each time, (n, T)."""
        steps, free = self.steps, self._path[0][:, self.steps.upto]
        if steps.origin is None:
            return free
        since = steps.times - np.append(steps.origin, steps.at)[steps.upto]
        return np.asarray(self._areas[:, steps.upto] + free * since)

    @cached_property
    def lines(self) -> Floats:
        """(C, L, n, K). The derivative in a_ck is their sum with `Steps.basis`, less the value."""
        direct = self._path[1]
        if self.steps.origin is None:
            return direct[:, None]
        return np.stack([self._areas[:, 1:] - direct * self.steps.at, direct], axis=1)

    @cached_property
    def slopes(self) -> Floats:
        """The derivative of each value in each cause's predictor, (C, n, T)."""
        steps = self.steps
        sums = steps.so_far(self.lines * steps.hazard[:, None, None]) * steps.basis[:, None]
        taken = self.values * steps.so_far(steps.hazard)[:, None]
        return np.asarray(self.relative[:, :, None] * (sums.sum(axis=1) - taken))


def _from_zero(sums: Floats) -> Floats:
    return np.concatenate([np.zeros((*sums.shape[:-1], 1)), sums], axis=-1)
