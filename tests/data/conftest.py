from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from commoncurve.data.reading import read_chunks
from commoncurve.data.schema import Schema, resolve_schema
from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.model.options import make_options


@dataclass
class Read:
    """All that was read, with the kept rows as plain lists."""

    columns: dict
    dropped: dict
    sites: set
    chunks: list
    schema: Schema


def _read(data, formula="y ~ s(w) + g", site="site", options=None, **reading):
    source = open_source(data, ReadOptions(**reading))
    schema = resolve_schema(source, make_options(formula, site=site, **(options or {})))
    chunks = [chunk for part in source.parts for chunk in read_chunks(part, schema)]
    columns, dropped = {}, Counter()
    for chunk in chunks:
        dropped.update(chunk.dropped)
        for name, values in chunk.numbers.items():
            columns.setdefault(name, []).extend(values.tolist())
        for name, factor in {"site": chunk.site, **chunk.factors}.items():
            columns.setdefault(name, []).extend(factor.labels[code] for code in factor.codes)
    sites = {name for chunk in chunks for name in chunk.site.labels}
    return Read(columns, dict(dropped), sites, chunks, schema)


@pytest.fixture
def read():
    return _read


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=30).round(2),
            "w": rng.uniform(1, 9, 30).round(2),
            "g": rng.choice(["très bien", "bad"], 30),
            "site": ["Zürich", "007", "7"] * 10,
        }
    )
