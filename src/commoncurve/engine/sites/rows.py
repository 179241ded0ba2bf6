"""Chunks as sparse design rows."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol
from zlib import crc32

import numpy as np
from scipy.sparse import csr_array

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.engine.messages.rounds import Blur, ModelRequest, SiteSetup
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.arrangement import arranged, repeat_edges
from commoncurve.errors import CommonCurveError, nearest
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import Groups
from commoncurve.linalg.sparse_rows import Slots, SparseRows, aligned
from commoncurve.model.derived import Cut, Scale
from commoncurve.model.design import Model
from commoncurve.model.formula.syntax import GROUPING
from commoncurve.model.terms.base import Values

# A block of rows has about this many numbers, counting so many arrays beside its slots. Fewer rows
# would stay in a nearer cache, but lose more than that to Python's calls.
BLOCK_NUMBERS, WORKING_ARRAYS = 1 << 20, 21


@dataclass(frozen=True)
class Rows:
    """Design rows grouped by site, with their slots from `own` on in X.

    X follows the `common` columns. `site` is each row's place in the request, and `group` its
    random piece among all sites'. `offset` includes the
    site's base. `chunk` has its factors in the model's coding. A row may stand for several
    `trials`.
    """

    design: SparseRows
    sites: Groups
    group: Ints
    own: int
    common: int
    offset: Floats
    weights: Floats | None
    trials: Floats | None
    chunk: Chunk
    blur: Blur | None

    @property
    def site(self) -> Ints:
        return self.sites.codes

    @property
    def index(self) -> Ints:
        assert self.design.repeats is None
        return self.design.index

    @property
    def value(self) -> Floats:
        assert self.design.repeats is None
        return self.design.value

    @cached_property
    def by_piece(self) -> SparseRows:
        return self.by(self.group, self.design)

    @property
    def pieces(self) -> Groups:
        return self.sites if self.group is self.site else self.by_piece.groups

    @cached_property
    def own_design(self) -> SparseRows:
        """X alone, with its columns numbered as in the whole design."""
        return self.design.part(slice(self.own, None))

    def slot(self, slot: int, first: int) -> SparseRows:
        """One slot alone, with its columns counted from `first`."""
        return self.design.part(slice(slot, slot + 1), first)

    def by(self, group: Ints, design: SparseRows) -> SparseRows:
        """The `design`, which is grouped by site, in these groups."""
        return design if group is self.site else design.by(group)

    def times(self, coefficients: Floats) -> Floats:
        """Each row times its site's coefficients (m, P)."""
        return self.design.times(coefficients)

    def at_site(self, values: Floats) -> Floats:
        """Each row's entry of an array by site, as one number if all rows are of one site."""
        return _at_site(self.sites, values)

    def own_forms(self, matrices: Floats) -> Floats:
        """Each row's x'Cx, for its site's symmetric C in (m, q, q)."""
        flat = matrices.reshape(len(matrices), -1)
        return self.own_design.forms(flat, self._own_offsets(matrices.shape[1]))

    def add_own_products(self, out: Floats, weights: Floats) -> None:
        """Add each row's weight * xx' to the lower triangle of its site's matrix in (m, q, q)."""
        flat = out.reshape(len(out), -1)
        self.own_design.add_outer(flat, self._own_offsets(out.shape[1]), weights)

    def _own_offsets(self, size: int) -> Ints:
        return (np.arange(self.common + size) - self.common) * size - self.common

    def weighted(self, values: Floats) -> Floats:
        """Each row's value times its sampling weight."""
        return values if self.weights is None else self.weights * values

    def counted(self, values: Floats) -> Floats:
        """Each row's value for one trial, times its trials and its sampling weight."""
        return self.weighted(values if self.trials is None else self.trials * values)

    def with_design(self, matrix: Floats) -> "Rows":
        """The same rows with another design, which is dense, (rows, P)."""
        count, size = matrix.shape
        index = np.repeat(np.arange(size, dtype=np.int32)[:, None], count, axis=1)
        design = SparseRows(self.sites, index, matrix.T.copy(), Slots(0, (True,) * size))
        return replace(self, design=design, own=self.common)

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


class Stretch(Protocol):
    """Rows whose design is never built whole, since their family sums them in compiled sweeps."""

    @property
    def sites(self) -> Groups: ...

    def slot(self, slot: int, first: int) -> SparseRows: ...

    def add_products(self, gram: Floats, gradient: Floats, loss: Floats) -> None: ...

    def add_residuals(self, estimate: Any, sums: Any) -> None: ...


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
    """Give sites their place among `names` and factors the model's levels. Drop other sites.

    A group that the model has not seen gets the code -1.
    """
    places = names.places(chunk.site.labels)
    site = Groups(chunk.site.codes).spread(places)
    if (places < 0).any() and (site < 0).any():
        kept = np.flatnonzero(site >= 0)
        chunk, site = chunk.take(kept), site[kept]
    factors = {}
    for label, factor in chunk.factors.items():
        levels = model.levels[label]
        codes, known = factor.codes, Directory(levels).places(factor.labels).astype(np.int32)
        if codes.dtype != np.int32 or (known != np.arange(len(known))).any():
            codes = known.take(codes)
        if len(codes) and codes.min() < 0 and not label.startswith(GROUPING):
            level = factor.labels[factor.codes[codes.argmin()]]
            raise CommonCurveError(
                f"{label!r} has the level {level!r}, which the model has not seen."
                + nearest(level, levels)
            )
        factors[label] = Factor(codes, levels)
    recoded = Chunk(
        site=Factor(site, []),
        numbers=chunk.numbers,
        factors=factors,
        rows=chunk.rows,
        weights=chunk.weights,
        cluster=chunk.cluster,
        extra=chunk.extra,
        imputation=chunk.imputation,
        histories=chunk.histories,
        cache=chunk.cache.setdefault(recode, {}),
    )
    return with_derived(model, recoded, model.derived.keys() & chunk.numbers.keys())


def with_derived(model: Model, chunk: Chunk, labels: Collection[str]) -> Chunk:
    """Cut or scale these variables, which the chunk holds as they were read."""
    if not labels:
        return chunk
    numbers, factors = dict(chunk.numbers), dict(chunk.factors)
    for label in labels:
        if isinstance(rule := model.derived[label], Cut):
            factors[label] = Factor(rule.codes(numbers.pop(label)), model.levels[label])
        elif isinstance(rule, Scale):
            numbers[label] = (numbers[label] - rule.mean) / rule.sd
    return replace(chunk, numbers=numbers, factors=factors)


def design_rows(
    request: ModelRequest,
    chunks: Iterable[Chunk],
    starts: Mapping[str, int] | None = None,
    keep: bool = False,
) -> Iterator[Rows | Stretch]:
    """The request's sites' rows, in blocks. `starts` counts each site's rows in earlier parts.

    Where the loss needs whole sites, each chunk must hold them, one after another, and is a block.
    With `keep`, a chunk keeps its blocks for later requests with the same columns. Without, one
    that the family can sweep comes whole.
    """
    model, setup, names = request.model, request.setup, Directory(request.names)
    splitter = Splitter(request.names, model.pieces, model.options.seed, starts or {})

    def blocks(chunk: Chunk) -> Iterator[Rows | Stretch]:
        """One chunk's rows: whole, or arranged and cut into blocks."""
        if model.design.dense:
            chunk = recode(model, names, chunk)
            yield build_rows(model, setup, chunk, chunk.site.codes)
            return
        chunk, repeated = arranged(model, chunk)
        chunk = recode(model, names, chunk)
        stretch = None if keep or repeated else model.family.stretch(model, setup, chunk)
        if stretch is not None:
            yield stretch
            return
        for start in range(0, len(chunk), size := block_rows(model)):
            block = chunk.take(slice(start, start + size))
            yield build_rows(model, setup, block, splitter.groups(block.site.codes), repeated)

    for chunk in chunks:
        if chunk.imputation and not len(names.known(chunk.site.labels)):
            continue
        if not keep or model.pieces > 1:
            yield from blocks(chunk)
            continue
        last, kept = chunk.cache.get(Rows, (None, []))
        if not (last and _same_columns(last, request)):
            asked = ModelRequest(names=request.names, model=model, setup=setup)
            chunk.cache[Rows] = asked, (kept := list(blocks(chunk)))
        yield from (replace(rows, blur=setup.blur) for rows in kept)


def _same_columns(one: ModelRequest, other: ModelRequest) -> bool:
    return (
        one.model.terms is other.model.terms
        and one.names == other.names
        and np.array_equal(one.setup.shifts, other.setup.shifts)
        and np.array_equal(one.setup.base, other.setup.base)
    )


def block_rows(model: Model) -> int:
    """An odd number of cache lines, or the slots would compete for the same ones."""
    cells = model.design.size // 4 if model.options.cluster else 0  # Each row may be a cluster.
    return BLOCK_NUMBERS // (model.design.slots.count + WORKING_ARRAYS + cells) // 16 * 16 + 8


def site_rows(request: ModelRequest, chunk: Chunk) -> Rows:
    """All rows of the one site that the request names, as one block."""
    chunk = recode(request.model, Directory(request.names), chunk)
    return build_rows(request.model, request.setup, chunk, chunk.site.codes)


def _at_site(sites: Groups, values: Floats) -> Floats:
    return values[sites.heads[0]] if len(sites.heads) == 1 else sites.spread(values)


def build_rows(
    model: Model, setup: SiteSetup, chunk: Chunk, group: Ints, repeated: bool = False
) -> Rows:
    """The design rows of a recoded chunk. If many are `repeated` in runs, each is built once."""
    sites = Groups(chunk.site.codes.astype(np.int64, copy=False))
    if labels := model.design.averaged:
        means = dict(zip(labels, map(sites.spread, setup.shifts.T[-len(labels) :]), strict=True))
        chunk = replace(chunk, numbers=chunk.numbers | means)
    if repeated:
        distinct = chunk.take((edges := repeat_edges(model, chunk))[:-1])
        design = _design(model, setup, distinct, Groups(distinct.site.codes), np.diff(edges))
    else:
        design = _design(model, setup, chunk, sites, None)
    offsets = [chunk.numbers[variable.label] for variable in model.formula.offsets]
    fitted = (term for term in model.groups if term.effects is not None)
    offsets += [term.offset(values_of(chunk), sites.codes) for term in fitted]
    return Rows(
        design=design,
        sites=sites,
        group=sites.codes if group is chunk.site.codes else group,
        own=model.design.common_slots,
        common=model.design.common,
        offset=sum(offsets, sites.spread(setup.base)),
        weights=None if chunk.weights is None else chunk.weights / model.mean_weight,
        trials=_trials(model, chunk),
        chunk=chunk,
        blur=setup.blur,
    )


def values_of(chunk: Chunk) -> Values:
    """A recoded chunk's variables, with none centred."""
    codes = {label: factor.codes for label, factor in chunk.factors.items()}
    return Values(chunk.numbers, codes, {}, chunk.extra, chunk.histories)


def _design(
    model: Model, setup: SiteSetup, chunk: Chunk, sites: Groups, repeats: Ints | None
) -> SparseRows:
    """Have each term fill its slots."""
    design = model.design
    means = {label: _at_site(sites, setup.shifts[:, i]) for i, label in enumerate(design.shifted)}
    values = replace(values_of(chunk), means=means)
    shape = (design.slots.count, len(chunk))
    index, value, slot = np.empty(shape, np.int32), aligned(shape), 0
    for term, columns in zip(model.terms, design.columns, strict=True):
        slots = slice(slot, slot := slot + term.slots)
        term.fill(values, columns.start, index[slots], value[slots])
    return SparseRows(sites, index, value, design.slots, repeats).in_runs()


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
        """Each row's piece among all sites', for the rows that come next."""
        if self._pieces == 1:
            return site
        order = np.argsort(site, kind="stable")
        counts = np.bincount(site, minlength=len(self._seen))
        positions = np.empty_like(site)
        positions[order] = np.arange(len(site)) - (np.cumsum(counts) - counts)[site[order]]
        positions += self._seen[site]
        self._seen += counts
        return site * self._pieces + deal(positions, self._pieces, self._keys[site])
