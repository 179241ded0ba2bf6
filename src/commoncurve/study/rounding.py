"""Rounding, so that a number carries no more than it is needed for."""

import numpy as np
from numpy.typing import ArrayLike

from commoncurve.linalg.arrays import Floats


def rounded(values: ArrayLike, digits: int) -> Floats:
    """Keep this many significant digits."""
    array = np.asarray(values, float)
    return np.reshape([float(f"{value:.{digits}g}") for value in array.ravel()], array.shape)


def on_grid(values: Floats, steps: Floats, base: float = 10.0) -> Floats:
    """Round to the largest power of `base` within each step. A step of 0 keeps the value."""
    grid = base ** np.floor(np.log(np.where(steps > 0, steps, 1.0)) / np.log(base))
    return np.where(steps > 0, rounded(np.round(values / grid) * grid, 15), values) + 0.0
