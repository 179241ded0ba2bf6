"""What errors suggest about sheets, ragged rows and columns that are held apart."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from advice.support import BY_SITE, CSV, LINEAR, ROWS, assert_same, fit, said
from commoncurve import CommonCurveRegressor, cli
from genotypes import cohort, write_bed

PEOPLE, COUNTS = cohort()
PEOPLE = PEOPLE.fillna(0.0)
FORMULA = "y ~ s(w)"


def together():
    return fit(FORMULA, PEOPLE.join(COUNTS), sparse="rs*")


def test_a_hidden_sheet_and_a_header_that_was_skipped():
    with pd.ExcelWriter("hidden.xlsx") as book:
        ROWS.to_excel(book, sheet_name="rows", index=False)
        pd.DataFrame().to_excel(book, sheet_name="blank")
        book.sheets["rows"].sheet_state = "hidden"
    assert "with sheet=" in said(fit, LINEAR, "hidden.xlsx")
    assert_same(fit(LINEAR, "hidden.xlsx", sheet="rows"), fit(LINEAR))
    ROWS.to_excel("low.xlsx", index=False, startrow=3)
    assert "Set skip=" in said(fit, LINEAR, "low.xlsx", skip=300)
    assert_same(fit(LINEAR, "low.xlsx", skip=3), fit(LINEAR))


def test_a_header_that_does_not_fit_its_rows():
    text = "trial,of,ours\n" + CSV
    assert "skip=" in said(fit, "trial ~ of", text, skip=0)
    assert_same(fit(LINEAR, text, skip=1), fit(LINEAR))


def test_genotypes_in_place_of_the_table():
    np.save("counts.npy", COUNTS.to_numpy())
    for counts in "counts.npy", write_bed("counts.bed", COUNTS, PEOPLE["person"]):
        assert "Pass it as sparse=" in said(fit, FORMULA, counts)
        assert_same(fit(FORMULA, PEOPLE, sparse=counts), together())


def test_tables_that_cannot_be_matched_by_position():
    left, right = COUNTS.iloc[:, :6], COUNTS.iloc[:, 6:]
    write_bed("left.bed", left, PEOPLE["person"])
    write_bed("right.bed", right[::-1], PEOPLE["person"][::-1])
    beds = ["left.bed", "right.bed"]
    assert "Pass id=" in said(fit, FORMULA, PEOPLE.drop(columns="person"), sparse=beds)
    assert_same(fit(FORMULA, PEOPLE, sparse=beds, id="person"), together())
    parts = {"a.csv": left[:60], "b.csv": right[:60], "c.csv": COUNTS[60:]}
    for name, part in parts.items():
        part.to_csv(name, index=False)
    assert "Pass id=" in said(fit, FORMULA, PEOPLE, sparse=[*parts])
    for name, part in parts.items():
        part.assign(person=PEOPLE["person"]).to_csv(name, index=False)
    assert_same(fit(FORMULA, PEOPLE, sparse=[*parts], id="person"), together())


def test_a_file_for_each_site_on_the_command_line(capsys):
    PEOPLE.to_csv("people.csv", index=False)
    for site, rows in PEOPLE.groupby("site"):
        write_bed(f"{site}.bed", COUNTS.loc[rows.index], rows["person"])
    command = ["fit", FORMULA, "people.csv", "--site", "site", "--sparse", "a=a.bed", "--sparse"]
    expected = fit(FORMULA, PEOPLE.join(COUNTS), sparse="rs*", **BY_SITE).summary()
    for last, status, text in ("b.bed", 1, "Write SITE=FILE"), ("b=b.bed", 0, expected):
        with pytest.raises(SystemExit) as stop:
            cli.main([*command, last])
        assert stop.value.code == status and text in capsys.readouterr()[status]


def test_what_the_regressor_suggests_of_sites_and_sparse_columns():
    X, y, table = PEOPLE[["w", "person"]], PEOPLE["y"], COUNTS.assign(person=PEOPLE["person"])
    assert "with id=" in said(CommonCurveRegressor("s(w)", sparse=table).fit, X, y)
    found = CommonCurveRegressor("s(w)", sparse=table, id="person").fit(X, y).predict(X)
    assert_allclose(found, together().predict(PEOPLE.join(COUNTS)))
    model = CommonCurveRegressor("s(w)").fit(X, y, site=PEOPLE["site"])
    assert "Pass site= to predict" in said(model.predict, X)
    expected = fit(FORMULA, PEOPLE, **BY_SITE).predict(PEOPLE)
    assert_allclose(model.predict(X, site=PEOPLE["site"]), expected)
