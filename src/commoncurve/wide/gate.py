"""Whether the unchosen columns predict a target between them, and which mixes of targets.

A contrast is x'Dx for x = [targets, outcome, probes], where D is a kinship K less its mean
eigenvalue at each site. This is the Haseman-Elston statistic. For unrelated x it has mean zero, and
the products of different probes give its variance.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.wide.spectrum import PROBES
from commoncurve.wide.waves import Guarded

# A needless correction raises a variance by the factor 1 / efficiency. The gate's level is set so
# that this costs the first share of precision on average, and is never above the second.
COST, LEVEL = 0.008, 0.08
# The share of it for each site's own kinship, where that of all sites is tested too.
SECOND_SHARE = 0.25
# Once one target needs a score, the columns are known to act diffusely, so less proof will do.
FURTHER_LEVEL = 0.5
# A second target joins a score if its product with the first is this many standard errors.
JOINS = 2.7

_PAIRS = np.triu_indices(PROBES, 1)


@dataclass(frozen=True)
class Contrast:
    """`values` (d, d) is x'Dx and `gram` is x'x, on `degrees` rows. `trace` is that of K.

    Tests of it take this `share` of the level.
    """

    values: Floats
    gram: Floats
    degrees: float
    trace: float
    share: float = 1.0

    @property
    def pairs(self) -> Floats:
        """The products of different probes, each as if it had unit length."""
        lengths = np.sqrt(np.diag(self.gram)[-PROBES:])
        return (self.values[-PROBES:, -PROBES:] / np.outer(lengths, lengths))[_PAIRS]

    @property
    def efficiency(self) -> float:
        """About the share of a target's information that a correction by K leaves.

        The correction tells confounding from effect by the spread of K's eigenvalues.
        """
        spread = float(np.mean(self.pairs**2)) * self.degrees
        return spread / (spread + (self.trace / self.degrees) ** 2 + 1e-300)

    @property
    def share_error(self) -> float:
        """The standard error of `shares` for two unrelated vectors: mean(k) / sqrt(tr D**2)."""
        spread = np.sqrt(np.mean(self.pairs**2)) * self.degrees
        return float(self.trace / self.degrees / (spread + 1e-12 * self.trace))

    def shares(self, units: Floats) -> Floats:
        """The part of the covariance of the unit vectors x @ `units` that goes with K.

        For a share H, x'Dx has the mean H tr(D**2) / tr(K).
        """
        scale = self.share_error**2 * self.degrees**2 / self.trace
        return scale * units.T @ self.values @ units

    def p_values(self, directions: Floats, mean: float = 0.0, noise: float = 1.0) -> Floats:
        """One-sided, for the columns of x @ `directions`. `noise` multiplies the variance."""
        lengths = np.vecdot(directions.T, directions.T @ self.gram)
        values = np.vecdot(directions.T, directions.T @ self.values)
        values = values / np.maximum(lengths, 1e-12 * lengths.max()) - mean
        return stdtr(
            len(self.pairs), -values / np.sqrt(2 * noise * np.mean(self.pairs**2) + 1e-300)
        )

    def cross_variance(self, direction: Floats) -> float:
        """The variance of the product of x @ `direction` with an unrelated vector of length 1."""
        products = (self.values @ direction)[-PROBES:]
        return float(np.mean(products**2 / np.diag(self.gram)[-PROBES:]))


def orthonormal(gram: Floats, count: int) -> Floats:
    """The map (d, count) that makes the first `count` of x orthonormal in turn.

    A column is zero where earlier ones already hold its target.
    """
    basis = np.zeros((len(gram), count))
    for t in range(count):
        column = (np.arange(len(gram)) == t) - basis @ (basis.T @ gram[t])
        if (left := column @ gram @ column) > 1e-8 * gram[t, t]:
            basis[:, t] = column / np.sqrt(left)
    return basis


def predicted(contrast: Contrast, targets: Guarded, forced: Bools) -> tuple[Floats, Bools]:
    """The mixes (d, scores) of targets to make scores for, and the targets that led to them.

    A target that is `forced` passes in any case. A mix
    is the leading eigenvector among the most significant target and those that go with it. Taking
    in all targets would make it so noisy that the score missed part of the confounding.
    """
    weights, leading = targets.weights, targets.leading
    basis = orthonormal(contrast.gram, len(weights))
    efficiency = contrast.efficiency
    level = min(COST * efficiency / (1 - efficiency + 1e-12), LEVEL)
    levels = level * contrast.share * weights / weights.sum()
    mixes, leads = np.zeros((len(basis), 0)), np.zeros(len(weights), bool)
    while (left := np.sqrt(np.vecdot(basis.T, basis.T @ contrast.gram))).max() > 0.1:
        units = basis / np.where(left > 0.1, left, np.inf)
        ratios = contrast.p_values(units) / (levels + 1e-300)
        ratios = np.where(forced, np.minimum(ratios, 1.0), ratios)
        ratios[(left <= 0.1) | leads] = np.inf
        if ratios[lead := int(ratios.argmin())] > 1:
            break
        products = units.T @ contrast.values @ units[:, lead]
        members = products**2 > JOINS**2 * contrast.cross_variance(units[:, lead])
        members[lead], leads[lead] = True, True
        chosen = units[:, members]
        chosen = chosen @ orthonormal(chosen.T @ contrast.gram @ chosen, chosen.shape[1])
        chosen = chosen[:, chosen.any(axis=0)]
        mix = chosen @ np.linalg.eigh(chosen.T @ contrast.values @ chosen)[1][:, -1]
        mix *= np.copysign(1.0, mix @ contrast.gram @ units[:, lead])
        mixes = np.column_stack([mixes, mix])
        basis = basis - np.outer(mix, mix @ contrast.gram @ basis)
        levels = np.where(leading, FURTHER_LEVEL * efficiency**2 * weights, levels)
    return mixes, leads


def differs_by_site(within: Contrast, across: Contrast) -> bool:
    """Whether K's blocks within sites predict any x beyond what all of K does.

    The x before the probes are V^-1 r, for the covariance V fitted with all of K, and the probes
    have the covariance V^-1. This is the score test for a second variance component.
    """
    slope = within.pairs @ across.pairs / (across.pairs @ across.pairs)
    beyond = Contrast(within.values - slope * across.values, within.gram, within.degrees, 0.0)
    mean = float(np.mean((np.diag(beyond.values) / np.diag(beyond.gram))[-PROBES:]))
    p_values = beyond.p_values(np.eye(len(within.gram))[:, :-PROBES], mean, 1 + 1 / PROBES)
    return bool(p_values.min() * len(p_values) < LEVEL * within.efficiency**2)
