"""One column as stored, turned into numbers or into labels."""

import datetime
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from commoncurve.data.chunk import Factor

# Ways to write a missing value. Those in DOUBTFUL are also real labels: NA is North America.
GAPS = (".", "NaN", "nan", "NAN", "#N/A", "NULL", "null", "<NA>", "\\N")
DOUBTFUL = ("NA", "N/A", "n/a", "na")
NUMBER_GAPS = ("", *GAPS, *DOUBTFUL)
TRUTHS = {"true": "True", "false": "False"}
PADDED = re.compile(r"0\d+")  # A code such as 007, which is no quantity.
MAX_SPAN = 1 << 16


@dataclass(frozen=True)
class Style:
    """How a source writes its values.

    `untyped` sources, such as CSV, store numbers as text. `decimal` is None while the mark is
    unknown, and `european` then says that a point may group thousands. `missing` holds the user's
    codes. `gaps_seen` are the DOUBTFUL words that the source is known to use for missing numbers,
    and `quoted` says that it quotes its text, which tells a missing NA from the label "NA".
    """

    untyped: bool = False
    decimal: str | None = None
    european: bool = False
    missing: tuple[str, ...] | None = None
    gaps_seen: tuple[str, ...] = ()
    quoted: bool = False

    @property
    def literal(self) -> bool:
        """Whether every word is a label: in a typed source, or when told that gaps are blank."""
        told = self.missing is not None and (not self.missing or "" in self.missing)
        return told or not self.untyped


@dataclass(frozen=True)
class Column:
    """Some rows of a column. `named` holds the value labels of a Stata, SPSS or SAS variable."""

    values: pa.Array
    style: Style
    declared: bool = False
    named: Mapping[Any, str] | None = None


class BadValueError(Exception):
    """The value at `index` cannot be used. The caller knows the column, and adds it."""

    def __init__(self, index: int, problem: str, advice: str = "") -> None:
        super().__init__(index, problem, advice)
        self.index, self.problem, self.advice = index, problem, advice


def label(value: object) -> str:
    """Return the text by which a value is known as a name, a site or a level."""
    if isinstance(value, float | np.floating | Decimal):
        if value != value:
            return ""
        return str(int(value)) if float(value).is_integer() else str(value)
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    text = str(value)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip("\ufeff\u200b ")
    return text.strip()


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def decimal_mark(texts: pa.Array) -> str | None:
    """Return the commoner mark among the numbers in which it cannot be grouping thousands."""
    grouped = pc.match_substring_regex(texts, r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
    plain = texts.filter(pc.invert(grouped))
    point, comma = (
        pc.match_substring_regex(plain, rf"^[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?$").true_count
        for mark in ".,"
    )
    return "," if comma > point else "." if point else None


def to_numbers(column: Column) -> NDArray[Any]:
    """Return the values in their stored precision, with NaN where they are missing."""
    values, kind = column.values, column.values.type
    if pa.types.is_dictionary(kind):
        values, kind = _plain(values.dictionary).take(values.indices), kind.value_type
    if values.null_count == len(values):
        return np.full(len(values), np.nan, np.float32)
    if is_text(kind):
        values = _parse(_plain(values), column.style)
    elif pa.types.is_boolean(kind):
        values = values.cast(pa.int8())
    elif pa.types.is_decimal(kind):
        values = values.cast(pa.float64())
    elif pa.types.is_temporal(kind):
        raise BadValueError(
            _first(values.is_valid()),
            "holds a date or time",
            "Convert it to a number in the unit you want, such as days since the start, or write "
            "C(...) round a linear term for one level per value.",
        )
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise BadValueError(_first(values.is_valid()), f"holds a value of type {kind}")
    if values.null_count and values.type.bit_width <= 16:
        values = values.cast(pa.float32())
    numbers: NDArray[Any] = values.to_numpy(zero_copy_only=False)
    return blank_codes(numbers, column.style)


def blank_codes(numbers: NDArray[Any], style: Style) -> NDArray[Any]:
    """Replace the user's numeric codes for a missing value with NaN."""
    for code in style.missing or ():
        with suppress(ValueError):
            found = numbers == float(code)
            if found.any():
                numbers = np.where(found, np.float32(np.nan), numbers)
    return numbers


def _plain(values: pa.Array) -> pa.Array:
    return values.cast(pa.large_string()) if values.type == pa.string_view() else values


def _first(mask: pa.Array) -> int:
    return int(pc.index(mask, True).as_py())


def _parse(texts: pa.Array, style: Style) -> pa.Array:
    if style.decimal == "." or not (style.decimal or style.european):
        with suppress(pa.ArrowInvalid):
            # A cast is slow to fail, so a few values go first.
            texts[:256].cast(pa.float64())
            return texts.cast(pa.float64())
    texts = pc.utf8_trim_whitespace(texts)
    gaps = pc.is_in(texts, pa.array([*NUMBER_GAPS, *(style.missing or ())], texts.type))
    written = pc.if_else(gaps, pa.scalar(None, texts.type), texts)
    texts = pc.replace_substring(written, "\N{MINUS SIGN}", "-")
    mark = style.decimal or decimal_mark(texts)
    if mark == ",":
        # A point would group thousands here, so it is made to fail.
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    elif mark is None and style.european:
        texts = pc.replace_substring(texts, ".", "?")
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.float64())
    lower = pc.utf8_lower(texts)
    if pc.is_in(lower.drop_null(), pa.array(list(TRUTHS), lower.type)).false_count == 0:
        return pc.equal(lower, "true").cast(pa.int8())
    number = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
    index = _first(pc.invert(pc.match_substring_regex(lower, number)))
    raise _not_a_number(index, written[index].as_py())


def _not_a_number(index: int, text: str) -> BadValueError:
    if set(text) <= set("+-0123456789.,' \xa0\u202f") and any(map(str.isdigit, text)):
        advice = (
            "If it has a decimal mark, name the mark with decimal=',' or decimal='.'. "
            "Save numbers without thousands separators, and dates as numbers."
        )
    else:
        advice = (
            f"Correct it or, if it stands for a missing value, pass missing=[{text[:40]!r}]. "
            "For a linear term that holds categories, write C(...) round it."
        )
    return BadValueError(index, f"holds {text[:40]!r}, which is not a number,", advice)


def to_factor(column: Column, coded: bool = False) -> Factor:
    """Return the values as labels, with the code -1 where they are missing.

    `coded` says that the text stands for whole numbers or booleans, so that 3.0 is 3, TRUE is
    True and NA is missing. Only a declared order keeps labels that no row uses.
    """
    values, style = column.values, column.style
    if values.null_count == len(values):
        return Factor(np.full(len(values), -1, np.int32), [], column.declared)
    if pa.types.is_nested(values.type):
        raise BadValueError(_first(values.is_valid()), f"holds a value of type {values.type}")
    codes, distinct = _encode(values)
    if column.named is not None:
        return _named(codes, distinct.to_pylist(), column.named, style)
    labels, tidy = _labels(distinct)
    gaps = {"", *(style.missing or ())}
    if not style.literal:
        gaps.update(NUMBER_GAPS if coded else GAPS)
    if style.untyped and coded:
        labels, tidy = [_uncode(text) for text in labels], False
    factor = Factor(codes, labels, column.declared)
    if not (tidy and gaps.isdisjoint(labels)):
        factor = _merge(factor, gaps)
    stored_as_dictionary = pa.types.is_dictionary(values.type)
    return used_only(factor) if stored_as_dictionary and not column.declared else factor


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


def _encode(values: pa.Array) -> tuple[NDArray[np.int32], pa.Array]:
    if pa.types.is_signed_integer(values.type) and not values.null_count:
        # Whole numbers in a short span need no hashing.
        numbers = values.to_numpy()
        low, high = int(numbers.min()), int(numbers.max())
        if high == low:
            return np.zeros(len(numbers), np.int32), values[:1]
        if high - low < MAX_SPAN:
            codes = np.empty(len(numbers), np.int32)
            np.subtract(numbers, np.int64(low), out=codes, casting="unsafe")
            seen = np.zeros(high - low + 1, bool)
            seen[codes[: 20 * len(seen)]] = True  # Shuffled rows soon show every value.
            if not seen.all():
                seen[codes] = True
            if not seen.all():
                codes = (np.cumsum(seen, dtype=np.int32) - 1).take(codes)
            return codes, pa.array(np.flatnonzero(seen) + low)
    if not pa.types.is_dictionary(values.type):
        values = _plain(values).dictionary_encode()
    indices = values.indices.cast(pa.int32())
    if indices.null_count:
        indices = indices.fill_null(-1)
    return indices.to_numpy(), _plain(values.dictionary)


def _labels(distinct: pa.Array) -> tuple[list[str], bool]:
    """Return each value's label, and whether the labels are sure to differ."""
    if not distinct.null_count:
        if pa.types.is_integer(distinct.type):
            return distinct.cast(pa.string()).to_numpy(zero_copy_only=False).tolist(), True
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
    return ["" if value is None else label(value) for value in distinct.to_pylist()], False


def _uncode(text: str) -> str:
    whole, mark, zeros = text.replace(",", ".").partition(".")
    if mark and zeros in ("0", "00") and whole.lstrip("-").isdigit():
        return whole
    return TRUTHS.get(text.lower(), text)


def _merge(factor: Factor, gaps: set[str]) -> Factor:
    """Give equal labels one code, and the gaps -1."""
    known: dict[str, int] = {}
    recode = [-1 if text in gaps else known.setdefault(text, len(known)) for text in factor.labels]
    return Factor(
        np.array([*recode, -1], np.int32).take(factor.codes), list(known), factor.declared
    )


def _named(
    codes: NDArray[np.int32], distinct: list[Any], named: Mapping[Any, str], style: Style
) -> Factor:
    """Use value labels as levels, in the order of their codes."""
    gaps = {"", *(style.missing or ())}
    levels = sorted({value for value in (*distinct, *named) if value == value})
    position = {value: i for i, value in enumerate(levels)}
    recode = np.array([*(position.get(value, -1) for value in distinct), -1], np.int32)
    labels = ["" if label(value) in gaps else label(named.get(value, value)) for value in levels]
    return _merge(Factor(recode.take(codes), labels, declared=True), gaps)
