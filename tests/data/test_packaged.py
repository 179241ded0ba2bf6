import datetime
import gzip
import sys

import numpy as np
import openpyxl
import openpyxl.chart
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyreadstat
import pytest

from commoncurve.errors import CommonCurveError


def test_a_sheet_with_a_title_gives_the_clean_rows(read, frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["Some notes"]}).to_excel(book, sheet_name="Notes", index=False)
        frame.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
        book.sheets["Data"]["A1"] = "A title"
    assert read(tmp_path).columns == frame.to_dict("list")


def test_several_tables_need_a_choice(read, frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        frame[:5].to_excel(book, sheet_name="First")
        frame[5:].to_excel(book, sheet_name="Second")
    with pytest.raises(CommonCurveError, match="'First', 'Second'"):
        read(tmp_path)
    for sheet in "Second", 1:
        assert read(tmp_path, sheet=sheet).columns == frame[5:].to_dict("list")
    with pytest.raises(CommonCurveError, match="Did you mean 'Second'"):
        read(tmp_path, sheet="Secnd")


def test_a_merged_cell_serves_all_its_rows(read, tmp_path):
    book = openpyxl.Workbook()
    for row in ["site", "y", "w", "g"], ["A", 1, 2, 3], [None, 4, 5, 6]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path).columns["site"] == ["A", "A"]


@pytest.mark.parametrize("suffix", ["dta", "sav", "xpt", "feather"])
def test_other_formats_give_the_clean_rows(read, frame, tmp_path, suffix):
    write = {
        "dta": pyreadstat.write_dta,
        "sav": pyreadstat.write_sav,
        "xpt": pyreadstat.write_xport,
        "feather": pd.DataFrame.to_feather,
    }[suffix]
    write(frame, tmp_path / f"a.{suffix}")
    found = read(tmp_path).columns
    assert found.pop("y") == pytest.approx(frame.y.tolist(), rel=1e-14)
    assert found.pop("w") == pytest.approx(frame.w.tolist(), rel=1e-14)
    assert found == frame[["g", "site"]].to_dict("list")


@pytest.mark.parametrize(
    ("suffix", "gap", "declared"),
    [
        ("sav", 9, {"missing_ranges": {"g": [9]}}),
        ("dta", "a", {"missing_user_values": {"g": ["a"]}}),
    ],
)
def test_value_labels_are_levels_and_missing_codes_are_missing(
    read, tmp_path, suffix, gap, declared
):
    frame = pd.DataFrame({"y": 1.0, "w": 2.0, "g": [2, gap, 1], "site": "s"})
    labels = {"g": {1: "Never", 2: "Daily", gap: "Refused"}}
    write = getattr(pyreadstat, f"write_{suffix}")
    write(frame, tmp_path / f"a.{suffix}", variable_value_labels=labels, **declared)
    found = read(tmp_path)
    assert (found.columns["g"], found.dropped) == (["Daily", "Never"], {("s", "missing g"): 1})
    factor = found.chunks[0].factors["g"]
    assert (factor.declared, factor.labels[:2]) == (True, ["Never", "Daily"])


@pytest.mark.parametrize("suffix", ["xlsx", "dta", "sav", "sas7bdat", "xpt", "por", "feather"])
def test_a_damaged_file_is_named(read, tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_bytes(b"not what it says" * 100)
    with pytest.raises(CommonCurveError, match=rf"Cannot read .*a\.{suffix}"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("a.xlsx", "python_calamine", "excel"), ("a.dta", "pyreadstat", "stats")],
)
def test_an_absent_extra_is_named(read, tmp_path, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).write_bytes(b"x")
    with pytest.raises(CommonCurveError, match=rf"commoncurve\[{extra}\]"):
        read(tmp_path)


def test_wording_under_a_sheets_header_needs_telling(read, frame, tmp_path):
    wording = pd.DataFrame(
        [["How well?", "Your age", "Which group?", "Where?"]], columns=list(frame)
    )
    pd.concat([wording, frame]).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(CommonCurveError, match="skip_after_header"):
        read(tmp_path)
    assert read(tmp_path, skip_after_header=1).columns == frame.to_dict("list")


def test_hidden_sheets_and_charts_are_passed_over(read, frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        for name, rows in {"Old": frame[:3], "Lists": frame[:4], "Data": frame}.items():
            rows.to_excel(writer, sheet_name=name)
        writer.sheets["Old"].sheet_state = "hidden"
        writer.sheets["Lists"].sheet_state = "veryHidden"
        writer.book.create_chartsheet("Chart", 0).add_chart(openpyxl.chart.BarChart())
        writer.book.active = 3
    assert read(tmp_path).columns == frame.to_dict("list")
    assert read(tmp_path, sheet="Old").columns == frame[:3].to_dict("list")


@pytest.mark.filterwarnings("ignore:Feather V1")
@pytest.mark.parametrize(
    "name", ["1.feather", "a.arrow", "a.arrows", "a.parquet.gz", "b.parquet.gz"]
)
def test_every_arrow_container_gives_the_clean_rows(read, frame, tmp_path, name):
    table, path = pa.table(frame), tmp_path / name
    if name == "1.feather":
        pyarrow.feather.write_feather(table, path, version=1)
    elif name == "a.parquet.gz":
        path.write_bytes(gzip.compress(frame.to_parquet(row_group_size=7)))
    elif name == "b.parquet.gz":
        frame.to_parquet(path, compression="gzip")
    else:
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table)
    assert read(tmp_path).columns == frame.to_dict("list")


@pytest.mark.parametrize(
    ("suffix", "shown", "late"),
    [("sav", "DATE11", 5e11), ("dta", "%td", 5e6), ("xpt", "DATE9.", 5e6)],
)
def test_a_date_past_the_year_9999_is_read(read, frame, tmp_path, suffix, shown, late):
    write = getattr(pyreadstat, f"write_{suffix.replace('xpt', 'xport')}")
    day = datetime.date(2020, 1, 2)
    ordinary = (day - datetime.date(1960, 1, 1)).days
    if suffix == "sav":
        ordinary = (day - datetime.date(1582, 10, 14)).total_seconds()
    frame["day"] = [late, np.nan] + [ordinary] * 28
    write(frame, tmp_path / f"a.{suffix}", variable_format={"day": shown})
    assert read(tmp_path).columns["g"] == frame.g.tolist()
    first, *rest = read(tmp_path, site="day").columns["site"]
    assert (int(first[:5]) > 9999, rest) == (True, ["2020-01-02"] * 28)


def test_a_date_past_the_year_9999_is_read_from_a_sheet_or_a_table(read, frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        frame.assign(day=1e10).to_excel(book, sheet_name="Data", index=False)
        book.sheets["Data"]["E2"].number_format = "yyyy-mm-dd"
    assert read(tmp_path).columns == frame.to_dict("list")
    table = pa.table(frame).append_column("day", pa.array([0, 4_000_000] * 15, pa.date32()))
    assert read(table, site="day").sites == {"1970-01-01", "12921-08-18"}


def test_a_date_may_have_a_label(read, frame, tmp_path):
    frame["day"] = [86_400.0, 13_797_302_400.0] * 15
    labels, shown = {"day": {86_400: "Unknown"}}, {"day": "DATE11"}
    pyreadstat.write_sav(
        frame, tmp_path / "a.sav", variable_value_labels=labels, variable_format=shown
    )
    assert read(tmp_path, site="day").sites == {"Unknown", "2020-01-02"}
    assert read(tmp_path, site="day", missing=["Unknown"]).sites == {"2020-01-02"}


def test_times_run_past_24_hours_as_in_a_table(read, frame, tmp_path):
    seconds = [3600.0, 90_000.0, 5400.5] * 10
    pyreadstat.write_sav(
        frame.assign(t=seconds), tmp_path / "a.sav", variable_format={"t": "TIME11.2"}
    )
    for data in tmp_path, frame.assign(t=pd.to_timedelta(seconds, "s")):
        assert read(data, site="t").sites == {"01:00:00", "25:00:00", "01:30:00.500000"}


@pytest.mark.parametrize("codec", ["latin-1", "L1", "windows_1252", "mac_roman", "iso8859_15"])
def test_a_statistical_file_takes_pythons_name_for_a_codec(read, frame, tmp_path, codec):
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(frame.assign(g="caf~", site="s"), path)
    path.write_bytes(path.read_bytes().replace(b"caf~", "café".encode(codec)))
    assert set(read(path, encoding=codec).columns["g"]) == {"café"}
