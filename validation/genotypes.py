"""Coverage with confounders planted among real genotypes.

    python -m validation.genotypes TABLE --out FILE --runs 100

The table's columns that match `--columns` are the genotypes. Some of them sum to a score, which
gives half the variance of the normal score of `w` and adds one standard deviation to the outcome.
Each finished fit is appended to the file, so running the command again resumes it.
"""

import argparse
import json
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import commoncurve as cc
from commoncurve.linalg.arrays import Floats
from commoncurve.wide.notes import CORRECTED, WIDENED

POINTS = np.array([0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9])
CONFOUNDERS = ("5", "20", "100", "all", "pc3", "pc6")
# A cell is sites/confounders, and then perhaps a variant: a term, shared or own, or a family.
CELLS = (*(f"{sites}/{kind}" for sites in (1, 4, 10) for kind in CONFOUNDERS), "4/by-site")
VARIANTS = ("4/20/own", "4/20/shared", "4/20/binomial", "4/20/poisson")


@dataclass(frozen=True)
class Genotypes:
    """The names of the table's columns begin with "g"."""

    table: pd.DataFrame

    @cached_property
    def standard(self) -> Floats:
        values = self.table.to_numpy(float)
        return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-9)

    @cached_property
    def components(self) -> Floats:
        return np.linalg.eigh(self.standard @ self.standard.T)[1][:, ::-1]

    def score(self, kind: str, rng: np.random.Generator) -> Floats:
        """A principal component, or so many random columns with random signs."""
        if kind.startswith("pc"):
            score = self.components[:, int(kind[2:]) - 1]
        else:
            total = self.table.shape[1]
            chosen = rng.choice(total, total if kind == "all" else int(kind), replace=False)
            effects = np.zeros(total)
            effects[chosen] = rng.choice([-1, 1], len(chosen))
            score = self.standard @ effects
        return score / score.std()


def measure(genotypes: Genotypes, cell: str, run: int) -> dict[str, Any]:
    """Fit with the genotypes as `sparse=`, and again with the true score as a term."""
    count, kind, variant = (*cell.split("/"), "")[:3]
    rng, rows = np.random.default_rng([run, crc32(cell.encode())]), len(genotypes.table)
    site = rng.permutation(rows) % int(count)
    if kind == "by-site":
        score = np.choose(site, [genotypes.score("20", rng) for _ in range(int(count))])
    else:
        score = genotypes.score(kind, rng)
    w = ndtr((score + rng.standard_normal(rows)) / np.sqrt(2))
    eta, formula = np.sin(2 * np.pi * w) + score, "y ~ s(w)"
    data: dict[str, Any] = {"site": site, "w": w, "score": score}
    options: dict[str, Any] = {"site": "site", "threads": 1}
    if variant in ("own", "shared"):
        other = genotypes.score(kind, rng)
        data |= {"t": (other + rng.standard_normal(rows)) / np.sqrt(2), "score": score + other}
        eta, formula = eta + 0.5 * data["t"] + other, "y ~ s(w) + t"
        options["shared"] = "t" if variant == "shared" else None
    data["y"] = eta + rng.standard_normal(rows)
    size = 0.5 if variant in ("binomial", "poisson") else 1.0
    if size < 1:
        options["family"] = variant
        events = rng.random(rows) < expit(size * eta)
        data["y"] = events if variant == "binomial" else rng.poisson(np.exp(size * eta))
    table = pd.DataFrame(data)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No rows were used", cc.CommonCurveWarning)
        fit = cc.fit(formula, table.join(genotypes.table), sparse="g*", **options)
    given = cc.fit(f"{formula} + score", table, **options)
    found, best = (each.curve(POINTS, reference=0.5, scale="link") for each in (fit, given))
    truth = size * np.sin(2 * np.pi * POINTS)
    result = {
        "coverage": float(((found["lower"] <= truth) & (truth <= found["upper"])).mean()),
        "se": float(found["se"].mean()),
        "best_se": float(best["se"].mean()),
        "bias": float(np.mean((found["estimate"] - truth) * np.sign(POINTS - 0.5))),
        "withheld": bool(found["se"].isna().any()),
        "corrected": any(note.startswith(CORRECTED) for note in fit.notes),
        "widened": any(note.startswith(WIDENED) for note in fit.notes),
        "within": any("its own rows" in note for note in fit.notes),
    }
    if "t" in data:
        slopes = fit.coefficients().query("term == 't'")
        result["term_bias"] = float(slopes["estimate"].mean() - 0.5)
        result["term"] = float(((slopes["lower"] <= 0.5) & (slopes["upper"] >= 0.5)).mean())
    return result


def resumed(
    out: Path, runs: range, cells: Iterable[str], one: Callable[[str, int], dict[str, Any]]
) -> pd.DataFrame:
    """The results in the file, after adding `one` for each cell and run that it lacks."""
    results = list(map(json.loads, out.read_text().splitlines() if out.exists() else []))
    done = {(result["cell"], result["run"]) for result in results}
    for run, cell in product(runs, cells):
        if (cell, run) not in done:
            results.append({"cell": cell, "run": run, **one(cell, run)})
            with out.open("a") as file:
                file.write(json.dumps(results[-1]) + "\n")
    return pd.DataFrame(results)


def percent(values: pd.Series) -> str:
    return f"{100 * values.mean():.1f} ± {100 * values.sem():.1f}" if values.count() else ""


def summarise(results: pd.DataFrame) -> str:
    """A Markdown table of means over runs, with the Monte Carlo errors of coverage."""
    names = "Runs | Intervals, % | se ÷ true score's | Corrected, % | Withheld, % | Term `t`, %"
    lines = [f"| Sites/confounders | {names} |", "|---" * 7 + "|"]
    for cell, runs in results.reindex(columns=[*dict.fromkeys([*results, "term"])]).groupby(
        "cell", sort=False
    ):
        ratio = runs["se"].mean() / runs["best_se"].mean()
        shares = [f"{100 * runs[name].mean():.0f}" for name in ("corrected", "withheld")]
        cells = [cell, len(runs), percent(runs["coverage"]), f"{ratio:.2f}", *shares]
        lines.append(f"| {' | '.join(map(str, [*cells, percent(runs['term'])]))} |")
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV file with a column for each marker")
    parser.add_argument("--columns", default="*", help="a pattern for the markers' names")
    parser.add_argument("--out", type=Path, required=True, help="a file of JSON lines")
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first run")
    parser.add_argument("--cells", nargs="+", default=[*CELLS, *VARIANTS])
    given = parser.parse_args(arguments)
    table = pd.read_csv(given.table, usecols=lambda name: fnmatch(name, given.columns))
    genotypes = Genotypes(pd.DataFrame(table.to_numpy(np.int8)).add_prefix("g"))
    runs = range(given.first, given.first + given.runs)
    print(summarise(resumed(given.out, runs, given.cells, partial(measure, genotypes))))


if __name__ == "__main__":
    main()
