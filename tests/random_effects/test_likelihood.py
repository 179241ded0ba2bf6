"""Small sites, against the marginal likelihood on a fine grid; and what else visits bring."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from statsmodels.tools.numdiff import approx_hess

import commoncurve as cc
from validation.mixed import Mixed, run

pytestmark = pytest.mark.usefixtures("no_band")
RANDOM = {"site": "person", "intercept": "random", "shared": "*"}
# Each family's law, given the predictor and a shape.
LAWS = {
    "binomial": lambda eta, shape: stats.bernoulli(expit(eta)),
    "poisson": lambda eta, shape: stats.poisson(np.exp(eta)),
    "gamma": lambda eta, shape: stats.gamma(shape, scale=np.exp(eta) / shape),
    "negative_binomial": lambda eta, shape: stats.nbinom(shape, shape / (shape + np.exp(eta))),
}
# The same as log densities, less what involves no parameter.
LOGS = {
    "binomial": lambda y, eta, shape: y * eta - np.logaddexp(0, eta),
    "poisson": lambda y, eta, shape: y * eta - np.exp(eta),
    "gamma": lambda y, eta, shape: -shape * (y * np.exp(-eta) + eta),
    "negative_binomial": lambda y, eta, shape: y * eta - (y + shape) * np.log(shape + np.exp(eta)),
}


def visits(family, sd, people=400, seed=0):
    rng, person = np.random.default_rng(seed), np.repeat(np.arange(people), 4)
    x, treated = rng.normal(size=len(person)), rng.integers(0, 2, people)[person]
    eta = x - treated / 2 + sd * rng.normal(size=people)[person]
    y = LAWS[family](eta, 1.5).rvs(random_state=rng)
    return pd.DataFrame({"y": y, "x": x, "treated": treated, "person": person})


def maximum(loss, start):
    """The estimates that minimise a loss, and their errors from its Hessian."""
    best = minimize(loss, start).x
    return best, np.sqrt(np.diag(np.linalg.inv(approx_hess(best, loss))))


@pytest.mark.parametrize(
    ("family", "sd"), [("binomial", 2), ("poisson", 0.8), ("gamma", 1), ("negative_binomial", 1)]
)
def test_the_fit_maximises_the_marginal_likelihood(family, sd):
    data = visits(family, sd)
    fit = cc.fit("y ~ x + treated", data, family=family, vcov="model", **RANDOM)
    columns, grid = (
        np.column_stack([np.ones(len(data)), data[["x", "treated"]]]),
        np.linspace(-5, 5, 121),
    )
    y, shape = data[["y"]].to_numpy(), fit.statistics.get("shape")

    def loss(values):
        logs = LOGS[family](y, columns @ values[:3, None] + values[3] * grid, shape)
        return -logsumexp(logs.reshape(-1, 4, len(grid)).sum(axis=1) - grid**2 / 2, axis=1).sum()

    table, spread = fit.coefficients().head(3), fit.variance_components().iloc[0]
    found = np.append(table["estimate"], spread["sd"])
    best, errors = maximum(loss, found)
    assert (np.abs(found - best) < [0.1, 0.1, 0.1, 0.2] * errors).all()
    np.testing.assert_allclose(table["se"], errors[:3], rtol=0.05)
    assert (spread["upper"] - spread["lower"]) / 3.92 == pytest.approx(errors[3], rel=0.15)


def strong_effect(people, each, slope, seed):
    """Log odds of 2 for each SD of x, and an SD of 2 between people."""
    rng, person = np.random.default_rng(seed), np.repeat(np.arange(people), each)
    x, own = rng.normal(size=len(person)), rng.normal(size=(2, people))[:, person]
    y = 2 * own[0] + (2 + slope * own[1]) * x + rng.logistic(size=len(x)) > 1
    return pd.DataFrame({"y": 1 * y, "x": x, "person": person})


def logistic_loss(data, each, nodes, dimensions):
    """For the means and then the root of the covariance, by Gauss-Hermite nodes on the prior."""
    z, weights = np.polynomial.hermite_e.hermegauss(nodes)
    places = np.indices([nodes] * dimensions).reshape(dimensions, -1)
    columns, signs = np.column_stack([np.ones(len(data)), data["x"]]), 2 * data[["y"]].values - 1

    def loss(values):
        root = np.zeros((2, dimensions))
        root[np.tril_indices(dimensions)] = values[2:]
        logs = -np.logaddexp(0, -signs * (columns @ (values[:2, None] + root @ z[places])))
        logs = logs.reshape(-1, each, places.shape[1]).sum(axis=1)
        return -logsumexp(logs + np.log(weights)[places].sum(axis=0), axis=1).sum()

    return loss


@pytest.mark.parametrize(("people", "each"), [(30, 10), (100, 5), (400, 2)])
def test_an_odds_ratio_is_as_uncertain_as_the_variance_that_it_grows_with(people, each):
    data = strong_effect(people, each, 0, seed=1)
    errors = maximum(logistic_loss(data, each, 61, 1), [-1, 2, 2])[1]
    fit = cc.fit("y ~ x", data, family="binomial", vcov="model", **RANDOM)
    spread = fit.variance_components().iloc[0]
    assert fit.coefficients()["se"].iloc[1] == pytest.approx(errors[1], rel=0.05)
    assert (spread["upper"] - spread["lower"]) / 3.92 == pytest.approx(errors[2], rel=0.12)


def test_so_it_is_beside_another_factor():
    """That factor has no effect, so the likelihood of the people alone is the reference."""
    data = strong_effect(100, 5, 0, seed=1)
    data["ward"] = data["person"] % 5
    errors = maximum(logistic_loss(data, 5, 61, 1), [-1, 2, 2])[1]
    fit = cc.fit("y ~ x + (1 | ward/person)", data, family="binomial", vcov="model")
    assert fit.coefficients().query("term == 'x'")["se"].item() == pytest.approx(
        errors[1], rel=0.05
    )


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_random_slope_settles_at_the_maximum_of_the_likelihood(seed):
    data = strong_effect(150, 6, 1, seed)
    fit = cc.fit("y ~ x", data, family="binomial", vcov="model", random="x", **RANDOM)
    best, errors = maximum(logistic_loss(data, 6, 19, 2), [-1, 2, 2, 0, 1])
    slope = fit.coefficients().iloc[1]
    assert slope["estimate"] == pytest.approx(best[1], abs=0.2 * errors[1])
    assert slope["se"] == pytest.approx(errors[1], rel=0.07)


@pytest.mark.parametrize("family", LAWS)
def test_predictions_average_over_each_person_s_posterior(family):
    data = visits(family, 0.7, people=1000)
    fit = cc.fit("y ~ x + treated", data, family=family, **RANDOM)
    assert fit.predict(data).mean() == pytest.approx(data["y"].mean(), rel=0.025)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_treatment_of_exactly_half_the_rows_is_like_any_other(family):
    """Its centred column is then -1/2 or 1/2, so a person with one arm has a zero by rounding."""
    rng, person = np.random.default_rng(0), np.repeat(np.arange(200), 6)
    treated, own = rng.permutation(len(person)) % 2, rng.normal(size=(2, 200))[:, person]
    y = LAWS[family](own[0] + treated * (0.5 + own[1]) - 0.5, None).rvs(random_state=rng)
    data = pd.DataFrame({"y": y, "treated": treated, "person": person})
    even, uneven = (
        cc.fit("y ~ treated", rows, family=family, random="treated", **RANDOM).variance_components()
        for rows in (data, data[1:])
    )
    np.testing.assert_allclose(even["upper"], uneven["upper"], rtol=0.03)


def test_overdispersed_counts_at_small_sites_are_sent_to_their_likelihood():
    data = visits("negative_binomial", 1.2)
    with pytest.raises(cc.CommonCurveError, match=r"Use family='negative_binomial'.*cluster="):
        cc.fit("y ~ x", data, family="poisson", **RANDOM)
    spread = cc.fit(
        "y ~ x + treated", data, family="negative_binomial", **RANDOM
    ).variance_components()
    assert spread["lower"].item() < 1.2 < spread["upper"].item()
    mean = cc.fit("y ~ x", data, family="poisson", cluster="person").coefficients().iloc[1]
    assert mean["lower"] < 1 < mean["upper"]


def test_people_who_start_high_and_drop_out_do_not_bend_a_random_curve():
    rng, time = np.random.default_rng(0), np.arange(11)
    level, slope = rng.multivariate_normal([0, 0.2], [[1, 0.08], [0.08, 0.03]], 600).T[..., None]
    y = level + slope * time + rng.normal(0, 0.35, (600, 11))
    leaves = rng.random(y.shape) < expit(1.2 * y - 3)
    person, t = np.nonzero(leaves.cumsum(axis=1) == leaves)
    data = pd.DataFrame({"y": y[person, t], "t": t, "person": person})
    change = cc.fit("y ~ s(t)", data, random="s(t)", **RANDOM).curve([10], reference=0).iloc[0]
    assert change["lower"] < 2 < change["upper"] and change["se"] < 0.15


@pytest.mark.parametrize(("formula", "random"), [("y ~ w", ()), ("y ~ s(w, k=8)", "s(w)")])
def test_one_large_site_among_small_ones_leaves_finite_limits(formula, random):
    person = np.repeat(np.arange(12), [1000] + [4] * 11)
    for seed in range(8):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame({"w": rng.random(len(person)), "person": person})
        data["y"] = data["w"] + rng.normal(0, 0.2, 12)[person] + rng.normal(size=len(person))
        mean = cc.fit(formula, data, random=random, **RANDOM).coefficients().iloc[0]
        for lower, upper in (("lower", "upper"), ("new_lower", "new_upper")):
            assert -5 < mean[lower] < mean["estimate"] < mean[upper] < 5


def confounded(seed, strength):
    rng, person = np.random.default_rng(seed), np.repeat(np.arange(80), 8)
    level, other = rng.normal(size=(2, 80, 1))
    x = (strength * level + other + rng.normal(size=(80, 8))).ravel()
    data = pd.DataFrame({"x": x, "person": person, "size": other[person, 0] > 0})
    return data.assign(y=x / 2 + level[person, 0] / 2 + rng.normal(size=len(x)))


def test_a_note_gives_the_effect_within_sites_where_it_differs():
    data = confounded(0, 2)
    (note,) = cc.fit("y ~ x + size", data, **RANDOM).notes
    within = cc.fit("y ~ x", data, site="person", shared="*").coefficients().iloc[0]
    assert float(note.split("x is ")[1].split()[0]) == pytest.approx(within["estimate"], abs=0.002)


def test_that_note_comes_by_chance_at_its_level(monkeypatch):
    monkeypatch.setattr("commoncurve.engine.fitting.between.LEVEL", 0.2)
    noted = [bool(cc.fit("y ~ x + size", confounded(s, 0), **RANDOM).notes) for s in range(100)]
    assert 0.1 < np.mean(noted) < 0.3


@pytest.mark.parametrize("seed", [10, 74, 94])
def test_counts_in_the_thousands_beside_zeros_are_fitted(seed):
    design = Mixed("poisson", sites=1000, rows=4, level=2.0, slope=None, equal=True)
    fit = design.fit(design.draw(seed)[0])
    assert fit.statistics["dispersion"] == pytest.approx(1, abs=0.1)
    assert fit.variance_components()["sd"].iloc[0] == pytest.approx(2, abs=0.15)


def test_the_test_of_a_mean_curve_knows_that_sites_are_few():
    design = Mixed(sites=5, rows=120, curve=0.4)
    p_values = np.array([run(design, seed)["test curve"] for seed in range(60, 135)])
    assert 1 <= np.sum(p_values < 0.05) <= 10 and p_values.min() > 1e-4
