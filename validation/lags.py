"""Distributed lags: effects planted on real temperatures.

    python -m validation.lags england.csv.gz --runs 200

Heat acts within days and cold over weeks. The log rate also has a season, noise that lasts at each
region, and shocks that all regions share.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import commoncurve as cc
from validation.tables import markdown

LAGS, REFERENCE, POINTS = np.arange(22), 17.0, np.array([0.0, 5.0, 10.0, 20.0, 23.0])


def effect(w: np.ndarray, lag: np.ndarray, sizes: np.ndarray | tuple = (1, 1)) -> np.ndarray:
    """f(w, l) - f(17, l), where heat and cold have these multiples of their mean effects."""
    fast, slow = np.exp(-LAGS / 1.2), (LAGS + 0.3) * np.exp(-LAGS / 3.5)

    def at(w: np.ndarray) -> np.ndarray:
        heat, cold = 0.035 * np.logaddexp(0, w - 19), 0.016 * 3 * np.logaddexp(0, (14 - w) / 3)
        heat, cold = heat * sizes[0], cold * sizes[1]
        return heat * (fast / fast.sum())[lag] + cold * (slow / slow.sum())[lag]

    return at(w) - at(np.array(REFERENCE))


@dataclass(frozen=True)
class Cell:
    """The SD and the daily correlation of the regions' `own` noise, and of the `shared` shocks.

    With `differ`, the curve is fitted as random, and each region's effects of heat and of cold vary
    by this share of the mean.
    """

    own: tuple[float, float] = (0.03, 0.7)
    shared: tuple[float, float] = (0.04, 0.9)
    regions: int = 10
    years: int = 14
    differ: tuple[float, float] | None = None

    def run(self, temperatures: pd.DataFrame, seed: int, **options: str) -> dict:
        """`temperatures` has a row for each day and a column for each region."""
        rng, w = np.random.default_rng(seed), temperatures.to_numpy()[: 365 * self.years]
        days, w = np.arange(len(w)), w[:, : self.regions]

        def noise(sd: float, correlation: float, width: int) -> np.ndarray:
            steps = rng.normal(0, sd * np.sqrt(1 - correlation**2), (len(w), width))
            return lfilter([1], [1, -correlation], steps, axis=0)

        history = w[(days[:, None] - LAGS).clip(0)].swapaxes(1, 2)
        rate = 5 + 0.1 * np.cos(days / 365.25 * 2 * np.pi)[:, None]
        rate = rate + noise(*self.own, self.regions) + noise(*self.shared, 1)
        sizes = np.ones((2, self.regions, 1))
        if self.differ:
            sizes += rng.normal(0, np.reshape(self.differ, (2, 1, 1)), sizes.shape)
            options["random"] = "s(w)"
        deaths = rng.poisson(np.exp(rate + effect(history, LAGS, sizes).sum(axis=2)))
        day, region = np.indices(w.shape).reshape(2, -1)
        rows = pd.DataFrame({"day": day, "region": region, "w": w.ravel(), "y": deaths.ravel()})
        formula = f"y ~ s(w, lag=21) + ns(day, df={10 * self.years})"
        fit = cc.fit(
            formula, rows, site="region", time="day", family="poisson", threads=1, **options
        )
        at = POINTS[(w.min() < POINTS) & (w.max() > POINTS)]
        used, parts = deaths[LAGS[-1] :], (history, history.clip(max=17), history.clip(17))
        added = (effect(part[LAGS[-1] :], LAGS, sizes).sum(axis=2) for part in parts)
        shares = [1 - (used * np.exp(-each)).sum() / used.sum() for each in added]
        some = np.array([0, 2, 7, 14])
        tables = {
            "Cumulative curve": (
                fit.curve(at, reference=REFERENCE, scale="link"),
                effect(at[:, None], LAGS).sum(axis=1),
            ),
            "Single lags": (
                fit.curve(at, reference=REFERENCE, scale="link", lag=some),
                effect(at[:, None], some).ravel(),
            ),
            "Attributable": (fit.attributable(rows, REFERENCE), np.array(shares)),
        }
        if self.differ:
            regions = range(self.regions)
            each = (fit.curve(at, reference=REFERENCE, scale="link", site=j) for j in regions)
            truths = (effect(at[:, None], LAGS, sizes[:, j]).sum(axis=1) for j in regions)
            tables["Regions' curves"] = pd.concat(each), np.concatenate(list(truths))
        found = {
            name: np.array([t.estimate - truth, t.se, (t.lower < truth) & (truth < t.upper)])
            for name, (t, truth) in tables.items()
        }
        return found | ({"p": fit.variance_components().p_value[0]} if self.differ else {})


CELLS = {
    "10 regions, 14 years": Cell(),
    "No correlation": Cell((0.03, 0.0), (0.0, 0.0)),
    "Shocks of weeks": Cell(shared=(0.06, 0.97)),
    "1 region": Cell(regions=1),
    "3 regions, 3 years": Cell(regions=3, years=3),
    "Regions differ": Cell(differ=(0.5, 0.5)),
    "Regions differ in heat alone": Cell(differ=(0.5, 0.0)),
    "Regions differ, with no correlation": Cell((0.03, 0.0), (0.0, 0.0), differ=(0.5, 0.5)),
    "Random, but regions agree": Cell(differ=(0.0, 0.0)),
}


def figures(runs: list[dict]) -> dict[str, tuple[float, float, float]]:
    """For each table, the median of se ÷ RMSE over its rows, and the mean and worst coverage."""
    found = {}
    for name in (name for name in runs[0] if name != "p"):
        error, se, covers = np.array([run[name] for run in runs]).swapaxes(0, 1)
        ratios = se.mean(axis=0) / np.sqrt((error**2).mean(axis=0))
        found[name] = np.median(ratios), covers.mean(), covers.mean(axis=0).min()
    return found


def read_temperatures(path: str) -> pd.DataFrame:
    return pd.read_csv(path).pivot(index="day", columns="region", values="temp")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="A CSV file with the columns day, region and temp")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--designs", nargs="+", default=list(CELLS), choices=list(CELLS))
    given = parser.parse_args()
    temperatures = read_temperatures(given.table)
    tables: dict[bool, list[list[str]]] = {}
    for name in given.designs:
        runs = [CELLS[name].run(temperatures, seed) for seed in range(given.runs)]
        found = figures(runs).values()
        cells = [f"{r:.2f}, {100 * c:.1f}, {100 * worst:.0f}" for r, c, worst in found]
        if random := bool(CELLS[name].differ):
            cells.append(f"{100 * np.mean([run['p'] < 0.05 for run in runs]):.1f}")
        tables.setdefault(random, []).append([name, *cells])
    header = ["Design", "Cumulative curve", "Single lags", "Attributable"]
    for random, rows in tables.items():
        print(markdown(header + random * ["Regions' curves", "Found to differ"], rows), end="\n\n")


if __name__ == "__main__":
    main()
