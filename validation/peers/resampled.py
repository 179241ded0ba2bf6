"""Judge our intervals by simulation, where a model's errors and R's disagree.

The table stands for the population, and the fit to all of it for the truth. Each run draws as many
rows, or clusters, with replacement.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd

from validation.peers.models import Model, model
from validation.peers.ours import fit_here
from validation.tables import markdown


def drawn(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """A cluster that is drawn twice counts as two."""
    units = rows.get("cluster", rows.index)
    members = list(rows.groupby(units).indices.values())
    chosen = [members[k] for k in np.random.default_rng(seed).choice(len(members), len(members))]
    found = rows.iloc[np.concatenate(chosen)].reset_index(drop=True)
    if "cluster" in rows:
        found["cluster"] = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
    return found


def coverage(whole: Model, runs: int) -> pd.Series:
    """For each figure, the share of the runs that gave it in which its interval covered."""
    truth, hits = fit_here(whole).figures, []
    for seed in range(runs):
        found = fit_here(replace(whole, rows=drawn(whole.rows, seed)), whole.points)
        known = (name for name in truth if np.isfinite(found.reaches.get(name, np.nan)))
        hits.append({k: abs(found.figures[k][0] - truth[k][0]) <= found.reaches[k] for k in known})
    return pd.DataFrame(hits, dtype=float).mean()


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m validation.peers.resampled", description=__doc__
    )
    parser.add_argument("models", nargs="+", help="such as median/sites/Ecdat/Fatality")
    parser.add_argument("--runs", type=int, default=100)
    given, rows = parser.parse_args(), []
    for name in given.models:
        found = 100 * coverage(model(name), given.runs)
        rows.append([name, f"{found.mean():.0f}", f"{found.min():.0f} ({found.idxmin()})"])
    print(markdown(["Model", "Covers", "Worst figure"], rows))


if __name__ == "__main__":
    main()
