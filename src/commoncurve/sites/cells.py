"""Sums by cluster within site."""

import numpy as np
import pandas as pd

from commoncurve.arrays import Floats, Ints
from commoncurve.linalg.sparse_rows import add_rows
from commoncurve.protocol.messages import Cells, ErrorsRequest
from commoncurve.sites.rows import Rows


class CellSums:
    """Gathers the `Cells` of one part."""

    def __init__(self, request: ErrorsRequest) -> None:
        design = request.model.design
        self._names = request.names
        self._places: dict[tuple[int, str], int] = {}
        self._sums = [np.zeros((0, size)) for size in (design.size, design.size, len(design.names))]

    def add(self, rows: Rows, scores: Floats, weights: Floats) -> tuple[Ints, Floats]:
        """Add these rows. Return the cell of each, and the array for the cells' `squares`."""
        cluster = rows.chunk.cluster
        assert cluster is not None
        width = len(cluster.labels)
        codes, pairs = pd.factorize(rows.site * width + cluster.codes)
        keys = [(pair // width, cluster.labels[pair % width]) for pair in pairs.tolist()]
        cell = np.array([self._places.setdefault(key, len(self._places)) for key in keys])[codes]
        if len(self._places) > len(self._sums[0]):
            more = len(self._places) * 3 // 2 - len(self._sums[0])
            self._sums = [np.pad(sums, ((0, more), (0, 0))) for sums in self._sums]
        add_rows(self._sums[0], cell, rows.index, rows.value, scores)
        add_rows(self._sums[1], cell, rows.index, rows.value, weights)
        return cell, self._sums[2]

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

    def joined(first: Floats, second: Floats) -> Floats:
        total = np.pad(first, ((0, len(places) - len(first)), (0, 0)))
        total[index] += second
        return total

    return Cells(
        [site for site, _ in places],
        [label for _, label in places],
        joined(one.scores, other.scores),
        joined(one.totals, other.totals),
        joined(one.squares, other.squares),
    )
