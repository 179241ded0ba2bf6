"""Each kernel against the exact n x n solution of kernel ridge regression."""

from math import factorial

import numpy as np
import pytest
from scipy.special import bernoulli, comb

import commoncurve as cc

AT = np.linspace(0.01, 0.99, 50)


def sobolev(order):
    """The integral over u of (s - u)+^(m-1) (t - u)+^(m-1) / (m-1)!^2."""

    def kernel(s, t):
        low, gap = np.minimum(s, t), np.abs(s - t)
        terms = (
            comb(order - 1, j) * gap ** (order - 1 - j) * low ** (order + j) / (order + j)
            for j in range(order)
        )
        return sum(terms) / factorial(order - 1) ** 2

    return kernel


def periodic(s, t):
    coefficients = bernoulli(4) * comb(4, np.arange(5))
    return -np.polyval(coefficients, np.abs(s - t)) / 24


# The arguments of s(), the kernel, how many polynomials go unpenalised, and lambda.
KERNELS = {
    "sobolev 1": ("basis='sobolev', order=1", sobolev(1), 1, 3e-4),
    "sobolev 2": ("basis='sobolev'", sobolev(2), 2, 1e-7),
    "sobolev 3": ("basis='sobolev', order=3", sobolev(3), 3, 1e-10),
    "periodic": ("basis='periodic'", periodic, 1, 1e-7),
    "gaussian": (
        "basis='gaussian', bandwidth=0.1",
        lambda s, t: np.exp(-100 * (s - t) ** 2),
        1,
        1e-4,
    ),
    "polynomial": ("basis='polynomial', degree=5", lambda s, t: (1 + s * t) ** 5, 1, 1e-6),
}


def exact(rows, kernel, free, penalty, linear=()):
    w, n = rows.w.to_numpy(), len(rows)
    fixed = np.column_stack([np.vander(w, free), *(rows[name] for name in linear)])
    system = np.block(
        [
            [kernel(w[:, None], w) + n * penalty * np.eye(n), fixed],
            [fixed.T, np.zeros((fixed.shape[1],) * 2)],
        ]
    )
    solution = np.linalg.solve(system, np.r_[rows.y, np.zeros(fixed.shape[1])])
    return kernel(AT[:, None], w) @ solution[:n] + np.vander(AT, free) @ solution[n : n + free]


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("method", ["pooled", "average"])
def test_matches_the_exact_solution(name, method, no_band):
    arguments, kernel, free, penalty = KERNELS[name]
    data = cc.simulate("bumps", n=2000, sites=4).data
    formula = f"y ~ s(w, {arguments}, penalty={penalty}, range=(0, 1))"
    fit = cc.fit(formula, data, site="site", intercept="common", method=method)
    pieces = [data] if method == "pooled" else [rows for _, rows in data.groupby("site")]
    expected = np.mean([exact(rows, kernel, free, penalty) for rows in pieces], axis=0)
    curve = fit.curve(AT)
    assert (abs(curve.estimate - expected) < 0.05 * curve.se).all()


def test_average_with_linear_terms_weights_sites_by_size():
    data = cc.simulate("boosting", n=1200, sites=3).data[250:]
    formula = "y ~ s(w, basis='sobolev', penalty=1e-7, range=(0, 1)) + x"
    fit = cc.fit(formula, data, site="site", intercept="common", method="average")
    expected = sum(
        len(rows) / len(data) * exact(rows, sobolev(2), 2, 1e-7, ["x"])
        for _, rows in data.groupby("site")
    )
    curve = fit.curve(AT)
    assert (abs(curve.estimate - expected) < 0.05 * curve.se).all()


def test_the_average_of_one_site_is_the_pooled_fit():
    data = cc.simulate("boosting", n=500, sites=1).data
    pooled, average = (cc.fit("y ~ s(w) + x", data, method=m) for m in ("pooled", "average"))
    np.testing.assert_allclose(average.curve(), pooled.curve(), atol=1e-8)
    np.testing.assert_allclose(average.vcov(), pooled.vcov(), atol=1e-10)


def test_splits_follow_a_rows_position_and_not_its_part():
    data = cc.simulate("bumps", n=2000, sites=2).data

    def curve(rows, seed=0):
        return cc.fit("y ~ s(w)", rows, site="site", method="average", splits=4, seed=seed).curve()

    np.testing.assert_allclose(curve([data[:701], data[701:]]), curve(data), atol=1e-8)
    assert not np.allclose(curve(data, seed=1).estimate, curve(data).estimate)


@pytest.mark.parametrize(("splits", "verdict"), [(4, "rule holds"), (512, "too many")])
def test_the_summary_says_when_the_splits_are_too_many(splits, verdict):
    data = cc.simulate("bumps", n=4096, sites=1).data
    assert verdict in cc.fit("y ~ s(w)", data, method="average", splits=splits).notes[0]


def test_a_periodic_curve_repeats():
    data = cc.simulate("bumps", n=500, sites=1).data.assign(w=lambda d: 24 * d.w)
    formula = "y ~ s(w, basis='periodic', range=(0, 24))"
    fit = cc.fit(formula, data)
    later = cc.fit(formula, data.assign(w=data.w + 24 * (data.index % 3)))
    np.testing.assert_allclose(
        fit.curve([0, 5]).estimate, later.curve([24, 29]).estimate, atol=1e-6
    )


def test_the_summary_says_when_a_basis_cannot_follow_the_curve():
    data = cc.simulate("bumps", n=4000, sites=1).data
    assert "residuals still rise and fall" in cc.fit("y ~ s(w, penalty=1e-3)", data).notes[0]
    assert "10 of its 11 functions" in cc.fit("y ~ s(w, basis='polynomial')", data).notes[0]
    assert not cc.fit("y ~ s(w)", data).notes
