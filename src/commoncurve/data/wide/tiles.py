"""A part's sparse columns as checked numbers, one tile at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from commoncurve.data.columns.numbers import AS_FACTOR, blank_codes, to_numbers
from commoncurve.data.columns.suspects import gaps_among_genotypes, plink_gap
from commoncurve.data.columns.values import BadValueError, Column, Rule
from commoncurve.data.formats.plink import NO_CALL, BedReader
from commoncurve.data.part import Part
from commoncurve.data.schema import Schema
from commoncurve.linalg.arrays import Ints


def held_columns(part: Part, columns: Sequence[str]) -> tuple[list[str], Ints]:
    """The columns that a part has, and their places among `columns`."""
    names = part.stored(columns)
    found = set(names)
    return names, np.flatnonzero([name in found for name in columns])


def checked_tiles(
    part: Part, schema: Schema, names: Sequence[str], band: int
) -> Iterator[tuple[int, int, NDArray[Any]]]:
    """Yield (first row, first column, checked values of shape (columns, rows))."""
    if not part.reader.header.names:
        return
    table = part.table
    positions = part.positions(names)
    for start, first, stored in part.reader.tiles(positions, band):
        held = positions[first : first + len(stored)]
        if isinstance(part.reader, BedReader):  # It has its own code for a gap, and no other.
            yield start, first, _counted(part, held, np.asarray(stored))
            continue
        some = names[first : first + len(stored)]
        rules = [schema.rule_for(name, table) for name in some]
        if not isinstance(stored, np.ndarray):
            values = _stack(part, some, start, stored, rules)
        elif rules.count(rules[0]) == len(rules):
            values = blank_codes(stored, rules[0])
        else:
            values = np.stack(list(map(blank_codes, stored, rules)))
        if values.dtype.kind == "f" and np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values.T))[0].tolist()
            raise part.fault(
                f"Column {names[first + column]!r}", start + row, "holds an infinite value"
            )
        if (coded := gaps_among_genotypes(values)) is not None:
            for column in np.flatnonzero(coded.any(axis=1)).tolist():
                if not rules[column].confirmed:
                    raise part.bad_value(some[column], start, plink_gap(coded[column].argmax()))
        if values.size:
            yield start, first, _counted(part, held, values)


def _counted(part: Part, positions: list[int], values: NDArray[Any]) -> NDArray[Any]:
    """Count the other allele in the swapped columns. A frame's own values stay as they are."""
    if part.swapped is None or not (swapped := part.swapped[positions]).any():
        return values
    values, some = values.copy(), values[swapped]
    values[swapped] = np.where(some == NO_CALL, some, 2 - some)
    return values


def _stack(
    part: Part, names: Sequence[str], start: int, columns: list[Column], rules: list[Rule]
) -> NDArray[Any]:
    kind, rows = columns[0].values.type, len(columns[0].values)
    style = columns[0].style
    alike = all(column.values.type == kind for column in columns) and rules.count(rules[0]) == len(
        rules
    )
    if alike and (style.untyped or pa.types.is_primitive(kind)):
        joined = Column(pa.concat_arrays([column.values for column in columns]), style)
        try:
            values = to_numbers(joined, rules[0]).reshape(len(columns), rows)
            return _narrowed(values) if style.untyped else values
        except BadValueError:
            pass  # One column at a time finds the fault, or reads booleans beside numbers.
    arrays = []
    for name, column, rule in zip(names, columns, rules, strict=True):
        try:
            arrays.append(to_numbers(column, rule))
        except BadValueError as error:
            error.advice = error.advice.replace(AS_FACTOR, "sparse= takes only numbers.")
            raise part.bad_value(name, start, error) from None
    return np.stack(arrays)


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """Store numbers that were read from text in the smallest type that holds them exactly."""
    for dtype in (np.int8, np.float32):
        with np.errstate(invalid="ignore", over="ignore"):
            narrow = values.astype(dtype)
        if np.array_equal(narrow, values, equal_nan=dtype is np.float32):
            return narrow
    return values
