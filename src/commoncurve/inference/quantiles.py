"""Critical values and p-values."""

from functools import lru_cache

import numpy as np
from scipy.special import stdtr, stdtrit

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats

# A p-value is never reported as less than this, where it would round to zero.
LEAST_P = 1e-300
# Below this, t quantiles rise too steeply for a short polynomial.
FEW_DEGREES = 4


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise CommonCurveError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def t_critical(level: float, degrees: Floats | float) -> Floats:
    """For a long array, a polynomial in 1 / degrees is far quicker, and good to nine digits."""
    if np.size(degrees) < 200 or level > 0.9999:
        return stdtrit(degrees, (1 + level) / 2)
    degrees, (highest, *others) = np.asarray(degrees, float), _t_polynomial(level)
    few, found = degrees < FEW_DEGREES, np.full(degrees.shape, highest)
    inverse = FEW_DEGREES / np.maximum(degrees, FEW_DEGREES)
    for coefficient in others:
        found *= inverse
        found += coefficient
    found[few] = stdtrit(degrees[few], (1 + level) / 2)
    return found


@lru_cache(8)
def _t_polynomial(level: float) -> list[float]:
    """The quantile in powers of `FEW_DEGREES` / degrees, from the highest down."""
    series = np.polynomial.Chebyshev.interpolate(
        lambda inverse: stdtrit(FEW_DEGREES / inverse, (1 + level) / 2), 13, [0, 1]
    )
    return series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()  # type: ignore[no-any-return]


def t_p_value(statistic: Floats, degrees: Floats | float) -> Floats:
    return 2 * stdtr(degrees, -np.abs(statistic))


def square_root(covariance: Floats) -> Floats:
    """The symmetric root. Unlike a factor made of eigenvectors, rounding barely moves it."""
    values, vectors = np.linalg.eigh(covariance)
    # Damping the least values keeps their rounding error from being magnified by the root.
    floor = 1e-10 * values[..., -1:] + 1e-300
    values = np.maximum(values, 0)
    return (vectors * (values / np.sqrt(values + floor))[..., None, :]) @ vectors.swapaxes(-1, -2)
