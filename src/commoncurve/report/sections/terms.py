"""The linear terms: in full at one site, site by site at a few, and as quantiles at many."""

from collections.abc import Iterator

import pandas as pd

from commoncurve.report.document import MOST_ROWS, Form, Part, Section, Table, long_table
from commoncurve.report.text import (
    clip,
    count,
    degrees,
    interval,
    number,
    p_value,
    percent,
    some,
    upper_first,
)
from commoncurve.report.view import INTERCEPT, View


def sections(view: View, form: Form) -> Iterator[Section]:
    table, words, most = view.terms, view.words, form.terms
    shared, own = table[table["site"].isna()], table[table["site"].notna()]
    if view.sites == 1:
        shared, own = table, table.iloc[:0]
    parts: list[Part] = []
    if len(table) and words.terms_note:
        parts.append(view.say(words.terms_note))
    means, shared = shared[view.is_random(shared)], shared[~view.is_random(shared)]
    if len(shared):
        parts += ["Shared by all sites:"] * (view.sites > 1)
        parts += [_table(view, form, shared.iloc[:most]), *_more(len(shared) - most)]
    if len(means):
        parts += [
            f"Means of the random terms, with the {percent(view.level)} range for a new site's "
            "true value:",
            _means(view, form, means.iloc[:most]),
            *_more(len(means) - most),
        ]
    random, few = view.is_random(own), view.sites <= form.columns
    if view.intercepts_apart:
        random &= own["term"] != INTERCEPT
        parts.append(
            "The mean intercept holds where the sites' own terms are at their overall means. Each "
            "site's intercept holds where they are zero."
        )
    if len(own) and words.own_note:
        parts.append(view.say(words.own_note))
    parts += _own_parts(own[random], most, few, shrunken=True)
    parts += _own_parts(own[~random], most, few, shrunken=False)
    if splines := [v.label for v in view.model.formula.predictors if v.df]:
        parts.append(f"The table of coefficients also has those of {some(splines, most)}.")
    response, levels = view.model.formula.response.label, view.model.levels
    idle = {
        response,
        *(factor.label for group in view.model.formula.groups for factor in group.factors),
    }
    if baselines := [f"{name} = {found[0]}" for name, found in levels.items() if name not in idle]:
        parts.append(f"{words.baselines}: {some(baselines, most)}.")
    if any(variable.cut for variable in view.model.formula.predictors):
        trends = view.tests.terms[view.tests.terms["term"].str.startswith("trend in cut(")]
        parts += [f"p for {r.term}: {p_value(r.p_value)}." for r in trends.dropna().itertuples()]
    parts += _caveats(view, table)
    if form.report and len(table) and (view.sites > 1 or len(table) > most):
        parts.append(_every(view, form))
    yield Section("Linear terms", parts)


def _table(view: View, form: Form, table: pd.DataFrame) -> Table:
    """On the scale that the family's tables have. Only the report has room for `df`."""
    rows, headings = [], view.words.headings
    for row in table.itertuples():
        (value, lower, upper), unit = view.words.tabled(row.se, row.estimate, row.lower, row.upper)
        cells = [number(value, unit), number(unit, unit)][: len(headings)]
        cells += [interval(lower, upper, unit), *[degrees(row.df)] * form.report]
        rows.append([row.term, *cells, p_value(row.p_value)])
    limits = f"{percent(view.level)} interval"
    return Table(["term", *headings, limits, *["df"] * form.report, "p"], rows)


def _means(view: View, form: Form, means: pd.DataFrame) -> Table:
    table, rows, headings = _table(view, form, means), [], view.words.mean_headings
    for r, cells in zip(means.itertuples(), table.rows, strict=True):
        (_, lower, upper), unit = view.words.tabled(r.se, r.estimate, r.new_lower, r.new_upper)
        rows.append([*cells, interval(lower, upper, unit)])
    return Table(["term", *headings, *table.header[1 + len(headings) :], "new site"], rows)


def _every(view: View, form: Form) -> Table:
    shown = view.terms.iloc[:MOST_ROWS]
    full, random, own = _table(view, form, shown), view.is_random(shown), shown["site"].notna()
    sites = shown["site"].fillna("all sites").mask(random & ~own, "mean of sites")
    if view.intercepts_apart:
        random &= shown["term"] != INTERCEPT
    notes = shown["note"].mask(random & own, ("shrunken; " + shown["note"]).str.rstrip("; "))
    rows = [[s, *row, n] for s, row, n in zip(sites, full.rows, notes, strict=True)]
    header = ["site", *full.header, "note"]
    return long_table(header, rows, len(view.terms), "Every coefficient", words=2, open_rows=0)


def _own_parts(own: pd.DataFrame, most: int, few: bool, shrunken: bool) -> list[Part]:
    if own.empty:
        return []
    names = own["term"].unique()
    shown = own[own["term"].isin(names[:most])]
    if few:
        errors = ", with standard errors in brackets" * bool(own["se"].notna().any())
        opening = f"{'Shrunken estimates at' if shrunken else 'At'} each site{errors}:"
    elif shrunken:
        opening = "The sites' shrunken estimates, which vary less than their true values:"
    else:
        opening = "The spread of the sites' estimates, noise included:"
    return [opening, _side_by_side(shown) if few else _quantiles(shown), *_more(len(names) - most)]


def _side_by_side(own: pd.DataFrame) -> Table:
    cells: dict[str, list[str]] = {}
    for row in own.itertuples():
        error = "" if pd.isna(row.se) else f" ({number(row.se, row.se)})"
        cells.setdefault(row.term, [row.term]).append(number(row.estimate, row.se) + error)
    return Table(["term", *(clip(site, 24) for site in own["site"].unique())], list(cells.values()))


def _quantiles(own: pd.DataFrame) -> Table:
    rows, marks = [], {"least": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "most": 1}
    if own["site"].nunique() > 100:  # The extremes would only show the smallest sites.
        marks = {f"{share:.0%}": share for share in (0.05, 0.25, 0.5, 0.75, 0.95)}
    for term, group in own.groupby("term", sort=False):
        values, error = group["estimate"], group["se"].median()
        found = [number(value, error) for value in values.quantile(list(marks.values()))]
        rows.append([term, f"{values.count():,}", *found])
    return Table(["term", "sites", *marks], rows)


def _caveats(view: View, table: pd.DataFrame) -> list[str]:
    """A sentence for each kind of note on the coefficients, naming its terms and sites."""
    lines = []
    for note, noted in table[table["note"] != ""].groupby("note", sort=False):
        places: dict[str, list[str]] = {}
        for term, sites in noted.groupby("term", sort=False)["site"]:
            places.setdefault(_where(sites.dropna().tolist(), view.sites), []).append(term)
        named = [some(terms, 3) + where for where, terms in places.items()]
        lines.append(f"{upper_first(note)}. This applies to {some(named, 3, '; ')}.")
    return lines


def _where(sites: list[str], total: int) -> str:
    if total == 1 or not sites:
        return ""
    return " at every site" if len(sites) == total else f" at {some(sites, 3)}"


def _more(left: int) -> list[str]:
    return [f"The table of coefficients has {count(left, 'more term')}."] if left > 0 else []
