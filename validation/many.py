"""Many outcomes: false discoveries, and harmonising against what was planted.

    python -m validation.many cortex.csv.gz --runs 20

The table lends its people's sites, ages and sexes, and the noise of its `*_thickness` columns.
Harmonised values are compared with neuroHarmonize's if `--peer` names a Python that has it. It
needs an older NumPy than we do.
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable

import numpy as np
import pandas as pd

import commoncurve as cc
from validation.tables import markdown

FORMULA, PEOPLE = "~ s(age) + sex + ill", ["site", "age", "sex"]
Noise = Callable[[np.random.Generator, pd.DataFrame, int], np.ndarray]


def normal(rng: np.random.Generator, people: pd.DataFrame, count: int) -> np.ndarray:
    return rng.normal(size=(len(people), count))


def uneven(rng: np.random.Generator, people: pd.DataFrame, count: int) -> np.ndarray:
    """Its SD differs by site, and doubles from the youngest to the oldest."""
    site, names = people.site.factorize()
    by_age = 2 ** people.age.rank(pct=True).to_numpy()[:, None] / 1.5
    return normal(rng, people, count) * by_age * rng.uniform(0.6, 1.4, (len(names), count))[site]


def skewed(rng: np.random.Generator, people: pd.DataFrame, count: int) -> np.ndarray:
    return rng.exponential(size=(len(people), count)) - 1


def real(rng: np.random.Generator, people: pd.DataFrame, count: int) -> np.ndarray:
    """The table's own, with its tails and correlations, dealt out anew within each site."""
    found = cc.fit_many("~ s(age) + sex", people, "*_thickness", site="site").z_scores(people)
    within = (people.groupby("site").sample(frac=1, random_state=rng) for _ in range(count))
    place = np.argsort(people.groupby("site").sample(frac=1, random_state=0).index)
    draws = (found.loc[next(within).index[place]] for _ in range(-(-count // found.shape[1])))
    return np.hstack(list(draws))[:, :count]


NOISES: dict[str, Noise] = {
    "Normal": normal,
    "Uneven by site and age": uneven,
    "Skewed": skewed,
    "The scans' own": real,
}


def discoveries(people: pd.DataFrame, noise: Noise, seed: int, count: int = 1000) -> list[float]:
    """For a curve and then a shared term: the share of discoveries that are false, and the power.

    A fifth of the outcomes have each effect, and one in ten has gaps.
    """
    rng = np.random.default_rng(seed)
    ill, (site, names) = rng.integers(2, size=len(people)), people.site.factorize()
    y = noise(rng, people, count) + rng.normal(size=(len(names), count))[site]
    sizes, age = (rng.uniform(size=(2, count)) < 0.2) * 8 / np.sqrt(len(y)), people.age.to_numpy()
    y += np.outer(4 * np.sin((age - age.mean()) / age.std()), sizes[0]) + np.outer(ill, sizes[1])
    y[:, ::10][rng.uniform(size=len(y)) < 0.2] = np.nan
    fits = cc.fit_many(FORMULA, people[PEOPLE].assign(ill=ill), y, site="site", shared="*")
    figures = []
    for term, true in zip(["age", "ill"], sizes > 0, strict=True):
        found = (fits.tests(term).q_value < 0.05).to_numpy()
        figures += [(found & ~true).sum() / max(found.sum(), 1), found[true].mean()]
    return figures


def planted(table: pd.DataFrame, seed: int = 0) -> dict[str, float]:
    """Harmonise the table, shift and stretch each site anew, and harmonise that.

    Figures are in each measure's residual SDs. Those of sites are at the ones of 20 people or more.
    """
    rng, people, model = np.random.default_rng(seed), table[PEOPLE], "~ s(age) + sex"

    def fitted(values: pd.DataFrame, site: str | None = "site") -> cc.Fits:
        return cc.fit_many(model, people, values, site=site, shared="*")

    clean = fitted(values := table.filter(like="_thickness")).harmonise(people, outcomes=values)
    truth = fitted(clean, None)
    mean = pd.DataFrame({name: fit.predict(people) for name, fit in truth.items()})
    sd, (site, names) = (clean - mean).std(), people.site.factorize()
    shift = rng.normal(0, 1, (len(names), 1)) + rng.normal(0, 0.3, (len(names), len(sd)))
    scale = rng.lognormal(0, 0.4, (len(names), 1)) * rng.lognormal(0, 0.1, shift.shape)
    spoilt = mean + (clean - mean) * scale[site] + shift[site] * sd.to_numpy()
    mended = fitted(spoilt).harmonise(people, outcomes=spoilt)
    found, large = {}, people.groupby("site").age.transform("size") >= 20
    ages, curves = people.age.quantile([0.05, 0.25, 0.5, 0.75, 0.95]), []
    for name, values in {"planted": spoilt, "harmonised": mended}.items():
        by_site = ((values - mean) / sd)[large].groupby(people.site)
        found[f"SD of the sites' means, {name}"] = by_site.mean().std().mean()
        found[f"SD of their log SDs, {name}"] = np.log(by_site.std()).std().mean()
        curves = [fits.curves(ages).estimate for fits in (fitted(values, None), truth)]
        gaps = (curves[0] - curves[1]) / np.repeat(sd.to_numpy(), len(ages))
        found[f"RMS error of the curves, {name}"] = np.sqrt((gaps**2).mean())
    return found


PEER = """
import sys, numpy, pandas, neuroHarmonize
table = pandas.read_csv(sys.argv[1]).rename(columns={"site": "SITE"})
values, people = table.filter(like="_thickness").to_numpy(), table[["SITE", "age", "sex"]]
numpy.save(sys.argv[2], neuroHarmonize.harmonizationLearn(values, people, smooth_terms=["age"])[1])
"""


def beside_neuroharmonize(path: str, python: str) -> pd.Series:
    """Each measure's correlation between the two harmonised versions."""
    table = pd.read_csv(path)
    ours = cc.fit_many("~ s(age) + sex", table, "*_thickness", site="site").harmonise(table)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([python, "-c", PEER, path, saved := f"{folder}/values.npy"], check=True)
        return ours.corrwith(pd.DataFrame(np.load(saved), ours.index, ours.columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="A CSV file with the columns site, age, sex and *_thickness")
    parser.add_argument("--runs", type=int, default=20)
    peer = os.environ.get("NEUROHARMONIZE")
    parser.add_argument("--peer", default=peer, help="A Python that has neuroHarmonize")
    given = parser.parse_args()
    table = pd.read_csv(given.table)
    figures = planted(table)
    if given.peer:
        found = beside_neuroharmonize(given.table, given.peer)
        figures["Least correlation with neuroHarmonize"] = found.min()
    print(markdown(["Figure", "Value"], [[k, f"{v:.3f}"] for k, v in figures.items()]), end="\n\n")
    lines = []
    for name, noise in NOISES.items():
        for rows in table, table.sample(150, random_state=0).reset_index(drop=True):
            runs = [discoveries(rows, noise, seed) for seed in range(given.runs)]
            lines.append(
                [name, f"{len(rows):,}", *(f"{v:.1f}" for v in 100 * np.mean(runs, axis=0))]
            )
    print(markdown(["Noise", "Rows", "Curves: false", "found", "A term: false", "found"], lines))


if __name__ == "__main__":
    main()
