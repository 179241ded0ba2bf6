"""Sums over design rows that have few non-zero entries."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import ascontiguousarray

from commoncurve.linalg import row_kernels
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import Groups

# With so many moving slots, it pays to find runs of this mean length in which they are steady.
MANY_MOVING, LONG_RUN = 4, 32
# Fewer steady slots than this gain less from being taken in fours than that costs.
MANY_ADJACENT = 16


@dataclass(frozen=True)
class Slots:
    """What is known of the rows' slots. The first `banded` come in fours of adjacent columns, as
    cubic B-splines do. Each later one is `steady` if all rows have one column there.
    """

    banded: int
    steady: tuple[bool, ...]

    @property
    def count(self) -> int:
        return self.banded + len(self.steady)

    @cached_property
    def order(self) -> tuple[Ints, int]:
        """The later slots with the steady ones first, and the number of those."""
        order = self.banded + np.argsort(np.logical_not(self.steady), kind="stable")
        return order.astype(np.uint64), sum(self.steady)

    @cached_property
    def last_moving(self) -> int:
        return self.banded + max(
            (a for a, still in enumerate(self.steady) if not still), default=-1
        )

    def cut(self, slots: slice) -> "Slots":
        """For a slice that splits no band."""
        start, stop, _ = slots.indices(self.count)
        later = slice(max(start - self.banded, 0), max(stop - self.banded, 0))
        return Slots(max(min(stop, self.banded) - start, 0), self.steady[later])


@dataclass(frozen=True)
class SparseRows:
    """Row i, called u, has `value[a, i]` in column `index[a, i]`. The columns rise with the slot a.

    Its group picks the row of a stacked array that it reads or adds to. Entry (i, j) of a packed
    symmetric matrix lies at `offsets[i] + j`, for j <= i. No index is checked.

    Each row may stand for a run of `repeats`. Arrays by row, given or returned, are then of those.
    """

    groups: Groups
    index: Ints
    value: Floats
    slots: Slots
    repeats: Ints | None = None

    def part(self, slots: slice, first: int = 0) -> "SparseRows":
        """These slots alone, with their columns counted from `first`."""
        index = self.index[slots] - first if first else self.index[slots]
        return replace(self, index=index, value=self.value[slots], slots=self.slots.cut(slots))

    def by(self, group: Ints) -> "SparseRows":
        assert self.repeats is None
        return replace(self, groups=Groups(group, self.groups.cuts))

    def in_runs(self) -> "SparseRows":
        """Cut the groups wherever a later slot changes its column, if that leaves long runs.

        Every such slot is then steady within a run, which makes its products several times quicker.
        """
        order, steady = self.slots.order
        if len(order) - steady < MANY_MOVING or self.repeats is not None:
            return self
        changes = np.zeros(max(self.index.shape[1] - 1, 0), bool)
        for slot in order[steady:]:
            changes |= self.index[slot, 1:] != self.index[slot, :-1]
        if LONG_RUN * np.count_nonzero(changes) > len(changes):
            return self
        return replace(self, groups=Groups(self.groups.codes, np.flatnonzero(changes) + 1))

    def add_to(self, out: Floats, weight: Floats) -> None:
        """Add weight * u to each group's vector."""
        row_kernels.add_rows(out, self._summed(weight), *self._arrays, *self._order)

    def add_each(self, out: Floats) -> None:
        """Add each u to its own row of `out` (rows, columns)."""
        first, count, rows = self.slots.banded, self._adjacent, np.arange(len(out))
        if count:
            out[:, self.index[first, 0] :][:, :count] += self.value[first : first + count].T
        for slot in *range(first), *range(first + count, len(self.index)):
            out[rows, self.index[slot]] += self.value[slot]

    def times(self, vectors: Floats) -> Floats:
        """Return u'v for each row, with its group's vector v."""
        out = np.zeros(self.value.shape[1])
        row_kernels.add_products(out, ascontiguousarray(vectors), *self._arrays, *self._order)
        return self._repeated(out)

    def add_outer(self, out: Floats, offsets: Ints, weight: Floats) -> None:
        """Add weight * u u' to each group's packed matrix."""
        weight = self._summed(weight)
        for band in self._bands(offsets):
            row_kernels.add_band_outer(out, offsets, weight, *band)
        row_kernels.add_outer(out, offsets, weight, *self._arrays, *self._order, self._room)

    def forms(self, matrices: Floats, offsets: Ints) -> Floats:
        """Return u'Mu for each row, with its group's packed matrix M."""
        halves, matrices = np.zeros(self.value.shape[1]), ascontiguousarray(matrices)
        for band in self._bands(offsets):
            row_kernels.add_band_forms(halves, matrices, offsets, *band)
        row_kernels.add_forms(halves, matrices, offsets, *self._arrays, *self._order, self._room)
        return self._repeated(np.add(halves, halves, out=halves))

    def add_influence(
        self, sums: "Influence", site: Ints, weight: Floats, noisiness: Floats
    ) -> None:
        """A group must lie within one site."""
        total, powers = self._summed(weight), (noisiness, noisiness * noisiness)
        if self.repeats is not None:
            share = weight / self._repeated(np.where(total != 0, total, 1.0))
            noisy, site = noisiness * share, site[self._firsts]
            powers = self._summed(noisy * share), self._summed(noisy * noisy * share)
        row_kernels.add_influence(
            (sums.numerators, sums.denominators, sums.cubes),
            sums.maps.flat,
            sums.sizes,
            (total, *powers),
            site,
            *self._arrays,
        )

    @cached_property
    def _firsts(self) -> Ints:
        assert self.repeats is not None
        return self.repeats.cumsum() - self.repeats

    def _summed(self, weight: Floats) -> Floats:
        if self.repeats is None:
            return ascontiguousarray(weight)
        return np.add.reduceat(weight, self._firsts)

    def _repeated(self, values: Floats) -> Floats:
        return values if self.repeats is None else values.repeat(self.repeats)

    @property
    def _order(self) -> tuple[Ints, int]:
        order, steady = self.slots.order
        return (order, steady) if self.groups.cuts is None else (np.sort(order), len(order))

    @cached_property
    def _adjacent(self) -> int:
        """How many steady slots follow the bands with adjacent columns, in whole fours."""
        if (still := (*self.slots.steady, False).index(False)) < MANY_ADJACENT:
            return 0
        columns = self.index[self.slots.banded :][:still, :1].ravel()
        return int(np.count_nonzero(columns - columns[:1] == np.arange(len(columns))) // 4 * 4)

    @property
    def _room(self) -> Floats | None:
        return np.empty(self._adjacent) if self._adjacent else None

    @property
    def _arrays(self) -> tuple[Ints, Ints, Ints, Floats]:
        return self.groups.tiles, self.groups.codes, self.index, self.value

    def _bands(self, offsets: Ints) -> list[tuple[Ints, Ints, Ints, Floats, Ints]]:
        """The arrays from each band on, with the offsets of the steady slots at their end."""
        if not (self.slots.banded and len(codes := self.groups.codes)):
            return []
        rows = offsets.take(self.index[self.slots.last_moving + 1 :, 0])
        firsts = range(0, self.slots.banded, 4)
        return [(self.groups.tiles, codes, self.index[s:], self.value[s:], rows) for s in firsts]


class Maps:
    """A matrix for each site, `whole`. Its numbers are also `flat`, with room to read past them."""

    def __init__(self, sites: int, height: int, width: int) -> None:
        self.flat = np.zeros(sites * height * width + 7)
        self.whole = self.flat[:-7].reshape(sites, height, width)


@dataclass(frozen=True)
class Influence:
    """With s = weight * (u' maps[site])**2, the sums of s, noisiness * s**2 and its square over s.

    Row r of a map belongs to column `first` + r. `numerators` is by group and the other two by
    site, and the sums go to their entries from `place` on.
    """

    numerators: Floats
    denominators: Floats
    cubes: Floats
    maps: Maps
    first: int
    place: int

    @property
    def sizes(self) -> tuple[int, ...]:
        return (*self.maps.whole.shape[1:], self.first, self.place)


def aligned(shape: tuple[int, int]) -> Floats:
    """An empty array that starts on a cache line, so that no eight numbers of a run span two."""
    memory = np.empty(shape[0] * shape[1] + 8)
    start = -memory.__array_interface__["data"][0] % 64 // 8
    return memory[start : start - 8].reshape(shape)
