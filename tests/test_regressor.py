import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import commoncurve as cc
from commoncurve import CommonCurveRegressor
from genotypes import cohort, write_bed

EXACT = "Its outcome is an exact linear function of X, which leaves no noise to judge a curve by."
EXCEPTIONS = {
    "check_sample_weights_shape": EXACT,
    "check_sample_weights_not_overwritten": EXACT,
    "check_sample_weight_equivalence_on_dense_data": (
        "It has more terms than rows. Also, sampling weights are not repeats of rows."
    ),
}


@parametrize_with_checks(
    [CommonCurveRegressor(threads=1)], expected_failed_checks=lambda _: EXCEPTIONS
)
def test_it_follows_scikit_learns_conventions(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"w": rng.uniform(size=400), "x": rng.normal(size=400)})
    table["clinic"] = rng.choice(["a", "b"], 400)
    slope = np.where(table["clinic"] == "a", 1, -1)
    table["y"] = np.sin(6 * table["w"]) + slope * table["x"] + rng.normal(0, 0.3, 400)
    return table.set_axis(rng.permutation(400))


def test_every_way_of_passing_sites_gives_the_librarys_fit(rows):
    expected = cc.fit("y ~ s(w) + x", rows, site="clinic").predict(rows)
    X, y, site = rows.drop(columns="y"), rows["y"], rows["clinic"]
    for table in (X, pl.from_pandas(X)):
        model = CommonCurveRegressor("s(w) + x", site="clinic").fit(table, y)
        np.testing.assert_allclose(model.predict(table), expected, atol=1e-8)
    for table in (X[["w", "x"]], X[["w", "x"]].to_numpy()):
        model = CommonCurveRegressor().fit(table, y, site=site)
        np.testing.assert_allclose(model.predict(table, site=site), expected, atol=1e-8)


def test_sample_weights_are_the_librarys_weights_and_nothing_is_overwritten(rows):
    rows = rows.assign(weight=1 + 5 * rows["w"])
    X, weights = rows[["w", "x"]], rows["weight"].to_numpy(copy=True)
    model = CommonCurveRegressor().fit(X, rows["y"], weights)
    expected = cc.fit("y ~ s(w) + x", rows, weights="weight").predict(rows)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-8)
    assert list(X) == ["w", "x"]
    np.testing.assert_array_equal(weights, rows["weight"])
    with pytest.raises(ValueError, match="shape"):
        model.fit(X, rows["y"], np.ones((400, 2)))


def test_a_search_over_a_pipeline_routes_the_sites(rows):
    with sklearn.config_context(enable_metadata_routing=True):
        model = CommonCurveRegressor().set_fit_request(site=True).set_predict_request(site=True)
        model.set_score_request(site=True, sample_weight=True)
        pipeline = make_pipeline(SimpleImputer(), StandardScaler(), model)
        grid = {"commoncurveregressor__shared": ["x1", None]}
        search = GridSearchCV(pipeline, grid, cv=KFold(3), error_score="raise")
        search.fit(rows[["w", "x"]], rows["y"], site=rows["clinic"])
    assert search.best_params_ == {"commoncurveregressor__shared": None}
    assert search.best_score_ > 0.9


def test_a_polars_categorical_has_the_baseline_of_the_library(rows):
    X = pl.from_pandas(rows.sort_values("clinic", ascending=False))
    for kind, term in (pl.Categorical, "clinic[T.b]"), (pl.Enum(["b", "a"]), "clinic[T.a]"):
        table = X.cast({"clinic": kind})
        model = CommonCurveRegressor("s(w) + clinic").fit(table.drop("y"), table["y"])
        for fit in model.result_, cc.fit("y ~ s(w) + clinic", table):
            assert fit.coefficients()["term"].tolist()[1:] == [term]


def test_forgetting_the_sites_is_an_error(rows):
    model = CommonCurveRegressor().fit(rows[["w"]], rows["y"], site=rows["clinic"])
    with pytest.raises(cc.CommonCurveError, match="Pass site="):
        model.predict(rows[["w"]])


def test_each_fold_finds_its_rows_in_a_bed_by_id(tmp_path):
    people, counts = cohort()
    bed = write_bed(tmp_path / "g.bed", counts, people.person)
    train, test = people[:90].dropna()[::-1], people[90:].query("0.2 < w < 1")
    model = sklearn.clone(CommonCurveRegressor("s(w)", sparse=bed, id="person"))
    model.fit(train[["w", "person"]], train.y)
    expected = cc.fit("y ~ s(w)", train.join(counts), sparse="rs*").predict(test.join(counts))
    np.testing.assert_allclose(model.predict(test[["w", "person"]]), expected)
    with pytest.raises(cc.CommonCurveError, match="cannot be matched to it by position"):
        model.set_params(id=None).fit(train[["w", "person"]], train.y)


def test_random_effects_serve_sites_that_a_fold_left_out(rows):
    table = rows.assign(clinic=np.arange(len(rows)) % 8, w=rows["w"].round(1))
    X, y, left_out = table[["w", "x", "clinic"]], table["y"], table["clinic"] < 4
    model = CommonCurveRegressor("s(w) + x", site="clinic", intercept="random", random="x")
    found = cross_val_predict(model, X, y, groups=left_out, cv=GroupKFold(2))
    fit = cc.fit("y ~ s(w) + x", table[~left_out], site="clinic", intercept="random", random="x")
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[left_out], fit.predict(table[left_out]), atol=1e-8)


def test_a_quantile_by_group_is_scored_by_its_check_loss():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"w": rng.uniform(size=600), "g": rng.choice(["a", "b"], 600)})
    y = np.where(X["g"] == "a", 3, -3) * X["w"] + rng.normal(size=600)
    model = CommonCurveRegressor("s(w, by=g, k=5)", family="quantile", quantile=0.9).fit(X, y)
    assert np.mean(y < model.predict(X)) == pytest.approx(0.9, abs=0.03)
    losses = [np.sum(r * (0.9 - (r < 0))) for r in (y - model.predict(X), y - np.quantile(y, 0.9))]
    assert model.score(X, y) == pytest.approx(1 - losses[0] / losses[1], abs=1e-3)


def test_a_cox_model_is_refused_by_name():
    with pytest.raises(ValueError, match="needs a time and an event"):
        CommonCurveRegressor(family="cox").fit(np.eye(3), np.ones(3))


def test_a_failed_fit_leaves_the_estimator_unfitted(rows):
    model, X = CommonCurveRegressor("s(w) + x"), rows[["w", "x"]]
    for _ in range(2):
        with pytest.raises(cc.CommonCurveError, match="no column 'x'"):
            model.fit(X[["w"]], rows["y"])
        with pytest.raises(NotFittedError):
            model.predict(X)
        model.fit(X, rows["y"])


def test_one_sample_weight_serves_every_row(rows):
    X, y = rows[["w", "x"]], rows["y"]
    one, each = (CommonCurveRegressor().fit(X, y, w) for w in (2.0, np.full(len(y), 2.0)))
    np.testing.assert_array_equal(one.predict(X), each.predict(X))
    assert one.score(X, y, 2) == pytest.approx(each.score(X, y))
    with pytest.raises(ValueError, match="sample_weight must be one number"):
        one.fit(X, y, np.ones((len(y), 2)))
