"""The calibration of studies, on the figures of `validation.calibration`.

The exit status is 1 if any figure is outside its limits.
"""

import argparse
import sys
from dataclasses import dataclass, replace
from fnmatch import fnmatch

import numpy as np
import pandas as pd
from msgspec import structs

import commoncurve as cc
from validation import calibration, outcomes, tables, unmasked
from validation.designs import Design

RUNS = 200
# For the families whose studies take more rounds.
FEWER_RUNS = 100


@dataclass(frozen=True)
class Uneven(Design):
    """The sites' sizes rise geometrically from `fewest` to `rows`."""

    fewest: int = 25

    @property
    def sizes(self) -> np.ndarray:
        return np.geomspace(self.fewest, self.rows, self.sites).round()

    def draw(self, seed: int) -> pd.DataFrame:
        data = super().draw(seed)
        return data[data.groupby("site").cumcount() < self.sizes[data["site"]]]

    def slope_unit(self, site: pd.Series) -> pd.Series:
        return super().slope_unit(site) / np.sqrt(self.sizes[site])


@dataclass(frozen=True)
class UnevenOutcome(Uneven, outcomes.Outcome):
    pass


_MIXED = Uneven(sites=20, rows=300, smooth="s(w)", baseline=5.0)
FAMILIES = {
    "gaussian": _MIXED,
    "binomial": replace(_MIXED, family="binomial", baseline=-0.3),
    "poisson": replace(_MIXED, family="poisson", baseline=0.7),
}
DESIGNS = {
    **{f"{name}, 25 to 300 rows": design for name, design in FAMILIES.items()},
    "gaussian, 25 rows": replace(_MIXED, rows=25),
    "binomial, 25 rows": replace(FAMILIES["binomial"], rows=25, few="site"),
    "poisson, 25 rows": replace(FAMILIES["poisson"], rows=25),
    "gaussian, 300 rows": replace(_MIXED, fewest=300),
    "gaussian, noise along x": replace(_MIXED, noise="along x"),
    "gaussian, weights": replace(_MIXED, weights="unrelated"),
    "gaussian, clusters": replace(_MIXED, cluster_rows=4, few="site"),
    "gaussian, 3 sites": replace(_MIXED, sites=3, fewest=100),
    **{
        f"{name}, 25 to 300 rows": UnevenOutcome(**vars(design) | {"sites": 20, "rows": 300})
        for name, design in outcomes.FAMILIES.items()
    },
}


def measure(design: Design) -> tuple[list[dict], list[int]]:
    """The runs, and the rounds that each took."""
    rounds = []

    def fitter(formula: str, data: pd.DataFrame, site: str, threads: int, **options: object):
        sites = {str(name): rows for name, rows in data.groupby(site)}
        fit, count = unmasked.study(formula, sites, **options)
        rounds.append(count)
        model = fit.estimate.model  # Predictions find a row's site in this column.
        model = structs.replace(model, options=structs.replace(model.options, site=site))
        return cc.Fit(structs.replace(fit.estimate, model=model))

    runs = FEWER_RUNS if isinstance(design, UnevenOutcome) else RUNS
    return [calibration.run(design, seed, fitter) for seed in range(runs)], rounds


def bumps(runs: int = 30) -> np.ndarray:
    """The coverage at w = 0.1, ..., 0.9 of a curve whose bends are sharp for sites of 60 rows."""
    at, covered = np.linspace(0.1, 0.9, 9), []
    for seed in range(runs):
        sim = cc.simulate("bumps", n=3000, sites=50, seed=seed)
        data = {str(name): rows for name, rows in sim.data.groupby("site")}
        curve = unmasked.study(sim.formula, data, intercept="common")[0].curve(at=at)
        covered.append((curve["lower"] <= sim.curve(at)) & (sim.curve(at) <= curve["upper"]))
    return np.mean(covered, axis=0)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.studies", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="designs, as in 'binomial*'")
    patterns, results = parser.parse_args().patterns, {}
    for name, design in DESIGNS.items():
        if any(fnmatch(name, pattern) for pattern in patterns):
            results[name], rounds = measure(design)
            print(f"{name}: {min(rounds)} to {max(rounds)} rounds", flush=True)
    text, missed = tables.calibration_tables(results, DESIGNS)
    if any(fnmatch("bumps", pattern) for pattern in patterns):
        covered = bumps()
        print(f"bumps: {covered.mean():.1%} covered, and {covered.min():.1%} at the worst point")
        missed += ["bumps"] * bool(covered.mean() < 0.93)
    print(text, f"Not calibrated: {'; '.join(missed) or 'nothing'}", sep="\n\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
