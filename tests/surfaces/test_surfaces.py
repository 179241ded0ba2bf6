"""`te(a, b)` against a dense twin, in every family and on every carrier."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline
from scipy.linalg import block_diag, null_space
from scipy.optimize import minimize

import commoncurve as cc
from dense import by_site, restricted_likelihood, visits

AT, REFERENCE = {"w": [30.0, 50.0, 70.0], "z": [3.0, 6.5]}, {"w": 45.0, "z": 5.0}


@pytest.fixture(scope="module")
def data():
    table = visits(900, 3, seed=1)
    rng, eta = np.random.default_rng(2), np.sin(table.w / 12) * np.tanh(table.z - 5) + 0.3 * table.x
    trials = rng.integers(1, 9, len(table))
    return table.assign(
        y=eta + rng.normal(0, 0.5, len(table)),
        event=1 * (rng.logistic(size=len(table)) < 2 * eta),
        count=rng.poisson(np.exp(1 + eta) * rng.gamma(5, 0.2, len(table))),
        cost=np.exp(eta) * rng.gamma(4, 0.25, len(table)),
        time=rng.exponential(np.exp(-eta)),
        seen=1 * (rng.random(len(table)) < 0.8),
        hits=(hits := rng.binomial(trials, 1 / (1 + np.exp(-eta)))),
        misses=trials - hits,
    )


class Twin:
    """The products of SciPy's B-splines on the fit's knots, with penalties by quadrature."""

    def __init__(self, fit, data):
        self.splines = fit.estimate.model.joints[0].splines
        natural = np.kron(*(null_space(self.margin(s, [0, 1], 2)) for s in self.splines))
        self.centring = natural @ null_space(self.columns(data.w, data.z).mean(0)[None] @ natural)
        own = by_site(data, np.column_stack([np.ones(len(data)), data.x]))
        self.design = np.hstack([self.columns(data.w, data.z) @ self.centring, own])
        (bend_w, size_w), (bend_z, size_z) = map(self.integrals, self.splines)
        self.penalties = [
            block_diag(self.centring.T @ each @ self.centring, np.zeros((own.shape[1],) * 2))
            for each in (np.kron(bend_w, size_z), np.kron(size_w, bend_z))
        ]

    @staticmethod
    def margin(spline, unit, derivative=0):
        knots = np.r_[[0] * 3, spline.breaks, [1] * 3]
        return BSpline(knots, np.eye(len(knots) - 4), 3)(unit, derivative)

    def columns(self, w, z):
        pairs = zip(self.splines, (w, z), strict=True)
        each = [self.margin(s, (np.asarray(v) - s.low) / (s.high - s.low)) for s, v in pairs]
        return np.einsum("ni,nj->nij", *each).reshape(len(w), -1)

    def integrals(self, spline):
        """Of f''**2 over (0, 1), and the mean over the intervals of each one's mean of f**2."""
        (nodes, weights), widths = np.polynomial.legendre.leggauss(4), np.diff(spline.breaks)
        points = (spline.breaks[:-1, None] + widths[:, None] * (nodes + 1) / 2).ravel()
        values, bends = self.margin(spline, points), self.margin(spline, points, 2)
        masses = (
            np.outer(widths, weights / 2).ravel(),
            np.tile(weights / 2, len(widths)) / len(widths),
        )
        return bends.T * masses[0] @ bends, values.T * masses[1] @ values


@pytest.mark.parametrize("vcov", ["robust", "model"])
@pytest.mark.parametrize("first", ["", "s(weight, k=4, penalty=0) + "])
def test_with_fixed_penalties_a_surface_is_its_dense_twin(data, vcov, first):
    formula = f"y ~ {first}te(w, z, k=(7, 5), penalty=(1e-6, 3e-5)) + x"
    fit, y = cc.fit(formula, data, site="site", vcov=vcov), data.y.to_numpy()
    twin, cubic = Twin(fit, data), np.vander(data.weight, 4)[:, : 3 * bool(first)]
    design = np.hstack([twin.design, cubic])
    penalty = np.pad(len(y) * np.tensordot([1e-6, 3e-5], twin.penalties, 1), (0, cubic.shape[1]))
    inverse = np.linalg.inv(design.T @ design + penalty)
    residuals, leverage = (
        y - design @ (theta := inverse @ design.T @ y),
        np.vecdot(design @ inverse, design),
    )
    scale = residuals @ residuals / (len(y) - leverage.sum())
    variances = residuals**2 / (1 - leverage) if vcov == "robust" else scale
    covariance = inverse @ (design.T * variances @ design + scale * penalty) @ inverse
    for reference in (None, REFERENCE):
        table = fit.surface(AT, reference=reference)
        rows = twin.columns(table.w, table.z) - (twin.columns([45.0], [5.0]) if reference else 0)
        rows = np.pad(rows @ twin.centring, ((0, 0), (0, len(theta) - 34)))
        np.testing.assert_allclose(table.estimate, rows @ theta, rtol=1e-8, atol=1e-10)
        np.testing.assert_allclose(table.se**2, np.vecdot(rows @ covariance, rows), rtol=1e-8)
    np.testing.assert_allclose(fit.predict(data), y - residuals, rtol=1e-8, atol=1e-10)


def test_reml_finds_the_minimum_that_a_general_optimiser_finds(data):
    fit = cc.fit("y ~ te(w, z, k=6) + x", data, site="site")
    twin = Twin(fit, data)
    criterion = restricted_likelihood(twin.design, data.y.to_numpy(), twin.penalties, 32)
    found = np.log(len(data) * np.array(fit.estimate.joints[0].penalties))
    best = min(
        (minimize(criterion, start, method="Nelder-Mead") for start in ([-8, -8], [0, 0], [2, -9])),
        key=lambda result: result.fun,
    )
    assert criterion(found) < best.fun + 1e-6
    np.testing.assert_allclose(found, best.x, atol=0.01)


def test_the_units_and_the_order_of_the_variables_do_not_matter(data):
    fit = cc.fit("y ~ te(w, z) + x", data, site="site")
    other = cc.fit("y ~ te(z, w) + x", moved := data.assign(w=data.w * 1e4 + 7), site="site")
    both = fit.predict(data, interval=True), other.predict(moved, interval=True)
    pd.testing.assert_frame_equal(*both, atol=1e-6)
    assert other.test_surface().statistic == pytest.approx(fit.test_surface().statistic, rel=1e-5)


@pytest.mark.parametrize(
    "response, options, size",
    [
        ("y", {"intercept": "random", "random": "x"}, 1),
        ("y", {"intercept": "common", "weights": "weight", "cluster": "day"}, 1),
        ("y", {"family": "quantile", "quantile": 0.7}, 1),
        ("event", {"family": "binomial"}, 2),
        ("count", {"family": "poisson"}, 1),
        ("count", {"family": "negative_binomial"}, 1),
        ("cost", {"family": "gamma"}, 1),
        ("cbind(hits, misses)", {}, 1),
        ("Surv(time, seen)", {}, 1),
    ],
)
def test_every_family_finds_the_surface_and_saves_it(data, response, options, size, tmp_path):
    fit = cc.fit(f"{response} ~ te(w, z) + x", data, site="site", **options)
    table = fit.surface(AT, reference=REFERENCE, scale="link")
    truth = size * np.sin(table.w / 12) * np.tanh(table.z - 5)
    assert ((table.band_lower < truth) & (truth < table.band_upper)).all()
    assert table.se.max() < 0.35 * size and fit.test_surface().p_value < 1e-4
    fit.save(tmp_path / "fit.json")
    loaded = cc.load(tmp_path / "fit.json").surface(AT, reference=REFERENCE, scale="link")
    pd.testing.assert_frame_equal(loaded, table)
    times = {"times": [1.0]} if "Surv" in response else {}
    assert (fit.margins(data, {"w": [30, 60]}, **times).se > 0).all()


def test_a_contrast_is_a_ratio_where_the_family_has_one(data):
    fit = cc.fit("Surv(time, seen) ~ te(w, z)", data)
    ratios, logs = (fit.surface(AT, reference=REFERENCE, scale=scale) for scale in (None, "link"))
    np.testing.assert_allclose(np.log(ratios.upper), logs.upper)
    assert ratios.se.equals(logs.se) and fit.test_proportional().table.df.tolist() == [3]


def test_a_margin_grows_only_where_the_surface_needs_it():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(size=(2, 6000))
    data = pd.DataFrame({"a": a, "b": b, "y": np.sin(25 * a) * (1 + b) + rng.normal(size=6000)})
    fit = cc.fit("y ~ te(a, b)", data)
    assert fit.estimate.joints[0].functions == [22, 8]
    assert np.std(fit.predict(data) - np.sin(25 * a) * (1 + b)) < 0.12


def test_a_periodic_margin_joins_its_ends(data):
    formula = "y ~ te(day, z, basis=('periodic', None), range=((0, 40), None))"
    table = cc.fit(formula, data).surface({"day": [0, 40, 43, 3], "z": [4]})
    np.testing.assert_allclose(table.estimate[[0, 2]], table.estimate[[1, 3]], atol=1e-10)


def test_rows_near_shows_where_the_data_are(data):
    table = cc.fit("y ~ te(w, v)", data.assign(v=data.w + data.z)).surface(
        {"w": [25], "v": [30, 80]}
    )
    assert table.rows_near[0] > 10 and table.rows_near[1] < 0.01


def test_values_outside_the_ranges_are_warned_of(data):
    fit = cc.fit("y ~ te(w, z)", data)
    for ask in (lambda: fit.surface({"z": [99]}), lambda: fit.predict(data.assign(z=99))):
        with pytest.warns(cc.CommonCurveWarning, match="of 'z' lie outside"):
            ask()


@pytest.mark.parametrize(
    "ask, words",
    [
        (lambda fit: fit.surface([1, 2]), "must map variables"),
        (lambda fit: fit.surface({"W": [30]}), "Did you mean 'w'"),
        (lambda fit: fit.surface({"w": []}), "needs numbers"),
        (lambda fit: fit.surface(reference={"w": 30}), "one value of each"),
        (lambda fit: fit.surface({"w": range(2000), "z": range(2000)}), "limit"),
        (lambda fit: fit.surface(scale="ratio"), "log or logit"),
        (lambda fit: fit.surface(smooth="x"), "Set smooth="),
        (lambda fit: fit.test_surface("linear"), "'additive' or 'flat'"),
        (lambda fit: fit.curve(), r"surface\(\) gives"),
    ],
)
def test_a_wrong_question_is_told_why(data, ask, words):
    with pytest.raises(cc.CommonCurveError, match=words):
        ask(cc.fit("y ~ te(w, z, k=5)", data))


def test_what_cannot_guard_a_surface_refuses_it(data, tmp_path):
    for options in ({"sparse": ["x", "count"]}, {"method": "average"}):
        with pytest.raises(cc.CommonCurveError, match=r"te\(w, z\) needs"):
            cc.fit("y ~ te(w, z)", data, **options)
    with pytest.raises(cc.CommonCurveError, match="private study cannot have te"):
        cc.study.init(tmp_path, "y ~ te(w, z)", sites="a", codebook=cc.study.draft_codebook(data))
