import numpy as np
import pytest
from scipy import stats
from scipy.linalg import block_diag

from commoncurve.inference.quadratic import BlockPlusLowRank, moment_tail, weighted_tail
from commoncurve.inference.simultaneous import Maximum, normal_scores, sidak


@pytest.mark.parametrize(("units", "shared"), [(2, 5), (30, 4), (6, 0)])
def test_traces_match_the_whole_covariance(units, shared):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(units, 3, 3))
    own = factors @ factors.swapaxes(1, 2)
    into, loading = rng.normal(size=(2, units, 3, shared))  # g is the sum of into_u' e_u.
    whole, flat = block_diag(*own), into.reshape(3 * units, shared)
    linked = BlockPlusLowRank(own, own @ into, loading, flat.T @ whole @ flat)
    residual = np.eye(3 * units) - loading.reshape(flat.shape) @ flat.T
    covariance = residual @ whole @ residual.T
    powers = [np.trace(np.linalg.matrix_power(covariance, power)) for power in (1, 2, 3)]
    assert linked.traces() == pytest.approx(powers)
    assert linked.blocks()[1] == pytest.approx(covariance[3:6, 3:6])
    maps = rng.normal(size=(units, 2, 3))
    assert linked.of_sum(maps) == pytest.approx(np.hstack(maps) @ covariance @ np.hstack(maps).T)


@pytest.mark.parametrize("count", [1, 4, 30])
@pytest.mark.parametrize("degrees", [8, 1e6])
def test_equal_weights_give_the_f_distribution(count, degrees):
    tails = np.array([0.9, 0.5, 0.05, 1e-3, 1e-8])
    values = 3 * count * stats.f.isf(tails, count, degrees)
    found = weighted_tail(values, np.full((5, count), 3.0), degrees)
    assert found == pytest.approx(tails, rel=0.15)
    traces = (3 * count, 9 * count, 27 * count)
    assert [moment_tail(v, traces, degrees) for v in values] == pytest.approx(tails, rel=1e-5)


def test_weights_of_both_signs_match_a_simulation():
    weights = np.array([2, 1, 0.5, 0.1, -0.7, -1.5])
    sums = np.random.default_rng(0).chisquare(1, (200_000, 6)) @ weights
    tails = np.array([0.9, 0.5, 0.05, 0.01])
    found = weighted_tail(np.quantile(sums, 1 - tails), np.tile(weights, (4, 1)))
    assert found == pytest.approx(tails, rel=0.08)


def test_a_statistic_at_zero_at_its_mean_or_huge_has_a_proper_p_value():
    found = weighted_tail(np.array([0, 5, 1e9]), np.ones((3, 5)))
    assert found[:2] == pytest.approx([1, stats.chi2.sf(5, 5)], abs=0.002)
    assert 0 < found[2] < 1e-200


def test_normal_scores_keep_the_tail_area_and_keep_rising_where_it_underflows():
    t = np.array([-3.0, 0.0, 2.0])
    assert stats.norm.cdf(normal_scores(t, np.full(3, 7.0))) == pytest.approx(stats.t.cdf(t, 7))
    assert (np.diff(normal_scores(np.linspace(1, 200, 400), np.full(400, 5e3))) > 0).all()


def test_the_largest_of_correlated_scores_matches_its_integral():
    rng, count, rho = np.random.default_rng(0), 40, 0.7
    maximum = Maximum(count)
    maximum.add(
        rho**0.5 * rng.normal(size=20_000) + (1 - rho) ** 0.5 * rng.normal(size=(count, 20_000))
    )
    levels = np.array([1.5, 2.0, 2.8])
    shared, weights = np.polynomial.hermite_e.hermegauss(150)
    inside = stats.norm(rho**0.5 * shared, (1 - rho) ** 0.5).cdf
    exact = (
        1 - (inside(levels[:, None]) - inside(-levels[:, None])) ** count @ weights / weights.sum()
    )
    assert maximum.tail(levels) == pytest.approx(exact, rel=0.06)
    assert exact[2] < 0.5 * sidak(levels, count)[2]
    assert 0 < maximum.tail(np.array([50.0]))[0] < 1e-200
