"""REML from summaries against the restricted likelihood of the rows, as a mixed model."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.optimize import minimize

from commoncurve.engine.fitting import reml

ROWS, FREE = 50, 2


@dataclass
class Regression:
    design: np.ndarray
    y: np.ndarray
    penalties: np.ndarray
    scale: float | None

    def __post_init__(self):
        contrasts = null_space(self.design[:, :FREE].T).T
        self._random, self._errors = contrasts @ self.design[:, FREE:], contrasts @ self.y

    @property
    def problem(self):
        x, y = self.design, self.y
        return reml.Problem(x.T @ x, x.T @ y, y @ y, self.penalties, ROWS - FREE, self.scale)

    def score(self, logs):
        """-2 log likelihood of the error contrasts, whose covariance is scale * (I + Z S^-1 Z')."""
        precision = (np.exp(logs) @ self.penalties)[FREE:]
        vectors, values, _ = np.linalg.svd(self._random / np.sqrt(precision))
        variances = 1 + np.pad(values**2, (0, len(vectors) - len(values)))
        squares = ((vectors.T @ self._errors) ** 2 / variances).sum()
        misfit = squares / self.scale if self.scale else len(variances) * np.log(squares)
        return misfit + np.log(variances).sum()


@st.composite
def regressions(draw, counts):
    """Blocks of correlated columns, each with a penalty that grows as a spline's does."""
    rng, count = np.random.default_rng(draw(st.integers(0, 2**32 - 1))), draw(counts)
    widths = [draw(st.integers(1, 9)) for _ in range(count)]
    size, unit = FREE + sum(widths), draw(st.sampled_from([1.0, 1e-5, 1e5]))
    design = rng.normal(size=(ROWS, size)) + 0.5 * rng.normal(size=(ROWS, 1))
    penalties, theta = np.zeros((count, size)), rng.normal(size=size)
    for penalty, stop, width in zip(penalties, FREE + np.cumsum(widths), widths, strict=True):
        steps = np.arange(1.0, width + 1)
        penalty[stop - width : stop] = steps**4 * 10 ** rng.uniform(-4, 4)
        theta[stop - width : stop] *= draw(st.sampled_from([2.0, 0.3, 0.0, 30.0])) / steps**2
    y = unit * (design @ theta + rng.normal(size=ROWS))
    return Regression(design, y, penalties, unit**2 if draw(st.booleans()) else None)


@settings(max_examples=30)
@given(regressions(st.just(1)))
def test_one_lambda_is_the_best_of_all(regression):
    logs = np.log(reml.solve(regression.problem, [None]).lambdas)
    others = [regression.score(logs + step) for step in np.r_[-30:30:0.5, -0.02, 0.02]]
    assert regression.score(logs) < min(others) + 2e-5


@settings(max_examples=30)
@given(regressions(st.integers(2, 3)), st.booleans())
def test_several_lambdas_are_a_joint_minimum(regression, hold):
    fixed = [0.7 if hold else None] + [None] * (len(regression.penalties) - 1)
    lambdas = reml.solve(regression.problem, fixed).lambdas
    logs, free = np.log(lambdas), np.array([value is None for value in fixed])
    assert (lambdas[~free] == 0.7).all()
    nearby = minimize(lambda step: regression.score(logs + free * step), 0 * logs)
    axes = np.eye(len(logs))[free]
    far = [regression.score(logs + step * axis) for axis in axes for step in range(-20, 21, 2)]
    assert regression.score(logs) < min(nearby.fun, *far) + 1e-4


@settings(max_examples=30)
@given(regressions(st.integers(1, 3)), st.floats(-6, 6))
def test_given_lambdas_give_the_ridge_fit_and_its_score(regression, log):
    x, y, logs = regression.design, regression.y, log - np.arange(len(regression.penalties))
    fit, other = (reml.solve(regression.problem, list(np.exp(at))) for at in (logs, logs + 1))
    inverse = np.linalg.inv(x.T @ x + np.diag(np.exp(logs) @ regression.penalties))
    theta = inverse @ x.T @ y
    np.testing.assert_allclose(fit.theta, theta, atol=1e-9 * np.abs(theta).max())
    np.testing.assert_allclose(fit.inverse, inverse, atol=1e-10)
    np.testing.assert_allclose(fit.influence, np.diag(inverse @ x.T @ x), atol=1e-9)
    assert fit.residual_squares == pytest.approx(((y - x @ theta) ** 2).sum(), rel=1e-7, abs=0)
    expected = regression.score(logs + 1) - regression.score(logs)
    assert other.score - fit.score == pytest.approx(expected, rel=1e-7, abs=1e-7)
