import csv
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest

from commoncurve.data.sources import ReadOptions
from commoncurve.errors import CommonCurveError


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return tmp_path / "data.csv"

    return write


@pytest.mark.parametrize(
    "how",
    [
        {"sep": ";", "decimal": ","},
        {"sep": "\t"},
        {"sep": "|"},
        {"decimal": ","},
        {"encoding": "utf-8-sig"},
        {"encoding": "cp1252"},
        {"encoding": "utf-16", "sep": "\t"},
        {"lineterminator": "\r\n"},
        {"lineterminator": "\r"},
        {"quoting": csv.QUOTE_ALL},
        {"index": True},
    ],
    ids=str,
)
def test_dialects_and_encodings_give_the_clean_rows(read, frame, tmp_path, how):
    frame.to_csv(tmp_path / "a.csv", **{"index": False} | how)
    assert read(tmp_path).columns == frame.to_dict("list")


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_files_give_the_clean_rows(read, frame, tmp_path, suffix):
    frame.to_csv(tmp_path / f"a.csv.{suffix}")
    assert read(tmp_path).columns == frame.to_dict("list")


EDITS = {
    "title": lambda text: "Visits, all clinics\n\n" + text,
    "padded title": lambda text: "Visits,,,\nMade on,Monday,by hand,\n,,,\n" + text,
    "blank rows": lambda text: text.replace("\n", "\n\n  \n,,,\n"),
    "spaces": lambda text: text.replace(",", " , "),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("edit", EDITS)
def test_untidy_layouts_give_the_clean_rows(read, frame, save, edit):
    assert read(save(EDITS[edit](frame.to_csv(index=False)))).columns == frame.to_dict("list")


@pytest.mark.parametrize("gap", ["", "NA", "NaN", ".", " NA "])
def test_a_missing_number_drops_its_row(read, save, gap):
    found = read(save(f"y,w,g,site\n1,2,{gap},a\n1,2,3.5,a\n"))
    assert (found.columns["g"], found.dropped) == ([3.5], {("a", "missing g"): 1})


@pytest.mark.parametrize(("delimiter", "late"), [(",", "1.5"), (";", "1,5"), (";", "1.5")])
def test_the_first_decimal_may_come_late(read, save, delimiter, late):
    rows = ["y w g site", *["1 2 3 a"] * 30_000, f"1 2 {late} a"]
    assert read(save("\n".join(rows).replace(" ", delimiter))).columns["g"][-2:] == [3, 1.5]


def test_a_late_word_is_named_with_its_row_and_file(read, save):
    with pytest.raises(CommonCurveError, match=r"'g' holds 'x'.* row 150001 of .*data\.csv"):
        read(save("y,w,g,site\n" + "1,2,3,a\n" * 150_000 + "1,2,x,a\n"))


@pytest.mark.parametrize(("text", "mark"), [("1,234", ","), ("1.234", ".")])
def test_a_mark_that_may_group_thousands_needs_telling(read, save, text, mark):
    path = save(f"y;w;g;site\n1;2;{text};a\n")
    with pytest.raises(CommonCurveError, match="decimal="):
        read(path)
    assert read(path, decimal=mark).columns["g"] == [1.234]


@pytest.mark.parametrize("value", ['"1,234.5"', "$12", "12%", "2020-01-02"])
def test_a_formatted_quantity_never_becomes_a_factor(read, save, value):
    with pytest.raises(CommonCurveError, match=r"'g' holds .* not a number"):
        read(save(f"y,w,g,site\n1,2,{value},a\n"))


def test_numbers_and_booleans_are_the_same_labels_as_in_a_frame(read, save):
    text = "y,w,g,site\n1,2,TRUE,3.0\n1,2,false,3\n1,2,NA,4\n1,2,TRUE,NA\n"
    found = read(save(text))
    assert (found.columns["site"], found.columns["g"]) == (["3", "3"], ["True", "False"])
    assert found.dropped == {("4", "missing g"): 1, (None, "missing site"): 1}


def test_na_is_a_region_where_nothing_says_otherwise(read, save):
    path = save("y,w,g,site\n1,2,3,NA\n1,2,3,007\n1,2,3,7\n")
    assert read(path).columns["site"] == ["NA", "007", "7"]


def test_quotes_tell_a_missing_na_from_a_label_in_files_from_r(read, save):
    with warnings.catch_warnings(action="error"):
        found = read(
            save('"","y","w","g","site"\n"1",1,2,"a","NA"\n"2",NA,2,"a","EU"\n"3",1,2,NA,"EU"\n')
        )
    assert found.columns["site"] == ["NA"]
    assert found.dropped == {("EU", "missing y"): 1, ("EU", "missing g"): 1}


def test_na_as_both_gap_and_label_needs_telling(read, save):
    path = save("y,w,g,site,other\n1,2,3,NA,1\n1,2,3,EU,NA\n")
    with pytest.raises(CommonCurveError, match=r"'site' holds 'NA'.*missing=\['NA'\]"):
        read(path)
    assert read(path, missing=["NA"]).columns["site"] == ["EU"]
    assert read(path, missing=[""]).columns["site"] == ["NA", "EU"]


def test_missing_codes_apply_to_files_and_frames(read, save):
    path = save("y,w,g,site\n-99.0,2,a,s\n1,2,refused,s\n1,2,b,s\n")
    for data in path, pd.read_csv(path):
        assert read(data, missing=[-99, "refused"]).columns["g"] == ["b"]


def test_another_script_in_a_legacy_encoding_needs_telling(read, save):
    path = save("y,w,g,site\n1,2,3,Москва\n", "cp1251")
    with pytest.raises(CommonCurveError, match="encoding="):
        read(path)
    assert read(path, encoding="cp1251").columns["site"] == ["Москва"]


def test_a_late_byte_of_another_encoding_is_an_error(read, save):
    with pytest.raises(CommonCurveError, match="encoding="):
        read(save("y,w,g,site\n" + "1,2,3,a\n" * 150_000 + "1,2,3,é\n", "cp1252"))


def test_the_layout_can_be_given(read, save):
    path = save("a b c d\ny w g site\n1 2 3 a\n")
    assert read(path, delimiter=" ", skip=1).columns["g"] == [3]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2,3", "row 2 below it has 3"),
        ('1,2,3,"a', "quote .* not closed"),
        ('1,2,3,"a\n1,2,3,a\n1,2,3,"a', "quote .* not closed"),
    ],
)
def test_a_broken_row_is_never_skipped(read, save, row, message):
    with pytest.raises(CommonCurveError, match=message):
        read(save(f"y,w,g,site\n1,2,3,a\n{row}\n1,2,3,a\n"))


@pytest.mark.parametrize("size", [8, 11, 17, 23, 64])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_blocks_may_end_anywhere_among_quotes(read, save, monkeypatch, size, encoding):
    monkeypatch.setattr("commoncurve.data.formats.records.BLOCK", size)
    monkeypatch.setattr("commoncurve.data.formats.records.BLOCK_PER_COLUMN", 0)
    body = '1,2,"two\nlines ""é""",5"\n1,2,3"x,"a\n\nb"\r\n1,2,"c\nd","e\nf"\n1,2,"g\nh",6"\n' * 5
    found = read(save("y,w,g,site\n" + body, encoding), delimiter=",").columns
    assert found["g"] == ['two\nlines "é"', '3"x', "c\nd", "g\nh"] * 5
    assert found["site"] == ['5"', "a\n\nb", "e\nf", '6"'] * 5


def test_an_inch_mark_opens_no_quote(read, save):
    assert read(save('y,w,g,site\n1,2,3,5"a\n1,2,3,b\n')).columns["site"] == ['5"a', "b"]


@pytest.mark.parametrize(
    "option",
    [
        {"encoding": "x"},
        {"encoding": "zlib"},
        {"delimiter": ";;"},
        {"decimal": ";"},
        {"skip": -1},
        {"skip_after_header": 1.5},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(CommonCurveError, match=f"{next(iter(option))} must"):
        ReadOptions(**option)


@pytest.mark.parametrize("cell", ["#VALUE!", "#NAME?", "#DIV/0!", "#N/A", "#¡VALOR!", "Err:502"])
def test_an_error_cell_is_missing_in_any_column(read, save, cell):
    rows = [f"{cell},2,a,s", f"1,2,{cell},s", f"1,2,a,{cell}", "1,2,#1,s", "1,2,#tag!,s"]
    path = save("\n".join(["y,w,g,site", *rows]))
    for data in path, pd.read_csv(path):
        found = read(data)
        assert found.columns["g"] == ["#1", "#tag!"]
        assert sum(found.dropped.values()) == 3


@pytest.mark.parametrize("other", ["2", "2.5", '"2,05"'])
def test_several_ticks_are_never_a_decimal(read, save, other):
    ticks = ["1", "1,2", "1,10", "1,1", "1,0"]
    path = save("y,w,g,site\n" + "".join(f'1,{other},"{t}",a\n' for t in ticks[:3]))
    for data in path, pd.read_csv(path):
        with pytest.raises(CommonCurveError, match=r"'1,2'.*decimal=.*C\(g\)"):
            read(data)
    assert read(path, "y ~ s(w) + C(g)").columns["C(g)"] == ticks[:3]
    if other != "2.5":
        assert read(path, decimal=",").columns["g"] == [1, 1.2, 1.1]


@pytest.mark.parametrize("value", ["5+", "<5", ">= 80"])
def test_a_bound_gets_advice_that_applies(read, save, value):
    path = save(f"y,w,g,site\n1,2,3.5,a\n1,2,4,a\n1,2,{value},a\n")
    with pytest.raises(CommonCurveError, match=r"only a bound.*C\(g\)") as caught:
        read(path)
    assert "decimal=" not in str(caught.value)


@pytest.mark.parametrize("name", ["a.dat", "a.duckdb", "a.csv"])
def test_a_binary_file_gets_advice_that_applies(read, tmp_path, name):
    with open(tmp_path / name, "wb") as file:
        if name == "a.dat":
            np.save(file, np.arange(99.0))
        else:
            file.write(b"\x93\xfe\x0a\x11\xc0\xa7\x05\x9dDUCK\x40" + bytes(4000))
    with pytest.raises(CommonCurveError, match="pass the table") as caught:
        read(tmp_path / name)
    assert "encoding=" not in str(caught.value)


@pytest.mark.parametrize(
    "wording",
    [
        ['How well?,"Your age,\nin years",Which group?,Where?', '"{""Id"":""Q1""}",{},{},{}'],
        ["mmHg,years,,"],
        ["mmHg,years"],
    ],
)
def test_wording_under_the_header_needs_telling(read, frame, save, wording):
    header, body = frame.to_csv(index=False).split("\n", 1)
    path = save("\n".join(["A title", header, *wording, body]))
    with pytest.raises(CommonCurveError, match="skip_after_header"):
        read(path)
    assert read(path, skip_after_header=len(wording)).columns == frame.to_dict("list")


@pytest.mark.parametrize(
    ("sep", "quoting"),
    [(" ", csv.QUOTE_NONNUMERIC), (",", csv.QUOTE_NONNUMERIC), ("\t", csv.QUOTE_MINIMAL)],
)
def test_row_names_need_no_field_in_the_header(read, frame, save, sep, quoting):
    text = frame.rename(index=str).to_csv(sep=sep, index_label=False, quoting=quoting)
    assert read(save(text)).columns == frame.to_dict("list")


@pytest.mark.parametrize("rows", ["1,2,3,4,\n5,6,7,8,", "1,2,3,4,5\n1,6,7,8,9", "1.5,2,3,4,5"])
def test_an_extra_field_that_is_no_row_name_shifts_no_column(read, save, rows):
    with pytest.raises(CommonCurveError, match="has 4 fields, but row 1 below it has 5"):
        read(save(f"y,w,g,site\n{rows}\n"))


@pytest.mark.parametrize("word", ["þýðing", "annað", "Þórður", "þýð", "päätöäänet", "€µ"])
def test_all_of_windows_1252_is_read(read, save, word):
    assert read(save(f"y,w,g,site\n1,2,3,{word}\n", "cp1252")).columns["site"] == [word]


def test_a_sample_that_ends_inside_a_letter_is_still_utf_8(read, save):
    for pad in "", "x":
        path = save(f"y,w,g,site,{pad}\n" + f"1,2,3,é,{'é' * 500}\n" * 1100)
        assert set(read(path).columns["site"]) == {"é"}


def test_a_zip_that_python_cannot_unpack_gets_a_plain_message(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "y,w,g,site\n1,2,3,a\n")
        archive.filelist[0].compress_type = 9  # Deflate64
    with pytest.raises(CommonCurveError, match=r"a\.zip.*Unpack it first"):
        read(tmp_path / "a.zip")


def test_python_exits_cleanly_with_a_file_half_read(save):
    path = save("y,w,g,site\n" + "1,2,3,é\n" * 1_000_000, "cp1252")
    script = (
        "import sys; from commoncurve.data.sources import open_source;"
        "rows = open_source(sys.argv[1]).parts[0].batches(['y']); next(rows); sys.exit(3)"
    )
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (3, b"")
