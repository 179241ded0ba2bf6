"""Margins at a few rows a person, which must average over what is not known of each."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import commoncurve as cc

FORMS = {
    "site": ("y ~ x + treated", {"site": "person", "intercept": "random", "shared": "*"}),
    "nested": ("y ~ x + treated + (1 | ward/person)", {}),
}
TREATED, UNTREATED = {"treated": 1}, {"treated": 0}


def visits(seed, family="binomial", people=200):
    """The rows, and the true risk difference over them: for a grade, that of the highest."""
    rng, person = np.random.default_rng(seed), np.repeat(np.arange(people), 3)
    x, treated = rng.normal(size=len(person)), rng.integers(0, 2, len(person))
    untreated = x + 2 * rng.normal(size=people)[person] - 2
    latent = untreated + 3 * treated + rng.logistic(size=len(x))
    y = np.digitize(latent, [0] if family == "binomial" else [-3, -1.5, 0])
    data = pd.DataFrame({"y": y, "x": x, "treated": treated, "person": person, "ward": person % 10})
    return data, np.mean(expit(untreated + 3) - expit(untreated))


def fit(data, form="site", family="binomial"):
    formula, options = FORMS[form]
    return cc.fit(formula, data, family=family, **options)


def test_a_margin_is_the_mean_over_each_person_s_posterior_on_a_fine_grid():
    data = visits(0)[0]
    found, z = fit(data), np.linspace(-6, 6, 241)
    level, slope, effect = found.coefficients()["estimate"][:3]
    untreated = level + slope * data[["x"]].values + found.variance_components()["sd"][0] * z
    eta = untreated + effect * data[["treated"]].values
    logs = (data[["y"]].values * eta - np.logaddexp(0, eta)).reshape(-1, 3, len(z)).sum(axis=1)
    weights = softmax(logs - z**2 / 2, axis=1).repeat(3, axis=0)
    expected = [np.vecdot(weights, expit(untreated + effect * arm)).mean() for arm in (0, 1)]
    margins = found.margins(data, {"treated": [0, 1]})
    np.testing.assert_allclose(margins["estimate"], expected, atol=0.002)


@pytest.mark.parametrize(
    ("form", "family"), [("site", "binomial"), ("nested", "binomial"), ("site", "ordinal")]
)
def test_a_risk_difference_is_calibrated(form, family):
    scores = []
    for seed in range(30):
        data, truth = visits(seed, family)
        row = fit(data, form, family).margins(data, TREATED, UNTREATED).iloc[-1]
        scores.append((row["estimate"] - truth) / row["se"])
    assert abs(np.mean(scores)) < 0.5
    assert 0.7 < np.std(scores) < 1.3


def test_survival_with_a_frailty_is_calibrated():
    scores, person = [], np.repeat(np.arange(150), 3)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        treated, level = rng.integers(0, 2, len(person)), rng.normal(size=150)[person] - 0.5
        time = rng.exponential(np.exp(-level - treated))
        data = pd.DataFrame({"time": time.clip(0, 3), "event": time < 3, "treated": treated})
        found = cc.fit("Surv(time, event) ~ treated + (1 | person)", data.assign(person=person))
        row = found.margins(data.assign(person=person), TREATED, times=1).iloc[0]
        scores.append((row["estimate"] - np.exp(-np.exp(level + 1)).mean()) / row["se"])
    assert abs(np.mean(scores)) < 0.5
    assert 0.7 < np.std(scores) < 1.3


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_fit_keeps_the_posterior(form, tmp_path):
    data = visits(0)[0]
    (found := fit(data, form)).save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(
        cc.load(tmp_path / "fit.json").margins(data, TREATED, UNTREATED),
        found.margins(data, TREATED, UNTREATED),
    )
