"""Find the coefficients that separate a site's events from its other rows.

Their likelihood has no maximum, so any finite value would be an artefact of the fitting.
"""

from math import prod

import numpy as np

from commoncurve.arrays import Floats, Ints
from commoncurve.linalg.sparse_rows import dot_rows
from commoncurve.model.design import INTERCEPT, Block, Model
from commoncurve.sites.rows import Rows


def _own_blocks(model: Model) -> tuple[list[Block], list[Block]]:
    """A site's terms that are made of factors alone, and those of numbers alone."""
    own = [block for block in model.design.blocks if block.start >= model.design.common]
    return (
        [block for block in own if block.factors and not block.numerics],
        [block for block in own if block.numerics and not block.factors],
    )


def _shape(model: Model, block: Block) -> list[int]:
    return [len(model.levels[factor]) for factor in block.factors]


class Classes:
    """Gathers the `cells` and `extremes` of `SiteErrors`."""

    def __init__(self, model: Model, sites: int) -> None:
        self._model = model
        self._factors, self._numerics = _own_blocks(model)
        self.cells = np.zeros((sites, 2, sum(prod(_shape(model, b)) for b in self._factors)))
        self.extremes = np.full((sites, 2, 2, len(self._numerics) + 1), np.nan)

    def add(self, rows: Rows, y: Floats, coefficients: Floats) -> None:
        group, start = 2 * rows.site + (y > 0), 0
        for block in self._factors:
            shape = _shape(self._model, block)
            cell = np.ravel_multi_index([rows.chunk.factors[f].codes for f in block.factors], shape)
            np.add.at(self.cells.ravel(), group * self.cells.shape[2] + start + cell, 1.0)
            start += prod(shape)
        columns = [prod(rows.chunk.numbers[v] for v in b.numerics) for b in self._numerics]
        own = dot_rows(coefficients, rows.site, rows.index[rows.own :], rows.value[rows.own :])
        for place, values in enumerate([*columns, own]):
            for side, sign in enumerate((1.0, -1.0)):
                largest = np.full(2 * len(self.cells), -np.inf)
                np.maximum.at(largest, group, sign * values)
                found = np.where(largest > -np.inf, largest, np.nan).reshape(-1, 2)
                known = self.extremes[:, :, side, place]
                np.fmax(known, found, out=known)


def separated(model: Model, cells: Floats, extremes: Floats) -> Ints:
    """Mark with 1 each named coefficient that would run to infinity."""
    design, binary = model.design, model.options.family == "binomial"
    flags = np.zeros((len(cells), len(design.names)), bool)
    place = {key: i for i, key in enumerate(key for block in design.blocks for key in block.keys)}
    intercept = [i for i, name in enumerate(design.names) if name == INTERCEPT]
    factors, numerics = _own_blocks(model)
    start = 0
    for block in factors:
        shape = _shape(model, block)
        others, events = cells[:, :, start : start + prod(shape)].swapaxes(0, 1)
        start += prod(shape)
        pure = ((events == 0) & (others > 0)) | (binary & (others == 0) & (events > 0))
        for cell in np.flatnonzero(pure.any(axis=0)):
            codes = np.unravel_index(cell, shape)
            # The indicator of a cell involves every column that agrees with it off the baselines.
            marks = {
                (factor, model.levels[factor][code])
                for factor, code in zip(block.factors, codes, strict=True)
                if code
            }
            fixed = {factor for factor, _ in marks}
            for (numeric, levels), i in place.items():
                rest = {factor for factor, _ in levels - marks}
                if not numeric and marks <= levels and rest <= set(block.factors) - fixed:
                    flags[:, i] |= pure[:, cell]
    high, low = extremes[:, :, 0], -extremes[:, :, 1]
    varies = np.fmax(high[:, 0], high[:, 1]) > np.fmin(low[:, 0], low[:, 1])
    above, below = high[:, 0] <= low[:, 1], high[:, 1] <= low[:, 0]
    apart = varies & (above | below) & (binary | (high[:, 1] == low[:, 1]))
    # The intercept stays finite only if the rows that still count have the term at zero.
    at_zero = np.where(
        above, (high[:, 0] == 0) & (low[:, 1] == 0), (high[:, 1] == 0) & (low[:, 0] == 0)
    )
    for column, block in enumerate(numerics):
        flags[:, block.start - design.linear] |= apart[:, column]
        flags[:, intercept] |= (apart & ~at_zero)[:, [column]]
    complete = binary & (high[:, 0, -1] < low[:, 1, -1])
    flags[complete] = True
    flags[:, : design.shared] = False
    return flags.astype(np.int64)
