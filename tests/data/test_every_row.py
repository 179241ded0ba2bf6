"""Each row of a file is read as one, and nothing else is."""

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from trials import trial

ROWS, FORMULA = trial(40), "time ~ age + arm"


@pytest.fixture
def times(read, tmp_path):
    def call(text, **options):
        (path := tmp_path / "rows.txt").write_bytes(text.encode())
        return read(path, FORMULA, None, **options).columns["time"]

    return call


def unquoted(rows, mark=",", end="\n"):
    return "".join(mark.join(map(str, row)) + end for row in [rows, *rows.to_numpy(object)])


def with_notes(place, notes):
    rows = ROWS.copy()
    rows.insert(place, "note", [notes.get(row, "well") for row in range(len(rows))])
    return rows


@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize(("mark", "end"), [(",", "\n"), ("\t", "\r\n"), (";", "\r")])
@pytest.mark.parametrize(
    "notes", [{5: '"tired', 30: '"same'}, {7: '"', 8: '"'}, {0: '"tall', 39: '6 ft 2"'}]
)
def test_stray_quotes_swallow_no_rows(times, place, mark, end, notes):
    with pytest.raises(cc.CommonCurveError, match=r"quote .* not closed"):
        times(unquoted(with_notes(place, notes), mark, end), delimiter=mark, decimal=".")


@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize("cell", ["one\ntwo", "a, b, c, d, e\nf, g, h, i, j", 'a "b"\n\nc\n'])
def test_cells_of_several_lines_are_read(times, place, cell):
    text = with_notes(place, {3: cell, 4: cell}).to_csv(index=False)
    assert times(text) == ROWS["time"].tolist()


@pytest.mark.parametrize(
    "text",
    [
        unquoted(ROWS, " "),
        unquoted(ROWS, " ", " \r\n"),
        unquoted(ROWS, "   "),
        ROWS.to_string(index=False),
        "# A remark, with a comma\n" + ROWS.to_string(index=False),
        with_notes(1, {2: '"two  words"'}).to_string(index=False),
        with_notes(1, {2: ""}).to_csv(sep=" ", index=False),
        ROWS.to_csv(sep=" "),
    ],
    ids=["one", "trailing", "three", "aligned", "remark", "quoted", "empty cell", "index"],
)
def test_spaces_may_part_and_pad_the_columns(times, text):
    assert times(text) == ROWS["time"].tolist()


def test_a_space_within_text_does_not_shift_the_columns(times):
    rows = ROWS.assign(city="New York")
    rows.insert(0, "person", range(len(rows)))
    with pytest.raises(cc.CommonCurveError, match="has 6 fields, but row 1 below it has 7"):
        times(unquoted(rows, " "))


@pytest.mark.parametrize(
    "above",
    [
        "#Age\tArm\tDays\tDied\n#NUMBER\tNUMBER\tNUMBER\tNUMBER\n#1\t1\t1\t1\n",
        '# Study: "a, b, c\n#\n# Consent: x; y; z\n\n##\tv1\tv2\tv3\n',
        "# one, two, three\n" * 60,
        "#",
        "## A remark\n#",
    ],
    ids=["as wide", "quote", "many", "header", "both"],
)
def test_rows_that_begin_with_a_hash_are_remarks_or_the_header(times, above):
    assert times(above + unquoted(ROWS, "\t")) == ROWS["time"].tolist()


def test_a_sheet_may_have_such_remarks_too(read, tmp_path):
    cells = [["#Age", "Arm", "Days", "Died"], ["#1", 1, 1, 1], list(ROWS), *ROWS.to_numpy()]
    pd.DataFrame(cells).to_excel(path := tmp_path / "rows.xlsx", header=False, index=False)
    assert read(path, FORMULA, None).columns["time"] == ROWS["time"].tolist()


@pytest.mark.parametrize(
    "below",
    [
        [ROWS.sum()],
        [ROWS.sum().round()],
        [ROWS.mean().to_dict() | {"time": ROWS["time"].sum()}],
        [ROWS.sum(), ROWS.mean(), ROWS.max() * np.nan],
    ],
    ids=["sums", "rounded", "one sum", "more below"],
)
def test_a_row_of_totals_is_refused(times, below):
    rows = pd.concat([ROWS, pd.DataFrame(below)])
    with pytest.raises(cc.CommonCurveError, match=r"total of the rows above it, in row 41 of"):
        times(rows.to_csv(index=False))


def test_margins_and_studies_refuse_it_too(tmp_path, monkeypatch):
    monkeypatch.setenv("COMMONCURVE_RECORDS", str(tmp_path / "records"))
    rows = pd.concat([ROWS, pd.DataFrame([ROWS.sum()])])
    with pytest.raises(cc.CommonCurveError, match="total of the rows"):
        cc.fit(FORMULA, ROWS).margins(rows, {"arm": [0, 1]})
    cc.study.init(
        tmp_path / "study",
        "time ~ s(age)",
        sites=["a", "b", "c"],
        codebook=cc.study.draft_codebook(ROWS),
    )
    with pytest.raises(cc.CommonCurveError, match="total of the rows"):
        cc.study.respond(tmp_path / "study", rows, site="a")


@pytest.mark.parametrize(
    "values", [2.0 ** np.arange(40), [0] * 35 + [1, 1, 1, 0, 3], [*ROWS["time"][1:], 10**6]]
)
def test_a_large_last_value_is_no_total(read, values):
    assert read(ROWS.assign(time=values), FORMULA, None).columns["time"] == list(values)
