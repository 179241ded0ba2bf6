"""A column as numbers."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from commoncurve.data.columns.values import (
    COLUMN,
    ERROR_CELL,
    NUMBER_GAPS,
    TRUTHS,
    BadValueError,
    Column,
    Rule,
    Style,
    first_true,
    is_text,
    plain,
)
from commoncurve.errors import listing

GROUPED = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
# Decimals that no list of ticked boxes looks like: -1,5 and 3,05 and 2,2 and 72,5 and 0,1416.
NOT_TICKS = re.compile(
    r"-\d*,\d+|(\d+),\1|(0|[1-9]\d*),0\d+|([3-8]\d|\d{3,}),\d|0,\d{3,}|\d+,\d{5,}(e.*)?"
)
AS_FACTOR = f"For a linear term that holds categories, write C({COLUMN})."


class WordsError(BadValueError):
    """A column that must hold numbers has only these `words`, so none is a missing value."""

    def __init__(self, index: int, problem: str, words: list[str]) -> None:
        super().__init__(index, problem, f"Give each of {listing(words)} a number. {AS_FACTOR}")
        self.words = words


def has_decimal_commas(texts: Iterable[str]) -> bool:
    return any(NOT_TICKS.fullmatch(text) for text in texts if "," in text)


def decimal_mark(texts: pa.Array) -> str | None:
    """Return the commoner mark among the numbers in which it cannot be grouping thousands."""
    ungrouped = texts.filter(pc.invert(pc.match_substring_regex(texts, GROUPED)))
    point, comma = (
        pc.match_substring_regex(ungrouped, rf"^[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?$").true_count
        for mark in ".,"
    )
    return "," if comma > point else "." if point else None


def to_numbers(column: Column, rule: Rule) -> NDArray[Any]:
    """Return the values in their stored precision, with NaN where they are missing."""
    values = plain(column.values)
    if pa.types.is_dictionary(values.type):
        values = plain(values.dictionary).take(values.indices)
    kind = values.type
    if values.null_count == len(values):
        return np.full(len(values), np.nan, np.float32)
    if is_text(kind):
        values = _parse(values, column.style, rule)
    elif pa.types.is_boolean(kind):
        values = values.cast(pa.int8())
    elif pa.types.is_decimal(kind):
        values = values.cast(pa.float64())
    elif pa.types.is_temporal(kind):
        raise BadValueError(
            first_true(values.is_valid()),
            "holds a duration" if pa.types.is_duration(kind) else "holds a date or time",
            f"Convert it to a number in your unit, such as days since the start. {AS_FACTOR}",
        )
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise BadValueError(first_true(values.is_valid()), f"holds a value of type {kind}")
    if values.null_count and values.type.bit_width <= 16:
        values = values.cast(pa.float32())
    numbers = blank_codes(values.to_numpy(zero_copy_only=False), rule)
    for code, text in rule.doubtful.items():
        if (found := numbers == float(code)).any():
            raise BadValueError(
                int(found.argmax()),
                f"is used as numbers, but holds {code}, labelled {text!r},",
                f"Name the labels or codes that stand for no answer, as in missing={{'{COLUMN}': "
                f"[{text!r}]}}. If the rest are real numbers, add '' to that list, or give an "
                "empty list.",
            )
    return numbers


def blank_codes(numbers: NDArray[Any], rule: Rule) -> NDArray[Any]:
    """Replace the user's numeric codes for a missing value with NaN."""
    for code in (*rule.missing, *(code for code, level in rule.named.items() if not level)):
        with suppress(ValueError):
            found = numbers == float(code)
            if found.any():
                numbers = np.where(found, np.float32(np.nan), numbers)
    return numbers


def _parse(texts: pa.Array, style: Style, rule: Rule) -> pa.Array:
    points_may_group = style.decimal == "," or (not style.decimal and style.delimiter == ";")
    if not points_may_group:
        with suppress(pa.ArrowInvalid):
            # A cast is slow to fail, so a few values go first.
            texts[:256].cast(pa.float64())
            return texts.cast(pa.float64())
    texts = pc.utf8_trim_whitespace(texts)
    gaps = pc.is_in(texts, pa.array([*NUMBER_GAPS, *rule.missing], texts.type))
    if pc.or_(pc.starts_with(texts, "#"), pc.starts_with(texts, "Err:")).true_count:
        gaps = pc.or_(gaps, pc.match_substring_regex(texts, ERROR_CELL))
    written = pc.if_else(gaps, pa.scalar(None, texts.type), texts)
    texts = pc.replace_substring(written, "\N{MINUS SIGN}", "-")
    mark = style.decimal or decimal_mark(texts)
    if mark == "," and not (style.decimal or style.delimiter != "," or rule.comma):
        mark = "," if has_decimal_commas(texts.drop_null().unique().to_pylist()) else "."
    if mark == "," or (mark is None and points_may_group):
        texts = pc.replace_substring(texts, ".", "?")  # It may group thousands, so it must fail.
    if mark == ",":
        texts = pc.replace_substring(texts, ",", ".")
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.float64())
    lower = pc.utf8_lower(texts)
    if pc.is_in(lower.drop_null(), pa.array([*TRUTHS, "0", "1"], lower.type)).false_count == 0:
        return pc.or_(pc.equal(lower, "true"), pc.equal(lower, "1")).cast(pa.int8())
    number = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
    index = first_true(pc.invert(readable := pc.match_substring_regex(lower, number)))
    text = written[index].as_py()[:40]
    problem = f"holds {text!r}, which is not a number,"
    if advice := _advice(text):
        raise BadValueError(index, problem, advice)
    if not readable.true_count and len(words := written.drop_null().unique()) > 1:
        raise WordsError(index, problem, sorted(words.to_pylist()))
    advice = f"Correct it or, if it stands for a missing value, pass missing=[{text!r}]."
    raise BadValueError(index, problem, f"{advice} {AS_FACTOR}")


def _advice(text: str) -> str:
    """What to do with text that is meant as a quantity, and nothing for any other."""
    if re.fullmatch(r"[\d.,]+ ?\+|[<>≤≥]=? ?[\d.,]+", text):
        return f"It gives only a bound. Replace it with the number to use. {AS_FACTOR}"
    if re.fullmatch(r"\d{1,4}(([-/.])\d\d?\2|[- ]?[A-Za-z]{3,9}[- ]?)\d{1,4}([ T]\d.*)?", text):
        return (
            "Convert dates to a number, such as days since the start. Surv() and time= take them "
            f"as 2024-12-31. {AS_FACTOR}"
        )
    if re.match(r"-?[\d.]+ (sec|min|hour|day|week|month|year)|-?\d+:\d\d", text):
        return f"Convert each duration to a number in your unit. {AS_FACTOR}"
    if re.fullmatch(r"[-+]?[.,]?[0-9][0-9.,'\s]*", text):
        return (
            "If it has a decimal mark, name the mark with decimal=',' or decimal='.'. Save "
            f"numbers without thousands separators. {AS_FACTOR}"
        )
    return ""
