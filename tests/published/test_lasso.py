import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, lars_path

from commoncurve.errors import CommonCurveError
from commoncurve.published.lasso import _fit, _targets, cross_validated_lasso
from commoncurve.published.lasso_path import Columns


def lasso(columns, responses, penalties, *, profile=None):
    """The last step of `cross_validated_lasso`, at given penalties."""
    design = Columns.prepare(columns)
    targets = _targets(design, responses, profile)
    return _fit(design, targets, penalties / np.array([target.scale for target in targets]))


def optimality_gap(columns, responses, coefficients, penalties, *, profile=None):
    """Return each response's worst breach of the optimality conditions, as a share of its penalty.

    At the optimum, a column's mean product with the residuals equals the penalty times the sign of
    its coefficient, or is at most the penalty in size where the coefficient is zero. With a penalty
    of zero, the breach is returned as it is.
    """
    residuals = responses - coefficients @ columns
    if profile is not None:
        residuals[0] -= profile @ (residuals[0] @ profile)
    slopes = residuals @ columns.T / columns.shape[1]
    bounds = np.reshape(penalties, (-1, 1))
    gaps = np.where(
        coefficients == 0, np.abs(slopes) - bounds, np.abs(slopes - bounds * np.sign(coefficients))
    )
    return (gaps / np.where(bounds > 0, bounds, 1.0)).max(axis=1, initial=0.0)


def correlated(n, p, seed=0):
    """Equally correlated columns, three responses, folds and a profile."""
    rng = np.random.default_rng(seed)
    common = rng.standard_normal(n)
    columns = (rng.standard_normal((p, n)) + common) / np.sqrt(2)
    responses = rng.normal(0, 2, (3, 5)) @ columns[:5] + rng.standard_normal((3, n))
    profile = np.linalg.qr(np.vander(np.tanh(common), 4)).Q
    return columns, responses, rng.permutation(n) % 5, profile


def genotypes(n, p, seed=0):
    """Linked counts of 0 to 2, standardised: many are duplicates, mirror images or constant."""
    rng = np.random.default_rng(seed)
    counts = np.empty((p, n))
    for j in range(p):
        fresh = rng.binomial(2, rng.choice([0.0, 0.02, 0.3, 0.5]), n)
        linked = np.where(rng.random(n) < 1 / n, fresh, counts[j - 1]) if j % 8 else fresh
        counts[j] = 2 - linked if rng.random() < 0.2 else linked
    columns = standardised(rng.permutation(counts))
    responses = rng.normal(0, 1, (3, min(p, 8))) @ columns[:8] + rng.standard_normal((3, n))
    return columns, responses, rng.permutation(n) % 5, np.linalg.qr(rng.random((n, 2))).Q


def standardised(counts):
    spread = counts.std(axis=1, keepdims=True)
    return (counts - counts.mean(axis=1, keepdims=True)) / np.where(spread > 1e-9, spread, np.inf)


def explicit(columns, responses, profile):
    """Each response's X and y, with the projection carried out."""
    rest = np.eye(len(profile)) - profile @ profile.T
    return [(rest @ columns.T, rest @ responses[0]), *((columns.T, y) for y in responses[1:])]


def assert_stable(columns, responses, folds, profile):
    rng = np.random.default_rng(1)
    fit = cross_validated_lasso(columns, responses, folds, profile=profile)
    nudged = [a * (1 + 1e-15 * rng.standard_normal(a.shape)) for a in (columns, responses)]
    again = cross_validated_lasso(*nudged, folds, profile=profile)
    np.testing.assert_allclose(again.coefficients, fit.coefficients, rtol=0, atol=1e-9)
    np.testing.assert_allclose(again.validation_errors, fit.validation_errors, rtol=1e-9)
    gaps = optimality_gap(columns, responses, fit.coefficients, fit.penalties, profile=profile)
    assert gaps.max() < 1e-9
    assert fit.coefficients.any()


@pytest.mark.parametrize(("n", "p"), [(80, 600), (200, 30)])
@pytest.mark.parametrize("penalty", [0.5, 0.03])
def test_a_fixed_penalty_matches_scikit_learn(n, p, penalty):
    columns, responses, _, profile = correlated(n, p)
    ours = lasso(columns, responses, penalty, profile=profile)
    for row, (x, y) in zip(ours, explicit(columns, responses, profile), strict=True):
        peer = Lasso(penalty, fit_intercept=False, tol=1e-13, max_iter=200_000).fit(x, y)
        np.testing.assert_allclose(row, peer.coef_, atol=1e-8)


@pytest.mark.parametrize(("n", "p", "ratio"), [(43, 300, 1e-2), (103, 20, 1e-4)])
def test_path_validation_curve_and_choice_match_scikit_learn(n, p, ratio):
    columns, responses, folds, profile = correlated(n, p)
    responses = responses[:2]
    fit = cross_validated_lasso(columns, responses, folds, profile=profile, early_stop=False)
    for k, (x, y) in enumerate(explicit(columns, responses, profile)):
        path = np.abs(y @ x).max() / n * np.geomspace(1, ratio, 100)
        curve = np.zeros(100)
        for fold in range(5):
            out = folds == fold
            # The exact path, which is linear between its knots.
            knots, _, exact = lars_path(x[~out], y[~out], method="lasso")
            slopes = np.array([np.interp(-path, -knots, row) for row in exact])
            curve += np.square(y[out, None] - x[out] @ slopes).sum(axis=0) / n
        np.testing.assert_allclose(fit.path[k], path, rtol=1e-12)
        np.testing.assert_allclose(fit.validation_errors[k], curve, rtol=1e-6)
        assert fit.penalties[k] == pytest.approx(path[curve.argmin()])
    refit = lasso(columns, responses, fit.penalties, profile=profile)
    np.testing.assert_allclose(fit.coefficients, refit, atol=1e-12)


@settings(max_examples=150)
@given(
    st.sampled_from([correlated, genotypes]),
    st.integers(6, 60),
    st.integers(5, 300),
    st.integers(0, 10**6),
    st.floats(-4, 1),
)
def test_the_optimality_conditions_hold_for_any_shape(design, n, p, seed, exponent):
    columns, responses, _, profile = design(n, p, seed)
    penalty = 10**exponent
    ours = lasso(columns, responses, penalty, profile=profile)
    for row, (x, y) in zip(ours, explicit(columns, responses, profile), strict=True):
        slopes = (y - x @ row) @ x / n
        assert np.abs(slopes).max() <= penalty + 1e-10
        np.testing.assert_allclose(slopes[row != 0], penalty * np.sign(row[row != 0]), atol=1e-10)


def test_hundreds_of_columns_in_use_are_still_optimal():
    columns, responses, _, profile = correlated(500, 700)
    ours = lasso(columns, responses, 0.003, profile=profile)
    assert np.count_nonzero(ours, axis=1).min() > 300
    assert optimality_gap(columns, responses, ours, 0.003, profile=profile).max() < 1e-9


@pytest.mark.parametrize("distance", [1e-4, 1e-6, 1e-8, 1e-10])
def test_nearly_equal_columns_converge(distance):
    columns, responses, folds, _ = correlated(60, 40)
    columns[20:] = columns[:20] + distance * columns[20:]
    fit = cross_validated_lasso(columns, responses, folds, early_stop=False)
    assert optimality_gap(columns, responses, fit.coefficients, fit.penalties).max() < 1e-8


def test_the_gap_exposes_a_wrong_coefficient_and_a_missing_column():
    columns, responses, _, _ = correlated(60, 100)
    ours = lasso(columns, responses, 0.2)
    ours[0] *= 1.01
    ours[1] = 0
    gaps = optimality_gap(columns, responses, ours, 0.2)
    assert gaps[0] > 0.01
    assert gaps[1] == pytest.approx(np.abs(columns @ responses[1]).max() / 60 / 0.2 - 1)
    assert gaps[2] < 1e-10


@pytest.mark.parametrize("factor", [1e-100, -3.7, 1e100])
def test_scaling_the_response_scales_the_fit(factor):
    columns, responses, folds, profile = correlated(80, 300)
    fit = cross_validated_lasso(columns, responses, folds, profile=profile)
    scaled = cross_validated_lasso(columns, factor * responses, folds, profile=profile)
    np.testing.assert_allclose(scaled.coefficients / factor, fit.coefficients, atol=1e-11)
    np.testing.assert_allclose(scaled.penalties / abs(factor), fit.penalties)


def test_a_second_call_gives_the_same_bits_and_inputs_are_untouched():
    inputs = correlated(80, 300)
    first, second = (cross_validated_lasso(*inputs[:3], profile=inputs[3]) for _ in range(2))
    np.testing.assert_array_equal(first.coefficients, second.coefficients)
    for used, fresh in zip(inputs, correlated(80, 300), strict=True):
        np.testing.assert_array_equal(used, fresh)
        assert used.flags.writeable


@pytest.mark.parametrize("seed", range(5))
def test_the_first_of_duplicate_columns_takes_the_coefficient(seed):
    columns, responses, folds, profile = correlated(70, 201, seed)
    alone = cross_validated_lasso(columns, responses, folds, profile=profile)
    tripled = np.vstack([columns, -columns[::-1], columns * (1 + 1e-15)])
    fit = cross_validated_lasso(tripled, responses, folds, profile=profile)
    np.testing.assert_allclose(fit.coefficients[:, :201], alone.coefficients, atol=1e-10)
    assert not fit.coefficients[:, 201:].any()


@pytest.mark.parametrize("n", [20, 50, 150])
@pytest.mark.parametrize("seed", range(4))
def test_rounding_of_the_inputs_does_not_move_a_fit_to_genotypes(n, seed):
    assert_stable(*genotypes(n, 800, seed))


def test_real_genotypes_give_an_optimal_and_stable_fit(shared):
    import pandas as pd

    mice = pd.read_csv(shared / "mice.csv.gz", nrows=240).filter(like="snp_")
    columns = standardised(mice.to_numpy(float).T)
    rng = np.random.default_rng(0)
    responses = rng.normal(0, 0.5, (3, 11)) @ columns[::1000] + rng.standard_normal((3, 240))
    assert_stable(columns, responses, np.arange(240) % 5, np.linalg.qr(rng.random((240, 4))).Q)


def test_a_response_with_nothing_to_explain_gets_no_columns():
    columns, responses, folds, profile = correlated(50, 100)
    responses[0], responses[1] = profile @ [1.0, 2.0, 3.0, 4.0], 0.0
    fit = cross_validated_lasso(columns, responses, folds, profile=profile)
    assert fit.coefficients.any(axis=1).tolist() == [False, False, True]
    assert fit.penalties[:2].tolist() == [0, 0]
    gaps = optimality_gap(columns, responses, fit.coefficients, fit.penalties, profile=profile)
    assert gaps.max() < 1e-9


@pytest.mark.parametrize("p", [0, 1, 7])
def test_columns_of_zeros_or_none_give_zeros(p):
    _, responses, folds, profile = correlated(30, 5)
    fit = cross_validated_lasso(np.zeros((p, 30)), responses, folds, profile=profile)
    np.testing.assert_array_equal(fit.coefficients, np.zeros((3, p)))


def test_one_column_is_soft_thresholded():
    column = np.array([[1.0, -1.0, 1.0, -1.0]])
    ours = lasso(column, np.array([[3.0], [-3.0], [0.5]]) * column, 1.0)
    np.testing.assert_allclose(ours, [[2], [-2], [0]])


def test_bad_arguments_are_named():
    columns, responses, folds, profile = correlated(30, 10)
    with pytest.raises(CommonCurveError, match="folds"):
        cross_validated_lasso(columns, responses, 0 * folds)
    with pytest.raises(CommonCurveError, match="responses"):
        cross_validated_lasso(columns, responses[:, 1:], folds)
    with pytest.raises(CommonCurveError, match="profile"):
        cross_validated_lasso(columns, responses, folds, profile=profile[1:])
    with pytest.raises(CommonCurveError, match="responses"):
        cross_validated_lasso(columns, responses * np.inf, folds)
    with pytest.raises(CommonCurveError, match="columns"):
        cross_validated_lasso(columns * np.nan, responses, folds)
