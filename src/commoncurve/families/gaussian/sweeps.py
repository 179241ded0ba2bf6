"""Least squares on long runs of a site's rows, with each round in one compiled sweep.

`products` and `residuals` take a block through many array operations, as any likelihood needs. In
least squares with one curve, that costs twice what the arithmetic does. These give the same sums
from the same kernels, reading numeric columns in place.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from commoncurve.data.chunk import Chunk
from commoncurve.engine.messages.rounds import SiteSetup
from commoncurve.engine.sites.residuals import ResidualSums
from commoncurve.engine.variance import variance_of
from commoncurve.engine.variance.independent import ModelBased, Robust
from commoncurve.engine.variance.rows import RowVariances
from commoncurve.families.gaussian.sweep_kernels import (
    Fit,
    Source,
    Tile,
    sweep_products,
    sweep_residuals,
)
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import TILE, Groups
from commoncurve.linalg.jit import is_compiled
from commoncurve.linalg.sparse_rows import Slots, SparseRows, aligned
from commoncurve.model.design import Model
from commoncurve.model.terms import LinearTerm
from commoncurve.model.terms.base import Values

# Every model passes this many columns, so that the sweeps are compiled only once.
MOST_TERMS = 24
# A shorter chunk gains nothing.
MIN_ROWS = 8192
# Over passes through this many rows, the sweeps would save the 5 s that they take to compile.
REPAYING_ROWS = 100_000_000


class Demand:
    """Counts the rows that this process could have swept. It compiles once that would have paid."""

    rows = 0

    @classmethod
    def meets(cls, rows: int) -> bool:
        if not cls.rows and is_compiled(sweep_residuals):
            cls.rows = REPAYING_ROWS
        cls.rows += rows
        return cls.rows >= REPAYING_ROWS


def can_sweep(model: Model, chunk: Chunk) -> bool:
    """Whether the rows are many and unweighted, with one cubic curve and linear terms."""
    options, others = model.options, model.terms[1:]
    if options.weights or model.pieces > 1 or model.design.averaged or len(chunk) < MIN_ROWS:
        return False
    return (
        type(variance_of(options)) in (Robust, ModelBased)  # Their formulas are compiled.
        and model.design.slots.banded == 4
        and len(model.smooth_terms) == 1
        and not (model.smooth_terms[0].by or model.smooth_terms[0].spline.periodic)
        and len(others) <= MOST_TERMS
        and all(type(term) is LinearTerm for term in others)
        and Demand.meets(len(chunk))
    )


@dataclass(frozen=True)
class Sweep:
    """The rows of a recoded chunk, whose design is never built whole."""

    model: Model
    setup: SiteSetup
    chunk: Chunk

    @cached_property
    def sites(self) -> Groups:
        return Groups(self.chunk.site.codes)

    def add_products(self, gram: Floats, gradient: Floats, loss: Floats) -> None:
        sweep_products(gram, gradient, loss, *self._arrays())

    def add_residuals(self, estimate: RowVariances, sums: ResidualSums) -> None:
        """Add what `ResidualSums.add` would, for the same rows as blocks."""
        request, model, y, first = estimate.request, self.model, self.adjusted, sums.influences[0]
        bins, slots = model.smooth_terms[0].bin_edges, model.design.common_slots
        by_site = request.sites.dispersion.copy(), request.sites.degrees.copy()
        share = estimate.variance.model_share
        fit = Fit(estimate.step, estimate.hat, *by_site, share, (bins.ends, bins.lookup))
        maps = tuple((e.maps.flat, e.sizes, slots * (e.first > 0)) for e in sums.influences)
        powers = first.numerators, first.denominators, first.cubes
        arrays = sums.meat, sums.bins, sums.variance, sums.excess, sums.exact
        gaps, outcome = y - model.level, float(self.outcome.sum())
        totals = {
            "deviance": sweep_residuals(arrays, powers, maps, fit, *self._arrays()),
            "trials": len(y),
            "outcome": outcome,
            "level_deviance": float(gaps @ gaps),
            "level_mean": outcome - float(gaps.sum()),
        }
        sums.totals.update(totals)
        sums.count_levels(self, self.outcome)

    @property
    def outcome(self) -> Floats:
        return self.chunk.numbers[self.model.formula.response.label]

    @cached_property
    def adjusted(self) -> Floats:
        """The outcome less the offsets."""
        offsets = [self.chunk.numbers[variable.label] for variable in self.model.formula.offsets]
        return self.outcome - np.sum(offsets, axis=0) if offsets else self.outcome

    def slot(self, slot: int, first: int = 0) -> SparseRows:
        """One linear term's slot alone, with its columns counted from `first`."""
        (term, columns), design = self.model.design.linear_terms[slot - 4], self.model.design
        centred = term.numerics if term.centred else []
        means = {
            v: self.sites.spread(self.setup.shifts[:, design.shifted.index(v)]) for v in centred
        }
        codes = {label: factor.codes for label, factor in self.chunk.factors.items()}
        index, value = np.empty((1, len(self.chunk)), np.int32), np.empty((1, len(self.chunk)))
        term.fill(
            Values(self.chunk.numbers, codes, means, None), columns.start - first, index, value
        )
        return SparseRows(self.sites, index, value, Slots(0, (term.steady,)))

    def _arrays(self) -> tuple[Tile, Source]:
        """An empty tile, and the rows as the kernels read them. Plain numbers are not copied."""
        design, curve, count = self.model.design, self.model.smooth_terms[0], len(self.setup.base)
        columns: list[Floats] = [np.zeros(0)] * MOST_TERMS
        indices: list[Ints] = [np.zeros(0, np.int32)] * MOST_TERMS
        shifts = np.zeros((count, len(design.linear_terms)))
        for c, (term, _) in enumerate(design.linear_terms):
            if term.kind == "numbers" and len(term.numerics) == 1:
                columns[c] = self.chunk.numbers[term.numerics[0]]
                if term.centred:
                    shifts[:, c] = self.setup.shifts[:, design.shifted.index(term.numerics[0])]
            elif term.variables:
                filled = self.slot(4 + c)
                columns[c], indices[c] = filled.value[0], filled.index[0]
        source = Source(
            tiles=self.sites.tiles,
            site=self.sites.codes,
            y=_read_only(self.adjusted),
            base=self.setup.base.copy(),
            w=_read_only(self.chunk.numbers[curve.label]),
            span=(float(curve.spline.low), float(curve.spline.high - curve.spline.low)),
            lookup=(curve.spline.ends, curve.spline.lookup),
            spline=curve.spline.tables,
            columns=tuple(map(_read_only, columns)),
            indices=tuple(indices),
            shifts=shifts,
        )
        return _empty_tile(self.model), source


def _empty_tile(model: Model) -> Tile:
    """It holds already what is the same in every row: the steady columns, and an intercept's 1."""
    design, width = model.design, TILE + 8
    starts = np.array([0] * 4 + [columns.start for _, columns in design.linear_terms], np.int32)
    value, numbers = aligned((len(starts), width)), aligned((6, width))
    value[:] = numbers[:] = 1.0
    return Tile(
        np.zeros(2, np.uint64),
        np.zeros(1, np.int64),
        starts[:, None].repeat(width, axis=1),
        value,
        *design.slots.order,
        design.layout.offsets,
        design.layout.offsets[starts[design.slots.last_moving + 1 :]],
        numbers,
        np.zeros((2, width), np.int32),
    )


def _read_only(values: Floats) -> Floats:
    """Numba would compile anew for each mix of columns that can and cannot be written."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view
