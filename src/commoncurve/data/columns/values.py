"""One column as stored, what is known of how to read it, and the text of a value."""

import datetime
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Literal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Ways to write a missing value. Those in DOUBTFUL are also real labels: NA is North America.
GAPS = (".", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "\\N")
DOUBTFUL = ("NA", "N/A", "n/a", "na")
NUMBER_GAPS = ("", *GAPS, *DOUBTFUL)
# A spreadsheet's error cell in any language: #VALUE!, #NAME?, #¡DIV/0!, #N/A, #NV, Err:502.
ERROR_CELL = r"^(#([^\s\da-z][^\sa-z]{2,12}[!?]|N/[ABD]|N\.[AD]\.|NV|Н/Д|GETTING_DATA)|Err:5\d\d)$"
TRUTHS = {"true": "True", "false": "False"}
NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")
PADDED = re.compile(r"0\d+")  # A code such as 007, which is no quantity.

Spelling = Literal["written", "whole", "number", "truth"]


@dataclass(frozen=True)
class Style:
    """How a source writes its values.

    `untyped` sources, such as CSV, store numbers as text. `decimal` is None while the mark is
    unknown, and `delimiter` is that of a text file. `gaps_seen` are the DOUBTFUL words that the
    source is known to use for missing numbers, and `quoted` says that it quotes its text, which
    tells a missing NA from the label "NA". A `literal` source has no word for a missing label.
    """

    untyped: bool = False
    decimal: str | None = None
    delimiter: str = ","
    gaps_seen: tuple[str, ...] = ()
    quoted: bool = False
    literal: bool = False


@dataclass(slots=True)
class Column:
    """Some rows of a column. `declared` says that its dictionary's order was chosen."""

    values: pa.Array
    style: Style
    declared: bool = False


@dataclass(frozen=True)
class Rule:
    """How to read one column of the model, in every table and file.

    Attributes:
        missing: The user's codes for a missing value.
        literal: The user said that no other word is missing.
        confirmed: The user said so of this very column, which settles other doubts too.
        named: The level for each code that has a value label, or "" where it is missing.
        named_in: The same by table, where tables give one label different codes.
        doubtful: The value labels of the codes that must not be used as numbers.
        spelling: Which labels are respelt: 3.0 as 3 ("whole"), 0.50 as 0.5 too ("number"), or
            1 and TRUE as True ("truth").
        comma: The column is known to have decimal commas.
        witness: A table that other tables must agree with, and `known` some of its labels.
    """

    missing: tuple[str, ...] = ()
    literal: bool = False
    confirmed: bool = False
    named: Mapping[str, str] = field(default_factory=dict)
    named_in: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    doubtful: Mapping[str, str] = field(default_factory=dict)
    spelling: Spelling = "written"
    comma: bool = False
    witness: str = ""
    known: frozenset[str] = frozenset()

    @property
    def is_binary(self) -> bool:
        """Whether the witness has 0 and 1, for which another table may write False and True."""
        return "0" in self.known and self.known <= {"0", "1"}

    def within(self, table: str) -> "Rule":
        return replace(self, named=self.named_in[table]) if table in self.named_in else self


def keeps_words(style: Style, rule: Rule) -> bool:
    """Whether words such as NA are labels: in a typed source, or when told that gaps are blank."""
    return style.literal or rule.literal or not style.untyped


class BadValueError(Exception):
    """The value at `index` cannot be used. The caller puts the column's name for COLUMN."""

    def __init__(self, index: int, problem: str, advice: str = "") -> None:
        super().__init__(index, problem, advice)
        self.index, self.problem, self.advice = index, problem, advice


COLUMN = "\0column"


def label(value: object) -> str:
    """Return the text by which a value is known as a name, a site or a level."""
    if type(value) is str and value.isascii():
        return value.strip()
    if isinstance(value, float | np.floating | Decimal):
        if value != value:
            return ""
        if float(value).is_integer():
            return str(int(value))
        return str(value.normalize() if isinstance(value, Decimal) else value)
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):  # As a clock shows it, and on past 24 hours.
        hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
        minutes = (datetime.datetime.min + datetime.timedelta(0, rest.total_seconds())).time()
        return f"{'-' if value.days < 0 else ''}{hours:02}{str(minutes)[2:]}"
    text = str(value)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip("\ufeff\u200b ")
    return text.strip()


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def plain(values: pa.Array) -> pa.Array:
    """Return the values in a type that PyArrow computes with: not a view, nor an extension."""
    kind = values.type
    if not isinstance(kind, pa.BaseExtensionType):
        return values.cast(pa.large_string()) if kind == pa.string_view() else values
    if kind.extension_name == "arrow.bool8":
        return values.storage.cast(pa.bool_())
    if kind.extension_name == "arrow.uuid":
        codes = values.storage.dictionary_encode()
        texts = [str(UUID(bytes=stored)) for stored in codes.dictionary.to_pylist()]
        return pa.DictionaryArray.from_arrays(codes.indices, pa.array(texts, pa.string()))
    if kind.extension_name in ("pandas.period", "pandas.interval"):
        return pa.array(
            values.to_pandas().map(str, na_action="ignore"), pa.string(), from_pandas=True
        )
    return plain(values.storage)


def first_true(mask: pa.Array) -> int:
    return int(pc.index(mask, True).as_py())
