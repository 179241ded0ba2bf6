import numpy as np
import pandas as pd
import pytest
from scipy import stats

import commoncurve as cc
from dense import by_site, dense_fit, own_columns, visits

PENALTY = 2e-4
FORMULA = f"y ~ s(w, k=9, penalty={PENALTY}) + x + g"


@pytest.fixture(scope="module")
def data():
    return visits()


@pytest.fixture(scope="module")
def fit(data):
    return cc.fit(FORMULA, data, site="site")


def weights_of(fit, term):
    sites = fit.estimate.sites
    squares = sites.residual_degrees * sites.dispersion + 10 * fit.estimate.dispersion
    weights = (sites.residual_degrees + 10) / squares / sites.inverse[:, term, term]
    return weights / weights.sum()


def test_deviations_and_their_errors_match_a_dense_twin(fit, data):
    twin = dense_fit(fit, data, by_site(data, own_columns(data)), PENALTY)
    slopes = twin.width + 1 + 4 * np.arange(4)
    values, covariance = (
        twin.coefficients[slopes],
        twin.covariance("robust")[np.ix_(slopes, slopes)],
    )
    weights = weights_of(fit, 1)
    contrasts, result = np.eye(4) - weights, fit.test_heterogeneity("x")
    assert result.sites.deviation.to_numpy() == pytest.approx(contrasts @ values)
    assert result.sites.se.to_numpy() ** 2 == pytest.approx(
        np.diag(contrasts @ covariance @ contrasts.T)
    )
    assert result.table.estimate[0] == pytest.approx(weights @ values)
    assert result.table.se[0] ** 2 == pytest.approx(weights @ covariance @ weights)
    assert result.statistic == result.sites.z.abs().max()
    assert result.p_value == result.table.p_value[0] == result.sites.p_value.min()


def test_errors_under_spanning_clusters_follow_the_clusters_influence():
    """A shock to a day's slope at every site blurs each slope, but not their differences."""
    data = visits(n=4000)
    shocks = np.random.default_rng(0).normal(size=40)
    data["y"] += shocks[data.day] * (data.x - data.x.mean())
    fit = cc.fit(FORMULA, data, site="site", cluster="day")
    result = fit.test_heterogeneity("x")
    twin = dense_fit(fit, data, by_site(data, own_columns(data)), PENALTY)
    influence = (twin.design * twin.residuals[:, None]) @ twin.inverse[:, twin.width + 1 :: 4]
    by_day = pd.DataFrame(influence).groupby(data.day).sum().to_numpy()
    weights = weights_of(fit, 1)
    errors = np.linalg.norm(by_day @ (np.eye(4) - weights).T, axis=0)
    assert result.sites.se.to_numpy() == pytest.approx(errors, rel=0.04)
    assert result.table.se[0] == pytest.approx(np.linalg.norm(by_day @ weights), rel=0.04)
    assert (errors < 0.5 * fit.coefficients().query("term == 'x'").se).all()


def test_q_i2_and_tau2_are_the_classical_ones_when_variances_are_known():
    data = visits(n=20_000, sites=6).assign(
        y=lambda d: d.y + 0.012 * d.z * d.site.str[1].astype(int)
    )
    fit = cc.fit("y ~ s(w, k=9) + x + g + z", data, site="site", vcov="model")
    found = fit.coefficients().query("term == 'z'")
    weights = found.se**-2
    q = weights @ (found.estimate - np.average(found.estimate, weights=weights)) ** 2
    row = fit.test_heterogeneity("z").table.iloc[0]
    tau2 = (q - 5) / (weights.sum() - (weights**2).sum() / weights.sum())
    assert [row.q, row.df, row.i2, row.tau2] == pytest.approx([q, 5, 1 - 5 / q, tau2], rel=2e-3)
    assert np.log(row.q_p_value) == pytest.approx(stats.chi2.logsf(q, 5), rel=0.01)


def test_a_pair_of_sites_is_one_comparison(fit):
    result = fit.test_heterogeneity("x", sites=["s0", "s1"])
    assert result.p_value == pytest.approx(2 * stats.norm.sf(result.statistic), rel=1e-6)
    assert result.table.q_p_value[0] == pytest.approx(result.p_value, rel=0.2)
    assert result.sites.site.tolist() == ["s0", "s1"]


def test_the_site_that_differs_is_named():
    data = visits(n=4000, sites=10).assign(y=lambda d: d.y + 0.15 * d.z * (d.site == "s4"))
    table = cc.fit("y ~ s(w) + x + g + z", data, site="site").test_heterogeneity(["z", "g"]).table
    assert table.term.tolist() == ["z", "g[T.b]", "g[T.c]"]
    assert table.sites_differing.tolist() == [["s4"], [], []]


def test_the_intercept_is_tested_only_when_asked_for(fit):
    assert fit.test_heterogeneity().table.term.tolist() == ["x", "g[T.b]", "g[T.c]"]
    assert fit.test_heterogeneity("(Intercept)").table.term.tolist() == ["(Intercept)"]


def test_every_way_to_write_a_null_gives_the_same_test(fit):
    values = dict.fromkeys(["s0", "s1", "s2", "s3"], 0.5)
    table = pd.DataFrame({"site": list(values), "term": "x", "value": 0.5})
    results = [
        fit.test_heterogeneity("x", null=0.5),
        fit.test_heterogeneity(null={"x": 0.5}),
        fit.test_heterogeneity(null={"x": values}),
        fit.test_heterogeneity("x", null=values),
        fit.test_heterogeneity("x", null=pd.Series(values)),
        fit.test_heterogeneity(null=table),
    ]
    assert len({repr(result) for result in results}) == 1
    found = fit.coefficients().query("term == 'x'")
    assert results[0].sites.deviation.to_numpy() == pytest.approx(found.estimate - 0.5)
    assert results[0].sites.se.to_numpy() == pytest.approx(found.se)
    assert fit.test_heterogeneity(null=fit.coefficients()).p_value == pytest.approx(1)


def test_a_null_for_some_sites_tests_those_alone():
    sim = cc.simulate("boosting", n=900, sites=3)
    result = cc.fit(sim.formula, sim.data, **sim.options).test_heterogeneity(null={1: 1, 3.0: 3})
    assert result.sites.p_value.isna().tolist() == [False, True, False]
    assert result.p_value > 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"terms": "G"}, "no linear term 'G'. Did you mean 'g'"),
        ({"sites": ["s0", "S1"]}, "no site 'S1'. Did you mean 's1'"),
        ({"sites": ["s0"]}, "at least 2"),
        ({"null": {"xx": 0}}, "Did you mean 'x'"),
        ({"null": {"x": {"s9": 0}}}, "no site 's9'"),
        ({"null": {"s0": 0}}, "suits one term"),
        ({"null": {"x": 0}, "terms": "g"}, r"no value for 'g\[T.b\]'"),
        ({"null": "zero"}, "finite numbers"),
        ({"null": pd.DataFrame({"x": [1]})}, "needs the columns"),
        ({"null": pd.DataFrame({"site": "s0", "term": "x", "value": [1, 2]})}, "twice"),
    ],
)
def test_a_bad_hypothesis_is_refused(fit, arguments, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        fit.test_heterogeneity(**arguments)


def test_shared_terms_are_left_out_and_refused_by_name(data):
    fit = cc.fit(FORMULA, data, site="site", shared="g")
    assert fit.test_heterogeneity().table.term.tolist() == ["x"]
    with pytest.raises(cc.CommonCurveError, match="'g' is shared"):
        fit.test_heterogeneity("g")
    with pytest.raises(cc.CommonCurveError, match="no term with a coefficient at each site"):
        cc.fit("y ~ s(w)", data, site="site").test_heterogeneity()


@pytest.mark.parametrize("rows", [0, 1, 2, 3])
@pytest.mark.parametrize("term", ["g", "dose"])
def test_a_rare_level_is_declined_at_its_site_and_other_terms_are_not(data, rows, term):
    data = data.drop(data.query("site == 's1' and g == 'c'").index[rows:])
    data = data.assign(dose=50.0 * (data.g == "c"))
    result = cc.fit(
        f"y ~ s(w) + x + {term}", data, site="site", weights="weight"
    ).test_heterogeneity()
    declined = result.sites[result.sites.p_value.isna()]
    assert declined[["site", "term"]].to_numpy().tolist() == [["s1", result.table.term.iloc[-1]]]
    assert ("too few rows" if rows else "not estimable") in declined.note.iloc[0]
    assert "'s1'" in result.table.note.iloc[-1]
    assert result.table.df.iloc[-1] == 2


def test_clusters_that_are_the_sites_are_refused(data):
    fit = cc.fit(FORMULA, data.assign(c=data.site), site="site", cluster="c")
    with pytest.raises(cc.CommonCurveError, match="too few clusters of 'c'"):
        fit.test_heterogeneity()


def test_p_values_are_repeatable_and_never_zero(data):
    assert repr(cc.fit(FORMULA, data, site="site").test_heterogeneity("g")) == repr(
        cc.fit(FORMULA, data, site="site").test_heterogeneity("g")
    )
    far = cc.fit(FORMULA, data, site="site", vcov="model").test_heterogeneity("x", null=1e6)
    assert 0 < far.p_value < 1e-200
    assert 0 < far.table.q_p_value[0] < 1e-200


def test_blood_pressure_medication_differs_across_nhanes_cycles(shared):
    formula = "sbp ~ s(age) + sex + race + bmi_cat + diabetes + bp_meds"
    fit = cc.fit(formula, shared / "nhanes.csv.gz", site="cycle")
    table = fit.test_heterogeneity().table.set_index("term")
    assert table.p_value["bp_meds[T.Yes]"] < 1e-6 < 0.05 < table.p_value["diabetes[T.Yes]"]
    common = fit.test_common_curve()
    assert common.p_value < 1e-6
    assert common.table.departure.max() < 4  # Significant, yet small beside the curve's 30 mmHg.


def test_true_nulls_at_many_small_sites_are_neither_missed_nor_overcalled():
    rng, scores = np.random.default_rng(0), []
    for _ in range(20):
        data = pd.DataFrame(rng.normal(size=(25_000, 3)), columns=["w", "x", "y"])
        fit = cc.fit("y ~ s(w, k=5) + x", data.assign(site=data.index // 50), site="site")
        scores += fit.test_heterogeneity().sites["z"].tolist()
    assert 0.96 < np.mean(np.square(scores)) < 1.04
    assert 0.007 < np.mean(np.abs(scores) > 2.576) < 0.013
