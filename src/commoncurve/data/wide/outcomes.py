"""A table's rows with many outcome columns beside them, which are read a band at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from commoncurve.data.chunk import Chunk
from commoncurve.data.part import Header, Part
from commoncurve.data.reading import read_chunks
from commoncurve.data.schema import Schema
from commoncurve.data.sources import Source, column_names
from commoncurve.data.whole import joined, one_coding, read_wide_rows
from commoncurve.data.wide.matching import match_rows
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.model.names import ANY_OUTCOME

# A band has about this many values, and at least so many outcomes, to share the work on its rows.
BAND_CELLS, NARROWEST = 1 << 19, 16


@dataclass(frozen=True)
class People:
    """The complete rows of some `parts`. The chunk's `rows` run on through all `count`."""

    parts: list[Part]
    schema: Schema
    chunk: Chunk
    count: int

    @classmethod
    def of(cls, source: Source, schema: Schema) -> "People":
        """The schema's `sparse` columns are the outcomes."""
        if any(part.delayed is not None for part in source.parts):
            raise CommonCurveError("Many outcomes are held in memory. Pass data.compute().")
        matched = match_rows(source, schema)
        parts, schema = matched.source.parts, replace(matched.schema, formula=None)
        chunks, dropped, count = list[Chunk](), dict[tuple[str | None, str], int](), 0
        for own in (list(read_chunks(part, schema)) for part in parts):
            chunks += [replace(chunk, rows=chunk.rows + count) for chunk in own]
            count += sum(len(chunk) + sum(chunk.dropped.values()) for chunk in own)
        for key, rows in (pair for chunk in chunks for pair in chunk.dropped.items()):
            dropped[key] = dropped.get(key, 0) + rows
        site = one_coding([chunk.site for chunk in chunks])
        return cls(parts, schema, replace(joined(chunks), site=site, dropped=dropped), count)

    def bands(self, names: Sequence[str]) -> Iterator[tuple[list[str], Floats]]:
        """Some outcomes, and their values (outcomes, `count`) with NaN for gaps.

        The work on a band holds about ten arrays of its size, so it may be a sixteenth of them
        all. Past about 128 outcomes, a wider one saves nothing.

        A table in memory is not copied whole, and a file is parsed only once.
        """
        tables = (table for part in self.parts for table in part.wide_tables)
        width = max(BAND_CELLS // max(self.count, 1), NARROWEST, min(len(names) // 16, 128))
        held = width if all(table.reader.in_memory for table in tables) else len(names)
        for first in range(0, len(names), held):
            values = self._read(some := list(names[first : first + held]))
            for start in range(0, len(some), width):
                yield some[start : start + width], values[start : start + width]

    def _read(self, names: list[str]) -> Floats:
        values, row = np.empty((len(names), self.count)), 0
        for part in self.parts:
            for block in read_wide_rows(part, self.schema, names):
                values[:, row : (row := row + len(block))] = block.T
        return values


def in_table_order(source: Source, names: Sequence[str]) -> list[str]:
    """Those of the names that the tables of outcomes have, in their order."""
    tables = Header(column_names((source.apart or source).parts))
    found = {name: tables.position[key] for name in names if (key := tables.find(name))}
    return sorted(found, key=found.__getitem__)


@contextmanager
def as_outcomes() -> Iterator[None]:
    """Outcomes are read as sparse columns are. An error about them gets the caller's words."""
    try:
        yield
    except CommonCurveError as error:
        text = str(error).replace("sparse=", "outcomes=").replace("sparse columns", "outcomes")
        raise CommonCurveError(text.replace(f"`{ANY_OUTCOME}` ", "")) from None
