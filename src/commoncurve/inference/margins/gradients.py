"""The gradient of a sum over rows in one estimate's coefficients."""

from dataclasses import replace

import numpy as np
from scipy.sparse import sparray

from commoncurve.data.chunk import Chunk
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.sites.rows import Rows, build_rows
from commoncurve.errors import CommonCurveError
from commoncurve.inference.averages import Linearised
from commoncurve.inference.linear import RowErrors
from commoncurve.linalg.arrays import Bools, Floats


class Gradients:
    """Sums derivative * u over rows u, for each of `count` values.

    A row at a `doubtful` site may need a coefficient that is not determined. At an `idle` one, no
    coefficient matters.
    """

    def __init__(self, estimate: Estimate, count: int, idle: Bools) -> None:
        self.estimate, null = estimate, estimate.sites.null
        self._null = np.ascontiguousarray(null[:, :, null.any(axis=(0, 1))].transpose(2, 0, 1))
        self.doubtful = (np.asarray(null.any(axis=(1, 2))) & ~idle) | (estimate.groups is not None)
        self._common = np.zeros((count, 1, estimate.model.design.common))
        self._own = np.zeros((count, *estimate.sites.values.shape))
        self.levels = np.zeros((count, len(estimate.groups.null) if estimate.groups else 0))

    def rows(self, chunk: Chunk) -> Rows:
        return build_rows(self.estimate.model, self.estimate.setup, chunk, chunk.site.codes)

    def undetermined(self, rows: Rows) -> Bools:
        """`coefficients.undetermined`, for sparse rows of many sites."""
        if self.estimate.groups is not None:
            each = RowErrors(self.estimate, rows)
            for term, new in zip(self.estimate.model.groups, each.new, strict=True):
                if term.random and new.any():
                    raise CommonCurveError(
                        f"Margins are for the fit's own groups, and {new.sum():,} row(s) have a "
                        f"new level of {term.label!r}."
                    )
            return each.lost
        own = rows.design.part(slice(rows.own, None), rows.common)
        moves, sizes = np.zeros(len(rows.site), bool), replace(own, value=np.abs(own.value))
        for direction in self._null:
            moves |= np.abs(own.times(direction)) > 1e-6 * sizes.times(np.abs(direction))
        return moves

    def add(self, first: int, built: RowErrors, slopes: Floats) -> None:
        """`slopes` (T, rows) are those of the values from the `first` on."""
        rows = built.rows
        common = rows.design.part(slice(rows.own)).by(np.zeros(len(rows.site), np.int64))
        own = rows.design.part(slice(rows.own, None), rows.common)
        for g, each in enumerate(np.ascontiguousarray(slopes), first):
            common.add_to(self._common[g], each)
            own.add_to(self._own[g], each)
        if self.levels.size:
            self.levels[first : first + len(slopes)] += slopes @ built.levels.matrix

    def add_spread(self, first: int, built: RowErrors, slopes: Floats, weights: sparray) -> None:
        """As `add`, where the rows' slopes are `slopes` (T, N) @ `weights` (N, rows)."""
        rows = built.rows
        at, (_, sites, own) = slice(first, first + len(slopes)), self._own.shape
        design = rows.sparse(rows.common + sites * own).copy()
        design.indices += np.where(rows.index < rows.common, 0, own * rows.site).T.ravel()
        sums = slopes @ (weights @ design)
        self._common[at, 0] += sums[:, : rows.common]
        self._own[at] += sums[:, rows.common :].reshape(len(sums), sites, own)
        if self.levels.size:
            self.levels[at] += slopes @ (weights @ built.levels.matrix)

    def merge(self, other: "Gradients") -> None:
        self._common += other._common
        self._own += other._own
        self.levels += other.levels

    def of(self, means: Floats, weights: Floats) -> Linearised:
        """The `means`, which are the sums over their rows' total `weights`."""
        common, own = ((sums.T / weights).T for sums in (self._common[:, 0], self._own))
        further = np.zeros((len(means), 0))
        return Linearised(means, common, own, further)
