from dataclasses import replace

import numpy as np
import pytest

import commoncurve as cc
from validation.mixed import CELLS, Mixed, figures, run

DATA = Mixed(sites=15, rows=80, curve=0.4).draw(0)[0]
FORMULA = "y ~ s(w, k=8) + x + treated"


def fit(data=DATA, formula=FORMULA, **options):
    chosen = {"site": "site", "intercept": "random", "shared": "*", "threads": 1}
    return cc.fit(formula, data, **chosen | options)


@pytest.fixture(scope="module")
def full():
    return fit(random=["treated", "s(w)"])


@pytest.mark.parametrize(
    ("design", "runs"),
    [
        (Mixed(rows=30, curve=0.4), 40),
        (replace(CELLS["random slopes of events, 20 sites"], rows=80), 40),
    ],
)
def test_a_slice_of_the_calibration(design, runs, no_band):
    found = figures(design, [run(design, seed) for seed in range(runs)])
    assert {name: figure for name, figure in found.items() if not figure.calibrated} == {}


def test_tables_have_a_row_for_each_mean_and_each_variance(full):
    assert full.variance_components()["term"].tolist() == ["(Intercept)", "treated", "s(w)"]
    table = full.coefficients()
    means = table[table["site"].isna()].set_index("term")
    assert means["new_lower"].notna().to_dict() == {
        "(Intercept)": True,
        "x": False,
        "treated": True,
    }
    assert set(table["term"].dropna()[table["site"].notna()]) == {"(Intercept)", "treated"}
    own = table.query("site == '4'").set_index("term")["se"]
    np.testing.assert_allclose(np.sqrt(np.diag(full.vcov(4))), [means["se"]["x"], *own])
    curve = full.curve()
    assert (curve["new_lower"] < curve["lower"]).all()
    assert "new_lower" not in full.curve(site=4)
    assert "new_lower" not in fit().curve()


def test_a_sites_curve_is_what_predict_gives(full):
    rows = DATA.query("site == 4").assign(x=0.0, treated=0)
    gaps = full.predict(rows) - full.curve(rows["w"], site=4)["estimate"]
    np.testing.assert_allclose(gaps, full.coefficients().query("site == '4'")["estimate"].iloc[0])


def test_the_heterogeneity_table_uses_the_fitted_variances():
    found = fit(random="treated", shared=None)
    table = found.test_heterogeneity().table.set_index("term")
    component = found.variance_components().iloc[1]
    mean = found.coefficients().query("term == 'treated'").iloc[0]
    assert table.index.tolist() == ["x", "treated"]
    assert table["tau2"]["treated"] == pytest.approx(component["sd"] ** 2)
    assert table["q_p_value"]["treated"] == pytest.approx(component["p_value"])
    assert table.loc["treated", ["estimate", "se"]].tolist() == [mean["estimate"], mean["se"]]
    assert table["p_value"]["x"] > 0.05 > table["p_value"]["treated"]


def test_curves_that_differ_are_found_beside_random_intercepts():
    alike = Mixed(sites=15, rows=80).draw(0)[0].assign(size=lambda rows: rows["site"] % 4)
    assert fit(alike, f"{FORMULA} + size", random="treated").test_common_curve().p_value > 0.05
    assert fit(random="treated").test_common_curve().p_value < 1e-6


def test_a_new_site_gets_the_means_and_a_wider_interval(full):
    rows = DATA.head(5).assign(site="new", treated=0)
    found, known = full.predict(rows, interval=True), full.predict(rows.assign(site=14), True)
    means = full.coefficients().set_index("term").iloc[:2]["estimate"]
    expected = means["(Intercept)"] + means["x"] * rows["x"] + full.curve(rows["w"])["estimate"]
    np.testing.assert_allclose(found["estimate"], expected)
    assert (found["se"] > 1.5 * known["se"]).all()


def test_a_new_sites_interval_is_the_range_for_its_intercept():
    found = fit(formula="y ~ s(w, k=8)")
    row, mean = (
        found.predict(DATA.head(1).assign(site=99), True).iloc[0],
        found.coefficients().iloc[0],
    )
    assert row["upper"] - row["estimate"] == pytest.approx(
        mean["new_upper"] - mean["estimate"], 0.05
    )


def test_a_model_with_nothing_by_site_serves_any_site():
    found = fit(intercept="common")
    np.testing.assert_allclose(
        found.predict(DATA.assign(site="new"), True), found.predict(DATA, True)
    )


def test_unseen_sites_and_levels_are_errors_or_nan():
    data = DATA.assign(arm=np.where(DATA["treated"], "b", "a"), site="S" + DATA["site"].astype(str))
    rows = data.head(3).assign(site=["S1", "new", "S1"], arm=["a", "a", "c"])
    for shared, gaps in (("*", [False, False, True]), (None, [False, True, True])):
        found = fit(data, "y ~ s(w, k=8) + arm", shared=shared)
        assert np.isnan(found.predict(rows, unseen="nan")).tolist() == gaps
        with pytest.raises(cc.CommonCurveError, match="has not seen"):
            found.predict(rows)
        with pytest.raises(cc.CommonCurveError, match="has not seen the site 's1'"):
            found.predict(rows.head(1).assign(site="s1"))


def test_sites_with_no_events_stay_in_and_a_default_fit_says_so():
    data = Mixed("binomial", 60, 25, baseline=-3.0).draw(0)[0]
    with pytest.warns(cc.CommonCurveWarning, match="intercept='random'"):
        default = fit(data, family="binomial", intercept="site")
    assert any("small sites stay in" in note for note in default.notes)
    found = fit(data, family="binomial", random="treated")
    assert default.n_used < found.n_used == len(data)
    assert found.coefficients()["se"].notna().all()
    assert found.predict(data).sum() == pytest.approx(data["y"].sum(), 1e-3)


def test_events_at_sites_of_four_rows_find_their_variance_among_three_random_columns():
    design = replace(CELLS["random, 4 visits, binomial, SD 2"], sites=400)
    fits = (fit(design.draw(s)[0], family="binomial", random=["treated", "x"]) for s in range(5))
    assert 1.7 < np.median([each.variance_components()["sd"][0] for each in fits]) < 2.4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"random": "treatd"}, "random= names 'treatd'.*'treated'"),
        ({"random": "s(x)"}, r"s\(x\), which is not a curve"),
        ({"random": "w"}, r"write 's\(w\)'"),
        ({"random": "1"}, "intercept='random'"),
        ({"random": "x", "shared": "x"}, "Both shared= and random="),
        ({"method": "average", "shared": None}, "does not support random effects"),
        ({"site": None}, "at least 3 sites"),
        ({"data": DATA.assign(site=range(len(DATA)))}, "no more rows than random"),
        ({"data": DATA.assign(x=DATA["site"] % 2), "random": "x"}, "'x' cannot be random"),
        ({"cluster": "site"}, "leave out cluster="),
        ({"data": DATA.assign(x=1.0), "random": "x"}, "'x' cannot be random"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        fit(**options)


def test_what_cannot_be_asked_is_refused_by_name(full):
    for question, message in (
        (fit(intercept="site").variance_components, "needs random effects"),
        (lambda: fit().curve(site=1), "the same at every site"),
        (full.test_common_curve, "variance_components"),
        (lambda: full.test_heterogeneity(null=0), "no sites= or null="),
        (lambda: full.coefficients(boosted=False), "fits each site alone"),
    ):
        with pytest.raises(cc.CommonCurveError, match=message):
            question()


@pytest.mark.parametrize(
    ("family", "diffuse"), [("gaussian", False), ("gaussian", True), ("poisson", False)]
)
def test_sparse_columns_are_adjusted_for_beside_random_effects(family, diffuse):
    data, rng = Mixed(sites=8, rows=150, equal=True).draw(0)[0], np.random.default_rng(1)
    columns = rng.normal(size=(len(data), 200))
    score = columns.sum(axis=1) / np.sqrt(200) if diffuse else columns[:, 0]
    data["x"] = score + rng.normal(size=len(data))
    effects = rng.normal(0, 0.4, (2, 8))[:, data["site"]]
    eta = data["w"] ** 2 + effects[0] + effects[1] * data["treated"] + 0.6 * score
    data["y"] = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))
    options = {"family": family, "random": ["treated", "s(w)"]}
    found, ignoring = fit(data, sparse=columns, **options), fit(data, **options)
    (adjusted, error), (biased, _) = (
        each.coefficients().query("term == 'x'")[["estimate", "se"]].iloc[0]
        for each in (found, ignoring)
    )
    assert abs(adjusted) < 2.5 * error < biased
    assert (
        found.variance_components()["lower"].iloc[1]
        < 0.4
        < found.variance_components()["upper"].iloc[1]
    )
    assert found.predict(data, sparse=columns).sum() == pytest.approx(data["y"].sum(), 0.01)


def test_a_site_with_one_row_is_as_uncertain_as_a_new_one():
    data = Mixed(sites=15, rows=80, slope=0.0).draw(1)[0]
    data.loc[data["treated"].idxmax(), "site"] = 99
    table = fit(data, random="treated").coefficients().query("term == 'treated'")
    mean, lone = table.iloc[0], table.iloc[-1]
    width = mean["new_upper"] - mean["new_lower"]
    assert lone["upper"] - lone["lower"] == pytest.approx(width, 0.25)


def test_a_few_sites_in_one_cluster_add_no_variance():
    data = Mixed(sites=30, rows=80, slope=0.0, cluster_rows=8).draw(0)[0]
    data["cluster"] = data["cluster"].where(data["site"] > 14, -1 - data["site"])
    found = fit(data, random="treated", cluster="cluster")
    assert found.variance_components()["p_value"].iloc[1] > 0.05
    assert found.predict(data.head(2).assign(site="new"), interval=True).notna().all(axis=None)
