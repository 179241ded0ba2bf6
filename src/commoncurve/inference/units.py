"""Totals by sampling unit, for the error of a mean over rows that were themselves sampled.

Where each row is a unit, the totals would grow with the rows. So past `MOST_NUMBERS` the rows wrap
around, each with a random sign. That leaves every sum of squares unbiased, and its error under 2%.
"""

import numpy as np
import pandas as pd
from pandas.util import hash_array

from commoncurve.data.chunk import Chunk
from commoncurve.data.sampling import design_of
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import group_sums
from commoncurve.linalg.strata import Strata

MOST_NUMBERS = 10_000_000


class Units:
    """Numbers the units of chunks as they are read, for totals of about so many `columns`."""

    def __init__(self, columns: int) -> None:
        self._room, self._rows = MOST_NUMBERS // min(columns, 2000), 0
        self._starts: dict[int, int] = {}
        self._hashes, self._strata = pd.Index([], np.int64), np.zeros(0, np.int64)
        self._filled: list[Ints] = []
        self._end = 0

    def see(self, chunk: Chunk, part: int) -> None:
        """Count a chunk's units, with those whose rows were dropped."""
        if chunk.cluster is None:
            self._rows += len(chunk) + sum(chunk.dropped.values())
            if len(chunk):
                start = self._starts.setdefault(part, self._end - int(chunk.rows[0]))
                self._end = start + int(chunk.rows[-1]) + 1
            return
        places = self._numbered(*design_of(chunk.cluster))
        self._filled.append(places[np.unique(chunk.cluster.codes)])

    def merge(self, other: "Units") -> Ints:
        """Count the units of the parts that come next, and return their numbers here."""
        places = self._numbered(other._hashes.to_numpy(), other._strata)
        self._filled += [places[filled] for filled in other._filled]
        self._starts |= {part: self._end + start for part, start in other._starts.items()}
        rows = (self._end + np.arange(min(other._end, self._room))) % self._room
        self._rows, self._end = self._rows + other._rows, self._end + other._end
        return places if len(places) else rows

    def _numbered(self, units: Ints, strata: Ints) -> Ints:
        new = self._hashes.get_indexer(units) < 0
        self._hashes = self._hashes.append(pd.Index(units[new]))
        self._strata = np.append(self._strata, strata[new])
        return np.asarray(self._hashes.get_indexer(units))

    def places(self, chunk: Chunk, part: int) -> tuple[Ints, Floats]:
        """The unit and the sign of each of some rows that were seen."""
        if chunk.cluster is not None:
            return self._hashes.get_indexer(chunk.cluster.hashes(chunk.cluster.codes)), np.ones(
                len(chunk)
            )
        position, key = chunk.rows + self._starts.get(part, 0), chunk.rows + (part << 40)
        return position % self._room, 1 - 2.0 * (hash_array(key) & 1)

    def contrasts(self, totals: Floats) -> Floats:
        """From totals (units, G) that sum to zero, rows whose squares sum to their variance."""
        if not len(self._hashes):
            return self.padded(totals) * np.sqrt(self._rows / max(self._rows - 1, 1))
        units = self._hashes.to_numpy()
        return Strata(np.array([units, self._strata])[:, units.argsort()]).centred(
            units, self.padded(totals)
        )

    def padded(self, totals: Floats) -> Floats:
        count = len(self._hashes) or min(self._end, self._room)
        return np.pad(totals[:count], ((0, max(count - len(totals), 0)), (0, 0)))

    @property
    def degrees(self) -> float:
        """The units with rows, less their strata."""
        if not len(self._hashes):
            return self._rows - 1.0
        filled = np.unique(np.concatenate(self._filled))
        return float(len(filled) - len(np.unique(self._strata[filled])))


class Totals:
    """Sums (units, `columns`), with room for more units as they come."""

    def __init__(self, columns: int) -> None:
        self.sums = np.zeros((0, columns))

    def add(self, unit: Ints, values: Floats, columns: slice = slice(None)) -> None:
        """Add rows of `values` to some of the columns."""
        place, distinct = pd.factorize(unit)
        if (lacking := int(unit.max(initial=-1)) + 1 - len(self.sums)) > 0:
            self.sums = np.pad(self.sums, ((0, max(lacking, len(self.sums) // 2)), (0, 0)))
        self.sums[distinct, columns] += group_sums(place, values)
