import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from study import studies

CURVE = "s(w, k=6, penalty=0)"


def brute_force(fit, rows, table, weights=None):
    settings = table.iloc[:, :-4].to_dict("records")
    return [np.average(fit.predict(rows.assign(**each)), weights=weights) for each in settings]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(log(w), k=6) + I(w * x):flag + I(w > 5) + arm", {"weights": "weight"}),
        ("died ~ s(w, k=6) + x + arm + flag", {"family": "binomial", "shared": "arm"}),
        (
            'visits ~ s(w, k=6) + I((arm == "=a") * x) + flag + offset(log(time))',
            {"family": "poisson"},
        ),
        ("y ~ s(w, k=6) + arm + flag", {"intercept": "common", "shared": "*"}),
        ("y ~ s(w, k=6) + arm + flag", {"sparse": ["x", "time"]}),
        ("y ~ s(w, k=6) + arm + flag", {"intercept": "random", "random": "s(w)", "shared": "*"}),
    ],
)
def test_margins_are_the_mean_of_predict(rows, formula, options):
    rows = rows.assign(site=rows["day"] % 6)
    fit = cc.fit(formula, rows, site="site", **options)
    table = fit.margins(rows, {"w": [2, 7], "arm": ["=a", "c, d"], "flag": True})
    expected = brute_force(fit, rows, table, rows["weight"] if "weights" in options else None)
    np.testing.assert_allclose(table["estimate"], expected, rtol=1e-10)
    assert list(table) == ["w", "arm", "flag", "estimate", "se", "lower", "upper"]


def test_the_margin_of_one_row_is_its_prediction(rows, logistic):
    table, expected = logistic.margins(rows[:1]), logistic.predict(rows[:1], interval=True)
    np.testing.assert_allclose(table.iloc[:, :2], expected.iloc[:, :2], rtol=1e-9)
    np.testing.assert_allclose(table, expected, rtol=0.01)


def test_errors_match_a_dense_logistic_regression(rows):
    import statsmodels.formula.api as smf

    formula = "died ~ s(w, basis='polynomial', degree=2, penalty=0) + x + arm"
    options = {"shared": "*", "intercept": "common", "vcov": "model"}
    fit = cc.fit(formula, rows, site="site", family="binomial", **options)
    dense = smf.logit("died ~ w + I(w**2) + x + arm", rows).fit(disp=0)

    def log_ratio(beta):
        one, other = (dense.model.predict(beta, design(w)).mean() for w in (8, 4))
        return np.log(one / other)

    def design(w):
        columns = pd.DataFrame(dense.model.exog, columns=dense.params.index)
        return columns.assign(**{"w": w, "I(w ** 2)": w**2}).to_numpy()

    beta = dense.params.to_numpy()
    slopes = [(log_ratio(beta + h) - log_ratio(beta - h)) / 2e-6 for h in 1e-6 * np.eye(len(beta))]
    found = fit.margins(rows, {"w": 8}, {"w": 4}, scale="ratio").iloc[0]
    assert np.log(found["estimate"]) == pytest.approx(log_ratio(beta), rel=2e-3)
    assert found["se"] == pytest.approx(np.sqrt(slopes @ dense.cov_params() @ slopes), rel=0.01)


def test_errors_with_terms_by_site_match_dense_hc2(rows):
    import statsmodels.formula.api as smf

    formula = "y ~ s(w, basis='polynomial', degree=2, penalty=0) + x"
    dense = smf.ols("y ~ w + I(w**2) + site * x", rows).fit(cov_type="HC2")
    columns = pd.DataFrame(dense.model.exog, columns=dense.params.index)
    mean = columns.assign(**{"w": 8, "I(w ** 2)": 64}).mean().to_numpy()
    found = cc.fit(formula, rows, site="site").margins(rows, {"w": 8}).iloc[0]
    assert found["se"] == pytest.approx(np.sqrt(mean @ dense.cov_params() @ mean), rel=1e-6)


def test_clusters_that_span_sites_tie_their_errors(rows):
    rows = rows.assign(y=rows["y"] + np.random.default_rng(1).normal(0, 2, 40)[rows["day"]])
    fit = cc.fit(f"y ~ {CURVE} + x", rows, site="site", cluster="day")
    sums = (rows["y"] - fit.predict(rows)).groupby(rows["day"]).sum()
    plain = np.sqrt((sums**2).sum() * 40 / 39) / len(rows)
    assert fit.margins(rows)["se"][0] == pytest.approx(plain, rel=0.03)


def test_sites_in_one_cluster_give_differences_but_no_interval_for_a_mean(rows):
    fit = cc.fit(f"y ~ {CURVE} + flag", rows, site="day", cluster="day", shared="*")
    with pytest.warns(cc.CommonCurveWarning, match="single cluster"):
        assert fit.margins(rows)["se"].isna().all()
    found, columns = fit.margins(rows, {"flag": 1}, {"flag": 0}), ["estimate", "se", "lower"]
    np.testing.assert_allclose(found[columns], fit.coefficients()[columns][:1], rtol=1e-6)


def test_a_reference_compares_within_the_other_columns(rows, logistic):
    values = {"w": [4, 8], "arm": ["=a", "c, d"]}
    means = logistic.margins(rows, values)["estimate"].to_numpy()
    table = logistic.margins(rows, values, {"w": 4})
    np.testing.assert_allclose(table["estimate"], means - np.tile(means[:2], 2))
    assert table.iloc[:2, 2:].eq(0).all(axis=None)


def test_a_risk_stays_between_0_and_1(rows, logistic):
    table = logistic.margins(rows[:20], {"x": [-12, 12]})
    assert (table["lower"] > 0).all() and (table["upper"] < 1).all()


def test_files_dask_and_a_saved_fit_agree(rows, logistic, tmp_path):
    import dask.dataframe

    expected = logistic.margins(rows, {"w": [2, 7]})
    logistic.save(tmp_path / "fit.json")
    for k in range(2):
        rows[k::2].drop(columns=["w", "died"]).to_csv(tmp_path / f"{k}.csv", index=False)
    for data in str(tmp_path / "*.csv"), dask.dataframe.from_pandas(rows, npartitions=2):
        found = cc.load(tmp_path / "fit.json").margins(data, {"w": [2, 7]})
        pd.testing.assert_frame_equal(found, expected)


def test_a_study_gives_the_margins_of_the_pooled_fit(tmp_path):
    data, values = studies.hospitals(300), {"w": [30, 60], "sex": "M"}
    fits = studies.run(tmp_path / "study", data), cc.fit(studies.FORMULA, data)
    found, expected = (fit.margins(data, values) for fit in fits)
    assert (abs(found["estimate"] - expected["estimate"]) < expected["se"] / 100).all()
    np.testing.assert_allclose(found["se"], expected["se"], rtol=0.02)
    assert fits[0].test_terms()["p_value"].lt(0.01).all()


def test_sites_with_no_events_count_as_zero(rows):
    rows = rows.assign(died=rows["died"] * (rows["site"] != "A"))
    with pytest.warns(cc.CommonCurveWarning):
        fit = cc.fit("died ~ s(w, k=6) + x", rows, site="site", family="binomial")
    with pytest.warns(cc.CommonCurveWarning, match="300 row.* never varies"):
        assert fit.margins(rows)["estimate"][0] == pytest.approx(rows["died"].mean(), rel=1e-3)


def test_rows_are_never_left_out_in_silence(rows):
    rows = rows.assign(flag=rows["flag"] & (rows["site"] != "A"))
    fit = cc.fit("y ~ s(w, k=6) + flag", rows, site="site", weights="weight")
    with pytest.raises(cc.CommonCurveError, match=r"300 row.* at 'A' have no prediction"):
        fit.margins(rows, {"flag": [False, True]})
    with pytest.warns(cc.CommonCurveWarning, match="the other 600"):
        found = fit.margins(rows, {"flag": [False, True]}, undetermined="drop", rows="fixed")
    expected = fit.margins(rows[rows["site"] != "A"], {"flag": [False, True]}, rows="fixed")
    pd.testing.assert_frame_equal(found, expected)
    for data, values, message in [
        (rows.assign(w=rows["w"].mask(rows.index < 5)), {}, r"missing w \(5\)"),
        (rows.drop(columns="weight"), {}, "not weighted"),
        (rows, {"w": 20}, "outside the fitted range"),
    ]:
        with pytest.warns(cc.CommonCurveWarning, match=message):
            fit.margins(data, values)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": {"armm": 1}}, "Did you mean 'arm'"),
        ({"values": {"arm": "e"}}, "no level 'e'"),
        ({"values": {"w": [1, np.nan]}}, "finite numbers"),
        ({"values": {"w": []}}, "no values"),
        ({"values": [1, 2]}, "must map columns"),
        ({"values": {"w": 2}, "reference": 3}, "must map columns"),
        ({"values": {"w": 2}, "reference": {"x": 0}}, "given no values"),
        ({"values": {"w": 2}, "reference": {"w": [2, 3]}}, "one value"),
        ({"values": {"w": 2}, "scale": "ratio"}, "needs a reference"),
        ({"values": {"w": range(50), "x": range(50)}}, "2,500 combinations"),
    ],
)
def test_bad_arguments_are_named(rows, logistic, arguments, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        logistic.margins(rows, **arguments)


def test_what_has_no_meaning_is_refused(rows):
    fit = cc.fit("y ~ s(log(w), k=6)", rows, site="site")
    for data, values, options, message in [
        (rows, {"w": 0}, {}, r"log\(w\) is undefined or infinite at w = 0"),
        (rows, {"w": 8}, {"reference": {"w": 4}, "scale": "ratio"}, "clearly above zero"),
        (rows.assign(site="Z"), {}, {}, "has not seen 'Z'"),
        (rows[:0], {}, {}, "no complete rows"),
    ]:
        with pytest.raises(cc.CommonCurveError, match=message):
            fit.margins(data, values, **options)


def test_the_stroke_trial_keeps_its_observed_risk(shared):
    trial = pd.read_csv(shared / "ist.csv.gz")
    with pytest.warns(cc.CommonCurveWarning):
        fit = cc.fit("dead14 ~ s(sbp) + age", trial, site="hospital", family="binomial", shared="*")
        assert fit.margins(trial)["estimate"][0] == pytest.approx(trial["dead14"].mean(), rel=1e-3)
