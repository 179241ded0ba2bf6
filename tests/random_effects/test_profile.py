"""Each site's observed and expected outcomes."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import commoncurve as cc
from commoncurve import cli
from commoncurve.inference.profile import Totals
from validation.levels import Levels


def drawn(family, sd, seed=0, sites=40):
    return Levels(family, sizes=(sites, 1, 30), sds=(sd,), baseline=-1).draw(seed)[0]


def test_expected_events_are_those_of_the_common_terms_at_one_level():
    data = drawn("binomial", 0.7)
    fit = cc.fit("y ~ x + w + (1 | a)", data, family="binomial")
    table, slopes = fit.profile(data), fit.table()["estimate"]
    assert table["observed"].tolist() == data.groupby("a")["y"].sum().tolist()
    assert table["expected"].sum() == pytest.approx(data["y"].sum())
    levels, eta = np.linspace(-3, 1, 40_001), data[["x", "w"]].values @ np.log(slopes)
    level = np.interp(
        data["y"].sum(), [expit(eta + each).sum() for each in levels[::100]], levels[::100]
    )
    np.testing.assert_allclose(table["expected"], np.bincount(data["a"], expit(eta + level)), 1e-4)
    assert fit.coefficients().dropna(subset="site")["p_value"].isna().all()
    row = fit.variance_components().iloc[0]
    gaps = np.abs(np.diff(np.random.default_rng(0).normal(0, row.sd, (100_000, 2))))
    assert row.median_ratio == pytest.approx(np.exp(np.median(gaps)), rel=0.01)


@pytest.mark.parametrize(
    "family", ["gaussian", "binomial", "poisson", "negative_binomial", "gamma"]
)
def test_average_sites_are_flagged_at_the_stated_rate(family):
    data = drawn(family, 0.0, sites=1000)
    with pytest.warns() if family == "binomial" else np.errstate():
        data.loc[data["a"] == 0, "y"] *= family != "binomial"  # The fit leaves this site out.
        fit = cc.fit(
            "y ~ s(w) + x + treated",
            data.assign(treated=data["a"] % 2 * data["w"]),
            site="a",
            shared="*",
            family=family,
        )
    data = data[data["a"] % 2 == 0].assign(treated=0.0)
    table = fit.profile(data)
    null = 1.0 if "ratio" in table else 0.0
    assert len(table) == 500 and (table["adjusted_p_value"][1:] > 0.01).all()
    assert 0.025 < (table["p_value"] < 0.05).mean() < 0.075
    assert 0.925 < ((table["lower"] < null) & (null < table["upper"])).mean() < 0.975


@pytest.mark.parametrize("law", [stats.binom(20, 0.3), stats.poisson(2.5), stats.nbinom(3, 0.4)])
def test_a_count_has_the_mid_p_of_the_law_with_its_moments(law):
    counts = np.arange(12.0)
    found = Totals(np.full(12, law.mean()), np.full(12, law.var()), True, False).below(counts)
    np.testing.assert_allclose(found, law.cdf(counts) - law.pmf(counts) / 2, 1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x", {"site": "a"}, "'x' must be shared"),
        ("y ~ x", {}, "one site"),
        ("y ~ x + (1 | a)", {"weights": "w"}, "no weights="),
        ("y ~ x + (1 | a)", {"family": "quantile"}, "no expected total"),
    ],
)
def test_a_fit_that_gives_no_average_site_is_refused(formula, options, words):
    data = drawn("gaussian", 0.5)
    with pytest.raises(cc.CommonCurveError, match=words):
        cc.fit(formula, data, **options).profile(data)


def test_the_command_writes_the_table_and_the_funnel(tmp_path):
    data = drawn("binomial", 1.0).assign(y=lambda d: np.where(d["y"], "yes", "no"))
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    arguments = ["y ~ x + (1 | a)", str(path), "--family", "binomial", "--profile"]
    cli.app(["fit", *arguments, "--out", str(tmp_path / "out")], standalone_mode=False)
    fit, table = cc.load(tmp_path / "out/fit.json"), pd.read_csv(tmp_path / "out/profile.csv")
    np.testing.assert_allclose(table["p_value"], fit.profile(data)["p_value"])
    assert "99.8% limits" in (tmp_path / "out/funnel.svg").read_text("utf-8")
    named = [text.get_text() for text in fit.plot("funnel", data=data).texts]
    assert (
        named
        == table[table["p_value"] < 0.002].nsmallest(10, "p_value")["site"].astype(str).tolist()
    )
