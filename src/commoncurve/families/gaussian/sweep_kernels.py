"""The compiled loops behind `sweeps`, which take a tile of one site's rows at a time.

Each builds the tile's design rows in the nearest cache, and hands them to `row_kernels`.
"""

from typing import NamedTuple

from commoncurve.engine.variance.hc2 import EXACT, estimated
from commoncurve.linalg import row_kernels as rows
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.jit import kernel
from commoncurve.linalg.lanes import eight_from, eight_zeros, total
from commoncurve.linalg.row_kernels import EIGHT, FOUR, ONE, U
from commoncurve.linalg.spline_kernels import fill_cubics, find_intervals


class Source(NamedTuple):
    """Rows in place, cut into `tiles` of one `site`. `y` is the outcome less any offsets.

    The curve's variable is `w`, and its `spline` has the `span`. Slot 4 + c holds `columns[c]` less
    the site's `shifts`, and takes its column from `indices[c]` unless that is empty.
    """

    tiles: Ints
    site: Ints
    y: Floats
    base: Floats
    w: Floats
    span: tuple[float, float]
    lookup: tuple[Floats, Ints]
    spline: tuple[Floats, Floats, Floats]
    columns: tuple[Floats, ...]
    indices: tuple[Ints, ...]
    shifts: Floats


class Tile(NamedTuple):
    """Room for one tile, as `row_kernels` take it. `numbers` has further rows, at first of 1."""

    starts: Ints
    group: Ints
    columns: Ints
    value: Floats
    order: Ints
    steady: int
    offsets: Ints
    last_offsets: Ints
    numbers: Floats
    places: Ints


@kernel
def _load(tile: Tile, source: Source, t: int) -> tuple[int, int, int]:
    """Fill the tile, and `numbers[0]` with w on the unit scale. Return its site, start and size."""
    start, count = source.tiles[t], source.tiles[t + 1] - source.tiles[t]
    j, (low, width), (index, value) = source.site[start], source.span, (tile.columns, tile.value)
    tile.starts[1], tile.group[0], unit = count, j, tile.numbers[0, :count]
    for i in range(count):
        unit[i] = (source.w[start + i] - low) / width
    find_intervals(index[0], unit, *source.lookup)
    fill_cubics(value, index[0], unit, *source.spline)
    for a in range(ONE, FOUR):
        for i in range(count):
            index[a, i] = index[0, i] + a
    for c in range(U(len(value) - 4)):
        column, indices, shift = source.columns[c], source.indices[c], source.shifts[j, c]
        for i in range(count if len(column) else U(0)):
            value[FOUR + c, i] = column[start + i] - shift
        for i in range(count if len(indices) else U(0)):
            index[FOUR + c, i] = indices[start + i]
    return j, start, count


@kernel
def _add_outer(out: Floats, weight: Floats, tile: Tile) -> None:
    starts, group, index, value, order, steady, offsets, last_offsets = tile[:8]
    rows.add_band_outer(out, offsets, weight, starts, group, index, value, last_offsets)
    rows.add_outer(out, offsets, weight, starts, group, index, value, order, steady, None)


@kernel
def sweep_products(
    gram: Floats, gradient: Floats, loss: Floats, tile: Tile, source: Source
) -> None:
    """Add U'U, U'r and r'r / 2 by site, for r = y - base."""
    residual, ones = tile.numbers[1], tile.numbers[2]
    for t in range(len(source.tiles) - 1):
        (j, start, count), squares = _load(tile, source, t), 0.0
        for i in range(count):
            residual[i] = source.y[start + i] - source.base[j]
            squares += residual[i] * residual[i]
        loss[j] += squares / 2
        _add_outer(gram, ones, tile)
        rows.add_rows(gradient, residual, *tile[:6])


@kernel
def _add_own_influence(
    sums: tuple[Floats, Floats, Floats],
    maps: Floats,
    sizes: tuple[int, ...],
    j: int,
    count: int,
    value: Floats,
    powers: Floats,
) -> None:
    """`add_influence` eight rows at a time, where the slots are all of a site's own columns."""
    height, width, _, place = sizes
    for i in range(count, count + EIGHT):
        powers[0, i] = 0.0
    for k in range(width):
        squares = fourths = sixths = eight_zeros()
        for i in range(U(0), count, EIGHT):
            influence = eight_zeros()
            for a in range(height):
                influence += maps[U((j * height + a) * width + k)] * eight_from(value, (a, i))
            share = eight_from(powers, (0, i)) * influence * influence
            noisy = eight_from(powers, (1, i)) * share
            squares += share
            fourths += noisy * share
            sixths += noisy * noisy * share
        sums[0][j, place + k] += total(squares)
        sums[1][j, place + k] += total(fourths)
        sums[2][j, place + k] += total(sixths)


class Fit(NamedTuple):
    """By site: its coefficients, its block of H^-1, its `dispersion` and the `degrees` of that.

    The model supplies the `share` of each row's variance. `bins` finds a row's bin.
    """

    coefficients: Floats
    hat: Floats
    dispersion: Floats
    degrees: Floats
    share: float
    bins: tuple[Floats, Ints]


@kernel
def sweep_residuals(
    sums: tuple[Floats, Floats, Floats, Floats, Ints],
    influence: tuple[Floats, Floats, Floats],
    maps: tuple[tuple[Floats, tuple[int, ...], int], ...],
    fit: Fit,
    tile: Tile,
    source: Source,
) -> float:
    """Add to the meat, bins, variance, excess and count of exact rows. Return the deviance.

    Each of the `maps` comes with its sizes, as in `add_influence`, and its first slot.
    """
    (meat, bins, variances, excesses, exacts), numbers, deviance = sums, tile.numbers, 0.0
    residual, variance, modelled, noisiness, squared = (
        numbers[1],
        numbers[2],
        numbers[3],
        numbers[4],
        numbers[5],
    )
    starts, group, index, value, _order, steady, offsets, last_offsets = tile[:8]
    for t in range(len(source.tiles) - 1):
        j, start, count = _load(tile, source, t)
        for i in range(count):
            residual[i], variance[i], modelled[i] = source.base[j], 0.0, fit.dispersion[j]
        rows.add_products(residual, fit.coefficients, *tile[:6])
        rows.add_band_forms(variance, fit.hat, offsets, starts, group, index, value, last_offsets)
        rows.add_forms(variance, fit.hat, offsets, starts, group, index, value, *tile[4:6], None)
        squares = summed = excess = 0.0
        for i in range(count):
            residual[i], left = source.y[start + i] - residual[i], 1 - 2 * variance[i]
            exact = left < EXACT
            variance[i], _, noisiness[i], surprise = estimated(
                residual[i], left, modelled[i], fit.share, exact, fit.degrees[j]
            )
            exacts[j] += exact
            squared[i], excess = noisiness[i] ** 2, excess + surprise
            squares, summed = squares + residual[i] * residual[i], summed + variance[i]
        deviance, variances[j], excesses[j] = (
            deviance + squares,
            variances[j] + summed,
            excesses[j] + excess,
        )
        _add_outer(meat, variance, tile)
        for flat, sizes, first in maps:
            if first and steady == len(value) - 4:
                _add_own_influence(influence, flat, sizes, j, count, value[first:], numbers[3:])
                continue
            powers = modelled, noisiness, squared
            rows.add_influence(
                influence, flat, sizes, powers, group, starts, group, index[first:], value[first:]
            )
        find_intervals(tile.places[0], numbers[0, :count], *fit.bins)
        rows.add_moments(bins, tile.places[1], tile.places[0, :count], residual)
    return deviance
