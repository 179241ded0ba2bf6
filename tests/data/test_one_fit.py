"""One table gives one fit, however it is saved, and no bytes give anything but our error."""

import csv
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import commoncurve as cc

WORDS = ["a", "Bb", "très bien", "þýðing", "x, y", "x; y", 'a "b"', '5" c', "it's", "p|q", "no. 1"]
WRITERS = {
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "xlsx": pd.DataFrame.to_excel,
    "ods": pd.DataFrame.to_excel,
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": lambda table, path: pyreadstat.write_sav(table, path, compress=True),
    "por": pyreadstat.write_por,
    "xpt": pyreadstat.write_xport,
}


@st.composite
def tables(draw, words=WORDS):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    levels, sites = (
        draw(st.lists(st.sampled_from(words), min_size=2, max_size=3, unique=True)) for _ in "gs"
    )
    w, x = rng.uniform(-5, 5, (2, 90)).round(draw(st.sampled_from([2, 3, 6])))
    table = pd.DataFrame(
        {"w": w, "x": x, "g": rng.choice(levels, 90), "dose": rng.choice([0.05, 2], 90)}
    )
    table["site"], table["y"] = np.resize(sites, 90), (np.sin(w) + x + rng.normal(size=90)).round(4)
    table.loc[draw(st.lists(st.integers(0, 89), max_size=3)), ["x", "g"]] = None
    return table[draw(st.permutations(list(table)))]


def assert_one_fit(path, table):
    one, other = (
        cc.fit("y ~ s(w, k=5, penalty=0.01) + x + g + C(dose)", data, site="site", threads=1)
        for data in (path, table)
    )
    pd.testing.assert_frame_equal(one.coefficients(), other.coefficients(), rtol=1e-8)
    pd.testing.assert_frame_equal(one.rows, other.rows)


@pytest.mark.parametrize("suffix", WRITERS)
@settings(max_examples=3)
@given(st.data())
def test_every_format_gives_the_tables_fit(suffix, data):
    # SPSS's portable format has only ASCII's letters, and not all of its symbols.
    table = data.draw(tables(["a", "Bb", "x, y"] if suffix == "por" else WORDS))
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[suffix](table, path := Path(folder, f"a.{suffix}"))
        assert_one_fit(path, table)


@settings(max_examples=50)
@given(
    tables(),
    st.fixed_dictionaries(
        {
            "sep": st.sampled_from(",;\t|"),
            "decimal": st.sampled_from(".,"),
            "lineterminator": st.sampled_from(["\n", "\r\n", "\r"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            "index": st.booleans(),
            "index_label": st.sampled_from([None, False]),
        }
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
    st.sampled_from(["", "Visits in 2020\n\n"]),
    st.sampled_from([None, "gz", "bz2", "zst", "lz4"]),
)
def test_every_dialect_gives_the_tables_fit(table, dialect, encoding, title, codec):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"a.csv.{codec}" if codec else "a.csv")
        with pa.output_stream(path) as file:
            file.write((title + table.to_csv(**dialect)).encode(encoding))
        assert_one_fit(path, table)


PIECES = [*(bytes([c]) for c in b',;\t"\n\r .-1\0\x1a\xe9\xff\xfe'), b"NA", b"\xef\xbf\xbe", b"y"]


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.integers(0, 45), st.sampled_from(PIECES)), max_size=6))
def test_any_text_is_read_or_raises_our_error(read, tmp_path, edits):
    text = b"y,w,g,site\n1,2.5,a,s\n3,4,b,t\n5,6,a,s\n"
    for at, piece in edits:
        text = text[:at] + piece + text[at:]
    (tmp_path / "a.csv").write_bytes(text)
    with suppress(cc.CommonCurveError):
        found = read(tmp_path / "a.csv")
        assert len(found.columns["y"]) + sum(found.dropped.values()) <= len(text.splitlines())
