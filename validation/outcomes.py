"""Designs whose outcome is a time to an event, a cost, a count of trials or a quantile."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtri

from commoncurve.linalg.arrays import Floats
from validation.designs import Design

SKEWED = stats.gamma(2, scale=np.sqrt(0.5))


@dataclass(frozen=True)
class Outcome(Design):
    """The predictor is that of `Design`.

    Times are Weibull, with a shape that differs by site, and a third are censored. Costs are gamma
    with a shape of 2, counts negative binomial with a theta of 2, and trials beta-binomial. For a
    quantile, the noise is gamma with an SD that triples along w.

    Attributes:
        step: The outcome is rounded to this, or a time is rounded up to it.
        heap: This share of the outcomes has one value, far below all others.
        late_entry: Half of the people come under observation late.
        reversing: The effect of treatment changes its sign halfway through the events.
    """

    quantile: float | None = None
    step: float = 0.0
    heap: float = 0.0
    late_entry: bool = False
    reversing: bool = False

    @property
    def formula(self) -> str:
        survival = "Surv(entry, time, y)" if self.late_entry else "Surv(time, y)"
        response = {"cox": survival, "quasibinomial": "cbind(y, trials - y)"}.get(self.family, "y")
        return response + super().formula.removeprefix("y")

    @property
    def arguments(self) -> dict[str, Any]:
        return super().arguments | {"quantile": self.quantile}

    def draw(self, seed: int) -> pd.DataFrame:
        data = super().draw(seed)
        return data[data["entry"] < data["time"]] if self.late_entry else data

    def site_spread(self, site: pd.Series) -> pd.Series:
        return 0.1 * 20.0 ** (site % 2) if "by site" in self.noise else site * 0 + 1.0

    def cumulative_hazard(self, site: Any, time: Any) -> Floats:
        return time ** (0.7 + 0.4 * (site % 3))

    def outcome(self, data: pd.DataFrame, eta: Floats, uniform: Floats) -> dict[str, Floats]:
        """The outcome's columns, at these quantiles of its law."""
        rng, mean = np.random.default_rng(int(uniform[0] * 2**52)), np.exp(eta)
        if self.family == "cox":
            return self._times(data, eta, uniform, rng) | {"eta": eta}
        if self.family == "gamma":
            return {"y": stats.gamma.ppf(uniform, 2) * mean / 2}
        if self.family == "negative_binomial":
            return {"y": stats.nbinom.ppf(uniform, 2, 2 / (2 + mean))}
        if self.family == "quasibinomial":
            trials, risk = rng.integers(1, 30, len(eta)), expit(eta)
            if self.noise == "equal":  # Trials come in identical pairs, so the dispersion is 2.
                return {"y": 2 * stats.binom.ppf(uniform, trials, risk), "trials": 2 * trials}
            chance = stats.beta.ppf(uniform, 10 * risk, 10 * (1 - risk))
            return {"y": rng.binomial(trials, chance) * 1.0, "trials": trials}
        spread = {
            "equal": 1.0,
            "along w": 0.5 + data["w"],
            "20-fold along w": 0.15 * 20 ** data["w"],
            "20-fold by treatment": 0.1 * 20 ** data["treated"],
            "20-fold by group": 2 - 1.9 * (data.get("g") == "b"),
            "20-fold by site": self.site_spread(data["site"]),
        }[self.noise]
        law = SKEWED.ppf((np.append(uniform, self.quantile) - self.heap).clip(0) / (1 - self.heap))
        y = np.where(uniform < self.heap, -50.0, eta + spread * (law[:-1] - law[-1]))
        return {"y": self.step * np.round(y / self.step) if self.step else y}

    def _times(
        self, data: pd.DataFrame, eta: Floats, uniform: Floats, rng: np.random.Generator
    ) -> dict[str, Floats]:
        hazard = -np.log(uniform) * np.exp(-eta)
        if self.reversing:
            hazard = np.where(hazard < 0.5, hazard, 0.5 + (hazard - 0.5) * np.exp(-data["treated"]))
        time = hazard ** (1 / (0.7 + 0.4 * (data["site"].to_numpy() % 3)))
        end, entry = rng.uniform(0, 4, len(eta)), rng.uniform(-0.5, 0.5, len(eta)).clip(0)
        stop = np.minimum(time, end)
        stop = self.step * np.ceil(stop / self.step) if self.step else stop
        return {"y": (time < end) * 1.0, "time": stop, "entry": entry}


def sparse(data: pd.DataFrame, rng: np.random.Generator) -> tuple[pd.DataFrame, Floats]:
    """300 more columns, of which 4 bear on both w and the outcome."""
    wide = rng.standard_normal((len(data), 300))
    wide[:, :4] += 0.3 * ndtri(data[["w"]].to_numpy())
    return data.join(pd.DataFrame(wide).add_prefix("g")), wide[:, :4].sum(axis=1) / 4


FAMILIES = {
    "cox": Outcome("cox"),
    "gamma": Outcome("gamma", baseline=7.0),
    "negative binomial": Outcome("negative_binomial", baseline=1.0),
    "trials": Outcome("quasibinomial", baseline=-0.5),
    **{f"quantile {q}": Outcome("quantile", quantile=q) for q in (0.1, 0.5, 0.9)},
}
SIZES = {
    "10 of 500": {"sites": 10, "rows": 500, "smooth": "s(w)"},
    "100 of 40": {"sites": 100, "rows": 40},
}
FEATURES = {
    "weights": {"weights": "unrelated"},
    "clusters, two curves": {"cluster_rows": 4, "two_curves": True},
    "300 sparse columns": {"more": sparse, "sites": 4, "rows": 500, "options": {"sparse": "g*"}},
    "model errors": {"noise": "equal", "options": {"vcov": "model"}},
}


def _with(plain: Outcome, changes: dict[str, Any]) -> Outcome:
    """A site's figures rest on few rows if under 10 of them lie beyond its quantile."""
    design = replace(plain, **changes)
    beyond = design.rows * min(design.quantile or 0.5, 1 - (design.quantile or 0.5))
    return replace(design, few="site") if beyond < 10 else design


def _cells() -> Iterator[tuple[str, Outcome]]:
    for family, plain in FAMILIES.items():
        for name, changes in (SIZES | FEATURES).items():
            yield f"{family}, {name}", _with(plain, changes)
        for name, changes in SIZES.items() if plain.quantile else ():
            yield f"{family}, whole numbers, {name}", _with(plain, changes | {"step": 0.5})
    for quantile in ("quantile 0.5", "quantile 0.9"):
        for noise in ("20-fold along w", "20-fold by treatment", "20-fold by site"):
            yield f"{quantile}, {noise}", replace(FAMILIES[quantile], noise=noise)
        yield f"{quantile}, distant heap", replace(FAMILIES[quantile], heap=0.3)
        plain = replace(FAMILIES[quantile], smooth="s(w, k=8, penalty=0)")
        yield f"{quantile}, no penalty, 20-fold", replace(plain, noise="20-fold by treatment")
    cox, shared = FAMILIES["cox"], {"shared": ["x", "treated"]}
    yield "cox, late entry", replace(cox, late_entry=True)
    yield "cox, heavy ties", replace(cox, step=0.2)
    yield "cox, 50 clusters across sites", replace(cox, cluster_rows=40, spanning=True)
    yield "cox, 4 events a site", replace(cox, sites=100, rows=30, baseline=-2.7, few="site")
    yield "cox, matched pairs", replace(cox, sites=600, rows=2, options=shared)
    yield "cox, 30 events", replace(cox, sites=2, rows=1000, baseline=-5.2, few="all")


_CELLS = dict(_cells())
MAIN = {name: cell for name, cell in _CELLS.items() if name.endswith(tuple(SIZES))}
FURTHER = {name: cell for name, cell in _CELLS.items() if name not in MAIN}
CELLS = MAIN | FURTHER
