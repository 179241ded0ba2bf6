"""Messages that hold arrays stacked by site: slicing them, and adding them up."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from msgspec import Struct, structs

from commoncurve.linalg.arrays import Ints

T = TypeVar("T")
# Sites are added this many numbers at a time, which needs no second copy of them all.
CACHED = 1 << 15


class PerSite(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Every array here has one leading entry for each name in the enclosing message.

    Parts combine by addition or, for the fields in `MAXIMA`, by the maximum with NaN for none.
    A list may stand for an array whose shape differs by site, in answers about whole sites.
    """

    MAXIMA: ClassVar[tuple[str, ...]] = ()


class Total(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Everything here only adds, over parts and over sites alike, so no site's share is needed."""


class Message(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag=True):
    """A request or a reply, about the sites in `names`."""

    names: list[str]


M = TypeVar("M", bound=Message)
P = TypeVar("P", bound=PerSite)
S = TypeVar("S", bound=Struct)


def take(struct: S, index: Ints) -> S:
    """Keep the given sites in every `PerSite` within a struct."""
    changes: dict[str, Any] = {}
    for name, value in structs.asdict(struct).items():
        if isinstance(value, Struct):
            if (taken := take(value, index)) is not value:
                changes[name] = taken
        elif value is not None and (
            isinstance(struct, PerSite) or (isinstance(struct, Message) and name == "names")
        ):
            changes[name] = [value[i] for i in index] if isinstance(value, list) else value[index]
    return structs.replace(struct, **changes) if changes else struct


class Directory:
    """Finds sites in one message by name."""

    def __init__(self, names: Sequence[str]) -> None:
        self._places = {name: place for place, name in enumerate(names)}

    def places(self, names: Iterable[str]) -> Ints:
        """The position of each name, or -1 for an unknown one."""
        return np.array([self._places.get(name, -1) for name in names], dtype=np.int64)

    def known(self, names: Iterable[str]) -> Ints:
        """The positions of the names that are known."""
        places = self.places(names)
        return places[places >= 0]


def for_sites(message: M, names: Sequence[str]) -> M:
    """The slice of a message for those of these sites that it has, in this order."""
    if message.names == names:
        return message
    return take(message, Directory(message.names).known(names))


def add(one: M, other: M) -> M:
    """Combine the `Total` and `PerSite` fields of two replies. Others are those of the first."""
    names = one.names if other.names == one.names else [*dict.fromkeys(one.names + other.names)]
    tally = Tally[M](names)
    tally.push(one)
    tally.push(other)
    return tally.result()


class Tally(Generic[M]):
    """Adds replies as `add` does, but in place, into arrays for all the sites in `names`.

    Lists are joined, so replies that have any must come in the order of the names.
    """

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._total: M | None = None
        self._owned = False

    @cached_property
    def _directory(self) -> Directory:
        return Directory(self._names)

    def push(self, reply: M) -> None:
        """Add one reply's sums, over all sites and site by site."""
        if self._total is None:
            self._total = reply if reply.names == self._names else self._own(reply)
            return
        total, places = self._own(self._total), self._places(reply)
        changes: dict[str, Any] = {}
        for name, first in structs.asdict(total).items():
            second = getattr(reply, name)
            if isinstance(first, PerSite):
                _add_sites(first, second, places)
            elif isinstance(first, Total):
                sums = {k: v + getattr(second, k) for k, v in structs.asdict(first).items()}
                changes[name] = structs.replace(first, **sums)
        self._total = structs.replace(total, **changes)

    def result(self) -> M:
        assert self._total is not None
        return self._total

    def _places(self, reply: M) -> Ints:
        if reply.names == self._names[: len(reply.names)]:
            return np.arange(len(reply.names))
        return self._directory.places(reply.names)

    def _own(self, first: M) -> M:
        """The first reply's arrays may be another's, so the sums get their own."""
        if self._owned:
            return first
        self._owned, places = True, self._places(first)
        widened = {
            name: _widened(value, len(self._names), places)
            for name, value in structs.asdict(first).items()
            if isinstance(value, PerSite)
        }
        return structs.replace(first, names=self._names, **widened)


def _widened(one: P, count: int, places: Ints) -> P:
    """The same sums in arrays for `count` sites, at `places`. Other sites have none."""
    changes: dict[str, Any] = {}
    for name, value in structs.asdict(one).items():
        if isinstance(value, PerSite):
            changes[name] = _widened(value, count, places)
        elif isinstance(value, list):
            changes[name] = value.copy()
        elif value is not None:
            changes[name] = np.zeros((count, *value.shape[1:]), value.dtype)
            if name in one.MAXIMA:
                changes[name][:] = np.nan
            if name in one.MAXIMA or value.any():  # Zeros take no memory until they are written.
                changes[name][places] = value
    return structs.replace(one, **changes)


def _add_sites(total: PerSite, other: PerSite, places: Ints) -> None:
    """Add `other` to the sites at `places` of `total`, in place. `MAXIMA` keep the greater."""
    for name, sums in structs.asdict(total).items():
        more, join = getattr(other, name), np.fmax if name in total.MAXIMA else np.add
        if isinstance(sums, PerSite):
            _add_sites(sums, more, places)
        elif isinstance(sums, list):
            sums += more
        elif sums is None or not (name in total.MAXIMA or more.any()):
            continue
        elif len(places) and (np.diff(places) == 1).all():
            join(run := sums[places[0] : places[-1] + 1], more, out=run)
        else:
            for start in range(0, len(places), step := 1 + CACHED // max(sums[:1].size, 1)):
                at = places[start : start + step]
                sums[at] = join(sums[at], more[start : start + step])


class Fold(Generic[T]):
    """Merges a stream of items in a balanced tree, so that many small ones stay cheap."""

    def __init__(self, merge: Callable[[T, T], T]) -> None:
        self._merge = merge
        self._stack: list[tuple[int, T]] = []

    def __bool__(self) -> bool:
        return bool(self._stack)

    def push(self, item: T) -> None:
        height = 0
        while self._stack and self._stack[-1][0] == height:
            item, height = self._merge(self._stack.pop()[1], item), height + 1
        self._stack.append((height, item))

    def result(self) -> T:
        item = self._stack.pop()[1]
        while self._stack:
            item = self._merge(self._stack.pop()[1], item)
        return item
