"""A part: some consecutive rows of one frame or file, and the unit of parallel work."""

import fnmatch
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import pyarrow as pa
from numpy.typing import NDArray

from commoncurve.data.columns.values import COLUMN, BadValueError, Column, Style, label
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.linalg.arrays import Bools, Ints

CHUNK_ROWS = 1 << 18
TILE_CELLS = 1 << 23

# A number of rows, and that many values of each column asked for.
Batch = tuple[int, list[Column]]
# The first row, the first column, and the values: as stored, or an array (columns, rows).
Tile = tuple[int, int, list[Column] | NDArray[Any]]


class Header:
    """Column names without stray spaces, and where each is."""

    def __init__(self, names: Iterable[object]) -> None:
        self.names = tuple(map(label, names))
        self.position = {name: i for i, name in enumerate(self.names) if name}
        self.repeated: set[str] = set()
        if len(self.position) < len(self.names):
            self.repeated = {n for i, n in enumerate(self.names) if self.position.get(n, i) != i}

    def find(self, name: str) -> str | None:
        """Return the column with this name or, if there is just one, with it in another case."""
        if (name := name if name in self.position else label(name)) in self.position:
            return name
        if found := self.folded.get(name.casefold()):
            return found
        bare = name.lstrip("#").casefold()  # As in #FID, where it marks the header's row.
        first = self.names[0] if bare and self.names else None
        return first if first and first.lstrip("#").casefold() == bare else None

    def matching(self, pattern: str) -> list[str]:
        """The columns for a name or a pattern, in another letter case if none is in this one."""
        if name := self.find(pattern):
            return [name]
        regex = fnmatch.translate(pattern)
        exact = list(filter(re.compile(regex).match, self.position))
        if exact or not set(pattern) & set("*?["):
            return exact
        return list(filter(re.compile(regex, re.IGNORECASE).match, self.position))

    @cached_property
    def folded(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for name in self.position:
            found[name.casefold()] = None if name.casefold() in found else name
        return found


class Reader(ABC):
    """Reads columns by position. One with no names has no rows, and suits any model."""

    header: Header
    in_memory = False
    # Whether reading takes several times as long as loading the numbers from a disk.
    parses = False

    @abstractmethod
    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        """Yield all rows in order, about `rows` at a time."""

    def sample(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        """Yield rows from which to tell the kinds of the columns."""
        return self.batches(positions, rows)

    def tiles(self, positions: Sequence[int], band: int) -> Iterator[Tile]:
        """Yield all values, `band` columns at a time, with each band's rows in order."""
        for first in range(0, len(positions), band):
            some, row = positions[first : first + band], 0
            for count, columns in self.batches(some, max(1, TILE_CELLS // len(some))):
                yield row, first, columns
                row += count

    def restricted(self, positions: Sequence[int]) -> "Reader":
        """Return a reader that carries no data beyond these columns."""
        return self


class Uses(Protocol):
    """What a part needs to know of a schema."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def narrow(self) -> tuple[str, ...]: ...


@dataclass(frozen=True, eq=False)
class Link:
    """Row `rows[i]` of the data has sparse columns in row `found[i]` of `table`. `rows` ascend."""

    table: "Part"
    rows: Ints
    found: Ints


@dataclass(frozen=True, eq=False)
class Match:
    """Where the `count` rows of a part have their sparse columns, and by cause, which have none."""

    count: int
    links: list[Link]
    lost: dict[str, Bools]


@dataclass(frozen=True, eq=False)
class Part:
    """`size` is in bytes, roughly. `first_row` is the part's place in its frame or file.

    `site` is the key of a mapping, and `folders` the columns that folders like `site=A/` give.
    `match` is there if the sparse columns are held apart. In PLINK's files, `alleles` has each
    column's counted allele and the other, as in "A/G". Where it is `swapped`, the other is counted.
    """

    name: str
    size: int
    reader: Reader
    first_row: int = 0
    is_file: bool = False
    site: str | None = None
    folders: Mapping[str, str | None] = field(default_factory=dict)
    match: Match | None = None
    alleles: Sequence[str] = ()
    swapped: Bools | None = None

    @property
    def wide_tables(self) -> list["Part"]:
        """The parts that hold this one's sparse columns."""
        return [self] if self.match is None else [link.table for link in self.match.links]

    def unlinked(self) -> "Part":
        """Return a part that knows which rows to drop, and does not carry their sparse columns."""
        return self if self.match is None else replace(self, match=replace(self.match, links=[]))

    @property
    def table(self) -> str:
        """What to call the frame or file where it is compared with another."""
        return f"{self.name} (site {self.site!r})" if self.site and self.is_file else self.name

    @property
    def delayed(self) -> Any:
        """The Dask task that computes this part's frame, or None for any other part."""
        return getattr(self.reader, "delayed", None)

    def bound(self, frame: Any) -> "Part":
        """Return this part of a Dask DataFrame, reading from the computed `frame`."""
        return replace(self, reader=self.reader.bound(frame))  # type: ignore[attr-defined]

    def detached(self) -> "Part":
        """Return the part without its Dask graph, to send beside `delayed` and bind there."""
        if self.delayed is None:
            return self
        return replace(self, reader=replace(self.reader, delayed=None))  # type: ignore[type-var]

    def restricted(self, schema: Uses) -> "Part":
        """Return a part that pickles only the rows and columns in use."""
        if not self.reader.header.names:
            return self
        used = schema.columns if self.match is None else schema.narrow
        stored = [name for name in self.stored(used) if not self.folder(name)]
        return replace(self, reader=self.reader.restricted(self.positions(stored) or [0]))

    def positions(self, names: Iterable[str]) -> list[int]:
        """Find stored columns, or say which is absent or ambiguous."""
        header = self.reader.header
        found: list[int] = []
        asked: dict[str, str] = {}
        for name in names:
            if (key := header.find(name)) is None:
                hint = nearest(name, header.position) or f" It has {listing(header.position, 8)}."
                raise CommonCurveError(f"There is no column {name!r} in {self.name}.{hint}")
            if key in header.repeated:
                raise CommonCurveError(f"More than one column is named {name!r} in {self.name}.")
            if asked.setdefault(key, name) != name:
                raise CommonCurveError(
                    f"Both {asked[key]!r} and {name!r} would be the column {key!r} of {self.name}."
                )
            found.append(header.position[key])
        return found

    def value_labels(self, name: str) -> Mapping[str, str]:
        """The label for each code of a column, in a Stata, SPSS or SAS file."""
        named = getattr(self.reader, "named", None)
        return named.get(self.positions([name])[0], {}) if named and not self.folder(name) else {}

    def require(self, names: Iterable[str]) -> None:
        """Check that the part can supply these columns."""
        if self.reader.header.names:
            self.positions(name for name in names if not self.folder(name))

    def stored(self, names: Iterable[str]) -> list[str]:
        """Those of the names for which the frame or file has a column."""
        return [name for name in names if self.reader.header.find(name) is not None]

    def batches(
        self, names: Sequence[str], rows: int = CHUNK_ROWS, sample: bool = False
    ) -> Iterator[tuple[int, dict[str, Column]]]:
        """Yield the number of rows and the named columns, never with no rows."""
        if not self.reader.header.names:
            return
        stored = [name for name in names if not self.folder(name)]
        read = self.reader.sample if sample else self.reader.batches
        for count, columns in read(self.positions(stored) or [0], rows):
            if count:
                found = dict(zip(stored, columns, strict=False))
                found |= {n: self.folder_column(n, count) for n in names if n not in found}
                yield count, found

    def folder_column(self, name: str, count: int) -> Column:
        """Repeat the value that a folder's name gives to a column."""
        value = pa.array([self.folders[self.folder(name) or name]], pa.string())
        values = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), count), value)
        return Column(values, Style(untyped=True, literal=True))

    def fault(self, subject: str, row: int, problem: str, advice: str = "") -> CommonCurveError:
        """Describe a bad value at a position within this part."""
        row += self.first_row
        if self.is_file:
            place = f"row {row + 1} of {self.table} (not counting the header)"
        else:
            place = f"row {row} of {self.name} (counting from 0)"
        return CommonCurveError(f"{subject} {problem} in {place}. {advice}".rstrip())

    def bad_value(self, name: str, start: int, error: BadValueError) -> CommonCurveError:
        """Describe a bad value of a column, in the batch that begins at row `start`."""
        advice = error.advice.replace(COLUMN, name)
        return self.fault(f"Column {name!r}", start + error.index, error.problem, advice)

    def folder(self, name: str) -> str | None:
        """The key of `folders` that gives a column, unless the file's own column comes first."""
        if not self.folders or label(name) in self.reader.header.position:
            return None
        if label(name) in self.folders:
            return label(name)
        return None if self.reader.header.find(name) else Header(self.folders).find(name)
