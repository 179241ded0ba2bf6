from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from msgspec import structs
from numpy.testing import assert_allclose, assert_array_equal

from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import open_source
from commoncurve.data.whole import load_sites, read_wide_rows
from commoncurve.errors import CommonCurveError
from commoncurve.model.options import Options

NAMES = [f"x{i:03}" for i in range(300)]
OPTIONS = Options(formula="y ~ s(w) + g", site="site", sparse=("x*",), cluster="g")


@pytest.fixture
def wide(frame):
    rng = np.random.default_rng(1)
    values = pd.DataFrame(rng.integers(0, 3, (30, 300), dtype=np.int8), columns=NAMES)
    values["x001"] = 0.1
    values["x002"] = np.nan
    values["x003"] = 1e9 + rng.integers(0, 9, 30)
    values["x299"] = np.where(np.arange(30) % 4, rng.integers(0, 9, 30) / 4, np.nan).astype("f4")
    frame.loc[5, "y"] = np.nan
    return pd.concat([values[NAMES[::-1]], frame], axis=1)


def load(data, options=OPTIONS, **how):
    source = open_source(data)
    return load_sites(source.parts, resolve_schema(source, options), **how)


def saved(frame, kind, folder):
    if kind == "parquet":
        frame.to_parquet(folder / "a.parquet", row_group_size=7)
    elif kind == "mixed files":
        frame[:11].to_csv(folder / "a.csv")
        frame[11:].iloc[:, ::-1].to_parquet(folder / "b.parquet")
    return {"pandas": frame, "polars": pl.from_pandas(frame)}.get(kind, folder)


@pytest.mark.parametrize("kind", ["pandas", "polars", "parquet", "mixed files"])
@pytest.mark.parametrize("budget", [0, 5000, 10**9])
def test_sites_match_a_plain_group_by(wide, kind, budget, tmp_path, monkeypatch):
    for module in "part", "formats.frames", "formats.parquet":
        monkeypatch.setattr(f"commoncurve.data.{module}.TILE_CELLS", 256 * 8)
    monkeypatch.setattr("commoncurve.data.wide.panels.BLOCK_CELLS", 1000)
    sites = load(saved(wide, kind, tmp_path), budget=budget)
    assert list(sites) == ["007", "7", "Zürich"]
    assert sites["7"].chunk.dropped == {("7", "missing y"): 1}

    def check(name):
        rows, site = wide[(wide.site == name) & wide.y.notna()], sites[name]
        values = pd.DataFrame(rows[NAMES].to_numpy(float), columns=NAMES)
        expected = np.where(values.isna(), values.mean().fillna(0), values).T
        assert site.chunk.site.labels == [name]
        assert_array_equal(site.chunk.numbers["y"], rows.y)
        for factor in site.chunk.factors["g"], site.chunk.cluster:
            assert [factor.labels[code] for code in factor.codes] == rows.g.tolist()
        found = np.full_like(expected, np.nan)
        for where, block in site.wide.blocks():
            found[where] = block
        assert_allclose(found, expected, rtol=1e-14)
        index = np.array([299, 0, 256, 2])
        assert_array_equal(site.wide.columns(index), found[index])
        assert_allclose(site.wide.means, expected.mean(axis=1), rtol=1e-14)
        assert_allclose(site.wide.spreads, expected.std(axis=1), atol=1e-12)
        assert site.wide.spreads[1] == site.wide.spreads[2] == 0
        assert_array_equal(site.wide.measured, values.notna().any())
        assert site.wide.filled == values.drop(columns="x002").isna().sum().sum() > 0

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, sites))


@pytest.mark.parametrize("kind", ["frames", "files"])
def test_sites_on_different_arrays_load_as_their_outer_join(wide, kind, tmp_path):
    lacking = {"007": NAMES[::3], "7": NAMES[10:290], "Zürich": []}
    tables = {name: rows.drop(columns=lacking[name]) for name, rows in wide.groupby("site")}
    joined = load(pd.concat(tables.values()))
    if kind == "frames":
        found = load(tables, structs.replace(OPTIONS, site=None))
    else:
        for i, table in enumerate(tables.values()):
            table.to_csv(tmp_path / f"{i}.csv")
        found = load(tmp_path, budget=3000)
    for name, site in found.items():
        one, other = site.wide, joined[name].wide
        assert set(np.array(NAMES)[~one.measured]) == {"x002", *lacking[name]}
        assert_array_equal(one.measured, other.measured)
        assert one.filled == other.filled
        assert_array_equal([one.means, one.spreads], [other.means, other.spreads])
        blocks = np.vstack([block.copy() for _, block in one.blocks()])
        assert_array_equal(blocks, other.columns(np.arange(300)))
        assert not blocks[~one.measured].any()


def test_a_table_with_none_of_the_sparse_columns_is_named(wide):
    with pytest.raises(CommonCurveError, match=r"None of the sparse columns.* of site 'b'"):
        load({"a": wide, "b": wide.drop(columns=NAMES)}, structs.replace(OPTIONS, site=None))


def test_only_named_sites_are_loaded_and_an_absent_one_is_empty(wide):
    sites = load(wide, names=["7", "absent"])
    assert {name: len(site.chunk) for name, site in sites.items()} == {"7": 9, "absent": 0}
    assert sites["absent"].wide.columns(np.array([0])).shape == (1, 0)
    assert load(wide, Options(formula="y ~ s(w)"))["all"].wide is None


@pytest.mark.parametrize(("value", "message"), [(np.inf, "an infinite"), ("x", "'x'")])
def test_a_bad_sparse_value_is_named_with_its_row(wide, tmp_path, value, message):
    wide["x280"] = [1] * 12 + [value] + [1] * 17
    wide.to_csv(tmp_path / "a.csv")
    for data, row in (wide, 12), (tmp_path, 13):
        with pytest.raises(CommonCurveError, match=f"'x280' holds {message}.* row {row} "):
            load(data)


@pytest.mark.parametrize("kind", ["pandas", "parquet", "mixed files"])
def test_rows_for_prediction_keep_their_order_and_gaps(wide, kind, tmp_path):
    source = open_source(saved(wide, kind, tmp_path))
    schema, names = resolve_schema(source, OPTIONS), ["x299", "x000"]
    blocks = [block for part in source.parts for block in read_wide_rows(part, schema, names)]
    assert_array_equal(np.vstack(blocks), wide[names])


def test_real_genotypes_load(shared):
    options = Options(formula="alp ~ s(weight) + sex", site="batch", sparse=("snp_*",))
    site = load(shared / "mice.csv.gz", options, names=["2003-winter"])["2003-winter"]
    mice = pd.read_csv(shared / "mice.csv.gz", usecols=range(6)).query("batch == '2003-winter'")
    names = sorted(name for name in open_source(shared / "mice.csv.gz").columns if "snp_" in name)
    first = site.wide.columns(np.array([names.index(mice.columns[5])]))[0]
    assert_array_equal(first, mice.dropna(subset=["alp", "weight", "sex"]).iloc[:, 5])
