"""The upper tail of a quadratic form in normal variables."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc, ndtr

from commoncurve.inference.quantiles import LEAST_P
from commoncurve.linalg.arrays import Floats

# Degrees of freedom that stand for a known variance.
KNOWN = 1e7


@dataclass(frozen=True)
class BlockPlusLowRank:
    """The covariance of z_u = e_u - L_u g, for independent e_u and one g that all units share.

    `own` (m, d, d) is Cov(e_u), `cross` (m, d, k) is Cov(e_u, g), `loading` (m, d, k) is L_u
    and `shared` (k, k) is Cov(g).
    """

    own: Floats
    cross: Floats
    loading: Floats
    shared: Floats

    def mapped(self, maps: Floats) -> "BlockPlusLowRank":
        """The same for maps_u @ z_u."""
        own = maps @ self.own @ maps.swapaxes(1, 2)
        return BlockPlusLowRank(own, maps @ self.cross, maps @ self.loading, self.shared)

    def blocks(self) -> Floats:
        """Each unit's Cov(z_u)."""
        half = (self.loading @ self.shared / 2 - self.cross) @ self.loading.swapaxes(1, 2)
        return self.own + half + half.swapaxes(1, 2)

    def of_sum(self, maps: Floats) -> Floats:
        """The covariance of the sum of maps_u @ z_u."""
        own = np.tensordot(maps @ self.own, maps, ((0, 2), (0, 2)))
        cross, loading = (
            np.tensordot(maps, a, ((0, 2), (0, 1))) for a in (self.cross, self.loading)
        )
        return BlockPlusLowRank(own[None], cross[None], loading[None], self.shared).blocks()[0]

    def traces(self) -> tuple[float, float, float]:
        """The traces of the whole covariance, its square and its cube, in time linear in m.

        That covariance is D + U V', where D is block diagonal and U and V have 2k columns.
        """
        m, d, k = self.loading.shape
        half = self.loading @ self.shared / 2 - self.cross
        stacked = np.concatenate([half, self.loading], axis=2)
        u = stacked.reshape(m * d, 2 * k)
        v = np.roll(u, k, axis=1)
        if m * d <= 2 * k:
            whole = u @ v.T
            whole.reshape(m, d, m, d)[np.arange(m), :, np.arange(m)] += self.own
            return np.trace(whole), (whole**2).sum(), ((whole @ whole) * whole).sum()
        moved = (self.own @ stacked).reshape(u.shape)
        plain, once = v.T @ u, v.T @ moved
        first = np.einsum("uii->", self.own) + np.trace(plain)
        second = (self.own**2).sum() + 2 * np.trace(once) + (plain * plain.T).sum()
        third = ((self.own @ self.own) * self.own).sum() + 6 * (moved[:, :k] * moved[:, k:]).sum()
        return first, second, third + ((3 * once + plain @ plain) * plain.T).sum()


def squared_length_tail(
    value: float, covariance: BlockPlusLowRank, kurtosis: Floats, degrees: float = KNOWN
) -> float:
    """P(z'z > value), where each unit's covariance V was estimated from the very scores in z.

    Then a row's square is both in z'z and in its estimated mean, and cancels. What varies is the
    products of different rows, so the variance 2 tr(V**2) changes by the unit's `kurtosis` (see
    `Summaries`) times the mean fourth power of a row's length, which is about tr(V)**2 + tr(V**2).
    """
    (mean, second, third), blocks = covariance.traces(), covariance.blocks()
    if not second > 0:
        return 1.0
    squares = (blocks**2).sum(axis=(1, 2))
    change = kurtosis / 2 * (np.einsum("uii->u", blocks) ** 2 + squares) / (1 + np.abs(kurtosis))
    ratio = 1 + np.maximum(change, -squares).sum() / second
    return moment_tail(value, (mean, second * ratio, third * ratio**1.5), degrees)


def sign_flip_tail(value: float, parts: Floats) -> float:
    """P(z'z > value), where z is the sum of the rows of `parts`, each with a random sign.

    With G their matrix of inner products, z'z is tr(G) plus a quadratic form in the signs.
    """
    vectors, singular, _ = np.linalg.svd(parts, full_matrices=False)
    values, diagonal = singular**2, np.vecdot(parts, parts)
    third = (values**3).sum() - 3 * diagonal @ vectors**2 @ values**2 + 2 * (diagonal**3).sum()
    return moment_tail(value, (values.sum(), values @ values - diagonal @ diagonal, third))


def moment_tail(value: float, traces: tuple[float, float, float], degrees: float = KNOWN) -> float:
    """P(z'z > value), from the shifted chi-square with the same three moments.

    The variances rest on `degrees` of freedom.
    """
    mean, second, third = traces
    if not second > 0:
        return 1.0
    count = second**3 / max(third, 1e-4 * second**1.5) ** 2
    ratio = 1 + (value - mean) / np.sqrt(second * count)
    # The scale's error moves the whole statistic, and not only the part above the shift.
    degrees = min(degrees * second * count / mean**2, KNOWN) if degrees < KNOWN else KNOWN
    return max(float(fdtrc(count, degrees, max(ratio, 0.0))), LEAST_P)


def wishart_tail(value: float, weights: Floats, degrees: float) -> float:
    """P(z'z > value), where the eigenvalues `weights` of Cov(z) are a Wishart estimate's.

    Such eigenvalues spread more than the true ones, which are taken to have the unbiased sum of
    squares. Their mean is then as steady as on `degrees` times their effective number (Thomas and
    Rao, 1987).
    """
    total, found = weights.sum(), weights @ weights
    even, unbiased = total**2 / len(weights), (found - total**2 / degrees) / (1 + 1 / degrees)
    kept = np.sqrt(np.clip((unbiased - even) / max(found - even, 1e-300), 0, 1))
    weights = weights.mean() + kept * (weights - weights.mean())
    return float(weighted_tail(np.array([value]), weights[None], degrees * total**2 / found)[0])


def weighted_tail(values: Floats, weights: np.ndarray, degrees: Floats | float = KNOWN) -> Floats:
    """For each row, P(sum(weights * chi2_1) > value * chi2_degrees / degrees).

    This is the saddlepoint approximation, whose relative error stays small far into the tail.
    """
    degrees = np.minimum(degrees, np.full(len(values), KNOWN))
    counts = np.column_stack([np.ones(weights.shape), degrees])
    weights = np.column_stack([weights, -values / degrees])
    weights /= np.maximum(np.abs(weights).max(axis=1, keepdims=True), 1e-300)
    low = 0.5 / np.minimum(weights.min(axis=1), -1e-18)
    high = 0.5 / np.maximum(weights.max(axis=1), 1e-18)
    low, high = np.arcsinh(low * (1 - 1e-12)), np.arcsinh(high * (1 - 1e-12))
    for _ in range(52):
        middle = (low + high) / 2
        point = np.sinh(middle)
        tilted = weights / (1 - 2 * weights * point[:, None])
        rising = np.vecdot(tilted, counts) > 0
        low, high = np.where(rising, low, middle), np.where(rising, middle, high)
    root = np.sign(point) * np.sqrt(
        np.abs(np.vecdot(np.log1p(-2 * weights * point[:, None]), counts))
    )
    curvature = np.maximum(2 * np.vecdot(tilted**2, counts), 1e-200)
    central = np.abs(root) < 1e-3
    safe = np.where(central, 1.0, root)
    step = np.log(np.where(central, 1.0, point * np.sqrt(curvature) / safe)) / safe
    skew = 8 * np.vecdot(tilted**3, counts) / curvature**1.5
    tail = np.maximum(ndtr(-root - np.where(central, skew / 6, step)), LEAST_P)
    return np.where(weights.min(axis=1) >= 0, 1.0, tail)
