"""CSV files that a spreadsheet opens without running anything."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def to_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run gets a leading apostrophe. Numbers keep every digit.

    Excel needs a byte-order mark to read UTF-8, so a file that goes beyond ASCII has one.
    """
    words = table.select_dtypes(exclude="number")
    safe = table.assign(**{name: words[name].map(_inert, na_action="ignore") for name in words})
    text = safe.rename(columns=_inert).to_csv(index=False, lineterminator="\r\n")
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")


def curves_csv(curves: Mapping[str, pd.DataFrame]) -> bytes:
    """One curve's table or, stacked under the columns `smooth` and `at`, those of several."""
    if len(curves) == 1:
        return to_csv(*curves.values())
    tables = {
        name: table.rename(columns={table.columns[0]: "at"}) for name, table in curves.items()
    }
    return to_csv(pd.concat(tables, names=["smooth"]).reset_index("smooth"))


def margins_csv(tables: Sequence[pd.DataFrame]) -> bytes:
    """Tables of margins, stacked under a first column that says what each row holds."""
    stacked = pd.concat(tables, ignore_index=True)
    scales = [table.attrs["scale"] for table in tables for _ in range(len(table))]
    stacked.insert(0, "(measure)" if "measure" in stacked else "measure", scales)
    return to_csv(stacked)


def _inert(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text
