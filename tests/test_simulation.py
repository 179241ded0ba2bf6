import numpy as np
import pandas as pd
import pytest
from scipy import stats

from commoncurve.datasets.simulation import DESIGNS, simulate
from commoncurve.errors import CommonCurveError

LAGS = abs(np.subtract.outer(np.arange(7), np.arange(7)))
EQUAL = np.where(LAGS, 0.5, 1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("design", "covariance"), [("paper", EQUAL), ("same_signs", EQUAL), ("chain", 0.7**LAGS)]
)
def test_columns_have_the_stated_moments(design, covariance, dtype):
    data = simulate(design, n=100_000, p=6, dtype=dtype).data
    normal = np.column_stack([stats.norm.ppf(data.w), data.iloc[:, 3:]])
    assert list(data) == ["y", "w", "site", "x1", "x2", "x3", "x4", "x5", "x6"]
    assert data.x6.dtype == dtype
    np.testing.assert_allclose(normal.mean(axis=0), 0, atol=0.015)
    np.testing.assert_allclose(np.cov(normal.T), covariance, atol=0.02)


@pytest.mark.parametrize(("design", "sd"), list(zip(DESIGNS, [3, 3, 3, 1, 1], strict=True)))
def test_w_is_uniform_and_the_noise_has_the_stated_sd(design, sd):
    sim = simulate(design, n=40_000, p=5 if sd == 3 else None)
    noise = sim.data.y - sim.curve(sim.data.w) - sim.linear
    assert stats.kstest(sim.data.w, "uniform").pvalue > 0.001
    assert stats.kstest(noise / sd, "norm").pvalue > 0.001


@pytest.mark.parametrize("design", DESIGNS)
def test_the_stated_truth_rebuilds_a_response_without_noise(design):
    sim = simulate(design, n=50, sites=3, noise=0)
    linear = np.zeros(50)
    for site, term, value in sim.coefficients.itertuples(index=False):
        linear += value * sim.data[term].to_numpy(float) * (sim.data.site == site).to_numpy()
    np.testing.assert_allclose(sim.linear, linear, atol=1e-12)
    np.testing.assert_allclose(sim.data.y, sim.curve(sim.data.w) + linear, atol=1e-12)
    assert set(sim.support) == set(sim.coefficients.term)
    assert sorted(sim.data.site.value_counts()) == [16, 17, 17]


def test_curves_match_their_definitions():
    np.testing.assert_allclose(simulate(n=10).curve([1 / 12, 0.25, 0.75]), [4 / 3, 4, -4 / 3])
    w = np.linspace(0, 1, 21)
    mixture = 0.6 * stats.beta.pdf(w, 30, 17) + 0.4 * stats.beta.pdf(w, 3, 11)
    np.testing.assert_allclose(simulate("bumps").curve(w), mixture)


@pytest.mark.parametrize(("beta", "count"), [("strong", 5), ("spread", 20)])
def test_both_betas_have_one_norm_and_only_the_paper_draws_signs(beta, count):
    def slopes(design):
        table = simulate(design, n=400, sites=400, p=30, beta=beta).coefficients
        return table.pivot(index="site", columns="term", values="value")

    drawn = slopes("paper")
    assert drawn.shape == (400, count)
    np.testing.assert_allclose((drawn**2).sum(axis=1), 10.25)
    np.testing.assert_allclose((drawn > 0).mean(), 0.5, atol=0.1)
    assert slopes("same_signs").equals(drawn.abs())
    assert slopes("chain").equals(drawn.abs())


def test_boosting_has_a_column_tied_to_w_and_a_slope_of_j_at_site_j():
    sim = simulate("boosting", n=20_000, sites=4)
    u = 2 * sim.data.x - 2 * sim.data.w + 1
    assert stats.kstest(u, "uniform", (-1, 2)).pvalue > 0.001
    assert sim.coefficients.value.tolist() == [1, 2, 3, 4]


def test_the_seed_decides_the_rows():
    first, again, other = (simulate(n=20, p=5, seed=seed).data for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first, again)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"design": "chains"}, "Did you mean 'chain'"),
        ({"n": 5}, "each site a row"),
        ({"n": 100.5}, "n must be an integer"),
        ({"sites": 0}, "sites must"),
        ({"p": 10, "beta": "spread"}, "at least 20"),
        ({"beta": "weak"}, "beta must"),
        ({"design": "bumps", "p": 5}, "p= and beta="),
        ({"noise": float("nan")}, "noise must"),
        ({"seed": -1}, "seed must"),
        ({"dtype": "int8"}, "dtype must"),
        ({"n": 10**9}, "limit"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(CommonCurveError, match=message):
        simulate(**arguments)
