import re

import numpy as np
import pytest

import commoncurve as cc
from commoncurve.report import sections
from commoncurve.report.plots import svg
from commoncurve.report.sections.methods import methods
from commoncurve.report.view import View


@pytest.fixture(autouse=True)
def _no_drawing_in_pages(monkeypatch):
    monkeypatch.setattr(svg, "as_svg", lambda *_: b"")


@pytest.fixture(scope="module")
def outcomes(make_rows):
    rows, rng = make_rows(["a", "b", "c"], 120), np.random.default_rng(1)
    rate = np.exp(np.sin(rows["w"]) / 2 + rows["x"] / 2)
    time = rng.exponential(1 / rate)
    return rows.assign(
        days=np.minimum(time, 2),
        status=np.where(time < 2, "dead", "living"),
        cost=rng.gamma(2, rate),
        count=rng.poisson(rng.gamma(2, rate)),
        missed=rng.poisson(3, len(rows)) + 1,
    )


@pytest.fixture(scope="module")
def cox(outcomes):
    return cc.fit("Surv(days, status) ~ s(w, k=6) + x + arm", outcomes, site="site", shared="arm")


def words(fit):
    text = f"{fit.summary()} {sections.report(View(fit))} {fit._repr_html_()}"
    return " ".join(re.sub(r"<[^>]*>", " ", text).split())


def test_a_cox_model_speaks_of_hazards(cox):
    text = words(cox)
    for true in (
        "The event is status = dead",
        "a baseline hazard for each site",
        "Efron",
        f"{cox.statistics['events']:.0f} events, person-time",
        "Martingale residuals",
        "Lin and Wei",
        "all terms together",
    ):
        assert true in text
    assert not re.search(r"(?i)intercept|dispersion|residual SD|spread of the residuals", text)
    ratio = cox.table()["estimate"].iloc[0]
    assert re.search(rf"hazard ratio .*\n  arm\S+ +{ratio:.2f} ", cox.summary())


def test_a_cox_model_with_no_curve_claims_no_adjustment(outcomes):
    fit = cc.fit("Surv(days, status == 'dead') ~ x + v", outcomes, site="site", shared="*")
    text = methods(View(fit))
    assert "with a Cox model" in text and "coxph" not in text
    assert not re.search(r"Firth|partially|band|the curve", text)
    assert "The event is status=='dead'." in fit.summary()
    assert "intercept" not in words(fit).lower()


@pytest.mark.parametrize(
    ("response", "options", "true", "false"),
    [
        (
            "y",
            {"family": "quantile", "quantile": 0.9},
            ["the 90th percentile of y", "check loss", "bandwidth", "density"],
            r"(?i)dispersion|mean (of )?y|curve's mean|HC2|events|spread of the residuals",
        ),
        ("cost", {"family": "gamma"}, ["mean² / shape", "gamma model"], "events|Firth"),
        ("count", {"family": "negative_binomial"}, ["shape was estimated"], "(?i)dispersion"),
        ("cbind(count, missed)", {}, ["trials, dispersion", "count against missed"], "shape was"),
    ],
)
def test_each_family_has_its_own_words(outcomes, response, options, true, false):
    text = words(cc.fit(f"{response} ~ s(w, k=6) + x", outcomes, site="site", **options))
    assert [phrase for phrase in true if phrase not in text] == []
    assert not re.search(rf"{false}|\bnan\b", text)


def test_a_martingale_residual_has_no_spread_to_plot(cox, ax):
    assert cox.plot("residuals", ax=ax).get_ylabel() == "mean martingale residual"
    with pytest.raises(cc.CommonCurveError, match="only show='mean'"):
        cox.plot("residuals", show="sites", ax=ax)


def test_margins_are_drawn_along_time(cox, outcomes, ax):
    asked = {"values": {"x": [0, 1]}, "times": np.linspace(0.1, 1.5, 8), "risk": True}
    table = cox.margins(outcomes, **asked)
    cox.plot("margins", data=outcomes, ax=ax, **asked)
    np.testing.assert_allclose(
        [y for line in ax.lines for y in line.get_ydata()], table["estimate"]
    )
    assert ax.get_xlabel() == "time (days)"
    assert "risk of status = dead" in ax.get_ylabel()
    assert "standardised survival" in cox.summary(margins=cox.margins(outcomes, times=1))


def test_a_fit_with_no_curve_is_reported_without_one(outcomes, ax):
    fit = cc.fit("y ~ x + arm", outcomes, site="site")
    assert "with a linear model" in words(fit)
    for kind in ("curve", "difference", "sites", "departures", "residuals"):
        with pytest.raises(cc.CommonCurveError, match=r"no s\(\) term"):
            fit.plot(kind, ax=ax)
    with pytest.raises(cc.CommonCurveError, match=r"no s\(\) term"):
        fit.summary(reference=1)
