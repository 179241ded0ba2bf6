"""A family is one class and one entry in `FAMILIES`, whatever its link."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.integrate import quad
from scipy.linalg import null_space
from scipy.special import log_ndtr, ndtr, ndtri

import commoncurve as cc
from commoncurve.families import FAMILIES, Family
from commoncurve.families.dispersion import Known
from commoncurve.families.outcomes import Events
from dense import assert_same_fit, by_site, own_columns, splines, visits


class Probit(Family):
    dispersion = Known()
    outcome = Events()

    def link(self, mean):
        return ndtri(mean)

    def mean(self, eta):
        return ndtr(eta)

    def slope(self, eta):
        return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)

    def variance(self, mean):
        return mean * (1 - mean)

    def deviance(self, y, eta):
        return -2 * (y * log_ndtr(eta) + (1 - y) * log_ndtr(-eta))


class LogGamma(Family):
    def link(self, mean):
        return np.log(mean)

    def mean(self, eta):
        return np.exp(eta)

    def slope(self, eta):
        return np.exp(eta)

    def variance(self, mean):
        return mean**2

    def deviance(self, y, eta):
        return 2 * (y * np.exp(-eta) - 1 - np.log(y) + eta)


ADDED = {"probit": Probit(), "log_gamma": LogGamma()}
TWINS = {
    "probit": ("event", sm.families.Binomial(sm.families.links.Probit())),
    "log_gamma": ("cost", sm.families.Gamma(sm.families.links.Log())),
}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for name, likelihood in ADDED.items():
        monkeypatch.setitem(FAMILIES, name, likelihood)


@pytest.fixture(scope="module")
def data():
    table = visits(1500, 3, seed=5)
    noise = np.random.default_rng(6).gamma(3, 1 / 3, len(table))
    return table.assign(cost=900 * np.exp(np.sin(table.w / 10) + table.x / 4) * noise)


@pytest.mark.parametrize("family", ADDED)
def test_an_added_family_matches_statsmodels(data, family):
    outcome, twin = TWINS[family]
    formula = f"{outcome} ~ s(w, k=7, penalty=0) + x + g"
    fit = cc.fit(formula, data, site="site", family=family, vcov="model")
    basis = splines(fit, data.w)
    centred = basis @ null_space(basis.mean(axis=0)[None])
    design = np.hstack([centred, by_site(data, own_columns(data))])
    expected = sm.GLM(data[outcome], design, twin).fit(tol=1e-13)
    width, theirs = centred.shape[1], expected.get_prediction(design).summary_frame()
    covariance = expected.cov_params().to_numpy()[:width, :width]
    curve = centred @ expected.params[:width], np.sqrt((centred @ covariance * centred).sum(axis=1))
    for table, (estimate, se) in (
        (fit.coefficients(), (expected.params[width:], expected.bse[width:])),
        (fit.curve(data.w), curve),
        (fit.predict(data, interval=True), (theirs["mean"], theirs.mean_se)),
    ):
        gaps = (table.estimate.to_numpy() - estimate) / se
        assert np.abs(gaps).max() < 0.01
        np.testing.assert_allclose(table.se, se, rtol=0.005)
    assert fit.statistics.deviance == pytest.approx(expected.deviance, rel=1e-6)
    assert fit.estimate.deviance.null == pytest.approx(expected.null_deviance, rel=1e-6)
    assert fit.statistics.dispersion == pytest.approx(expected.scale, rel=0.005)


@pytest.mark.parametrize("family", ADDED)
def test_an_added_family_is_tested_described_and_saved(data, family, tmp_path):
    outcome = TWINS[family][0]
    data = data.assign(x=np.where(data.site == "s0", -data.x, data.x))
    fit = cc.fit(f"{outcome} ~ s(w) + x + g", data, site="site", family=family, shared="g")
    assert fit.test_curve().p_value < 1e-6 and fit.test_curve("linear").p_value < 1e-6
    assert fit.test_heterogeneity("x").p_value < 1e-3
    assert 0.01 < fit.test_common_curve().p_value < 0.99
    fit.save(tmp_path / "fit.json")
    loaded = cc.load(tmp_path / "fit.json")
    assert_same_fit(fit, loaded, tolerance=1e-12)
    loaded.report(tmp_path / "report.html")
    for text in (loaded.summary(), (tmp_path / "report.html").read_text("utf-8")):
        assert f"deviance explained {fit.statistics.deviance_explained:.1%}" in text
        assert "odds" not in text and "rate ratio" not in text


def test_a_saved_fit_names_a_family_that_is_no_longer_registered(data, tmp_path, monkeypatch):
    cc.fit("event ~ s(w)", data, family="probit").save(tmp_path / "fit.json")
    monkeypatch.delitem(FAMILIES, "probit")
    with pytest.raises(cc.CommonCurveError, match="probit"):
        cc.load(tmp_path / "fit.json").curve()


@pytest.mark.parametrize("family", [*FAMILIES, *ADDED])
def test_a_familys_methods_agree_with_one_another(family):
    likelihood, eta, step = FAMILIES[family], np.linspace(-3, 3, 14), 1e-5
    y = np.resize(
        [0.0, 1.0] if isinstance(likelihood.outcome, Events) else [0.5, 1.0, 7.0], len(eta)
    )
    # A proportion, and no wild cost. An ordered outcome has these methods for one threshold.
    y = y / 8 if family.startswith(("quasi", "gamma")) else y
    y = 1.0 * (y > 0.5) if family.startswith("ordinal") else y
    likelihood = likelihood.with_shape((0.7,)) if family.startswith("negative") else likelihood
    mean, (score, information) = likelihood.mean(eta), likelihood.derivatives(y, eta)

    def derivative(function):
        return (function(eta + step) - function(eta - step)) / (2 * step)

    def deviance(y, mean):
        return 2 * quad(lambda t: (y - t) / likelihood.variance(np.array(t)), mean, y)[0]

    for found, expected in (
        (likelihood.link(mean), eta),
        (likelihood.slope(eta), derivative(likelihood.mean)),
        (score, -derivative(lambda at: likelihood.loss(y, at))),
        # The Fisher information is the loss's curvature where y is its own mean.
        (information, -derivative(lambda at: likelihood.derivatives(mean, at)[0])),
        (likelihood.deviance(y, eta), list(map(deviance, y, mean))),
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8)
