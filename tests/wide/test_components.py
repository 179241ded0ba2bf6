import numpy as np
import pytest

from commoncurve.wide.components import leading_components


def components(x, most=50, admitted=None):
    def blocks():
        return ((slice(k, k + 64), x[k : k + 64]) for k in range(0, len(x), 64))

    def admit(block):
        return np.ones(len(block), bool) if admitted is None else admitted(block)

    return leading_components(blocks, admit, x.mean(axis=1), x.std(axis=1), most, seed=0)


def factors(count, seed=0):
    rng = np.random.default_rng(seed)
    shared = rng.standard_normal((600, count)) @ rng.standard_normal((count, 300))
    return 5 + (shared + rng.standard_normal((600, 300))) * rng.lognormal(size=(600, 1))


@pytest.mark.parametrize("count", [1, 3, 9])
def test_components_span_the_leading_singular_vectors(count):
    x = factors(count)
    standard = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    found, (_, values, vectors) = components(x), np.linalg.svd(standard, full_matrices=False)
    assert len(found.values) == count
    np.testing.assert_allclose(found.loadings @ standard, found.values, atol=1e-10)
    cosines = np.linalg.svd(vectors[:count] @ np.linalg.qr(found.values.T).Q, compute_uv=False)
    assert cosines.min() > 0.9999
    assert found.share == pytest.approx(values[0] ** 2 / x.size, rel=0.02)


def test_noise_has_no_components():
    found = components(factors(0))
    assert (found.values.shape, found.share) == ((0, 300), 0)


def test_the_limit_holds_and_columns_left_out_have_no_loading():
    x = factors(3)
    found = components(x, most=2, admitted=lambda block: block[:, 0] > 4)
    assert len(found.values) == 2
    np.testing.assert_array_equal(found.loadings.any(axis=0), x[:, 0] > 4)
