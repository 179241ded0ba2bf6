"""An exact study is `cc.fit`, through its files, for every family."""

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from fixtures.earlier import FAMILIES, _make_rows
from study import studies as s
from validation import network

ROWS = _make_rows().assign(status=lambda r: r.event * (1 + (r.v > 0.6)), set=np.arange(240) // 4)
ROWS["grade"] = pd.qcut(ROWS.y, 4, labels=False)
SITES = dict(list(ROWS.groupby("site")))
CAUSES = "Surv(time, status == 1, competing=status == 2) ~ s(w) + x + g"
SHARED = {"shared": "*"}
MODELS = {name: (f"{y} ~ s(w) + x + g", given) for name, (y, given) in FAMILIES.items()} | {
    "competing": (CAUSES, SHARED),
    "fine_gray": (CAUSES, SHARED | {"family": "fine_gray"}),
    "matched": ("high ~ s(w) + x", {"family": "conditional_logistic", "site": "set"}),
    "common level": ("high ~ s(w) + x", {"family": "binomial", "intercept": "common"}),
    "groups": ("y ~ s(w, by=g) + x", {"weights": "weight", "cluster": "ward", "subset": "v > 0.1"}),
    "random slopes": ("y ~ s(w) + x", {"intercept": "random", "random": ["x", "s(w)"]}),
    "random events": ("high ~ s(w) + x", SHARED | {"family": "binomial", "intercept": "random"}),
    "random hazards": ("Surv(entry, time, event) ~ s(w) + x", {"random": "x"}),
    "ordinal": ("grade ~ s(w) + x + g", {"family": "ordinal"}),
    "no curve": ("y ~ x * g", {}),
}


@pytest.fixture(scope="module")
def codebook():
    return cc.study.draft_codebook(ROWS, cluster="ward")


@pytest.mark.parametrize("name", MODELS)
def test_it_is_the_fit_to_the_pooled_rows(name, tmp_path, codebook, monkeypatch):
    formula, options = MODELS[name]
    if name == "gamma":  # Here cc.fit itself stops 0.009 se short of where it would end.
        monkeypatch.setattr("commoncurve.engine.fitting.stacked.THETA_TOLERANCE", 1e-5)
    found = s.run(tmp_path, SITES, formula, codebook=codebook, **options)
    expected = cc.fit(formula, ROWS if "site" in options else SITES, **options)
    for ours, theirs in [(found, expected)] + [(found.competing, expected.competing)] * (
        "comp" in name
    ):
        estimates, errors = s.gaps(ours, theirs)
        assert estimates < 0.01 and errors < 0.015
    assert found.n_used == expected.n_used and found.summary()


def test_every_family_is_among_those():
    from commoncurve.families import FAMILIES as KNOWN

    named = {options.get("family", name) for name, (_, options) in MODELS.items()}
    # Other tests register copies of three, under names that end in ML.
    assert named >= {name.removesuffix(" ML") for name in KNOWN}


def test_sparse_columns_are_too(tmp_path):
    sim = cc.simulate("paper", n=400, p=30, sites=2)
    data = {str(site): rows.drop(columns="site") for site, rows in sim.data.groupby("site")}
    options = {name: value for name, value in sim.options.items() if name != "site"}
    found, expected = (
        s.run(tmp_path, data, sim.formula, **options),
        cc.fit(sim.formula, data, **options),
    )
    pd.testing.assert_frame_equal(found.selected(), expected.selected(), rtol=1e-4)
    assert len(found.selected()) and s.gaps(found, expected)[0] < 0.01


def test_a_surface_is_too(codebook):
    found = network.run("y ~ te(w, v) + x", SITES, codebook, exact=True)["model"].surface()
    expected = cc.fit("y ~ te(w, v) + x", SITES).surface()
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options", "asked"),
    [
        (
            "high ~ s(w) + x + g",
            {"family": "binomial"},
            {"reference": {"g": "a"}, "scale": "ratio"},
        ),
        ("y ~ s(w) + x + g", {"weights": "weight", "subset": "v > 0.2"}, {}),
        ("Surv(time, event) ~ s(w) + x + g", SHARED, {"times": [0.3, 0.8], "rmst": True}),
        (CAUSES, SHARED, {"times": [0.3, 0.8], "risk": True, "reference": {"g": "a"}}),
    ],
)
def test_its_margins_are_the_fits(formula, options, asked, codebook):
    asked = {"values": {"g": ["a", "b"]}} | asked
    plan = {
        "models": {"m": {"formula": formula, **options}},
        "margins": {"r": {"model": "m", **asked}},
    }
    found = network.run(plan, SITES, codebook, exact=True)["r"]
    expected = cc.fit(formula, SITES, **options).margins(SITES, **asked, rows="fixed")
    assert (abs(found.estimate - expected.estimate) <= 0.01 * expected.se).all()
    np.testing.assert_allclose(found.se, expected.se, rtol=0.02)


def test_its_table_is_describes(codebook):
    table = {"columns": ["visits", "cost", "g", "w > 0.5"], "by": "site", "subset": "v > 0.1"}
    data = {site: rows.drop(columns="site") for site, rows in SITES.items()}
    book = {name: entry for name, entry in codebook.items() if name != "site"}
    found = network.run({"tables": {"one": table}}, data, book, exact=True)["one"]
    expected = cc.describe(data, **table)
    pd.testing.assert_frame_equal(
        found.drop(columns=["q1", "median", "q3"]), expected.drop(columns=["q1", "median", "q3"])
    )
    a_bin = np.ptp(codebook["cost"]["range"]) / 1024
    np.testing.assert_allclose(found["median"][4:8], expected["median"][4:8], atol=a_bin)
    np.testing.assert_array_equal(found["median"][:4], expected["median"][:4])


@pytest.mark.filterwarnings("ignore::commoncurve.CommonCurveWarning")
def test_sites_with_no_events_or_few_people_take_no_part(tmp_path):
    data = s.hospitals(150, "binomial", ("a", "b", "c", "none", "few", "tiny"))
    data["none"]["y"], data["tiny"] = 0.0, data["tiny"].head(5)
    data["few"].loc[5:, "x"] = np.nan
    found = s.run(tmp_path, data, family="binomial")
    expected = cc.fit(s.FORMULA, {site: data[site] for site in "abc"}, family="binomial")
    assert s.gaps(found, expected)[0] < 0.01 and cc.study.status(tmp_path).declined == ["tiny"]
    lost = found.rows.sum(numeric_only=True)
    assert (lost["no events at site"], lost["under 10 people at site"]) == (150, 5)


@pytest.mark.parametrize(
    ("file", "site", "formula", "options"),
    [
        ("nhanes", "cycle", "sbp ~ s(age) + s(hba1c) + sex + race + bp_meds", {}),
        ("ist", "country", "dead14 ~ s(sbp) + age + conscious", SHARED | {"family": "binomial"}),
        ("ist", "country", "Surv(days, died) ~ s(sbp) + age + conscious", SHARED),
    ],
)
def test_it_is_on_real_data(shared, file, site, formula, options):
    rows = pd.read_csv(shared / f"{file}.csv.gz")
    data = {name: each for name, each in rows.groupby(site) if len(each) > 400}
    found = network.run(formula, data, cc.study.draft_codebook(rows), exact=True, **options)
    assert max(s.gaps(found["model"], cc.fit(formula, data, **options))) < 0.01


def test_a_site_must_allow_exact_totals_and_then_its_own_sums(tmp_path):
    s.start(tmp_path, data := s.hospitals(), family="quantile")
    for given, words in (
        ({}, "worked out.*--allow-exact"),
        ({"allow_exact": True}, "no mask.*--allow-scores"),
    ):
        with pytest.raises(cc.CommonCurveError, match=words):
            cc.study.respond(tmp_path, data["north"], site="north", **given)
    assert not [*tmp_path.glob("replies/*")]


def test_only_counts_and_the_table_are_in_the_clear(tmp_path):
    s.start(tmp_path, data := s.hospitals())
    s.answer(tmp_path, {"north": data["north"]}, table=False)
    fit = s.finish(tmp_path, data)
    parts = [s.reply(tmp_path, "north", number).parts["model"] for number in (2, 3, 4)]
    assert (
        [*parts[0].clear] == ["rows"] and not parts[1].clear and not parts[2].clear["values"].any()
    )
    assert all(part.masked and part.message is None for part in parts)
    known = fit.coefficients().dropna(subset="estimate")
    assert {*known["site"]} == {"south", "east"}
