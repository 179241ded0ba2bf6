"""Cross-products and quadratic forms of dense rows, site by site.

A site's rows begin at its place in `bounds`. Tiles of 4 by 8 stay in registers, which at these
sizes takes half the time of BLAS. A tile that would overhang is moved inside, without its overlap.
"""

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.jit import kernel
from commoncurve.linalg.lanes import add_at, eight_from, eight_zeros, total
from commoncurve.linalg.row_kernels import U

# So many rows stay in the cache while every tile of the product passes over them.
ROWS = 128


def add_lower(
    out: Floats, sites: Ints, bounds: Ints, left: Floats, right: Floats, sign: float = 1.0
) -> None:
    """Add the lower triangle of sign * L'R to each of the `sites` in `out` (m, P * P).

    L and R are the site's rows of `left` and `right` (n, P).
    """
    wide = _wide(right)
    tall = wide if left is right else _wide(left, 4)
    _add_lower(out, sites, bounds, tall, wide, sign, left.shape[1], np.empty((4, 8)))


def quadratic_forms(rows: Floats, bounds: Ints, matrices: Floats) -> Floats:
    """Each u'Mu, for `rows` (n, P) and the lower triangle of each site's M in (m, P, P)."""
    out, strip = np.zeros(len(rows)), np.empty((rows.shape[1], 8))
    _add_forms(out, _wide(rows), bounds, np.ascontiguousarray(matrices), strip)
    return out


def _wide(rows: Floats, width: int = 8) -> Floats:
    """With zeros up to the `width` of a tile."""
    if rows.shape[1] >= width:
        return np.ascontiguousarray(rows)
    found = np.zeros((len(rows), width))
    found[:, : rows.shape[1]] = rows
    return found


@kernel
def _add_forms(out: Floats, rows: Floats, bounds: Ints, matrices: Floats, strip: Floats) -> None:
    """Add u'Mu = sum over k <= i of (1 + (k < i)) M[i, k] u[i] u[k] to each row's entry of `out`.

    `strip` (P, 8) holds eight columns of that doubled triangle, and four rows pass over it at a
    time. At a site's end the last row is repeated to fill the four, and counts once.
    """
    size = len(strip)
    for j in range(len(matrices)):
        last = bounds[j + 1] - 1
        for column in range(0, size, 8):
            first = min(column, rows.shape[1] - 8)
            for i in range(column, size):
                for k in range(first, first + 8):
                    counts = column <= k <= i
                    strip[i, k - first] = (1 + (k < i)) * matrices[j, i, k] if counts else 0.0
            for row in range(bounds[j], last + 1, 4):
                p, q, r, s = (
                    U(row),
                    U(min(row + 1, last)),
                    U(min(row + 2, last)),
                    U(min(row + 3, last)),
                )
                a = b = c = d = eight_zeros()
                for i in range(U(column), U(size)):
                    values = eight_from(strip, (i, U(0)))
                    a += rows[p, i] * values
                    b += rows[q, i] * values
                    c += rows[r, i] * values
                    d += rows[s, i] * values
                out[p] += total(a * eight_from(rows, (p, U(first))))
                out[q] += (q > p) * total(b * eight_from(rows, (q, U(first))))
                out[r] += (r > q) * total(c * eight_from(rows, (r, U(first))))
                out[s] += (s > r) * total(d * eight_from(rows, (s, U(first))))


@kernel
def _add_lower(
    out: Floats,
    sites: Ints,
    bounds: Ints,
    left: Floats,
    right: Floats,
    sign: float,
    size: int,
    tile: Floats,
) -> None:
    """Add sign * sum(left[e, r] right[e, k]) over a site's rows e to out[site, r * size + k].

    Only k <= r is written. `size` is the width before padding, and `tile` (4, 8) is scratch space.
    """
    for j in range(len(sites)):
        for start in range(bounds[j], bounds[j + 1], ROWS):
            for row in range(0, size, 4):
                top = min(row, left.shape[1] - 4)
                for column in range(0, min(row + 4, size), 8):
                    first, i = min(column, right.shape[1] - 8), U(top)
                    a = b = c = d = eight_zeros()
                    for e in range(U(start), U(min(start + ROWS, bounds[j + 1]))):
                        values = eight_from(right, (e, U(first)))
                        a += left[e, i] * values
                        b += left[e, i + U(1)] * values
                        c += left[e, i + U(2)] * values
                        d += left[e, i + U(3)] * values
                    for r in range(4):
                        for k in range(8):
                            tile[r, k] = 0.0
                    add_at(tile, (0, 0), a)
                    add_at(tile, (1, 0), b)
                    add_at(tile, (2, 0), c)
                    add_at(tile, (3, 0), d)
                    for r in range(row, min(row + 4, size)):
                        for k in range(column, min(column + 8, r + 1)):
                            out[U(sites[j]), U(r * size + k)] += sign * tile[r - top, k - first]
