"""Measure a design's calibration, and judge each figure against a limit on both sides."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import commoncurve as cc
from validation.designs import SLOPE, TREATMENT, Design

LEVEL = 0.05
POINTS, REFERENCE = np.array([0.05, 0.15, 0.25, 0.35, 0.65, 0.75, 0.85, 0.95]), 0.5
TESTS = ("curve", "curve, mean", "equal", "Q", "given", "common curve", "proportional")
CANONICAL = ("gaussian", "binomial", "poisson", "quasibinomial")
# By kind of figure: the limits, and which of them only guards against being conservative.
LIMITS = {
    "se/SD": (0.9, 1.15, "high"),
    "se/RMSE": (0.9, 1.35, "high"),
    "covers": (0.93, 0.98, "high"),
    "covers on average": (0.93, 0.99, "high"),
    "worst point": (0.85, 1.0, ""),
    "band covers": (0.93, 1.0, ""),
    "bias/SD": (-1 / 3, 1 / 3, ""),
    "rejects": (0.02, 0.07, "low"),
    "total": (0.99, 1.01, ""),
    "range covers": (0.90, 0.98, "high"),
    "SD/truth": (0.85, 1.1, ""),
    "warns": (0.0, 0.01, ""),
}


@dataclass(frozen=True)
class Figure:
    """A `value` with its Monte Carlo `error`, from the `runs` that gave one."""

    kind: str
    value: float
    error: float
    runs: int
    few: bool = False

    @property
    def calibrated(self) -> bool:
        """Whether it lies within two Monte Carlo errors of its limits. NaN does not."""
        low, high, cautious = LIMITS[self.kind]
        margins = [2 * self.error] * 2
        if self.kind in (
            "rejects",
            "warns",
            "band covers",
            "worst point",
        ):
            # A share's error is taken at the limit, so that a share of zero can fail.
            margins = [2 * np.sqrt(limit * (1 - limit) / self.runs) for limit in (low, high)]
        above = self.value >= low - margins[0] or (self.few and cautious == "low")
        return above and (self.value <= high + margins[1] or (self.few and cautious == "high"))


def run(design: Design, seed: int, fitter: Callable[..., cc.Fit] = cc.fit) -> dict[str, object]:
    """One fit's errors, standard errors and p-values. What it declines to give is left out."""
    data = design.draw(seed)
    with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
        fit = fitter(design.formula, data, seed=seed, **design.arguments)
        predicted = fit.predict(data) if design.family in CANONICAL else None
        curve = fit.curve(POINTS, reference=REFERENCE, smooth="w", scale="link")
    table, truth = fit.coefficients().dropna(subset="se"), design.curve(POINTS)
    truth = truth - design.curve(np.array(REFERENCE))
    slopes = table[table["term"] == "x"]
    spread = design.slope_unit(slopes["site"].fillna(0).astype(int)).to_numpy()
    found = {
        "curve": along(curve, truth),
        "band": ((curve["band_lower"] < truth) & (truth < curve["band_upper"])).all(),
        "slope": misses(slopes, SLOPE, spread),
        "shared": misses(table[table["term"] == "treated"], TREATMENT),
        "note": any("rise and fall" in note for note in fit.notes),
    }
    if predicted is not None:
        weights = (data["weight"].to_numpy() if design.weights else 1.0) * ~np.isnan(predicted)
        predicted = predicted * np.asarray(data.get("trials", 1.0))
        found["total"] = np.nansum(weights * predicted) / np.sum(weights * data["y"].to_numpy())
    equal = _declinable(lambda: fit.test_heterogeneity("x"))
    if equal is not None:
        row = equal.table.iloc[0]
        found |= {
            "p equal": equal.p_value,
            "p Q": row["q_p_value"],
            "mean": row["estimate"] - SLOPE,
        }
    for name, test in {
        "curve": lambda: fit.test_curve(design.curve, "w"),
        "curve, mean": lambda: fit.test_curve(design.curve, "w", statistic="mean"),
        "given": lambda: fit.test_heterogeneity("x", null=SLOPE),
        "common curve": lambda: fit.test_common_curve("w"),
        "proportional": fit.test_proportional,
    }.items():
        if (result := _declinable(test)) is not None:
            found[f"p {name}"] = result.p_value
    return found


def figures(design: Design, runs: list[dict]) -> dict[str, Figure]:
    """Summarise runs. A p-value that is NaN makes its figure NaN."""
    by_site, overall = bool(design.few), design.few == "all"

    def column(name: str) -> np.ndarray:
        return np.array([found[name] for found in runs if name in found], float)

    ratio, covers, _ = curve_figures([found["curve"] for found in runs], overall)
    result = {"curve se/RMSE": ratio, "curve covers": covers}
    for name, few in (("slope", by_site), ("shared", overall)):
        count, error, square, se, covered = column(name).T

        def over_sd(means: np.ndarray) -> np.ndarray:
            count, error, square, se = means
            return se / np.sqrt(square * count - error**2)

        sums = np.array([count, error, square, se])
        result[f"{name} se/SD"] = Figure("se/SD", *jackknife(over_sd, sums), len(runs), few)
        share = jackknife(lambda means: means[0] / means[1], np.array([covered, count]))
        result[f"{name} covers"] = Figure("covers", *share, len(runs), few)
    shared = column("shared")
    for name, errors in (("shared", shared[shared[:, 0] > 0, 1]), ("mean", column("mean"))):
        if len(errors := errors[~np.isnan(errors)]) > 1:
            bias = errors.mean() / errors.std(ddof=1)
            result[f"{name} bias"] = Figure("bias/SD", bias, len(errors) ** -0.5, len(errors))
    result["band covers"] = Figure("band covers", column("band").mean(), 0.0, len(runs))
    if len(totals := column("total")):
        result["total"] = Figure("total", totals[np.abs(totals - 1).argmax()], 0.0, len(runs))
    result["note"] = Figure("warns", column("note").mean(), 0.0, len(runs))
    for name in TESTS:
        if len(p_values := column(f"p {name}")):
            share = np.where(np.isnan(p_values), np.nan, p_values < LEVEL).mean()
            few = overall if name == "curve" else by_site
            result[f"test {name}"] = Figure("rejects", share, 0.0, len(p_values), few)
    return result


def misses(
    table: pd.DataFrame, truth: np.ndarray | float, unit: np.ndarray | float = 1.0
) -> list[float]:
    """The number of estimates, and the sums of their errors, squared errors, SEs and hits.

    Estimates whose SDs differ are summed in each one's own `unit`.
    """
    errors = (table["estimate"].to_numpy() - truth) / unit
    covered = (table["lower"].to_numpy() < truth) & (truth < table["upper"].to_numpy())
    return [len(errors), errors.sum(), errors @ errors, (table["se"] / unit).sum(), covered.sum()]


def miss_figures(sums: np.ndarray, single: bool, cautious: bool = False) -> dict[str, Figure]:
    """From `misses` (5, runs): the `se`, what it `covers`, and a `single` value's `bias`."""
    count = sums.shape[1]
    kinds = ("se/SD", "covers") if single else ("se/RMSE", "covers on average")
    ratio = jackknife(lambda m: m[3] / np.sqrt(m[2] * m[0] - single * m[1] ** 2), sums)
    share = jackknife(lambda m: m[4] / m[0], sums)
    found = {
        "se": Figure(kinds[0], *ratio, count, cautious),
        "covers": Figure(kinds[1], *share, count, cautious),
    }
    if single:
        bias = sums[1].mean() / sums[1].std(ddof=1)
        found |= {"bias": Figure("bias/SD", bias, count**-0.5, count)}
        found |= {"covers": with_least_error(found["covers"], count)}
    return found


def with_least_error(share: Figure, count: int) -> Figure:
    """A share's error is at least that at its upper limit, though all of a few runs may cover."""
    return replace(share, error=max(share.error, np.sqrt(0.98 * 0.02 / count)))


def along(table: pd.DataFrame, truth: np.ndarray) -> list[list[float]]:
    """At each point of a curve, the squared error, the SE and whether the interval covers."""
    covered = (table["lower"].to_numpy() < truth) & (truth < table["upper"].to_numpy())
    return np.array([(table["estimate"].to_numpy() - truth) ** 2, table["se"], covered]).tolist()


def curve_figures(runs: list, few: bool = False) -> tuple[Figure, Figure, Figure]:
    """From `along` in each run: se / RMSE, the mean coverage, and that of the worst point.

    Each point has its own RMSE. One RMSE for all would exceed the mean of SEs that are each right.
    """
    values = np.array(runs, float).transpose(1, 2, 0)
    count, flat = values.shape[1], values.reshape(-1, len(runs))
    ratio = jackknife(lambda m: m[count : 2 * count].sum(0) / np.sqrt(m[:count]).sum(0), flat)
    return (
        Figure("se/RMSE", *ratio, len(runs), few),
        Figure("covers on average", *jackknife(lambda m: m.mean(0), values[2]), len(runs), few),
        Figure("worst point", float(values[2].mean(axis=1).min()), 0.0, len(runs)),
    )


def _declinable(test: Callable[[], cc.TestResult]) -> cc.TestResult | None:
    try:
        return test()
    except cc.CommonCurveError:
        return None


def jackknife(function: Callable, values: np.ndarray) -> tuple[float, float]:
    """A function of the means of `values` (quantities, runs), and its standard error."""
    runs, sums = values.shape[1], values.sum(axis=1, keepdims=True)
    left_out = function((sums - values) / (runs - 1))
    return float(function(sums / runs)[0]), float(left_out.std() * np.sqrt(runs - 1))
