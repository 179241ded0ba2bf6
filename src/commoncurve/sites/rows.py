"""Chunks as sparse design rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from commoncurve.arrays import Floats, Ints
from commoncurve.data.chunk import Chunk, Factor
from commoncurve.errors import CommonCurveError, nearest
from commoncurve.linalg.sparse_rows import TILE, dot_rows, fill_spline
from commoncurve.model.design import Block, Model
from commoncurve.protocol.messages import ModelRequest, Point, SiteSetup
from commoncurve.protocol.stacks import Directory

# Rows are built this many at a time, so that they stay in cache. Not a power of two, whose
# strides would compete for the same cache lines.
BLOCK_ROWS = 12_040


@dataclass(frozen=True)
class Rows:
    """Design rows in the form of `solvers.sparse_rows`, with their entries from `own` on in X.

    `site` is each row's place in the request, and `group` its random piece among all sites'.
    `offset` includes the site's base. `chunk` has its factors in the model's coding.
    """

    site: Ints
    group: Ints
    index: Ints
    value: Floats
    own: int
    offset: Floats
    weights: Floats
    chunk: Chunk

    def predictor(self, coefficients: Floats) -> Floats:
        """The linear predictor, given `stacked` coefficients."""
        return dot_rows(coefficients, self.site, self.index, self.value) + self.offset


def stacked(point: Point) -> Floats:
    """Each site's coefficients for all columns."""
    own = point.own.values
    return np.hstack([np.broadcast_to(point.theta, (len(own), len(point.theta))), own])


def outcome(model: Model, chunk: Chunk) -> Floats:
    """The response of a recoded chunk. For a text outcome the second level is the event."""
    label = model.formula.response.label
    if label in chunk.numbers:
        return chunk.numbers[label]
    return chunk.factors[label].codes.astype(float)


def recode(model: Model, names: Directory, chunk: Chunk) -> Chunk:
    """Give sites their place among `names` and factors the model's levels. Drop other sites."""
    places = names.places(chunk.site.labels)
    site = np.full(len(chunk), places[0]) if len(places) == 1 else places.take(chunk.site.codes)
    if (places < 0).any() and (site < 0).any():
        kept = np.flatnonzero(site >= 0)
        chunk, site = chunk.take(kept), site[kept]
    factors = {}
    for label, factor in chunk.factors.items():
        levels = model.levels[label]
        codes = Directory(levels).places(factor.labels).astype(np.int32).take(factor.codes)
        if len(codes) and codes.min() < 0:
            level = factor.labels[factor.codes[codes.argmin()]]
            raise CommonCurveError(
                f"{label!r} has the level {level!r}, which the model has not seen."
                + nearest(level, levels)
            )
        factors[label] = Factor(codes, levels)
    return Chunk(
        site=Factor(site, []),
        numbers=chunk.numbers,
        factors=factors,
        rows=chunk.rows,
        weights=chunk.weights,
        cluster=chunk.cluster,
        extra=chunk.extra,
    )


def design_rows(
    request: ModelRequest, chunks: Iterable[Chunk], starts: Mapping[str, int] | None = None
) -> Iterator[Rows]:
    """The request's sites' rows, in blocks. `starts` counts each site's rows in earlier parts."""
    model, names = request.model, Directory(request.names)
    splitter = Splitter(request.names, model.pieces, model.options.seed, starts or {})
    for chunk in chunks:
        chunk = recode(model, names, chunk)
        order = _by_site(chunk.site.codes, len(request.names))
        for start in range(0, len(chunk), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            block = chunk.take(rows if order is None else order[rows])
            yield build_rows(model, request.setup, block, splitter.groups(block.site.codes))


def _by_site(site: Ints, sites: int) -> Ints | None:
    """An order that brings each site's rows together, if sums over such runs would repay it."""
    runs = len(site) // TILE
    if sites == 1 or sites > runs // 2 or np.count_nonzero(site[1:] != site[:-1]) < runs:
        return None
    return np.argsort(site.astype(np.min_scalar_type(sites)), kind="stable")


def build_rows(model: Model, setup: SiteSetup, chunk: Chunk, group: Ints) -> Rows:
    """The design rows of a recoded chunk."""
    design, site = model.design, chunk.site.codes
    orders = [spline.degree + 1 for spline in model.splines]
    shape = (sum(orders) + len(design.blocks) + model.extra, len(chunk))
    index, value = np.empty(shape, np.int32), np.empty(shape)
    slot = 0
    for smooth, spline, columns, order in zip(
        model.formula.smooths, model.splines, design.smooths, orders, strict=True
    ):
        unit = spline.to_unit(chunk.numbers[smooth.variable.label])
        entries = (index[slot : slot + order], value[slot : slot + order])
        fill_spline(unit, spline.breaks, spline.lookup, spline.pieces, columns.start, *entries)
        slot += order
    own = slot + sum(block.start < design.common for block in design.blocks)
    # Files mostly hold a site's rows together, and then no lookup by row is needed.
    where = site[0] if len(site) and (site == site[0]).all() else site
    for block in design.blocks:
        if block.factors:
            cell = _cell(block, chunk)
            np.add(np.maximum(cell, 0), block.start, out=index[slot])
            value[slot] = cell >= 0
        else:
            index[slot] = block.start
            if not block.numerics:
                value[slot] = 1.0
        for place, label in enumerate(block.numerics):
            shift = setup.shifts[:, design.shifted.index(label)][where] if block.centred else 0.0
            if place or block.factors:
                value[slot] *= chunk.numbers[label] - shift
            else:
                np.subtract(chunk.numbers[label], shift, out=value[slot])
        slot += 1
    if model.extra:
        assert chunk.extra is not None
        index[slot:] = np.arange(design.size - model.extra, design.size)[:, None]
        value[slot:] = chunk.extra.T
    base = np.full(len(chunk), setup.base[where])
    offset = sum((chunk.numbers[v.label] for v in model.formula.offsets), base)
    weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights / model.mean_weight
    return Rows(site, group, index, value, own, offset, weights, chunk)


def _cell(block: Block, chunk: Chunk) -> Ints:
    """Each row's column within a term, negative where it has none."""
    cell: Ints = np.zeros(1, np.int32)
    absent = np.zeros(1, bool)
    for label, dropped in zip(block.factors, block.dropped, strict=True):
        factor = chunk.factors[label]
        code = factor.codes - dropped
        cell, absent = cell * (len(factor.labels) - dropped) + code, absent | (code < 0)
    return np.where(absent, -1, cell - block.skipped)


def deal(positions: Ints, pieces: int, keys: Ints) -> Ints:
    """Give rows a random piece, from their position within their site and the site's `site_key`.

    Each run of `pieces` rows is dealt out from a random start, so that the pieces are equal and
    no row needs to know how many follow.
    """
    mixed = (positions // pieces + keys).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(multiplier)
    return (positions + (mixed >> np.uint64(33)).astype(np.int64)) % pieces


def site_key(name: str, seed: int) -> int:
    """A number that seeds a site's random choices."""
    return crc32(f"{seed}:{name}".encode()) << 30


class Splitter:
    """Follows each row's position within its site, and so its piece."""

    def __init__(self, names: list[str], pieces: int, seed: int, starts: Mapping[str, int]) -> None:
        self._pieces = pieces
        if pieces > 1:
            self._keys = np.array([site_key(name, seed) for name in names])
            self._seen = np.array([starts.get(name, 0) for name in names])

    def groups(self, site: Ints) -> Ints:
        if self._pieces == 1:
            return site
        order = np.argsort(site, kind="stable")
        counts = np.bincount(site, minlength=len(self._seen))
        positions = np.empty_like(site)
        positions[order] = np.arange(len(site)) - (np.cumsum(counts) - counts)[site[order]]
        positions += self._seen[site]
        self._seen += counts
        return site * self._pieces + deal(positions, self._pieces, self._keys[site])
