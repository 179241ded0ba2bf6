"""How often the tests find what is there, and what a site gains from the others' rows."""

import numpy as np
from scipy.special import stdtrit

import commoncurve as cc
from validation.calibration import LEVEL
from validation.designs import Design, wave

PLAIN = Design(sites=20, rows=100, noise="equal", smooth="s(w, k=12)")


def _fit(data) -> cc.Fit:
    return cc.fit(PLAIN.formula, data, **PLAIN.arguments)


def one_slope(seed: int) -> dict[str, float]:
    data = PLAIN.draw(seed)
    x = data["x"].where(data["site"] == 0)
    data["y"] += 5 / np.sqrt(((x - x.mean()) ** 2).sum()) * x.fillna(0)
    result = _fit(data).test_heterogeneity()
    named = "0" in result.table["sites_differing"].iloc[0]
    return {"heterogeneity rejects": result.p_value < LEVEL, "and names the site": named}


def faint_curve(seed: int) -> dict[str, float]:
    data = PLAIN.draw(seed)
    fit = _fit(data.assign(y=data["y"] - 0.85 * wave(data["w"])))
    statistics = ("combined", "mean")
    return {
        f'`"{s}"` rejects flat': fit.test_curve(statistic=s).p_value < LEVEL for s in statistics
    }


def one_curve(seed: int) -> dict[str, float]:
    data = PLAIN.draw(seed)
    data["y"] += np.where(data["site"] == 0, 0.8 * np.cos(2 * np.pi * data["w"]), 0)
    return {"common curve rejects": _fit(data).test_common_curve().p_value < LEVEL}


def boosting(seed: int, sites: int = 50, rows: int = 100) -> dict[str, float]:
    """Coverage of the slopes, and mean widths over that of least squares with f known."""
    sim = cc.simulate("boosting", n=sites * rows, sites=sites, seed=seed, dtype=np.float64)
    fit = cc.fit(sim.formula, sim.data, **sim.options, threads=1)
    x = sim.data["x"].to_numpy().reshape(sites, rows)
    y = (sim.data["y"] - sim.curve(sim.data["w"])).to_numpy().reshape(sites, rows)
    squares = (x**2).sum(axis=1)
    residuals = y - x * ((x * y).sum(axis=1) / squares)[:, None]
    errors = np.sqrt((residuals**2).sum(axis=1) / (rows - 1) / squares)
    known, truth, found = 2 * stdtrit(rows - 1, 0.975) * errors.mean(), np.arange(sites) + 1, {}
    for name, boosted in (("boosted", True), ("unboosted", False)):
        table = fit.coefficients(boosted=boosted)
        found[f"{name} coverage"] = ((table["lower"] < truth) & (truth < table["upper"])).mean()
        found[f"{name} width"] = (table["upper"] - table["lower"]).mean() / known
    return found


DESIGNS = {
    "One site's slope is 5 standard errors off": one_slope,
    "The curve is 0.15 sin 2πw": faint_curve,
    "One site's curve is off by 0.8 cos 2πw": one_curve,
    '`cc.simulate("boosting")` at 50 sites of 100': boosting,
}
