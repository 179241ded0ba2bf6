"""A variance estimator is one class and one entry in `VARIANCES`."""

import numpy as np
import pytest
import statsmodels.api as sm

import commoncurve as cc
from commoncurve.engine.variance import VARIANCES, Variance
from dense import by_site, own_columns, splines, visits


class Jackknife(Variance):
    """HC3: each squared score over (1 - h)**2."""

    def kept(self, scores, left, typical_weight):
        return left**2


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(VARIANCES, "hc3", Jackknife())


# Least squares on the larger table would be swept in compiled loops, which know only HC2.
@pytest.mark.parametrize("rows", [150, 20_000])
@pytest.mark.parametrize("name", ["hc3", "hc0", "robust"])
def test_an_estimator_matches_statsmodels(name, rows, monkeypatch):
    monkeypatch.setattr("commoncurve.run.carriers.carrier.KEPT_BYTES", 0)
    data = visits(rows, 2).sort_values("site")
    fit = cc.fit("y ~ s(w, k=6, penalty=0) + x + g", data, site="site", vcov=name)
    design = np.hstack([splines(fit, data.w)[:, 1:], by_site(data, own_columns(data))])
    expected = sm.OLS(data.y, design).fit(cov_type={"robust": "HC2"}.get(name, name.upper()))
    found = fit.predict(data, interval=True)
    np.testing.assert_allclose(found.se, expected.get_prediction(design).se_mean, rtol=1e-8)
    slopes = fit.coefficients().query("term == 'x'")
    np.testing.assert_allclose(slopes.se, expected.bse.iloc[[6, 10]], rtol=1e-8)


@pytest.mark.parametrize("cluster", [None, "day"])
def test_the_uncorrected_errors_of_a_logistic_fit_match_statsmodels(cluster):
    data = visits(400, 1)
    fit = cc.fit("event ~ x + g", data, family="binomial", vcov="hc0", cluster=cluster)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": data.day, "use_correction": False}}
    twin = sm.GLM(data.event, own_columns(data), sm.families.Binomial())
    expected = twin.fit(tol=1e-13, **(clustered if cluster else {"cov_type": "HC0"}))
    np.testing.assert_allclose(fit.coefficients().se, expected.bse, rtol=1e-6)


def test_an_added_estimator_does_not_pass_for_one_of_clusters():
    with pytest.raises(cc.CommonCurveError, match="cluster= needs"):
        cc.fit("y ~ s(w)", visits(), vcov="hc3", cluster="day")
