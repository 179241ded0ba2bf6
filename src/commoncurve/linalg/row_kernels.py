"""The compiled loops behind `SparseRows`, which says what each does. No index is checked.

They take the rows in runs of one group, which begin at `starts`. The first `banded` slots come in
fours. `order` lists the others, with the `steady` ones first, and is unsigned like `starts`.
A slot is steady if it keeps one column through each run. Products of such slots are taken eight
rows at a time, those with a band four columns at a time, and only the rest one by one.
The first in `order` may have adjacent columns, before all the others. Any `row` has room for them,
and they are copied there to be taken in fours too.
"""

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.jit import kernel
from commoncurve.linalg.lanes import add_at, eight_from, eight_zeros, four, four_from, lane, total

# Unsigned indices spare the test for negative ones.
U = np.uint64
ONE, TWO, THREE, FOUR, EIGHT = U(1), U(2), U(3), U(4), U(8)


@kernel
def add_band_outer(
    out: Floats,
    offsets: Ints,
    weight: Floats,
    starts: Ints,
    group: Ints,
    index: Ints,
    value: Floats,
    rows: Ints,
) -> None:
    """The products of the first four slots with all. The last are steady, with these `rows`."""
    step = offsets[U(index[1, 0])] - offsets[U(index[0, 0])]
    moving = U(len(index) - len(rows))
    for t in range(U(len(starts) - 1)):
        j = U(group[starts[t]])
        for i in range(starts[t], starts[t + ONE]):
            v0, v1, v2, v3 = value[0, i], value[1, i], value[2, i], value[3, i]
            b0, b1, b2 = weight[i] * v0, weight[i] * v1, weight[i] * v2
            band, at = four(b0, b1, b2, weight[i] * v3), index[0, i]
            corner = offsets[U(at)] + at  # Its own products lie in runs that end at the diagonal.
            out[j, U(corner)] += v0 * b0
            add_at(out, (j, corner + step - 2), v1 * four(0.0, 0.0, b0, b1))
            add_at(out, (j, corner + 2 * step - 1), v2 * four(0.0, b0, b1, b2))
            add_at(out, (j, corner + 3 * step), v3 * band)
            for a in range(U(len(rows))):
                add_at(out, (j, rows[a] + at), value[moving + a, i] * band)
        for i in range(starts[t], starts[t + U(moving > FOUR)]):
            band = weight[i] * four(value[0, i], value[1, i], value[2, i], value[3, i])
            for a in range(FOUR, moving):
                add_at(out, (j, offsets[U(index[a, i])] + index[0, i]), value[a, i] * band)


@kernel
def add_band_forms(
    out: Floats,
    matrices: Floats,
    offsets: Ints,
    starts: Ints,
    group: Ints,
    index: Ints,
    value: Floats,
    rows: Ints,
) -> None:
    """Add half of what those same products give to each row's form."""
    step = offsets[U(index[1, 0])] - offsets[U(index[0, 0])]
    moving = U(len(index) - len(rows))
    for t in range(U(len(starts) - 1)):
        j = U(group[starts[t]])
        for i in range(starts[t], starts[t + ONE]):
            at, sums = index[0, i], four(0.0, 0.0, 0.0, 0.0)
            for a in range(U(len(rows))):
                sums += value[moving + a, i] * four_from(matrices, (j, rows[a] + at))
            v0, v1, v2, v3 = value[0, i], value[1, i], value[2, i], value[3, i]
            r0 = offsets[U(at)] + at
            r1, r2 = U(r0 + step), U(r0 + 2 * step)
            own = v0 * (0.5 * v0 * matrices[j, U(r0)] + v1 * matrices[j, r1])
            own += v1 * (0.5 * v1 * matrices[j, r1 + ONE] + v2 * matrices[j, r2 + ONE])
            own += v2 * (0.5 * v2 * matrices[j, r2 + TWO] + v0 * matrices[j, r2])
            sums += v3 * (four(1.0, 1.0, 1.0, 0.5) * four_from(matrices, (j, r0 + 3 * step)))
            out[i] += own + total(sums * four(v0, v1, v2, v3))
        for i in range(starts[t], starts[t + U(moving > FOUR)]):
            at, sums = index[0, i], four(0.0, 0.0, 0.0, 0.0)
            for a in range(FOUR, moving):
                sums += value[a, i] * four_from(matrices, (j, offsets[U(index[a, i])] + at))
            out[i] += total(sums * four(value[0, i], value[1, i], value[2, i], value[3, i]))


@kernel
def add_outer(
    out: Floats,
    offsets: Ints,
    weight: Floats,
    starts: Ints,
    group: Ints,
    index: Ints,
    value: Floats,
    order: Ints,
    steady: int,
    row: Floats | None,
) -> None:
    """The products among the slots in `order`."""
    for t in range(U(len(starts) - 1)):
        start, stop, j = starts[t], starts[t + ONE], U(group[starts[t]])
        middle = stop - (stop - start) % EIGHT
        for p in range(U(0), U(steady if middle > start else 0), TWO):
            both = p + ONE < U(steady)  # Two slots against two. An odd one stands in for its pair.
            a, b = order[p], order[p + U(both)]
            of_a, of_b = offsets[U(index[a, start])], offsets[U(index[b, start])]
            for q in range(U(0), p + ONE, TWO):
                c, d = order[q], order[q + U(q < p or both)]
                ac = ad = bc = bd = eight_zeros()
                for i in range(start, middle, EIGHT):
                    first = eight_from(weight, (i,)) * eight_from(value, (a, i))
                    second = eight_from(weight, (i,)) * eight_from(value, (b, i))
                    left, right = eight_from(value, (c, i)), eight_from(value, (d, i))
                    ac, ad = ac + first * left, ad + first * right
                    bc, bd = bc + second * left, bd + second * right
                out[j, U(of_a + index[c, start])] += total(ac)
                if q < p:
                    out[j, U(of_a + index[d, start])] += total(ad)
                if both:
                    out[j, U(of_b + index[c, start])] += total(bc)
                    out[j, U(of_b + index[d, start])] += total(bd)
        for i in range(start if steady < len(order) else middle, stop):
            if row is not None:
                for q in range(U(len(row))):
                    row[q] = value[order[q], i]
            for p in range(U(steady if i < middle else 0), U(len(order))):
                one, scaled = index[order[p], i], weight[i] * value[order[p], i]
                fours = U(0)
                if row is not None:
                    at, fours = offsets[U(one)] + index[order[0], i], min(p - p % FOUR, U(len(row)))
                    for q in range(U(0), fours, FOUR):
                        add_at(out, (j, U(at) + q), scaled * four_from(row, (q,)))
                for q in range(fours, p + ONE):
                    other = index[order[q], i]
                    high = one if one > other else other
                    out[j, U(offsets[U(high)] + one + other - high)] += scaled * value[order[q], i]


@kernel
def add_forms(
    out: Floats,
    matrices: Floats,
    offsets: Ints,
    starts: Ints,
    group: Ints,
    index: Ints,
    value: Floats,
    order: Ints,
    steady: int,
    row: Floats | None,
) -> None:
    """Add half of each row's form in the slots in `order`."""
    for t in range(U(len(starts) - 1)):
        start, stop, j = starts[t], starts[t + ONE], U(group[starts[t]])
        middle = stop - (stop - start) % EIGHT
        for p in range(U(steady if middle > start else 0)):
            a, at = order[p], offsets[U(index[order[p], start])]
            for q in range(U(0), p + ONE, TWO):
                b, c = order[q], order[q + U(q < p)]
                of_b = matrices[j, U(at + index[b, start])] * (0.5 if b == a else 1.0)
                of_c = matrices[j, U(at + index[c, start])] * (0.5 if c == a else 1.0) * (q < p)
                for i in range(start, middle, EIGHT):
                    both = of_b * eight_from(value, (b, i)) + of_c * eight_from(value, (c, i))
                    add_at(out, (i,), both * eight_from(value, (a, i)))
        for i in range(start if steady < len(order) else middle, stop):
            if row is not None:
                for q in range(U(len(row))):
                    row[q] = value[order[q], i]
            for p in range(U(steady if i < middle else 0), U(len(order))):
                one, entry = index[order[p], i], value[order[p], i]
                part, fours = 0.5 * entry * matrices[j, U(offsets[U(one)] + one)], U(0)
                if row is not None:
                    at, fours = offsets[U(one)] + index[order[0], i], min(p - p % FOUR, U(len(row)))
                    sums = four(0.0, 0.0, 0.0, 0.0)
                    for q in range(U(0), fours, FOUR):
                        sums += four_from(matrices, (j, U(at) + q)) * four_from(row, (q,))
                    part += total(sums)
                for q in range(fours, p):
                    other = index[order[q], i]
                    high = one if one > other else other
                    part += (
                        matrices[j, U(offsets[U(high)] + one + other - high)] * value[order[q], i]
                    )
                out[i] += part * entry


@kernel
def add_rows(
    out: Floats,
    weight: Floats,
    starts: Ints,
    group: Ints,
    index: Ints,
    value: Floats,
    order: Ints,
    steady: int,
) -> None:
    """Add weight[i] u_i to out[j] (groups, columns), for each sparse row u_i and its group j."""
    for t in range(U(len(starts) - 1)):
        start, stop, j = starts[t], starts[t + ONE], U(group[starts[t]])
        for s in range(U(0), U(len(index) - len(order)), FOUR):
            for i in range(start, stop):
                band = four(value[s, i], value[s + ONE, i], value[s + TWO, i], value[s + THREE, i])
                add_at(out, (j, index[s, i]), weight[i] * band)
        for p in range(U(len(order))):
            a, sums = order[p], eight_zeros()
            middle = stop - (stop - start) % EIGHT if p < U(steady) else start
            for i in range(start, middle, EIGHT):
                sums += eight_from(weight, (i,)) * eight_from(value, (a, i))
            out[j, U(index[a, start])] += total(sums)
            for i in range(middle, stop):
                out[j, U(index[a, i])] += weight[i] * value[a, i]


@kernel
def add_products(
    out: Floats,
    vectors: Floats,
    starts: Ints,
    group: Ints,
    index: Ints,
    value: Floats,
    order: Ints,
    steady: int,
) -> None:
    """Add u_i'v_j to out[i], for each sparse row u_i and its group's row v_j of `vectors`."""
    for t in range(U(len(starts) - 1)):
        start, stop, j = starts[t], starts[t + ONE], U(group[starts[t]])
        for s in range(U(0), U(len(index) - len(order)), FOUR):
            for i in range(start, stop):
                band = four(value[s, i], value[s + ONE, i], value[s + TWO, i], value[s + THREE, i])
                out[i] += total(band * four_from(vectors, (j, index[s, i])))
        for p in range(U(len(order))):
            a, entry = order[p], vectors[j, U(index[order[p], start])]
            middle = stop - (stop - start) % EIGHT if p < U(steady) else start
            for i in range(start, middle, EIGHT):
                add_at(out, (i,), entry * eight_from(value, (a, i)))
            for i in range(middle, stop):
                out[i] += vectors[j, U(index[a, i])] * value[a, i]


@kernel
def add_influence(
    sums: tuple[Floats, Floats, Floats],
    maps: Floats,
    sizes: tuple[int, ...],
    powers: tuple[Floats, Floats, Floats],
    site: Ints,
    starts: Ints,
    group: Ints,
    index: Ints,
    value: Floats,
) -> None:
    """Eight coefficients at a time. `maps` is flat, with seven numbers to spare at its end."""
    (numerators, denominators, cubes), (height, width, first, place) = sums, sizes
    weight, of_fourths, of_sixths = powers
    for t in range(U(len(starts) - 1)):
        j, g = site[starts[t]], U(group[starts[t]])
        for k in range(0, width, 8):
            squares = fourths = sixths = eight_zeros()
            base = (j * height - first) * width + k
            for i in range(starts[t], starts[t + ONE]):
                influence = eight_zeros()
                for a in range(U(len(index))):
                    influence += value[a, i] * eight_from(maps, (base + index[a, i] * width,))
                share = weight[i] * influence * influence
                squared = share * share
                squares += share
                fourths += of_fourths[i] * squared
                sixths += of_sixths[i] * share * squared
            for c in range(8 if k + 8 < width else width - k):
                numerators[g, U(place + k + c)] += lane(squares, c)
                denominators[U(j), U(place + k + c)] += lane(fourths, c)
                cubes[U(j), U(place + k + c)] += lane(sixths, c)


@kernel
def add_moments(out: Floats, group: Ints, place: Ints, values: Floats) -> None:
    """Add 1, the value and its square to the group's bin at that place."""
    for i in range(U(len(place))):
        out[U(group[i]), U(place[i]), 0] += 1.0
        out[U(group[i]), U(place[i]), 1] += values[i]
        out[U(group[i]), U(place[i]), 2] += values[i] * values[i]


@kernel
def take_places(places: Ints, group: Ints, nexts: Ints) -> None:
    """A counting sort. `nexts` has the place of each group's first row."""
    for i in range(U(len(group))):
        places[i] = nexts[U(group[i])]
        nexts[U(group[i])] += 1
