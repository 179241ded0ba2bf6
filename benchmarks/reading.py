"""The CPU that reading takes, from opening the data to its last checked chunk."""

import csv
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from commoncurve.data.reading import read_chunks
from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import open_source
from commoncurve.data.whole import load_sites
from commoncurve.model.options import make_options

ROWS, REPEATS = 500_000, 9
FORMULA = "y ~ s(w) + x + treated + ward"


def cpu_ms(data: Any, formula: str = FORMULA, **options: Any) -> str:
    """The least of several readings."""
    seconds = []
    for _ in range(REPEATS):
        start, source = time.process_time(), open_source(data)
        schema = resolve_schema(source, make_options(formula, site="site", **options))
        if schema.sparse:
            load_sites(source.parts, schema)
        else:
            sum(len(chunk) for part in source.parts for chunk in read_chunks(part, schema))
        seconds.append(time.process_time() - start)
    return f"{1000 * min(seconds):.1f} ms of CPU"


def run() -> list[tuple[str, str]]:
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(ROWS, 3)).round(4), columns=["y", "w", "x"])
    rows = rows.assign(treated=rng.integers(2, size=ROWS), site=rng.integers(20, size=ROWS))
    rows = rows.assign(note="as before", ward=rng.choice(["north", "south"], ROWS), day=1)
    wide = pd.DataFrame(rng.integers(3, size=(5_000, 2_000), dtype=np.int8)).add_prefix("rs")
    lines = rows.assign(note=np.where(rng.random(ROWS) < 0.01, "well,\nat home", "as before"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows.to_parquet(folder / "rows.parquet")
        rows.to_csv(folder / "plain.csv", index=False)
        rows.to_csv(folder / "quoted.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
        lines.to_csv(folder / "lines.csv", index=False)
        (folder / "many").mkdir()
        for number in range(100):
            rows[number::1000].to_parquet(folder / "many" / f"{number}.parquet")
        return [
            (f"{ROWS:,} rows of a table", cpu_ms(rows)),
            ("Parquet", cpu_ms(folder / "rows.parquet")),
            ("CSV", cpu_ms(folder / "plain.csv")),
            ("CSV with quoted text", cpu_ms(folder / "quoted.csv")),
            ("CSV with cells of several lines", cpu_ms(folder / "lines.csv")),
            ("100 small Parquet files", cpu_ms(folder / "many")),
            ("5,000 by 2,000 genotypes", cpu_ms(wide.join(rows), sparse="rs*")),
        ]
