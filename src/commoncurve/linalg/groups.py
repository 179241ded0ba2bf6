"""Sums and lookups by group, which are quick where a group's rows lie together."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.row_kernels import take_places

# A run has at most this many rows, which stay in the first cache while their products are taken.
TILE = 512
# Runs that are shorter than this on average save nothing.
SHORT = 8


@dataclass(frozen=True)
class Groups:
    """The group of each row, numbered from 0. Its `tiles` also begin at any `cuts`."""

    codes: Ints
    cuts: Ints | None = None

    @cached_property
    def _begins(self) -> Bools:
        begins = np.ones(len(self.codes) + 1, bool)
        np.not_equal(self.codes[1:], self.codes[:-1], out=begins[1:-1])
        return begins

    @cached_property
    def edges(self) -> Ints:
        """Where each run of one group begins, and then the end."""
        return self._begins.nonzero()[0]

    @cached_property
    def heads(self) -> Ints:
        """The group of each run."""
        return self.codes.take(self.edges[:-1])

    @cached_property
    def lengths(self) -> Ints:
        return self.edges[1:] - self.edges[:-1]

    @cached_property
    def scattered(self) -> bool:
        return bool(SHORT * np.count_nonzero(self._begins) > len(self.codes))

    @cached_property
    def tiles(self) -> Ints:
        """The `edges`, unsigned, with each long run cut after every `TILE` rows."""
        edges = self.edges if self.cuts is None else np.union1d(self.edges, self.cuts)
        long = (np.diff(edges) > TILE).nonzero()[0].tolist()
        cuts = [np.arange(edges[run] + TILE, edges[run + 1], TILE) for run in long]
        return np.sort(np.concatenate([edges, *cuts]), kind="stable").view(np.uint64)

    def spread(self, values: NDArray) -> NDArray:
        """Each row's entry of an array by group."""
        if self.scattered:
            return values.take(self.codes)
        return values.take(self.heads).repeat(self.lengths)

    def add(self, out: Floats, values: Floats) -> None:
        """Add each row's value to its group's entry."""
        if self.scattered:
            np.add.at(out, self.codes, values)
        else:
            np.add.at(out, self.heads, np.add.reduceat(values, self.edges[:-1]))

    def count(self, out: NDArray) -> None:
        if self.scattered:
            np.add.at(out, self.codes, out.dtype.type(1))
        else:
            np.add.at(out, self.heads, self.lengths.astype(out.dtype))

    def raise_maxima(self, out: Floats, values: Floats) -> None:
        """Raise each group's entry to the largest of its values."""
        np.maximum.at(out, self.heads, np.maximum.reduceat(values, self.edges[:-1]))


def gathered_places(codes: Ints) -> Ints:
    """Where each row goes in the stable order of the groups."""
    codes, places = codes.astype(np.int64, copy=False), np.empty(len(codes), np.int64)
    counts = np.bincount(codes)
    take_places(places, codes, counts.cumsum() - counts)
    return places


def group_sums(
    group: Ints, values: Floats, count: int = 0, weights: Floats | None = None
) -> Floats:
    """Sum the rows of `values`, times any `weights`, in each of `count` groups numbered from 0."""
    weights = np.ones(len(group)) if weights is None else weights
    shape = (count or group.max(initial=-1) + 1, len(group))
    return np.asarray(csc_array((weights, group, np.arange(len(group) + 1)), shape) @ values)


def members(codes: Ints) -> Iterator[tuple[int, Ints]]:
    """Each code that occurs, with its places."""
    order = np.argsort(codes, kind="stable")
    for at in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        yield int(codes[at[0]]), at
