"""A first table as a paper prints it."""

import pandas as pd

from commoncurve.report.text import number


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """The table of `describe` with a column for each group, and its figures as text."""
    lines: dict[tuple[str, str], dict[str, str]] = {}
    for variable, rows in table.groupby("variable", sort=False):
        for row in rows.itertuples():
            if pd.isna(row.level):
                mean, sd, low, median, high = (
                    number(value, row.sd / 10)
                    for value in (row.mean, row.sd, row.q1, row.median, row.q3)
                )
                cells = {"mean (SD)": f"{mean} ({sd})", "median (IQR)": f"{median} ({low}, {high})"}
            else:
                cells = {row.level: f"{row.n:,} ({number(row.percent, 1)}%)"}
            for line, text in cells.items():
                lines.setdefault((variable, line), {})[row.group] = text
        if rows["missing"].any():
            gaps = zip(rows["group"], rows["missing"], strict=True)
            lines[variable, "(missing)"] = {group: f"{count:,}" for group, count in gaps}
    index = pd.MultiIndex.from_tuples(lines, names=["variable", "figure"])
    return pd.DataFrame([*lines.values()], index=index).reset_index(allow_duplicates=True)
