import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from patsy import dmatrix

import commoncurve as cc

pytestmark = pytest.mark.usefixtures("no_band")
AT = np.array([0.2, 0.5, 0.8])
SQUARE = "basis='polynomial', degree=2, penalty=0"


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    w, x, g = (
        rng.random(1500),
        rng.normal(2, 1, 1500),
        rng.choice(list("abc"), 1500, p=[0.6, 0.3, 0.1]),
    )
    y = np.where(g == "b", np.sin(9 * w), w) + x * w / 2 + rng.normal(0, 0.5, 1500)
    return pd.DataFrame({"y": y, "w": w, "x": x, "g": g, "site": rng.integers(3, size=1500)})


def check_contrasts(table, formula, rows, one, other):
    """Compare with least squares' mean difference between two settings of all rows."""
    fit = smf.ols(formula, rows).fit(cov_type="HC2")
    info = dmatrix(formula.partition("~")[2], rows).design_info
    matrices = [
        [dmatrix(info, rows.assign(w=w, **each)).mean(0) for w in AT] for each in (one, other)
    ]
    expected = fit.t_test(np.subtract(*matrices))
    assert_allclose(table["estimate"], expected.effect, rtol=1e-7)
    assert_allclose(table["se"], expected.sd, rtol=1e-6)


@pytest.mark.parametrize(("written", "effect"), [("", "g"), (" + g", "C(site) * g")])
def test_a_difference_holds_the_factors_effect(rows, written, effect):
    fit = cc.fit(f"y ~ s(w, by=g, {SQUARE}){written}", rows, site="site")
    formula = f"y ~ C(site) + {effect} + g:w + g:I(w**2)"
    check_contrasts(fit.curve(AT, by="b", against="c"), formula, rows, {"g": "b"}, {"g": "c"})


@pytest.mark.parametrize("weights", [None, "weight"])
def test_the_factors_effect_is_adjusted_for_the_curves_variable(rows, weights):
    """Its levels lie at different values of w, which alone moves the outcome."""
    rng = np.random.default_rng(1)
    data = rows.assign(g=np.where(rng.random(1500) < rows["w"], "b", "a"), weight=1 + rows["w"])
    data["y"] = 3 * data["w"] + rng.normal(0, 0.5, 1500)
    fit = cc.fit("y ~ s(w, by=g)", data, site="site", weights=weights)
    effect = fit.coefficients().set_index("term").loc["g[T.b]"]
    assert abs(effect["estimate"]) < 3 * effect["se"] < 0.15  # Unadjusted, it would be 1.
    standardised = fit.margins(data, {"g": "b"}, reference={"g": "a"}, rows="fixed").iloc[0]
    assert effect["estimate"] == pytest.approx(standardised["estimate"], abs=1e-9)
    assert effect["se"] == pytest.approx(standardised["se"], rel=1e-6)


def test_a_varying_coefficient_stands_beside_a_curve(rows):
    fit = cc.fit(f"y ~ s(w, {SQUARE}) + s(w, by=x, {SQUARE})", rows, site="site")
    formula = "y ~ C(site) + (w + I(w**2)) * x"
    check_contrasts(fit.curve(AT, by="x"), formula, rows, {"x": 1}, {"x": 0})
    assert fit.test_curve("flat", by="x").p_value < 1e-3


def test_each_level_has_a_smoothness_of_its_own_and_the_levels_differ(rows):
    fit = cc.fit("y ~ s(w, by=g) + x:w + x", rows, site="site")
    assert fit.edfs["w, by=g[b]"] > 5 > fit.edfs["w, by=g[a]"]
    assert fit.test_curve("equal").p_value < 1e-10
    assert "s(w, by=g)" in set(fit.test_terms()["term"])
    assert fit.minimum(by="b")["estimate"].item() == pytest.approx(np.pi / 6, abs=0.05)
    alike = cc.fit("y ~ s(w, by=g) + x", rows[rows["g"] != "b"], site="site")
    assert alike.test_curve("equal").p_value > 0.01


def test_a_lone_by_of_zeros_and_ones_is_a_factor(rows):
    data = rows.assign(b=1 * (rows["g"] == "b"))
    found, expected = (cc.fit(f"y ~ s(w, by={by})", data).predict(data) for by in ("b", "C(b)"))
    assert_allclose(found, expected)


def test_a_saved_fit_keeps_its_groups(rows, tmp_path):
    fit = cc.fit("y ~ s(w, by=g, k=6)", rows, site="site")
    fit.save(tmp_path / "fit.json")
    tables = (each.curve(AT, by="b", against="a") for each in (fit, cc.load(tmp_path / "fit.json")))
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize("options", [{}, {"shared": "*"}, {"shared": "*", "intercept": "common"}])
def test_a_formula_with_no_curve_is_least_squares(rows, options):
    fit = cc.fit("y ~ w + g", rows, site="site", **options)
    sites = "" if "intercept" in options else "C(site) + " if options else "C(site) * "
    expected = smf.ols(f"y ~ {sites}(w + g)", rows).fit()
    assert_allclose(fit.predict(rows), expected.fittedvalues, atol=1e-9)
    assert fit.statistics["aic"] == pytest.approx(expected.aic + 2)
    with pytest.raises(cc.CommonCurveError, match="no curve"):
        fit.curve()


@pytest.mark.parametrize(
    ("formula", "options", "asked", "message"),
    [
        ("s(w) + s(w, by=g)", {}, {}, "repeats"),
        ("s(w, by=site)", {}, {}, "names the sites"),
        ("s(w, by=g)", {"random": "s(w, by=g)"}, {}, "with no by="),
        ("s(w, by=g, k=5)", {}, {}, "set by="),
        ("s(w, by=g, k=5)", {}, {"by": "d"}, "No curve has"),
        ("s(w, by=g, k=5)", {}, {"by": "a", "against": "a"}, "another level"),
    ],
)
def test_what_cannot_be_meant_is_refused(rows, formula, options, asked, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        cc.fit(f"y ~ {formula}", rows, site="site", **options).curve(**asked)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", [0, 14, 15, 16])
@pytest.mark.parametrize("response, family", [("Surv(t, e)", "cox"), ("e", "binomial")])
def test_a_small_level_with_no_events_leaves_the_others_curves(response, family, seed):
    rng, small = np.random.default_rng(seed), np.arange(200) < 4
    data = pd.DataFrame({"g": np.where(small, "c", rng.choice(list("ab"), 200))})
    data["w"], data["e"] = rng.integers(0, 6, 200), 1 * ((rng.random(200) < 0.3) & ~small)
    data["t"] = rng.exponential(size=200)
    fits = [cc.fit(f"{response} ~ s(w, by=g)", d, family=family) for d in (data, data[~small])]
    found, expected = (f.curve([1, 4], reference=2, by="a", scale="link") for f in fits)
    assert (abs(found.estimate - expected.estimate) < 0.1 * expected.se).all()
    assert_allclose(found.se, expected.se, rtol=0.1)
    assert (fits[0].curve([1, 4], reference=2, by="c").upper > 1e3).all()
