"""Studies of times, costs, counts, trials and quantiles, and of curves by group."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from study import studies
from validation.outcomes import FAMILIES

pytestmark = pytest.mark.usefixtures("no_band")


def sites_of(design):
    data = replace(design, sites=3, rows=250).draw(0)
    data = data.assign(g=np.where(data["v"] > 0.6, "b", "a"))
    return {f"site {j}": rows for j, rows in data.groupby("site")}


def gaps(fit, expected, **asked):
    found, wanted = (each.curve(np.linspace(0.1, 0.9, 9), **asked) for each in (fit, expected))
    return ((found["estimate"] - wanted["estimate"]) / wanted["se"]).abs().max(), found[
        "se"
    ] / wanted["se"]


@pytest.mark.parametrize("name", ["cox", "gamma", "negative binomial", "trials", "quantile 0.9"])
def test_a_study_is_close_to_the_pooled_fit_in_few_rounds(name, tmp_path):
    design, data = FAMILIES[name], sites_of(FAMILIES[name])
    options = {"family": design.family, "quantile": design.quantile, "shared": "treated"}
    fit = studies.run(tmp_path, data, design.formula, **options)
    expected = cc.fit(design.formula, data, **options)
    assert cc.study.status(tmp_path).round <= (12 if design.quantile else 8)
    gap, ratios = gaps(fit, expected)
    assert gap < 0.6 and ratios.between(0.75, 1.3).all()
    found, wanted = fit.coefficients(), expected.coefficients()
    assert ((found["estimate"] - wanted["estimate"]) / wanted["se"]).abs().max() < 0.6
    if name != "cox":
        return
    trends = [each.test_proportional().table["statistic"] for each in (fit, expected)]
    np.testing.assert_allclose(*trends, rtol=0.25, atol=0.5)
    with pytest.raises(cc.CommonCurveError, match="no survival probabilities"):
        fit.predict(data, times=[1.0])
    sent = []
    for path in tmp_path.glob("replies/*"):
        json.loads(path.read_text(), parse_float=lambda text: sent.append(round(float(text), 9)))
    assert sent and not any(rows["time"].round(9).isin(sent).any() for rows in data.values())


def test_curves_by_group_rest_on_groups_within_each_level(tmp_path):
    data, formula = sites_of(FAMILIES["gamma"]), "log(y) ~ s(w, by=g) + x"
    fit = studies.run(tmp_path, data, formula)
    used = {site: cc.study.guarded_rows(tmp_path, rows, site=site) for site, rows in data.items()}
    gap, ratios = gaps(fit, cc.fit("`log(y)` ~ s(w, by=g) + x", used), by="b", against="a")
    assert gap < 0.1 and ratios.between(0.75, 1.3).all()
    for rows in used.values():
        assert rows.groupby(["g", "w"], observed=True).size().min() >= 5


@pytest.mark.parametrize("effect", ["", " + g"])
def test_groups_that_differ_in_w_have_the_pooled_fits_errors(effect, tmp_path):
    rng, formula = np.random.default_rng(0), "y ~ s(w, by=g, k=8)" + effect
    w = rng.random((3, 500))
    data = {
        str(j): pd.DataFrame({"w": w, "y": 2 * w + rng.normal(size=500)}).assign(
            g=np.where(rng.random(500) < w**2, "b", "a")
        )
        for j, w in enumerate(w)
    }
    fit = studies.run(tmp_path, data, formula)
    used = {site: cc.study.guarded_rows(tmp_path, rows, site=site) for site, rows in data.items()}
    new = {"0": pd.DataFrame({"w": [0.2, 0.8], "g": ["a", "b"]})}
    for ask in (
        lambda each: each.curve([0.5, 0.8], by="b", against="a"),
        lambda each: each.predict(new, interval=True),
        lambda each: each.margins(used, {"g": "b"}, reference={"g": "a"}),
    ):
        np.testing.assert_allclose(ask(fit)["se"], ask(cc.fit(formula, used))["se"], rtol=0.1)


@pytest.mark.parametrize("name", ["cox", "gamma"])
def test_a_study_needs_no_curve(name, tmp_path):
    design, data = FAMILIES[name], sites_of(FAMILIES[name])
    formula = design.formula.split("~")[0] + "~ w + treated"
    options = {"family": design.family, "shared": "treated"}
    found = studies.run(tmp_path, data, formula, **options)
    one, other = found.coefficients(), cc.fit(formula, data, **options).coefficients()
    assert ((one["estimate"] - other["estimate"]) / other["se"]).abs().max() < 0.3
    assert "treated" in found.summary()


@pytest.mark.parametrize("response, family", [("Surv(t, e)", "cox"), ("y", "quantile")])
def test_two_curves_are_refused_where_their_totals_show_outcomes(response, family, tmp_path):
    with pytest.raises(cc.CommonCurveError, match="only one s"):
        cc.study.init(tmp_path, f"{response} ~ s(a) + s(b)", sites=["x", "y", "z"], family=family)
    assert not list(tmp_path.iterdir())
