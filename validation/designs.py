"""Simulated studies whose truth is known, and in which every null hypothesis holds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtr, ndtri

from commoncurve.linalg.arrays import Floats

SLOPE, TREATMENT = 0.5, -0.5
# The share of the variance of each latent normal variable that lies between clusters.
BETWEEN = 0.3


def wave(w: Floats) -> Floats:
    return np.sin(2 * np.pi * w)


def second_curve(v: Floats) -> Floats:
    return np.cos(5 * v) / 2


@dataclass(frozen=True)
class Design:
    """The predictor is `baseline` + curve(w) + x / 2 - treated / 2 + a level for each site.

    x is correlated with w. Each site fits its own slope, and `treated` is shared.

    Attributes:
        noise: For measurements, how the SD varies: "equal", "along w", "along x" or "by site".
            Counts are Poisson if it is "equal", and otherwise negative binomial.
        weights: "unrelated" to all else, or those of a "case-control" sample.
        cluster_rows: Rows in a cluster. Clusters share part of w, x and the noise, through normal
            scores, so the model holds on average over them.
        spanning: Each cluster has rows at every site.
        cluster_level_w: w is constant within a cluster.
        person_time: Each row is followed until its event, or for one unit of time.
        rare_rows: In place of x, this many rows of each site have a level with triple the noise.
        more: It adds columns to the rows, and says what they add to the predictor.
        few: The groups of figures that rest on under about 10 events, rows or clusters: any of
            "site" and "all". They may be conservative.
    """

    family: str = "gaussian"
    sites: int = 5
    rows: int = 400
    noise: str = "along w"
    baseline: float = 0.0
    curve: Callable[[Floats], Floats] = wave
    smooth: str = "s(w, k=20)"
    two_curves: bool = False
    weights: str | None = None
    cluster_rows: int = 0
    spanning: bool = False
    cluster_level_w: bool = False
    person_time: bool = False
    rare_rows: int = 0
    more: Callable[[pd.DataFrame, np.random.Generator], tuple[pd.DataFrame, Floats]] | None = None
    few: str = ""
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def formula(self) -> str:
        terms = [self.smooth, "s(v, k=20)" if self.two_curves else "", "x", "treated"]
        terms.append("offset(log(time))" if self.person_time else "")
        return "y ~ " + " + ".join(filter(None, terms))

    @property
    def arguments(self) -> dict[str, Any]:
        return {
            "site": "site",
            "family": self.family,
            "shared": "treated",
            "weights": "weight" if self.weights else None,
            "cluster": "cluster" if self.cluster_rows else None,
            "threads": 1,
        } | self.options

    def draw(self, seed: int) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        sampled = 0.05 if self.weights == "case-control" else 1.0
        count = round(self.sites * self.rows / sampled)
        site, row = np.divmod(np.arange(count), count // self.sites)
        cluster = np.arange(count) // max(self.cluster_rows, 1)
        if self.spanning:
            cluster = row * self.sites // self.cluster_rows

        def normal(between: float = BETWEEN) -> Floats:
            between *= bool(self.cluster_rows)
            shared, own = rng.standard_normal((2, count))
            return np.sqrt(between) * shared[cluster] + np.sqrt(1 - between) * own

        w = ndtr(normal(1.0 if self.cluster_level_w else BETWEEN))
        x = (row < self.rare_rows) * 1.0 if self.rare_rows else normal() + w - 0.5
        data = pd.DataFrame({"site": site, "cluster": cluster, "w": w, "x": x})
        data["v"], data["treated"] = (w + 2 * rng.random(count)) / 3, (normal() > 0) * 1.0
        eta = self.baseline + self.curve(w) + SLOPE * x + TREATMENT * data["treated"].to_numpy()
        eta += 0.4 * np.cos(site) + self.two_curves * second_curve(data["v"].to_numpy())
        data["weight"] = rng.lognormal(0, 0.6, count)
        if self.more is not None:
            data, shift = self.more(data, rng)
            eta += shift
        data = data.assign(**self.outcome(data, eta, ndtr(normal())))
        if self.weights == "case-control":
            data["weight"] = np.where(data["y"] > 0, 1, 1 / sampled)
            data = data[rng.random(count) * data["weight"] < 1]
        return data

    def site_spread(self, site: pd.Series) -> pd.Series:
        """The factor of the noise's SD that belongs to each site."""
        return 0.5 * 2.0 ** (site % 3) if self.noise == "by site" else site * 0 + 1.0

    def slope_unit(self, site: pd.Series) -> pd.Series:
        """What the SD of each site's slope is proportional to."""
        return self.site_spread(site)

    def outcome(self, data: pd.DataFrame, eta: Floats, uniform: Floats) -> dict[str, Floats]:
        if self.person_time:
            time = -np.log(uniform) * np.exp(-eta)
            return {"y": (time < 1) * 1.0, "time": np.minimum(time, 1)}
        if self.family == "binomial":
            return {"y": (uniform < expit(eta)) * 1.0}
        if self.family == "poisson" and self.noise == "equal":
            return {"y": stats.poisson.ppf(uniform, np.exp(eta))}
        if self.family == "poisson":
            return {"y": stats.nbinom.ppf(uniform, 4, 4 / (4 + np.exp(eta)))}
        spread = {
            "equal": 1.0,
            "along w": 0.5 + data["w"],
            "along x": 0.5 + data["x"].abs() / 2,
            "by site": self.site_spread(data["site"]),
        }[self.noise]
        return {"y": eta + spread * (1 + 2 * data["x"] * bool(self.rare_rows)) * ndtri(uniform)}
