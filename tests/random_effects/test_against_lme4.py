import json

import numpy as np
import pytest

from fixtures.mixed import ANSWERS, CASES, fit_case, rows

LME4 = json.loads(ANSWERS.read_text())


def means(fit, expected):
    """The terms with no site, and R's estimates and errors for them."""
    table = fit.coefficients()
    table = table[table["site"].isna()]
    names = table["term"].str.replace(r"\[T\.(.*)\]", r"\1", regex=True)
    places = [expected["terms"].index(name) for name in names]
    return table, np.array(expected["estimate"])[places], np.array(expected["se"])[places]


@pytest.mark.parametrize("name", ["intercept", "slopes", "fixed_intercepts"])
def test_measurements_match_lmer(name):
    fit, expected = fit_case(name), LME4[name]
    table, estimates, errors = means(fit, expected)
    np.testing.assert_allclose(table["estimate"], estimates, rtol=1e-4)
    np.testing.assert_allclose(table["se"], errors, rtol=1e-4)
    components = fit.variance_components()
    np.testing.assert_allclose(components["sd"] ** 2, np.square(expected["sd"]), rtol=1e-4)
    assert fit.statistics["dispersion"] == pytest.approx(expected["sigma"] ** 2, rel=1e-6)
    if len(components) > 1:
        found = components.filter(like="corr(")
        np.testing.assert_allclose(found, expected["correlation"], atol=1e-4)
    predicted = fit.predict(rows(CASES[name][0]))
    places = np.linspace(0, len(predicted) - 1, 40).astype(int)
    np.testing.assert_allclose(predicted[places], expected["fitted"], atol=1e-5)
    by_site = fit.coefficients().pivot(index="site", columns="term", values="estimate")
    by_site = by_site[components["term"]]
    deviations = by_site.loc[[str(site) for site in range(1, 11)]] - by_site.loc[np.nan]
    np.testing.assert_allclose(deviations, expected["deviations"], atol=1e-5)


def check_against_glmer(fit, expected):
    table, estimates, errors = means(fit, expected)
    assert (np.abs(table["estimate"] - estimates) < errors / 4).all()
    np.testing.assert_allclose(table["se"], errors, rtol=0.1)
    components = fit.variance_components()
    clear = components["lower"] > 0
    assert clear.any()
    np.testing.assert_allclose(components["sd"][clear], np.array(expected["sd"])[clear], rtol=0.15)


def test_events_are_close_to_glmer():
    check_against_glmer(fit_case("contraception"), LME4["contraception"])


@pytest.mark.parametrize("smooth", ["s(w, k=6, penalty=0)", "s(w)"])
def test_the_stroke_trial_is_close_to_glmer_and_keeps_every_hospital(shared, smooth):
    fit = fit_case("stroke", shared / "ist.csv.gz", smooth)
    check_against_glmer(fit, LME4["stroke"])
    assert (fit.n_used, fit.statistics["sites"]) == (19_435, 466)
