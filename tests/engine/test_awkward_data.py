import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from dense import assert_same_fit, visits

FORMULA = "y ~ s(w) + x + g"
BASES = ["bspline", "sobolev", "periodic", "gaussian", "polynomial"]


def fitted(data, formula=FORMULA, **options):
    return cc.fit(formula, data, site="site", **options)


def at_site(fit, site):
    return fit.coefficients().query("site == @site").set_index("term")


def test_an_absent_baseline_loses_only_what_it_must():
    data = visits().query("not (site == 's0' and g == 'a') and not (site == 's1' and g == 'c')")
    fit = fitted(data)
    assert list(at_site(fit, "s0").estimate.notna()) == [False, True, False, False]
    assert list(at_site(fit, "s1").estimate.notna()) == [True, True, True, False]
    assert "absent" in at_site(fit, "s1").note["g[T.c]"]
    other = fitted(data, "y ~ s(w) + x + C(g, ref='b')")
    pd.testing.assert_frame_equal(fit.curve(), other.curve(), rtol=1e-8)
    np.testing.assert_allclose(fit.predict(data), other.predict(data))


def test_a_declared_order_sets_the_baseline_unless_parts_dispute_it():
    data = visits()
    one, two = (data.assign(g=pd.Categorical(data.g, list(order))) for order in ("cab", "bca"))
    assert list(at_site(fitted(one), "s0").index[2:]) == ["g[T.a]", "g[T.b]"]
    assert_same_fit(fitted([one[:300], two[300:]]), fitted(data))


@pytest.mark.parametrize(
    ("values", "lost"),
    [
        (lambda d: 0.1, ["(Intercept)", "z"]),
        (lambda d: 0.0, ["z"]),
        (lambda d: 2 * d.x, ["x", "z"]),
        (lambda d: d.x + 1, ["(Intercept)", "x", "z"]),
    ],
)
def test_a_column_that_one_site_cannot_identify_is_nan_there(values, lost):
    data = visits()
    data["z"] = data.z.where(data.site != "s2", values(data))
    table = fitted(data, FORMULA + " + z").coefficients()
    missing = table[table.estimate.isna()]
    assert (set(missing.site), list(missing.term)) == ({"s2"}, lost)
    assert missing.note.str.contains("not estimable").all()


def test_huge_and_tiny_columns_give_the_fit_of_rescaled_ones():
    data = visits().round({"w": 0, "x": 2}).assign(x=lambda d: (100 * d.x).round())
    far = data.assign(w=data.w + 1e9, x=data.x + 1e9, z=data.z * 1e-6)
    plain, scaled = (fitted(d, "y ~ s(w) + x*g + z") for d in (data, far))
    np.testing.assert_allclose(plain.curve().iloc[:, 1:], scaled.curve().iloc[:, 1:], atol=1e-6)
    slopes = plain.coefficients().term.str.match("x|z")
    np.testing.assert_allclose(
        plain.coefficients().p_value[slopes], scaled.coefficients().p_value[slopes], rtol=1e-6
    )


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("intercept", ["site", "common"])
def test_scaling_and_shifting_the_outcome_changes_only_the_units(basis, intercept):
    period = ", range=(20, 80)" if basis == "periodic" else ""
    data, formula = visits(), f"y ~ s(w, basis='{basis}'{period}) + x"
    plain = fitted(data, formula, intercept=intercept)
    moved = fitted(data.assign(y=1000 * data.y + 1e6), formula, intercept=intercept)
    assert moved.edf == pytest.approx(plain.edf, rel=1e-7)
    np.testing.assert_allclose(
        moved.curve(reference=50).iloc[:, 1:] / 1000,
        plain.curve(reference=50).iloc[:, 1:],
        atol=1e-6,
    )
    np.testing.assert_allclose(
        at_site(moved, "s0").p_value["x"], at_site(plain, "s0").p_value["x"], rtol=1e-6
    )


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.integers(3, size=3000) * 1.0,
        lambda rng: rng.integers(5, size=3000) * 1.0,
        lambda rng: np.minimum(rng.uniform(0, 5, 3000), 3),
        lambda rng: rng.lognormal(0, 1.5, 3000),
        lambda rng: rng.uniform(0, 1, 3000) + 4 * rng.integers(2, size=3000),
    ],
    ids=["three values", "five values", "top-coded", "long tail", "gap"],
)
def test_an_awkward_variable_gets_a_sensible_curve(draw):
    covered = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        w = draw(rng)
        truth = np.sin(2 * np.log1p(w))
        data = pd.DataFrame({"w": w, "y": truth + rng.normal(0, 0.5, len(w))})
        curve = cc.fit("y ~ s(w)", data, intercept="common").curve(w)
        assert np.mean((curve.estimate - truth) ** 2) < 0.005
        covered.append(np.mean((curve.lower < truth) & (truth < curve.upper)))
    assert np.mean(covered) + 2 * np.std(covered) / np.sqrt(len(covered)) > 0.93


def test_the_band_is_wide_across_sites_that_do_not_overlap():
    data = visits(n=3000, sites=2).query("(site == 's0' and w < 40) or (site == 's1' and w > 60)")
    curve = fitted(data).curve([38, 62], reference=30)
    assert curve.se[1] > 4 * curve.se[0]


def test_every_row_and_site_is_accounted_for():
    data = visits()
    data.loc[0, "site"] = "alone"
    data.loc[1:3, "site"] = None
    data.loc[4:5, ["site", "y"]] = "gone", np.nan
    data.loc[6, "x"] = data.loc[7:50, "z"] = np.nan
    with pytest.warns(cc.CommonCurveWarning, match="'gone'"):
        fit = fitted([data, data[:0]])
    rows = fit.rows.set_index("site")
    assert (rows.read.sum(), fit.n_used) == (600, 594)
    assert rows.used["alone"] == 1
    assert rows[["missing site", "missing x", "missing y"]].sum().tolist() == [3, 1, 2]
    assert at_site(fit, "gone").note.str.contains("missing y").all()
    assert at_site(fit, "alone").estimate.isna().all()


def test_a_level_of_one_row_gets_a_wide_interval_and_a_note():
    data = visits()
    data.loc[data.index[data.site == "s0"][0], "g"] = "d"
    row = at_site(fitted(data), "s0").loc["g[T.d]"]
    assert row.se > 0.8
    assert "fitted exactly" in row.note


def test_thousands_of_sites_fit():
    data = visits(n=30_000, sites=5000)
    fit = fitted(data.assign(x=data.x - data.w / 50), "y ~ s(w) + x")
    assert len(fit.rows) == data.site.nunique()
    assert np.abs(np.diff(fit.curve([47, 78]).estimate) - 2) < 0.15


@pytest.mark.parametrize("sites", [2, 1000])
def test_a_wiggly_curve_gets_more_functions_unless_k_is_given(sites):
    data = visits(n=20_000, sites=sites).assign(y=lambda d: np.sin(1.5 * d.w) + d.y / 5)
    assert fitted(data, "y ~ s(w) + x + g").estimate.curves[0].functions > 100
    given = fitted(data, "y ~ s(w, k=40) + x")
    assert given.estimate.curves[0].functions == 40
    assert "finer detail" in given.notes[0]


@pytest.mark.parametrize(
    ("change", "formula", "options", "message"),
    [
        ({"w": lambda d: d.w > 50}, "y ~ s(I(w*1))", {}, "at least 3.*linear term"),
        ({"w": lambda d: d.site.str[1].astype(int)}, FORMULA, {}, r"determine 's\(w\)'"),
        ({"z": lambda d: 2 * d.w}, "y ~ s(w) + z", {}, r"determine 's\(w\)'"),
        ({"z": lambda d: d.site == "s0"}, "y ~ s(w) + z", {"shared": "z"}, "determine 'z"),
        ({"site": lambda d: d.index // 3}, FORMULA + " + z", {}, "sparse=.*shared="),
        ({"y": 3.3}, FORMULA, {}, "'y' is constant"),
        ({"y": np.nan}, FORMULA, {}, "Every row was dropped.*missing y"),
        ({"w": lambda d: d.w.where(d.index > 0, 1e12)}, FORMULA, {}, "code for missing"),
        ({"x": lambda d: d.x * 1e200}, FORMULA, {}, "'x'.*too large"),
        ({"day": lambda d: d.day % 3}, FORMULA, {"cluster": "day"}, "3 cluster"),
        ({}, "y ~ s(w) + C(g, ref='B')", {}, "not a level.*Did you mean 'b'"),
        ({}, FORMULA, {"shared": ["xx"]}, "'xx'.*not a linear term"),
        ({}, "y ~ s(w, k=700, penalty=0)", {}, "Too few rows|penalty"),
        ({}, "g ~ s(w)", {"family": "binomial"}, "two values.*'a', 'b', 'c'"),
        ({}, FORMULA, {"method": "pool"}, "Did you mean 'pooled'"),
        ({}, FORMULA, {"splits": 1.5}, "splits= takes a whole number"),
        ({}, FORMULA, {"method": "average", "weights": "weight"}, "weights=.*'pooled'"),
        ({}, "count ~ s(w)", {"method": "projected", "family": "poisson"}, "poisson.*'pooled'"),
        ({}, "y ~ s(w) + s(z)", {"method": "average"}, "several.*'pooled'"),
        ({}, FORMULA, {"method": "average", "splits": 50}, "too few rows.*'pooled'"),
    ],
)
def test_a_model_that_cannot_be_fitted_is_refused_by_name(change, formula, options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        fitted(visits().assign(**change), formula, **options)
