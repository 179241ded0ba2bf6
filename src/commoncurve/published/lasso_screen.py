"""Check a lasso solution against all the columns, and choose which to try next.

The gradient comes in single precision, which halves its cost. It only rules columns out: any that
rounding leaves in doubt is computed again in double precision.
"""

import math

import numpy as np
from numpy.typing import NDArray

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.jit import compiled

Singles = NDArray[np.float32]


@compiled(fastmath={"reassoc", "contract"}, error_model="numpy")
def screen(
    columns: Floats,
    longest: float,
    weighted: Floats,
    penalty: float,
    tolerance: float,
    ratios: Singles,
    earlier: Singles,
    candidates: Ints,
    active: Ints,
    spare: int,
    resolution: int,
) -> tuple[bool, Ints]:
    """Tell whether a column outside `candidates` should have entered, and list new candidates.

    `ratios` is roughly the gradient, `columns @ weighted`, over the penalty, and `earlier` is the
    same a stretch before. The list holds the `spare` columns that are nearest to entering, now or
    if their trend goes on, beside the `active` ones and their duplicates. After a miss it also
    holds all the old candidates, so that repeating a stretch comes to an end.

    Nearness, from 0 to 2, is ranked by a histogram of `resolution` bins. A cut between bins keeps
    duplicate columns together.
    """
    width, rows = columns.shape
    square = 0.0
    for i in range(rows):
        square += weighted[i] * weighted[i]
    # The worst that single precision can do to a sum of `rows` products.
    doubt = (rows + 4) * 2.0**-23 * longest * math.sqrt(square) / penalty

    bins = np.empty(width, np.int32)
    for j in range(width):
        score = max(abs(ratios[j]), abs(ratios[j] + ratios[j] - earlier[j]))
        bins[j] = np.int32(min(score * (resolution / 2), resolution - 1.0))
    for j in candidates:
        bins[j] = -1 - bins[j]  # Marks an old candidate, until the loop after next.
    missed = False
    for j in range(width):
        if abs(ratios[j]) > 1 - doubt and bins[j] >= 0:
            column, slope = columns[j], 0.0
            for i in range(rows):
                slope += column[i] * weighted[i]
            if abs(slope) > penalty + tolerance:
                missed = True
                break

    # The extra bin holds the columns that are listed without taking a spare place.
    for j in candidates:
        bins[j] = resolution if missed or abs(ratios[j]) > 1 - doubt else -1 - bins[j]
    for j in active:
        bins[j] = resolution
    counts = np.empty(resolution + 1, np.int64)
    for k in range(resolution + 1):
        counts[k] = 0
    for j in range(width):
        counts[bins[j]] += 1
    cut, taken = resolution, 0
    while cut > 0 and taken < spare:
        cut -= 1
        taken += counts[cut]
    listed, count = np.empty(width, np.int64), 0
    for j in range(width):
        if bins[j] >= cut:
            listed[count] = j
            count += 1
    return missed, listed[:count]
