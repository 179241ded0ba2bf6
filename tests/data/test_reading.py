import pickle
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commoncurve.data.reading import read_chunks
from commoncurve.data.schema import prediction_schema, resolve_schema
from commoncurve.data.sources import open_source
from commoncurve.errors import CommonCurveError
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options

TABLES = {
    "pandas": lambda f: f,
    "objects": lambda f: f.astype(object),
    "nullable": lambda f: f.convert_dtypes(),
    "arrow-backed": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda f: f.astype({"g": "category", "site": "category"}),
    "filtered": lambda f: f.set_axis(f.index[::-1] * 3),
    "polars": pl.from_pandas,
    "polars categorical": lambda f: pl.from_pandas(f).cast({"g": pl.Categorical}),
    "polars lazy": lambda f: pl.from_pandas(f).lazy(),
    "sparse": lambda f: f.astype({"y": "Sparse[float]", "w": pd.SparseDtype(float, 0)}),
    "dataset": lambda f: pyarrow.dataset.dataset(pa.table(f)),
    "arrow": pa.table,
    "stream": lambda f: pa.table(f).to_reader(max_chunksize=7),
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_table_gives_its_complete_rows(read, frame, kind):
    frame.loc[[0, 1], "y"] = np.nan
    frame.loc[[1, 2], "g"] = None
    frame.loc[3, "site"] = None
    frame["unused"] = np.nan
    found = read(TABLES[kind](frame))
    assert found.columns == frame.iloc[4:, :4].to_dict("list")
    assert found.chunks[0].rows.tolist() == list(range(4, 30))
    assert found.dropped == {
        ("Zürich", "missing y"): 1,
        ("007", "missing y"): 1,
        ("7", "missing g"): 1,
        (None, "missing site"): 1,
    }


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([None, 1.5]),
            st.sampled_from([None, 0.0, 2.0]),
            st.sampled_from([None, -128, 3, 127]),
        ),
        max_size=12,
    )
)
def test_each_row_is_kept_or_counted_once(rows):
    y, weight, site = ([row[i] for row in rows] for i in range(3))
    table = pa.table({"y": y, "w": [1] * len(y), "n": weight, "site": pa.array(site, pa.int8())})
    source = open_source(table)
    schema = resolve_schema(source, Options(formula="y ~ s(w)", site="site", weights="n"))
    [chunk] = read_chunks(source.parts[0], schema)
    kept = [i for i, row in enumerate(rows) if all(row)]
    assert chunk.rows.tolist() == kept
    assert [chunk.site.labels[code] for code in chunk.site.codes] == [str(site[i]) for i in kept]
    assert sum(chunk.dropped.values()) == len(rows) - len(kept)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([3, 10**12], ["3", "1000000000000"]),
        ([3.0, 2.5], ["3", "2.5"]),
        (np.float32([0.1, 3]), ["0.1", "3"]),
        ([True, False], ["True", "False"]),
        (["NA", " a "], ["NA", "a"]),
        (["e\u0301", "é\xa0"], ["é", "é"]),
        ([3.0, "x"], ["3", "x"]),
        ([Decimal("3.0"), Decimal("1.5")], ["3", "1.5"]),
        (pd.to_datetime(["2020-01-02", "2020-01-03"]), ["2020-01-02", "2020-01-03"]),
        (pd.cut([1, 7], [0, 5, 10]), ["(0, 5]", "(5, 10]"]),
    ],
)
def test_labels_are_as_written(read, values, labels):
    found = read(pd.DataFrame({"y": 1, "w": 1, "site": values}), "y ~ s(w)")
    assert found.columns["site"] == labels
    assert sorted(found.chunks[0].site.labels) == sorted(set(labels))


def test_only_a_chosen_order_of_levels_is_declared(read, frame, tmp_path):
    order = ["très bien", "unused", "bad"]
    ordered = frame.astype({"g": pd.CategoricalDtype(order)})
    ordered.to_parquet(tmp_path / "ordered.parquet")
    frame.to_parquet(tmp_path / "plain.parquet")
    polars = pl.from_pandas(frame)
    for data in ordered, tmp_path / "ordered.parquet", polars.cast({"g": pl.Enum(order)}):
        factor = read(data).chunks[0].factors["g"]
        assert (factor.declared, factor.labels) == (True, order)
    for data in frame, tmp_path / "plain.parquet", polars.cast({"g": pl.Categorical}):
        assert not read(data).chunks[0].factors["g"].declared


def test_a_filtered_out_category_is_no_site(read, frame):
    frame = frame.astype({"site": "category"})
    assert read(frame[frame.site != "7"]).sites == {"Zürich", "007"}


def test_labels_that_differ_in_case_stay_apart(read, frame):
    frame.loc[0, "g"] = "Bad"
    assert read(frame).columns["g"] == frame.g.tolist()


@pytest.mark.parametrize(
    ("formula", "options", "value", "message"),
    [
        ("y ~ s(w) + x", {}, np.inf, "'x' holds an infinite"),
        ("y ~ s(w) + x", {}, "oops", "'x' holds 'oops'"),
        ("y ~ s(w) + log(x)", {}, 0, r"log\(x\) is infinite, as column 'x' is 0"),
        ("y ~ s(w) + sqrt(x)", {}, -1, "undefined, as column 'x' is -1"),
        ("y ~ s(w)", {"weights": "x"}, -1, "'x' is -1"),
        ("x ~ s(w)", {"family": "binomial"}, 2, "'x' is 2"),
        ("x ~ s(w)", {"family": "poisson"}, -1, "'x' is -1"),
        ("y ~ s(x, range=(0, 1))", {}, 1.001, "'x' is 1.001"),
    ],
)
def test_a_bad_value_is_named_with_its_row(read, frame, formula, options, value, message):
    frame["x"] = [1] * 17 + [value] + [1] * 12
    frame.loc[2, ["y", "w"]] = np.nan
    with pytest.raises(CommonCurveError, match=f"{message}.* row 17 "):
        read(frame, formula, options=options)


def test_a_range_allows_rounding_and_periodic_wrapping(read, frame):
    assert len(read(frame.assign(w=1 + 1e-12), "y ~ s(w, range=(0, 1))").columns["w"]) == 30
    assert len(read(frame, "y ~ s(w, basis='periodic', range=(0, 1))").columns["w"]) == 30


def test_a_date_is_not_a_number(read, frame):
    with pytest.raises(CommonCurveError, match="'day' holds a date"):
        read(frame.assign(day=pd.Timestamp("2020-01-01")), "y ~ s(w) + day")


def test_kinds_follow_the_data_and_the_formula(read, frame):
    frame = frame.assign(b=frame.y > 0, n=range(30), digits=["1", "2"] * 15, t=frame.w.astype(str))
    found = read(frame, "b ~ s(w) + g + n + digits + t + C(y)", options={"family": "binomial"})
    assert found.schema.factors == {"g", "digits", "C(y)"}
    assert found.columns["b"] == frame.b.astype(float).tolist()
    assert found.columns["t"] == frame.w.tolist()
    assert read(frame, "g ~ s(w) + b", options={"family": "binomial"}).schema.factors == {"g", "b"}


def test_a_late_word_among_digits_does_not_make_a_factor(read):
    frame = pd.DataFrame({"y": 1, "w": 1, "site": 1, "g": ["5"] * 30_000 + ["unknown"]})
    with pytest.raises(CommonCurveError, match=r"'g' holds 'unknown'.* row 30000 "):
        read(frame)


def test_columns_are_checked(read, frame):
    with pytest.raises(CommonCurveError, match=r"no column 'sites'.*Did you mean 'site'"):
        read(frame, site="sites")
    with pytest.raises(CommonCurveError, match="More than one column is named 'g'"):
        read(frame.assign(**{" g": 1}))
    with pytest.raises(CommonCurveError, match="'snp' matches no column"):
        read(frame, options={"sparse": ("snp",)})


def test_sparse_patterns_leave_out_the_model_and_are_sorted(read, frame):
    frame = frame.assign(**{"z": 1, "b[1]": 1, "a": 1})
    assert read(frame, options={"sparse": ("*", "b[1]")}).schema.sparse == ("a", "b[1]", "z")


def test_prediction_needs_only_predictors_and_takes_the_kinds_of_the_fit():
    options = Options(formula="y ~ s(w, range=(0, 1)) + g", site="site", weights="n", cluster="c")
    source = open_source(pd.DataFrame({"w": [5, np.nan, 6], "g": [1, 2, 3.0]}))
    predictors = parse_formula(options.formula).predictors
    schema = prediction_schema(source, options, predictors, frozenset({"g"}), (), needs_site=False)
    [chunk] = read_chunks(source.parts[0], schema)
    assert chunk.rows.tolist() == [0, 2]
    assert [chunk.factors["g"].labels[code] for code in chunk.factors["g"].codes] == ["1", "3"]
    with pytest.raises(CommonCurveError, match="no column 'site'"):
        prediction_schema(source, options, predictors, frozenset({"g"}), (), needs_site=True)


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_a_restricted_part_pickles_only_its_own_values(frame, kind, monkeypatch):
    monkeypatch.setattr("commoncurve.data.formats.frames.PART_ROWS", 100)
    big = pd.concat([frame] * 100, ignore_index=True).assign(secret="unused text")
    big["g"] = [f"a long label, number {i}" for i in range(len(big))]
    source = open_source(TABLES[kind](big))
    schema = resolve_schema(source, Options(formula="y ~ s(w) + g", site="site"))
    sent = pickle.dumps(source.parts[3].restricted(schema))
    assert b"number 300" in sent
    assert b"number 2999" not in sent
    assert b"unused text" not in sent
    [chunk] = read_chunks(pickle.loads(sent), schema)
    assert chunk.numbers["y"].tolist() == big.y[300:400].tolist()


def test_a_name_in_another_case_is_matched_where_only_one_fits(read, frame, tmp_path):
    frame = frame.assign(x1=1, x2=2)
    frame[:10].rename(columns=str.upper).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "SITE=7").mkdir()
    frame[10:].drop(columns="site").to_parquet(tmp_path / "SITE=7" / "b.parquet")
    found = read([tmp_path / "a.csv", tmp_path / "SITE=7"], options={"sparse": ("*",)})
    assert found.columns["g"] == frame.g.tolist()
    assert found.columns["site"] == frame.site[:10].tolist() + ["7"] * 20
    assert found.schema.sparse == ("X1", "X2")
    assert read(frame.assign(G="other")).columns["g"] == frame.g.tolist()
    with pytest.raises(CommonCurveError, match="no column 'site'"):
        read(frame.rename(columns={"site": "Site"}).assign(SITE=1))
    with pytest.raises(CommonCurveError, match="Both 'y' and 'Y'"):
        read(frame, "y ~ s(w) + Y")


def test_a_code_can_be_missing_in_one_column_only(read, tmp_path):
    frame = pd.DataFrame({"y": [9, 1, 2], "w": [1, 9, 3], "g": ["a", "b", "U"], "site": "U"})
    frame.to_csv(tmp_path / "a.csv")
    for data in frame, tmp_path:
        assert read(data, missing={"w": 9, "G": ["U"]}).columns["y"] == [9]
        assert read(data, missing={"*": [9], "g": ["a"]}).columns["y"] == [2]
        with pytest.raises(CommonCurveError, match=r"missing= names 'sites'.*Did you mean"):
            read(data, missing={"sites": ["U"]})


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("x > 3", "FFT"),
        ("1 < x <= 3", "FTF"),
        ("x < 2 | x > 4 & g != 'b'", "TFF"),
        ('g == "a"', "TFF"),
        ("!('b' == g)", "TFF"),
        ("flag == TRUE", "FTT"),
    ],
)
def test_a_comparison_is_a_boolean_factor(read, condition, expected):
    frame = pd.DataFrame({"y": 1, "w": 1, "site": 1, "x": [1, 3, 5, None], "g": [*"abb", None]})
    found = read(frame.assign(flag=[False, True, True, None]), f"y ~ s(w) + I({condition})")
    [label] = found.schema.factors
    assert found.columns[label] == [str(letter == "T") for letter in expected]


def test_a_comparison_is_0_or_1_in_arithmetic_and_as_the_response(read, frame):
    found = read(frame, "I(y > 0) ~ s(w) + I((g == 'bad') * 2)").columns
    assert found["I(y>0)"] == (frame.y > 0).astype(float).tolist()
    assert found["I((g=='bad')*2)"] == (2.0 * (frame.g == "bad")).tolist()
    with pytest.raises(CommonCurveError, match="undefined"):
        read(frame.assign(x=-1), "y ~ s(w) + I(log(x) > 0)")


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical([1, 2, 10] * 10),
        pd.Categorical([0.5, 2, 10] * 10),
        pd.Categorical([True, False] * 15),
        pd.PeriodIndex(["2020-01", "2020-02"] * 15, freq="M"),
    ],
    ids=["integers", "floats", "booleans", "periods"],
)
def test_a_factor_stays_one_in_parquet_and_feather(read, frame, tmp_path, values):
    frame["g"] = values
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=7)
    frame.to_feather(tmp_path / "a.feather")
    assert read(frame).schema.factors == {"g"}
    for path in tmp_path.iterdir():
        assert read(path).columns == read(frame).columns


def test_extension_types_serve_as_labels_and_numbers(read, frame, tmp_path):
    ids = [uuid.UUID(int=i % 2) for i in range(30)]
    columns = {
        "y": pa.ExtensionArray.from_storage(pa.opaque(pa.float64(), "a", "b"), pa.array(frame.y)),
        "w": pa.array(frame.w),
        "g": pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 2] * 15, pa.int8())),
        "site": pa.array([i.bytes for i in ids], pa.uuid()),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    expected = frame.assign(g=["False", "True"] * 15, site=list(map(str, ids))).to_dict("list")
    for data in pa.table(columns), tmp_path, frame.assign(g=[False, True] * 15, site=ids):
        assert read(data).columns == expected
