"""A small cohort, and a writer of PLINK files that owes nothing to the reader."""

from pathlib import Path

import numpy as np
import pandas as pd

FORMULA = "y ~ s(w)"


def cohort(rows=120, columns=12):
    """Return phenotypes and counts with a few gaps. `rs00` and `rs01` confound the curve."""
    rng = np.random.default_rng(0)
    counts = rng.binomial(2, 0.4, (rows, columns)).astype(float)
    w = rng.uniform(size=rows) + 0.2 * counts[:, 0]
    y = np.sin(3 * w) + 2 * counts[:, 0] - 2 * counts[:, 1] + 0.5 * rng.normal(size=rows)
    counts[rng.random(counts.shape) < 0.02] = np.nan
    people = pd.DataFrame({"person": [f"p{i}" for i in range(rows)], "y": y, "w": w})
    people["site"] = ["a", "b"] * (rows // 2)
    people.loc[3, "y"] = np.nan
    return people, pd.DataFrame(counts, columns=[f"rs{k:02}" for k in range(columns)])


def write_bed(path, counts, iids, fids=None, alleles=None):
    """`counts` are of the first allele of each SNP, which is A against G unless `alleles` says.

    Each byte holds four people from its low bits up: 0 for two copies of the first allele, 2 for
    one, 3 for none, and 1 for no call.
    """
    path, values = Path(path), counts.to_numpy(float).T
    codes = np.select([values == 2, values == 1, values == 0], [0, 2, 3], 1)
    codes = np.pad(codes, ((0, 0), (0, -len(counts) % 4))).reshape(len(values), -1, 4)
    path.write_bytes(b"\x6c\x1b\x01" + (codes @ [1, 4, 16, 64]).astype(np.uint8).tobytes())
    people = zip(iids if fids is None else fids, iids, strict=True)
    path.with_suffix(".fam").write_text("".join(f"{f} {i} 0 0 0 -9\n" for f, i in people))
    pairs = ((name, *(alleles or {}).get(name, "AG")) for name in counts)
    lines = (f"1\t{name}\t0\t{k + 1}\t{a}\t{b}\n" for k, (name, a, b) in enumerate(pairs))
    path.with_suffix(".bim").write_text("".join(lines))
    return path


def linked_cohort(rows=600):
    """Return phenotypes and 40 SNPs. `rs10` acts on y, and two on each side nearly repeat it."""
    rng = np.random.default_rng(0)
    counts = rng.binomial(2, 0.4, (rows, 40))
    for k in (8, 9, 11, 12):
        counts[:, k] = np.where(rng.random(rows) < 0.02, counts[:, k], counts[:, 10])
    w = rng.uniform(size=rows)
    people = pd.DataFrame({"person": [f"p{i}" for i in range(rows)], "w": w, "rs10": counts[:, 10]})
    people["y"] = np.sin(3 * w) + 0.7 * counts[:, 10] + rng.normal(size=rows)
    people["site"] = ["a", "b", "c"] * (rows // 3)
    return people, pd.DataFrame(counts, columns=[f"rs{k:02}" for k in range(40)])


def write_linked_bed(path, counts):
    """The SNPs lie 100 kb apart from 0: the first 20 on chromosome 4, and the rest on X."""
    path = write_bed(path, counts, [f"p{i}" for i in range(len(counts))])
    lines = (f"{4 if k < 20 else 23} {x} 0 {k % 20 * 100_000} A G\n" for k, x in enumerate(counts))
    path.with_suffix(".bim").write_text("".join(lines))
    return path
