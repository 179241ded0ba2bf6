"""The calibration of surfaces: their intervals, their band, and the test that they are additive."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

import commoncurve as cc
from commoncurve.linalg.arrays import Floats
from validation.calibration import LEVEL, Figure, jackknife, misses
from validation.designs import Design, wave
from validation.outcomes import FAMILIES
from validation.tables import markdown

# From the 2nd to the 98th percentile of each variable.
SHARES, REFERENCE = np.array([0.02, 0.2, 0.4, 0.6, 0.8, 0.98]), 0.5


def additive(w: Floats, u: Floats) -> Floats:
    return 0.6 * np.cos(4 * u) + 0 * w


def twisted(w: Floats, u: Floats) -> Floats:
    return additive(w, u) + np.sin(3 * w + 1) * (2 * u - 1)


def peaked(w: Floats, u: Floats) -> Floats:
    return 1.2 * np.exp(-((w - 0.4) ** 2 + (u - 0.6) ** 2) / 0.08)


@dataclass(frozen=True)
class Surface:
    """The `design`, whose predictor gains `more`(w, u) for a uniform u.

    The fit sees u itself, or with `skewed` a lognormal variable of the same ranks. With `tied`, u
    is correlated with w.
    """

    design: Design
    more: Callable[[Floats, Floats], Floats] = twisted
    skewed: bool = False
    tied: bool = False

    def run(self, seed: int) -> dict[str, object]:
        def more(data: pd.DataFrame, rng: np.random.Generator) -> tuple[pd.DataFrame, Floats]:
            w, u = data["w"].to_numpy(), rng.random(len(data))
            u = np.where(self.tied & (rng.random(len(w)) < 0.5), (w + u / 3) * 0.75, u)
            return data.assign(b=self._seen(u)), self.more(w, u)

        data = (design := replace(self.design, smooth="te(w, b)", more=more)).draw(seed)
        with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
            fit = cc.fit(design.formula, data, seed=seed, **design.arguments)
            at, middle = {"w": SHARES, "b": self._seen(SHARES)}, {"w": 0.5, "b": self._seen(0.5)}
            table = fit.surface(at, reference=middle, scale="link")
        w, u = (np.append(axis, REFERENCE) for axis in np.meshgrid(SHARES, SHARES, indexing="ij"))
        truth = (whole := wave(w) + self.more(w, u))[:-1] - whole[-1]
        return {
            "surface": misses(table, truth),
            "hits": ((table["lower"] < truth) & (truth < table["upper"])).tolist(),
            "band": ((table["band_lower"] < truth) & (truth < table["band_upper"])).all(),
            "p": fit.test_surface().p_value,
        }

    def _seen(self, u: Floats | float) -> Floats:
        return np.exp(0.6 * ndtri(u)) if self.skewed else np.asarray(u)


_PLAIN = Design(sites=4, rows=500)
_EVERY = {
    "gaussian": _PLAIN,
    "binomial": Design("binomial", sites=4, rows=1000, baseline=-0.3),
    "poisson": Design("poisson", sites=4, rows=500, baseline=0.7),
    **FAMILIES,
}
CELLS = {
    **{f"surface, {name}": Surface(design) for name, design in _EVERY.items()},
    **{f"surface, {name}, additive": Surface(design, additive) for name, design in _EVERY.items()},
    "surface, a peak": Surface(_PLAIN, peaked),
    "surface, skewed": Surface(_PLAIN, skewed=True),
    "surface, correlated, additive": Surface(_PLAIN, additive, tied=True),
    "surface, small sites": Surface(replace(_PLAIN, sites=40, rows=50)),
    "surface, weights and clusters, additive": Surface(
        replace(_PLAIN, weights="unrelated", cluster_rows=4), additive
    ),
}


def figures(cell: Surface, runs: list[dict]) -> dict[str, Figure]:
    count, _, square, se, covered = np.array([run["surface"] for run in runs]).T
    ratio = jackknife(lambda m: m[2] / np.sqrt(m[1] * m[0]), np.array([count, square, se]))
    share = jackknife(lambda m: m[0] / m[1], np.array([covered, count]))
    worst = np.mean([run["hits"] for run in runs], axis=0).min()
    found = {
        "se/RMSE": Figure("se/RMSE", *ratio, len(runs)),
        "covers": Figure("covers on average", *share, len(runs)),
        "worst point": Figure("worst point", worst, np.sqrt(0.85 * 0.15 / len(runs)), len(runs)),
        "band covers": Figure("band covers", np.mean([run["band"] for run in runs]), 0, len(runs)),
    }
    if cell.more is additive:
        found["test rejects"] = Figure("rejects", _rejects(runs), 0.0, len(runs))
    return found


def table(results: dict[str, list[dict]]) -> tuple[str, list[str]]:
    """A Markdown table, with what is not calibrated in bold, and a list of those figures."""
    found, rows = {name: figures(CELLS[name], runs) for name, runs in results.items()}, []
    for name, each in found.items():
        texts = [f"{f.value:.2f}" if "/" in k else f"{100 * f.value:.1f}" for k, f in each.items()]
        pairs = zip(texts, each.values(), strict=True)
        power = [f"({100 * _rejects(results[name]):.0f})"] * ("test rejects" not in each)
        rows.append([name, *(t if f.calibrated else f"**{t}**" for t, f in pairs), *power])
    header = ["Design", "se", "Covers", "Worst point", "Band", "Test rejects"]
    missed = [f"{n}: {k}" for n in found for k, figure in found[n].items() if not figure.calibrated]
    return markdown(header, rows), missed


def _rejects(runs: list[dict]) -> float:
    return float(np.mean([run["p"] < LEVEL for run in runs]))
