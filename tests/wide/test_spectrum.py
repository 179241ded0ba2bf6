import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from commoncurve.wide.gate import Contrast, orthonormal
from commoncurve.wide.lanczos import Lanczos
from commoncurve.wide.spectrum import PROBES, Spectrum


def eigenpairs(matrix, start, ridge):
    lanczos = Lanczos(start, ridge)
    while lanczos.block.size:
        lanczos.absorb(matrix @ lanczos.block)
    return lanczos.eigenpairs()


@pytest.mark.parametrize("columns", [20, 150, 900])
def test_lanczos_gives_the_ridge_regression(columns):
    rng = np.random.default_rng(0)
    g, x = rng.standard_normal((300, columns)), rng.standard_normal((300, 3))
    x = np.column_stack([x, x[:, 0], 0 * x[:, 0]])
    nodes, vectors = eigenpairs(g.T @ g, g.T @ x, columns)
    found = g @ vectors @ (vectors.T @ g.T @ x / (nodes[:, None] + columns))
    exact = g @ np.linalg.solve(g.T @ g + columns * np.eye(columns), g.T @ x)
    assert np.linalg.norm(found - exact) < 0.02 * np.linalg.norm(exact)


@pytest.mark.parametrize("share", [0.3, 0.7])
def test_the_ridge_is_that_of_dense_reml(share):
    rng = np.random.default_rng(1)
    g = rng.standard_normal((600, 300)) * rng.lognormal(0, 0.5, 300)
    g /= np.sqrt(np.mean(g**2) * 300)
    r = np.sqrt(share) * g @ rng.standard_normal(300) + np.sqrt(1 - share) * rng.normal(size=600)
    k, axes = np.linalg.eigh(g @ g.T)

    def dense(log_ridge):
        variances = 1 + k / np.exp(log_ridge)
        return 600 * np.log(((axes.T @ r) ** 2 / variances).sum()) + np.log(variances).sum()

    x = np.column_stack([r, rng.standard_normal((600, PROBES))])
    nodes, vectors = eigenpairs(g @ g.T, x, 1.0)
    spectrum, first = Spectrum(nodes, vectors.T @ x, x.T @ x, 600), np.eye(1 + PROBES)[:, :1]
    ridge = spectrum.ridges(first, np.zeros(1))[0]
    assert np.log(ridge) == pytest.approx(minimize_scalar(dense, bounds=(-4, 4)).x, abs=0.15)
    assert spectrum.ridges(first, np.full(1, 50.0))[0] < ridge


def test_the_gate_rejects_unrelated_targets_at_its_level():
    rng, p_values = np.random.default_rng(2), []
    k = np.linalg.eigvalsh(np.cov(rng.standard_normal((200, 400))))
    for _ in range(2000):
        x = rng.standard_normal((200, 2 + PROBES))
        contrast = Contrast((x.T * (k - k.mean())) @ x, x.T @ x, 200, k.sum())
        p_values.append(contrast.p_values(orthonormal(contrast.gram, 1))[0])
    assert 0.035 < np.mean(np.array(p_values) < 0.05) < 0.07
