"""Coverage of the default intervals and bands, by seeded simulation.

    python -m studies.coverage [PATTERN ...] [--runs N]

It prints a Markdown table, with Monte Carlo errors. Tests run some designs with fewer runs.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import commoncurve as cc
from commoncurve.arrays import Floats

Curve = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Draw:
    """One data set, its true curves by variable, and the true coefficient of x at each site."""

    data: pd.DataFrame
    formula: str
    curves: dict[str, Curve]
    options: dict[str, Any] = field(default_factory=dict)
    slopes: Floats | None = None


def wave(w: Floats) -> Floats:
    return np.sin(2 * np.pi * w)


def sites_of(
    seed: int,
    sites: int,
    rows: int,
    outcome: Callable[[np.random.Generator, Floats, pd.DataFrame], Floats],
    curve: Curve = wave,
    formula: str = "y ~ s(w) + x",
    **options: Any,
) -> Draw:
    """Uniform w, a term x correlated with it, and an intercept and a slope for each site."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(sites), rows)
    w, slopes = rng.random(len(site)), rng.normal(0.5, 0.25, sites)
    data = pd.DataFrame({"site": site, "w": w, "x": rng.normal(w - 0.5, 1)})
    eta = curve(w) + slopes[site] * data["x"].to_numpy() + rng.normal(0, 0.5, sites)[site]
    data["y"] = outcome(rng, eta, data)
    return Draw(data, formula, {"w": curve}, options, slopes)


def tripling(rng: np.random.Generator, eta: Floats, data: pd.DataFrame) -> Floats:
    return rng.normal(eta, 0.5 + data["w"])


def by_site(rng: np.random.Generator, eta: Floats, data: pd.DataFrame) -> Floats:
    return rng.normal(eta, 0.5 * 2.0 ** (data["site"] % 3))


def events(rng: np.random.Generator, eta: Floats, _: pd.DataFrame) -> Floats:
    return rng.binomial(1, expit(eta)) * 1.0


def overdispersed(rng: np.random.Generator, eta: Floats, _: pd.DataFrame) -> Floats:
    """Negative binomial counts with a dispersion near 100."""
    return rng.poisson(rng.gamma(2, 75 * np.exp(eta))) * 1.0


def clustered(seed: int, clusters: int, nested: bool = False, level_w: bool = False) -> Draw:
    """Clusters with their own level and slope in w. With `level_w`, w is constant within one."""
    rng, count = np.random.default_rng(seed), 2000
    site, day = np.arange(count) % 4, rng.integers(clusters, size=count)
    site = day % 4 if nested else site
    w = rng.random(clusters)[day] if level_w else rng.random(count)
    x = rng.normal(size=count) + rng.normal(size=clusters)[day]
    shared = rng.normal(size=(2, clusters))[:, day]
    y = wave(w) + x + 0.5 * shared[0] + shared[1] * (w - 0.5) + rng.normal(size=count)
    data = pd.DataFrame({"site": site, "day": day, "w": w, "x": x, "y": y})
    return Draw(data, "y ~ s(w) + x", {"w": wave}, {"cluster": "day"}, np.ones(4))


def two_curves(seed: int) -> Draw:
    draw = sites_of(seed, 5, 400, tripling)
    data = draw.data
    data["v"] = 0.6 * data["w"] + 0.4 * np.random.default_rng([seed, 1]).random(len(data))
    data["y"] += np.cos(5 * data["v"])
    curves = {"w": wave, "v": lambda v: np.cos(5 * v)}
    return Draw(data, "y ~ s(w) + s(v) + x", curves, slopes=draw.slopes)


def weighted(seed: int) -> Draw:
    draw = sites_of(seed, 5, 400, tripling, weights="weight")
    draw.data["weight"] = np.random.default_rng([seed, 1]).lognormal(0, 0.8, len(draw.data))
    return draw


def long_tail(seed: int) -> Draw:
    rng = np.random.default_rng(seed)
    w = rng.lognormal(0, 1, 2000)
    data = pd.DataFrame({"site": 0, "w": w, "y": rng.normal(np.sin(2 * np.log1p(w)), 0.5)})
    return Draw(data, "y ~ s(w)", {"w": lambda w: np.sin(2 * np.log1p(w))})


def bumps(seed: int, n: int, basis: str = "bspline", **options: Any) -> Draw:
    drawn = cc.simulate("bumps", n=n, sites=1, seed=seed)
    formula = f"y ~ s(w, basis={basis!r})"
    return Draw(drawn.data, formula, {"w": drawn.curve}, {"intercept": "common", **options})


SIZES = (1024, 16_384, 200_000)
DESIGNS: dict[str, Callable[[int], Draw]] = {
    "noise triples along w": partial(sites_of, sites=5, rows=400, outcome=tripling),
    "noise differs by site": partial(sites_of, sites=6, rows=300, outcome=by_site),
    "50 sites of 20 rows": partial(sites_of, sites=50, rows=20, outcome=tripling),
    "faint curve": partial(
        sites_of, sites=5, rows=200, outcome=tripling, curve=lambda w: wave(w) / 7
    ),
    "long tail in w": long_tail,
    "sampling weights": weighted,
    "two correlated curves": two_curves,
    "logistic": partial(sites_of, sites=5, rows=600, outcome=events, family="binomial"),
    "logistic, 200 sites of 40": partial(
        sites_of, sites=200, rows=40, outcome=events, curve=lambda w: 2 * wave(w), family="binomial"
    ),
    "overdispersed counts": partial(
        sites_of, sites=5, rows=400, outcome=overdispersed, family="poisson"
    ),
    "clusters: 8 across sites": partial(clustered, clusters=8),
    "clusters: 50 across sites": partial(clustered, clusters=50),
    "clusters: 40 within sites": partial(clustered, clusters=40, nested=True),
    "clusters: 60, w constant in each": partial(clustered, clusters=60, level_w=True),
    "clusters: 400, w constant in each": partial(
        clustered, clusters=400, nested=True, level_w=True
    ),
    **{f"bumps, N = {n:,}": partial(bumps, n=n) for n in SIZES},
    **{
        f"bumps, N = {n:,}, average of {int(n**0.3)}": partial(
            bumps, n=n, method="average", splits=int(n**0.3)
        )
        for n in SIZES
    },
    **{
        f"bumps, N = {n:,}, {basis}": partial(bumps, n=n, basis=basis)
        for basis in ("sobolev", "gaussian", "polynomial")
        for n in SIZES[:2]
    },
}
MEASURES = ["Intervals", "Low third", "Middle third", "High third", "Band", "Slopes", "Scale"]


def measure(draw: Draw) -> list[float]:
    """The `MEASURES` of one fit, averaged over its curves. Scale regresses the fit on the truth."""
    with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
        fit = cc.fit(draw.formula, draw.data, site="site", threads=1, **draw.options)
    used = draw.data[draw.data["site"].astype(str).isin(fit.estimate.names)]
    slopes, found = np.nan, []
    if draw.slopes is not None:
        table = fit.coefficients().query("term == 'x' and se.notna()")
        true = draw.slopes[table["site"].astype(int)]
        slopes = ((table["lower"] < true) & (true < table["upper"])).mean()
    for name, curve in draw.curves.items():
        table = fit.curve(smooth=name)
        truth = curve(table[name].to_numpy())
        if draw.options.get("intercept") != "common":
            truth -= np.average(curve(used[name].to_numpy()), weights=used.get("weight"))
        covered = ((table["lower"] < truth) & (truth < table["upper"])).to_numpy()
        band = ((table["band_lower"] < truth) & (truth < table["band_upper"])).all()
        thirds = [third.mean() for third in np.array_split(covered, 3)]
        scale = table["estimate"] @ truth / (truth @ truth)
        found.append([covered.mean(), *thirds, band, slopes, scale])
    return list(np.mean(found, axis=0))


def study(design: str, runs: int) -> pd.DataFrame:
    """The mean of each measure, and its Monte Carlo error, in percent."""
    results = pd.DataFrame(
        [measure(DESIGNS[design](seed)) for seed in range(runs)], columns=MEASURES
    )
    return 100 * results.agg(["mean", "sem"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    print(f"| Design | Runs | {' | '.join(MEASURES)} |\n{'|---' * (2 + len(MEASURES))}|")
    for design in DESIGNS:
        if any(fnmatch(design, pattern) for pattern in arguments.patterns):
            found = study(design, arguments.runs).to_numpy().T
            cells = [f"{mean:.1f} ± {error:.1f}" if mean == mean else "" for mean, error in found]
            print(f"| {design} | {arguments.runs} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
