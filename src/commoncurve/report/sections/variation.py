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
    opening = f"The standard deviation of the sites' true values{scale}; p tests that it is zero."
    if view.options.intercept == "random" and (view.labels.random or view.labels.own):
        where = ["the random terms are zero"] * bool(view.labels.random)
        where += ["the sites' own terms are at their overall means"] * bool(view.labels.own)
        opening += f" The intercept's is taken where {' and '.join(where)}."
    if any(curve.random for curve in view.curves):
        opening += " A curve's is the root mean square of a site's departure from the mean curve."
    parts: list[Part] = [
        opening,
        Table(["term", "SD", f"{percent(view.level)} interval", "p"], rows),
    ]
    names, matrix = table["term"].tolist(), table.iloc[:, 5:].to_numpy()
    pairs = [(i, k) for i in range(matrix.shape[1]) for k in range(i) if pd.notna(matrix[i, k])]
    if pairs:
        pairs.sort(key=lambda pair: -abs(matrix[pair]))
        listed = [f"{matrix[i, k]:z.2f} for {names[k]} with {names[i]}" for i, k in pairs]
        parts.append(f"Correlations, which are often poorly known: {some(listed, 3, '; ')}.")
    yield Section("Variation between sites", parts)
