import numpy as np
import pytest
from scipy import stats

from commoncurve.wide.scores import excess, normal_scores


@pytest.mark.parametrize("degrees", [20, 100, 5000])
def test_normal_scores_have_the_tail_of_the_exact_t_test(degrees):
    z = np.array([-4.5, -2.0, 0.5, 4.5])
    t = stats.t.isf(stats.norm.sf(z), degrees - 1)
    correlations = t / np.sqrt(t**2 + degrees - 1)
    scores = normal_scores(correlations, np.array(degrees), np.array(4.0))
    np.testing.assert_allclose(2 * scores, z, rtol=0.005)


def test_excess_is_one_at_the_critical_value_and_zero_without_degrees():
    degrees = np.array([1, 5, 250])
    np.testing.assert_allclose(excess(stats.chi2.isf(1e-6, degrees), degrees, 1e-6), 1)
    assert excess(np.zeros(1), np.zeros(1, int), 1e-6) == 0
