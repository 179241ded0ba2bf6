"""Compiled sums over design rows that have few non-zero entries.

Row i has `value[a, i]` in column `index[a, i]`, with the columns increasing in a. It belongs to
`group[i]`, which picks the row of a stacked array that it reads or adds to. No index is checked.
"""

import numpy as np

from commoncurve.arrays import Floats, Ints
from commoncurve.solvers.jit import compiled

FUSED = {"contract"}


@compiled(fastmath=FUSED, error_model="numpy")
def fill_spline(
    unit: Floats,
    breaks: Floats,
    lookup: Ints,
    pieces: Floats,
    start: int,
    index: Ints,
    value: Floats,
) -> None:
    """Write the non-zero B-splines at each point, continued linearly outside (0, 1)."""
    last, order, cells = len(breaks) - 2, pieces.shape[1], len(lookup) - 1
    for i in range(len(unit)):
        inside = min(max(unit[i], 0.0), 1.0)
        interval = lookup[int(inside * cells)]
        while interval < last and inside >= breaks[interval + 1]:
            interval += 1
        width = breaks[interval + 1] - breaks[interval]
        t = (inside - breaks[interval]) / width
        piece = pieces[interval]
        for a in range(order):
            if order == 4:  # Unrolled for the default cubics.
                total = piece[a, 0] + t * (piece[a, 1] + t * (piece[a, 2] + t * piece[a, 3]))
            else:
                total = 0.0
                for p in range(order - 1, -1, -1):
                    total = total * t + piece[a, p]
            if inside != unit[i]:
                for p in range(1, order):
                    total += p * piece[a, p] * t ** (p - 1) * (unit[i] - inside) / width
            index[a, i] = start + interval + a
            value[a, i] = total


@compiled(fastmath=FUSED)
def add_outer(
    out: Floats, offsets: Ints, group: Ints, index: Ints, value: Floats, weight: Floats
) -> None:
    """Add weight * u u' to each group's packed matrix."""
    count = len(index)
    column, entry = np.empty(count, np.uint64), np.empty(count)
    for i in range(len(group)):
        target = out[group[i]]
        for a in range(count):
            column[a], entry[a] = index[a, i], value[a, i]
        for a in range(count):
            row, scaled = np.uint64(offsets[column[a]]), weight[i] * entry[a]
            for b in range(a + 1):
                target[row + column[b]] += scaled * entry[b]


@compiled(fastmath=FUSED)
def quadratic(matrices: Floats, offsets: Ints, group: Ints, index: Ints, value: Floats) -> Floats:
    """Return u' P u for each row, with its group's packed matrix P."""
    count = len(index)
    column, entry, out = np.empty(count, np.uint64), np.empty(count), np.empty(len(group))
    for i in range(len(group)):
        matrix, total = matrices[group[i]], 0.0
        for a in range(count):
            column[a], entry[a] = index[a, i], value[a, i]
        for a in range(count):
            row = np.uint64(offsets[column[a]])
            inner = 0.5 * matrix[row + column[a]] * entry[a]
            for b in range(a):
                inner += matrix[row + column[b]] * entry[b]
            total += inner * entry[a]
        out[i] = 2.0 * total
    return out


@compiled(fastmath=FUSED)
def add_rows(out: Floats, group: Ints, index: Ints, value: Floats, weight: Floats) -> None:
    """Add weight * u to each group's vector."""
    for i in range(len(group)):
        target = out[group[i]]
        for a in range(len(index)):
            target[np.uint64(index[a, i])] += weight[i] * value[a, i]


@compiled(fastmath=FUSED)
def dot_rows(vectors: Floats, group: Ints, index: Ints, value: Floats) -> Floats:
    """Return u'v for each row, with its group's vector v."""
    out = np.zeros(len(group))
    for a in range(len(index)):
        for i in range(len(group)):
            out[i] += vectors[np.uint64(group[i]), np.uint64(index[a, i])] * value[a, i]
    return out


@compiled(fastmath=FUSED)
def add_influence(
    squares: Floats,
    fourths: Floats,
    maps: Floats,
    first: int,
    place: int,
    site: Ints,
    group: Ints,
    index: Ints,
    value: Floats,
    weight: Floats,
    inflation: Floats,
) -> None:
    """With s = weight * (u' maps[site])**2, add s to `squares` and inflation * s**2 to `fourths`.

    Row r of a map belongs to column `first` + r. `squares` is by group and `fourths` by site,
    and the results go to their entries from `place` on.
    """
    size = maps.shape[2]
    total = np.empty(size)
    for i in range(len(site)):
        rows, square, fourth = maps[site[i]], squares[group[i], place:], fourths[site[i], place:]
        for k in range(size):
            total[k] = 0.0
        for a in range(len(index)):
            row, entry = np.uint64(index[a, i] - first), value[a, i]
            for k in range(size):
                total[k] += entry * rows[row, k]
        for k in range(size):
            share = weight[i] * total[k] * total[k]
            square[k] += share
            fourth[k] += inflation[i] * share * share


@compiled(fastmath=FUSED)
def add_moments(out: Floats, site: Ints, position: Floats, edges: Floats, values: Floats) -> None:
    """Add 1, the value and its square to each site's bin for the position."""
    for i in range(len(site)):
        place = 0
        for edge in edges:  # There are few, and counting them has no branch to mispredict.
            place += position[i] >= edge
        sums = out[site[i], place]
        sums[0] += 1.0
        sums[1] += values[i]
        sums[2] += values[i] * values[i]
