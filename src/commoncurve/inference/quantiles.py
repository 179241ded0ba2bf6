"""Critical values and p-values."""

import numpy as np
from scipy.special import stdtr, stdtrit

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats

# A p-value is never reported as less than this, where it would round to zero.
LEAST_P = 1e-300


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
