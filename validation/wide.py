"""Coverage of the default fit with sparse columns: `python -m validation.wide --out FILE`.

Each finished fit is appended to the file, so running the command again resumes it. The tables
are printed at the end, or at once with `--runs 0`.
"""

import argparse
import json
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import commoncurve as cc
from commoncurve.wide.notes import CORRECTED, WIDENED
from validation.wide_designs import DESIGNS, PUBLISHED, Case, Draws

POINTS = np.arange(1, 10) / 10
GRID = np.linspace(0.01, 0.99, 99)


def curve_results(fit: cc.Fit, case: Case) -> dict[str, float]:
    """Squared error and band coverage over the grid, and interval coverage at nine points."""
    level = 0.0
    if case.options["intercept"] == "site":
        used = [name for name, rows in fit.estimate.accounts.used.items() if rows]
        level = case.curve(case.data["w"][case.data["site"].astype(str).isin(used)]).mean()
    w = case.data["w"]
    grid = GRID[(w.min() <= GRID) & (w.max() >= GRID)]
    at = np.concatenate([POINTS, grid])
    table, truth = fit.curve(at), case.curve(at) - level
    covered = (table["lower"] <= truth) & (truth <= table["upper"])
    banded = (table["band_lower"] <= truth) & (truth <= table["band_upper"])
    return {
        "mse": float(((table["estimate"] - truth)[len(POINTS) :] ** 2).mean()),
        "coverage": float(covered[: len(POINTS)].mean()),
        "band": float(banded.all()),
    }


def measure(case: Case, with_oracle: bool) -> dict[str, Any]:
    formula = "y ~ s(w) + t" if case.slopes else "y ~ s(w)"
    options = {"site": "site", "threads": 1, "sparse": "x*", **case.options}
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No rows were used", cc.CommonCurveWarning)
        fit = cc.fit(formula, case.data, **options)
    result: dict[str, Any] = {"seconds": time.process_time() - start, **curve_results(fit, case)}
    result["columns"] = len(fit.selected()) / len(fit.estimate.names)
    result["rows"] = fit.n_used
    result["corrected"] = float(any(note.startswith(CORRECTED) for note in fit.notes))
    result["widened"] = float(any(note.startswith(WIDENED) for note in fit.notes))
    if case.slopes:
        table = fit.coefficients().query("term == 't'").dropna(subset="se")
        truth = table["site"].map(case.slopes).astype(float)
        result["term"] = float(((table["lower"] <= truth) & (truth <= table["upper"])).mean())
    if with_oracle:
        data = case.data[["y", "w", "site", *case.support]]
        oracle = cc.fit(" + ".join([formula, *case.support]), data, **options | {"sparse": None})
        result["oracle"] = curve_results(oracle, case)["mse"]
    return result


def tables(results: pd.DataFrame) -> str:
    """Markdown tables of means over runs, each ± its Monte Carlo standard error."""

    def percent(values: pd.Series) -> str:
        return (
            "" if values.isna().all() else f"{100 * values.mean():.1f} ± {100 * values.sem():.1f}"
        )

    def ratio(runs: pd.DataFrame) -> str:
        value = runs["mse"].mean() / runs["oracle"].mean()
        error = (runs["mse"] - value * runs["oracle"]).sem() / runs["oracle"].mean()
        return f"{value:.2f} ± {error:.2f}"

    head = "| Design | Runs | Intervals, % | Band, % | {} | Columns a site | Corrected, % |"
    head += " Widened, % |\n" + "|---" * 8 + "|"
    first, second = [head.format("MSE ÷ true columns'")], [head.format("Term `t`, %")]
    for name in DESIGNS:
        if len(runs := results[results["design"] == name]):
            last = ratio(runs) if name in PUBLISHED else percent(runs["term"])
            cells = [name, len(runs), percent(runs["coverage"]), percent(runs["band"]), last]
            cells += [f"{runs['columns'].mean():.1f}"]
            cells += [f"{100 * runs[share].mean():.0f}" for share in ("corrected", "widened")]
            (first if name in PUBLISHED else second).append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join([*first, "", *second])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a file of JSON lines")
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--p", type=int, default=5_000, help="sparse columns, at least 200")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    given = parser.parse_args(arguments)
    lines = given.out.read_text().splitlines() if given.out.exists() else []
    results = [result for result in map(json.loads, lines) if result["p"] == given.p]
    done = {(result["design"], result["run"]) for result in results}
    for run in range(given.runs):
        draws = Draws(run, given.p)
        for name in given.designs:
            if (name, run) not in done:
                result = measure(draws.case(name), name in PUBLISHED)
                results.append({"design": name, "p": given.p, "run": run, **result})
                with given.out.open("a") as file:
                    file.write(json.dumps(results[-1]) + "\n")
    fields = ["design", "mse", "oracle", "coverage", "band", "term", "columns", "corrected"]
    print(tables(pd.DataFrame(results, columns=[*fields, "widened"])))


if __name__ == "__main__":
    main()
