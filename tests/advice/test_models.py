"""What errors suggest about models that the data cannot bear, and about questions to a fit."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import expit

import commoncurve as cc
from advice.support import BINOMIAL, BY_SITE, LINEAR, ROWS, assert_same, fit, said, settings
from study.studies import CODEBOOK, finish, gaps, hospitals, reach


def people(count, each, seed=0):
    """Each has a level of their own and a `trait`. The slopes of x, and of z, are 1."""
    rng, person = np.random.default_rng(seed), np.repeat(np.arange(count), each)
    x, z, noise = rng.normal(size=(3, len(person)))
    level, trait = rng.normal(size=(2, count))[:, person]
    columns = {"person": person, "x": x, "z": z, "w": rng.random(len(x)), "trait": trait}
    outcomes = {"y": level + x + z + noise, "event": 1 * (rng.random(len(x)) < expit(x + z))}
    return pd.DataFrame(columns | outcomes).assign(clinic=person % 8)


def assert_slope_of_one(found):
    row = found.coefficients().query("term == 'x'").iloc[0]
    assert abs(row.estimate - 1) < 3 * row.se and row.se < 0.3


RANDOM = {"site": "person", "intercept": "random", "shared": "*"}
PERSON, CLUSTER = {"site": "person"}, {"site": None, "cluster": "person"}
LIMITS = {
    "sites": "engine.sites.survey.MAX_SITES",
    "levels": "engine.sites.survey.MAX_LEVELS",
    "random": "model.coding.MAX_RANDOM",
}


@pytest.mark.parametrize(
    ("formula", "size", "options", "advice", "change"),
    [
        ("y ~ x", (40, 5), RANDOM | {"cluster": "clinic"}, "leave out cluster=", {"cluster": None}),
        (
            "y ~ x",
            (40, 5),
            RANDOM | {"cluster": "clinic"},
            "pass it as site=, and the sites as cluster=",
            {"site": "clinic", "cluster": "person"},
        ),
        (
            "event ~ x + z",
            (600, 3),
            PERSON | BINOMIAL | {"shared": "*"},
            "family='conditional_logistic'",
            {"family": "conditional_logistic"},
        ),
        (
            "event ~ x + z",
            (300, 5),
            PERSON | BINOMIAL | {"shared": "*"},
            "intercept='random' and shared='*'",
            RANDOM,
        ),
        ("y ~ x", (40, 5), RANDOM | {"site": None}, "Set site=", PERSON),
        (
            "y ~ x + trait",
            (40, 5),
            RANDOM | {"random": "trait"},
            "Name it in shared=",
            {"random": None},
        ),
        (
            "y ~ x + I(z * (person == 0))",
            (60, 4),
            RANDOM | {"random": "I(z * (person == 0))"},
            "Name the term in shared=",
            {"random": None},
        ),
        (
            "y ~ x",
            (40, 5),
            PERSON | {"shared": "*", "random": "1"},
            "intercept='random'",
            RANDOM | {"random": None},
        ),
    ],
)
def test_advice_on_random_effects_and_small_sites(formula, size, options, advice, change):
    rows = people(*size)
    assert advice in said(fit, formula, rows, **options)
    assert_slope_of_one(fit(formula, rows, **options | change))


def test_events_at_a_few_visits_take_clusters():
    rows = people(1000, 4).assign(event=lambda rows: 1 * (rows["y"] > 0))
    found = fit("event ~ x", rows, cluster="person", **BINOMIAL).coefficients()
    groups = {"groups": rows["person"]}
    expected = smf.logit("event ~ x", rows).fit(cov_type="cluster", cov_kwds=groups, disp=False)
    assert_allclose(found[["estimate", "se"]].T, [expected.params, expected.bse], rtol=0.02)


@pytest.mark.parametrize(
    ("limit", "most", "wrong", "advice", "right"),
    [
        ("sites", 30, ("y ~ x", PERSON), "as cluster=", ("y ~ x", CLUSTER)),
        ("levels", 30, ("y ~ x + C(person)", {}), "site= or cluster=", ("y ~ x", CLUSTER)),
        (
            "random",
            2,
            ("y ~ x + z", RANDOM | {"random": ["x", "z"]}),
            "some terms in shared=",
            ("y ~ x + z", RANDOM | {"random": "z"}),
        ),
    ],
)
def test_advice_at_a_limit(limit, most, wrong, advice, right, monkeypatch):
    monkeypatch.setattr(f"commoncurve.{LIMITS[limit]}", most)
    rows = people(40, 8)
    assert advice in said(fit, wrong[0], rows, **wrong[1])
    assert_slope_of_one(fit(right[0], rows, **right[1]))


@pytest.mark.parametrize(
    "limit", ["coding.MAX_COLUMNS", "formula.algebra.MAX_TERMS", "formula.masking.MAX_LENGTH"]
)
def test_too_many_columns_go_in_sparse(limit, monkeypatch):
    monkeypatch.setattr(f"commoncurve.model.{limit}", 20)
    names = [f"{limit[-3:]}{k}" for k in range(25)]  # A formula is parsed only once.
    rows = people(300, 1)
    rows[names] = np.random.default_rng(1).normal(size=(300, 25))
    assert "sparse=" in said(fit, f"y ~ s(w) + x + {' + '.join(names)}", rows)
    assert_slope_of_one(fit("y ~ s(w) + x", rows, sparse=names))


def test_curves_by_site_or_by_too_many_levels():
    rows = people(60, 12)
    for options in (PERSON, {}):
        [random] = settings(said(fit, "y ~ s(w, by=C(person)) + x", rows, **options))
        assert_slope_of_one(fit("y ~ s(w) + x", rows, shared="*", **PERSON, **random))
    rows = rows.assign(dose=pd.Categorical(rows["person"]))
    [by] = re.findall(r"by=I\(\w+\)", said(fit, "y ~ s(w, by=dose) + x", rows))
    assert_same(fit(f"y ~ s(w, {by}) + x", rows), fit("y ~ s(w, by=person) + x", rows))


def test_a_penalty_that_is_too_small():
    rows = people(40, 1).assign(w=lambda rows: rows["w"].round(1))
    assert "k" in said(fit, "y ~ s(w, k=30, penalty=0) + x", rows)
    assert_slope_of_one(fit("y ~ s(w, k=5, penalty=0) + x", rows))


@pytest.mark.parametrize(
    ("wrong", "advice", "right", "meant"),
    [
        (
            "Surv(time) ~ arm",
            "Surv(time, event)",
            "Surv(time, y) ~ arm",
            "Surv(I(0*y), time, y) ~ arm",
        ),
        (
            "cbind(y) ~ arm",
            "cbind(events, non_events)",
            "cbind(y, 1 - y) ~ arm",
            "cbind(y, abs(y - 1)) ~ arm",
        ),
        (
            "time ~ C(arm, ref=0) + age:C(arm, ref=1)",
            "Give one ref=",
            "time ~ C(arm, ref=1) + age:C(arm)",
            "time ~ C(arm, ref=1) + age:C(arm, ref=1)",
        ),
        ("y ~ te(age)", "te(a, b)", "y ~ te(age, time) + arm", "y ~ arm + te(age, time)"),
        ("y ~ ti(age, time)", "te(a, b)", "y ~ te(age, time) + arm", "y ~ arm + te(age, time)"),
        ("y ~ s(age, time)", "te(", "y ~ te(age, time) + arm", "y ~ arm + te(age, time)"),
    ],
)
def test_the_form_of_a_call(wrong, advice, right, meant):
    assert advice in said(fit, wrong)
    assert_same(fit(right), fit(meant))


def test_what_tests_of_a_curve_suggest():
    rows = people(4, 100).assign(g=lambda rows: rows["z"] > 0)
    cox = fit("Surv(w, event) ~ s(x)", rows, **PERSON)
    statistic = settings(said(cox.test_curve, statistic="mean"))[-1]
    assert cox.test_curve(**statistic).p_value == cox.test_curve().p_value
    assert "Set site=" in said(fit("y ~ s(x)", rows).test_common_curve)
    assert fit("y ~ s(x)", rows, **PERSON).test_common_curve().p_value > 0.01
    two = fit("y ~ s(x, by=g) + s(w, by=g)", rows)
    assert "smooth=" in said(two.test_curve, "equal")
    assert two.test_curve("equal", smooth="x").p_value > 0.01
    round_ = fit("y ~ s(w, basis='periodic', range=(0, 1)) + x", rows)
    assert round_.test_curve(**settings(said(round_.test_curve, "linear"))[0]).p_value > 0.01
    paper = fit("y ~ s(w) + x", rows, method="projected", **PERSON)
    method = settings(said(paper.test_curve))[-1]
    assert fit("y ~ s(w) + x", rows, **PERSON, **method).test_curve().p_value > 0.01


def test_a_null_that_the_basis_cannot_hold():
    def wave(w):
        return np.sin(20 * w)

    rows = people(400, 1).assign(wave=lambda rows: wave(rows["w"]), y=lambda r: r["wave"] + r["x"])
    assert "larger k=" in said(fit("y ~ s(w, k=4)", rows).test_curve, wave)
    assert fit("y ~ s(w, k=30)", rows).test_curve(wave).p_value > 0.01
    assert fit("y ~ s(w, k=4) + offset(wave)", rows).test_curve("flat").p_value > 0.01


def test_what_tests_between_sites_suggest():
    slope = smf.ols(LINEAR, ROWS).fit().params["arm"]
    alone = fit(LINEAR)
    assert "pass null=" in said(alone.test_heterogeneity, "arm")
    assert alone.test_heterogeneity("arm", null=slope).p_value > 0.99
    assert "without it in shared=" in said(
        fit(LINEAR, shared="*", **BY_SITE).test_heterogeneity, "arm"
    )
    apart = fit(LINEAR, shared="age", **BY_SITE)
    own = apart.coefficients().query("term == 'arm'").set_index("site")["estimate"].to_dict()
    assert "null={term: {site: value}}" in said(fit(LINEAR, **BY_SITE).test_heterogeneity, null=own)
    assert apart.test_heterogeneity(null={"arm": own}).p_value > 0.99


def test_a_difference_that_some_site_cannot_estimate():
    rows = people(3, 100).assign(g=lambda rows: (rows["z"] > 0) & (rows["person"] > 0))
    levels = {"by": True, "against": False}
    own = fit("y ~ s(w, by=g) + g + x", rows, **PERSON)
    assert "shared= or random=, or give reference=" in said(own.curve, **levels)
    change = own.curve([0.8], reference=0.2, **levels).iloc[0]
    assert abs(change.estimate) < 3 * change.se
    gap = fit("y ~ s(w, by=g) + g + x", rows, shared="g", **PERSON).curve([0.5], **levels).iloc[0]
    assert abs(gap.estimate - 4 / np.sqrt(2 * np.pi)) < 3 * gap.se


def test_what_surfaces_and_plots_suggest():
    rows = people(5, 60).assign(g=lambda rows: rows["z"] > 0, u=lambda rows: rows["w"][::-1].values)
    two = fit("y ~ te(x, z, k=4) + te(w, u, k=4)", rows)
    name = re.search(r"one of '(.*?)'", said(two.surface))[1]
    pd.testing.assert_frame_equal(two.surface(smooth=name), two.surface(smooth="x"))
    groups = fit("y ~ s(x, by=g) + s(w, by=g) + z", rows, **PERSON)
    for kind, option, wrong in ("difference", "smooth", {}), ("forest", "term", {"term": "y"}):
        message = said(groups.plot, kind, ax=Figure().add_subplot(), **wrong)
        name = re.search(rf"{option}= to one of '(.*?)'", message)[1]
        assert groups.plot(kind, ax=Figure().add_subplot(), **{option: name}).has_data()
    random = fit("y ~ s(x)", rows, random="s(x)", **RANDOM)
    kind = re.search(r"plot\('(\w+)'\)", said(random.plot, "departures"))[1]
    assert random.plot(kind, ax=Figure().add_subplot()).has_data()


def test_what_a_study_suggests(tmp_path, monkeypatch):
    monkeypatch.setenv("COMMONCURVE_RECORDS", str(tmp_path / "kept"))
    data, study, formula = hospitals(), tmp_path / "study", "y ~ s(w) + x"
    start = {"sites": list(data), "codebook": CODEBOOK}
    assert "Leave out site=" in said(cc.study.init, study, formula, site="g", **start)
    assert "exact=True" in said(cc.study.init, study, "y ~ te(w, x)", **start)
    assert "Use 'pooled'" in said(cc.study.init, study, formula, method="average", **start)
    reach(study, data, 2, formula, method="pooled")
    for wrong in study / "records", tmp_path / "elsewhere":
        assert "records=" in said(
            cc.study.respond, study, data["north"], site="north", records=wrong
        )
    assert gaps(finish(study, data, records=tmp_path / "kept"), cc.fit(formula, data))[0] < 0.01
