"""CSV files that a spreadsheet opens without running anything."""

import re

import pandas as pd

from commoncurve.storage.streams import FORMULA, NEGATIVE_NUMBER

_FORMULA, _NEGATIVE_NUMBER = re.compile(FORMULA), re.compile(NEGATIVE_NUMBER)


def to_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run gets a leading apostrophe. Numbers keep every digit.

    Excel needs a byte-order mark to read UTF-8, so a file that goes beyond ASCII has one.
    """
    words = table.select_dtypes(exclude="number")
    safe = table.assign(**{name: words[name].map(_inert, na_action="ignore") for name in words})
    text = safe.rename(columns=_inert).to_csv(index=False, lineterminator="\r\n")
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")


def _inert(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text
