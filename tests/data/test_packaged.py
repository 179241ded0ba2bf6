import sys

import openpyxl
import pandas as pd
import pyreadstat
import pytest

from commoncurve.errors import CommonCurveError, CommonCurveWarning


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


def test_a_partly_labelled_column_stays_numeric(read, tmp_path):
    frame = pd.DataFrame({"y": 1.0, "w": 2.0, "g": [31, 99, 47], "site": "s"})
    pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels={"g": {99: "Refused"}})
    with pytest.warns(CommonCurveWarning, match="99 = Refused"):
        assert read(tmp_path).columns["g"] == [31, 99, 47]
    assert read(tmp_path, missing=[99]).columns["g"] == [31, 47]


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
