"""`s(w, knots=)` is an unpenalised natural spline, as patsy builds one."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import commoncurve as cc
from study import studies as s
from validation import network

ROWS = s.hospital(0, 500).assign(high=lambda r: 1 * (r.y > 0.3), site=np.arange(500) % 5)
AT = pd.DataFrame({"w": [21, 30, 47, 66, 79], "x": 0.0})
HARRELL = {3: [0.1, 0.5, 0.9], 4: [0.05, 0.35, 0.65, 0.95], 5: [0.05, 0.275, 0.5, 0.725, 0.95]}


def natural(knots):
    inner, (low, high) = [*map(float, knots[1:-1])], map(float, knots[:: len(knots) - 1])
    return f"cr(w, knots={inner}, lower_bound={low}, upper_bound={high}) + x - 1"


@pytest.mark.parametrize("given", [3, 4, 5, [25, 40, 41, 75], [float(ROWS.w.min()), 50, 70]])
@pytest.mark.parametrize(
    ("y", "family", "law"),
    [("y", "gaussian", sm.families.Gaussian), ("high", "binomial", sm.families.Binomial)],
)
def test_it_is_glm_on_that_spline(given, y, family, law):
    knots = np.quantile(ROWS.w, HARRELL[given]) if isinstance(given, int) else given
    fit = cc.fit(f"{y} ~ s(w, knots={given}) + x", ROWS, family=family, vcov="model")
    theirs = smf.glm(f"{y} ~ {natural(knots)}", ROWS, family=law()).fit()
    expected = theirs.get_prediction(AT, which="linear")
    found = fit.predict(AT, interval=True, scale="link")
    assert (abs(found["estimate"] - expected.predicted) < 1e-3 * expected.se).all()
    np.testing.assert_allclose(found["se"], expected.se, rtol=5e-3)
    assert fit.edf == pytest.approx(len(knots) - 1)


def test_its_test_of_non_linearity_is_near_the_f_test():
    rows = ROWS.assign(y=ROWS.y - 0.85 * np.sin(ROWS.w / 10))
    found = cc.fit("y ~ s(w, knots=[25, 40, 60, 75]) + x", rows, vcov="model").test_curve("linear")
    full, line = (smf.ols(f"y ~ {f}", rows).fit() for f in (natural([25, 40, 60, 75]), "w + x"))
    assert found.p_value == pytest.approx(full.compare_f_test(line)[1], rel=0.05)


def test_it_goes_by_group_into_a_file_a_report_and_an_exact_study(tmp_path):
    formula, data = "y ~ s(w, knots=[25, 50, 75], by=sex) + x", dict([*ROWS.groupby("site")])
    (fit := cc.fit(formula, data)).save(tmp_path / "fit.json")
    cc.load(tmp_path / "fit.json").report(tmp_path / "report.html")
    said = " ".join((tmp_path / "report.html").read_text("utf-8").split())
    assert "restricted cubic spline" in said and "knots at 25, 50, 75" in said
    data = {str(site): rows for site, rows in data.items()}
    assert s.gaps(network.run(formula, data, s.CODEBOOK, exact=True)["model"], fit)[0] < 0.01


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("s(w, knots=2)", "from 3 to 20"),
        ("s(w, knots=[30, 50])", "from 3 to 20"),
        ("s(w, knots=[50, 30, 60])", "increasing"),
        ("s(w, knots=[5, 30, 60])", "lie in the range"),
        ("s(w, knots=4, k=5)", "no k="),
        ("s(w, knots=4, penalty=1)", "no penalty="),
        ("s(I(w * (w > 60)), knots=5)", "Ties"),
        ("te(w, x, knots=4)", "margin is a cubic spline"),
    ],
)
def test_what_is_refused(term, words):
    with pytest.raises(cc.CommonCurveError, match=words):
        cc.fit(f"y ~ {term}", ROWS)
