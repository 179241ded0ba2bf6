"""Draw data with a known curve, to try the methods or to plan a study."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy.special import beta as beta_function
from scipy.special import ndtr

from commoncurve.errors import CommonCurveError, all_of, listing, nearest
from commoncurve.linalg.arrays import Floats, Ints

WIDE_DESIGNS = ("paper", "same_signs", "chain")
DESIGNS = (*WIDE_DESIGNS, "bumps", "boosting")
# Equations (4.1) and (4.2) of Lian, Zhao and Lv (2019). The two have the same length.
BETAS = {"strong": (1.0, 2.0, 1.0, 0.5, 2.0), "spread": (0.5, 1.0, 0.5, 0.25, 1.0) * 4}
# A guard against a mistyped size: this many values take 16 GB in single precision.
MAX_VALUES = 4_000_000_000


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated rows and the truth behind them.

    Fit them with `cc.fit(sim.formula, sim.data, **sim.options)`.

    Attributes:
        data: The columns `y`, `w` and `site` (1, 2, ...), then any predictors.
        curve: The true f, as a function of `w`.
        coefficients: The `site`, `term` and `value` of each coefficient that is not zero.
        support: The columns that have such a coefficient.
        linear: Each row's true x'β.
        noise: The standard deviation of the noise.
    """

    data: pd.DataFrame = field(repr=False)
    curve: Callable[[ArrayLike], Floats] = field(repr=False)
    coefficients: pd.DataFrame = field(repr=False)
    support: tuple[str, ...]
    linear: Floats = field(repr=False)
    noise: float
    formula: str
    options: dict[str, Any]


def simulate(
    design: str = "paper",
    *,
    n: int = 5_000,
    sites: int = 10,
    p: int | None = None,
    beta: str | None = None,
    noise: float | None = None,
    seed: int = 0,
    dtype: DTypeLike = np.float32,
) -> Simulation:
    """Draw rows from y = f(w) + x'β(site) + normal noise, with `w` uniform on (0, 1).

    The curve of `"bumps"` is from Shang and Cheng (2017), Journal of Machine Learning Research 18.

    Args:
        design: `"paper"` is section 4 of Lian, Zhao and Lv (2019): f = 4 sin 2πw / (2 − sin 2πw),
            normal columns with a correlation of 0.5 with each other and with the normal score of
            `w`, and signs of β drawn at each site. `"same_signs"` makes every sign positive.
            `"chain"` does too, with a correlation of 0.7^|i − j| along (w, x1, x2, ...).
            `"bumps"` has no columns, and f = 0.6 Beta(30, 17) + 0.4 Beta(3, 11) as densities.
            `"boosting"` adds one column `x`, correlated with `w`, with a slope of j at site j.
        n: The rows in all, shared between the sites as evenly as they can be.
        sites: The number of sites.
        p: The number of columns in the first three designs: 1,000 unless given.
        beta: In those designs, `"strong"` (5 effects; the default) or `"spread"` (20 weaker ones).
        noise: The noise's standard deviation: unless given, 3 in those designs and 1 in the others.
        seed: The same arguments and seed give the same rows.
        dtype: float32 or float64, for the predictors. `y` and `w` are always float64.

    Examples:
        >>> cc.simulate("boosting", n=100, sites=2).data.head(2).round(2)
              y     w  site     x
        0  2.93  0.64     1  0.12
        1  0.11  0.27     1 -0.50
    """
    _check_choice("design", design, DESIGNS)
    _check_whole("sites", sites, 1)
    _check_whole("n", n, sites, ", to give each site a row")
    _check_whole("seed", seed, 0)
    if dtype not in (np.float32, np.float64, float, "float32", "float64"):
        raise CommonCurveError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")
    wide = design in WIDE_DESIGNS
    noise = (3.0 if wide else 1.0) if noise is None else noise
    if not isinstance(noise, Real) or not 0 <= noise < math.inf:
        raise CommonCurveError(f"noise must be a finite number of 0 or more, not {noise!r}.")
    if not wide and (p is not None or beta is not None):
        raise CommonCurveError(f"p= and beta= go with {listing(WIDE_DESIGNS)}, not {design!r}.")

    rng = np.random.default_rng(seed)
    options = {"site": "site", "intercept": "common"}
    if wide:
        p, beta = 1_000 if p is None else p, "strong" if beta is None else beta
        _check_choice("beta", beta, tuple(BETAS))
        _check_whole("p", p, len(BETAS[beta]), f", for beta={beta!r}")
        _check_size(n, p)
        w, x = _normal_columns(rng, n, p, dtype, chain=design == "chain")
        names = [f"x{j}" for j in range(1, p + 1)]
        slopes = np.tile(BETAS[beta], (sites, 1))
        if design == "paper":
            slopes *= rng.choice((-1.0, 1.0), slopes.shape)
        options["sparse"] = "x*"
    else:
        names = ["x"] if design == "boosting" else []
        _check_size(n, len(names))
        w = rng.random(n)
        x = ((rng.uniform(-1, 1, (len(names), n)) + 2 * w - 1) / 2).astype(dtype)
        slopes = np.tile(np.arange(1.0, sites + 1)[:, None], len(names))

    curve = _wave if wide else _bumps
    site = np.arange(n) * sites // n
    support = tuple(names[: slopes.shape[1]])
    linear = np.einsum("ji,ij->i", x[: len(support)], slopes[site])
    y = curve(w) + linear + noise * rng.standard_normal(n)
    return Simulation(
        data=_table(y, w, site, x, names),
        curve=curve,
        coefficients=_coefficients(slopes, support),
        support=support,
        linear=linear,
        noise=float(noise),
        formula="y ~ s(w) + x" if design == "boosting" else "y ~ s(w)",
        options=options,
    )


def _wave(w: ArrayLike) -> Floats:
    sine = np.sin(2 * np.pi * np.asarray(w, dtype=np.float64))
    return 4 * sine / (2 - sine)


def _bumps(w: ArrayLike) -> Floats:
    u = np.clip(np.asarray(w, dtype=np.float64), 0, 1)
    high = u**29 * (1 - u) ** 16 / beta_function(30, 17)
    low = u**2 * (1 - u) ** 10 / beta_function(3, 11)
    return 0.6 * high + 0.4 * low


def _normal_columns(
    rng: np.random.Generator, n: int, p: int, dtype: Any, chain: bool, *, correlation: float = 0.7
) -> tuple[Floats, NDArray[np.floating]]:
    """Return `w` and a p × n array of columns, in time and memory proportional to its size.

    In a `chain`, each is a first-order autoregression on the one before, with this `correlation`.
    """
    score = rng.standard_normal(n)
    x = rng.standard_normal((p, n), dtype=dtype)
    if chain:
        previous = score.astype(dtype)
        for column in x:
            column *= math.sqrt(1 - correlation**2)
            column += correlation * previous
            previous = column
    else:  # Half of each variance comes from one common factor.
        common = rng.standard_normal(n)
        score = (score + common) * math.sqrt(0.5)
        x += common.astype(dtype)
        x *= math.sqrt(0.5)
    return ndtr(score), x


def _table(
    y: Floats, w: Floats, site: Ints, x: NDArray[np.floating], names: list[str]
) -> pd.DataFrame:
    """Lay out the rows, with `x` as one block that is not copied."""
    table = pd.DataFrame(x.T, columns=names, copy=False)
    table.insert(0, "y", y)
    table.insert(1, "w", w)
    table.insert(2, "site", site + 1)
    return table


def _coefficients(slopes: Floats, support: tuple[str, ...]) -> pd.DataFrame:
    site, term = np.nonzero(slopes)
    terms = [support[j] for j in term]
    return pd.DataFrame({"site": site + 1, "term": terms, "value": slopes[site, term]})


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise CommonCurveError(
            f"{name} must be one of {all_of(choices)}, not {value!r}."
            + nearest(str(value), choices)
        )


def _check_whole(name: str, value: int, least: int, reason: str = "") -> None:
    if not isinstance(value, Integral) or value < least:
        raise CommonCurveError(
            f"{name} must be an integer of at least {least:,}{reason}, not {value!r}."
        )


def _check_size(n: int, p: int) -> None:
    if int(n) * (int(p) + 3) > MAX_VALUES:
        raise CommonCurveError(
            f"{n:,} rows of {p + 3:,} columns pass the limit of {MAX_VALUES:,} values. "
            "Lower n or p, or draw the rows in parts with different seeds."
        )
