"""Sums by cluster within site."""

import numpy as np
import pandas as pd
from msgspec import structs

from commoncurve.arrays import Floats, Ints
from commoncurve.linalg.groups import Groups
from commoncurve.protocol.messages import Cells, ResidualsRequest
from commoncurve.sites.scores import RowScores, Variances


class CellSums:
    """Gathers the `Cells` of one part."""

    def __init__(self, request: ResidualsRequest) -> None:
        design = request.model.design
        self._names = request.names
        self._places: dict[tuple[int, str], int] = {}
        shapes = ((0, design.size), (0, design.size), (0, len(design.names)), (0,), (0,))
        self._sums = [np.zeros(shape) for shape in shapes]

    def add(self, scores: RowScores, found: Variances) -> tuple[Ints, Floats]:
        """Add these rows. Return the cell of each, and the array for the cells' `df_numerator`."""
        rows, cluster = scores.rows, scores.rows.chunk.cluster
        assert cluster is not None
        width = len(cluster.labels)
        codes, pairs = pd.factorize(rows.site * width + cluster.codes)
        keys = [(pair // width, cluster.labels[pair % width]) for pair in pairs.tolist()]
        cell = np.array([self._places.setdefault(key, len(self._places)) for key in keys])[codes]
        if len(self._places) > len(self._sums[0]):
            self._sums = [_grown(sums, len(self._places) * 3 // 2) for sums in self._sums]
        score_sums, totals, df_numerator, variance, moderated = self._sums
        scores.add_cells(score_sums, totals, cell, found)
        (groups := Groups(cell)).add(variance, found.variance)
        groups.add(moderated, found.moderation * found.information)
        return cell, df_numerator

    def result(self) -> Cells:
        return Cells(
            [self._names[site] for site, _ in self._places],
            [label for _, label in self._places],
            *(sums[: len(self._places)] for sums in self._sums),
        )


def merge_cells(one: Cells, other: Cells) -> Cells:
    places = {key: place for place, key in enumerate(zip(one.sites, one.labels, strict=True))}
    keys = zip(other.sites, other.labels, strict=True)
    index = np.array([places.setdefault(key, len(places)) for key in keys], np.int64)
    sums = [_grown(first, len(places)) for first in structs.astuple(one)[2:]]
    for total, second in zip(sums, structs.astuple(other)[2:], strict=True):
        total[index] += second
    return Cells([site for site, _ in places], [label for _, label in places], *sums)


def _grown(sums: Floats, length: int) -> Floats:
    return np.concatenate([sums, np.zeros((length - len(sums), *sums.shape[1:]))])
