"""An order of a chunk's rows in which sums over them are quick.

Each site's rows come together. Where many have the same predictors, as whole numbers and factors
often do, those come together too, and their design row is then built only once. Failing that,
a large cluster's rows come together, or else those that have the same level of every factor.
"""

from math import prod

import numpy as np
import pandas as pd

from commoncurve.data.chunk import Chunk
from commoncurve.linalg.arrays import Ints
from commoncurve.linalg.groups import gathered_places
from commoncurve.linalg.sparse_rows import LONG_RUN, MANY_MOVING
from commoncurve.model.design import Model
from commoncurve.model.terms.thresholds import ThresholdTerm

# Repeats are sought in a chunk of several times this many rows, if the first so many show some.
SAMPLE = 2048
# A column with no two alike among this many is continuous.
GLANCE = 128
# They are used if a distinct row has this many on average.
MIN_REPEATS = 3
# Sites are gathered if their runs are shorter than this on average.
SHORT_RUN = 64
_ODD = np.uint64(0x9E3779B97F4A7C15)


def arranged(model: Model, chunk: Chunk) -> tuple[Chunk, bool]:
    """The rows in that order, and whether repeats lie together. The chunk keeps the order."""
    if (key := (arranged, model.extra)) not in chunk.cache:
        places = _by_repeats(model, chunk)
        chunk.cache[key] = (_by_cells(model, chunk), False) if places is None else (places, True)
    places, repeated = chunk.cache[key]
    return chunk if places is None else chunk.moved(places), repeated


def repeat_edges(model: Model, chunk: Chunk) -> Ints:
    """Where each run of rows with one site and equal predictors begins, and then the end."""
    begins = np.zeros(len(chunk) + 1, bool)
    begins[[0, -1]] = True
    for column in _columns(model, chunk):
        begins[1:-1] |= column[1:] != column[:-1]
    return begins.nonzero()[0]


def _by_cells(model: Model, chunk: Chunk) -> Ints | None:
    """By site, and by cluster or by levels within that if it gives long runs."""
    order, steady = model.design.slots.order
    within = [*chunk.factors.values()] * (len(order) - steady >= MANY_MOVING)
    within = [chunk.cluster] if chunk.cluster else within
    sizes = [len(factor.labels) for factor in within]
    if not within or model.pieces > 1 or prod(sizes) * LONG_RUN > len(chunk):
        return _by_site(chunk)
    factors = [chunk.site, *within]
    cell = np.ravel_multi_index([f.codes for f in factors], [len(chunk.site.labels), *sizes])
    if cell.max() >= len(chunk) or np.count_nonzero(np.bincount(cell)) * LONG_RUN > len(chunk):
        return _by_site(chunk)
    return gathered_places(cell) if (cell[1:] < cell[:-1]).any() else None


def _by_site(chunk: Chunk) -> Ints | None:
    codes, sites = chunk.site.codes, len(chunk.site.labels)
    runs = np.count_nonzero(codes[1:] != codes[:-1])
    return gathered_places(codes) if runs > max(2 * sites, len(codes) // SHORT_RUN) else None


def _by_repeats(model: Model, chunk: Chunk) -> Ints | None:
    """Rows that are dealt to clusters or to pieces, or have chosen columns, are not alike."""
    if len(chunk) < 4 * SAMPLE or model.options.cluster or model.pieces > 1 or model.extra:
        return None
    if model.groups or model.formula.lags or model.design.blocks(ThresholdTerm):
        return None
    if any(len(set(column[:GLANCE].tolist())) == GLANCE for column in _columns(model, chunk)):
        return None
    if len(pd.unique(_hashes(model, chunk.take(slice(SAMPLE))))) > 0.97 * SAMPLE:
        return None
    kinds, distinct = pd.factorize(_hashes(model, chunk), size_hint=len(chunk) // MIN_REPEATS)
    if MIN_REPEATS * len(distinct) > len(chunk):
        return None
    sites = np.empty(len(distinct), chunk.site.codes.dtype)
    sites[kinds] = chunk.site.codes
    return gathered_places(gathered_places(sites).take(kinds))


def _hashes(model: Model, chunk: Chunk) -> Ints:
    """A collision costs only time, since runs are found from the values themselves."""
    found = np.zeros(len(chunk), np.uint64)
    for column in _columns(model, chunk):
        if column.dtype.kind == "f":  # A round number differs from others only in its first bytes.
            column = column.byteswap().view(np.int64)
        found.view(np.int64)[:] += column
        found *= _ODD
    return found.view(np.int64)


def _columns(model: Model, chunk: Chunk) -> list[np.ndarray]:
    variables = [v for term in model.formula.terms for v in term.variables]
    variables += [v for smooth in model.formula.smoothed for v in (smooth.variable, smooth.by) if v]
    labels = dict.fromkeys(variable.label for variable in variables)
    numbers = [chunk.numbers[label] for label in labels if label in chunk.numbers]
    codes = [chunk.factors[label].codes for label in labels if label in chunk.factors]
    return [chunk.site.codes, *numbers, *codes]
