"""What a file cannot say about itself."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from commoncurve.data.columns.values import Rule, Style, label
from commoncurve.errors import CommonCurveError

Codes = Sequence[str | float] | float


@dataclass(frozen=True)
class ReadOptions:
    """How to read the data. Whatever is None is detected.

    `skip` counts the lines or sheet rows above the header, and `skip_after_header` the rows of
    wording under it. `sheet` is a name, or a position from 0. `missing` lists further codes for a
    missing value, or maps columns and patterns to such lists. `filesystem` is one of fsspec's or
    PyArrow's, and `storage_options` go to the one that fsspec opens for a URL.

    Examples:
        >>> read = cc.ReadOptions(missing={"site": [4]})
        >>> cc.fit("y ~ s(w)", rows, site="site", read=read).n_used
        1500
    """

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip: int | None = None
    sheet: str | int | None = None
    missing: Codes | Mapping[str, Codes] | None = None
    filesystem: Any = None
    storage_options: Mapping[str, Any] | None = None
    skip_after_header: int = 0

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '\r\n"'):
            raise CommonCurveError(f"delimiter must be one character, such as ';', not {mark!r}.")
        if self.decimal not in (None, ".", ","):
            raise CommonCurveError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        for name, count in ("skip", self.skip or 0), ("skip_after_header", self.skip_after_header):
            if not isinstance(count, Integral) or count < 0:
                raise CommonCurveError(f"{name} must be a number of lines, not {count!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise CommonCurveError(
                f"encoding must be a name such as 'utf-8' or 'cp1252', not {self.encoding!r}."
            ) from None

    @property
    def style(self) -> Style:
        """The style of a source that says nothing more about itself."""
        return Style(decimal=self.decimal)


def missing_rule(codes: Codes, for_column: bool, earlier: Rule) -> Rule:
    """Add the user's codes to a rule. None at all, or "" among them, keeps the rest as written."""
    texts = tuple(
        map(label, codes if isinstance(codes, Iterable) and not isinstance(codes, str) else [codes])
    )
    literal = not texts or "" in texts
    return Rule(
        missing=earlier.missing + texts,
        literal=earlier.literal or literal,
        confirmed=earlier.confirmed or (literal and for_column),
    )
