"""Whole sites, for work that needs all of a site's rows at once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from commoncurve.arrays import Floats, Ints
from commoncurve.data.chunk import Chunk, Factor, WholeSite
from commoncurve.data.numbers import AS_FACTOR, blank_codes, to_numbers
from commoncurve.data.part import TILE_CELLS, Part
from commoncurve.data.reading import read_chunks
from commoncurve.data.schema import Schema
from commoncurve.data.values import BadValueError, Column, Rule
from commoncurve.data.wide import BAND, BandedWide, Panel, Spool, as_slice

MEMORY_BUDGET = 400 << 20


def load_sites(
    parts: Sequence[Part],
    schema: Schema,
    names: Sequence[str] | None = None,
    budget: int = MEMORY_BUDGET,
) -> dict[str, WholeSite]:
    """Gather the kept rows of the named sites or, in sorted order, of all.

    A site with no kept row has an empty chunk. Each chunk's `dropped` is its site's own, so rows
    with no site are in none. Past `budget` bytes, sparse columns of files go to a temporary file.
    """
    number = {name: i for i, name in enumerate(dict.fromkeys(names or ()))}
    dropped: dict[str | None, dict[tuple[str | None, str], int]] = {}
    store = _Store(schema, budget)
    chunks: list[Chunk] = []
    for part in parts:
        if part.delayed is not None:
            part = part.bound(part.delayed.compute())
        first = len(chunks)
        for chunk in read_chunks(part, schema):
            if names is None:
                for name in chunk.site.labels:
                    number.setdefault(name, len(number))
            for key, count in chunk.dropped.items():
                counts = dropped.setdefault(key[0], {})
                counts[key] = counts.get(key, 0) + count
            recode = np.array([number.get(name, -1) for name in chunk.site.labels], np.int32)
            sites = recode[chunk.site.codes]
            chunks.append(replace(chunk, site=Factor(sites, [])).take(np.flatnonzero(sites >= 0)))
        if schema.sparse:
            rows = np.concatenate([chunk.rows for chunk in chunks[first:]])
            store.add(part, rows, np.concatenate([chunk.site.codes for chunk in chunks[first:]]))
    if not chunks:
        return {}

    everything = _joined(chunks)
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
        loaded[name] = WholeSite(name, chunk, store.wide(i, len(chunk)) if schema.sparse else None)
    return loaded


def read_wide_rows(part: Part, schema: Schema, columns: Sequence[str]) -> Iterator[Floats]:
    """Yield the columns for all of the part's rows, shape (rows, columns).

    Gaps are NaN, as are the columns that the part lacks.
    """
    names, places = _held(part, columns)
    most = max(1, TILE_CELLS // max(len(columns), 1))
    if not names:
        for count, _ in part.batches(schema.narrow[:1], most):
            yield np.full((count, len(columns)), np.nan)
        return
    for _, _, values in _tiles(part, schema, names, len(names)):
        for start in range(0, values.shape[1], most):
            some = values[:, start : start + most].T
            block = np.full((len(some), len(columns)), np.nan)
            block[:, as_slice(places)] = some
            yield block


def _held(part: Part, columns: Sequence[str]) -> tuple[list[str], Ints]:
    """The columns that a part has, and their places among `columns`."""
    names = part.stored(columns)
    found = set(names)
    return names, np.flatnonzero([name in found for name in columns])


def _own(factor: Factor) -> Factor:
    """Keep a site's own labels, at a cost that does not grow with those of other sites."""
    used, codes = np.unique(factor.codes, return_inverse=True)
    return Factor(codes.astype(np.int32), [factor.labels[i] for i in used], factor.declared)


def _joined(chunks: list[Chunk]) -> Chunk:
    weights = [chunk.weights for chunk in chunks if chunk.weights is not None]
    clusters = [chunk.cluster for chunk in chunks if chunk.cluster is not None]
    return Chunk(
        site=Factor(np.concatenate([chunk.site.codes for chunk in chunks]), []),
        numbers={
            key: np.concatenate([c.numbers[key] for c in chunks]) for key in chunks[0].numbers
        },
        factors={key: _one_coding([c.factors[key] for c in chunks]) for key in chunks[0].factors},
        rows=np.concatenate([chunk.rows for chunk in chunks]),
        weights=np.concatenate(weights) if weights else None,
        cluster=_one_coding(clusters) if clusters else None,
    )


def _one_coding(factors: list[Factor]) -> Factor:
    known: dict[str, int] = {}
    codes = []
    for factor in factors:
        recode = [known.setdefault(text, len(known)) for text in factor.labels]
        codes.append(np.array(recode, np.int32)[factor.codes])
    declared = all(factor.declared for factor in factors if factor.labels)
    return Factor(np.concatenate(codes), list(known), declared and bool(known))


class _Store:
    """Deals the tiles of each part out to the sites, which are known by number."""

    def __init__(self, schema: Schema, budget: int) -> None:
        self._schema, self._columns, self._room = schema, schema.sparse, budget
        self._spool = Spool()
        self._panels: dict[int, list[Panel]] = {}

    def add(self, part: Part, rows: Ints, sites: Ints) -> None:
        """Keep the given rows of a part, which ascend and belong to `sites`."""
        if not len(rows):
            return
        names, places = _held(part, self._columns)
        for site, count in zip(*np.unique(sites, return_counts=True), strict=True):
            panels = self._panels.setdefault(int(site), [])
            row = panels[-1].rows.stop if panels else 0
            bands = range(0, len(names), BAND)
            panels.append(Panel(places, slice(row, row + int(count)), [[] for _ in bands]))
        plans: dict[tuple[int, int], tuple[slice | Ints, list[tuple[int, int, int]]]] = {}
        for start, first, values in _tiles(part, self._schema, names, BAND):
            span = start, start + values.shape[1]
            if span not in plans:
                low, high = np.searchsorted(rows, span)
                plans[span] = _plan(rows[low:high] - start, sites[low:high])
            index, runs = plans[span]
            if not runs:
                continue
            if isinstance(index, slice):
                values = values[:, index]
                if not part.reader.in_memory or values.strides[1] != values.itemsize:
                    values = np.ascontiguousarray(values)
            else:
                values = values.take(index, axis=1)
            spill = not part.reader.in_memory and values.nbytes > self._room
            if not (spill or part.reader.in_memory):
                self._room -= values.nbytes
            for site, left, right in runs:
                piece = values[:, left:right]
                pieces = self._panels[site][-1].bands[first // BAND]
                pieces.append(self._spool.write(piece) if spill else piece)

    def wide(self, site: int, rows: int) -> BandedWide:
        return BandedWide(self._panels.pop(site, []), len(self._columns), rows)


def _plan(rows: Ints, sites: Ints) -> tuple["slice | Ints", list[tuple[int, int, int]]]:
    """Return the index that groups rows by site, and each site's (number, start, stop) in it."""
    order = np.argsort(sites, kind="stable")
    found, starts = np.unique(sites[order], return_index=True)
    spans = pairwise([*starts.tolist(), len(rows)])
    runs = [(site, *span) for site, span in zip(found.tolist(), spans, strict=True)]
    return as_slice(rows[order]), runs


def _tiles(
    part: Part, schema: Schema, names: Sequence[str], band: int
) -> Iterator[tuple[int, int, NDArray[Any]]]:
    """Yield (first row, first column, checked values of shape (columns, rows))."""
    if not part.reader.header.names:
        return
    table = part.table
    for start, first, stored in part.reader.tiles(part.positions(names), band):
        some = names[first : first + len(stored)]
        rules = [schema.rule_for(name, table) for name in some]
        if not isinstance(stored, np.ndarray):
            values = _stack(part, some, start, stored, rules)
        elif rules.count(rules[0]) == len(rules):
            values = blank_codes(stored, rules[0])
        else:
            values = np.stack(list(map(blank_codes, stored, rules)))
        if values.dtype.kind == "f" and np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values.T))[0].tolist()
            raise part.fault(
                f"Column {names[first + column]!r}", start + row, "holds an infinite value"
            )
        if values.size:
            yield start, first, values


def _stack(
    part: Part, names: Sequence[str], start: int, columns: list[Column], rules: list[Rule]
) -> NDArray[Any]:
    kind, rows = columns[0].values.type, len(columns[0].values)
    style = columns[0].style
    alike = all(column.values.type == kind for column in columns) and rules.count(rules[0]) == len(
        rules
    )
    if alike and (style.untyped or pa.types.is_primitive(kind)):
        joined = Column(pa.concat_arrays([column.values for column in columns]), style)
        try:
            values = to_numbers(joined, rules[0]).reshape(len(columns), rows)
            return _narrowed(values) if style.untyped else values
        except BadValueError:
            pass  # One column at a time finds the fault, or reads booleans beside numbers.
    arrays = []
    for name, column, rule in zip(names, columns, rules, strict=True):
        try:
            arrays.append(to_numbers(column, rule))
        except BadValueError as error:
            error.advice = error.advice.replace(AS_FACTOR, "sparse= takes only numbers.")
            raise part.bad_value(name, start, error) from None
    return np.stack(arrays)


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """Store numbers that were read from text in the smallest type that holds them exactly."""
    for dtype in (np.int8, np.float32):
        with np.errstate(invalid="ignore", over="ignore"):
            narrow = values.astype(dtype)
        if np.array_equal(narrow, values, equal_nan=dtype is np.float32):
            return narrow
    return values
