"""Sites that differ a hundredfold in size, in noise or in weight, as real ones do."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import commoncurve as cc

pytestmark = pytest.mark.filterwarnings("ignore::commoncurve.CommonCurveWarning")
FORMULA = "y ~ s(w) + x + z"


def places(seed, sites=30, n=1500):
    """Sites of a few rows to a few hundred. The predictor rises by 1.2 from w = 0.2 to 0.8."""
    rng = np.random.default_rng(seed)
    sizes = rng.lognormal(0, 1, sites)
    table = pd.DataFrame({"site": rng.choice(sites, n, p=sizes / sizes.sum()), "w": rng.random(n)})
    table = table.assign(x=rng.normal(size=n), z=rng.integers(2, size=n))
    table["people"] = 10_000 * rng.random(n) ** -0.9
    return table.assign(eta=2 * table.w + 0.4 * table.x), rng


def assert_adds_up(fit, table, y, weights=1.0):
    means = fit.predict(table)
    totals = [(values * weights)[np.isfinite(means)].sum() for values in (means, y)]
    assert totals[0] == pytest.approx(totals[1], rel=0.01)


@pytest.mark.parametrize("terms", [None, "*"])
def test_overdispersed_counts_in_towns_and_cities_are_fitted(terms):
    table, rng = places(0)
    table["y"] = rng.poisson(
        table.people * np.exp(table.eta - 10) * rng.gamma(3, 1 / 3, len(table))
    )
    formula = f"{FORMULA} + offset(log(people))"
    fit = cc.fit(formula, table, site="site", family="poisson", shared=terms)
    found = fit.curve([0.8], reference=0.2, scale="link").iloc[0]
    assert abs(found.estimate - 1.2) < 4 * found.se and 0.01 < found.se < 1
    assert_adds_up(fit, table, table.y)


@pytest.mark.parametrize(
    ("outcome", "offset", "options"),
    [
        ("murders", "+ offset(log(population))", {"family": "poisson"}),
        ("murders", "", {"family": "poisson", "shared": "*", "cluster": "state"}),
        ("any_murder", "", {"family": "binomial", "weights": "population"}),
    ],
)
def test_murders_by_state_are_fitted(shared, outcome, offset, options):
    columns = ["state", "murders", "population", "PctPopUnderPov", "TotalPctDiv", "pctUrban"]
    table = pd.read_csv(shared / "crime.csv.gz", usecols=columns)
    table["any_murder"] = 1 * (table.murders > 0)
    formula = f"{outcome} ~ s(PctPopUnderPov) + TotalPctDiv + pctUrban {offset}"
    fit = cc.fit(formula, table, site="state", **options)
    found = fit.curve([25], reference=3, scale="link").iloc[0]
    assert 0.05 < found.se < found.estimate / 3 < 2
    assert_adds_up(fit, table, table[outcome], table.population if "weights" in options else 1.0)


def by_weight(table, rng):
    """Weights that depend on the outcome alone move nothing but the intercepts."""
    table["y"] = 1 * (rng.random(len(table)) < expit(table.eta - 3.2))
    table["weight"] = 5 - 4 * table.y
    return cc.fit(FORMULA, table, site="site", family="binomial", weights="weight")


def by_person_time(table, rng):
    time = rng.exponential(np.exp(2 - table.eta))
    table = table.assign(y=1 * (time < 1), time=np.minimum(time, 1))
    return cc.fit(f"{FORMULA} + offset(log(time))", table, site="site", family="poisson")


@pytest.mark.parametrize("fitted", [by_weight, by_person_time])
def test_small_sites_do_not_seem_to_differ_where_an_event_changes_a_rows_information(fitted):
    fits = [fitted(*places(seed, sites=250, n=5000)) for seed in range(3)]
    # With two events a site these tests may be conservative. So the other limit is on the common
    # curve's statistic, whose null mean is 1.
    for test in (cc.Fit.test_common_curve, cc.Fit.test_heterogeneity):
        assert min(test(fit).p_value for fit in fits) > 0.01, test.__name__
    assert 0.9 < np.mean([fit.test_common_curve().statistic for fit in fits]) < 1.1
