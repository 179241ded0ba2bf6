"""Critical values and p-values."""

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats

BAND_DRAWS = 10_000


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise CommonCurveError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def t_critical(level: float, degrees: Floats | float) -> Floats:
    return stdtrit(degrees, (1 + level) / 2)


def t_p_value(statistic: Floats, degrees: Floats | float) -> Floats:
    return 2 * stdtr(degrees, -np.abs(statistic))


def square_root(covariance: Floats) -> Floats:
    """The symmetric root. Unlike a factor made of eigenvectors, rounding barely moves it."""
    values, vectors = np.linalg.eigh(covariance)
    # Damping the least values keeps their rounding error from being magnified by the root.
    floor = 1e-10 * values[..., -1:] + 1e-300
    values = np.maximum(values, 0)
    return (vectors * (values / np.sqrt(values + floor))[..., None, :]) @ vectors.swapaxes(-1, -2)


def band_critical(
    contrasts: Floats, covariance: Floats, level: float, degrees: float, seed: int
) -> float:
    """The multiple of the standard error that holds all the contrasts at once.

    It is the quantile of the largest studentised error of a Gaussian draw, moved to the same
    tail of the t distribution.
    """
    loadings = contrasts @ square_root(covariance)
    errors = np.linalg.norm(loadings, axis=1)
    varying = errors > 1e-7 * errors.max()
    pointwise = float(t_critical(level, degrees))
    if not varying.any():
        return pointwise
    loadings = loadings[varying] / errors[varying, None]
    generator, largest = np.random.default_rng(seed), []
    for _ in range(BAND_DRAWS // 500):
        draws = generator.standard_normal((500, len(covariance))) @ loadings.T
        largest.append(np.abs(draws, out=draws).max(axis=1))
    normal = np.quantile(np.concatenate(largest), level)
    return max(float(-stdtrit(degrees, ndtr(-normal))), pointwise)
