import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fixtures.families import (
    ANSWERS,
    CUBIC,
    DEFAULTS,
    EXACT_COX,
    EXACT_ROWWISE,
    FROM_FOLDER,
    NEW_ROWS,
    TIMES,
    UNSTRATIFIED,
    fit_case,
    fit_rowwise,
    rows,
)

R = json.loads(ANSWERS.read_text())
pytestmark = pytest.mark.usefixtures("no_band")


def contrasts(fit, answer):
    return fit.curve(answer["grid"], reference=answer["reference"], smooth="w", scale="link")


def check_exactly(fit, answer, expected, dispersion=1.0):
    """Compare the curve's contrasts and the shared coefficients, with their errors."""
    terms = fit.coefficients().query("site.isna()").set_index("term")
    found = {
        "curve": contrasts(fit, answer),
        "coefficients": terms.loc[expected["coefficients"]["term"]],
    }
    for part, table in found.items():
        estimates, errors = expected[part]["estimate"], np.array(expected[part]["se"])
        assert_allclose(table["estimate"], estimates, rtol=1e-6, atol=1e-7, err_msg=part)
        assert_allclose(table["se"], errors * np.sqrt(dispersion), rtol=1e-6, err_msg=part)


def test_the_simulated_rows_have_ties_times_of_zero_and_a_site_without_events():
    data = rows("simulated")
    deaths = data.query("event == 1")
    assert deaths.duplicated(["site", "time"]).mean() > 0.8
    assert set(data.query("time == 0")["event"]) == {0, 1}
    assert set(data["site"]) - set(deaths["site"]) == {"E"}
    assert data.groupby("ward")["site"].nunique().max() == 1
    assert data.groupby("surgeon")["site"].nunique().min() > 1


# Sampling weights and clusters have no model-based errors in common with coxph.
@pytest.mark.parametrize(
    ("name", "vcov"),
    [*((name, "robust") for name in EXACT_COX), ("plain", "model"), ("late_entry", "model")],
)
def test_an_unpenalised_cox_model_matches_coxph(name, vcov):
    answer = R["exact_cox"][name]
    check_exactly(
        fit_case(EXACT_COX[name], CUBIC, vcov={"robust": "hc0"}.get(vcov, vcov)),
        answer,
        answer[vcov],
    )


@pytest.mark.parametrize("name", EXACT_ROWWISE)
def test_an_unpenalised_family_matches_mgcv(name):
    fit, answer = fit_rowwise(name), R["exact_rowwise"][name]
    dispersion = fit.statistics["dispersion"]
    if name == "negative_binomial":
        stale = "mgcv was given another shape: run tests/fixtures/families.py again."
        assert fit.statistics["shape"] == pytest.approx(answer["shape"], rel=1e-6), stale
    check_exactly(fit, answer, answer, dispersion)
    assert_allclose(fit.predict(rows("simulated").iloc[::50]), answer["fitted"], rtol=1e-6)
    assert dispersion == pytest.approx(answer["pearson"], rel=0.1)


def test_the_negative_binomial_shape_is_close_to_mgcv():
    exact, default = fit_rowwise("negative_binomial"), fit_case(DEFAULTS["doctors"])
    expected = R["exact_rowwise"]["negative_binomial"]["reml_shape"]
    assert exact.statistics["shape"] == pytest.approx(expected, rel=0.05)
    assert default.statistics["shape"] == pytest.approx(R["defaults"]["doctors"]["shape"], rel=0.05)


QUANTILES = [name for name, case in DEFAULTS.items() if "quantile" in case.options]


def default_fit(name, request):
    folder = request.getfixturevalue("shared") if name in FROM_FOLDER else None
    return fit_case(DEFAULTS[name], folder=folder), R["defaults"][name]


@pytest.mark.parametrize("name", [name for name in DEFAULTS if name not in QUANTILES])
def test_a_default_curve_is_within_one_standard_error_of_r(name, request):
    fit, answer = default_fit(name, request)
    gaps = contrasts(fit, answer)["estimate"].to_numpy() - answer["curve"]["estimate"]
    assert np.abs(gaps / answer["curve"]["se"]).max() < 1


@pytest.mark.parametrize("name", QUANTILES)
def test_a_quantile_curve_is_on_average_within_one_standard_error_of_quantreg(name, request):
    """That spline has no penalty and other knots, so single points lie up to 1.6 errors apart."""
    fit, answer = default_fit(name, request)
    gaps = fit.curve(answer["grid"])["estimate"].to_numpy() - answer["centred"]["estimate"]
    assert np.sqrt(np.mean(np.square(gaps / answer["centred"]["se"]))) < 1


@pytest.mark.parametrize("vcov", ["model", "robust"])
def test_the_bikes_intervals_are_as_wide_as_mgcv_quasi_binomial(shared, vcov):
    answer = R["defaults"]["bikes"]
    table = contrasts(fit_case(DEFAULTS["bikes"], folder=shared, vcov=vcov), answer)
    errors = answer["curve"]["se"] if vcov == "model" else answer["sandwich_se"]
    ratios = (table["upper"] - table["lower"]) / (2 * 1.96 * np.array(errors))
    if vcov == "robust":  # Casual riders vanish between 4 and 5, and both fits round that off.
        free = fit_case(DEFAULTS["bikes"], "s(w, penalty=1e-13)", folder=shared)
        dawn, unsmoothed = table.iloc[2], contrasts(free, answer)["estimate"][2]
        assert dawn["estimate"] + 1.96 * errors[2] < unsmoothed < dawn["upper"]
        assert ratios.pop(2) < 2.2
    assert_allclose(ratios, 1, rtol=0.15)


@pytest.fixture(scope="module")
def unstratified():
    return fit_case(UNSTRATIFIED, CUBIC, site=None, vcov="model")


def test_survival_probabilities_are_close_to_survfit(unstratified):
    """They are not equal, since a fit keeps its baseline on a coarse grid."""
    expected = R["unstratified"]["survival"]
    found = unstratified.predict(NEW_ROWS, times=TIMES)
    assert found.shape == (len(NEW_ROWS), len(TIMES))
    assert np.abs((found - expected["surv"]) / expected["std.err"]).max() < 0.5


@pytest.mark.parametrize("limit", ["lower", "upper"])
def test_the_limits_of_survival_are_close_to_survfit(unstratified, limit):
    expected = R["unstratified"]["survival"]
    table = unstratified.predict(NEW_ROWS, interval=True, times=TIMES)
    found = table[limit].to_numpy().reshape(len(NEW_ROWS), len(TIMES))
    assert np.abs((found - expected[limit]) / expected["std.err"]).max() < 0.5


def test_proportional_hazards_are_judged_as_by_cox_zph(unstratified):
    result, answer = unstratified.test_proportional(), R["unstratified"]
    expected = answer["proportional"]
    table = result.table.set_index(result.table["term"].replace({"s(w)": "w"}))
    table = table.loc[expected["term"]]
    assert_allclose(table["df"], expected["df"], atol=1e-6)
    assert_allclose(table["statistic"], expected["statistic"], rtol=0.1, atol=0.2)
    assert_allclose(np.log(table["p_value"]), np.log(expected["p_value"]), rtol=0.1, atol=0.2)
    assert np.log(result.p_value) == pytest.approx(np.log(answer["global_p_value"]), rel=0.15)
