"""The figures of Cheng (2015): divide and conquer, efficiency boosting and the curve tests."""

from dataclasses import dataclass
from itertools import product
from math import log
from typing import Any

import numpy as np
import pandas as pd

import commoncurve as cc
from commoncurve.inference.quantiles import t_critical
from commoncurve.linalg.arrays import Floats
from reproduction import accuracy
from reproduction.report import Chart, Panel
from reproduction.runs import Cell, Measures, Plan, Results

HEADING = "The simulations of Cheng (2015)"
GRID = (np.arange(100) + 0.5) / 100
POINTS = np.arange(1, 20) / 20
MIDDLE = 9
RATIO = "log s / log N"
ORACLE_WIDTH = "oracle's width"
OWN_WIDTH = "own width"
# The sizes at which the talk shows coverage along w.
ALONG = (512, 1024)
SITE_ROWS = 100
POWER_ROWS = 1024
AMPLITUDES = (0.0, 0.03, 0.06, 0.09, 0.12, 0.18)


@dataclass(frozen=True)
class Setting:
    """`runs` is for most cells, and `few` for those that show only errors, which need fewer."""

    rows: tuple[int, ...]
    exponents: tuple[float, ...]
    apart: tuple[int, ...]
    sites: tuple[int, ...]
    tested: tuple[int, ...]
    runs: int
    few: int


_TENTHS = tuple(tenths / 10 for tenths in range(8))
SETTINGS = {
    "quick": Setting(ALONG, (0.0, 0.3, 0.5, 0.7), (1, 4, 16), (2, 5, 20), (8,), 5, 3),
    "hour": Setting((*ALONG, 4096), _TENTHS, (1, 4, 16, 64), (2, 5, 10, 20, 50), (4, 32), 100, 30),
    "full": Setting(
        (256, *ALONG, 2048, 4096, 8192),
        _TENTHS,
        (1, 2, 4, 8, 16, 32, 64, 128),
        (2, 3, 5, 10, 20, 50, 100),
        (4, 16, 64),
        1000,
        200,
    ),
}


def plan(setting: str) -> Plan:
    chosen = SETTINGS[setting]
    most = max(chosen.rows)
    cells = {
        Cell(split, (rows, round(rows**exponent))): chosen.runs
        for rows in chosen.rows
        for exponent in chosen.exponents
    }
    cells |= {Cell(apart, (most, splits)): chosen.few for splits in chosen.apart}
    # With a slope at each site, a site needs more rows than the last exponent leaves it.
    cells |= {Cell(oracle, (most, round(most**e))): chosen.few for e in chosen.exponents[:-1]}
    cells |= {Cell(boosting, (sites,)): chosen.runs for sites in chosen.sites}
    return cells | {Cell(power, (s, a)): chosen.runs for s in chosen.tested for a in AMPLITUDES}


def _fit(formula: str, data: pd.DataFrame, **options: Any) -> cc.Fit:
    return cc.fit(formula, data, intercept="common", threads=1, progress=False, **options)


def _curve(fit: cc.Fit, at: Floats) -> tuple[Floats, Floats]:
    """The curve and the half-widths of its 95% intervals, without simulating a band."""
    estimate = fit.estimate
    splines = estimate.model.smooths[0].spline.matrix(at)
    error = np.sqrt(np.vecdot(splines @ estimate.covariance, splines))
    return splines @ estimate.theta, t_critical(0.95, estimate.curves[0].degrees) * error


def _squared_errors(sim: cc.Simulation, curves: dict[str, Floats]) -> Measures:
    return {name: {"mse": np.mean((f - sim.curve(GRID)) ** 2)} for name, f in curves.items()}


def split(seed: int, rows: int, splits: int) -> Measures:
    """The average of the splits' fits, with the penalty chosen for all the rows."""
    sim = cc.simulate("bumps", n=rows, sites=splits, seed=seed)
    fit = _fit(sim.formula, sim.data, site="site", method="average")
    values, half = _curve(fit, POINTS)
    measures = _squared_errors(sim, {"average": _curve(fit, GRID)[0]})
    distances, oracle_half = np.abs(values - sim.curve(POINTS)), half
    if splits > 1:
        oracle_half = _curve(_fit(sim.formula, sim.data), POINTS)[1]
    return measures | {
        ORACLE_WIDTH: {"covered": distances <= oracle_half},
        OWN_WIDTH: {"covered": distances <= half, "width": 2 * half.mean()},
    }


def apart(seed: int, rows: int, splits: int) -> Measures:
    """The same against an average of fits that each chose their own penalty."""
    sim = cc.simulate("bumps", n=rows, sites=splits, seed=seed)
    alone = [_curve(_fit(sim.formula, part), GRID)[0] for _, part in sim.data.groupby("site")]
    together = _fit(sim.formula, sim.data, site="site", method="average")
    curves = {"average": _curve(together, GRID)[0], "each split tuned apart": np.mean(alone, 0)}
    return _squared_errors(sim, curves)


def oracle(seed: int, rows: int, sites: int) -> Measures:
    """Curves beside a slope that differs by site, against the fit that knows the slopes."""
    sim = cc.simulate("boosting", n=rows, sites=sites, seed=seed)
    fits = {
        "average": _fit(sim.formula, sim.data, site="site", method="average"),
        "pooled": _fit(sim.formula, sim.data, site="site"),
        "oracle that knows β": _fit("y ~ s(w)", sim.data.assign(y=sim.data["y"] - sim.linear)),
    }
    return _squared_errors(sim, {name: _curve(fit, GRID)[0] for name, fit in fits.items()})


def boosting(seed: int, sites: int) -> Measures:
    """Intervals for each site's slope."""
    sim = cc.simulate("boosting", n=sites * SITE_ROWS, sites=sites, seed=seed, dtype=float)
    pooled = _fit(sim.formula, sim.data, site="site")
    average = _fit(sim.formula, sim.data, site="site", method="average")
    tables = {
        "boosted by the average": average.coefficients(),
        "boosted by the pooled curve": pooled.coefficients(),
        "each site alone": pooled.coefficients(boosted=False),
        "oracle that knows f": _known_curve(sim),
    }
    truth = sim.coefficients["value"].to_numpy()
    return {
        name: {
            "covered": np.mean((table["lower"] <= truth) & (truth <= table["upper"])),
            "width": np.mean((table["upper"] - table["lower"]).to_numpy()),
        }
        for name, table in tables.items()
    }


def _known_curve(sim: cc.Simulation) -> pd.DataFrame:
    """Each site's least-squares interval from y - f(w)."""
    x = sim.data["x"].to_numpy().reshape(-1, SITE_ROWS)
    y = (sim.data["y"].to_numpy() - sim.curve(sim.data["w"])).reshape(x.shape)
    slopes = np.vecdot(x, y) / np.vecdot(x, x)
    variances = np.square(y - slopes[:, None] * x).sum(axis=1) / (SITE_ROWS - 1)
    half = t_critical(0.95, SITE_ROWS - 1) * np.sqrt(variances / np.vecdot(x, x))
    return pd.DataFrame({"lower": slopes - half, "upper": slopes + half})


def power(seed: int, splits: int, amplitude: float) -> Measures:
    """Both tests of f = 0, when the truth is the bumps times `amplitude`."""
    sim = cc.simulate("bumps", n=POWER_ROWS, sites=splits, seed=seed)
    data = sim.data.assign(y=sim.data["y"] - (1 - amplitude) * sim.curve(sim.data["w"]))
    fit = _fit(sim.formula, data, site="site", method="average")
    return {
        name: {"rejected": fit.test_curve(0, statistic=name).p_value < 0.05}
        for name in ("combined", "mean")
    }


def charts(setting: str, results: Results) -> list[Chart]:
    return [*_split_charts(results), _oracle_chart(results), *_inference_charts(results)]


def _ratio(cell: Cell) -> float:
    rows, splits = cell.arguments
    return round(log(splits) / log(rows), 2)


def _split_charts(results: Results) -> list[Chart]:
    phase = Chart(
        "splits",
        "Coverage and error against the number of splits",
        "The average of s fits to the bumps, with 95% intervals. The talk's oracle rule gives it "
        "the width of the fit to all rows. Our own width also allows for the bias that splitting "
        "adds. Mean coverage is over w = 0.05, 0.1, …, 0.95.",
        3,
    )
    along = Chart("along", "Coverage along w", "The same intervals, at each point.", len(ALONG))
    for kind, cell in product((ORACLE_WIDTH, OWN_WIDTH), results.cells(split)):
        if (covered := results.measure(cell, "covered").get(kind)) is None:
            continue
        rows, ratio = cell.arguments[0], _ratio(cell)
        name, middle = f"N = {rows:,}", accuracy.share(covered[:, MIDDLE])
        phase.add(Panel(f"At w = 0.5, {kind}", RATIO, "coverage", level=0.95), name, ratio, middle)
        panel = Panel(f"Over w, {kind}", RATIO, "mean coverage", level=0.95)
        phase.add(panel, name, ratio, accuracy.mean(covered))
        measure, label = ("mse", "MSE") if kind == ORACLE_WIDTH else ("width", "mean width")
        (found,) = results.measure(cell, measure).values()
        phase.add(Panel("The average", RATIO, label, log=True), name, ratio, accuracy.mean(found))
        for w, events in zip(POINTS, covered.T, strict=True) if rows in ALONG else ():
            panel = Panel(f"{name}, {kind}", "w", "coverage", level=0.95)
            along.add(panel, f"{RATIO} = {ratio:.1f}", w, accuracy.share(events))
    return [phase, along]


def _oracle_chart(results: Results) -> Chart:
    chart = Chart(
        "oracle",
        "Tuning each split apart, and the oracle that knows β",
        "`average` chooses one penalty for all N rows. A split that chooses its own smooths for "
        "its few rows, and averaging does not remove that bias.",
        2,
    )
    for trial, title in ((apart, "Bumps"), (oracle, "Bumps and a slope at each site")):
        for cell in results.cells(trial):
            panel = Panel(f"{title}, N = {cell.arguments[0]:,}", RATIO, "MSE", log=True)
            for name, found in results.measure(cell, "mse").items():
                chart.add(panel, name, _ratio(cell), accuracy.mean(found))
    return chart


def _inference_charts(results: Results) -> list[Chart]:
    boosted = Chart(
        "boosting",
        "Efficiency boosting",
        "The 95% intervals for a site's slope, averaged over the sites.",
        2,
    )
    title = f"Sites of {SITE_ROWS} rows"
    panels = {
        "covered": Panel(title, "sites", "coverage", level=0.95),
        "width": Panel(title, "sites", "width"),
    }
    for cell in results.cells(boosting):
        for measure, panel in panels.items():
            for name, found in results.measure(cell, measure).items():
                boosted.add(panel, name, cell.arguments[0], accuracy.mean(found))
    tests = Chart(
        "power",
        "Power of the two likelihood ratios",
        "Tests of f = 0 at the 5% level, when f is the bumps times an amplitude. `combined` takes "
        "the ratio at the combined fit, and `mean` averages the splits' own ratios.",
        3,
    )
    for cell in results.cells(power):
        splits, amplitude = cell.arguments
        panel = Panel(
            f"N = {POWER_ROWS:,}, s = {splits}", "amplitude", "rejection rate", level=0.05
        )
        for name, found in results.measure(cell, "rejected").items():
            tests.add(panel, name, amplitude, accuracy.share(found))
    return [boosted, tests]
