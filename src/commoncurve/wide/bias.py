"""The bias that the unchosen columns may leave in a fit that has no score for them.

Let r be a target and u the outcome's residual on the targets, both of unit length. Between them,
the columns account for a part H of the pair's covariance matrix, which is I. If the rest of r has
nothing to do with the rest of the outcome, the coefficient of r is off by

    b = H[r, u] / (1 - H[r, r]).

Haseman and Elston's regression on a kinship K estimates H. Its error off the diagonal is about
sqrt(p) / n, for n rows and p independent columns, which is sqrt(p / n) times the standard error of
the coefficient itself. So where columns outnumber rows, to see no confounding is no proof of none.
"""

from dataclasses import dataclass

import numpy as np

from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.wide.gate import Contrast, orthonormal
from commoncurve.wide.waves import Guarded

# A bias is ruled out if the root mean square of b is below this. Twice it is a false correlation of
# 0.05 with the outcome, which accounts for a quarter of a percent of the outcome's variance.
NEGLIGIBLE = 0.025
# Or if it is below this many standard errors. A 95% interval then covers 92% of the time.
MAX_BIAS = 0.5


@dataclass(frozen=True)
class Bias:
    """For each target, the root mean square of b, or 0 where a bias that matters is ruled out.

    Column t of `loadings` (targets, targets) is what b = 1 does to the targets' coefficients.
    """

    sizes: Floats
    loadings: Floats

    def covariance(self, uncorrected: Bools) -> Floats:
        """The mean of the squared error in the targets' coefficients, from these targets' b."""
        root = self.loadings * (self.sizes * uncorrected)
        return root @ root.T


def possible_bias(contrast: Contrast, targets: Guarded) -> Bias:
    """What the `contrast` leaves open for each leading target, given the targets before it."""
    count, gram = len(targets.labels), contrast.gram
    basis, sizes = orthonormal(gram, count + 1), np.zeros(count)
    outcome = basis[:, count]
    loadings = basis[:count, :count] * (outcome @ gram[count])
    if not outcome.any() or contrast.trace <= 1e-6 * contrast.degrees:
        return Bias(sizes, loadings)
    for t in np.flatnonzero(targets.leading & basis[:, :count].any(axis=0)).tolist():
        shares = contrast.shares(basis[:, [t, count]])
        sizes[t] = np.sqrt(mean_square_bias(shares, contrast.share_error))
    matters = sizes > max(NEGLIGIBLE, MAX_BIAS / np.sqrt(contrast.degrees))
    return Bias(sizes * matters, loadings)


def mean_square_bias(shares: Floats, error: float, *, nodes: int = 24, reach: float = 5.0) -> float:
    """The posterior mean of b**2, if every H with 0 <= H <= I is as likely beforehand.

    `shares` (2, 2) estimates H, with the standard `error` off the diagonal and sqrt(2) times that
    on it. The integral is by the midpoint rule, within `reach` errors of the nearest possible H.
    """
    middles = (np.arange(nodes) + 0.5) / nodes

    def grid(estimate: float, se: float, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Values within the bounds along a new last axis, and the logarithms of their weights."""
        nearest = np.clip(estimate, low, high)
        low, high = np.maximum(nearest - reach * se, low), np.minimum(nearest + reach * se, high)
        width = (high - low)[..., None]
        values = low[..., None] + width * middles
        return values, np.log(width) - ((values - estimate) / se) ** 2 / 2

    zero, one = np.zeros(1), np.ones(1)
    target, on_target = (x.T for x in grid(shares[0, 0], np.sqrt(2) * error, zero, one))
    outcome, on_outcome = grid(shares[1, 1], np.sqrt(2) * error, zero, one)
    bound = np.sqrt(np.minimum(target * outcome, (1 - target) * (1 - outcome)))
    both, logs = grid(shares[0, 1], error, -bound, bound)
    logs += (on_target + on_outcome)[..., None]
    squares = (both / (1 - target[..., None])) ** 2
    return float(np.average(squares, weights=np.exp(logs - logs.max())))
