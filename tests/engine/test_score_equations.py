"""Every fit solves U'(s r + k h a) = lambda S theta, which is checked on the dense design.

s is a row's weight and r its residual. The rest reduces bias: a is 1/2 - mu for events and 1/2 for
counts, h is the row's leverage on its site's own columns, and k the noise of that site's scores.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.special import expit

import commoncurve as cc
from commoncurve.inference.coefficients import reported
from dense import by_site, roughness, splines, visits

OUTCOMES = {"gaussian": "y", "binomial": "event", "poisson": "count"}
# The longest Newton step that may be left, in standard errors, for theta and for any site.
LIMITS = {"gaussian": (1e-7, 1e-7), "binomial": (0.03, 0.1), "poisson": (0.03, 0.1)}


def site_noise(fit):
    """Each site's dispersion, with one row's worth of the others', times its typical weight."""
    sites, overall = fit.estimate.sites, fit.estimate.dispersion
    if fit.estimate.model.options.family == "binomial":
        return sites.typical_weight
    degrees = sites.residual_degrees
    return sites.typical_weight * (sites.dispersion * degrees + overall) / (degrees + 1)


def steps_left(fit, data, offset=0.0, reduce_bias=True):
    """The Newton steps that the equations still ask of theta and of the worst site."""
    estimate, options = fit.estimate, fit.estimate.model.options
    design, site = estimate.model.design, np.searchsorted(estimate.names, data.site)
    known = {"(Intercept)": 1, "x": data.x, "g[T.b]": data.g == "b", "g[T.c]": data.g == "c"}
    linear = np.column_stack([known[name] + np.zeros(len(data)) for name in design.names])
    curves = np.hstack([splines(fit, data[name], s) for s, name in enumerate(fit.smooths)])
    theta, shared = estimate.theta, design.shared_names.stop
    z, x = np.hstack([curves, linear[:, :shared]]), by_site(data, linear[:, shared:])
    eta = z @ theta + x @ reported(estimate).values[:, shared:].ravel() + offset
    s = (data.weight / data.weight.mean()).to_numpy() if options.weights else np.ones(len(data))
    mu, w, a, trials = {
        "gaussian": lambda: (eta, 1.0, 0.0, 0),
        "binomial": lambda: (expit(eta), expit(eta) * expit(-eta), 0.5 - expit(eta), 1),
        "poisson": lambda: (np.exp(eta), np.exp(eta), 0.5, 0),
    }[options.family]()
    noise, h = site_noise(fit), 0.0
    for _ in range(30 if reduce_bias else 0):
        information = (s + trials * noise[site] * h) * w
        h = s * w * ((x @ np.linalg.inv(x.T * information @ x)) * x).sum(axis=1)
    score = s * (data[OUTCOMES[options.family]].to_numpy() - mu) + noise[site] * h * a
    lambdas = [len(data) * curve.penalty for curve in estimate.curves]
    blocks = [value * roughness(fit, k) for k, value in enumerate(lambdas)]
    penalty = block_diag(*blocks, np.zeros((shared, shared)))
    own_inverse = np.linalg.inv(x.T * (s * w) @ x)
    own = (x.T @ score) * (own_inverse @ x.T @ score)
    residuals = z - x @ own_inverse @ (x.T * (s * w)) @ z
    basis = estimate.summaries.transform
    gradient = basis.T @ (residuals.T @ score - penalty @ theta)
    hessian = basis.T @ (residuals.T * (s * w) @ residuals + penalty) @ basis
    lengths = (
        gradient @ np.linalg.solve(hessian, gradient) / estimate.noise,
        (own.reshape(len(noise), -1).sum(axis=1) / noise).max(),
    )
    return np.sqrt(np.abs(lengths))


@pytest.mark.parametrize("family", OUTCOMES)
@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32 - 1),
    size=st.sampled_from([(400, 1), (600, 4), (480, 12)]),
    curves=st.sampled_from(["s(w)", "s(w, k=8, penalty=1e-5)", "s(w, k=9) + s(z, k=6)"]),
    has_offset=st.booleans(),
    weights=st.sampled_from([None, "weight"]),
    cluster=st.sampled_from([None, "day"]),
    shared=st.sampled_from([None, "g", "*"]),
    intercept=st.sampled_from(["site", "common"]),
)
def test_a_fit_solves_its_score_equations(family, seed, size, curves, has_offset, **options):
    data = visits(*size, seed)
    data["site"] = [f"s{int(name[1:]):02}" for name in data.site]
    data["shift"] = np.random.default_rng(seed + 1).normal(-1, 0.4, len(data)) * has_offset
    formula = f"{OUTCOMES[family]} ~ {curves} + x + g" + (" + offset(shift)" if has_offset else "")
    fit = cc.fit(formula, data, site="site", family=family, **options)
    left = steps_left(fit, data, data["shift"].to_numpy())
    assert (left < LIMITS[family]).all(), left


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_small_sites_solve_the_equations_with_bias_reduction_and_not_those_without(family):
    data = visits(240, 8, seed=3)
    fit = cc.fit(f"{OUTCOMES[family]} ~ s(w) + x + g", data, site="site", family=family)
    assert (steps_left(fit, data) < LIMITS[family]).all()
    assert steps_left(fit, data, reduce_bias=False)[1] > 3 * LIMITS[family][1]
