"""The earlier values of a variable, which many rows share and so do not copy."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints


@dataclass(frozen=True)
class History:
    """Row i's value at lag l is `series[latest[i] - l]`, for l from 0 to `lag`."""

    series: Floats
    latest: Ints
    lag: int

    @classmethod
    def lasting(cls, values: Floats, lag: int) -> Self:
        """Each row has had its value at every lag."""
        series, place = np.unique(values, return_inverse=True)
        return cls(series.repeat(lag + 1), place * (lag + 1) + lag, lag)

    def compact(self) -> "History":
        """The same in a series of its own. A row that follows on from the last adds one value."""
        begins = np.diff(self.latest, prepend=-2) != 1
        steps = np.where(begins, self.lag + 1, 1)
        latest = steps.cumsum() - 1
        places = np.arange(steps.sum()) + (self.latest - latest).repeat(steps)
        return History(self.series[places], latest, self.lag)
