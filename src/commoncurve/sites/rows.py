"""Chunks as sparse design rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from zlib import crc32

import numpy as np
from scipy.sparse import csr_array

from commoncurve.arrays import Floats, Ints
from commoncurve.data.chunk import Chunk, Factor
from commoncurve.errors import CommonCurveError, nearest
from commoncurve.linalg.sparse_rows import TILE, add_outer, dot_rows, quadratic
from commoncurve.model.design import Model
from commoncurve.protocol.messages import ModelRequest, SiteSetup
from commoncurve.protocol.stacks import Directory
from commoncurve.terms.base import Values

# Rows are built this many at a time, so that they stay in cache. Not a power of two, whose
# strides would compete for the same cache lines.
BLOCK_ROWS = 12_040


@dataclass(frozen=True)
class Rows:
    """Design rows in the form of `linalg.sparse_rows`, with their entries from `own` on in X.

    X follows the `common` columns. `site` is each row's place in the request, `where` the same or
    their one place, and `group` each row's random piece among all sites'. `offset` includes the
    site's base. `chunk` has its factors in the model's coding. A row may stand for several
    `trials`.
    """

    site: Ints
    where: Ints
    group: Ints
    index: Ints
    value: Floats
    own: int
    common: int
    offset: Floats
    weights: Floats | None
    trials: Floats | None
    chunk: Chunk
    own_inverse: Floats | None

    @cached_property
    def leverage(self) -> Floats | None:
        """That in least squares on the site's own columns, where the likelihood needs it."""
        return None if self.own_inverse is None else self.own_forms(self.own_inverse)

    @property
    def entries(self) -> tuple[Ints, Floats]:
        return self.index, self.value

    def times(self, coefficients: Floats) -> Floats:
        """Each row times its site's coefficients (m, P)."""
        return dot_rows(coefficients, self.site, self.index, self.value)

    def at_site(self, values: Floats) -> Floats:
        """Each row's entry of an array by site, as one number if all rows are of one site."""
        return values[self.where]

    def own_forms(self, matrices: Floats) -> Floats:
        """Each row's x'Cx, for its site's symmetric C in (m, q, q)."""
        flat = matrices.reshape(len(matrices), -1)
        return quadratic(flat, *self._own_entries(matrices.shape[1]))

    def add_own_products(self, out: Floats, weights: Floats) -> None:
        """Add each row's weight * xx' to the lower triangle of its site's matrix in (m, q, q)."""
        add_outer(out.reshape(len(out), -1), *self._own_entries(out.shape[1]), weights)

    def _own_entries(self, size: int) -> tuple[Ints, Ints, Ints, Floats]:
        offsets = (np.arange(self.common + size) - self.common) * size - self.common
        return offsets, self.site, self.index[self.own :], self.value[self.own :]

    def weighted(self, values: Floats) -> Floats:
        """Each row's value times its sampling weight."""
        return values if self.weights is None else self.weights * values

    def counted(self, values: Floats) -> Floats:
        """Each row's value for one trial, times its trials and its sampling weight."""
        return self.weighted(values if self.trials is None else self.trials * values)

    def sparse(self, size: int) -> csr_array:
        starts = np.arange(len(self.site) + 1) * len(self.index)
        return csr_array(
            (self.value.T.ravel(), self.index.T.ravel(), starts), (len(self.site), size)
        )

    def dense(self, size: int, at: "Ints | slice" = slice(None)) -> Floats:
        """These rows as a matrix of `size` columns."""
        matrix = np.zeros((len(self.site[at]), size))
        np.put_along_axis(matrix, self.index[:, at].T, self.value[:, at].T, axis=1)
        return matrix


def outcome(model: Model, chunk: Chunk) -> Floats:
    """The response of a recoded chunk, for each trial. Of two labels, the second is the event."""
    label, trials = model.formula.response.label, _trials(model, chunk)
    if label in chunk.numbers:
        return chunk.numbers[label] if trials is None else chunk.numbers[label] / trials
    return chunk.factors[label].codes.astype(float)


def _trials(model: Model, chunk: Chunk) -> Floats | None:
    events, non_events = model.formula.response, model.formula.non_events
    if non_events is None or non_events.label not in chunk.numbers:
        return None
    return chunk.numbers[events.label] + chunk.numbers[non_events.label]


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
        cache=chunk.cache,
    )


def design_rows(
    request: ModelRequest, chunks: Iterable[Chunk], starts: Mapping[str, int] | None = None
) -> Iterator[Rows]:
    """The request's sites' rows, in blocks. `starts` counts each site's rows in earlier parts.

    Where the loss needs whole sites, each chunk must hold them, one after another, and is a block.
    """
    model, names = request.model, Directory(request.names)
    splitter = Splitter(request.names, model.pieces, model.options.seed, starts or {})
    for chunk in chunks:
        chunk = recode(model, names, chunk)
        if model.likelihood.whole_site:
            yield build_rows(model, request.setup, chunk, chunk.site.codes)
            continue
        order = _by_site(chunk.site.codes, len(request.names))
        for start in range(0, len(chunk), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            block = chunk.take(rows if order is None else order[rows])
            yield build_rows(model, request.setup, block, splitter.groups(block.site.codes))


def site_rows(request: ModelRequest, chunk: Chunk) -> Rows:
    """All rows of the one site that the request names, as one block."""
    chunk = recode(request.model, Directory(request.names), chunk)
    return build_rows(request.model, request.setup, chunk, chunk.site.codes)


def _by_site(site: Ints, sites: int) -> Ints | None:
    """An order that brings each site's rows together, if sums over such runs would repay it."""
    runs = len(site) // TILE
    if sites == 1 or sites > runs // 2 or np.count_nonzero(site[1:] != site[:-1]) < runs:
        return None
    return np.argsort(site.astype(np.min_scalar_type(sites)), kind="stable")


def build_rows(model: Model, setup: SiteSetup, chunk: Chunk, group: Ints) -> Rows:
    """The design rows of a recoded chunk."""
    design, site = model.design, chunk.site.codes
    # Files mostly hold a site's rows together, and then no lookup by row is needed.
    where = site[0] if len(site) and (site == site[0]).all() else site
    values = Values(
        numbers=chunk.numbers,
        codes={label: factor.codes for label, factor in chunk.factors.items()},
        means={label: setup.shifts[:, i][where] for i, label in enumerate(design.shifted)},
        selected=chunk.extra,
    )
    shape = (sum(term.slots for term in model.terms), len(chunk))
    index, value, slot = np.empty(shape, np.int32), np.empty(shape), 0
    for term, columns in zip(model.terms, design.columns, strict=True):
        slots = slice(slot, slot := slot + term.slots)
        term.fill(values, columns.start, index[slots], value[slots])
    own = sum(term.slots for term in model.terms if term.scope == "common")
    base = np.full(len(chunk), setup.base[where])
    offset = sum((chunk.numbers[v.label] for v in model.formula.offsets), base)
    weights = None if chunk.weights is None else chunk.weights / model.mean_weight
    trials = _trials(model, chunk)
    return Rows(
        site,
        where,
        group,
        index,
        value,
        own,
        design.common,
        offset,
        weights,
        trials,
        chunk,
        setup.own_inverse,
    )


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
