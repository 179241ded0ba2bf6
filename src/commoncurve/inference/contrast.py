"""Estimates with their covariance. Every table's limits, band and Wald test comes from one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.special import fdtrc, ndtr, stdtr, stdtrit

from commoncurve.inference.quantiles import LEAST_P, square_root, t_critical, t_p_value
from commoncurve.linalg.arrays import Floats

BAND_DRAWS = 10_000
# With fewer degrees of freedom, a clustered coefficient rests on one cluster.
ONE_CLUSTER = 0.9


@dataclass(frozen=True)
class Contrast:
    """An `estimate` (n,), whose errors over their `se` follow a t law on `df` degrees of freedom.

    `covariance` is (n, n) or, where no two entries are used together, only its diagonal. `df` is
    one number, or one for each entry.

    Where the covariance rests on a few units, `shares` (units, n, n) has what each is expected to
    add to it. A combination then has its own degrees of freedom, and `pooled_df` keeps those of a
    band.
    """

    estimate: Floats
    covariance: Floats
    df: Floats | float
    shares: Floats | None = None
    pooled_df: Floats | float | None = None

    @classmethod
    def with_errors(cls, estimate: Floats, errors: Floats, df: Floats | float) -> Self:
        return cls(estimate, errors**2, df)

    @property
    def se(self) -> Floats:
        variances = self.covariance if self.covariance.ndim == 1 else np.diag(self.covariance)
        return np.sqrt(np.maximum(variances, 0))

    @property
    def p_values(self) -> Floats:
        """Two-sided, that each entry is zero."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return t_p_value(self.estimate / self.se, self.df)

    def each(self, rows: Floats) -> "Contrast":
        """The combinations `rows` (r, n) of the estimate, each with its own variance."""
        moments = rows @ self.estimate, np.vecdot(rows @ self.covariance, rows)
        if self.shares is None:
            return Contrast(*moments, self.df)
        parts = np.array([np.vecdot(rows @ share, rows) for share in self.shares])
        # Satterthwaite's. A combination with no variance may have any.
        df = np.fmax(parts.sum(axis=0) ** 2 / np.maximum((parts**2).sum(axis=0), 1e-300), 1.0)
        return Contrast(*moments, np.minimum(df, len(parts) - 1), pooled_df=self.df)

    def reach(self, level: float) -> Floats:
        """From each estimate to its lower and upper limit, (2, n): t(df) * se either way."""
        return np.outer([-1, 1], t_critical(level, self.df) * self.se)

    @np.errstate(over="ignore")  # A ratio's limit may be infinite.
    def columns(
        self, level: float, back: Callable[[Floats], Floats] = np.asarray, band: float | None = None
    ) -> dict[str, Floats]:
        """A table's `estimate`, `se` and limits, and those of a band so many se wide.

        All but `se` are taken `back` to the scale on which they are shown.
        """
        se, both = self.se, back(self.estimate + self.reach(level))
        ends = np.minimum(*both), np.maximum(*both)
        found = {"estimate": back(self.estimate), "se": se, "lower": ends[0], "upper": ends[1]}
        if band is not None:
            if (
                self.pooled_df is not None
            ):  # Each entry's limit leaves the same tail of its own law.
                band = -stdtrit(self.df, stdtr(self.pooled_df, -band))
            reach = np.outer([-1, 1], band * se)
            found["band_lower"], found["band_upper"] = back(self.estimate + reach)
        return found

    def band(self, rows: Floats, level: float, seed: int, span: Floats | None = None) -> float:
        """The multiple of the standard error that holds all the combinations `rows` at once.

        It is the quantile of the largest studentised error of a Gaussian draw, moved to the same
        tail of the t distribution. Errors that lie in the `span` of few columns are drawn there.
        """
        if not np.isfinite(self.covariance).all():
            return np.nan
        covariance, pointwise = self.covariance, float(t_critical(level, self.df))
        if span is not None:
            span = np.linalg.qr(span[:, span.any(axis=0)])[0]
            rows, covariance = rows @ span, span.T @ covariance @ span
        loadings = rows @ square_root(covariance)
        errors = np.linalg.norm(loadings, axis=1)
        if not (varying := errors > 1e-7 * errors.max()).any():
            return pointwise
        loadings = loadings[varying] / errors[varying, None]
        normal = _largest(_draws(seed, len(covariance)), loadings, level)
        return max(float(-stdtrit(self.df, ndtr(-normal))), pointwise)

    def wald(self, known_shape: bool) -> tuple[float, float] | None:
        """Test that all q entries are zero: b'V^-1 b / q and its p-value, or None if V is too thin.

        A V of `known_shape` is known up to one scale, on d degrees of freedom, which makes that
        F(q, d). A robust V, or one from the spread of sites, is uncertain in every entry. Taken as
        Wishart it gives Hotelling's

            statistic * (d - q + 1) / d ~ F(q, d - q + 1),

        where d is the harmonic mean of the entries' degrees of freedom.
        """
        count, degrees = len(self.estimate), 1 / np.mean(1 / np.maximum(self.df, 1e-9))
        left = degrees if known_shape else degrees - count + 1
        scores, correlation = self.estimate / self.se, self.covariance / np.outer(self.se, self.se)
        if left < ONE_CLUSTER or np.linalg.eigvalsh(correlation)[0] < 1e-10:
            return None
        statistic = float(scores @ np.linalg.solve(correlation, scores)) / count
        return statistic, max(float(fdtrc(count, left, statistic * left / degrees)), LEAST_P)


@lru_cache(2)
def _draws(seed: int, size: int) -> Floats:
    return np.random.default_rng(seed).standard_normal((BAND_DRAWS, size))


def _largest(draws: Floats, loadings: Floats, level: float) -> float:
    """That quantile of each draw's largest |loading @ draw|.

    Single precision finds the draws that lie near it, and only those are taken again in double.
    """
    rough = loadings.astype(np.float32)
    each = (rough @ some.T.astype(np.float32) for some in np.split(draws, BAND_DRAWS // 500))
    largest = np.concatenate([np.abs(one, out=one).max(axis=0) for one in each]).astype(float)
    place = int(level * (BAND_DRAWS - 1))
    near = np.argsort(largest)[max(place - 10, 0) : place + 12]
    largest[near] = np.abs(draws[near] @ loadings.T).max(axis=1)
    return float(np.quantile(largest, level))
