"""With the knots and the penalty fixed, a Gaussian fit is mgcv's to eight digits."""

import json

import numpy as np
import pytest

from fixtures.fixed_penalty import ANSWERS, CASES, fit_case, smooths, wages

R_NAMES = {"sex[T.Male]": "male", "education": "education"}


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)


def both(name):
    fit, answer = fit_case(name), json.loads(ANSWERS.read_text())[name]
    for label, ours in smooths(fit).items():
        given = answer["given"][label]
        assert np.allclose(ours["breaks"], given["breaks"], 1e-12), "Run fixed_penalty.py again."
    return fit, answer


def paired_coefficients(fit, answer):
    """Our table, with mgcv's estimate and error beside each row."""
    table, theirs = fit.coefficients(), answer["coefficients"]
    names = [
        ":".join(filter(None, [isinstance(site, str) and f"site{site}", R_NAMES.get(term)]))
        for site, term in zip(table.site, table.term, strict=True)
    ]
    assert sorted(names) == sorted(set(theirs["name"]) - {"(Intercept)"})
    order = [theirs["name"].index(name) for name in names]
    return table.assign(r=np.take(theirs["estimate"], order), r_se=np.take(theirs["se"], order))


@pytest.mark.parametrize("name", [name for name in CASES if name != "weighted"])
def test_estimates_and_model_based_errors_are_mgcvs(name):
    fit, answer = both(name)
    table, predicted = paired_coefficients(fit, answer), fit.predict(wages()[::50], interval=True)
    assert_close(table[["estimate", "se"]], table[["r", "r_se"]])
    assert_close(predicted.estimate, answer["predictions"]["estimate"])
    assert_close(predicted.se, answer["predictions"]["se"])
    assert_close(fit.statistics[["dispersion", "aic"]], [answer["scale"], answer["aic"]])
    for label, expected in answer["smooths"].items():
        curve = fit.curve(answer["given"][label]["grid"], smooth=label)
        if name == "common_intercept":  # The curve holds the level, where mgcv has an intercept.
            assert_close(
                curve.estimate - answer["coefficients"]["estimate"][0], expected["estimate"]
            )
            assert_close(fit.edfs[label] - 1, expected["edf"])
        else:
            assert_close(curve.estimate, expected["estimate"])
            assert_close(curve.se, expected["se"])
            assert_close(fit.edfs[label], expected["edf"])


def test_weighted_estimates_are_mgcvs():
    """mgcv reads weights as precisions and centres without them, so errors and levels differ."""
    fit, answer = both("weighted")
    slopes = paired_coefficients(fit, answer).query("term != '(Intercept)'")
    curve, expected = fit.curve(answer["given"]["age"]["grid"]), answer["smooths"]["age"]
    assert_close(slopes.estimate, slopes.r)
    assert_close(np.diff(curve.estimate), np.diff(expected["estimate"]))
    assert_close(fit.edf, expected["edf"])
    assert_close(fit.predict(wages()[::50]), answer["predictions"]["estimate"])
