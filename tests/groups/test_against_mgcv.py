import json

import numpy as np
import pytest

import commoncurve as cc
from fixtures.groups import ANSWERS, MODELS, bikes, wages

MGCV = json.loads(ANSWERS.read_text())
pytestmark = pytest.mark.usefixtures("no_band")


def fit_bikes(data):
    formula = "cnt ~ s(hr, by=C(workingday)) + s(temp) + C(workingday)"
    return cc.fit(formula, data, site="yr", shared="*")


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    """Our fit, the model's description, and mgcv's answer."""
    if request.param == "bikes":
        fit = fit_bikes(bikes(request.getfixturevalue("shared")))
    else:
        formula = "log(wages) ~ s(age, by=sex) + sex + education"
        fit = cc.fit(formula, wages(), site="language", shared="*")
    return fit, MODELS[request.param], MGCV[request.param]


def standard_errors_apart(table, expected):
    return np.abs((table["estimate"].to_numpy() - expected["estimate"]) / expected["se"]).max()


@pytest.mark.parametrize("place", [0, 1])
def test_each_curve_is_within_one_standard_error_of_mgcv(case, place):
    fit, model, answer = case
    level, expected = list(answer["curves"].items())[place]
    table = fit.curve(model["grid"], reference=model["reference"], smooth=model["smooth"], by=level)
    assert standard_errors_apart(table, expected) < 1


def test_the_difference_is_within_one_standard_error_of_mgcv(case):
    fit, model, answer = case
    first, second = answer["curves"]
    table = fit.curve(model["grid"], smooth=model["smooth"], by=second, against=first)
    assert standard_errors_apart(table, answer["difference"]) < 1
    ratios = table["se"].to_numpy() / answer["difference"]["sandwich_se"]
    assert np.median(ratios) == pytest.approx(1, abs=0.2)


def test_the_factors_own_effect_is_mgcvs(case):
    fit, model, answer = case
    table = fit.coefficients()
    found = table[table["term"].str.contains(model["by"])]
    assert standard_errors_apart(found, answer["effect"]) < 0.1
    assert found["se"].item() == pytest.approx(answer["effect"]["sandwich_se"], rel=0.05)


def test_the_bikes_held_out_error_is_within_two_percent_of_mgcv(shared):
    training, held_out = bikes(shared).query("not held_out"), bikes(shared).query("held_out")
    errors = held_out["cnt"].to_numpy() - fit_bikes(training).predict(held_out)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(MGCV["bikes"]["rmse"], rel=0.02)
