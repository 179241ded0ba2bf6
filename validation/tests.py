"""The size and power of the hypothesis tests, and the gain from boosting, by seeded simulation.

Run `python -m studies.tests` for every study, or name some. `--share` scales the runs.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, stdtrit
from threadpoolctl import threadpool_limits

import commoncurve as cc

LEVEL = 0.05
NOISES = ("equal", "by site", "along w")


def wave(w):
    return np.sin(2 * np.pi * w)


def flat(w):
    return 0 * w


@dataclass(frozen=True)
class Design:
    """y = curve(w) + x + a site's level + noise, where x is correlated with w.

    `rare` rows of each site have a second level of `g`, with no effect and `rare_noise` times the
    noise. `clusters` is the number at each site, whose effects on the level, the slope and the
    curve are shared by all sites if they are `spanning`.
    """

    sites: int
    rows: int
    noise: str = "equal"
    curve: Callable = wave
    family: str = "gaussian"
    baseline: float = 0.0
    rare: int = 0
    rare_noise: float = 3.0
    clusters: int = 0
    spanning: bool = False
    formula: str = "y ~ s(w, k=12) + x"
    options: dict[str, Any] = field(default_factory=dict)

    def draw(self, seed: int) -> pd.DataFrame:
        rng, n = np.random.default_rng(seed), self.sites * self.rows
        site, row = np.divmod(np.arange(n), self.rows)
        w = rng.random(n)
        x = rng.standard_normal(n) + 2 * w - 1
        spread = {
            "equal": 1.0,
            "by site": np.geomspace(0.5, 2, self.sites)[site],
            "along w": 0.5 + 1.5 * w,
            "along x": 0.3 + np.abs(x),
        }[self.noise] * np.where(row < self.rare, self.rare_noise, 1.0)
        data = {"site": site, "w": w, "x": x, "g": np.where(row < self.rare, "rare", "common")}
        data |= {"v": (w + rng.random(n)) / 2, "weight": np.exp(0.7 * rng.standard_normal(n))}
        mean = self.curve(w) + x + self.baseline + ("s(v" in self.formula) * wave(data["v"])
        if self.options.get("intercept") != "common":
            mean += 0.3 * np.cos(site)
        if self.clusters:
            data["c"] = row % self.clusters + (0 if self.spanning else site * self.clusters)
            effects = 0.4 * rng.standard_normal((3, data["c"].max() + 1))[:, data["c"]]
            exposure = np.linspace(0.5, 1.5, self.sites)[site] if self.spanning else 1.0
            mean += exposure * (effects[0] + effects[1] * x + effects[2] * (2 * w - 1))
        if self.family == "binomial":
            data["y"] = (rng.random(n) < expit(mean)).astype(float)
        elif self.family == "poisson":
            data["y"] = rng.poisson(np.exp(mean)).astype(float)
        else:
            data["y"] = mean + spread * rng.standard_normal(n)
        return pd.DataFrame(data)

    def fit(self, data: pd.DataFrame, seed: int = 0) -> cc.Fit:
        options = {"family": self.family, "cluster": "c" if self.clusters else None} | self.options
        formula = self.formula + " + g" * bool(self.rare)
        return cc.fit(formula, data, site="site", threads=1, seed=seed, **options)


def p_values(design: Design, seed: int, tests: tuple[str, ...]) -> dict[str, float]:
    """One fit's p-values for true nulls, with NaN where a test declines."""
    fit, term = design.fit(design.draw(seed), seed), "g" if design.rare else "x"

    def equal() -> dict[str, float]:
        result = fit.test_heterogeneity(term)
        return {"equal": result.p_value, "Q": result.table["q_p_value"].iloc[0]}

    null = 0 if design.curve is flat else design.curve
    calls = {
        "combined": lambda: fit.test_curve(null, "w").p_value,
        "mean": lambda: fit.test_curve(null, "w", statistic="mean").p_value,
        "linear": lambda: fit.test_curve("linear", "w").p_value,
        "equal": equal,
        "given": lambda: fit.test_heterogeneity(term, null=0 if design.rare else 1).p_value,
        "common": lambda: fit.test_common_curve("w").p_value,
    }
    found = {}
    for name in tests:
        try:
            value = calls[name]()
        except cc.CommonCurveError:
            value = np.nan
        found |= value if isinstance(value, dict) else {name: value}
    return found


EVERY = ("combined", "mean", "equal", "given", "common")
SITES = ("equal", "given")


def rejections(design: Design, runs: int, tests: tuple[str, ...] = EVERY) -> pd.Series:
    """The share of the runs that each test answered in which it rejected at the 5% level."""
    table = pd.DataFrame([p_values(design, seed, tests) for seed in range(runs)])
    rates = (table < LEVEL).sum() / table.count()
    rates["declined"] = table.isna().mean().max()
    return rates


def _sizes(designs: dict[str, Design], runs: int, tests: tuple[str, ...] = EVERY) -> Iterator[str]:
    for name, design in designs.items():
        rates = rejections(design, runs, tests)
        shown = ", ".join(f"{test} {rate:.1%}" for test, rate in rates.items())
        yield f"{name}: {shown} ({runs} runs, error {np.sqrt(LEVEL * (1 - LEVEL) / runs):.1%})"


def few_sites(share: float) -> Iterator[str]:
    designs = {f"5 x 100, {n}": Design(5, 100, n, formula="y ~ s(w) + x") for n in NOISES}
    yield from _sizes(designs, round(1000 * share))


def many_sites(share: float) -> Iterator[str]:
    designs = {f"500 x 50, {n}": Design(500, 50, n) for n in NOISES}
    yield from _sizes(designs, round(1000 * share), SITES)
    designs = {f"500 x 50, {n}": Design(500, 50, n) for n in ("along w", "along x")}
    yield from _sizes(designs, round(200 * share))


def flat_curves(share: float) -> Iterator[str]:
    """Where the curve is flat, the fit's smoothness and bandwidth follow the noise alone."""
    designs = {f"5 x 100, {n}": Design(5, 100, n, flat) for n in NOISES}
    yield from _sizes(designs, round(1000 * share), ("combined", "mean", "linear"))
    designs = {}
    designs["Gaussian kernel, along w"] = Design(
        5, 100, "along w", flat, formula="y ~ s(w, basis='gaussian', k=15) + x"
    )
    designs["average of 16, along w"] = Design(
        2, 400, "along w", flat, options={"method": "average", "splits": 8}
    )
    yield from _sizes(designs, round(400 * share), ("combined", "mean", "linear"))


def rare_levels(share: float) -> Iterator[str]:
    designs = {f"50 x 50, {rare} rare rows": Design(50, 50, rare=rare) for rare in (5, 8)}
    yield from _sizes(designs, round(1000 * share), SITES)


def other_models(share: float) -> Iterator[str]:
    designs = {
        "logistic, 5 x 200": Design(5, 200, family="binomial"),
        "logistic, 100 x 50": Design(100, 50, family="binomial"),
        "logistic with rare events, 20 x 200": Design(20, 200, family="binomial", baseline=-3.5),
        "Poisson, 20 x 100": Design(20, 100, family="poisson"),
        "10 x 200, 20 clusters in each": Design(10, 200, clusters=20),
        "50 x 60, 6 clusters in each": Design(50, 60, clusters=6),
        "10 x 200, 20 clusters across": Design(10, 200, clusters=20, spanning=True),
        "weights, 5 x 100": Design(5, 100, options={"weights": "weight"}),
        "two correlated smooths, 5 x 100": Design(
            5, 100, formula="y ~ s(w, k=12) + s(v, k=12) + x"
        ),
        "common intercept, 5 x 100": Design(5, 100, "along w", options={"intercept": "common"}),
        "vcov='model', 5 x 100": Design(5, 100, options={"vcov": "model"}),
    }
    yield from _sizes(designs, round(300 * share))
    closer = {
        "logistic, 100 x 50": "combined",
        "logistic with rare events, 20 x 200": "combined",
        "vcov='model', 5 x 100": "equal",
    }
    for name, test in closer.items():  # These come nearest to rejecting too often.
        yield from _sizes({name: designs[name]}, round(1000 * share), (test,))


def found_one_site(runs: int) -> tuple[float, float]:
    """How often one slope of 20, 5 standard errors off, is detected, and is named."""
    design, rejected, named = Design(20, 100), 0, 0
    for seed in range(runs):
        data = design.draw(seed)
        x = data["x"].where(data["site"] == 0)
        data["y"] += 5 / np.sqrt(((x - x.mean()) ** 2).sum()) * x.fillna(0)
        result = design.fit(data, seed).test_heterogeneity()
        rejected += result.p_value < LEVEL
        named += "0" in result.table["sites_differing"].iloc[0]
    return rejected / runs, named / runs


def power(share: float) -> Iterator[str]:
    runs = round(300 * share)
    rejected, named = found_one_site(runs)
    yield f"20 x 100, a slope 5 errors off: found {rejected:.1%}, named {named:.1%} ({runs} runs)"
    design, found = Design(20, 100, curve=lambda w: 0.15 * wave(w)), []
    for seed in range(runs):
        data = design.draw(seed)
        fit = design.fit(data)
        data["y"] += np.where(data["site"] == 0, 0.8 * np.cos(np.pi * data["w"] * 2), 0)
        results = fit.test_curve(), fit.test_curve(statistic="mean")
        found.append([r.p_value < LEVEL for r in (*results, design.fit(data).test_common_curve())])
    combined, mean, common = np.mean(found, axis=0)
    yield f"20 x 100, 0.15 sin 2πw against flat: combined {combined:.1%}, mean {mean:.1%}"
    yield f"20 x 100, one site's curve off by 0.8 cos 2πw: common {common:.1%}"


def boosted_intervals(sites: int, rows: int, runs: int) -> dict[str, float]:
    """Coverage of the slopes, and mean widths over that of least squares with f known."""
    found = []
    for seed in range(runs):
        sim = cc.simulate("boosting", n=sites * rows, sites=sites, seed=seed, dtype=np.float64)
        fit = cc.fit(sim.formula, sim.data, **sim.options, threads=1)
        x = sim.data["x"].to_numpy().reshape(sites, rows)
        y = (sim.data["y"] - sim.curve(sim.data["w"])).to_numpy().reshape(sites, rows)
        squares = (x**2).sum(axis=1)
        residuals = y - x * ((x * y).sum(axis=1) / squares)[:, None]
        known = (
            2
            * stdtrit(rows - 1, 0.975)
            * np.sqrt((residuals**2).sum(axis=1) / (rows - 1) / squares)
        )
        truth, row = np.arange(1, sites + 1), {}
        for name, boosted in (("boosted", True), ("unboosted", False)):
            table = fit.coefficients(boosted=boosted)
            row[f"{name} coverage"] = ((table["lower"] < truth) & (truth < table["upper"])).mean()
            row[f"{name} width"] = (table["upper"] - table["lower"]).mean() / known.mean()
        found.append(row)
    return pd.DataFrame(found).mean().to_dict()


def boosting(share: float) -> Iterator[str]:
    for sites, rows, runs in ((50, 100, round(200 * share)), (2, 500, round(1000 * share))):
        shown = ", ".join(f"{k} {v:.1%}" for k, v in boosted_intervals(sites, rows, runs).items())
        yield f"{sites} x {rows}: {shown} ({runs} runs)"


STUDIES = (few_sites, many_sites, flat_curves, rare_levels, other_models, power, boosting)


def main() -> None:
    studies = {study.__name__: study for study in STUDIES}
    parser = argparse.ArgumentParser(prog="python -m studies.tests", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(studies)}; by default, all")
    parser.add_argument("--share", type=float, default=1.0, help="the share of the runs to make")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in studies]:
        parser.error(f"no study is named {unknown[0]!r}; choose from {', '.join(studies)}")
    warnings.simplefilter("ignore", cc.CommonCurveWarning)  # Some sites draw no events.
    with threadpool_limits(1):
        for name in arguments.names or studies:
            print(name, flush=True)
            for line in studies[name](arguments.share):
                print(" ", line, flush=True)


if __name__ == "__main__":
    main()
