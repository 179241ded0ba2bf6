"""The standard deviations of the random effects, and their correlations."""

from collections.abc import Iterator

import pandas as pd

from commoncurve.report.document import Form, Part, Section, Table
from commoncurve.report.text import interval, number, p_value, percent, some
from commoncurve.report.view import View


def sections(view: View, form: Form) -> Iterator[Section]:
    if (table := view.components) is None:
        return
    rows = []
    for term, sd, lower, upper, p in table[["term", "sd", "lower", "upper", "p_value"]].to_numpy():
        unit = min(upper - lower, 4 * sd if sd > upper / 100 else upper) / 4
        rows.append([term, number(sd, unit), interval(lower, upper, unit), p_value(p)])
    scale = view.say(view.words.on_scale)
    whose, header = (
        "groups" if view.grouping else "sites",
        ["term", "SD", f"{percent(view.level)} interval", "p"],
    )
    opening = f"The standard deviation of the {whose}' true values{scale}; p tests that it is zero."
    if view.options.intercept == "random" and (view.labels.random or view.labels.own):
        where = ["the random terms are zero"] * bool(view.labels.random)
        where += ["the sites' own terms are at their overall means"] * bool(view.labels.own)
        opening += f" The intercept's is taken where {' and '.join(where)}."
    if any(curve.random for curve in view.curves):
        opening += " A curve's is the root mean square of a site's departure from the mean curve."
    shown = Table(header, rows)
    if view.grouping:
        rows = [[group, *row] for group, row in zip(table["group"], rows, strict=True)]
        shown = Table(["group", *header], rows, (0, 1))
    parts: list[Part] = [opening, shown, *_correlations(view, table), *_median_ratios(view, table)]
    yield Section(f"Variation between {whose}", parts)


def _correlations(view: View, table: pd.DataFrame) -> Iterator[str]:
    found = []
    for i, row in table.iterrows():
        before = table[(table.index < i) & (table["group"] == row["group"])]
        where = f" in {row['group']}" * bool(view.grouping)
        for other in before["term"]:
            if pd.notna(value := row.get(f"corr({other})")):
                found.append((-abs(value), f"{value:z.2f} for {other} with {row['term']}{where}"))
    if listed := [text for _, text in sorted(found, key=lambda pair: pair[0])]:
        yield f"Correlations, which are often poorly known: {some(listed, 3, '; ')}."


def _median_ratios(view: View, table: pd.DataFrame) -> Iterator[str]:
    for row in table.dropna(subset="median_ratio").itertuples() if "median_ratio" in table else ():
        unit = min(row.median_ratio_upper - row.median_ratio_lower, row.median_ratio) / 4
        between = f"levels of {row.group}" if view.grouping else "sites"
        yield (
            f"Between two {between} drawn at random, the median {view.words.ratio} of the higher "
            f"to the lower is {number(row.median_ratio, unit)} "
            f"({interval(row.median_ratio_lower, row.median_ratio_upper, unit)})."
        )
