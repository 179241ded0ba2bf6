"""Stacked imputations, against `mice::pool` and against fits to one at a time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import commoncurve as cc
from fixtures.paper import answers, stacked

UNITS = {"strata": "stratum", "cluster": "psu", "weights": "w"}
pytestmark = pytest.mark.filterwarnings("ignore::commoncurve.CommonCurveWarning")


def fit(formula, data=None, **options):
    return cc.fit(formula, stacked() if data is None else data, imputation=".imp", **options)


def copies():
    return [rows.drop(columns=".imp") for m, rows in stacked().groupby(".imp") if m]


def rubin(tables):
    values, errors = (np.array([table[name] for table in tables]) for name in ("estimate", "se"))
    return values.mean(0), np.sqrt((errors**2).mean(0) + 1.2 * values.var(0, ddof=1))


@pytest.mark.parametrize(
    ("name", "formula", "options", "order"),
    [
        ("gaussian", "y ~ x + z + g", {"vcov": "model"}, range(5)),
        (
            "sites",
            "y ~ x + z",
            {"vcov": "model", "site": "site", "shared": "z"},
            [0, 1, 3, 5, 2, 4, 6],
        ),
        ("binomial", "event ~ x + z + g", {"vcov": "model", "family": "binomial"}, range(5)),
        ("survey", "y ~ x + z + g", {"vcov": "hc0", **UNITS}, range(5)),
    ],
)
def test_coefficients_are_those_of_mice(name, formula, options, order):
    table, theirs = fit(formula, **options).coefficients().iloc[list(order)], answers()["imputed"]
    for column in "estimate", "se", "df":
        assert_allclose(table[column], theirs[name][column], rtol=1e-6)


def test_so_is_the_first_table():
    row = cc.describe(stacked(), "x", imputation=".imp", **UNITS).iloc[0]
    theirs = answers()["imputed"]["mean"]
    assert_allclose([row["mean"], row["se"], row["n"]], [theirs["estimate"], theirs["se"], 900])


@pytest.mark.parametrize(
    ("formula", "options", "asked"),
    [
        ("event ~ x * g + z", {"family": "binomial"}, {"by": "g"}),
        ("event ~ x + z", {"family": "binomial", "site": "site", **UNITS}, {}),
        ("Surv(time, died) ~ x + z", {"site": "site"}, {"times": [10, 30]}),
        ("Surv(time, died, competing=died == 0 & time < 30) ~ x", {}, {"times": 20, "risk": True}),
        ("count ~ x + z", {"family": "negative_binomial"}, {}),
        ("y ~ x + z", {"family": "quantile"}, {}),
        ("y ~ x + site_mean(x)", {"site": "stratum", "intercept": "random", "random": "x"}, {}),
        ("event ~ x", {"family": "binomial", "site": "stratum", "intercept": "random"}, {}),
    ],
)
def test_margins_and_coefficients_are_pooled_from_each_imputations(formula, options, asked):
    whole, each = fit(formula, **options), [cc.fit(formula, rows, **options) for rows in copies()]
    given = {"x": 1}, {"x": 0}
    tables = [one.margins(rows, *given, **asked) for one, rows in zip(each, copies(), strict=True)]
    for ours, (values, errors) in (
        (whole.margins(stacked(), *given, **asked), rubin(tables)),
        (whole.coefficients(), rubin([one.coefficients() for one in each])),
    ):
        assert np.nanmax(np.abs(ours["estimate"] - values) / errors) < 0.05
        assert_allclose(ours["se"], errors, rtol=0.03)
    assert "Pooled over 5 imputations" in whole.summary()


def test_a_curve_has_one_smoothness_and_the_variance_between():
    whole = fit("y ~ s(x) + z", site="site")
    each = whole.estimate.imputations
    assert len({one.curves[0].penalty for one in each}) == 1
    basis = whole.estimate.model.smooths[0].spline.matrix(np.array([-1.0, 2]))
    values, errors = rubin(
        [
            {"estimate": basis @ e.theta, "se": np.diag(basis @ e.covariance @ basis.T) ** 0.5}
            for e in each
        ]
    )
    assert_allclose(whole.curve([-1, 2])[["estimate", "se"]].T, [values, errors])


@pytest.mark.parametrize("formula", ["y ~ s(z) + g", "Surv(time, died) ~ s(z) + g"])
def test_copies_that_are_alike_give_the_fit_to_one(formula):
    whole, one = fit(formula, site="site"), cc.fit(formula, copies()[0], site="site")
    assert whole.n_used == one.n_used
    assert_allclose(whole.curve()[["estimate", "se"]], one.curve()[["estimate", "se"]], 0.02, 2e-3)
    for test in "test_common_curve", "test_heterogeneity", "test_curve":
        ours, alone = (getattr(each, test)().p_value for each in (whole, one))
        assert ours == pytest.approx(alone, rel=0.2, abs=0.01)


def test_a_mean_over_sites_keeps_what_moves_them_together():
    data = stacked().assign(y=lambda r: r.y + 0.0008 * r[".imp"] * r.age)
    ours = fit("y ~ age", data, site="stratum").test_heterogeneity().table
    each = [cc.fit("y ~ age", data, site="stratum", subset=f"`.imp` == {m}") for m in range(1, 6)]
    tables = [one.test_heterogeneity().table for one in each]
    assert_allclose(ours["se"], rubin(tables)[1], rtol=0.03)
    assert ours["se"][0] > 1.2 * tables[0]["se"][0]


def test_survival_is_pooled_and_saved(tmp_path):
    whole, few = fit("Surv(time, died) ~ x + z"), copies()[0][:3]
    each = [cc.fit("Surv(time, died) ~ x + z", rows) for rows in copies()]
    whole.save(tmp_path / "fit.json")
    ours = cc.load(tmp_path / "fit.json").predict(few, True, times=20)
    assert_allclose(
        ours[["estimate", "se"]].T, rubin([e.predict(few, True, times=20) for e in each]), 1e-4
    )
    scores = [one.concordance(rows) for one, rows in zip(each, copies(), strict=True)]
    assert_allclose(whole.concordance(stacked())[:2], rubin(scores), 1e-4)
    tests = [one.test_proportional().p_value for one in each]
    assert min(tests) < whole.test_proportional().p_value < 1.5 * max(tests)
    assert whole.survival(stacked(), times=[1])["at_risk"][0] == 900
    whole.save(tmp_path / "bare.json", baselines=False)
    assert '"hazard"' in (tmp_path / "fit.json").read_text("utf-8")
    assert '"hazard"' not in (tmp_path / "bare.json").read_text("utf-8")


def test_neither_the_order_of_rows_nor_the_original_matters():
    expected = fit("y ~ s(x) + g", site="site")
    other = stacked().sample(frac=1, random_state=0).query("`.imp` > 0")
    pd.testing.assert_frame_equal(fit("y ~ s(x) + g", other, site="site").curve(), expected.curve())
    assert expected.rows["read"].sum() == 900


def test_a_site_that_one_imputation_lacks_is_left_out_of_all():
    data = stacked().assign(z=lambda r: r.z.where((r.site != 2) | (r[".imp"] != 3)))
    assert fit("y ~ x + z", data, site="site").estimate.names == ["0", "1"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d[d[".imp"] < 2], r"has 1 imputation\(s\)"),
        (lambda d: d[:-1], "is 1 in 900 rows, but 5 in 899"),
        (lambda d: d[(d[".imp"] == 0) | (d.index % 900 < 90)], "Stata's flong"),
        (lambda d: d.assign(**{".imp": d[".imp"].where(d.index != 7)}), "Every row needs"),
        (lambda d: d.assign(z=d.z.where(d[".imp"] != 2, 1.0)), "In imputation 2"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        fit("y ~ x + z", change(stacked()), shared="*")
