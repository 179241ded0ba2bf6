"""The designs on which the default fit with sparse columns is measured.

One run draws its columns once, and every design of that run shares them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

import commoncurve as cc
from commoncurve.datasets.simulation import BETAS
from commoncurve.linalg.arrays import Floats, Ints

ROWS = 5_000
NOISE = 3.0
UNEQUAL = (2000, 1000, 500, 500, *[100] * 5, *[30] * 10, *[10] * 14, *[4] * 15)


@dataclass(frozen=True)
class Case:
    """Rows to fit, and the truth. `slopes` holds each site's coefficient of `t`, if it has one."""

    data: pd.DataFrame
    curve: Callable[[Floats], Floats]
    support: list[str]
    slopes: dict[str, float] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Draws:
    """The columns of one run."""

    run: int
    p: int

    @cached_property
    def equal(self) -> cc.Simulation:
        return cc.simulate("paper", n=ROWS, p=self.p, seed=2 * self.run)

    @cached_property
    def chain(self) -> cc.Simulation:
        return cc.simulate("chain", n=ROWS, p=self.p, seed=2 * self.run + 1)

    def case(self, name: str) -> Case:
        return DESIGNS[name](self, np.random.default_rng([self.run, crc32(name.encode())]))


def _even(sites: int) -> Ints:
    return np.arange(ROWS) * sites // ROWS


def _names(count: int) -> list[str]:
    return [f"x{k}" for k in range(1, count + 1)]


def _replaced(data: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    data = data.copy(deep=False)
    for name, values in columns.items():
        data[name] = values
    return data


def published(design: str, beta: str, sites: int, draws: Draws, rng: np.random.Generator) -> Case:
    """A design of `cc.simulate`, with a new outcome on the run's columns."""
    drawn, site = draws.chain if design == "chain" else draws.equal, _even(sites)
    effects = np.tile(BETAS[beta], (sites, 1))
    if design == "paper":
        effects *= rng.choice((-1, 1), effects.shape)
    support = _names(effects.shape[1])
    y = drawn.curve(drawn.data["w"]) + (drawn.data[support].to_numpy() * effects[site]).sum(axis=1)
    data = _replaced(drawn.data, y=y + NOISE * rng.standard_normal(ROWS), site=site)
    return Case(data, drawn.curve, support, options={"intercept": "common"})


def _with_term(
    drawn: cc.Simulation,
    rng: np.random.Generator,
    site: Ints,
    effects: Floats,
    noise: Floats | None = None,
    data: pd.DataFrame | None = None,
    intercept: str = "common",
) -> Case:
    """Add a term `t`, half of whose variance or more comes from x2, x5 and x12."""
    data, sites = drawn.data if data is None else data, site.max() + 1
    effects = np.broadcast_to(effects, (sites, effects.shape[-1]))
    names, slopes = _names(effects.shape[1]), rng.uniform(0, 2, sites)
    t = 0.6 * data[["x2", "x5", "x12"]].to_numpy(float).sum(axis=1) + rng.standard_normal(ROWS)
    y = drawn.curve(data["w"]) + (data[names].to_numpy() * effects[site]).sum(axis=1)
    y += slopes[site] * t + (NOISE * rng.standard_normal(ROWS) if noise is None else noise)
    return Case(
        _replaced(data, y=y, site=site, t=t),
        drawn.curve,
        [name for name, used in zip(names, effects.any(axis=0), strict=True) if used],
        {str(j): slope for j, slope in enumerate(slopes)},
        {"intercept": intercept},
    )


def different_supports(draws: Draws, rng: np.random.Generator) -> Case:
    """Each of 50 sites has 3 of the first 15 chain columns, and 2 of the next 185."""
    effects = np.zeros((50, 200))
    for row in effects:
        columns = [*rng.choice(15, 3, replace=False), *15 + rng.choice(185, 2, replace=False)]
        row[columns] = rng.permutation(BETAS["strong"])
    return _with_term(draws.chain, rng, _even(50), effects)


def weak_effects(draws: Draws, rng: np.random.Generator) -> Case:
    """The first 100 chain columns each have an effect of 0.1."""
    return _with_term(draws.chain, rng, _even(50), np.full(100, 0.1))


def unequal_sites(draws: Draws, rng: np.random.Generator) -> Case:
    """48 sites of 4 to 2,000 rows."""
    site = np.repeat(np.arange(len(UNEQUAL)), UNEQUAL)
    return _with_term(draws.chain, rng, site, np.array(BETAS["strong"]))


def varying_noise(draws: Draws, rng: np.random.Generator) -> Case:
    """The noise's standard deviation rises from 0.6 to 5.4 along `w`."""
    noise = NOISE * (0.2 + 1.6 * draws.chain.data["w"].to_numpy()) * rng.standard_normal(ROWS)
    return _with_term(draws.chain, rng, _even(50), np.array(BETAS["strong"]), noise)


def heavy_tails(draws: Draws, rng: np.random.Generator) -> Case:
    """Noise is t on 3 degrees of freedom, and each column x becomes x|x|, with kurtosis 11.7."""
    names = _names(draws.p)
    x = draws.chain.data.iloc[:, 3:].to_numpy()
    data = pd.DataFrame(x * np.abs(x) * np.float32(3**-0.5), columns=names, copy=False)
    data["w"] = draws.chain.data["w"]
    noise = NOISE * rng.standard_t(3, ROWS) / np.sqrt(3)
    return _with_term(draws.chain, rng, _even(50), np.array(BETAS["strong"]), noise, data)


def site_intercepts(draws: Draws, rng: np.random.Generator) -> Case:
    """The same-signs design, with site intercepts of standard deviation 5."""
    site = _even(50)
    noise = rng.normal(0, 5, 50)[site] + NOISE * rng.standard_normal(ROWS)
    return _with_term(draws.equal, rng, site, np.array(BETAS["strong"]), noise, intercept="site")


def logistic(draws: Draws, rng: np.random.Generator) -> Case:
    """10 sites of 500 rows and 1,000 chain columns, with the curve and the effects scaled down."""
    drawn, site, support = draws.chain, _even(10), _names(5)
    data = drawn.data.iloc[:, : 3 + 1_000]

    def curve(w: Floats) -> Floats:
        return drawn.curve(w) / 3

    t = 0.6 * data[["x2", "x5", "x12"]].to_numpy(float).sum(axis=1) + rng.standard_normal(ROWS)
    slopes, effects = rng.uniform(-0.5, 0.5, 10), 0.3 * np.array(BETAS["strong"])
    eta = curve(data["w"].to_numpy()) + data[support].to_numpy() @ effects + slopes[site] * t
    y = rng.random(ROWS) < expit(eta + rng.normal(-0.5, 0.5, 10)[site])
    by_site = {str(j): slope for j, slope in enumerate(slopes)}
    options = {"family": "binomial", "intercept": "site"}
    return Case(_replaced(data, y=y, t=t, site=site), curve, support, by_site, options)


def diffuse_confounding(sites: int, draws: Draws, rng: np.random.Generator) -> Case:
    """200 nearly independent columns give half the variance of `w`'s normal score between them,
    and each has an effect of 0.1. None of them can be chosen, so all rests on the correction.
    """
    drawn, step = draws.chain, draws.p // 200
    support = _names(draws.p)[step - 1 :: step][:200]
    total = drawn.data[support].to_numpy(float).sum(axis=1)
    w = ndtr((total / total.std() + ndtri(rng.random(ROWS))) / np.sqrt(2))
    y = drawn.curve(w) + 0.1 * total + NOISE * rng.standard_normal(ROWS)
    data = _replaced(drawn.data, y=y, w=w, site=_even(sites))
    return Case(data, drawn.curve, support, options={"intercept": "common"})


Design = Callable[[Draws, np.random.Generator], Case]
PUBLISHED: dict[str, Design] = {
    f"{design}-{beta}-{sites}": partial(published, design, beta, sites)
    for design in ("paper", "same_signs", "chain")
    for beta in BETAS
    for sites in (10, 50)
}
HARDER: tuple[Design, ...] = (
    different_supports,
    weak_effects,
    unequal_sites,
    varying_noise,
    heavy_tails,
    site_intercepts,
    logistic,
)
DIFFUSE = {f"diffuse_confounding-{m}": partial(diffuse_confounding, m) for m in (1, 10)}
DESIGNS = PUBLISHED | {design.__name__: design for design in HARDER} | DIFFUSE
