"""A survey's design, against R's survey package."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import commoncurve as cc
from commoncurve.linalg.strata import Strata
from fixtures.paper import answers, rows

UNITS = {"strata": "stratum", "cluster": "psu", "weights": "w"}
DESIGNS = {
    f"{kind} {part}": UNITS | {"cluster": cluster, "subset": subset}
    for kind, cluster in [("units", "psu"), ("rows", None)]
    for part, subset in [("all", None), ("adults", "age >= 20")]
}
MODELS = {
    "gaussian": ("y", {}),
    "binomial": ("event", {"family": "binomial"}),
    "poisson": ("count", {"family": "poisson"}),
    "cox": ("Surv(time, died)", {}),
}
pytestmark = pytest.mark.filterwarnings("ignore::commoncurve.CommonCurveWarning")


def fitted(model, design, vcov="hc0"):
    response, options = MODELS[model]
    return cc.fit(f"{response} ~ x + z + g", rows(), vcov=vcov, **options, **DESIGNS[design])


def assert_as_r(table, theirs, columns=("estimate", "se")):
    for name in columns:
        assert_allclose(table[name], theirs[name], rtol=1e-6)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("model", MODELS)
def test_coefficients_are_those_of_svyglm_and_svycoxph(model, design):
    table = fitted(model, design).coefficients()
    assert_as_r(table, answers()[design][model], ("estimate", "se", "df"))


@pytest.mark.parametrize("design", DESIGNS)
def test_so_are_the_sites_own(design):
    fit = cc.fit("y ~ x + z", rows(), site="site", shared="z", vcov="hc0", **DESIGNS[design])
    assert_as_r(fit.coefficients().iloc[[0, 1, 3, 5, 2, 4, 6]], answers()[design]["sites"])


@pytest.mark.parametrize("design", DESIGNS)
def test_margins_are_those_of_svymean(design):
    theirs, fit = answers()[design], fitted("binomial", design)
    assert_as_r(fit.margins(rows()), theirs["prevalence"])
    assert_as_r(fit.margins(rows(), by="g"), theirs["by"])
    assert_as_r(fitted("gaussian", design).margins(rows()), theirs["mean"])
    assert fit.margins(rows(), rows="fixed")["se"][0] != pytest.approx(theirs["prevalence"]["se"])


@pytest.mark.parametrize("site", ["site", "g"])
def test_and_where_sites_have_their_own_terms(site):
    """Each stratum lies at one `site`, but each unit has every `g`."""
    fit = cc.fit("y ~ x", rows(), site=site, vcov="hc0", **UNITS)
    assert_as_r(fit.margins(rows()), answers()["units all"]["mean"])


@pytest.mark.parametrize("design", DESIGNS)
def test_the_first_table_is_svymeans_too(design):
    theirs, table = answers()[design], cc.describe(rows(), ["x", "g"], **DESIGNS[design])
    x, g = table.iloc[0], table.iloc[1:]
    assert_allclose(
        [x["mean"], x["se"], x["sd"]], [theirs["x"][k] for k in ("estimate", "se", "sd")]
    )
    assert_allclose(x[["q1", "median", "q3"]].tolist(), theirs["x"]["quartiles"])
    assert_as_r({"estimate": g["percent"] / 100, "se": g["se"] / 100}, theirs["levels"])


def test_weights_alone_give_the_error_of_a_weighted_mean(monkeypatch):
    """In a case-control sample, the two parts of that error nearly cancel."""
    data = rows().dropna().assign(w=lambda r: np.where(r.event, 1, 30))
    fit = cc.fit("event ~ x + y", data, family="binomial", weights="w", vcov="hc0")
    moves = data.w * (data.event - np.average(data.event, weights=data.w)) / data.w.sum()
    assert fit.margins(data)["se"][0] == pytest.approx(np.linalg.norm(moves), rel=0.01)
    assert fit.margins(data[1:])["se"][0] > 1.2 * np.linalg.norm(moves)
    monkeypatch.setattr("commoncurve.inference.units.MOST_NUMBERS", 600)
    assert fit.margins(data)["se"][0] == pytest.approx(np.linalg.norm(moves), rel=0.15)


@pytest.mark.parametrize("model", MODELS)
def test_the_default_corrects_a_little_on_fewer_degrees_of_freedom(model):
    plain, ours = (fitted(model, "units all", vcov).table() for vcov in ("hc0", "robust"))
    assert (ours["se"] / plain["se"]).between(0.9, 1.25).all()
    assert (ours["df"] / plain["df"]).between(0.4, 1).all()


def test_a_site_that_is_one_stratum_has_one_contrast():
    data = rows().query("1 <= stratum <= 5")
    plain, ours = (
        cc.fit("y ~ x", data, site="stratum", vcov=vcov, **UNITS)
        .coefficients()
        .query("term == 'x'")
        for vcov in ("hc0", "robust")
    )
    assert (ours["se"] / plain["se"]).between(0.99, 1.2).sum() == ours["se"].count() > 2
    assert (ours["df"].dropna() <= 1).all()


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("count", {"family": "negative_binomial"}),
        ("exp(y)", {"family": "gamma"}),
        ("y", {"family": "quantile"}),
        ("y", {"site": "g", "intercept": "random", "shared": "*"}),
        ("Surv(time, died, competing=died == 0 & time < 30)", {"family": "fine_gray"}),
    ],
)
def test_every_family_takes_the_design(response, options):
    """Strata explain a part of what the units share, so they narrow the error of a mean."""
    data, times = rows().assign(unit=lambda r: 10 * r.stratum + r.psu), {}
    if "Surv" in response:
        times = {"times": 20}
    found = [
        cc.fit(f"{response} ~ s(z) + x", data, **options, **design).margins(data, **times)
        for design in (UNITS, {"weights": "w", "cluster": "unit"})
    ]
    assert found[0]["estimate"][0] == pytest.approx(found[1]["estimate"][0], rel=0.02)
    assert 0.4 < found[0]["se"][0] / found[1]["se"][0] < 1.1


def test_the_fit_says_what_it_did(tmp_path):
    fit = cc.fit("y ~ s(x) + z", rows(), subset="age >= 20", **UNITS)
    fit.save(tmp_path / "fit.json")
    loaded = cc.load(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(loaded.margins(rows()), fit.margins(rows()))
    loaded.report(tmp_path / "report.html", margins=fit.margins(rows()))
    page = (tmp_path / "report.html").read_text("utf-8")
    for words in "25 sampling units (psu) in 10 strata", "grand mean", "sampling of those rows":
        assert words in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": "psu", "cluster": "psu"}, "no degrees of freedom"),
        (UNITS | {"vcov": "model"}, "as does strata="),
        (UNITS | {"sparse": "z"}, "cannot go with sparse="),
    ],
)
def test_refusals(options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        cc.fit("y ~ x", rows(), **options)


@settings(max_examples=50)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(0, 10**6))
def test_contrasts_give_the_variance_within_strata(sizes, seed):
    rng, stratum = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    units, totals = np.arange(len(stratum)), rng.normal(size=(len(stratum), 1))
    filled = np.union1d([0], np.flatnonzero(rng.uniform(size=len(units)) < 0.7))
    totals[np.setdiff1d(units, filled)] = 0
    each = [totals[stratum == h, 0] for h in range(len(sizes))]
    expected = sum(len(g) * g.var(ddof=1) if len(g) > 1 else g[0] ** 2 for g in each)
    found = Strata(np.array([units, stratum])).centred(filled, totals[filled])
    assert np.square(found).sum() == pytest.approx(expected)
