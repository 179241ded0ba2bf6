"""The calibration of margins, joint tests and the place of a minimum.

python -m validation.reporting [--runs N] [DESIGN ...]
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import commoncurve as cc
from commoncurve.linalg.arrays import Floats
from validation.calibration import LEVEL, Figure, jackknife
from validation.tables import markdown

RUNS = 200
POINTS = [0.1, 0.4, 0.9]
MEANS: dict[str, Callable] = {"gaussian": np.asarray, "binomial": expit, "poisson": np.exp}
# Each curve, and the place of its minimum.
SHAPES: dict[str, tuple[Callable[[Floats], Floats], float]] = {
    "bowl": (lambda w: 4 * (w - 0.4) ** 2, 0.4),
    "faint": (lambda w: (w - 0.4) ** 2, 0.4),
    "lopsided": (lambda w: 2 * np.exp(-8 * w) + 1.5 * w - 0.8, np.log(16 / 1.5) / 8),
    "rising": (lambda w: w, 0.0),
    "flat": (lambda w: 0 * w, 0.5),
}


@dataclass(frozen=True)
class Design:
    """The predictor is `baseline` + a site's level + shape(w) + x / 2 + `effect` treated.

    One row in ten is treated. The factor `group` has no effect, and levels as 9 : 3 : 1 : 1.
    A measurement's noise is twice as large among the treated and in the last group. `clusters`
    share a normal effect and most of their group, and lie within sites unless they are `spanning`.
    `level` and `slope` are the SDs between sites of their levels and of the treatment's `effect`.
    """

    family: str = "gaussian"
    sites: int = 10
    rows: int = 100
    baseline: float = 0.0
    shape: str = "bowl"
    clusters: int = 0
    spanning: bool = False
    weights: bool = False
    slope: float = 0.0
    level: float = 0.5
    effect: float = -0.5
    options: dict = field(default_factory=lambda: {"shared": "*"})

    def draw(self, seed: int) -> tuple[pd.DataFrame, Callable[..., float]]:
        """The rows, and their true mean with `w` or `treated` set."""
        rng, count = np.random.default_rng(seed), self.sites * self.rows
        site = np.arange(count) // self.rows
        x = rng.normal(size=count)
        w, treated = ndtr(0.4 * x + 0.9 * rng.normal(size=count)), 1 * (rng.random(count) < 0.1)
        shares, clusters = np.array([9, 3, 1, 1]) / 14, self.clusters or count
        cluster = (
            np.arange(count) % clusters if self.spanning else np.arange(count) * clusters // count
        )
        group = rng.choice(4, count, p=shares)
        group = np.where(rng.random(count) < 0.3, rng.choice(4, clusters, p=shares)[cluster], group)
        weight = rng.lognormal(0.3 * x, 0.5) if self.weights else np.ones(count)
        rest = self.baseline + rng.normal(0, self.level, self.sites)[site] + x / 2
        effect = rng.normal(self.effect, self.slope, self.sites)[site]

        def means(w: Floats | float = w, treated: Floats | float = treated) -> Floats:
            return MEANS[self.family](rest + SHAPES[self.shape][0](w) + effect * treated)

        shared = rng.normal(0, 0.5 if self.clusters else 0.0, clusters)[cluster]
        if self.family == "gaussian":
            y = means() + shared + rng.normal(size=count) * (1 + (treated | (group == 3)))
        elif self.family == "binomial":  # A normal copula, which leaves each row's risk as it is.
            spread = np.sqrt(1.25 if self.clusters else 1.0)
            y = 1 * (ndtr((shared + rng.normal(size=count)) / spread) < means())
        else:
            y = rng.poisson(means() * rng.gamma(2, 1 / 2, count))
        columns = {"y": y, "w": w, "x": x, "treated": treated, "site": site, "cluster": cluster}
        rows = pd.DataFrame(columns | {"group": np.array(list("abcd"))[group], "weight": weight})
        return rows, lambda **values: float(np.average(means(**values), weights=weight))

    def fit(self, rows: pd.DataFrame, seed: int) -> cc.Fit:
        return cc.fit(
            "y ~ s(w, k=12) + x + treated + group",
            rows,
            site="site",
            family=self.family,
            cluster="cluster" if self.clusters else None,
            weights="weight" if self.weights else None,
            seed=seed,
            threads=1,
            **self.options,
        )


RANDOM = {"intercept": "random", "shared": "*"}
DESIGNS = {
    "Measurements": Design(),
    "Terms by site": Design(sites=5, rows=300, options={}),
    "Weights, lopsided curve": Design(weights=True, shape="lopsided"),
    "20 clusters within 5 sites": Design(sites=5, rows=200, clusters=20),
    "15 clusters across sites": Design(clusters=15, spanning=True),
    "Faint curve": Design(shape="faint"),
    "Flat curve, common intercept": Design(
        sites=1, rows=500, shape="flat", options={"intercept": "common"}
    ),
    "Random treatment, rising curve": Design(
        slope=0.4, shape="rising", options=RANDOM | {"random": "treated"}
    ),
    "Events": Design("binomial", rows=200, baseline=-1.5),
    "Events, 100 sites of 20": Design("binomial", 100, 20, baseline=-2.5),
    "Events, 100 random sites of 20": Design("binomial", 100, 20, baseline=-2.5, options=RANDOM),
    "Events, 600 people of 3 visits, SD 2": Design(
        "binomial", 600, 3, baseline=-2.0, level=2.0, effect=2.5, options=RANDOM
    ),
    "Events, 30 clusters across sites": Design(
        "binomial", rows=200, baseline=-1.5, clusters=30, spanning=True
    ),
    "Overdispersed counts": Design("poisson"),
}


def run(design: Design, seed: int) -> dict[str, Floats | float]:
    """For each kind of margin, the errors, standard errors and hits (3, values); and the rest."""
    rows, truth = design.draw(seed)
    arms, untreated = {"treated": [1]}, {"treated": 0}
    with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
        fit = design.fit(rows, seed)
        margins = partial(fit.margins, rows, rows="fixed")  # The truth is of these rows.
        along = np.array([truth(w=w) for w in POINTS])
        one, other = truth(treated=1), truth(treated=0)
        found: dict[str, Floats | float] = {
            "mean": _misses(margins({"treated": [0]}), other),
            "treated": _misses(margins(arms), one),
            "difference": _misses(margins(arms, untreated), one - other),
            "along": _misses(margins({"w": POINTS}), along),
            "contrast": _misses(
                margins({"w": POINTS[::2]}, {"w": POINTS[1]}), along[::2] - along[1]
            ),
        }
        if design.family != "gaussian":
            table = margins(arms, untreated, scale="ratio")
            table[["estimate", "lower", "upper"]] = np.log(table[["estimate", "lower", "upper"]])
            found["ratio"] = _misses(table, np.log(one / other))
    p_values, lowest = fit.test_terms().set_index("term")["p_value"], fit.minimum().iloc[0]
    place = np.clip(SHAPES[design.shape][1], rows["w"].min(), rows["w"].max())
    found["minimum"] = float(lowest["lower"] <= place <= lowest["upper"])
    found["width"] = lowest["upper"] - lowest["lower"]
    found["place"] = lowest["estimate"] - place
    found["factor"] = p_values["group"]
    if design.shape == "flat":
        found["curve"] = p_values["s(w)"]
    return found


def figures(runs: list[dict]) -> dict[str, Figure]:
    """Margins along the curve are judged as a curve is, and the rest as coefficients."""
    found = {}
    for name in ("mean", "treated", "difference", "ratio", "along", "contrast"):
        if name not in runs[0]:
            continue
        errors, se, hits = np.stack([each[name] for each in runs], axis=1)
        curve = name in ("along", "contrast")
        sums = np.array([se, errors**2, errors * (not curve)]).mean(axis=2)
        ratio = jackknife(lambda means: means[0] / np.sqrt(means[1] - means[2] ** 2), sums)
        share = jackknife(lambda means: means[0], hits.mean(axis=1)[None])
        found[f"{name} se"] = Figure("se/RMSE" if curve else "se/SD", *ratio, len(runs))
        found[f"{name} covers"] = Figure(
            "covers on average" if curve else "covers", *share, len(runs)
        )
        if not curve:
            bias = errors.mean() / errors.std(ddof=1)
            found[f"{name} bias"] = Figure("bias/SD", bias, len(runs) ** -0.5, len(runs))
    hits = np.array([[each["minimum"] for each in runs]])
    found["minimum covers"] = Figure(
        "covers on average", *jackknife(lambda means: means[0], hits), len(runs)
    )
    for name in {"factor", "curve"} & runs[0].keys():
        p_values = np.array([each[name] for each in runs])
        p_values = p_values[~np.isnan(p_values)]
        found[f"{name} rejects"] = Figure("rejects", np.mean(p_values < LEVEL), 0.0, len(p_values))
    return found


def tables(results: dict[str, list[dict]]) -> str:
    """Margins, then the tests and the minimum. What is not calibrated is in bold, and listed."""
    found = {name: figures(runs) for name, runs in results.items()}

    def cell(name: str, *keys: str) -> str:
        return ", ".join(_text(found[name][key]) for key in keys if key in found[name])

    kinds = ("mean", "treated", "difference", "ratio", "along", "contrast")
    margins = [[n, *(cell(n, f"{k} se", f"{k} covers") for k in kinds)] for n in found]
    rest = [
        [
            name,
            *(cell(name, key) for key in ("factor rejects", "curve rejects", "minimum covers")),
            f"{np.median([each['width'] for each in runs]):.2f}",
            f"{3.92 * np.std([each['place'] for each in runs]):.2f}",
        ]
        for name, runs in results.items()
    ]
    missed = [
        f"- {name}: {key} {figure.value:.3f}"
        for name in found
        for key, figure in found[name].items()
        if not figure.calibrated
    ]
    first = ["Untreated", "Treated", "Difference", "Ratio", "Along w", "Difference in w"]
    second = ["Factor rejected", "Flat curve rejected", "Minimum covered", "Width", "3.92 SD"]
    blocks = [markdown(["Design", *first], margins), markdown(["Design", *second], rest)]
    return "\n\n".join([*blocks, "\n".join(["Not calibrated:", *missed] if missed else [])])


def _misses(table: pd.DataFrame, truth: Floats | float) -> Floats:
    hits = (table["lower"] < truth) & (truth < table["upper"])
    return np.array([table["estimate"] - truth, table["se"], hits], float)


def _text(figure: Figure) -> str:
    text = f"{figure.value:.2f}" if "/" in figure.kind else f"{100 * figure.value:.1f}"
    return text if figure.calibrated else f"**{text}**"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", metavar="DESIGN", help="The start of a name.")
    parser.add_argument("--runs", type=int, default=RUNS)
    given = parser.parse_args()
    names = [name for name in DESIGNS if name.startswith(tuple(given.designs or [""]))]
    print(tables({n: [run(DESIGNS[n], seed) for seed in range(given.runs)] for n in names}))


if __name__ == "__main__":
    main()
