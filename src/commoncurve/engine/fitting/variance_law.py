"""What a variance between sites could be, by the law of `variance_errors`."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc, chdtri, ndtr, ndtri

from commoncurve.engine.fitting.estimate import RandomEffects, Variance
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import SitePrior, shrunken_inverse
from commoncurve.model.design import Design

# Stands for the degrees of freedom of a variance that is as good as known.
KNOWN = 1e6
# Quantiles of each variance's law that stand for it, and a stride that pairs two sets evenly.
NODES, STRIDE = 233, 144
HALVINGS = 50


def variance_quantile(variance: Variance, share: Floats | float) -> Floats:
    """Where the true variance lies below with this confidence.

    An estimate that was held at the edge of its range is too large, so lower limits undo that.
    """
    value = np.where(np.less(share, 0.5), min(variance.value, variance.unbounded), variance.value)
    scaled = (value + variance.floor) * variance.degrees / chdtri(variance.degrees, share)
    return np.maximum(scaled - variance.floor, 0.0)


def zero_p_value(variance: Variance) -> float:
    """The one-sided p-value that the true variance is zero."""
    ratio = max(1 + min(variance.value, variance.unbounded) / variance.floor, 0.0)
    return max(float(chdtrc(variance.degrees, variance.degrees * ratio)), 1e-300)


def new_site_reach(
    errors: Floats, variances: Sequence[Variance], shares: Floats, level: float
) -> Floats:
    """The half-width of the range for a new site's true value, about a mean with these `errors`.

    That value departs from the mean with the variance `shares` (points, parts) @ `variances`. The
    range averages over what each variance could be.
    The mean's error grows with it, since that too comes from the sites' spread.
    """
    order = np.arange(NODES)
    draws = np.array(
        [
            variance_quantile(variance, (order * STRIDE**k % NODES + 0.5) / NODES)
            for k, variance in enumerate(variances)
        ]
    )
    floors = shares @ [variance.floor for variance in variances]
    fitted = np.maximum(shares @ [variance.value for variance in variances] + floors, 1e-300)
    between = shares @ draws
    growth = np.maximum(between + floors[:, None], between) / fitted[:, None]
    spreads = np.sqrt(between + errors[:, None] ** 2 * growth)
    spreads = np.maximum(spreads, 1e-9 * spreads.max(axis=1, keepdims=True) + 1e-300)
    low, high = np.zeros(len(errors)), 10 * spreads.max(axis=1)
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        short = ndtr(middle[:, None] / spreads).mean(axis=1) < (1 + level) / 2
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return low


def predictive_root(random: RandomEffects, design: Design, level: float = 0.95) -> Floats:
    """A root (q, r) of the covariance of a new site's coefficients, widened for what is not known.

    Normal quantiles of it give the range of `new_site_reach`, along each principal axis.
    """
    pairs = list(zip(random.axes.T[:, :, None], random.principal, strict=True))
    for (term, columns), (_, *variances) in zip(design.site_curves, random.curves, strict=True):
        own = np.eye(len(random.covariance))[:, columns.start - design.common :]
        parts = [(own[:, part], each) for part, each in zip(term.strata, variances, strict=True)]
        # A line is among the principal axes, unless the fit is from when lines were independent.
        pairs += parts[bool(term.lines) and len(random.principal) > len(design.means) :]
    widened = (
        axes * new_site_reach(np.zeros(1), [each], np.ones((1, 1)), level) for axes, each in pairs
    )
    return np.hstack(list(widened)) / ndtri((1 + level) / 2)


def shrinkage_error(
    random: RandomEffects, design: Design, gram: Floats, scores: Floats, noise: float
) -> Floats:
    """What the doubt about the variances adds to each site's Cov(xi).

    That is how far its posterior would widen, and move, if sites varied as much as a new one may.
    `gram` (m, q, q) is X'WX, and `scores` (m, q) is X'W times what theta leaves of the outcome.
    """
    wider = SitePrior(random.prior.fixed, predictive_root(random, design) / np.sqrt(noise))
    change = shrunken_inverse(gram, wider)[0] - shrunken_inverse(gram, random.prior)[0]
    moved = change @ scores[:, :, None]
    return noise * change + moved @ moved.swapaxes(1, 2)
