"""Compiled sums over design rows that have few non-zero entries.

Row i has `value[a, i]` in column `index[a, i]`, with the columns increasing in the slot a. It
belongs to `group[i]`, which picks the row of a stacked array that it reads or adds to. No index
is checked.

Rows go by in tiles that stay in cache. Within a tile the group is often steady, and so is the
column of every numeric term. Sums over those are plain dot products, which vectorise.
"""

import numpy as np

from commoncurve.arrays import Bools, Floats, Ints
from commoncurve.linalg.fours import add_scaled, plus_scaled
from commoncurve.linalg.jit import compiled

FUSED = {"contract", "reassoc"}
TILE = 256
# Unsigned indices spare the test for negative ones.
U = np.uint64
ONE, TWO, THREE = U(1), U(2), U(3)


@compiled(fastmath={"contract"}, error_model="numpy")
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
    last, order, cells = U(len(breaks) - 2), pieces.shape[1], len(lookup) - 1
    for i in range(len(unit)):
        inside = min(max(unit[i], 0.0), 1.0)
        k = U(lookup[U(int(inside * cells))])
        while k < last and inside >= breaks[k + ONE]:
            k += ONE
        width = breaks[k + ONE] - breaks[k]
        t = (inside - breaks[k]) / width
        if order == 4 and inside == unit[i]:  # Unrolled for the default cubics.
            for a in range(4):
                high = pieces[k, a, 2] + t * pieces[k, a, 3]
                value[a, i] = pieces[k, a, 0] + t * (pieces[k, a, 1] + t * high)
                index[a, i] = start + a + np.int64(k)
            continue
        for a in range(order):
            total = slope = 0.0
            for p in range(order - 1, -1, -1):
                slope, total = slope * t + total, total * t + pieces[k, a, p]
            value[a, i] = total + slope * (unit[i] - inside) / width
            index[a, i] = start + a + np.int64(k)


@compiled()
def _survey_tile(group: Ints, index: Ints, start: int, stop: int, steady: Bools) -> int:
    """Mark the slots whose group and column never change in a tile.

    Return 4 if the first four slots move side by side, as cubic B-splines do, and else 0.
    """
    changes = 0
    for i in range(U(start), U(stop)):
        changes |= group[i] ^ group[start]
    apart = np.int32(len(index) < 4)
    for i in range(U(start), U(start if apart else stop)):
        apart |= np.int32(index[3, i] - index[0, i] - 3)
    for a in range(len(index)):
        moves = np.int32(changes != 0)
        for i in range(U(start), U(start if moves else stop)):
            moves |= index[a, i] ^ index[a, start]
        steady[a] = moves == 0
    return 0 if apart or steady[0] else 4


@compiled()
def _steady_rows(offsets: Ints, index: Ints, start: int, steady: Bools, rows: Ints) -> bool:
    """Whether all slots after the first four are steady, in the packed `rows` that this fills."""
    fixed = True
    for a in range(4, len(index)):
        rows[a], fixed = offsets[index[a, start]], fixed and steady[a]
    return fixed


@compiled(fastmath=FUSED)
def add_outer(
    out: Floats, offsets: Ints, group: Ints, index: Ints, value: Floats, weight: Floats
) -> None:
    """Add weight * u u' to each group's packed matrix."""
    count, flat, length = len(index), out.ravel(), out.shape[1]
    steady, rows = np.empty(count, np.bool_), np.empty(count, np.int64)
    for start in range(0, len(group), TILE):
        stop = min(start + TILE, len(group))
        # The band is added to in runs that end at the diagonal, padded in front with zeros.
        lead = _survey_tile(group, index, start, stop, steady) * (offsets[0] >= 3)
        fixed = _steady_rows(offsets, index, start, steady, rows)
        for i in range(U(start), U(stop if lead else start)):
            first = U(index[0, i])
            base = group[i] * length + index[0, i]
            v0, v1, v2, v3 = value[0, i], value[1, i], value[2, i], value[3, i]
            four = b0, b1, b2, _ = weight[i] * v0, weight[i] * v1, weight[i] * v2, weight[i] * v3
            add_scaled(flat, base + offsets[first] - 3, v0, (0.0, 0.0, 0.0, b0))
            add_scaled(flat, base + offsets[first + ONE] - 2, v1, (0.0, 0.0, b0, b1))
            add_scaled(flat, base + offsets[first + TWO] - 1, v2, (0.0, b0, b1, b2))
            add_scaled(flat, base + offsets[first + THREE], v3, four)
            for a in range(U(4), U(count)):
                row = rows[a] if fixed else offsets[U(index[a, i])]
                add_scaled(flat, base + row, value[a, i], four)
        for a in range(lead, count):
            for b in range(lead, a + 1):
                if steady[a] and steady[b]:
                    total = 0.0
                    for i in range(U(start), U(stop)):
                        total += weight[i] * value[a, i] * value[b, i]
                    out[group[start], offsets[index[a, start]] + index[b, start]] += total
                    continue
                for i in range(U(start), U(stop)):
                    at = U(group[i] * length + offsets[U(index[a, i])] + index[b, i])
                    flat[at] += weight[i] * value[a, i] * value[b, i]


@compiled(fastmath=FUSED)
def quadratic(matrices: Floats, offsets: Ints, group: Ints, index: Ints, value: Floats) -> Floats:
    """Return u' P u for each row, with its group's packed matrix P."""
    count, flat, length = len(index), matrices.ravel(), matrices.shape[1]
    steady, rows, out = np.empty(count, np.bool_), np.empty(count, np.int64), np.zeros(len(group))
    for start in range(0, len(group), TILE):
        stop = min(start + TILE, len(group))
        lead = _survey_tile(group, index, start, stop, steady)
        fixed = _steady_rows(offsets, index, start, steady, rows)
        for i in range(U(start), U(stop if lead else start)):
            first = U(index[0, i])
            base = group[i] * length + index[0, i]
            b0, b1, b2, b3 = value[0, i], value[1, i], value[2, i], value[3, i]
            r0, r1 = U(base + offsets[first]), U(base + offsets[first + ONE])
            r2, r3 = U(base + offsets[first + TWO]), U(base + offsets[first + THREE])
            sums = (  # Entry k collects what multiplies B-spline k, with the diagonal halved.
                0.5 * flat[r0] * b0 + flat[r1] * b1 + flat[r2] * b2 + flat[r3] * b3,
                0.5 * flat[r1 + ONE] * b1 + flat[r2 + ONE] * b2 + flat[r3 + ONE] * b3,
                0.5 * flat[r2 + TWO] * b2 + flat[r3 + TWO] * b3,
                0.5 * flat[r3 + THREE] * b3,
            )
            for a in range(U(4), U(count)):
                row = rows[a] if fixed else offsets[U(index[a, i])]
                sums = plus_scaled(flat, base + row, value[a, i], sums)
            out[i] = 2.0 * (sums[0] * b0 + sums[1] * b1 + sums[2] * b2 + sums[3] * b3)
        for a in range(lead, count):
            for b in range(lead, a + 1):
                times = 1.0 if a == b else 2.0
                if steady[a] and steady[b]:
                    times *= matrices[group[start], offsets[index[a, start]] + index[b, start]]
                    for i in range(U(start), U(stop)):
                        out[i] += times * value[a, i] * value[b, i]
                    continue
                for i in range(U(start), U(stop)):
                    at = U(group[i] * length + offsets[U(index[a, i])] + index[b, i])
                    out[i] += times * flat[at] * value[a, i] * value[b, i]
    return out


@compiled(fastmath=FUSED)
def add_rows(out: Floats, group: Ints, index: Ints, value: Floats, weight: Floats) -> None:
    """Add weight * u to each group's vector."""
    steady = np.empty(len(index), np.bool_)
    for start in range(0, len(group), TILE):
        stop = min(start + TILE, len(group))
        _survey_tile(group, index, start, stop, steady)
        for a in range(len(index)):
            if steady[a]:
                total = 0.0
                for i in range(U(start), U(stop)):
                    total += weight[i] * value[a, i]
                out[group[start], index[a, start]] += total
                continue
            for i in range(U(start), U(stop)):
                out[U(group[i]), U(index[a, i])] += weight[i] * value[a, i]


@compiled(fastmath=FUSED)
def add_values(out: Floats, group: Ints, values: Floats) -> None:
    """Add each row's value to its group's entry."""
    for start in range(0, len(group), TILE):
        stop, changes, total = min(start + TILE, len(group)), 0, 0.0
        for i in range(U(start), U(stop)):
            changes |= group[i] ^ group[start]
            total += values[i]
        if not changes:
            out[group[start]] += total
            continue
        for i in range(U(start), U(stop)):
            out[U(group[i])] += values[i]


@compiled()
def raise_maxima(out: Floats, group: Ints, values: Floats) -> None:
    """Raise each group's entry to the largest of its values."""
    for i in range(len(group)):
        if values[i] > out[U(group[i])]:
            out[U(group[i])] = values[i]


@compiled(fastmath=FUSED)
def dot_rows(vectors: Floats, group: Ints, index: Ints, value: Floats) -> Floats:
    """Return u'v for each row, with its group's vector v."""
    steady, out = np.empty(len(index), np.bool_), np.zeros(len(group))
    for start in range(0, len(group), TILE):
        stop = min(start + TILE, len(group))
        _survey_tile(group, index, start, stop, steady)
        for a in range(len(index)):
            if steady[a]:
                entry = vectors[group[start], index[a, start]]
                for i in range(U(start), U(stop)):
                    out[i] += entry * value[a, i]
                continue
            for i in range(U(start), U(stop)):
                out[i] += vectors[U(group[i]), U(index[a, i])] * value[a, i]
    return out


@compiled(fastmath=FUSED)
def add_influence(
    numerators: Floats,
    denominators: Floats,
    cubes: Floats,
    maps: Floats,
    first: int,
    place: int,
    site: Ints,
    group: Ints,
    index: Ints,
    value: Floats,
    weight: Floats,
    noisiness: Floats,
) -> None:
    """With s = weight * (u' maps[site])**2, add s, noisiness * s**2 and its square over s.

    Row r of a map belongs to column `first` + r. `numerators` is by group and the other two by
    site, and results go to their entries from `place` on. A group lies within one site.
    """
    size, steady = U(maps.shape[2]), np.empty(len(index), np.bool_)
    across, along, shift = np.empty(size), np.empty(TILE), U(place)
    for start in range(0, len(site), TILE):
        stop = min(start + TILE, len(site))
        _survey_tile(group, index, start, stop, steady)
        if len(index) and steady.all():
            at, rows = U(start), U(stop - start)
            for k in range(size):  # Vectorised along the rows.
                along[:] = 0.0
                for a in range(len(index)):
                    entry = maps[site[start], index[a, start] - first, k]
                    for i in range(rows):
                        along[i] += entry * value[a, at + i]
                square = fourth = sixth = 0.0
                for i in range(rows):
                    share = weight[at + i] * along[i] * along[i]
                    square += share
                    noisy = noisiness[at + i] * share
                    fourth += noisy * share
                    sixth += noisy * noisy * share
                numerators[group[start], shift + k] += square
                denominators[site[start], shift + k] += fourth
                cubes[site[start], shift + k] += sixth
            continue
        for i in range(U(start), U(stop)):  # Vectorised across the coefficients.
            j, g = U(site[i]), U(group[i])
            across[:] = 0.0
            for a in range(len(index)):
                row, entry = U(index[a, i] - first), value[a, i]
                for k in range(size):
                    across[k] += entry * maps[j, row, k]
            for k in range(size):
                share = weight[i] * across[k] * across[k]
                numerators[g, shift + k] += share
                noisy = noisiness[i] * share
                denominators[j, shift + k] += noisy * share
                cubes[j, shift + k] += noisy * noisy * share


@compiled(fastmath=FUSED)
def add_moments(out: Floats, group: Ints, position: Floats, edges: Floats, values: Floats) -> None:
    """Add 1, the value and its square to the group's bin for the position."""
    for i in range(len(position)):
        place = 0
        for edge in edges:  # There are few, and counting them has no branch to mispredict.
            place += position[i] >= edge
        out[U(group[i]), U(place), 0] += 1.0
        out[U(group[i]), U(place), 1] += values[i]
        out[U(group[i]), U(place), 2] += values[i] * values[i]
