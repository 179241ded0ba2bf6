import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t

import commoncurve as cc
from dense import assert_same_fit, visits


@pytest.fixture(scope="module")
def data():
    return visits().query("not (site == 's3' and g == 'c')")


@pytest.fixture(scope="module")
def fit(data):
    return cc.fit("y ~ s(w) + x + g", data, site="site")


def test_the_curve_has_mean_zero_and_a_band_outside_its_intervals(fit, data):
    curve = fit.curve(data.w)
    assert curve.estimate.mean() == pytest.approx(0, abs=1e-10)
    assert ((curve.band_lower < curve.lower) & (curve.upper < curve.band_upper)).all()
    pd.testing.assert_frame_equal(fit.curve(data.w[:1]), curve[:1])


def test_the_band_of_a_free_line_has_scheffes_width():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"w": rng.normal(size=5000), "y": rng.normal(size=5000)})
    formula = "y ~ s(w, k=4, penalty=1e9, range=(-100, 100))"
    curve = cc.fit(formula, data, intercept="common", vcov="model").curve([0])
    assert (curve.band_upper - curve.estimate)[0] / curve.se[0] == pytest.approx(2.448, abs=0.04)
    assert (curve.upper - curve.estimate)[0] / curve.se[0] == pytest.approx(t.ppf(0.975, 4998))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level must"),
        ({"derivative": 3}, "derivative must"),
        ({"at": ["old"]}, "at must hold numbers"),
        ({"reference": [1, 2]}, "one number"),
        ({"smooth": "W"}, "Did you mean 'w'"),
        ({"scale": "ratio"}, "needs reference="),
    ],
)
def test_bad_arguments_to_curve_are_named(fit, options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        fit.curve(**options)


@pytest.mark.parametrize(("column", "value"), [("site", "s9"), ("g", "z")])
def test_prediction_names_an_unseen_site_or_level(fit, data, column, value):
    with pytest.raises(cc.CommonCurveError, match=f"'{value}'"):
        fit.predict(data.assign(**{column: value}))


def test_prediction_is_nan_for_a_level_that_the_site_never_had(fit, data):
    with pytest.warns(cc.CommonCurveWarning, match="'s3'"):
        predicted = fit.predict(data.assign(g="c"))
    assert list(np.isnan(predicted)) == list(data.site == "s3")


def test_a_gap_gives_nan_and_leaves_other_rows_in_place(fit, data):
    gappy = data.drop(columns="y")
    gappy.loc[data.index[3], "x"] = gappy.loc[data.index[5], "site"] = None
    expected = fit.predict(data)
    expected[[3, 5]] = np.nan
    np.testing.assert_array_equal(fit.predict(gappy), expected)
    assert fit.predict(gappy, interval=True).index.equals(data.index)
    assert fit.predict(data[:0]).shape == (0,)


@pytest.mark.filterwarnings("error")
def test_a_rounding_error_outside_the_range_is_no_matter(fit, data):
    edge = data.nlargest(1, "w")
    assert fit.predict(edge.assign(w=edge.w + 1e-9)) == pytest.approx(fit.predict(edge))


def test_far_outside_the_range_the_curve_continues_as_a_line(fit, data):
    high = data.w.max()
    rows = data.iloc[[0] * 4].assign(w=high + np.array([0, 10, 20, 30]))
    with pytest.warns(cc.CommonCurveWarning, match="outside") as caught:
        table = fit.predict(rows, interval=True)
    assert len(caught) == 1
    slope = fit.curve([high], derivative=1).estimate[0]
    np.testing.assert_allclose(np.diff(table.estimate), 10 * slope)
    assert (np.diff(table.se) > 0).all()


def test_a_mapping_names_the_sites_in_fitting_and_prediction(fit, data):
    sites = {name: rows.drop(columns="site") for name, rows in data.groupby("site")}
    mapped = cc.fit("y ~ s(w) + x + g", sites)
    assert_same_fit(mapped, fit)
    expected = fit.predict(data.query("site == 's1'"))
    np.testing.assert_allclose(mapped.predict({"s1": sites["s1"]}), expected)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(w) + x + g", {"shared": "x", "cluster": "day"}),
        ("event ~ s(w) + s(z, basis='gaussian') + g", {"family": "binomial"}),
        ("y ~ s(w)", {"intercept": "common", "method": "average", "splits": 2}),
    ],
)
def test_a_loaded_fit_is_the_saved_one(tmp_path, data, formula, options):
    fit = cc.fit(formula, data, site="site", **options)
    fit.save(tmp_path / "fit.json")
    loaded = cc.load(tmp_path / "fit.json")
    assert_same_fit(fit, loaded, 1e-13)
    pd.testing.assert_frame_equal(fit.predict(data, True), loaded.predict(data, True))
    pd.testing.assert_frame_equal(fit.rows, loaded.rows)
    assert [path.name for path in tmp_path.iterdir()] == ["fit.json"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:5000], "damaged"),
        (lambda text: "[]", "damaged or of another kind"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "version 99"),
        (lambda text: text.replace(" + x", "", 1), "checksum does not match"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_by_name(tmp_path, fit, damage, message):
    path = tmp_path / "fit.json"
    fit.save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(cc.CommonCurveError, match=f"fit.json.*{message}"):
        cc.load(path)


def test_saving_to_a_missing_folder_names_it(tmp_path, fit):
    with pytest.raises(cc.CommonCurveError, match=r"Cannot write.*nowhere"):
        fit.save(tmp_path / "nowhere" / "fit.json")
