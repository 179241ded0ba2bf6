"""The report, and a fit's display in a notebook."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from commoncurve.report.present import curves, paper, pictures, summary, wording
from commoncurve.report.present.document import Part, Section, Table
from commoncurve.report.present.facts import INTERCEPT, Curve, Facts, Groups, Pooled, Tested, Tests
from commoncurve.report.present.margins import Margins, margins_parts
from commoncurve.report.present.page import as_html
from commoncurve.report.present.text import count, interval, number, p_value, percent, some

MOST_TERMS = 40
SIDE_BY_SIDE = 5
MOST_SELECTED = 20
MOST_DEPARTURES = 6  # Of more curves, those with the least p-values get a plot.
OPEN_ROWS = 15  # A longer table by site is folded away.
MOST_ROWS = 2000  # A longer one is cut, so that the page stays quick to open.


def report(
    facts: Facts,
    tests: Tests,
    effects: pd.DataFrame,
    pooled: Mapping[str, Pooled],
    lines: Mapping[str, pd.DataFrame],
    margins: Sequence[Margins] = (),
) -> str:
    """`pooled` has the diamond of each term's forest, and `lines` the sites' random curves.

    `effects` is the table for a paper.
    """
    opening = [wording.model_in_words(facts), " ".join(summary.overview(facts))]
    sections = [
        Section(facts.formula, opening),
        Section("Notes", facts.notes),
        *_smooths(facts, lines),
        Section("Table for a paper", paper.paper_parts(facts, effects)),
        Section("Standardised estimates", [p for m in margins for p in _margins(facts, m)]),
        Section("Tests", [*_tests(facts, tests), *paper.term_test_parts(tests.terms)]),
        Section("Proportional hazards", paper.proportional_parts(tests.proportional)),
        Section("Departures from the curve", _departures(facts, tests)),
        Section("Linear terms", _terms(facts)),
        Section("Variation between sites", summary.variation_parts(facts)),
        Section("Differences between sites", _differences(facts, tests.heterogeneity, pooled)),
        Section("Sparse columns", summary.selection_parts(facts, MOST_SELECTED)),
        Section("Residuals", pictures.residual_pictures(facts)),
        Section("Rows", _rows(facts)),
        Section(
            "Methods, to adapt", [wording.methods(facts, tests, margins), *wording.sources(facts)]
        ),
    ]
    return as_html(sections, whole_page=True)


def notebook(facts: Facts, lines: Mapping[str, pd.DataFrame]) -> str:
    """The summary, with a plot of each curve."""
    return as_html(summary.sections(facts, _smooths(facts, lines)), whole_page=False)


def _smooths(facts: Facts, lines: Mapping[str, pd.DataFrame]) -> list[Section]:
    return [
        section
        for smooth in facts.smooths
        for section in (
            _groups(facts, smooth) if isinstance(smooth, Groups) else [_curve(facts, smooth, lines)]
        )
    ]


def _curve(facts: Facts, curve: Curve, lines: Mapping[str, pd.DataFrame]) -> Section:
    parts: list[Part] = [pictures.curve_picture(facts, curve), *curves.curve_parts(facts, curve)]
    parts += _extremes(facts, [curve])
    if curve.random:
        parts.append(pictures.sites_picture(facts, curve, lines[curve.variable]))
    return Section(curve.name, parts)


def _groups(facts: Facts, groups: Groups) -> list[Section]:
    title = curves.difference_title(groups)
    levels: list[Part] = [pictures.groups_picture(facts, groups.curves, groups.name)]
    levels += [*curves.level_parts(facts, groups, in_full=True), *_extremes(facts, groups.curves)]
    differences: list[Part] = [*pictures.difference_pictures(facts, groups, title)]
    differences += curves.difference_parts(facts, groups, in_full=True)
    return [Section(groups.name, levels), Section(title, differences)]


def _extremes(facts: Facts, shown: Sequence[Curve]) -> list[Table]:
    rows, by = [], [str(shown[0].by)] if len(shown) > 1 else []
    for curve in shown:
        if curve.extremes is None or not curve.has_intervals:
            return []
        for r in curve.extremes.itertuples():
            unit, group = abs(r.upper - r.lower) / 4, [str(curve.group)] if by else []
            limits = interval(r.lower, r.upper, unit)
            rows.append([*group, r.extreme, number(r.estimate, unit), limits, r.note])
    header = [*by, "extreme", shown[0].variable, f"{percent(facts.level)} interval", "note"]
    return [_long(header, rows, len(rows), "Extremes", words=1 + len(by))]


def _margins(facts: Facts, margins: Margins) -> list[Part]:
    opening, table, *rest = margins_parts(facts, margins, MOST_ROWS)
    if isinstance(table, Table) and len(table.rows) > OPEN_ROWS:
        table = replace(table, folded=f"Every value ({len(table.rows):,})")
    return [opening, *pictures.margins_pictures(facts, margins), table, *rest]


def _tests(facts: Facts, tests: Tests) -> list[Part]:
    asked = [(f"{groups.name} have one shape", groups.equal) for groups in facts.groups]
    for s, flat in tests.flat.items():
        curve = facts.curves[s]
        null = "constant" if curve.multiplier else "flat" if curve.centred else "zero"
        name = f"The curve in {curve.variable}" if curve.random else curve.name
        asked += [
            (f"{curve.name} is {null}", flat),
            (f"{curve.name} is a straight line", tests.linear[s]),
            (f"{name} is the same at every site", tests.common[s]),
        ]
    asked.append(("Each linear term is the same at every site", tests.heterogeneity))
    rows = [
        [claim, "not tested" if test.p_value is None else p_value(test.p_value), test.description]
        for claim, test in asked
    ]
    return [
        "A small p-value is evidence against the hypothesis. With many rows, a difference too "
        "slight to matter can have one, so read the tests beside the plots.",
        Table(["hypothesis", "p", "test"], rows, (0, 2)),
        *(
            f"{groups.name} are too many to test each for a straight line, or between sites. For "
            "one level, pass by= to test_curve or test_common_curve."
            for groups in facts.groups
            if groups.many
        ),
    ]


def _departures(facts: Facts, tests: Tests) -> list[Part]:
    parts: list[Part] = []
    ranked = sorted(tests.common, key=lambda s: (p := tests.common[s].p_value) is None or p)
    for s, test in tests.common.items():
        if test.table is None:
            continue
        curve = facts.curves[s]
        table = test.table.sort_values(["p_value", "departure"], ascending=[True, False])
        unit = table["largest"].median()
        rows = [
            [
                r.site,
                f"{r.rows:,}",
                number(r.departure, unit),
                number(r.largest, unit),
                p_value(r.p_value),
                r.note,
            ]
            for r in table.iloc[:MOST_ROWS].itertuples()
        ]
        header = ["site", "rows", "typical departure", "largest", "p", "note"]
        if test.curves is not None and s in ranked[:MOST_DEPARTURES]:
            parts.append(pictures.departure_picture(facts, curve, test))
        else:
            parts.append(f"From {curve.subject}:")
        parts.append(_long(header, rows, len(table), "Departures by site, least p-value first"))
    if parts:
        parts.append(
            "The typical departure is a root mean square over the site's rows, less what noise "
            "would give. The p-values allow for the number of sites."
        )
    return parts


def _terms(facts: Facts) -> list[Part]:
    parts, table = summary.term_parts(facts, MOST_TERMS, SIDE_BY_SIDE), facts.terms
    if len(table) and (facts.sites > 1 or len(table) > MOST_TERMS):
        shown = table.iloc[:MOST_ROWS]
        full = summary.full_table(facts, shown)
        random, own = facts.is_random(shown), shown["site"].notna()
        sites = shown["site"].fillna("all sites").mask(random & ~own, "mean of sites")
        if facts.intercepts_apart:
            random &= shown["term"] != INTERCEPT
        notes = shown["note"].mask(random & own, ("shrunken; " + shown["note"]).str.rstrip("; "))
        rows = [[s, *row, n] for s, row, n in zip(sites, full.rows, notes, strict=True)]
        header = ["site", *full.header, "note"]
        parts.append(_long(header, rows, len(table), "Every coefficient", words=2, open_rows=0))
    return parts


def _differences(facts: Facts, test: Tested, pooled: Mapping[str, Pooled]) -> list[Part]:
    if test.table is None:
        return [*pictures.forest_pictures(facts, [], pooled)]
    table = test.table.sort_values(["p_value", "q_p_value"], kind="stable")
    rows = [
        [
            r.term,
            number(r.estimate, r.se) + ("" if pd.isna(r.se) else f" ({number(r.se, r.se)})"),
            number(r.tau2**0.5, r.se),
            "-" if pd.isna(r.i2) else f"{r.i2:.0%}",
            p_value(r.q_p_value),
            p_value(r.p_value),
            some(r.sites_differing, 2),
        ]
        for r in table.itertuples()
    ]
    p_values = ["p", "p, adjusted"] if facts.is_random(table).any() else ["p, sum", "p, max"]
    header = ["term", "mean (se)", "SD", "I²", *p_values, "sites that differ"]
    parts: list[Part] = [
        *pictures.forest_pictures(facts, table["term"].tolist(), pooled),
        _differences_in_words(facts.is_random(table))
        + (" The mean and SD are of log hazard ratios." if facts.cox else ""),
        _long(header, rows, len(table), "Differences by term", open_rows=MOST_TERMS),
    ]
    noted = (table["note"] != "") & ~facts.is_random(table)
    if notes := table.loc[noted, ["term", "note"]].to_numpy().tolist():
        parts.append(Table(["term", "note"], notes, (0, 1), "Sites left out of these tests"))
    return parts


def _differences_in_words(random: pd.Series) -> str:
    """`random` marks the random ones among the terms that were tested."""
    sentences = [
        "SD is the spread of the sites' true coefficients, and I² the share of the variation in "
        "their unshrunken estimates that is beyond chance."
    ]
    if not random.all():
        sentences.append(
            f"{'For a term that is not random, the' if random.any() else 'The'} mean is a weighted "
            "mean over these sites. The first p-value sums the evidence of all sites. The second "
            "takes the most extreme site, and allows for every site and term tested."
        )
    if random.any():
        sentences.append(
            "For a random term, the mean is that of the population of sites. Both p-values test "
            "that its SD is zero, and the second allows for every term tested."
        )
    return " ".join(sentences)


def _rows(facts: Facts) -> list[Part]:
    table, causes = facts.rows, summary.dropped_by_cause(facts)
    read = int(table["read"].sum())
    parts: list[Part] = [f"Of {count(read, 'row')} read, {facts.used:,} were used."]
    if len(causes):
        parts[0] = f"{parts[0]} A row with several faults is counted under the first."
        rows = [[cause, f"{n:,}", f"{n / read:.1%}"] for cause, n in causes.items()]
        parts.append(Table(["dropped for", "rows", "share"], rows))
    if len(table) > 1:
        title = "Rows by site"
        if len(table) > MOST_ROWS:
            table = table.sort_values("dropped", ascending=False, kind="stable")
            title += ", most dropped first"
        rows = []
        for site, *amounts in table.iloc[:MOST_ROWS].to_numpy():
            lost = zip(table.columns[4:], amounts[3:], strict=True)
            why = ", ".join(f"{cause} ({n:,})" for cause, n in lost if n)
            name = "(no site)" if pd.isna(site) else site
            rows.append([name, *(f"{n:,}" for n in amounts[:3]), why])
        parts.append(_long(["site", "read", "used", "dropped", "causes"], rows, len(table), title))
    return parts


def _long(
    header: list[str],
    rows: list[list[str]],
    total: int,
    title: str,
    words: int = 1,
    open_rows: int = OPEN_ROWS,
) -> Table:
    """The first `rows` of `total`. Their last column is a remark, left out if it is all blank."""
    left: tuple[int, ...] = (*range(words), len(header) - 1)
    if not any(row[-1] for row in rows):
        header, rows, left = header[:-1], [row[:-1] for row in rows], left[:-1]
    size = f"the first {len(rows):,} of {total:,}" if total > len(rows) else f"{total:,}"
    return Table(header, rows, left, f"{title} ({size})" if total > open_rows else None)
