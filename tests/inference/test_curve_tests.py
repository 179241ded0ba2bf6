import numpy as np
import pytest
from scipy.linalg import null_space

import commoncurve as cc
from dense import by_site, dense_fit, own_columns, roughness, splines, visits

PENALTY = 2e-4
FORMULA = f"y ~ s(w, k=9, penalty={PENALTY}) + x + g"


def null(w):
    return np.sin(w / 10)


@pytest.fixture(scope="module")
def data():
    return visits().sort_values("site", ignore_index=True)


def dense_forms(fit, data):
    """Each statistic as y'Fy for an n x n matrix F, and each row's estimated variance."""
    basis = splines(fit, data.w)
    centring = null_space(basis.mean(axis=0)[None])
    penalty = len(data) * PENALTY * centring.T @ roughness(fit) @ centring
    linear = by_site(data, own_columns(data))
    rows = basis @ centring - linear @ np.linalg.lstsq(linear, basis @ centring)[0]
    hessian = rows.T @ rows + penalty
    mean, average = 0, 0
    for site in sorted(set(data.site)):
        part, share = rows * (data.site == site).to_numpy()[:, None], (data.site == site).mean()
        fitted = np.linalg.solve(part.T @ part + share * penalty, part.T)
        mean, average = mean + part @ fitted / data.site.nunique(), average + share * fitted
    forms = {
        ("pooled", "combined"): rows @ np.linalg.solve(hessian, rows.T),
        ("average", "combined"): rows @ average
        + (rows @ average).T
        - average.T @ hessian @ average,
        ("pooled", "mean"): mean,
    }
    twin = dense_fit(fit, data, linear, PENALTY)
    return forms, twin.residuals**2 / (1 - twin.leverage), twin.scale


@pytest.mark.parametrize(
    ("method", "statistic"), [("pooled", "combined"), ("average", "combined"), ("pooled", "mean")]
)
def test_each_ratio_and_its_p_value_match_a_dense_twin(data, method, statistic):
    def cubic(w):
        return 0.1 * ((w - 50) / 30) ** 3 + 5

    data = data.assign(y=data.y - null(data.w) + 0.1 * np.cos(data.w / 8), x=data.x - data.w / 50)
    fit = cc.fit(FORMULA, data, site="site", method=method)
    forms, variances, scale = dense_forms(fit, data)
    form, y = forms[method, statistic], (data.y - cubic(data.w)).to_numpy()
    result = fit.test_curve(cubic, statistic=statistic)
    assert result.statistic == pytest.approx(y @ form @ y / scale, rel=1e-6)
    weights = np.linalg.eigvalsh(form * np.sqrt(np.outer(variances, variances)))
    weights = weights[np.abs(weights) > 1e-9]
    draws = np.random.default_rng(0).chisquare(1, (40_000, len(weights))) @ weights
    assert 0.002 < result.p_value < 0.9
    assert result.p_value == pytest.approx(np.mean(draws > y @ form @ y), rel=0.15)


def test_a_linear_null_is_the_drop_in_the_penalised_sum_of_squares(data):
    fit = cc.fit(FORMULA, data, site="site")
    linear = by_site(data, own_columns(data))
    twin = dense_fit(fit, data, linear, PENALTY)
    full = twin.residuals @ twin.residuals + twin.coefficients @ twin.penalty @ twin.coefficients
    line = np.linalg.lstsq(np.column_stack([linear, data.w]), data.y)[1][0]
    assert fit.test_curve("linear").statistic == pytest.approx((line - full) / twin.scale, rel=1e-6)


MODELS = [
    ("y ~ s(w) + x + g", {}),
    ("y ~ s(w) + x + g", {"intercept": "common", "shared": "g"}),
    ("y ~ s(w) + s(z) + x", {"weights": "weight"}),
    ("y ~ s(w, basis='gaussian') + x", {"vcov": "model"}),
    ("y ~ s(w, basis='polynomial') + x", {"intercept": "common"}),
    ("y ~ s(w, basis='sobolev', order=1, k=60) + x", {}),
    ("y ~ s(w, basis='sobolev', order=3, k=20) + x", {"method": "average", "splits": 2}),
]


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_p_values_do_not_depend_on_the_outcomes_units(data, formula, options):
    data = data.assign(y=data.y - null(data.w) - 0.3 + 0.002 * data.w)
    found = []
    for shift, scale in ((0, 1), (1e4, 1e-2), (-3e6, 1e5)):
        fit = cc.fit(formula, data.assign(y=shift + scale * data.y), site="site", **options)
        results = [
            fit.test_curve(shift, "w"),
            fit.test_curve(lambda w, a=shift, b=scale: a + b * 0.002 * w, "w", statistic="mean"),
            fit.test_curve("linear", "w"),
            fit.test_curve("linear", "w", statistic="mean"),
            fit.test_common_curve("w"),
            fit.test_heterogeneity(),
        ]
        found.append(np.log([[result.p_value, result.statistic] for result in results]))
    assert found[1] == pytest.approx(found[0], abs=1e-3)
    assert found[2] == pytest.approx(found[0], abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        *MODELS,
        ("y ~ s(w) + x", {"cluster": "day"}),
        ("event ~ s(w) + x", {"family": "binomial"}),
    ],
)
def test_the_true_shape_stands_and_a_line_is_rejected(formula, options):
    data = visits(n=1500, seed=1)
    fit = cc.fit(formula, data, site="site", **options)
    assert fit.test_curve("linear", "w").p_value < 1e-4
    if options.get("intercept") != "common":
        # The outcome depends on x less w / 50, so the curve takes the mean slope of that.
        data = data.assign(x=data.x - data.w / 50)
        assert cc.fit(formula, data, site="site", **options).test_curve(null, "w").p_value > 0.01


def test_the_level_is_tested_only_with_a_common_intercept():
    data = visits().assign(y=lambda d: 120 + np.random.default_rng(1).normal(size=len(d)))
    common = cc.fit("y ~ s(w)", data, site="site", intercept="common")
    assert common.test_curve(120).p_value > 0.05 > 1e-6 > common.test_curve(120.5).p_value
    assert common.test_curve(lambda w: 120).p_value == pytest.approx(common.test_curve(120).p_value)
    apart = cc.fit("y ~ s(w)", data, site="site")
    assert apart.test_curve(7).p_value == apart.test_curve().p_value
    assert "is flat" in repr(apart.test_curve(7))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_null_function_is_the_same_as_an_offset(data, family):
    data = data.assign(known=((data.w - 50) / 40) ** 2, y=data["count"])
    formula, options = "y ~ s(w, penalty=1e-12, k=6) + x", {"site": "site", "family": family}
    given = cc.fit(formula, data, **options).test_curve(lambda w: ((w - 50) / 40) ** 2)
    offset = cc.fit(formula + " + offset(known)", data, **options).test_curve()
    assert given.statistic == pytest.approx(offset.statistic, rel=2e-3)


def test_a_loaded_fit_gives_the_same_tests(data, tmp_path):
    fit = cc.fit("y ~ s(w) + x + g", data, site="site", cluster="day")
    fit.save(tmp_path / "fit.json")
    loaded = cc.load(tmp_path / "fit.json")
    for name in ("test_curve", "test_heterogeneity", "test_common_curve"):
        assert repr(getattr(loaded, name)()) == repr(getattr(fit, name)())
    assert loaded.coefficients(boosted=False).equals(fit.coefficients(boosted=False))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"null": lambda w: np.sin(3 * w)}, "cannot represent the null"),
        ({"null": lambda w: np.where(w > 50, np.nan, 0)}, "not finite at w = 50"),
        ({"null": lambda w: [1, 2]}, "one number for each value of 'w'"),
        ({"null": "level"}, "'equal' or a function"),
        ({"null": np.nan}, "'equal' or a function"),
        ({"statistic": "means"}, "Did you mean 'mean'"),
    ],
)
def test_a_null_that_cannot_be_tested_is_refused(data, arguments, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        cc.fit(FORMULA, data, site="site").test_curve(**arguments)


def test_the_mean_is_refused_where_clusters_hide_its_spread(data):
    with pytest.raises(cc.CommonCurveError, match="'day' span sites"):
        cc.fit(FORMULA, data, site="site", cluster="day").test_curve(statistic="mean")
    for formula, intercept in ((FORMULA, "site"), ("y ~ s(w)", "common")):
        fit = cc.fit(
            formula, data.assign(c=data.site), site="site", cluster="c", intercept=intercept
        )
        assert 0 < fit.test_curve().p_value < 0.2
        with pytest.raises(cc.CommonCurveError, match="3 clusters of 'c' at each site"):
            fit.test_curve(statistic="mean")


def test_a_periodic_curve_has_no_linear_null(data):
    fit = cc.fit("y ~ s(w, basis='periodic', k=12, range=(20, 80))", data, site="site")
    assert fit.test_curve().p_value < 1e-10
    with pytest.raises(cc.CommonCurveError, match="periodic"):
        fit.test_curve("linear")


def test_the_papers_methods_point_to_pooled(data):
    fit = cc.fit("y ~ s(w) + x", data, site="site", method="projected", sparse=["z", "weight"])
    calls = (fit.test_curve, fit.test_heterogeneity, fit.test_common_curve)
    for call in (*calls, lambda: fit.coefficients(boosted=False)):
        with pytest.raises(cc.CommonCurveError, match="method='pooled'"):
            call()


def test_selected_sparse_columns_act_as_the_sites_own_terms(data):
    data = data.assign(n0=np.random.default_rng(0).normal(size=len(data)))
    data["y"] += 2 * data.n0
    sparse = cc.fit(FORMULA, data, site="site", sparse="n*")
    assert set(sparse.selected().term) == {"n0"}
    plain = cc.fit(FORMULA + " + n0", data, site="site")
    for test in (
        lambda fit: fit.test_curve(null).p_value,
        lambda fit: fit.test_common_curve().p_value,
        lambda fit: fit.test_heterogeneity("x").statistic,
        lambda fit: fit.coefficients(boosted=False).query("term == 'x'").se.to_numpy(),
    ):
        assert test(sparse) == pytest.approx(test(plain), rel=1e-3)
