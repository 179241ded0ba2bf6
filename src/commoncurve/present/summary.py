"""The summary of a fit. Its length does not grow with the number of sites."""

import pandas as pd

from commoncurve.present.document import Part, Section, Table
from commoncurve.present.facts import INTERCEPT, Curve, Facts
from commoncurve.present.text import clip, count, exact, number, p_value, percent, some

MOST_TERMS = 12
SIDE_BY_SIDE = 4
MOST_SELECTED = 8


def sections(facts: Facts) -> list[Section]:
    return [
        Section(facts.formula, overview(facts)),
        *(Section(c.name, curve_parts(facts, c)) for c in facts.curves),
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
    if facts.event is not None:
        lines.append(f"The event is {facts.response} = {facts.event}.")
    return [*lines, statistics(facts), *losses(facts)]


def statistics(facts: Facts) -> str:
    found = facts.statistics.dropna()
    aic = "AIC" if facts.components is None else "conditional AIC"
    shown = {
        "events": lambda value: f"{value:,.0f} events" if value % 1 == 0 else "",
        "dispersion": lambda value: f"dispersion {value:.4g}",
        "deviance_explained": lambda value: f"deviance explained {value:.1%}",
        "aic": lambda value: f"{aic} {value:,.1f}",
    }
    text = ", ".join(filter(None, (say(found[k]) for k, say in shown.items() if k in found)))
    return f"{text[0].upper()}{text[1:]}."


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


def curve_meaning(facts: Facts, curve: Curve) -> str:
    """What the curve's values are, as a phrase that can label an axis."""
    if curve.reference is not None:
        what = curve.ratio or f"difference in {facts.link_scale}"
        return f"{what} against {curve.variable} = {exact(curve.reference)}"
    if facts.intercept == "common" and curve is facts.curves[0]:
        return f"{facts.link_scale} with other terms at zero"
    return f"{facts.link_scale} relative to the curve's mean"


def curve_parts(facts: Facts, curve: Curve) -> list[Part]:
    table, level = curve.brief, percent(facts.level)
    opening = (
        f"Values are {'the ' * (curve.reference is not None)}{curve_meaning(facts, curve)}. "
        f"The curve has {curve.edf:.1f} effective degrees of freedom."
    )
    if not curve.has_intervals:
        rows = [[exact(at), number(value)] for at, value in table.iloc[:, :2].to_numpy()]
        closing = "This fit gives no intervals: see the notes."
        return [f"{opening} {closing}", Table([curve.variable, "estimate"], rows, ())]
    rows = []
    for at, value, error, *limits in table.to_numpy():
        unit = error * value if curve.ratio else table["se"].median()
        pairs = zip(limits[::2], limits[1::2], strict=True)
        ranges = [interval(lower, upper, unit) if error else "" for lower, upper in pairs]
        rows.append([exact(at), number(value, unit), *ranges])
    header = [curve.variable, curve.ratio or "estimate", f"{level} interval", f"{level} band"]
    closing = "An interval holds at one value, and the band at all values at once."
    if curve.random:
        header.append("new site")
        closing += (
            f" Both are for the mean. The last column is the {level} range for a new site's true "
            "curve, without its intercept."
        )
    return [f"{opening} {closing}", Table(header, rows, ())]


def term_parts(facts: Facts, most: int, side_by_side: int) -> list[Part]:
    """Up to `most` terms: in full at one site, site by site at a few, and as quantiles at many."""
    table = facts.terms
    shared, own = table[table["site"].isna()], table[table["site"].notna()]
    if facts.sites == 1:
        shared, own = table, table.iloc[:0]
    parts: list[Part] = []
    if len(table) and not facts.least_squares:
        parts.append(f"Estimates are on the scale of the {facts.link_scale}.")
    means, shared = shared[facts.is_random(shared)], shared[~facts.is_random(shared)]
    if len(shared):
        parts += ["Shared by all sites:"] * (facts.sites > 1)
        parts += [full_table(shared.iloc[:most], facts.level), *_more(len(shared) - most)]
    if len(means):
        parts += [
            f"Means of the random terms, with the {percent(facts.level)} range for a new site's "
            "true value:",
            _means(means.iloc[:most], facts.level),
            *_more(len(means) - most),
        ]
    random, few = facts.is_random(own), facts.sites <= side_by_side
    if facts.intercepts_apart:
        random &= own["term"] != INTERCEPT
        parts.append(
            "The mean intercept holds where the sites' own terms are at their overall means. Each "
            "site's intercept holds where they are zero."
        )
    parts += _own_parts(own[random], most, few, shrunken=True)
    parts += _own_parts(own[~random], most, few, shrunken=False)
    if facts.baselines:
        baselines = [f"{name} = {level}" for name, level in facts.baselines.items()]
        parts.append(f"Baselines: {some(baselines, most)}.")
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


def full_table(table: pd.DataFrame, level: float) -> Table:
    rows = [
        [
            row.term,
            number(row.estimate, row.se),
            number(row.se, row.se),
            interval(row.lower, row.upper, row.se),
            p_value(row.p_value),
        ]
        for row in table.itertuples()
    ]
    return Table(["term", "estimate", "se", f"{percent(level)} interval", "p"], rows)


def interval(lower: float, upper: float, error: float) -> str:
    return "-" if pd.isna(lower) else f"{number(lower, error)} to {number(upper, error)}"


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


def _means(means: pd.DataFrame, level: float) -> Table:
    table = full_table(means, level)
    ranges = [interval(row.new_lower, row.new_upper, row.se) for row in means.itertuples()]
    rows = [[*row, new] for row, new in zip(table.rows, ranges, strict=True)]
    return Table(["term", "mean", *table.header[2:], "new site"], rows)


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
