import numpy as np
import pandas as pd
import pytest
from scipy import stats

import commoncurve as cc
from validation import reporting

QUADRATIC = "s(w, basis='polynomial', degree=2, penalty=0)"


def by_term(fit):
    return fit.test_terms().set_index("term")


@pytest.mark.parametrize(("vcov", "kind"), [("model", "nonrobust"), ("robust", "HC2")])
def test_a_shared_factor_matches_the_dense_f_test(rows, vcov, kind):
    import statsmodels.formula.api as smf

    fit = cc.fit(f"y ~ {QUADRATIC} + x + arm", rows, site="site", shared="*", vcov=vcov)
    dense = smf.ols("y ~ w + I(w**2) + site + x + arm", rows).fit(cov_type=kind, use_t=True)
    expected = dense.f_test(np.eye(len(dense.params))[dense.params.index.str.startswith("arm")])
    found = by_term(fit)
    assert found.loc["arm", "df"] == 2
    assert found.loc["arm", "statistic"] == pytest.approx(expected.fvalue, rel=1e-6)
    if vcov == "model":
        assert found.loc["arm", "p_value"] == pytest.approx(expected.pvalue, rel=1e-5)
    assert found.loc["x", "p_value"] == pytest.approx(fit.coefficients()["p_value"][0], rel=1e-6)


def test_a_flat_curve_may_hold_any_level(rows):
    rows = rows.assign(y=rows["x"] + 100)
    common, apart = (cc.fit("y ~ s(w, k=8)", rows, intercept=i) for i in ("common", "site"))
    assert by_term(common)["statistic"].item() == pytest.approx(
        apart.test_curve().statistic, rel=1e-6
    )
    lowest = common.minimum().iloc[0]
    assert [lowest["lower"], lowest["upper"]] == pytest.approx([rows["w"].min(), rows["w"].max()])
    assert "flat" in lowest["note"]


def test_effects_that_cancel_over_sites_are_found(rows):
    rows = rows.assign(y=rows["y"] + rows["time"] * rows["site"].map({"A": 2, "B": -2, "C": 0}))
    found = by_term(cc.fit("y ~ s(w, k=6) + time", rows, site="site")).loc["time"]
    assert found["p_value"] < 1e-4 and found["df"] == 3 and "every site" in found["note"]


def test_what_cannot_be_tested_says_why(rows):
    rows = rows.assign(few=rows["day"] % 5, died=rows["died"] * (rows["arm"] != "c, d"))
    fit = cc.fit("y ~ s(w, k=6) + C(day)", rows, shared="*", cluster="few")
    assert "too few clusters" in by_term(fit).loc["C(day)", "note"]
    fit = cc.fit("died ~ s(w, k=6) + arm", rows, site="site", shared="*", family="binomial")
    assert np.isnan(by_term(fit).loc["arm", "p_value"])
    assert "separated" in by_term(fit).loc["arm", "note"]
    with pytest.warns(cc.CommonCurveWarning, match="separated"):
        assert fit.margins(rows, {"arm": "c, d"})["upper"].isna().all()


def test_ratios_are_exponentials(rows, logistic):
    link, ratio = logistic.coefficients(), logistic.coefficients(scale="ratio")
    np.testing.assert_allclose(ratio[["estimate", "upper"]], np.exp(link[["estimate", "upper"]]))
    pd.testing.assert_frame_equal(ratio[["se", "p_value"]], link[["se", "p_value"]])
    table = logistic.table()
    pd.testing.assert_frame_equal(table[["term", "lower"]], ratio[["term", "lower"]][:2])
    assert set(table["measure"]) == {"odds ratio"}
    arms = rows.groupby("arm")["died"].agg(["size", "sum"])
    np.testing.assert_array_equal(table[["rows", "events"]], arms[1:])
    assert f"({arms['sum'].iloc[0]} events in {arms['size'].iloc[0]} rows)" in table["note"][0]
    with pytest.raises(cc.CommonCurveError, match="differences"):
        cc.fit("y ~ s(w, k=6) + x", rows).coefficients(scale="ratio")


def test_the_minimum_of_a_parabola_has_fiellers_interval(rows):
    import statsmodels.formula.api as smf

    dense = smf.ols("y ~ w + I(w**2)", rows).fit()
    b, v = dense.params.to_numpy()[1:], dense.cov_params().to_numpy()[1:, 1:]
    form = np.outer(b, b) - stats.t.ppf(0.975, dense.df_resid) ** 2 * v
    ends = np.sort(np.roots([4 * form[1, 1], 4 * form[0, 1], form[0, 0]]))
    fit = cc.fit(f"y ~ {QUADRATIC}", rows, vcov="model")
    found = fit.minimum().iloc[0]
    assert found["estimate"] == pytest.approx(-b[0] / b[1] / 2, abs=1e-4)
    np.testing.assert_allclose([found["lower"], found["upper"]], ends, atol=np.ptp(ends) / 25)
    highest = fit.maximum().iloc[0]
    assert highest["estimate"] == pytest.approx(rows["w"].max()) and "edge" in highest["note"]


def test_a_periodic_interval_wraps(rows):
    rows = rows.assign(y=rows["x"] + np.cos((rows["w"] - 1) * np.pi / 4))
    found = cc.fit("y ~ s(w, basis='periodic', range=(1, 9))", rows).maximum().iloc[0]
    assert 8 < found["lower"] < 9 and 1 < found["upper"] < 2 and "period" in found["note"]


def test_the_simulation_runs():
    runs = [reporting.run(reporting.DESIGNS["Events"], seed) for seed in range(3)]
    assert "| Events |" in reporting.tables({"Events": runs})
