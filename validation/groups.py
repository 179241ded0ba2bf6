"""The calibration of curves by group, of varying coefficients, and of survival probabilities."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import commoncurve as cc
from commoncurve.linalg.arrays import Floats
from validation import network
from validation.calibration import (
    LEVEL,
    POINTS,
    REFERENCE,
    Figure,
    along,
    curve_figures,
    miss_figures,
    misses,
)
from validation.designs import SLOPE, Design, wave
from validation.outcomes import FAMILIES, Outcome
from validation.tables import markdown

TIMES = np.array([0.1, 0.5, 1.5])
EFFECT = 0.3


@dataclass(frozen=True)
class Groups:
    """The `design`, where the `share` of rows in group b has the curve wave(w) + 0.3 + `gap`(w).

    With `number`, 0.5 + `gap`(w) is the coefficient of x instead. With `apart`, group b's share is
    3 w**2 times as large. With `own`, each site has its own effect of the group.
    """

    design: Design
    share: float = 0.1
    gap: Callable[[Floats], Floats] = np.zeros_like
    number: bool = False
    study: bool = False
    apart: bool = False
    own: bool = False

    def run(self, seed: int) -> dict[str, object]:
        (fit, data), level = self._fit(seed), SLOPE if self.number else EFFECT
        truth, mean = self.gap(POINTS) + level, self.gap(data["w"].to_numpy()).mean() + level
        effect = fit.coefficients().set_index("term").loc[["x" if self.number else "g[T.b]"]]
        asked = {"by": "x"} if self.number else {"by": "b", "against": "a"}
        table = fit.curve(POINTS, smooth="w", scale="link", **asked)
        found = {
            "difference": along(table, truth),
            "effect": misses(effect, np.full(len(effect), mean)),
            "band": ((table["band_lower"] < truth) & (truth < table["band_upper"])).all(),
        }
        if not self.number:
            small = fit.curve(POINTS, reference=REFERENCE, scale="link", by="b")
            whole = wave(at := np.append(POINTS, REFERENCE)) + self.gap(at)
            found["small group"] = along(small, whole[:-1] - whole[-1])
        test = fit.test_curve("flat", "w", by="x") if self.number else fit.test_curve("equal")
        return found | {"equal" if self.gap is np.zeros_like else "power": test.p_value}

    def _fit(self, seed: int) -> tuple[cc.Fit, pd.DataFrame]:
        def more(data: pd.DataFrame, rng: np.random.Generator) -> tuple[pd.DataFrame, Floats]:
            w = data["w"].to_numpy()
            small = rng.random(len(data)) < self.share * (3 * w**2 if self.apart else 1)
            gap = self.gap(w)
            shift = gap * data["x"].to_numpy() if self.number else small * (EFFECT + gap)
            return data.assign(g=np.where(small, "b", "a")), shift

        design = replace(self.design, more=more, smooth="s(w, by=g, k=15)")
        data, options = design.draw(seed), design.arguments | {"seed": seed, "shared": "*"}
        formula = design.formula
        if self.number:
            formula = formula.replace("s(w, by=g, k=15)", "s(w, k=15) + s(w, by=x, k=15)")
        if self.own:
            formula, options["shared"] = f"{formula} + g", ["x", "treated"]
        if not self.study:
            return cc.fit(formula, data, **options), data
        del options["site"], options["threads"]
        sites = {str(j): rows for j, rows in data.groupby("site")}
        return network.run(formula, sites, cc.study.draft_codebook(data), True, **options)[
            "model"
        ], data


@dataclass(frozen=True)
class Survival:
    """The probabilities of one row at each of five sites, and their means under treatment."""

    design: Outcome

    def run(self, seed: int) -> dict[str, object]:
        data = self.design.draw(seed)
        fit = cc.fit(self.design.formula, data, **self.design.arguments | {"shared": "*"})
        rows = data.groupby("site").head(1).head(5)

        def truth(rows: pd.DataFrame, treated: float | pd.Series) -> Floats:
            risks = np.exp(rows["eta"] - (treated - rows["treated"]) / 2).to_numpy()
            baseline = self.design.cumulative_hazard(rows[["site"]].to_numpy(), TIMES)
            return np.exp(-risks[:, None] * baseline)

        weights = data["weight"] if self.design.weights else None
        means = np.array([np.average(truth(data, arm), 0, weights) for arm in (0, 1)])
        with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
            each = fit.predict(rows, interval=True, times=TIMES)
            arms = fit.margins(data, {"treated": [0, 1]}, times=TIMES, rows="fixed")
            gaps = fit.margins(data, {"treated": 1}, {"treated": 0}, times=TIMES, rows="fixed")
        known = each["estimate"].notna().to_numpy()
        return {
            "one row": misses(each[known], truth(rows, rows["treated"]).ravel()[known]),
            "mean": misses(arms, means.ravel()),
            "difference": misses(gaps, means[1] - means[0]),
        }


def bend(w: Floats) -> Floats:
    return 4 * (w - 0.5) ** 2 - w


_PLAIN = Design(rows=600)
_EVENTS = Design("binomial", rows=800, baseline=-0.3)
_COX = replace(FAMILIES["cox"], rows=600)
CELLS: dict[str, Groups | Survival] = {
    "groups, equal halves": Groups(_PLAIN, share=0.5),
    "groups, 9 to 1": Groups(_PLAIN),
    "groups, 9 to 1, unlike": Groups(_PLAIN, gap=bend),
    "groups, 9 to 1, clusters": Groups(replace(_PLAIN, cluster_rows=4)),
    "groups, 9 to 1, events": Groups(_EVENTS),
    "groups, 9 to 1, events, unlike": Groups(_EVENTS, gap=bend),
    "groups, 9 to 1, cox": Groups(_COX),
    "groups, 9 to 1, quantile 0.9": Groups(replace(FAMILIES["quantile 0.9"], rows=1000)),
    "groups, 7 to 3, quantile 0.5, 20-fold": Groups(
        replace(FAMILIES["quantile 0.5"], rows=600, noise="20-fold by group"), share=0.3
    ),
    "groups, 9 to 1, study": Groups(_PLAIN, study=True),
    "groups apart": Groups(_PLAIN, share=0.3, apart=True),
    "groups apart, unlike": Groups(_PLAIN, share=0.3, gap=bend, apart=True),
    "groups apart, events": Groups(_EVENTS, share=0.3, apart=True),
    "groups apart, cox": Groups(_COX, share=0.3, apart=True),
    "groups apart, study": Groups(_PLAIN, share=0.3, study=True, apart=True),
    "groups apart, study, own effects": Groups(_PLAIN, 0.3, study=True, apart=True, own=True),
    "varying coefficient": Groups(_PLAIN, gap=bend, number=True),
    "constant coefficient, events": Groups(_EVENTS, number=True),
    "survival, 5 of 400": Survival(FAMILIES["cox"]),
    "survival, 40 of 100": Survival(replace(_COX, sites=40, rows=100)),
    "survival, clusters": Survival(replace(_COX, cluster_rows=4)),
    "survival, weights": Survival(replace(_COX, weights="unrelated")),
}
ESTIMATES = ("difference", "effect", "small group", "one row", "mean")


def figures(runs: list[dict]) -> dict[str, Figure]:
    """Those of a test's `power` are left out, since it has no limits."""
    found, count = {}, len(runs)
    for name in (name for name in ESTIMATES if name in runs[0]):
        sums = np.array([run[name] for run in runs], float).T
        if sums.ndim == 3:
            found[f"{name} se"], found[f"{name} covers"], _ = curve_figures(sums.T)
            continue
        found |= {f"{name} {key}": figure for key, figure in miss_figures(sums, False).items()}
    if "band" in runs[0]:
        found["band"] = Figure("band covers", np.mean([run["band"] for run in runs]), 0.0, count)
    if "equal" in runs[0]:
        rejected = np.mean([run["equal"] < LEVEL for run in runs])
        found["test rejects"] = Figure("rejects", rejected, 0.0, count)
    return found


def table(results: dict[str, list[dict]]) -> tuple[str, list[str]]:
    """Markdown tables, with what is not calibrated in bold, and a list of those figures."""
    found = {name: figures(runs) for name, runs in results.items()}

    def cell(name: str, key: str) -> str:
        if key == "test rejects" and "power" in (runs := results[name])[0]:
            return f"({100 * np.mean([run['power'] < LEVEL for run in runs]):.0f})"
        if (figure := found[name].get(key)) is None:
            return ""
        text = f"{figure.value:.2f}" if key.endswith(" se") else f"{100 * figure.value:.1f}"
        return text if figure.calibrated else f"**{text}**"

    texts = []
    for kind in (Groups, Survival):
        names = [name for name in found if isinstance(CELLS[name], kind)]
        keys = list(dict.fromkeys(key for name in names for key in found[name]))
        rows = [[name, *(cell(name, key) for key in keys)] for name in names]
        texts += [markdown(["Design", *map(str.capitalize, keys)], rows)] * bool(names)
    missed = [f"{n}: {k}" for n in found for k, figure in found[n].items() if not figure.calibrated]
    return "\n\n".join(texts), missed
