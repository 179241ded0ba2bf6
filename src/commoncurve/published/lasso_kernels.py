"""The compiled loops of the lasso: an exact active-set solver on a few candidate columns.

The solver keeps a Cholesky factor of the Gram matrix of the columns in use and takes Newton steps
with it. Unlike coordinate descent, it is not slowed by correlation between the columns.

Numba's cache notices changes only in a function's own file, so loops that call each other stay
together here.
"""

import math

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.jit import compiled

_loop = compiled(fastmath={"reassoc", "contract"}, error_model="numpy")


@_loop
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@_loop
def _subtract(target: Floats, multiple: float, vector: Floats) -> None:
    for i in range(target.size):
        target[i] -= multiple * vector[i]


@_loop
def _project_out(profile: Floats, vector: Floats) -> None:
    for k in range(len(profile)):
        _subtract(vector, _dot(profile[k], vector), profile[k])


@_loop
def _products(columns: Floats, which: Ints, vector: Floats, out: Floats) -> None:
    """Multiply the chosen columns by `vector`, four at a time so that they share its loads."""
    whole = which.size - which.size % 4
    for k in range(0, whole, 4):
        a, b = columns[which[k]], columns[which[k + 1]]
        c, d = columns[which[k + 2]], columns[which[k + 3]]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for i in range(vector.size):
            sum_a += a[i] * vector[i]
            sum_b += b[i] * vector[i]
            sum_c += c[i] * vector[i]
            sum_d += d[i] * vector[i]
        out[k], out[k + 1], out[k + 2], out[k + 3] = sum_a, sum_b, sum_c, sum_d
    for k in range(whole, which.size):
        out[k] = _dot(columns[which[k]], vector)


@_loop
def _subtract_fit(columns: Floats, which: Ints, values: Floats, target: Floats) -> None:
    """Subtract the chosen columns times their values from `target`, four at a time."""
    whole = which.size - which.size % 4
    for k in range(0, whole, 4):
        a, b = columns[which[k]], columns[which[k + 1]]
        c, d = columns[which[k + 2]], columns[which[k + 3]]
        by_a, by_b, by_c, by_d = values[k], values[k + 1], values[k + 2], values[k + 3]
        for i in range(target.size):
            target[i] -= by_a * a[i] + by_b * b[i] + by_c * c[i] + by_d * d[i]
    for k in range(whole, which.size):
        _subtract(target, values[k], columns[which[k]])


@_loop
def _weigh(vector: Floats, weights: Floats, profile: Floats, out: Floats) -> None:
    """Make the vector whose product with a plain column is the weighted, profiled product."""
    for i in range(out.size):
        out[i] = weights[i] * vector[i]
    _project_out(profile, out)


@_loop
def _solve_lower(factor: Floats, vector: Floats) -> None:
    """Solve U'x = vector in place, with U the leading block of the upper triangular `factor`."""
    size = vector.size
    for i in range(size):
        vector[i] /= factor[i, i]
        _subtract(vector[i + 1 :], vector[i], factor[i, i + 1 : size])


@_loop
def _drop(factor: Floats, active: Ints, state: Floats, size: int, gone: int) -> None:
    """Remove one column from use, and make the factor triangular again by plane rotations."""
    for k in range(gone, size - 1):
        active[k] = active[k + 1]
        for row in range(3):
            state[row, k] = state[row, k + 1]
    for i in range(size):
        tail = factor[i, max(gone, i - 1) : size]
        for k in range(tail.size - 1):
            tail[k] = tail[k + 1]
    for i in range(gone, size - 1):
        upper, lower = factor[i, i : size - 1], factor[i + 1, i : size - 1]
        length = math.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
        cos, sin = upper[0] / length, lower[0] / length
        for k in range(upper.size):
            upper[k], lower[k] = cos * upper[k] + sin * lower[k], cos * lower[k] - sin * upper[k]


@_loop
def _settle(factor: Floats, active: Ints, state: Floats, size: int, penalty: float) -> int:
    """Minimise over the columns in use, dropping each that would change sign; return how many."""
    values, signs, moments = state[0], state[1], state[2]
    goal = np.empty(size)
    while True:
        for k in range(size):
            goal[k] = moments[k] - penalty * signs[k]
        _solve_lower(factor, goal[:size])
        for k in range(size - 1, -1, -1):
            goal[k] = (goal[k] - _dot(factor[k, k + 1 : size], goal[k + 1 : size])) / factor[k, k]
        step, gone = 1.0, -1
        for k in range(size):
            if goal[k] * signs[k] < 0:
                reach = max(values[k] * signs[k], 0.0) / abs(values[k] - goal[k])
                if gone < 0 or reach <= step * (1 + 1e-12):
                    step, gone = reach, k
        for k in range(size):
            values[k] += step * (goal[k] - values[k])
        if gone < 0:
            return size
        _drop(factor, active, state, size, gone)
        size -= 1


@_loop
def _steepest(slopes: Floats, bound: float, tolerance: float) -> int:
    """Find the largest slope beyond `bound`, or -1. Of slopes equal to rounding, the first wins."""
    best = -1
    for k in range(slopes.size):
        if abs(slopes[k]) > bound:
            best, bound = k, abs(slopes[k]) + tolerance
    return best


@_loop
def _admit(
    columns: Floats,
    response: Floats,
    entrants: Ints,
    vectors: Floats,
    factor: Floats,
    active: Ints,
    state: Floats,
    size: int,
    collinear: float = 1e-9,
    least_pivot: float = 1e-14,
) -> int:
    """Put columns in use at zero, given their weighed `vectors` and their signs in `state`.

    A column is dependent when those in use leave less than the share `collinear` of its squared
    length. Its pivot is then at least the share `least_pivot`, and not zero. So the Newton step
    runs far along the direction that leaves the fit unchanged, until the column that it replaces
    reaches zero.
    """
    before = size
    crosses = np.empty((entrants.size, size + entrants.size))
    for start in range(0, size, 4):  # Each column in use is fetched once for all the entrants.
        block = active[start : min(start + 4, size)]
        for e in range(entrants.size):
            _products(columns, block, vectors[e], crosses[e, start:])
    for e in range(entrants.size):
        cross = crosses[e, :size]
        _products(columns, active[before:size], vectors[e], cross[before:])
        _solve_lower(factor, cross)
        length = _dot(columns[entrants[e]], vectors[e])
        pivot = length - _dot(cross, cross)
        dependent = pivot < collinear * length
        # A dependent column enters only alone, when its slope is known to be current.
        if dependent and e > 0:
            continue
        for k in range(size):
            factor[k, size] = cross[k]
        factor[size, size] = math.sqrt(max(pivot, least_pivot * length))
        active[size] = entrants[e]
        state[0, size] = 0.0
        state[1, size] = state[1, before + e]
        state[2, size] = _dot(response, vectors[e])
        size += 1
        if dependent:
            break
    return size


@_loop
def descend(
    columns: Floats,
    longest: float,
    response: Floats,
    weights: Floats,
    profile: Floats,
    candidates: Ints,
    penalties: Floats,
    tolerance: float,
    factor: Floats,
    active: Ints,
    state: Floats,
    size: int,
    errors: Floats,
    weighted: Floats,
    batch: int,
) -> int:
    """Solve the lasso on `candidates` (ascending, and holding all in use) at each penalty in turn.

    No column is longer than `longest`. `profile` has orthonormal rows, already projected out of
    `response`. The solution so far is the first `size` entries of `active`, of `factor`, and of the
    rows of `state`: coefficients, their signs, and the columns' products with the response. These
    are updated in place.

    Fills `errors` with each penalty's sum of squared errors on the rows of no weight, and
    `weighted` with the vector whose product with the columns is the last gradient. Returns the new
    size, or -1 if the search cycled.

    Between two looks at the gradient, 4 columns may enter and an eighth of those in use, up to
    `batch` in all.
    """
    rows = response.size
    residual, previous = np.empty(rows), np.empty(rows)
    vectors, entrants = np.empty((batch, rows)), np.empty(batch, np.int64)
    doubtful, slopes = np.empty(candidates.size, np.int64), np.empty(candidates.size)
    # For each candidate, a size that its slope cannot exceed; minus infinity while it is in use.
    ceilings = np.empty(len(columns))
    for column in candidates:
        ceilings[column] = math.inf
    for i in range(rows):
        previous[i] = 0.0

    for step in range(penalties.size):
        bound = penalties[step] + tolerance
        looks = 0
        while True:
            for k in range(size):
                ceilings[active[k]] = math.inf
            size = _settle(factor, active, state, size, penalties[step])
            for k in range(size):
                ceilings[active[k]] = -math.inf
            for i in range(rows):
                residual[i] = response[i]
            _subtract_fit(columns, active[:size], state[0], residual)
            _project_out(profile, residual)
            _weigh(residual, weights, profile, weighted)

            # By Cauchy-Schwarz, a small move of the residuals leaves most candidates out of reach.
            moved = 0.0
            for i in range(rows):
                moved += (weighted[i] - previous[i]) * (weighted[i] - previous[i])
                previous[i] = weighted[i]
            drift, count = longest * math.sqrt(moved), 0
            for column in candidates:
                ceilings[column] += drift
                if ceilings[column] > penalties[step]:
                    doubtful[count] = column
                    count += 1
            _products(columns, doubtful[:count], weighted, slopes)
            for k in range(count):
                ceilings[doubtful[k]] = abs(slopes[k])

            entering = 0
            while entering < min(4 + size // 8, batch, active.size - size):
                best = _steepest(slopes[:count], bound, tolerance)
                if best < 0:
                    break
                vector, source = vectors[entering], columns[doubtful[best]]
                for i in range(rows):
                    vector[i] = source[i]
                _project_out(profile, vector)
                _weigh(vector, weights, profile, vector)
                entrants[entering] = doubtful[best]
                state[1, size + entering] = math.copysign(1.0, slopes[best])
                slopes[best] = 0.0
                entering += 1
            if entering == 0:
                break
            size = _admit(
                columns, response, entrants[:entering], vectors, factor, active, state, size
            )
            looks += 1
            if looks > 100 + 20 * candidates.size:
                return -1

        error = 0.0
        for i in range(rows):
            error += residual[i] * residual[i] if weights[i] == 0 else 0.0
        errors[step] = error
    return size
