"""Figures 1 to 3 of Lian, Zhao and Lv (2019), with the pooled estimator beside theirs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil
from typing import Any

import numpy as np
from msgspec import structs

import commoncurve as cc
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.exchange import replayed
from commoncurve.engine.messages.stacks import Message
from commoncurve.model.options import make_options
from commoncurve.run.carriers.choice import open_carrier
from commoncurve.run.dispatch.methods import estimator
from reproduction import accuracy
from reproduction.report import Chart, Panel
from reproduction.runs import Cell, Measures, Plan, Results

HEADING = "The simulations of Lian, Zhao and Lv (2019)"
DESIGNS = {"paper": "random signs", "same_signs": "same signs"}
BETAS = {"strong": "β (4.1)", "spread": "β (4.2)"}
# Midpoints, for the integral of the squared error, and the points of the paper's Figure 3.
GRID = (np.arange(100) + 0.5) / 100
POINTS = np.arange(1, 10) / 10

THEIRS = "projected, paper's knots"
OURS = "projected, default knots"
ROBUST = "projected, default knots, robust errors"
POOLED = "pooled (our default)"
PLUGIN = "plug-in, paper's knots"
NAIVE = "naive, paper's knots"
CENTRAL = "centralised, paper's knots"
KNOWN = "pooled, true columns known"
STYLES = (POOLED, PLUGIN, THEIRS, NAIVE, OURS, ROBUST, CENTRAL, KNOWN)


@dataclass(frozen=True)
class Setting:
    """Each mapping gives the runs at the values of m, N or p. The others stay at `base`.

    N grows by adding sites of `site_rows`, and p grows at that size of site too. `central` is
    the runs of the one-site fits beside those two.
    """

    base: int
    site_rows: int
    sites: dict[int, int]
    rows: dict[int, int]
    columns: dict[int, int]
    central: int

    def sweeps(self) -> Iterator[tuple[str, int, tuple[int, int, int], int]]:
        """The axis, its value, (N, p, m) and the runs. Base sizes take the runs of their m."""
        base, usual = self.base, self.base // self.site_rows
        for sites, runs in self.sites.items():
            yield "m", sites, (base, base, sites), runs
        for axis, values in (("N", self.rows), ("p", self.columns)):
            yield axis, base, (base, base, 1), self.sites[1]
            yield axis, base, (base, base, usual), self.sites[usual]
            for value, runs in values.items():
                rows, columns = (value, base) if axis == "N" else (base, value)
                yield axis, value, (rows, columns, 1), self.central
                yield axis, value, (rows, columns, rows // self.site_rows), runs


SETTINGS = {
    "quick": Setting(1000, 200, {1: 2, 5: 3, 10: 3}, {1600: 2}, {1600: 2}, 1),
    "hour": Setting(5000, 1000, dict.fromkeys((1, 5, 10, 25, 50), 20), {11000: 4}, {11000: 4}, 2),
    "full": Setting(
        5000,
        1000,
        dict.fromkeys((1, 5, 10, 15, 20, 25, 50), 200),
        dict.fromkeys(range(7000, 15001, 2000), 200),
        dict.fromkeys(range(7000, 13001, 2000), 200),
        200,
    ),
}


def plan(setting: str) -> Plan:
    return {
        _cell(setting, design, beta, size): runs
        for design, beta in product(DESIGNS, BETAS)
        for _, _, size, runs in SETTINGS[setting].sweeps()
    }


def _cell(setting: str, design: str, beta: str, size: tuple[int, int, int]) -> Cell:
    base = SETTINGS[setting].base
    return Cell(wide if size[2] > 1 or size[:2] == (base, base) else central, (design, beta, *size))


def wide(seed: int, design: str, beta: str, rows: int, columns: int, sites: int) -> Measures:
    """Every estimator on one data set."""
    sim = cc.simulate(design, n=rows, p=columns, sites=sites, beta=beta, seed=seed)
    theirs = _replayed(sim, _their_formula(rows), {"method": "plugin"}, {"method": "naive"})
    ours = _replayed(sim, sim.formula, {"vcov": "robust"})
    known = " + ".join([sim.formula, *sim.support])
    fits = {
        PLUGIN: theirs[1],
        NAIVE: theirs[2],
        THEIRS: theirs[0],
        OURS: ours[0],
        ROBUST: ours[1],
        POOLED: cc.fit(sim.formula, sim.data, **sim.options, threads=1, progress=False),
        KNOWN: cc.fit(known, sim.data, site="site", intercept="common", threads=1, progress=False),
    }
    return {name: _measure(fit, sim) for name, fit in fits.items()}


def central(seed: int, design: str, beta: str, rows: int, columns: int, sites: int) -> Measures:
    """The centralised estimator alone."""
    sim = cc.simulate(design, n=rows, p=columns, sites=sites, beta=beta, seed=seed)
    return {THEIRS: _measure(_replayed(sim, _their_formula(rows))[0], sim)}


def _their_formula(rows: int) -> str:
    return f"y ~ s(w, k={4 + ceil(rows ** (1 / 9))})"


def _replayed(sim: cc.Simulation, formula: str, *variants: dict[str, str]) -> list[cc.Fit]:
    """The projected fit with the errors of (3.7), then variants made from the same replies."""
    options = make_options(formula, **sim.options, method="projected", vcov="model")
    replies: list[Message] = []
    with open_carrier(sim.data, cc.ReadOptions(), options, threads=1, progress=False) as (
        _,
        carrier,
    ):
        while isinstance(request := replayed(estimator(options), replies), Message):
            replies.append(carrier(request))
    fits = []
    for changes in ({}, *variants):
        estimate = replayed(estimator(structs.replace(options, **changes)), replies)
        assert isinstance(estimate, Estimate)
        fits.append(cc.Fit(estimate))
    return fits


def _measure(fit: cc.Fit, sim: cc.Simulation) -> dict[str, Any]:
    at = np.concatenate([GRID, POINTS])
    curve, truth = fit.curve(at), sim.curve(at)
    measures: dict[str, Any] = {"errors": (curve["estimate"].to_numpy() - truth)[: len(GRID)]}
    if curve["se"].notna().all():
        inside = (curve["lower"] <= truth) & (truth <= curve["upper"])
        measures["covered"] = inside.to_numpy()[len(GRID) :]
        measures["band"] = ((curve["band_lower"] <= truth) & (truth <= curve["band_upper"])).all()
    return measures


def charts(setting: str, results: Results) -> list[Chart]:
    return [
        *(_error_chart(setting, results, design) for design in DESIGNS),
        _bias_chart(setting, results),
        *(_pointwise_chart(setting, results, design) for design in DESIGNS),
        _coverage_chart(setting, results),
    ]


def _by_sites(setting: str, design: str, beta: str) -> list[tuple[int, Cell]]:
    sweeps = SETTINGS[setting].sweeps()
    return [(m, _cell(setting, design, beta, size)) for axis, m, size, _ in sweeps if axis == "m"]


def _error_chart(setting: str, results: Results, design: str) -> Chart:
    sizes = SETTINGS[setting]
    fixed = {
        "m": f"N = p = {sizes.base:,}",
        "N": f"p = {sizes.base:,}, n = {sizes.site_rows:,}",
        "p": f"N = {sizes.base:,}, n = {sizes.site_rows:,}",
    }
    chart = Chart(
        f"error-{design}",
        f"Figure 1, {DESIGNS[design]}: error against m, N and p",
        "The integral over (0, 1) of the squared error. The centralised estimator is the projected "
        "one on a data set with one site.",
        len(BETAS),
        STYLES,
    )
    for (axis, x, size, _), beta in product(sizes.sweeps(), BETAS):
        panel = Panel(f"{BETAS[beta]}, {fixed[axis]}", axis, "MSE", log=True)
        for name, found in results.measure(_cell(setting, design, beta, size), "errors").items():
            if name != ROBUST and (axis == "m" or size[2] > 1):
                chart.add(panel, name, x, accuracy.mean(found**2))
            if name == THEIRS and size[2] == 1:
                chart.add(panel, CENTRAL, x, accuracy.mean(found**2))
    return chart


def _bias_chart(setting: str, results: Results) -> Chart:
    chart = Chart(
        "bias",
        "Figure 2: bias and standard error against m",
        "Both are root mean squares over (0, 1), and their squares add up to the MSE. A bias too "
        "small for the runs to see is given as 0.",
        2,
        STYLES,
    )
    for design, beta in product(DESIGNS, BETAS):
        for sites, cell in _by_sites(setting, design, beta):
            for name, found in results.measure(cell, "errors").items():
                for label, statistic in (
                    ("bias", accuracy.bias),
                    ("standard error", accuracy.spread),
                ):
                    if name != ROBUST:
                        panel = Panel(f"{BETAS[beta]}, {DESIGNS[design]}", "m", label, log=True)
                        chart.add(panel, name, sites, statistic(found))
    return chart


def _pointwise_chart(setting: str, results: Results, design: str) -> Chart:
    chart = Chart(
        f"pointwise-{design}",
        f"Figure 3, {DESIGNS[design]}: coverage of 95% intervals along w",
        "Projected intervals are those of (3.7), unless marked robust. Pooled ones are robust.",
        len(BETAS),
    )
    for name, beta in product((THEIRS, OURS, ROBUST, POOLED), BETAS):
        panel = Panel(f"{BETAS[beta]}, {name}", "w", "coverage", level=0.95)
        for sites, cell in _by_sites(setting, design, beta):
            if (covered := results.measure(cell, "covered").get(name)) is not None:
                for w, events in zip(POINTS, covered.T, strict=True):
                    chart.add(panel, f"m = {sites}", w, accuracy.share(events))
    return chart


def _coverage_chart(setting: str, results: Results) -> Chart:
    chart = Chart(
        "coverage",
        "Coverage of 95% intervals and bands against m",
        "Pointwise coverage is the mean over w = 0.1, …, 0.9. A band covers if it holds the whole "
        "curve.",
        2,
        STYLES,
    )
    kinds = (
        ("covered", "pointwise coverage", accuracy.mean),
        ("band", "band coverage", accuracy.share),
    )
    for design, beta, (measure, label, statistic) in product(DESIGNS, BETAS, kinds):
        panel = Panel(f"{BETAS[beta]}, {DESIGNS[design]}", "m", label, level=0.95)
        for sites, cell in _by_sites(setting, design, beta):
            for name, found in results.measure(cell, measure).items():
                chart.add(panel, name, sites, statistic(found))
    return chart
