"""A column as labels."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from commoncurve.data.chunk import Factor
from commoncurve.data.columns.numbers import GROUPED
from commoncurve.data.columns.values import (
    COLUMN,
    ERROR_CELL,
    GAPS,
    NUMBER,
    NUMBER_GAPS,
    PADDED,
    TRUTHS,
    BadValueError,
    Column,
    Rule,
    Spelling,
    first_true,
    is_text,
    keeps_words,
    label,
    plain,
)

MAX_SPAN = 1 << 16
# Where equal numbers lie in runs this long on average, only the first of each is looked up.
LONG_RUN = 256
BITS = {"0": "False", "1": "True"}
WHOLE = re.compile(r"\+?(-?[0-9]+)(\.0*)?")


def to_factor(column: Column, rule: Rule) -> Factor:
    """Return the values as labels, with the code -1 where they are missing.

    Only a declared order keeps labels that no row uses.
    """
    values, style = plain(column.values), column.style
    if values.null_count == len(values):
        return Factor(np.full(len(values), -1, np.int32), [], column.declared)
    if pa.types.is_nested(values.type):
        raise BadValueError(first_true(values.is_valid()), f"holds a value of type {values.type}")
    codes, distinct = _encode(values)
    labels, tidy = _labels(distinct)
    gaps = {"", *rule.missing}
    if not keeps_words(style, rule):
        gaps.update(GAPS if rule.spelling == "written" else NUMBER_GAPS)
    if is_text(distinct.type):
        cells = distinct.filter(pc.match_substring_regex(distinct, r"^\s*(#|Err:)"))
        gaps.update(text for text in map(label, cells.to_pylist()) if re.match(ERROR_CELL, text))
    factor = Factor(codes, labels, column.declared)
    if rule.spelling == "truth" or (rule.spelling != "written" and not _are_digits(distinct)):
        factor, tidy = _respelt(factor, gaps, column, rule), False
    if rule.named:
        return _named(used_only(_merge(factor, gaps)), rule.named)
    if not (tidy and gaps.isdisjoint(factor.labels)):
        factor = _merge(factor, gaps)
    stored_as_dictionary = pa.types.is_dictionary(values.type)
    return used_only(factor) if stored_as_dictionary and not column.declared else factor


def respell(text: str, spelling: Spelling, mark: str | None = None) -> str:
    """Write a number or a boolean as a table's would be. `mark` is the decimal mark, if known."""
    unsure = re.match(GROUPED, text) and mark != text[-4]
    if unsure or not NUMBER.fullmatch(text) or PADDED.match(text) or ("," in text and mark != ","):
        return TRUTHS.get(text.lower(), text)
    number = text.replace(",", ".")
    if whole := WHOLE.fullmatch(number):
        return BITS.get(whole[1], whole[1]) if spelling == "truth" else whole[1]
    return label(float(number)) if spelling == "number" else text


def used_only(factor: Factor) -> Factor:
    """Drop the labels that no row has."""
    seen = np.zeros(len(factor.labels) + 1, bool)
    seen[factor.codes] = True
    if seen[:-1].all():
        return factor
    recode = np.cumsum(seen, dtype=np.int32) - 1
    recode[-1] = -1
    labels = [factor.labels[i] for i in np.flatnonzero(seen[:-1]).tolist()]
    return Factor(recode.take(factor.codes), labels, factor.declared)


def decimal_of(column: Column, rule: Rule) -> str | None:
    """The decimal mark in a column's labels. A point is safe where nothing speaks for a comma."""
    return column.style.decimal or ("," if rule.comma or column.style.delimiter == ";" else ".")


def _are_digits(distinct: pa.Array) -> bool:
    if is_text(distinct.type):
        return not pc.ascii_is_decimal(distinct).false_count
    return bool(pa.types.is_integer(distinct.type))


def _respelt(factor: Factor, gaps: set[str], column: Column, rule: Rule) -> Factor:
    mark = decimal_of(column, rule)
    labels = ["" if text in gaps else respell(text, rule.spelling, mark) for text in factor.labels]
    first: dict[str, str] = {}
    for code, (text, new) in enumerate(zip(factor.labels, labels, strict=True)):
        if "." in new and first.setdefault(new, text) != text:
            raise BadValueError(
                int((factor.codes == code).argmax()),
                f"holds {text!r} beside {first[new]!r}, which may be one number or two codes,",
                f"Write them alike or, to keep them apart, pass missing={{'{COLUMN}': []}}.",
            )
    if rule.spelling == "number" and rule.is_binary:
        bits = {truth: bit for bit, truth in BITS.items()}
        labels = [bits.get(text, text) for text in labels]
    return Factor(factor.codes, labels, factor.declared)


def _encode(values: pa.Array) -> tuple[NDArray[np.int32], pa.Array]:
    if pa.types.is_signed_integer(values.type) and not values.null_count:
        # Whole numbers in a short span need no hashing.
        numbers = values.to_numpy()
        if np.count_nonzero(changes := numbers[1:] != numbers[:-1]) < len(numbers) // LONG_RUN:
            starts = np.append(0, changes.nonzero()[0] + 1)
            distinct, runs = np.unique(numbers[starts], return_inverse=True)
            lengths = np.diff(starts, append=len(numbers))
            return runs.astype(np.int32).repeat(lengths), pa.array(distinct)
        low, high = int(numbers.min()), int(numbers.max())
        if high - low < MAX_SPAN:
            codes = numbers.astype(np.int32)  # Any overflow cancels in the difference.
            codes -= np.int64(low).astype(np.int32)
            seen = np.zeros(high - low + 1, bool)
            seen[codes[:: len(codes) // (20 * len(seen)) + 1]] = True  # A sample may show them all.
            seen[[0, -1]] = True
            if not seen.all():
                seen[codes] = True
            if not seen.all():
                codes = (np.cumsum(seen, dtype=np.int32) - 1).take(codes)
            return codes, pa.array(np.flatnonzero(seen) + low)
    if not pa.types.is_dictionary(values.type):
        values = values.dictionary_encode()
    elif len(values.dictionary) > max(len(values) // 8, MAX_SPAN):  # Most belong to other chunks.
        used = values.indices.unique().drop_null().sort()
        indices = pc.index_in(values.indices, used)
        values = pa.DictionaryArray.from_arrays(indices, plain(values.dictionary).take(used))
    indices = values.indices.cast(pa.int32())
    if indices.null_count:
        indices = indices.fill_null(-1)
    return indices.to_numpy(), plain(values.dictionary)


def _labels(distinct: pa.Array) -> tuple[list[str], bool]:
    """Return each value's label, and whether the labels are sure to differ."""
    if not distinct.null_count:
        if pa.types.is_integer(distinct.type):
            return list(map(str, distinct.to_numpy().tolist())), True
        if (
            is_text(distinct.type)
            and pc.string_is_ascii(distinct).false_count == 0
            and pc.ascii_trim_whitespace(distinct).equals(distinct)
        ):
            labels = distinct.to_numpy(zero_copy_only=False).tolist()
            return labels, len(set(labels)) == len(labels)
    if pa.types.is_floating(distinct.type):
        # NumPy prints a float32 as it was typed: 0.1, not 0.10000000149.
        return [label(value) for value in distinct.to_numpy(zero_copy_only=False)], False
    return list(map(scalar_label, distinct)), False


def scalar_label(value: pa.Scalar) -> str:
    try:
        return label(value.as_py()) if value.is_valid else ""
    except (OverflowError, ValueError):  # Python's dates end in the year 9999.
        return str(value.cast(pa.string()))


def _merge(factor: Factor, gaps: set[str]) -> Factor:
    """Give equal labels one code, and the gaps -1."""
    known: dict[str, int] = {}
    recode = [-1 if text in gaps else known.setdefault(text, len(known)) for text in factor.labels]
    return Factor(
        np.array([*recode, -1], np.int32).take(factor.codes), list(known), factor.declared
    )


def _named(factor: Factor, named: Mapping[str, str]) -> Factor:
    """Use value labels as levels, in the order of their codes."""
    order = sorted(
        {*named, *factor.labels},
        key=lambda code: (
            float(code) if NUMBER.fullmatch(code) and "," not in code else np.inf,
            code,
        ),
    )
    position = {code: i for i, code in enumerate(order)}
    recode = np.array([*map(position.__getitem__, factor.labels), -1], np.int32)
    levels = [named.get(code, code) for code in order]
    return _merge(Factor(recode.take(factor.codes), levels, declared=True), {""})
