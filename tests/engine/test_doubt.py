"""The allowance for a break in a curve."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import commoncurve as cc
from commoncurve.engine.reml.criterion import Problem
from commoncurve.engine.reml.doubt import Breaks
from commoncurve.engine.reml.profile import Profile, Range
from commoncurve.linalg.penalties import Penalties, Penalty

pytestmark = pytest.mark.usefixtures("no_band")


@pytest.mark.parametrize("scale", [0.5, None])
def test_each_break_is_the_dense_fit_with_one_more_column(scale):
    rng = np.random.default_rng(0)
    z, penalty = rng.normal(size=(60, 8)), np.append([0, 0], 3.0 ** np.arange(6))
    y, functions = z @ rng.normal(size=8) / 3 + rng.normal(size=60), rng.normal(size=(8, 3))
    problem = Problem(z.T @ z, z.T @ y, y @ y, Penalties([Penalty(penalty)], 8), 58, scale)
    span = Range.of(problem, 0)
    profile = Profile(problem, np.ones(1), 0, span)
    found, at = Breaks.of(profile, span.grid, functions, 0.5), len(span.grid) // 2
    s = np.diag(span.anchor * np.exp(span.grid[at]) * penalty)

    def dense(columns, precision):
        hessian = columns.T @ columns + precision
        theta = np.linalg.solve(hessian, columns.T @ y)
        left = y @ y - theta @ columns.T @ y
        misfit = left / scale if scale else 58 * np.log(left)
        return theta, -(misfit + np.linalg.slogdet(hessian)[1]) / 2

    smooth, evidence = dense(z, s)
    for j, function in enumerate(functions.T):
        columns, precision = np.column_stack([z, z @ function]), np.pad(s, (0, 1))
        precision[-1, -1] = prior = found.priors[j]
        theta, more = dense(columns, precision)
        assert found.sizes[at, j] == pytest.approx(theta[-1])
        assert found.log_odds[at, j] == pytest.approx(
            more + np.log(prior) / 2 - evidence - np.log(3)
        )
        moved = profile.directions @ (found.pulls[at] * found.shapes[:, j]) * theta[-1]
        assert_allclose(moved, theta[:-1] + function * theta[-1] - smooth, atol=1e-9)


def test_errors_widen_at_a_threshold_and_hardly_on_a_wave():
    """The model's errors have no allowance, and the same bias term."""
    rng, ratios = np.random.default_rng(0), []
    w, noise = rng.random(4000), rng.normal(0, 0.5, 4000)
    for curve in (6 * np.maximum(w - 0.7, 0), np.sin(2 * np.pi * w)):
        data = pd.DataFrame({"w": w, "y": curve + noise})
        robust, model = (
            cc.fit("y ~ s(w)", data, vcov=vcov).curve([0.2, 0.7])["se"]
            for vcov in ("robust", "model")
        )
        ratios.append((robust / model).to_numpy())
    assert 1.3 < ratios[0][1] < 3 and 0.9 < ratios[0][0] < 1.2
    assert ((ratios[1] > 0.9) & (ratios[1] < 1.2)).all()
