"""Deal the sparse columns of tables out to the sites, reading each table once."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from commoncurve.data.formats.plink import BedReader, only_people
from commoncurve.data.part import Part
from commoncurve.data.schema import Schema
from commoncurve.data.spool import Spool
from commoncurve.data.wide.panels import BAND, Compressed, Panel, Piece, as_slice
from commoncurve.data.wide.tiles import checked_tiles, held_columns
from commoncurve.linalg.arrays import Ints

# A file's pieces with fewer rows than this are joined, or a pass would be spent on fetching them.
SHORT_ROWS = 1024

# The index that groups a tile's rows by site, each site's (number, start, stop) in it, and the
# place of each of those rows at its site.
Plan = tuple[slice | Ints, list[tuple[int, int, int]], Ints]


class Store:
    """Holds the panels of sites, which are known by number.

    Past `budget` bytes, the columns of files go to a temporary file. Those of a .bed always do,
    since reading bytes back costs a fraction of decoding them again. `watch` is called between
    tiles, and raises to stop the work.
    """

    def __init__(
        self,
        schema: Schema,
        columns: Sequence[str],
        budget: int,
        watch: Callable[[], None] = lambda: None,
    ) -> None:
        self._schema, self._columns, self._room, self._watch = schema, columns, budget, watch
        self._spool = Spool()
        self.panels: dict[int, list[Panel]] = {}

    def add(self, table: Part, found: Ints, sites: Ints, rows: Ints) -> None:
        """Keep row `found[i]` of the table as row `rows[i]` of the site `sites[i]`."""
        names, columns = held_columns(table, self._columns) if len(found) else ([], found)
        if not names:
            return
        calls = isinstance(table.reader, BedReader)
        order = np.lexsort((rows, sites))
        found, sites, rows = found[order], sites[order], rows[order]
        if calls:
            table, found = only_people(table, found), np.arange(len(found))
        bands = range(0, len(names), BAND)
        panels = {
            site: Panel(columns, rows[left:right], [[] for _ in bands], calls)
            for site, left, right in _runs(sites)
        }
        by_row = np.argsort(found, kind="stable")
        ascending = found[by_row]
        plans: dict[tuple[int, int], Plan] = {}
        # A reader may cut each band at other rows, so the order of arrival is kept by band.
        arrived: dict[int, list[list[Ints]]] = {site: [[] for _ in bands] for site in panels}
        for start, first, values in checked_tiles(table, self._schema, names, BAND):
            self._watch()
            if (span := (start, start + values.shape[1])) not in plans:
                chosen = np.sort(by_row[slice(*np.searchsorted(ascending, span))])
                plans[span] = as_slice(found[chosen] - start), _runs(sites[chosen]), rows[chosen]
            index, runs, places = plans[span]
            pieces = self._kept(table, _taken(table, values, index), runs) if runs else []
            for (site, left, right), piece in zip(runs, pieces, strict=True):
                panels[site].bands[first // BAND].append(piece)
                arrived[site][first // BAND].append(places[left:right])
        # Band by band, since a tile is freed only when every site has let go of its piece.
        for band in range(len(bands)):
            self._watch()
            for site, panel in panels.items():
                self._put_in_order(table, panel.bands[band], arrived[site][band])
        for site, panel in panels.items():
            self.panels.setdefault(site, []).append(panel)

    def _kept(
        self, table: Part, values: NDArray[Any], runs: list[tuple[int, int, int]]
    ) -> list[Piece]:
        """Cut a tile into the sites' pieces, and put them where they belong."""
        pieces = [values[:, left:right] for _, left, right in runs]
        if issparse(getattr(table.reader, "matrix", None)):
            return [Compressed(csr_array(piece)) for piece in pieces]
        if not table.reader.in_memory:
            if isinstance(table.reader, BedReader) or values.nbytes > self._room:
                return [self._spool.write(piece) for piece in pieces]
            self._room -= values.nbytes
        return list(pieces)

    def _put_in_order(self, table: Part, pieces: list[Piece], rows: list[Ints]) -> None:
        """Join the pieces of a band if they are short, or if their `rows` are out of order."""
        ordered = all(one[-1] < other[0] for one, other in pairwise(rows))
        short = sum(map(len, rows)) < SHORT_ROWS * (len(rows) - 1)
        if ordered and (table.reader.in_memory or not short):
            return
        joined = np.concatenate([piece[0 : piece.shape[0]] for piece in pieces], axis=1)
        joined = _taken(table, joined, as_slice(np.argsort(np.concatenate(rows))))
        if not table.reader.in_memory:
            self._room += sum(piece.nbytes for piece in pieces if isinstance(piece, np.ndarray))
        pieces[:] = self._kept(table, joined, [(0, 0, joined.shape[1])])


def _taken(table: Part, values: NDArray[Any], index: "slice | Ints") -> NDArray[Any]:
    """Some rows of a tile, with each column in one run of memory. A frame's may stay in place."""
    if not isinstance(index, slice):
        return values.take(index, axis=1)
    values = values[:, index]
    if table.reader.in_memory and values.strides[1] == values.itemsize:
        return values
    return np.ascontiguousarray(values)


def _runs(sites: Ints) -> list[tuple[int, int, int]]:
    """Each site's (number, start, stop) among sorted sites."""
    numbers, starts = np.unique(sites, return_index=True)
    spans = pairwise([*starts.tolist(), len(sites)])
    return [(site, *span) for site, span in zip(numbers.tolist(), spans, strict=True)]
