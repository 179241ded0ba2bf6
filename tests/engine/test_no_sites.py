"""With no `site=`, a fit is the plain estimator that other software gives."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import stdtrit

import commoncurve as cc
from dense import own_columns, visits

TWINS = {
    "binomial": ("event", sm.families.Binomial()),
    "poisson": ("count", sm.families.Poisson()),
    "gamma": ("weight", sm.families.Gamma(sm.families.links.Log())),
}


@pytest.mark.parametrize("family", TWINS)
def test_the_estimates_are_those_of_maximum_likelihood(family):
    (outcome, twin), data = TWINS[family], visits(60, 1)
    table = cc.fit(f"{outcome} ~ x + g", data, family=family).coefficients()
    expected = sm.GLM(data[outcome], own_columns(data), twin).fit(tol=1e-13)
    np.testing.assert_allclose(table.estimate, expected.params, rtol=1e-5, atol=1e-7)
    assert set(table.site) == {"all"}


def test_a_cox_model_is_that_of_the_partial_likelihood():
    data = visits(80, 1)
    expected = sm.PHReg(data.day, own_columns(data)[:, 1:], data.event, ties="efron").fit()
    table = cc.fit("Surv(day, event) ~ x + g", data, vcov="model").coefficients()
    np.testing.assert_allclose(table[["estimate", "se"]].T, [expected.params, expected.bse], 1e-6)


def test_one_named_site_still_has_its_bias_reduced():
    data = visits(60, 1)
    named, plain = (cc.fit("event ~ x", data, family="binomial", site=s) for s in ("site", None))
    assert named.estimate.bias_reduced and not plain.estimate.bias_reduced
    assert 0.85 < named.coefficients().estimate[1] / plain.coefficients().estimate[1] < 0.99


@pytest.mark.parametrize("response, family", [("event", "binomial"), ("Surv(day, event)", "cox")])
def test_a_separated_level_has_no_estimate_and_leaves_the_others_right(response, family):
    data = visits(300, 1).assign(event=lambda rows: rows.event * (rows.g != "c"))
    table = cc.fit(f"{response} ~ x + g", data, family=family).coefficients().set_index("term")
    assert np.isnan(table.estimate["g[T.c]"]) and "separated" in table.note["g[T.c]"]
    rest = cc.fit(f"{response} ~ x + g", data[data.g != "c"], family=family).coefficients()
    gaps = (table.estimate - rest.set_index("term").estimate) / table.se
    assert gaps.abs().max() < 0.01


@pytest.mark.parametrize("rows", [300, 20_000])
@pytest.mark.parametrize(
    "formula, family", [("event ~ x + g", "binomial"), ("y ~ s(w) + g", "gaussian")]
)
def test_the_table_counts_each_levels_own_rows(formula, family, rows):
    data = visits(rows, 1)
    table = cc.fit(formula, data, family=family).table().set_index("term").loc[["g[T.b]", "g[T.c]"]]
    counts = data.groupby("g").event.agg(["size", "sum"]).loc[["b", "c"]]
    assert table.rows.tolist() == counts["size"].tolist()
    assert family == "gaussian" or table.events.tolist() == counts["sum"].tolist()


@pytest.mark.parametrize("options", [{}, {"cluster": "day"}, {"vcov": "hc0"}, {"site": "site"}])
@pytest.mark.parametrize("response", ["y", "Surv(z + 9, event)"])
def test_limits_follow_from_the_se_and_df_shown(response, options):
    fit = cc.fit(f"{response} ~ x + g", visits(200, 2), shared="g", **options)
    paper = fit.table(0.9)
    if paper.measure[0] != "difference":
        paper[["estimate", "lower", "upper"]] = np.log(paper[["estimate", "lower", "upper"]])
    table = pd.concat([fit.coefficients(0.9), paper])
    half = stdtrit(table.df, 0.95) * table.se
    assert half.notna().all()
    np.testing.assert_allclose(
        [table.lower, table.upper], [table.estimate - half, table.estimate + half]
    )


@pytest.mark.parametrize("options", [{}, {"vcov": "hc0"}, {"site": "site", "shared": "*"}])
@pytest.mark.parametrize("model", ["event binomial", "event poisson", "Surv(day,event) cox"])
@pytest.mark.parametrize("rest", ["x", "x + s(w)"])
def test_terms_that_separate_only_together_have_no_estimates(rest, model, options):
    data, (response, family) = visits(400, 3), model.split()
    a, b = np.random.default_rng(7).integers(2000, 2003, (2, len(data)))
    data = data.assign(a=a, b=np.minimum(a, b), event=data.event * (a <= b))
    fit = cc.fit(f"{response} ~ a + b + {rest}", data, family=family, **options)
    table = fit.coefficients()
    assert set(table.term[table.estimate.isna()]) == {"a", "b"}
    assert table.note[table.estimate.isna()].str.contains("separated").all()
