"""What a site's replies hold, and what they leave out."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import commoncurve as cc
from commoncurve.engine.messages.wire import encode
from commoncurve.study.checks import numbers
from commoncurve.study.grouping import grouped
from study import studies as s
from validation import unmasked


def unusual(w=131.0625, level="Intersex", outcomes=(7.125, -6.375), tiny=9):
    """North's row 0 has an extreme w and its row 1 a level of its own. Tiny has five rows."""
    data = {**s.hospitals(), "tiny": s.hospital(tiny, 5)}
    data["north"].loc[0, "w"], data["north"].loc[1, "sex"] = w, level
    data["north"].loc[[0, 1], "y"] = outcomes
    return data


def readable(study):
    """All that a Gaussian study's coordinator can read, other than keys and fingerprints."""
    sites = ("north", "south", "east")
    clear = [(s.reply(study, k, 1).message, s.reply(study, k, 3).table) for k in sites]
    return [*map(list, clear), *(list(s.totals(study, n).values()) for n in (2, 3))]


def test_nothing_readable_depends_on_the_unusual_people(tmp_path):
    """So no attack on all the rounds together can find their values."""
    fit = s.run(tmp_path / "a", unusual())
    s.run(tmp_path / "b", unusual(190.5, "Other", (-3.0, 4.0), tiny=10))
    assert encode(readable(tmp_path / "a")) == encode(readable(tmp_path / "b"))
    assert b"Intersex" not in b"".join(s.snapshot(tmp_path / "a").values())
    assert "'tiny' released nothing" in " ".join(fit.notes)


def test_after_the_survey_only_the_table_is_in_the_clear(tmp_path, records):
    s.run(tmp_path, s.hospitals(family="binomial"), family="binomial")
    last = cc.study.status(tmp_path).round
    survey = s.reply(tmp_path, "north", 1).message
    assert survey.counts.sums.size == 0 and survey.histograms[0].counts.min() >= 5
    for number in range(2, last + 1):
        reply = s.reply(tmp_path, "north", number)
        assert bool(list(numbers(reply))) == (number == last) == (reply.table is not None)
    copies = [json.loads(p.read_text())["content"] for p in records.glob("*/reply-2-unmasked.json")]
    own = sum(np.array(copy["working"]["vector"]["values"]) for copy in copies)
    np.testing.assert_allclose(own, s.totals(tmp_path, 2)["working"].vector, atol=1e-12)


def test_the_robust_total_does_not_hold_the_residual_of_a_brackets_only_man(tmp_path):
    """His entry is the mean squared residual of his neighbours, however his own changes."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"w": np.arange(400) // 20, "y": rng.normal(size=400)})
    rows["sex"] = np.where(np.arange(400) % 2, "M", "F")
    rows.loc[100:119, "sex"], rows.loc[100, ["sex", "y"]] = "F", ("M", 4.0)
    options = {"shared": "sex", "intercept": "common"}
    s.run(tmp_path, {"north": rows}, "y ~ s(w) + sex", **options)
    spline = s.request(tmp_path, "north", 3).message.model.smooths[0].spline
    men = s.totals(tmp_path, 3)["errors"].meat[-1, :-1]
    by_age = np.linalg.lstsq(spline.matrix(np.arange(20.0)).T, men)[0]
    residuals = rows["y"] - cc.fit("y ~ s(w) + sex", rows, **options).predict(rows)
    assert residuals[100] ** 2 > 12
    assert by_age[5] == pytest.approx((residuals[100:120] ** 2).mean(), rel=0.05)


def edited(column, rows, value):
    def edit(table):
        table.loc[rows, column] = value
        return table

    return edit


@pytest.mark.parametrize(
    ("formula", "shared", "edit", "cause", "rows"),
    [
        (s.FORMULA, (), edited("sex", [3, 4, 5, 6], "X"), "rare value of sex", [3, 4, 5, 6]),
        (s.FORMULA, (), edited("w", [3, 4], [150, 151]), "outlying w", [3, 4]),
        (s.FORMULA, "x", edited("x", [3, 4], [500, 510]), "outlying x", [3, 4]),
        (s.FORMULA, (), edited("y", [3], 9999), "outlying y", [3]),
        ("y ~ s(w) + z", "z", edited("z", [3, 4], 2), "rare value of z", [3, 4]),
        ("y ~ s(w) + z*sex", "*", edited("z", [3, 5], 1), "rare value of z:sex", [3, 5]),
    ],
)
def test_rows_that_a_total_would_show_are_withheld(tmp_path, formula, shared, edit, cause, rows):
    table = s.hospital(0, 80).assign(z=np.arange(80) // 40)
    if "z*" in formula:
        table = table.assign(sex=["F", "M"] * 40, z=(np.arange(80) % 4 == 0) * 1)
    table = edit(table)
    s.reach(tmp_path, {"north": table}, 2, formula, shared=shared)
    withheld = cc.study.respond(tmp_path, table, site="north").withheld
    assert withheld == {f"withheld: {cause}": len(rows)}
    kept = cc.study.guarded_rows(tmp_path, table, site="north").index
    assert sorted(set(table.index) - set(kept)) == rows


def test_a_level_that_one_site_names_is_kept_at_all():
    data = s.hospitals()
    data["north"].loc[:4, "sex"], data["south"].loc[0, "sex"] = "X", "X"
    assert unmasked.study(s.FORMULA, data, shared="sex")[0].n_used == 180


@pytest.mark.parametrize(
    ("family", "edit", "withheld"),
    [
        ("gaussian", edited("g", range(9), "c"), ["g[T.c]"]),
        ("gaussian", edited("g", range(10), "c"), []),
        (
            "gaussian",
            edited("g", range(9, 100), ["b", "c", "c"] * 30 + ["b"]),
            ["(Intercept)", "g[T.b]", "g[T.c]"],
        ),
        ("gaussian", edited("x", [3], 500), ["x", "g[T.c]"]),
        (
            "binomial",
            edited(["g", "y"], range(20), [["c", 1.0]] * 2 + [["c", 0.0]] * 18),
            ["g[T.c]"],
        ),
        ("binomial", edited(["g", "y"], range(20), [["c", 1.0]] * 3 + [["c", 0.0]] * 17), []),
    ],
)
def test_a_table_leaves_out_what_rests_on_few_people(family, edit, withheld):
    data = {k: v.assign(g=list("abc" * 33 + "a")) for k, v in s.hospitals(100, family).items()}
    data["north"] = edit(data["north"].assign(g=list("ab" * 50)))
    fit = unmasked.study("y ~ s(w) + x + g", data, family=family)[0]
    table = fit.coefficients().query("site == 'north' and estimate.isna()")
    assert table["term"].tolist() == withheld
    assert table["note"].str.startswith("withheld").all()
    sites, north = fit.estimate.sites, fit.estimate.names.index("north")
    hidden = fit.estimate.tables.withheld[north] > 0
    for array in (sites.values, sites.covariance, sites.z_on_x, sites.inverse):
        assert not array[north][hidden].any()


@pytest.mark.parametrize(
    ("table", "options", "reason"),
    [
        (s.hospital(0, 19), {}, "19 usable"),
        (s.hospital(0)[:0], {}, "0 usable"),
        (s.hospital(0).assign(y=np.arange(60) < 2), {"family": "binomial"}, "than 3"),
        (s.hospital(0).assign(g=np.arange(60) % 4), {"cluster": "g"}, "5 clusters"),
    ],
)
def test_a_site_with_too_little_releases_nothing(tmp_path, table, options, reason):
    cc.study.init(tmp_path, s.FORMULA, sites=["north"], **options)
    response = cc.study.respond(tmp_path, table, site="north")
    assert reason in str(response)
    content = json.loads(response.path.read_text())["content"]
    filled = {name for name, value in content.items() if value is not None}
    assert filled == {"type", "study", "site", "round", "request"}
    with pytest.raises(cc.CommonCurveError, match="No site released anything"):
        cc.study.advance(tmp_path)


def test_with_scores_a_site_with_no_events_declines_among_many(tmp_path):
    cc.study.init(tmp_path, s.FORMULA, sites=list("abcde"), family="binomial", sparse="g*")
    table = s.hospital(0).assign(y=0.0, g1=np.arange(60) % 3)
    assert cc.study.respond(tmp_path, table, site="a", allow_scores=True).declined


def test_the_survey_hides_small_counts_rare_levels_and_clusters(tmp_path):
    table = s.hospital(0, 80).assign(patient=np.arange(80))
    table["sex"] = pd.Categorical(table["sex"], ["M", "Rare", "Unused", "F"])
    table.loc[0, "sex"], table.loc[1:4, "x"], table.loc[5:9, "y"] = "Rare", np.nan, np.nan
    cc.study.init(tmp_path, s.FORMULA, sites=["north"], cluster="patient", shared="*")
    assert b"Rare" not in cc.study.respond(tmp_path, table, site="north").path.read_bytes()
    survey = s.reply(tmp_path, "north", 1).message
    assert survey.orders == {"sex": [["M", "F"]]}
    assert survey.dropped == [("north", "missing y", 5)]
    assert len(survey.clusters) == len(survey.cells) == 0


def test_one_patients_visits_count_as_one_person(tmp_path):
    table = s.hospital(0, 300).assign(patient=np.arange(300) // 20)
    table.loc[:39, "sex"] = "X"
    s.run(tmp_path, {"north": table}, cluster="patient")
    rows = cc.study.guarded_rows(tmp_path, table, site="north")
    assert "X" not in set(rows["sex"])
    assert rows.groupby("w")["patient"].nunique().min() >= 4
    assert np.linalg.matrix_rank(s.totals(tmp_path, 3)["errors"].meat) <= 13 // 3


def test_terms_in_the_smooths_variable_take_its_brackets(tmp_path):
    data = s.hospitals()
    s.reach(tmp_path, data, 2, "y ~ s(w) + log(w):sex")
    rows = pd.concat([cc.study.guarded_rows(tmp_path, v, site=k) for k, v in data.items()])
    assert rows.groupby("w").size().min() >= 20
    np.testing.assert_allclose(rows["log(w)"], np.log(rows["w"]))


def test_fingerprints_and_keys_differ_between_studies(tmp_path):
    for name in "ab":
        s.reach(tmp_path / name, s.hospitals(), 2)
    one, other = (s.reply(tmp_path / name, "north", 1) for name in "ab")
    assert one.data != other.data and one.opening.key != other.opening.key


def test_a_row_that_joins_a_tie_leaves_no_trace_in_its_value():
    ages = np.array([*[78.0] * 5, *[79.0] * 5, *[80.0] * 9, 83.0])
    assert set(grouped(ages, 5)) == {78, 79, 80}


@settings(max_examples=150)
@given(st.lists(st.integers(0, 40) | st.floats(-1e3, 1e3), min_size=6), st.integers(3, 6))
def test_groups_are_large_enough_and_keep_order_and_ties(values, size):
    values = np.sort(np.array(values, float))
    result = grouped(values, size)
    assert np.unique(result, return_counts=True)[1].min() >= size
    assert (np.diff(result) >= 0).all()
    assert (np.diff(result)[np.diff(values) == 0] == 0).all()
