"""How the linear terms differ between sites: forests, and the tests of heterogeneity."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from commoncurve.report.document import (
    MOST_PICTURES,
    Form,
    Part,
    Picture,
    Section,
    Table,
    long_table,
)
from commoncurve.report.plots.forest import Forest, draw_forest
from commoncurve.report.text import count, number, p_value, some
from commoncurve.report.view import INTERCEPT, View


def sections(view: View, form: Form) -> Iterator[Section]:
    table = view.tests.heterogeneity.table
    parts = [*_forests(view, [])] if table is None else _tested(view, form, table)
    yield Section("Differences between sites", parts)


def _tested(view: View, form: Form, table: pd.DataFrame) -> list[Part]:
    table = table.sort_values(["p_value", "q_p_value"], kind="stable")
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
    p_values = ["p", "p, adjusted"] if view.is_random(table).any() else ["p, sum", "p, max"]
    header = ["term", "mean (se)", "SD", "I²", *p_values, "sites that differ"]
    parts: list[Part] = [
        *_forests(view, table["term"].tolist()),
        f"{_in_words(view.is_random(table))} {view.say(view.words.spread_note)}".rstrip(),
        long_table(header, rows, len(table), "Differences by term", open_rows=form.terms),
    ]
    noted = (table["note"] != "") & ~view.is_random(table)
    if notes := table.loc[noted, ["term", "note"]].to_numpy().tolist():
        parts.append(Table(["term", "note"], notes, (0, 1), "Sites left out of these tests"))
    return parts


def _in_words(random: pd.Series) -> str:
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


def _forests(view: View, order: Sequence[str]) -> list[Picture]:
    """Forests of the terms that differ by site, with those in `order` first."""
    own = view.terms.dropna(subset="site")
    found = own.dropna(subset="estimate")["term"].unique().tolist()
    slopes = set(found) - {INTERCEPT}
    ranked = [term for term in dict.fromkeys([*order, *found]) if term in slopes]
    shown = ranked[:MOST_PICTURES] or found
    if view.sites < 2 or not shown:
        return []
    forests = [Forest(view, term, lambda: view.tests.heterogeneity) for term in shown]
    draws = [partial(draw_forest, forest=each) for each in forests]
    caption = "Each site's estimate."
    if any(each.pooled for each in forests):
        caption += " A diamond spans the interval of the mean."
    if any(each.random for each in forests):
        caption += (
            " A random term's estimates are shrunken towards that mean, and the bar below it is "
            "where a new site's true value would lie."
        )
    if len(ranked) > len(shown):
        which = "those with the most evidence of a difference" if order else "the first"
        caption += f" Of {count(len(ranked), 'term')}, these are {which}."
    return [Picture(draws, max(each.height for each in forests), caption)]
