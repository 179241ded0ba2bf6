"""The calibration of random intercepts, slopes and curves."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import commoncurve as cc
from commoncurve.linalg.arrays import Floats
from validation.calibration import (
    CANONICAL,
    POINTS,
    REFERENCE,
    Figure,
    miss_figures,
    misses,
    with_least_error,
)
from validation.designs import SLOPE, TREATMENT, wave
from validation.outcomes import FAMILIES, Outcome


@dataclass(frozen=True)
class Mixed:
    """The predictor is `baseline` + wave(w) + x / 2 + `effect` treated, and a site's deviations.

    Those have the SDs `level`, `slope` (for `treated`) and `curve`, which is shared by a tilt and
    a bend. Sizes vary fourfold about `rows`, unless they are `equal`. Clusters of `cluster_rows`
    share a third of a measurement's noise, and `weights` vary between and within sites.
    """

    family: str = "gaussian"
    sites: int = 20
    rows: int = 60
    baseline: float = 0.0
    level: float = 0.5
    slope: float | None = 0.4
    curve: float | None = None
    equal: bool = False
    cluster_rows: int = 0
    weights: bool = False
    quantile: float | None = None
    effect: float = TREATMENT

    @property
    def outcomes(self) -> Outcome:
        return Outcome(self.family, quantile=self.quantile)

    def draw(self, seed: int) -> tuple[pd.DataFrame, Floats]:
        """The rows, and each site's four deviations."""
        rng = np.random.default_rng(seed)
        sizes = np.linspace(*((1, 1) if self.equal else (0.4, 1.6)), self.sites) * self.rows
        site = np.repeat(np.arange(self.sites), sizes.round().astype(int))
        count, bend = len(site), (self.curve or 0.0) / np.sqrt(2)
        effects = rng.normal(size=(self.sites, 4)) * [self.level, self.slope or 0.0, bend, bend]
        x = rng.normal(size=count) + rng.normal(0, 0.5, self.sites)[site]
        w, treated = ndtr(0.4 * x + 0.9 * rng.normal(size=count)), rng.integers(0, 2, count)
        columns = np.column_stack([np.ones(count), treated, shapes(w)])
        eta = self.baseline + wave(w) + SLOPE * x + self.effect * treated
        eta += np.vecdot(columns, effects[site])
        position = np.arange(count) - np.searchsorted(site, site)
        cluster = np.unique(
            [site, position // (self.cluster_rows or 1)], axis=1, return_inverse=True
        )[1]
        noise = (rng.normal(size=count)[cluster] + np.sqrt(2) * rng.normal(size=count)) / np.sqrt(3)
        y = {
            "gaussian": eta + noise,
            "binomial": rng.random(count) < expit(eta),
            "poisson": rng.poisson(np.exp(eta)),
        }.get(self.family)
        weight = rng.lognormal(0, 0.5, count) * rng.lognormal(0, 0.3, self.sites)[site]
        names = {"y": y, "w": w, "x": x, "treated": treated, "site": site}
        data = pd.DataFrame(names | {"cluster": cluster, "weight": weight})
        more = self.outcomes.outcome(data, eta, ndtr(noise)) if y is None else {}
        return data.assign(**more), effects

    def fit(self, data: pd.DataFrame) -> cc.Fit:
        random = ["treated"] * (self.slope is not None) + ["s(w)"] * (self.curve is not None)
        return cc.fit(
            self.outcomes.formula,
            data,
            site="site",
            family=self.family,
            quantile=self.quantile,
            intercept="site" if self.family == "cox" else "random",
            random=random,
            shared="*",
            cluster="cluster" if self.cluster_rows else None,
            weights="weight" if self.weights else None,
            threads=1,
        )


def shapes(w: Floats) -> Floats:
    """A tilt and a bend, each with mean 0 and variance 1 where w is uniform."""
    return np.column_stack([np.sqrt(12) * (w - 0.5), np.sqrt(180) * ((w - 0.5) ** 2 - 1 / 12)])


EVENTS = Mixed("binomial", rows=150, baseline=-1.0)
CELLS = {
    **{
        f"random {name}, {sites} sites": replace(
            design,
            sites=sites,
            rows=design.rows // 2 if sites > 20 else design.rows * (1 + (sites < 20)),
        )
        for name, design in {
            "slopes": Mixed(),
            "curves": Mixed(curve=0.4),
            "slopes of events": EVENTS,
            "slopes of counts": Mixed("poisson"),
        }.items()
        for sites in (5, 20, 200)
    },
    **{
        f"random slopes, {name}": Mixed(plain.family, sites=40, quantile=plain.quantile)
        for name, plain in FAMILIES.items()
    },
    "random slopes, cox, 300 sites of 10": Mixed("cox", sites=300, rows=10, slope=0.8),
    "random slopes and curves of events, 8 visits": replace(
        EVENTS, sites=400, rows=8, level=1.5, curve=0.5, equal=True
    ),
    "random curves, cox": Mixed("cox", rows=100, curve=0.4),
    "random curves of events, 20 sites": replace(EVENTS, curve=0.4),
    "random slopes, clusters": Mixed(sites=40, cluster_rows=10),
    "random slopes, weights": Mixed(sites=40, weights=True),
    "random, but no variance": Mixed(sites=40, slope=0.0, curve=0.0),
    "random, 1,000 people with 4 visits": Mixed(
        sites=1000, rows=4, level=1.0, slope=None, equal=True
    ),
    **{
        f"random, 4 visits, {family.replace('_', ' ')}, SD {sd:g}": Mixed(
            family, sites=1000, rows=4, level=sd, slope=None, equal=True
        )
        for family in ("binomial", "poisson", "gamma", "negative_binomial")
        for sd in (0.5, 2.0)
    },
    "random, 3 visits, SD 2, log odds ratio 3": replace(
        EVENTS, sites=300, rows=3, level=2.0, slope=None, equal=True, effect=3.0
    ),
    "random slopes, 8 visits, SD 2, log odds ratio 3": replace(
        EVENTS, sites=200, rows=8, level=2.0, slope=1.5, equal=True, effect=3.0
    ),
}


def run(design: Mixed, seed: int) -> dict[str, object]:
    data, effects = design.draw(seed)
    fit, origin = design.fit(data), shapes(np.array([REFERENCE]))
    with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
        curve = fit.curve(POINTS, reference=REFERENCE, scale="link")
        weights, total = data["weight"] ** design.weights, np.nan
        if design.family in CANONICAL:
            total = (fit.predict(data) * data.get("trials", 1)) @ weights
    table, components = fit.coefficients(), fit.variance_components().set_index("term")
    means, term = (
        table[table["site"].isna()].set_index("term"),
        "treated" if design.slope else "(Intercept)",
    )
    truth, sd = wave(POINTS) - wave(np.array(REFERENCE)), design.slope or design.level
    level = design.baseline + wave(data["w"]).mean()
    centre, component = design.effect if design.slope else level, components.loc[term]
    at_sites = table[table["site"].notna() & (table["term"] == term)]
    found = {
        "curve": misses(curve, truth),
        "mean": misses(means.loc[["treated"]], design.effect),
        "shared": misses(means.loc[["x"]], SLOPE),
        "sites": misses(at_sites, centre + effects[:, int(bool(design.slope))]),
        "range": _within(means.loc[[term]], centre, sd),
        "sd": component["sd"] / sd,
        "sd covers": component["lower"] <= sd <= component["upper"],
        "total": total / (data["y"] @ weights),
        "test curve": fit.test_curve(wave).p_value,
    }
    if design.curve:
        spread = np.linalg.norm(shapes(POINTS) - origin, axis=1) * design.curve / np.sqrt(2)
        found["curve range"] = _within(curve, truth, spread)
        with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
            own = fit.curve(POINTS, reference=REFERENCE, scale="link", site=seed % design.sites)
        found["site curve"] = misses(
            own, truth + (shapes(POINTS) - origin) @ effects[seed % design.sites, 2:]
        )
    for name, value in (("treated", design.slope), ("s(w)", design.curve)):
        if value == 0:
            found[f"test no variance in {name}"] = components.loc[name, "p_value"]
    return found


def figures(design: Mixed, runs: list[dict]) -> dict[str, Figure]:
    """Under 20 sites, what rests on their spread may be conservative."""
    result, count, few = {}, len(runs), design.sites < 20

    def column(name: str) -> Floats:
        return np.array([found[name] for found in runs], float)

    def average(name: str, kind: str, cautious: bool = False) -> Figure:
        return Figure(kind, column(name).mean(), column(name).std() / count**0.5, count, cautious)

    for name in ("mean", "shared", "curve", "sites", "site curve"):
        if name in runs[0]:
            single, cautious = name in ("mean", "shared"), few and name in ("sites", "site curve")
            found = miss_figures(column(name).T, single, cautious)
            result |= {f"{name} {key}": figure for key, figure in found.items()}
    for name in ("range", "curve range"):
        if name in runs[0]:
            result[f"{name} covers"] = average(name, "range covers", few)
    if not few:
        result["SD/truth"] = average("sd", "SD/truth")
    result["SD covers"] = with_least_error(average("sd covers", "covers", few), count)
    if design.family in CANONICAL:
        worst = column("total")[np.abs(column("total") - 1).argmax()]
        result["total"] = Figure("total", worst, 0.0, count)
    for name in (name for name in runs[0] if name.startswith("test")):
        result[name] = Figure("rejects", (column(name) < 0.05).mean(), 0.0, count, few)
    return result


def table(results: dict[str, list[dict]]) -> tuple[str, list[str]]:
    """A Markdown table, with what is not calibrated in bold, and a list of those figures."""
    shown = {
        "Mean: se ÷ SD": "mean se",
        "covers": "mean covers",
        "bias ÷ SD": "mean bias",
        "Curve: se ÷ RMSE": "curve se",
        "covers ": "curve covers",
        "Sites' values cover": "sites covers",
        "New site covers": "range covers",
        "New curve covers": "curve range covers",
        "SD ÷ truth": "SD/truth",
        "SD covers": "SD covers",
    }
    return design_table({name: figures(CELLS[name], runs) for name, runs in results.items()}, shown)


def design_table(
    found: dict[str, dict[str, Figure]], shown: dict[str, str]
) -> tuple[str, list[str]]:
    """A row for each design. `shown` has each heading's figure, or several with commas between."""
    lines = [f"| Design | {' | '.join(map(str.strip, shown))} |", "|---" * (1 + len(shown)) + "|"]
    missed = []
    for name, each in found.items():
        missed += [f"{name}: {key} {f.value:.3f}" for key, f in each.items() if not f.calibrated]
        cells = (
            ", ".join(cell_text(each[key]) for key in keys.split(", ") if key in each)
            for keys in shown.values()
        )
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines), missed


def cell_text(figure: Figure | None) -> str:
    if figure is None:
        return ""
    text = f"{100 * figure.value:.1f}" if "covers" in figure.kind else f"{figure.value:.2f}"
    return text if figure.calibrated else f"**{text}**"


def _within(table: pd.DataFrame, centre: Floats | float, sd: Floats | float) -> float:
    """The chance that a new site's true value lies in the table's range for it."""
    low, high = (ndtr((table[end].to_numpy() - centre) / sd) for end in ("new_lower", "new_upper"))
    return float(np.mean(high - low))
