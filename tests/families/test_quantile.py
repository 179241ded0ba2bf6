from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.stats import norm

import commoncurve as cc
from commoncurve.families.quantile.family import Quantile
from commoncurve.model.smooths.histogram import histogram
from validation.outcomes import FAMILIES

pytestmark = pytest.mark.usefixtures("no_band")
DESIGN = replace(FAMILIES["quantile 0.9"], sites=4, rows=500)


@pytest.fixture(scope="module")
def rows():
    return DESIGN.draw(0)


def fit_quantile(data, quantile=0.9, formula="y ~ s(w) + x"):
    return cc.fit(formula, data, site="site", family="quantile", quantile=quantile)


def test_the_smoothed_loss_has_its_score_and_its_information():
    likelihood = Quantile(0.8, 0.0, 0.3, 0.25)
    y, step = np.linspace(-0.6, 0.6, 9), 1e-5
    above, here, below = (likelihood.expansion(y, np.full(9, eta)) for eta in (step, 0, -step))
    assert_allclose(here[1], (below[0] - above[0]) / (2 * step), rtol=1e-6)
    assert_allclose(here[2], (below[1] - above[1]) / (2 * step), rtol=0.02)
    assert likelihood.loss(np.array([5.0, -5.0]), np.zeros(2)) == pytest.approx([4, 1])


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_with_no_penalty_the_fit_minimises_the_check_loss(rows, quantile):
    terms = "w + I(w**2) + I(w**3) + x + treated"
    expected = smf.quantreg(f"y ~ {terms}", rows).fit(quantile, max_iter=5000)
    options = {"shared": "*", "intercept": "common", "family": "quantile", "quantile": quantile}
    table = cc.fit(f"y ~ {terms}", rows, **options).coefficients()
    assert np.abs((table["estimate"] - expected.params.to_numpy()) / table["se"]).max() < 0.15


def two_groups(seed, narrow, rows=1500):
    """The first has lognormal outcomes, and the second, which is small, those of `narrow`."""
    rng = np.random.default_rng(seed)
    g, y = 1 * (rng.random(rows) < 0.15), rng.lognormal(0, 0.7, rows)
    return pd.DataFrame({"g": g, "y": np.where(g, narrow(y), y), "w": rng.random(rows)})


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ g + s(w, k=8)"])
def test_a_group_with_a_twentieth_of_the_scale_is_calibrated(formula):
    truth, new, found = np.exp(0.7 * norm.ppf(0.9)) / 20, pd.DataFrame({"g": [1], "w": 0.5}), []
    for seed in range(40):
        fit = cc.fit(formula, two_groups(seed, lambda y: y / 20), family="quantile", quantile=0.9)
        found.append(fit.predict(new, interval=True).iloc[0])
    found = pd.DataFrame(found)
    assert ((found["lower"] < truth) & (truth < found["upper"])).mean() >= 0.85
    assert 0.8 < found["se"].mean() / np.sqrt(np.mean((found["estimate"] - truth) ** 2)) < 1.7


def test_each_level_of_a_curve_has_errors_on_its_own_scale():
    data = two_groups(0, lambda y: y / 20, 4000).assign(g=lambda d: d["g"].map({0: "a", 1: "b"}))
    fit = cc.fit("y ~ s(w, by=g, k=10)", data, family="quantile")
    for level, rows in data.groupby("g"):
        alone = cc.fit("y ~ s(w, k=10)", rows, family="quantile").curve([0.2], reference=0.8)
        assert 0.7 < (fit.curve([0.2], reference=0.8, by=level)["se"] / alone["se"]).item() < 1.4


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ g + s(w, k=8)"])
def test_a_quantile_on_a_heap_is_the_heap(formula):
    data, new = two_groups(0, lambda y: y * (y > 1.5)), pd.DataFrame({"g": [1, 0], "w": 0.5})
    heaped, other = cc.fit(formula, data, family="quantile").predict(new, interval=True).iloc
    assert -0.03 < heaped["lower"] <= 0 <= heaped["upper"] < 0.03
    median = data.query("g == 0")["y"].median()
    assert abs(other["estimate"] - median) < other["se"] and 0.015 < other["se"] < 0.04


def test_a_distant_heap_is_not_taken_for_rounding():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(3000) < 0.3, 0, rng.normal(100, 2, 3000))
    assert histogram(y).step < 1e-6 and histogram(y.round()).step == pytest.approx(1, abs=0.1)
    assert histogram(np.append(y, [9999, 9999])).step < 1e-6
    data = pd.DataFrame({"y": y, "w": rng.random(3000)})
    fit = cc.fit("y ~ s(w)", data, family="quantile", quantile=0.9)
    assert (y <= fit.predict(data)).mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("family", ["quantile", "gamma"])
def test_the_unit_of_cost_changes_nothing(rows, family):
    costs = (rows.assign(y=np.exp(rows["y"]) * unit) for unit in (1, 1e6))
    one, other = (cc.fit("y ~ s(w) + x", d, site="site", family=family).curve() for d in costs)
    unit = 1e6 if family == "quantile" else 1
    assert_allclose(other[["estimate", "se"]] / unit, one[["estimate", "se"]], atol=1e-7)


def test_a_wild_outcome_counts_only_as_one_above_the_quantile(rows):
    top = rows["y"].idxmax()
    expected = fit_quantile(rows).curve()
    found = fit_quantile(rows.assign(y=rows["y"].where(rows.index != top, 1e12))).curve()
    assert np.abs((found["estimate"] - expected["estimate"]) / expected["se"]).max() < 0.25
    assert_allclose(found["se"], expected["se"], rtol=0.15)


def test_a_wild_cost_does_not_stop_a_gamma_fit(rows):
    costs = np.exp(rows["y"]).where(rows.index > 0, 1e6)
    fit = cc.fit("y ~ s(w) + x", rows.assign(y=costs), site="site", family="gamma")
    assert fit.statistics["dispersion"] > 10


def test_a_skewed_variable_at_small_sites_gives_a_smooth_curve(shared):
    formula = "nonViolPerPop ~ s(PctPopUnderPov) + TotalPctDiv + pctUrban"
    with pytest.warns(cc.CommonCurveWarning, match="No rows"):
        assert cc.fit(formula, shared / "crime.csv.gz", site="state", family="quantile").edf < 10


@pytest.mark.parametrize(
    ("change", "quantile", "message"),
    [
        (lambda d: (d["y"] > -1) * 1.0, 0.5, "2 distinct value"),
        (lambda d: d["y"], 0.999, "nearer the median"),
        (lambda d: d["y"], 90, "between 0 and 1"),
        (lambda d: d["y"], [0.1, 0.9], "one number"),
    ],
)
def test_a_quantile_with_no_curve_is_refused(rows, change, quantile, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        fit_quantile(rows.assign(y=change), quantile)


def test_tests_that_would_reject_too_often_are_refused(rows):
    fit = fit_quantile(rows)
    with pytest.raises(cc.CommonCurveError, match="too often"):
        fit.test_curve(statistic="mean")
    assert fit.test_common_curve().p_value > 0.01
    with pytest.raises(cc.CommonCurveError, match="too coarsely"):
        fit_quantile(rows.assign(y=rows["y"].round())).test_common_curve()
