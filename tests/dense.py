"""A slow, dense twin of the pooled estimator, and small data sets to run both on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline
from scipy.linalg import block_diag, null_space


def visits(n=600, sites=4, seed=0):
    """A curve, a number and a factor whose effects differ by site, and outcomes of each family."""
    rng = np.random.default_rng(seed)
    site = rng.integers(sites, size=n)
    w, x = rng.uniform(20, 80, n), rng.normal(size=n)
    g = rng.choice(["a", "b", "c"], n)
    eta = np.sin(w / 10) + 0.3 * x * (1 + site % 3) + 0.5 * (g == "b") + 0.1 * (site % 4)
    return pd.DataFrame(
        {
            "site": [f"s{j}" for j in site],
            "w": w,
            "x": x + w / 50,
            "z": rng.normal(5, 2, n),
            "g": g,
            "y": eta + rng.normal(size=n) * w / 60,
            "event": (rng.random(n) < 1 / (1 + np.exp(-eta))).astype(int),
            "count": rng.poisson(np.exp(eta / 2)),
            "weight": rng.uniform(0.5, 3, n),
            "day": rng.integers(40, size=n),
        }
    )


def splines(fit, values, smooth=0, derivative=0):
    """SciPy's cubic B-splines on the fit's knots, with the variable scaled to (0, 1)."""
    spline = fit.estimate.model.smooths[smooth].spline
    knots = np.r_[[0] * 3, spline.breaks, [1] * 3]
    unit = (np.asarray(values) - spline.low) / (spline.high - spline.low)
    return BSpline(knots, np.eye(len(knots) - 4), 3)(unit, derivative)


def roughness(fit, smooth=0):
    """The integral of f''**2 by Simpson's rule, which is exact for it."""
    spline = fit.estimate.model.smooths[smooth].spline
    edges = spline.low + spline.breaks * (spline.high - spline.low)
    total = 0
    for points, weight in ((edges[:-1], 1), ((edges[:-1] + edges[1:]) / 2, 4), (edges[1:], 1)):
        second = splines(fit, points, smooth, 2)
        total = total + second.T @ (second * (weight * np.diff(spline.breaks) / 6)[:, None])
    return total


def by_site(data, columns):
    """One copy of the columns for each site, in the sites' sorted order."""
    return np.hstack(
        [columns * (data.site == s).to_numpy()[:, None] for s in sorted(set(data.site))]
    )


def own_columns(data):
    """The columns of `x + g`, with the intercept first."""
    return np.column_stack([np.ones(len(data)), data.x, data.g == "b", data.g == "c"])


@dataclass
class Dense:
    design: np.ndarray
    penalty: np.ndarray
    centring: np.ndarray
    coefficients: np.ndarray
    inverse: np.ndarray
    residuals: np.ndarray
    leverage: np.ndarray
    scale: float

    @property
    def width(self):
        return self.centring.shape[1]

    def covariance(self, vcov):
        if vcov == "model":
            return self.scale * self.inverse
        meat = self.design.T @ (self.design * (self.residuals**2 / (1 - self.leverage))[:, None])
        return self.inverse @ (meat + self.scale * self.penalty) @ self.inverse

    def contrasts(self, basis):
        return np.pad(basis @ self.centring, ((0, 0), (0, len(self.coefficients) - self.width)))


def dense_fit(fit, data, linear, penalty, centred=True):
    """Penalised least squares of y on the rows x (functions + sites * terms) matrix."""
    basis = splines(fit, data.w)
    centring = null_space(basis.mean(axis=0)[None]) if centred else np.eye(basis.shape[1])
    design = np.hstack([basis @ centring, linear])
    curvature = len(data) * penalty * centring.T @ roughness(fit) @ centring
    matrix = block_diag(curvature, np.zeros((linear.shape[1],) * 2))
    inverse = np.linalg.inv(design.T @ design + matrix)
    coefficients = inverse @ design.T @ data.y.to_numpy()
    residuals = data.y.to_numpy() - design @ coefficients
    leverage = ((design @ inverse) * design).sum(axis=1)
    scale = residuals @ residuals / (len(data) - leverage.sum())
    return Dense(design, matrix, centring, coefficients, inverse, residuals, leverage, scale)


def assert_same_fit(one, other, tolerance=1e-8):
    """Two fits agree in their curves and coefficients, with all errors and limits."""
    close = {"rtol": tolerance, "atol": tolerance}
    for smooth in one.smooths:
        pd.testing.assert_frame_equal(one.curve(smooth=smooth), other.curve(smooth=smooth), **close)
    pd.testing.assert_frame_equal(one.coefficients(), other.coefficients(), **close)


def restricted_likelihood(design, y, penalties, rank):
    """REML's criterion as a function of the log lambdas, where their sum has this `rank`."""

    def criterion(logs):
        penalty = np.tensordot(np.exp(logs), penalties, 1)
        hessian, products = design.T @ design + penalty, design.T @ y
        squares = y @ y - products @ np.linalg.solve(hessian, products)
        prior = np.log(np.linalg.eigvalsh(penalty)[-rank:]).sum()
        degrees = len(y) - design.shape[1] + rank
        return degrees * np.log(squares) + np.linalg.slogdet(hessian)[1] - prior

    return criterion
