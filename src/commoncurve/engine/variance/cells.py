"""Sums by cluster within site. Many clusters have few rows, so only non-zero sums are kept."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from msgspec import structs
from scipy.sparse import csr_array

from commoncurve.engine.messages.residuals import Cells, ResidualsRequest
from commoncurve.engine.messages.stacks import Directory, Fold
from commoncurve.engine.variance.base import MeatSums
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import Groups, group_sums

if TYPE_CHECKING:
    from commoncurve.engine.sites.residuals import ResidualSums
    from commoncurve.engine.sites.scores import RowScores, Variances


class CellSums(MeatSums):
    """Gathers the `Cells` of one part. A block's `df_numerator` is added to after it is `add`ed."""

    def __init__(self, request: ResidualsRequest) -> None:
        self._names, self._design, self._fold = (
            request.names,
            request.model.design,
            Fold(merge_cells),
        )
        none = np.zeros(0, np.int64)
        self._last = self._packed(none, none, np.zeros((2, 0, self._design.size)))

    def add(self, sums: ResidualSums, scores: RowScores, found: Variances) -> tuple[Ints, Floats]:
        """The unit is the cell. Only the model's share of a variance goes straight to the meat."""
        if found.moderation.any():
            scores.add_modelled(sums.meat, found.moderation * found.modelled)
        rows, cluster = scores.rows, scores.rows.chunk.cluster
        assert cluster is not None
        cell, pairs = pd.factorize(rows.site * len(cluster.labels) + cluster.codes)
        site, label = np.divmod(pairs, len(cluster.labels))
        both = np.zeros((2, len(pairs), self._design.size))
        scores.add_cells(both[0], both[1], cell, found)
        self._fold.push(self._last)
        self._last, groups = self._packed(site, cluster.hashes(label), both), Groups(cell)
        groups.add(self._last.variance, found.variance)
        groups.add(self._last.moderated, found.moderation * found.information)
        return cell, self._last.df_numerator

    def cells(self) -> Cells:
        self._fold.push(self._last)
        return self._fold.result()

    def _packed(self, site: Ints, cluster: Ints, sums: Floats) -> Cells:
        """Keep the non-zeros of the cells' dense scores and totals, (2, cells, P)."""
        filled, count = (sums[0] != 0) | (sums[1] != 0), len(site)
        places = np.flatnonzero(filled)
        return Cells(
            names=self._names,
            site=site,
            cluster=cluster,
            starts=np.searchsorted(places, np.arange(count + 1) * sums.shape[2]),
            columns=places % sums.shape[2],
            scores=sums[0].take(places),
            totals=sums[1].take(places),
            df_numerator=np.zeros((count, len(self._design.names))),
            variance=np.zeros(count),
            moderated=np.zeros(count),
        )


def merge_cells(one: Cells, other: Cells) -> Cells:
    """Join two parts' cells, and add those of one cluster at one site."""
    names, site = one.names, other.site
    if other.names != names:
        names = list(dict.fromkeys([*names, *other.names]))
        site = Directory(names).places(other.names)[site]
    other = structs.replace(other, site=site, starts=other.starts[1:] + one.starts[-1])
    pairs = zip(structs.astuple(one)[1:], structs.astuple(other)[1:], strict=True)
    both = Cells(names, *map(np.concatenate, pairs))
    cell, distinct = pd.factorize(both.cluster + 3 * both.site)
    if len(distinct) == len(cell):
        return both
    kept = np.empty(len(distinct), np.int64)
    kept[cell] = np.arange(len(cell))
    # As complex numbers, the two sums keep one pattern of non-zeros.
    joined = both.matrix(both.scores + 1j * both.totals, both.columns.max(initial=0) + 1)
    joined = csr_array((np.ones(len(cell)), (cell, np.arange(len(cell))))) @ joined
    return Cells(
        names,
        both.site[kept],
        both.cluster[kept],
        joined.indptr,
        joined.indices,
        joined.data.real.copy(),
        joined.data.imag.copy(),
        *(group_sums(cell, each) for each in (both.df_numerator, both.variance, both.moderated)),
    )
