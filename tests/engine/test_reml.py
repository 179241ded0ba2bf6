"""REML from summaries against the restricted likelihood of the rows, as a mixed model."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import null_space, solve_triangular
from scipy.optimize import minimize

from commoncurve.engine.reml import search as reml
from commoncurve.engine.reml.criterion import PenalisedFit, Problem
from commoncurve.linalg.penalties import Penalties, Penalty, diagonalised

ROWS, FREE = 50, 2


@dataclass
class Regression:
    design: np.ndarray
    y: np.ndarray
    penalties: Penalties
    scale: float | None

    def __post_init__(self):
        contrasts = null_space(self.design[:, :FREE].T).T
        self._random, self._errors = contrasts @ self.design[:, FREE:], contrasts @ self.y

    @property
    def problem(self):
        x, y = self.design, self.y
        return Problem(x.T @ x, x.T @ y, y @ y, self.penalties, ROWS - FREE, self.scale)

    def score(self, logs):
        """-2 log likelihood of the error contrasts, whose covariance is scale * (I + Z S^-1 Z')."""
        root = np.linalg.cholesky(self.penalties.total(np.exp(logs))[FREE:, FREE:])
        vectors, values, _ = np.linalg.svd(solve_triangular(root, self._random.T, lower=True).T)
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
    each, theta = [], rng.normal(size=size)
    for stop, width in zip((FREE + np.cumsum(widths)).tolist(), widths, strict=True):
        steps = np.arange(1.0, width + 1)
        each.append(Penalty(steps**4 * 10 ** rng.uniform(-4, 4), stop - width))
        theta[stop - width : stop] *= draw(st.sampled_from([2.0, 0.3, 0.0, 30.0])) / steps**2
    y = unit * (design @ theta + rng.normal(size=ROWS))
    return Regression(design, y, Penalties(each, size), unit**2 if draw(st.booleans()) else None)


@settings(max_examples=30)
@given(regressions(st.just(1)))
def test_one_lambda_is_the_best_of_all(regression):
    logs = np.log(reml.solve(regression.problem, [None]).lambdas)
    others = [regression.score(logs + step) for step in np.r_[-30:30:0.5, -0.02, 0.02]]
    assert regression.score(logs) < min(others) + 2e-5


@settings(max_examples=30)
@given(regressions(st.integers(2, 3)), st.booleans())
def test_several_lambdas_are_a_joint_minimum(regression, hold):
    fixed = [0.7 if hold else None] + [None] * (len(regression.penalties.each) - 1)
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
    x, y, logs = regression.design, regression.y, log - np.arange(len(regression.penalties.each))
    fit, other = (reml.solve(regression.problem, list(np.exp(at))) for at in (logs, logs + 1))
    inverse = np.linalg.inv(x.T @ x + regression.penalties.total(np.exp(logs)))
    theta = inverse @ x.T @ y
    np.testing.assert_allclose(fit.theta, theta, atol=1e-9 * np.abs(theta).max())
    np.testing.assert_allclose(fit.inverse, inverse, atol=1e-10)
    np.testing.assert_allclose(fit.influence, np.diag(inverse @ x.T @ x), atol=1e-9)
    assert fit.residual_squares == pytest.approx(((y - x @ theta) ** 2).sum(), rel=1e-7, abs=0)
    expected = regression.score(logs + 1) - regression.score(logs)
    assert other.criterion - fit.criterion == pytest.approx(expected, rel=1e-7, abs=1e-7)


def overlapping(seed, count, scale):
    """One block of 12 columns under `count` dense penalties of rank 7, and one with a ridge."""
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(count, 12, 7)) * 10 ** rng.uniform(-2, 2, (count, 1, 1))
    each = [*(Penalty(root @ root.T, FREE) for root in roots), Penalty(np.ones(3), FREE + 12)]
    design = rng.normal(size=(ROWS, FREE + 15))
    y = design @ rng.normal(0, 0.5, FREE + 15) + rng.normal(size=ROWS)
    return Regression(design, y, Penalties(each, FREE + 15), scale)


@pytest.mark.parametrize("scale", [None, 1.0])
@pytest.mark.parametrize("count", [2, 3])
def test_the_derivatives_of_overlapping_matrices_are_those_of_the_likelihood(count, scale):
    regression, logs = overlapping(0, count, scale), np.linspace(-1, 1, count + 1)
    places, steps = list(range(count + 1)), 1e-4 * np.eye(count + 1)

    def derivatives(at):
        return PenalisedFit(regression.problem, np.exp(at)).derivatives(places)

    slopes = [(regression.score(logs + h) - regression.score(logs - h)) / 2e-4 for h in steps]
    bends = [(derivatives(logs + h)[0] - derivatives(logs - h)[0]) / 2e-4 for h in steps]
    np.testing.assert_allclose(derivatives(logs)[0], slopes, atol=1e-6)
    np.testing.assert_allclose(derivatives(logs)[1], bends, atol=1e-6)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("count", [2, 3])
def test_overlapping_matrices_reach_the_minimum_of_a_general_optimiser(count, seed):
    regression = overlapping(seed, count, [None, 1.0][seed % 2])
    logs = np.log(reml.solve(regression.problem, [None] * (count + 1)).lambdas)
    sizes = -np.log([np.trace(penalty.matrix) for penalty in regression.penalties.each])
    bounds = np.column_stack([sizes - 9, sizes + 15])
    found = [minimize(regression.score, sizes + shift, bounds=bounds).fun for shift in (0, 4, 8)]
    assert regression.score(np.clip(logs, *bounds.T)) < min(found) + 1e-3


def test_the_determinant_keeps_a_penalty_that_is_lost_in_the_sum():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]
    diagonals, lambdas = (
        np.array([[1, 2, 0, 0, 0], [1, 0, 3, 0, 0], [0, 0, 1, 5, 0.0]]),
        np.array([1e12, 1, 1e-12]),
    )
    penalties = Penalties([Penalty(turn * each @ turn.T) for each in diagonals], 5)
    assert penalties.determinant(lambdas)[0] == pytest.approx(
        np.log((lambdas @ diagonals)[:4]).sum()
    )


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_terms_penalties_are_the_same_in_their_own_basis(count):
    roots = np.random.default_rng(count).normal(size=(count, 9, 2))
    turn, moved = diagonalised(list(roots @ roots.swapaxes(1, 2)))
    for root, each in zip(roots, moved, strict=True):
        assert each.ndim == 1 + (count > 2)
        np.testing.assert_allclose(Penalty(each).matrix, turn.T @ root @ root.T @ turn, atol=1e-9)
    assert np.linalg.matrix_rank(turn) == 9
