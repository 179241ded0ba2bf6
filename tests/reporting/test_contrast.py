"""Any two settings, against the same model in statsmodels and the fit's other tables."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import commoncurve as cc

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "w": RANDOM.uniform(1, 9, 900),
        "x": RANDOM.normal(3, 1, 900),
        "g": RANDOM.choice([*"abc"], 900),
        "site": RANDOM.choice([*"PQRST"], 900),
        "ward": RANDOM.integers(0, 40, 900).astype(str),
    }
)
ROWS["y"] = np.sin(ROWS.w) + ROWS.x * (1 + (ROWS.g == "b")) + RANDOM.normal(size=900)
ROWS["high"] = 1 * (ROWS.y + RANDOM.normal(0, 2, 900) > 4)
FIGURES = ["estimate", "se", "lower", "upper"]


def assert_same(found, expected, figures=FIGURES):
    np.testing.assert_allclose(found[figures], expected[figures], rtol=1e-6)


def test_an_interaction_is_the_t_test_of_least_squares():
    formula = "y ~ g * x + I(x**2) + w"
    found = cc.fit(formula, ROWS, vcov="model").contrast({"g": "b", "x": 4}, {"g": "c", "x": 2})
    theirs = smf.ols(formula, ROWS).fit()
    row = {"g[T.b]": 1, "g[T.c]": -1, "x": 2, "g[T.b]:x": 4, "g[T.c]:x": -2, "I(x ** 2)": 12}
    test = theirs.t_test(pd.Series(row).reindex(theirs.params.index, fill_value=0).to_numpy())
    expected = [test.effect.item(), test.sd.item(), *test.conf_int()[0]]
    np.testing.assert_allclose(found[FIGURES].iloc[0], expected, rtol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_two_points_of_a_curve_are_its_table_with_a_reference(family):
    fit = cc.fit("high ~ s(w) + x + g", ROWS, site="site", family=family)
    found = fit.contrast({"w": 6}, {"w": 2})
    assert_same(found, fit.curve([6], reference=2))
    assert found["site"].isna().all()
    assert "outside the fitted range" in fit.contrast({"w": 12}, {"w": 2})["note"][0]


@pytest.mark.parametrize(
    ("more", "options"),
    [
        ("", {}),
        ("", {"shared": "*", "cluster": "ward"}),
        ("", {"random": "x", "intercept": "random"}),
        ("+ (1 | ward)", {"shared": "*"}),
    ],
)
def test_one_unit_of_a_term_is_its_coefficient(more, options):
    fit = cc.fit(f"y ~ s(w) + x + g {more}", ROWS, site="site", **options)
    expected = fit.coefficients().query("term == 'x'")[: 1 if options else None]
    found = fit.contrast({"x": 5}, {"x": 4})
    assert_same(found, expected, FIGURES[:2])
    assert found["site"].isna().tolist() == expected["site"].isna().tolist()
    np.testing.assert_allclose(found["df"], expected["df"], rtol=0.1)


def test_with_curves_by_group_and_offsets_it_is_the_difference_of_predictions():
    fit = cc.fit("high ~ s(w, by=g) + x + offset(log(x + 9))", ROWS, site="site", family="poisson")
    one, other = {"w": 7, "g": "b", "x": 2}, {"w": 3, "g": "a", "x": 1}
    sites = pd.DataFrame({"site": fit.estimate.names})
    expected = np.divide(*(fit.predict(sites.assign(**each)) for each in (one, other)))
    np.testing.assert_allclose(fit.contrast(one, other)["estimate"], expected)
    np.testing.assert_allclose(fit.contrast(one, other, scale="link")["estimate"], np.log(expected))


def test_a_site_without_the_level_has_none():
    fit = cc.fit("y ~ s(w) + g", ROWS.query("site != 'Q' or g != 'b'"), site="site")
    found = fit.contrast({"g": "b"}, {"g": "a"}).set_index("site")
    assert found.index[found["estimate"].isna()].tolist() == ["Q"] and found["note"]["Q"]


@pytest.mark.parametrize(
    ("formula", "one", "other", "words"),
    [
        ("y ~ g * x", {"x": 1}, {"x": 2}, "depends on 'g'"),
        ("y ~ g * x + w", {"g": "a"}, {"g": "b"}, "depends on 'x'\\."),
        ("y ~ s(w, by=g)", {"w": 2}, {"w": 3}, "depends on 'g'"),
        ("y ~ te(w, x)", {"w": 2}, {"w": 3}, "depends on 'x'"),
        ("y ~ I(w / x)", {"w": 2}, {"w": 3}, "depends on 'x'"),
        ("y ~ x", {"x": [1, 2]}, {"x": 3}, "one value of each"),
        ("y ~ x", {"x": 1}, {"x": 1}, "two different"),
        ("y ~ x + (1 | ward)", {"ward": "1"}, {"ward": "2"}, "held as groups"),
    ],
)
def test_what_is_no_single_contrast_is_refused(formula, one, other, words):
    with pytest.raises(cc.CommonCurveError, match=words):
        cc.fit(formula, ROWS, site="site").contrast(one, other)


def test_a_factor_of_one_level_is_no_obstacle():
    data = cc.simulate("boosting", n=300, sites=2).data.assign(c="a")
    ours = cc.fit("y ~ w:c", data).contrast({"w": 1}, {"w": 0})["estimate"][0]
    assert ours == pytest.approx(np.polyfit(data.w, data.y, 1)[0])
