"""The default fit to a PLINK .bed of 10,000 people by 100,000 SNPs, and its peak memory.

`python -m benchmarks.bed --sites 4 --folder DIR` varies it, and keeps the files for the next run.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import commoncurve as cc
from benchmarks.common import apart, peak_mb

PEOPLE, SNPS, CONFOUNDERS, MISSING = 10_000, 100_000, 20, 0.01
SNPS_AT_ONCE = 500
# The curve is 2 w, so this is the difference between w = 0.5 and w = -0.5.
TRUTH = 2.0


def fit_figures(phenotypes: Path, bed: Path) -> tuple[float, float, float, float, int]:
    start = time.process_time()
    fit = cc.fit("y ~ s(w)", phenotypes, site="site", sparse=bed, id="IID", threads=1)
    seconds, peak = time.process_time() - start, peak_mb()
    row = fit.curve([0.5], reference=-0.5).iloc[0]
    return peak, seconds, row["estimate"], row["se"], fit.selected()["term"].nunique()


def write_cohort(bed: Path, people: int, snps: int, seed: int = 0) -> None:
    """Write independent SNPs and, last, the phenotypes, in another order than the .fam's."""
    from bed_reader import create_bed

    rng = np.random.default_rng(seed)
    ids, score = np.array([f"p{i}" for i in range(people)]), np.zeros(people)
    confounders = set(rng.choice(snps, CONFOUNDERS, replace=False).tolist())
    with create_bed(bed, people, snps, {"iid": ids}) as writer:
        for first in range(0, snps, SNPS_AT_ONCE):
            frequency = rng.uniform(0.05, 0.5, (min(SNPS_AT_ONCE, snps - first), 1))
            draws = rng.random((len(frequency), people), np.float32)
            calls = (draws < frequency**2).astype(np.int8) + (draws < 1 - (1 - frequency) ** 2)
            for snp, counts in enumerate(calls, start=first):
                if snp in confounders:  # These are never missing, or their mean would not do.
                    score += (counts - counts.mean()) / counts.std() / np.sqrt(CONFOUNDERS)
                else:
                    counts[rng.integers(people, size=int(MISSING * people))] = -127
                writer.write(counts)
    w = 0.6 * score + 0.8 * rng.normal(size=people)
    table = pd.DataFrame({"IID": ids, "w": w, "y": TRUTH * w + score + rng.normal(size=people)})
    table.sample(frac=1, random_state=seed).to_csv(bed.with_suffix(".csv"), index=False)


def measure(folder: Path, people: int, snps: int, sites: int) -> list[tuple[str, str]]:
    """Fit in a process of its own, so that its peak is the fit's alone."""
    bed, phenotypes = folder / f"{people}x{snps}.bed", folder / "phenotypes.csv"
    if not bed.with_suffix(".csv").exists():
        write_cohort(bed, people, snps)
    table = pd.read_csv(bed.with_suffix(".csv"))
    table.assign(site=table.index % sites).to_csv(phenotypes, index=False)
    peak, seconds, estimate, error, chosen = apart(fit_figures, phenotypes, bed)
    return [
        (f"Peak memory, {people:,} by {snps:,} at {sites} site(s)", f"{peak:,.0f} MB"),
        ("Processor time, one thread", f"{seconds:.0f} s"),
        (f"Contrast, truly {TRUTH:g}", f"{estimate:.3f} ± {error:.3f}"),
        (f"SNPs chosen, where {CONFOUNDERS} confound", str(chosen)),
    ]


def run() -> list[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        return measure(Path(folder), PEOPLE, SNPS, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True)
    for name, default in ("people", PEOPLE), ("snps", SNPS), ("sites", 1):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for row in measure(given.folder, given.people, given.snps, given.sites):
        print(*row, sep=": ")
