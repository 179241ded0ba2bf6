"""Typed rows, as every site computation receives them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.model.history import History

# The label of the only site, when neither a site column nor a mapping is given.
ONLY_SITE = "all"
OUTSIDE_SUBSET = "not in the subset"


@dataclass(frozen=True)
class Factor:
    """Row i has the label `labels[codes[i]]`. Labels are distinct, and some may go unused.

    `declared` says that the data gave the labels this order, as a categorical column does.
    """

    codes: Ints
    labels: list[str]
    declared: bool = False

    def take(self, index: "Ints | slice") -> "Factor":
        codes = self.codes[index] if isinstance(index, slice) else self.codes.take(index)
        return Factor(codes, self.labels, self.declared)

    def hashes(self, codes: Ints) -> Ints:
        """A number for each of these codes' labels, which is the same in any chunk."""
        used, places = np.unique(codes, return_inverse=True)
        labels = np.array([self.labels[code] for code in used.tolist()], object)
        return hash_array(labels, categorize=False).view(np.int64)[places]


@dataclass(frozen=True)
class Chunk:
    """Complete rows of any sites, with the formula's variables evaluated and keyed by label.

    `rows` gives each row's position within its part. `dropped` counts the rows left out by
    (site, cause), where the site is None if it was missing itself. `extra` holds further
    columns, shape (rows, columns), that a site adds to its own: the chosen sparse columns. `cache`
    holds what can be rebuilt from these rows in this order. `causes` has a few values of the
    columns that decide a timed event, as (column, value, whether that was in a row with the event).
    Of stacked imputations, a chunk holds rows of one `imputation`. Each variable with lags is in
    `histories` too.
    """

    site: Factor
    numbers: dict[str, Floats]
    factors: dict[str, Factor]
    rows: Ints
    weights: Floats | None = None
    cluster: Factor | None = None
    dropped: dict[tuple[str | None, str], int] = field(default_factory=dict)
    extra: Floats | None = None
    causes: frozenset[tuple[str, str, bool]] = frozenset()
    imputation: str = ""
    histories: dict[str, History] = field(default_factory=dict)
    cache: dict[object, Any] = field(default_factory=dict, compare=False)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, index: "Ints | slice") -> "Chunk":
        """Return some of the rows, with no record of dropped ones."""

        return self._with(lambda v: v[index] if isinstance(index, slice) else v.take(index, axis=0))

    def moved(self, places: Ints) -> "Chunk":
        """The same rows, each put at its place. That is quicker than taking them in order."""

        def put(values: NDArray) -> NDArray:
            (found := np.empty_like(values))[places] = values
            return found

        return self._with(put)

    def _with(self, some: Callable[[NDArray], NDArray]) -> "Chunk":
        def cut(factor: Factor) -> Factor:
            return Factor(some(factor.codes), factor.labels, factor.declared)

        return Chunk(
            site=cut(self.site),
            numbers={label: some(values) for label, values in self.numbers.items()},
            factors={label: cut(factor) for label, factor in self.factors.items()},
            rows=some(self.rows),
            weights=None if self.weights is None else some(self.weights),
            cluster=None if self.cluster is None else cut(self.cluster),
            imputation=self.imputation,
            extra=None if self.extra is None else some(self.extra),
            histories={k: replace(h, latest=some(h.latest)) for k, h in self.histories.items()},
        )


class Wide(Protocol):
    """One site's sparse columns, in the order of `Schema.sparse`, with gaps filled by `means`.

    `spreads` are the standard deviations after filling (divisor n; exactly 0 for a constant or
    empty column). `measured` is true where the site has at least one value in the column. Any
    other column reads as zeros, whether the site's table lacks it or leaves it blank. `filled`
    counts the values that were missing from measured columns.
    """

    means: Floats
    spreads: Floats
    measured: Bools
    filled: int

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Yield consecutive columns as (their positions, values of shape (columns, rows)).

        A block has 64 to 256 columns, and fewer only past 131,072 rows or at the end. It is
        read-only, and valid only until the next one is asked for.
        """
        ...

    def columns(self, index: Ints) -> Floats:
        """Return a copy of the given columns, with shape (columns, rows)."""
        ...


@dataclass
class WholeSite:
    """All rows of one site, in the order of its parts. `cache` holds what can be rebuilt."""

    name: str
    chunk: Chunk
    wide: Wide | None
    cache: dict[object, object] = field(default_factory=dict)
