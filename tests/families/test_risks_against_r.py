"""Absolute risks, Fine and Gray's model and matched sets, beside R's survival and cmprsk."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import commoncurve as cc
from fixtures.risks import ANSWERS, rows

R = json.loads(ANSWERS.read_text())
NEW = pd.DataFrame({"x": [0.7], "z": 1, "site": 1})
TIMES = {"plain": "time", "tied": "day", "late": "entry, day", "weighted": "entry, day"}
each_case = pytest.mark.parametrize("case", TIMES)


def fit(case, competing, terms, data=None, **options):
    formula = f"Surv({TIMES[case]}, cause == 1, competing={competing}) ~ {terms}"
    weights = "weight" if case == "weighted" else None
    return cc.fit(
        formula,
        rows() if data is None else data,
        weights=weights,
        shared="*",
        vcov="model",
        **options,
    )


def check_steps(found, expected, first, risk=False, tolerance=1e-6):
    """At every time, and just before it."""
    times, values = np.array(expected["time"]), np.array(expected["estimate"])
    assert_allclose(found.predict(NEW, times=times, risk=risk)[0], values, atol=tolerance)
    before = found.predict(NEW, times=times - 1e-7, risk=risk)[0]
    assert_allclose(before, np.append(first, values[:-1]), atol=tolerance)


@each_case
def test_survival_is_survfits(case):
    found, expected = fit(case, False, "x + z", site="site"), R[case]["cox"]
    check_steps(found, expected, 1.0)
    if case != "weighted":  # There R takes a weight for so many people.
        table = found.predict(NEW, True, times=expected["time"])
        assert_allclose(table["se"], expected["se"], atol=1e-6)


@each_case
def test_cumulative_incidence_is_survfits(case):
    apart = rows().assign(day=lambda d: d["day"] + (d["cause"] == 2) / 2)
    found = fit(case, "cause == 2", "x + z", apart)
    check_steps(found, R[case]["causes"], 0.0, risk=True)
    if case == "plain":
        check_steps(found, R["states"], 0.0, risk=True)


def test_causes_that_are_tied_with_each_other_lose_no_risk():
    """The coefficient is 0, so the answer is Aalen and Johansen's."""
    data = pd.concat([rows().assign(x=sign) for sign in (-1, 1) * 10]).eval("day = day // 3 + 1")
    found, plain = (fit("tied", "cause == 2", terms, data) for terms in ("x", "1"))
    assert_allclose(*(f.predict(NEW, times=[1, 2, 3, 5]) for f in (found, plain)), atol=3e-4)


@each_case
def test_no_covariates_give_kaplan_meier_and_its_area(case):
    found, expected = fit(case, False, "1"), R[case]["limit"]
    check_steps(found, expected, 1.0)
    time, area, error = R[case]["area"]
    row = found.margins(rows(), times=time, rmst=True, id="x").iloc[0]
    assert row["estimate"] == pytest.approx(area, rel=1e-6)
    if case != "weighted":
        assert row["se"] == pytest.approx(error, rel=1e-6)
        table = found.predict(NEW, True, times=expected["time"])
        assert_allclose(table["se"], np.array(expected["se"], float), atol=1e-6)


@each_case
def test_no_covariates_give_aalen_johansen(case):
    found, expected = fit(case, "cause == 2", "1"), R[case]["shares"]
    check_steps(found, expected, 0.0, risk=True)
    table = found.predict(NEW, True, times=expected["time"], risk=True)
    middle = slice(5, -5)  # R's errors are the jackknife's, and ours Greenwood's.
    tolerance = 0.2 if case == "weighted" else 0.04
    assert_allclose(table["se"][middle], expected["se"][middle], rtol=tolerance)


@each_case
def test_concordance_is_survivals(case):
    found = fit(case, False, "x + z", site="site").concordance(rows())
    assert_allclose(found[["estimate", "se"]], R[case]["concordance"], rtol=1e-6)


def test_schoenfeld_residuals_are_survivals():
    table = fit("tied", False, "x + z").schoenfeld(rows())
    assert_allclose(table.groupby("time")[["x", "z"]].sum(), R["schoenfeld"], rtol=1e-5)


@pytest.mark.parametrize("time", ["time", "day"])
def test_fine_and_grays_model_is_cmprsks(time):
    formula = f"Surv({time}, cause == 1, competing=cause == 2) ~ x + z"
    found, expected = cc.fit(formula, rows(), family="fine_gray", vcov="hc0"), R["fine_gray"][time]
    assert_allclose(found.coefficients()["estimate"], expected["coefficients"], rtol=1e-6)
    # cmprsk adds a term for having estimated the censoring.
    assert_allclose(found.coefficients()["se"], expected["se"], rtol=0.005)
    check_steps(found, expected, 0.0, risk=True)


def test_each_site_has_its_own_censoring_curve():
    formula = "Surv(time, cause == 1, competing=cause == 2) ~ x + z"
    found = cc.fit(formula, rows(), site="site", shared="*", family="fine_gray")
    assert_allclose(found.coefficients()["estimate"], R["fine_gray"]["sites"], rtol=1e-6)


def test_with_no_covariates_both_models_of_competing_events_agree():
    formula, times = "Surv(time, cause == 1, competing=cause == 2) ~ 1", [0.1, 0.5, 1.5]
    fits = (cc.fit(formula, rows(), family=family) for family in ("cox", "fine_gray"))
    assert_allclose(*(each.predict(NEW, times=times) for each in fits), rtol=1e-9)


@pytest.mark.filterwarnings("ignore:No rows were used")
@pytest.mark.parametrize("sets", ["pair", "set", "site"])
def test_matched_sets_are_clogits(sets):
    found = cc.fit("I(cause == 1) ~ x + z", rows(), site=sets, family="conditional_logistic")
    table = found.coefficients()
    numbers = [*table["estimate"], *table["se"], found.statistics["deviance"]]
    assert_allclose(numbers, R["matched"][sets], rtol=1e-6)
