import re

import pytest

import commoncurve as cc
from commoncurve.engine.variance import VARIANCES
from commoncurve.engine.variance.base import Variance
from commoncurve.report import sections
from commoncurve.report.plots import svg
from commoncurve.report.sections.methods import methods
from commoncurve.report.view import View


@pytest.mark.parametrize("cluster", [None, "site"])
def test_the_uncorrected_sandwich_claims_no_correction(rows, cluster):
    fit = cc.fit("died ~ x", rows, family="binomial", vcov="hc0", cluster=cluster)
    text = methods(View(fit))
    assert "(HC0)" in text and "uncorrected robust errors" in fit.summary()
    assert not re.search("HC2|CR2|moderated|model-based|Firth", text)


def test_an_added_estimator_is_only_named(rows, monkeypatch):
    monkeypatch.setitem(VARIANCES, "mine", Variance())
    fit = cc.fit("y ~ s(w, k=6) + x", rows, vcov="mine")
    text = f"{methods(View(fit))} {fit.summary()}"
    assert "variance estimator 'mine'" in text and "vcov='mine'" in text
    assert not re.search("HC[02]|robust|model-based|widened", text)


def test_the_report_gives_the_degrees_of_freedom_of_coefficients(rows, monkeypatch):
    monkeypatch.setattr(svg, "as_svg", lambda _: b"")
    fit = cc.fit("y ~ x", rows, cluster="site")
    df = round(fit.coefficients().set_index("term").loc["x", "df"], 1)
    page = sections.report(View(fit))
    assert len(re.findall(rf">x</td>.* to [^<]*</td><td>{df:g}</td>", page)) == 2
