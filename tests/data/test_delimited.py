import csv
import warnings

import pandas as pd
import pytest

from commoncurve.data.sources import ReadOptions
from commoncurve.errors import CommonCurveError, CommonCurveWarning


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
    with pytest.warns(CommonCurveWarning, match="read as a label"):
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


@pytest.mark.parametrize("size", range(8, 24))
def test_blocks_end_between_records(save, size):
    body = '1,"two\nlines ""é"""\n2,plain\n3,"a\n\nb"\r\n' * 5
    path = str(save("a,b\n" + body, "utf-16-le"))
    blocks = list(record_blocks(File.found(path, path, None), "utf-16-le", ",", 1, size))
    assert b"".join(blocks).decode() == body
    assert len(blocks) > 5
    assert all(block.count(b'"') % 2 == 0 for block in blocks)


def test_an_inch_mark_opens_no_quote(read, save):
    assert read(save('y,w,g,site\n1,2,3,5"a\n1,2,3,b\n')).columns["site"] == ['5"a', "b"]


@pytest.mark.parametrize(
    "option", [{"encoding": "x"}, {"delimiter": ";;"}, {"decimal": ";"}, {"skip": -1}]
)
def test_a_bad_option_is_named(option):
    with pytest.raises(CommonCurveError, match=f"{next(iter(option))} must"):
        ReadOptions(**option)
