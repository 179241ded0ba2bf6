"""Coverage along a whole curve, for each basis and for the average of splits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import commoncurve as cc
from commoncurve.linalg.arrays import Floats

Curve = Callable[[Floats], Floats]
MEASURES = ["Intervals", "Low third", "Middle third", "High third", "Band"]


def bumps(seed: int, n: int, basis: str = "bspline", **options: Any) -> tuple[cc.Fit, Curve]:
    drawn = cc.simulate("bumps", n=n, sites=1, seed=seed)
    formula = f"y ~ s(w, basis={basis!r})"
    return cc.fit(formula, drawn.data, intercept="common", threads=1, **options), drawn.curve


def noisy(seed: int, long_tail: bool) -> tuple[cc.Fit, Curve]:
    """Either w is lognormal, or it is uniform and the noise triples along it."""
    rng = np.random.default_rng(seed)
    w = rng.lognormal(0, 1, 2000) if long_tail else rng.random(2000)

    def curve(w: Floats) -> Floats:
        return np.sin(2 * np.log1p(w) if long_tail else 2 * np.pi * w)

    data = pd.DataFrame({"w": w, "y": rng.normal(curve(w), 0.5 if long_tail else 0.5 + w)})
    return cc.fit("y ~ s(w)", data, intercept="common", threads=1), curve


DESIGNS: dict[str, Callable[[int], tuple[cc.Fit, Curve]]] = {
    "noise triples along w": partial(noisy, long_tail=False),
    "long tail in w": partial(noisy, long_tail=True),
    "bumps, N = 1,024": partial(bumps, n=1024),
    "bumps, N = 16,384": partial(bumps, n=16_384),
    "bumps, N = 1,024, average of 7": partial(bumps, n=1024, method="average", splits=7),
    "bumps, N = 16,384, average of 18": partial(bumps, n=16_384, method="average", splits=18),
    **{
        f"bumps, N = 1,024, {basis}": partial(bumps, n=1024, basis=basis)
        for basis in ("sobolev", "gaussian", "polynomial")
    },
}


def run(design: str, seed: int) -> dict[str, float]:
    """The share of 101 even points that intervals cover, by thirds too, and if the band did."""
    fit, curve = DESIGNS[design](seed)
    table = fit.curve()
    truth = curve(table["w"].to_numpy())
    covered = ((table["lower"] < truth) & (truth < table["upper"])).to_numpy()
    band = ((table["band_lower"] < truth) & (truth < table["band_upper"])).all()
    shares = [covered.mean(), *(third.mean() for third in np.array_split(covered, 3)), band]
    return dict(zip(MEASURES, map(float, shares), strict=True))
