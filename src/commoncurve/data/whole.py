"""Whole sites, for work that needs all of a site's rows at once."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from commoncurve.data.chunk import Chunk, Factor, WholeSite
from commoncurve.data.part import TILE_CELLS, Match, Part
from commoncurve.data.reading import read_chunks
from commoncurve.data.schema import Schema
from commoncurve.data.wide.panels import BandedWide, as_slice
from commoncurve.data.wide.store import Store
from commoncurve.data.wide.tiles import checked_tiles, held_columns
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints

MEMORY_BUDGET = 400 << 20
# Small sites are joined to about this many rows, whose dense columns still fit in cache.
JOINED_ROWS = 32_000


def load_sites(
    parts: Sequence[Part],
    schema: Schema,
    names: Sequence[str] | None = None,
    budget: int = MEMORY_BUDGET,
    watch: Callable[[], None] = lambda: None,
) -> dict[str, WholeSite]:
    """Gather the kept rows of the named sites or, in sorted order, of all.

    A site with no kept row has an empty chunk. Each chunk's `dropped` is its site's own, so rows
    with no site are in none. Past `budget` bytes, sparse columns of files go to a temporary file.
    `watch` is called often, and raises to stop the work.
    """
    number = {name: i for i, name in enumerate(dict.fromkeys(names or ()))}
    dropped: dict[str | None, dict[tuple[str | None, str], int]] = {}
    store, seen = Store(schema, schema.sparse, budget, watch), Counter[int]()
    linked: dict[Part, list[tuple[Ints, Ints, Ints]]] = {}
    chunks: list[Chunk] = []
    for part in parts:
        if part.delayed is not None:
            part = part.bound(part.delayed.compute())
        first = len(chunks)
        for chunk in read_chunks(part, schema):
            watch()
            if names is None:
                for name in chunk.site.labels:
                    number.setdefault(name, len(number))
            for key, count in chunk.dropped.items():
                counts = dropped.setdefault(key[0], {})
                counts[key] = counts.get(key, 0) + count
            recode = np.array([number.get(name, -1) for name in chunk.site.labels], np.int32)
            sites = recode[chunk.site.codes]
            chunks.append(replace(chunk, site=Factor(sites, [])).take(np.flatnonzero(sites >= 0)))
        if not schema.sparse:
            continue
        rows = np.concatenate([chunk.rows for chunk in chunks[first:]])
        sites = np.concatenate([chunk.site.codes for chunk in chunks[first:]])
        places = _places(sites, seen)
        if part.match is None:
            store.add(part, rows, sites, places)
        for link in part.match.links if part.match and len(rows) else ():
            at = np.searchsorted(rows, link.rows)
            kept = rows.take(at, mode="clip") == link.rows
            wanted = link.found[kept], sites[at[kept]], places[at[kept]]
            linked.setdefault(link.table, []).append(wanted)
    for table, asked in linked.items():
        store.add(table, *map(np.concatenate, zip(*asked, strict=True)))
    if not chunks:
        return {}

    everything = joined(chunks)
    chunks.clear()
    order = np.argsort(everything.site.codes, kind="stable")
    bounds = np.searchsorted(everything.site.codes[order], np.arange(len(number) + 1))
    loaded = {}
    for name in sorted(number) if names is None else number:
        i = number[name]
        chunk = everything.take(order[bounds[i] : bounds[i + 1]])
        site = Factor(np.zeros(len(chunk), np.int32), [name])
        cluster = None if chunk.cluster is None else _own(chunk.cluster)
        chunk = replace(chunk, site=site, cluster=cluster, dropped=dropped.get(name, {}))
        panels, width = store.panels.pop(i, []), len(schema.sparse)
        wide = BandedWide(panels, width, len(chunk), watch) if width else None
        loaded[name] = WholeSite(name, chunk, wide)
    return loaded


def joined_sites(sites: Sequence[WholeSite], schema: Schema) -> list[Chunk]:
    """The sites' rows one after another, in chunks that split no site, and each site's by time.

    Work on many small sites then costs no more than on one large one. The first site keeps them.
    """
    key = (joined_sites, *(site.name for site in sites))
    if not isinstance(chunks := sites[0].cache.get(key), list):
        ends = np.cumsum([len(site.chunk) for site in sites]) // JOINED_ROWS
        cuts = pairwise([0, *(np.flatnonzero(np.diff(ends)) + 1).tolist(), len(sites)])
        chunks = sites[0].cache[key] = [_in_time(sites[slice(*cut)], schema) for cut in cuts]
    return chunks


def _in_time(sites: Sequence[WholeSite], schema: Schema) -> Chunk:
    """The sites one after another, each in order of any time that the response has."""
    stop = schema.formula and schema.formula.stop
    chunks, sizes = [site.chunk for site in sites], [len(site.chunk) for site in sites]
    orders = (np.argsort(c.numbers[stop.label]) if stop else np.arange(len(c)) for c in chunks)
    codes = np.repeat(np.arange(len(sites)), sizes)
    order = np.concatenate(list(orders)) + (np.cumsum(sizes) - sizes)[codes]
    site = Factor(codes, [site.name for site in sites])
    return replace(joined(chunks).take(order), site=site)


def read_wide_rows(part: Part, schema: Schema, columns: Sequence[str]) -> Iterator[Floats]:
    """Yield the columns for all of the part's rows, shape (rows, columns).

    Gaps are NaN, as are the columns that the part lacks.
    """
    most = max(1, TILE_CELLS // max(len(columns), 1))
    if part.match is not None:
        yield from _linked_rows(part.match, schema, columns, most)
        return
    names, places = held_columns(part, columns)
    if not names:
        for count, _ in part.batches(schema.narrow[:1], most):
            yield np.full((count, len(columns)), np.nan)
        return
    for _, _, values in checked_tiles(part, schema, names, len(names)):
        for start in range(0, values.shape[1], most):
            some = values[:, start : start + most].T
            block = np.full((len(some), len(columns)), np.nan)
            block[:, as_slice(places)] = some
            yield block


def require_sparse(part: Part, names: Iterable[str], rows: Ints) -> None:
    """Check that a table with any of these rows of the part has each of the sparse columns."""
    tables = [part]
    if part.match is not None:
        tables = [link.table for link in part.match.links if np.isin(link.rows, rows).any()]
    for name in names:
        if all(table.reader.header.find(name) is None for table in tables):
            try:
                tables[0].positions([name])
            except CommonCurveError as error:
                advice = " If it is held apart, pass that as sparse=." * (part.match is None)
                raise CommonCurveError(f"{error}{advice}") from None


def _linked_rows(
    match: Match, schema: Schema, columns: Sequence[str], most: int
) -> Iterator[Floats]:
    """Each run of `most` rows is stored as a site would be, so that a table is read only once."""
    store = Store(schema, columns, MEMORY_BUDGET)
    for link in match.links:
        store.add(link.table, link.found, *np.divmod(link.rows, most))
    for run, start in enumerate(range(0, match.count, most)):
        block = np.full((len(columns), min(most, match.count - start)), np.nan)
        for panel in store.panels.pop(run, []):
            panel.copy(np.arange(len(columns)), block, np.full(len(columns), np.nan))
        yield np.ascontiguousarray(block.T)


def _places(sites: Ints, seen: Counter[int]) -> Ints:
    """Each row's position at its site, after the rows `seen` there so far, which it adds to."""
    order = np.argsort(sites, kind="stable")
    numbers, starts, counts = np.unique(sites[order], return_index=True, return_counts=True)
    before = np.array([seen[site] for site in numbers.tolist()], np.int64)
    seen.update(dict(zip(numbers.tolist(), counts.tolist(), strict=True)))
    places = np.empty(len(sites), np.int64)
    places[order] = np.arange(len(sites)) + np.repeat(before - starts, counts)
    return places


def _own(factor: Factor) -> Factor:
    """Keep a site's own labels, at a cost that does not grow with those of other sites."""
    used, codes = np.unique(factor.codes, return_inverse=True)
    return Factor(codes.astype(np.int32), [factor.labels[i] for i in used], factor.declared)


def joined(chunks: list[Chunk]) -> Chunk:
    """One after another. Their sites must be in one coding."""
    weights = [chunk.weights for chunk in chunks if chunk.weights is not None]
    clusters = [chunk.cluster for chunk in chunks if chunk.cluster is not None]
    return Chunk(
        site=Factor(np.concatenate([chunk.site.codes for chunk in chunks]), []),
        numbers={
            key: np.concatenate([c.numbers[key] for c in chunks]) for key in chunks[0].numbers
        },
        factors={key: one_coding([c.factors[key] for c in chunks]) for key in chunks[0].factors},
        rows=np.concatenate([chunk.rows for chunk in chunks]),
        weights=np.concatenate(weights) if weights else None,
        cluster=one_coding(clusters) if clusters else None,
        histories={
            key: replace(first, latest=np.concatenate([c.histories[key].latest for c in chunks]))
            for key, first in chunks[0].histories.items()
        },
    )


def one_coding(factors: list[Factor]) -> Factor:
    """Their rows one after another, with each label once."""
    known: dict[str, int] = {}
    codes = []
    for factor in factors:
        recode = [known.setdefault(text, len(known)) for text in factor.labels]
        codes.append(np.array(recode, np.int32)[factor.codes])
    declared = all(factor.declared for factor in factors if factor.labels)
    return Factor(np.concatenate(codes), list(known), declared and bool(known))
