"""What a file cannot say about itself."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from commoncurve.data.values import Style, label
from commoncurve.errors import CommonCurveError


@dataclass(frozen=True)
class ReadOptions:
    """How to read the data. Whatever is None is detected.

    `skip` counts the lines or sheet rows above the header. `sheet` is a name, or a position from
    0. `missing` lists further codes for a missing value. `filesystem` is one of fsspec's or
    PyArrow's, and `storage_options` go to the one that fsspec opens for a URL.
    """

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip: int | None = None
    sheet: str | int | None = None
    missing: Sequence[str | float] | None = None
    filesystem: Any = None
    storage_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if isinstance(self.missing, str | int | float):
            object.__setattr__(self, "missing", (self.missing,))
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '\r\n"'):
            raise CommonCurveError(f"delimiter must be one character, such as ';', not {mark!r}.")
        if self.decimal not in (None, ".", ","):
            raise CommonCurveError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.skip is not None and (not isinstance(self.skip, int) or self.skip < 0):
            raise CommonCurveError(f"skip must be a number of lines, not {self.skip!r}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise CommonCurveError(
                f"encoding must be a name such as 'utf-8' or 'cp1252', not {self.encoding!r}."
            ) from None

    @property
    def style(self) -> Style:
        """The style of a source that says nothing more about itself."""
        missing = None if self.missing is None else tuple(map(label, self.missing))
        return Style(decimal=self.decimal, missing=missing)
