"""The summary of a fit. Its length does not grow with the number of sites."""

import numpy as np
import pandas as pd

from commoncurve.report.present import curves, families
from commoncurve.report.present.document import Part, Section, Table
from commoncurve.report.present.facts import INTERCEPT, Curve, Facts, Groups
from commoncurve.report.present.text import clip, count, interval, number, p_value, percent, some

MOST_TERMS = 12
SIDE_BY_SIDE = 4
MOST_SELECTED = 8


def sections(facts: Facts, of_curves: list[Section] | None = None) -> list[Section]:
    """`of_curves` stands in for the sections on the curves."""
    if of_curves is None:
        of_curves = [part for smooth in facts.smooths for part in _smooth_sections(facts, smooth)]
    return [
        Section(facts.formula, overview(facts)),
        *of_curves,
        Section("Linear terms", term_parts(facts, MOST_TERMS, SIDE_BY_SIDE)),
        Section("Variation between sites", variation_parts(facts)),
        Section("Sparse columns", selection_parts(facts, MOST_SELECTED)),
        Section("Notes", facts.notes),
    ]


def overview(facts: Facts) -> list[str]:
    sites = f" at {count(facts.sites, 'site')}" if len(facts.rows) > 1 else ""
    column = f" ({facts.site})" if facts.site and sites else ""
    settings = [f"Method {facts.method}", f"family {facts.family}"]
    settings += [f"{facts.splits:,} splits of each site"] * (facts.splits > 1)
    settings += [f"weights {facts.weights}"] * (facts.weights is not None)
    if facts.cluster is not None:
        settings.append(f"errors clustered by {facts.cluster} ({facts.clusters or 0:,} clusters)")
    elif facts.has_intervals:
        settings.append("robust errors" if facts.robust else "model-based errors")
    lines = [f"{count(facts.used, 'row')} used{sites}{column}.", ", ".join(settings) + "."]
    if facts.components is not None:
        random = ["the intercept"] * (facts.intercept == "random") + facts.random_terms
        random += [f"s({curve.variable})" for curve in facts.curves if curve.random]
        lines.append(f"Random between sites: {some(random, MOST_TERMS)}.")
    return [*lines, *families.outcome_lines(facts), *families.statistics(facts), *losses(facts)]


def dropped_by_cause(facts: Facts) -> pd.Series:
    return facts.rows.iloc[:, 4:].sum().sort_values(ascending=False, kind="stable")


def losses(facts: Facts) -> list[str]:
    """The rows that were dropped, and the sites that lost them all."""
    rows, causes, lines = facts.rows, dropped_by_cause(facts), []
    if len(causes):
        reasons = some([f"{cause} ({amount:,})" for cause, amount in causes.items()], 6)
        lines.append(f"Dropped {causes.sum():,} of {count(rows['read'].sum(), 'row')}: {reasons}.")
    vanished = rows[(rows["used"] == 0) & rows["site"].notna()]
    if len(vanished):
        why = [cause for cause in causes.index if vanished[cause].any()]
        why += ["no rows to read"] * bool((vanished["read"] == 0).any())
        names = some(vanished["site"].tolist())
        lines.append(
            f"No rows were used from {count(len(vanished), 'site')} ({some(why)}): {names}."
        )
    return lines


def term_parts(facts: Facts, most: int, side_by_side: int) -> list[Part]:
    """Up to `most` terms: in full at one site, site by site at a few, and as quantiles at many."""
    table = facts.terms
    shared, own = table[table["site"].isna()], table[table["site"].notna()]
    if facts.sites == 1:
        shared, own = table, table.iloc[:0]
    parts: list[Part] = []
    if len(table) and not (facts.least_squares or facts.cox):
        parts.append(f"Estimates are on the scale of the {facts.link_scale}.")
    means, shared = shared[facts.is_random(shared)], shared[~facts.is_random(shared)]
    if len(shared):
        parts += ["Shared by all sites:"] * (facts.sites > 1)
        parts += [full_table(facts, shared.iloc[:most]), *_more(len(shared) - most)]
    if len(means):
        parts += [
            f"Means of the random terms, with the {percent(facts.level)} range for a new site's "
            "true value:",
            _means(facts, means.iloc[:most]),
            *_more(len(means) - most),
        ]
    random, few = facts.is_random(own), facts.sites <= side_by_side
    if facts.intercepts_apart:
        random &= own["term"] != INTERCEPT
        parts.append(
            "The mean intercept holds where the sites' own terms are at their overall means. Each "
            "site's intercept holds where they are zero."
        )
    if facts.cox and len(own):
        parts.append("The sites' own estimates are log hazard ratios.")
    parts += _own_parts(own[random], most, few, shrunken=True)
    parts += _own_parts(own[~random], most, few, shrunken=False)
    if facts.baselines:
        baselines = [f"{name} = {level}" for name, level in facts.baselines.items()]
        word = "Reference levels" if facts.cox else "Baselines"
        parts.append(f"{word}: {some(baselines, most)}.")
    return parts + caveats(facts, table)


def variation_parts(facts: Facts) -> list[Part]:
    """The standard deviations of the random effects, and their correlations."""
    if (table := facts.components) is None:
        return []
    rows = []
    for term, sd, lower, upper, p in table[["term", "sd", "lower", "upper", "p_value"]].to_numpy():
        unit = min(upper - lower, 4 * sd if sd > upper / 100 else upper) / 4
        rows.append([term, number(sd, unit), interval(lower, upper, unit), p_value(p)])
    scale = "" if facts.least_squares else f", on the scale of the {facts.link_scale}"
    opening = f"The standard deviation of the sites' true values{scale}; p tests that it is zero."
    if facts.intercept == "random" and (facts.random_terms or facts.own_terms):
        where = ["the random terms are zero"] * bool(facts.random_terms)
        where += ["the sites' own terms are at their overall means"] * bool(facts.own_terms)
        opening += f" The intercept's is taken where {' and '.join(where)}."
    if any(curve.random for curve in facts.curves):
        opening += " A curve's is the root mean square of a site's departure from the mean curve."
    parts: list[Part] = [
        opening,
        Table(["term", "SD", f"{percent(facts.level)} interval", "p"], rows),
    ]
    names, matrix = table["term"].tolist(), table.iloc[:, 5:].to_numpy()
    pairs = [(i, k) for i in range(matrix.shape[1]) for k in range(i) if pd.notna(matrix[i, k])]
    if pairs:
        pairs.sort(key=lambda pair: -abs(matrix[pair]))
        listed = [f"{matrix[i, k]:z.2f} for {names[k]} with {names[i]}" for i, k in pairs]
        parts.append(f"Correlations, which are often poorly known: {some(listed, 3, '; ')}.")
    return parts


def full_table(facts: Facts, table: pd.DataFrame) -> Table:
    """A Cox model's has hazard ratios, and so no standard errors."""
    rows = []
    for row in table.itertuples():
        (value, lower, upper), unit = _shown(facts, row.se, row.estimate, row.lower, row.upper)
        error = [] if facts.cox else [number(unit, unit)]
        limits = interval(lower, upper, unit)
        rows.append([row.term, number(value, unit), *error, limits, p_value(row.p_value)])
    names = ["hazard ratio"] if facts.cox else ["estimate", "se"]
    return Table(["term", *names, f"{percent(facts.level)} interval", "p"], rows)


def caveats(facts: Facts, table: pd.DataFrame) -> list[str]:
    """A sentence for each kind of note on the coefficients, naming its terms and sites."""
    lines = []
    for note, noted in table[table["note"] != ""].groupby("note", sort=False):
        places: dict[str, list[str]] = {}
        for term, sites in noted.groupby("term", sort=False)["site"]:
            places.setdefault(_where(sites.dropna().tolist(), facts.sites), []).append(term)
        named = [some(terms, 3) + where for where, terms in places.items()]
        lines.append(f"{note[0].upper()}{note[1:]}. This applies to {some(named, 3, '; ')}.")
    return lines


def selection_parts(facts: Facts, most: int) -> list[Part]:
    if not facts.sparse:
        return []
    columns = facts.selected.groupby("term")["estimate"].agg(["size", "median"])
    columns = columns.assign(strength=columns["median"].abs())
    columns = columns.sort_values(["size", "strength"], ascending=False).iloc[:most]
    chosen = facts.selected["term"].nunique()
    if not chosen:
        return [f"Of {count(facts.sparse, 'column')}, none was selected."]
    rows = [[term, f"{size:,}", number(middle)] for term, size, middle, _ in columns.itertuples()]
    return [
        f"Of {count(facts.sparse, 'column')}, {chosen:,} {'was' if chosen == 1 else 'were'} "
        "selected at one site or more. Selection is no test, so these have no intervals."
        + f" The {most} used most widely:"
        * (chosen > most),
        Table(["column", "sites", "median estimate"], rows),
    ]


def _where(sites: list[str], total: int) -> str:
    if total == 1 or not sites:
        return ""
    return " at every site" if len(sites) == total else f" at {some(sites, 3)}"


def _more(left: int) -> list[str]:
    return [f"The table of coefficients has {count(left, 'more term')}."] if left > 0 else []


def _smooth_sections(facts: Facts, smooth: Curve | Groups) -> list[Section]:
    if isinstance(smooth, Curve):
        return [Section(smooth.name, curves.curve_parts(facts, smooth))]
    return [
        Section(smooth.name, curves.level_parts(facts, smooth)),
        Section(curves.difference_title(smooth), curves.difference_parts(facts, smooth)),
    ]


def _shown(facts: Facts, error: float, *values: float) -> tuple[list[float], float]:
    """An estimate and its limits on the scale of the tables, with the error to round them by."""
    if not facts.cox:
        return list(values), error
    with np.errstate(over="ignore"):
        ratios = np.exp(values).tolist()
    return ratios, ratios[0] * min(error, 1.0)


def _means(facts: Facts, means: pd.DataFrame) -> Table:
    table, rows = full_table(facts, means), []
    for row, cells in zip(means.itertuples(), table.rows, strict=True):
        (_, lower, upper), unit = _shown(facts, row.se, row.estimate, row.new_lower, row.new_upper)
        rows.append([*cells, interval(lower, upper, unit)])
    name = table.header[1] if facts.cox else "mean"
    return Table(["term", name, *table.header[2:], "new site"], rows)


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
