"""Dates and durations in `Surv(...)` are days."""

import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import commoncurve as cc
from trials import COX, assert_same_effects, trial

ROWS = trial(60)
SPANS = pd.to_timedelta(ROWS["time"], "D")
ENTRY = pd.Series(pd.date_range("2019-12-01", periods=len(ROWS), freq="3D"))
DATED = ROWS.assign(entry=ENTRY, exit=ENTRY + SPANS, time=SPANS)
WRITERS = {
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "xlsx": lambda rows, path: rows.drop(columns="time").to_excel(path, index=False),
    "dta": lambda rows, path: pyreadstat.write_dta(rows.drop(columns="time"), path),
}


@pytest.mark.parametrize("form", ["table", *WRITERS])
def test_the_days_between_two_dates(read, tmp_path, form):
    data = rows = DATED.assign(exit=DATED["exit"].where(DATED.index != 0))
    if form != "table":
        WRITERS[form](rows, data := tmp_path / f"rows.{form}")
    found = read(data, "Surv(exit - entry, y) ~ arm", None)
    assert found.columns["exit-entry"] == ROWS["time"][1:].tolist()
    assert found.dropped == {("all", "missing exit"): 1}


@pytest.mark.parametrize(
    "written",
    [
        lambda span: span,
        str,
        pd.Timedelta.isoformat,
        lambda span: str(span.to_pytimedelta()),
        lambda span: f"{span / pd.Timedelta(days=1)} days",
        lambda span: f"{span // pd.Timedelta(hours=1)}:00:00",
    ],
    ids=["typed", "pandas", "ISO", "Python", "R", "sheet"],
)
def test_durations_however_they_are_written(read, written):
    rows = ROWS.assign(time=(SPANS + pd.Timedelta(hours=12)).map(written))
    assert read(rows, COX, None).columns["time"] == (ROWS["time"] + 0.5).tolist()


def test_zones_and_codes_for_no_date_are_heeded(read):
    rows = DATED.assign(
        entry=ENTRY.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").map(pd.Timestamp.isoformat),
        exit=DATED["exit"].where(DATED.index != 0, pd.Timestamp("2099-12-31")),
    )
    found = read(rows, "Surv(exit - entry, y) ~ arm", None, missing=["2099-12-31"])
    assert found.columns["exit-entry"] == ROWS["time"][1:].tolist()


def test_a_fit_on_dates_is_the_fit_on_days():
    fit, expected = cc.fit("Surv(exit - entry, y) ~ age + arm", DATED), cc.fit(COX, ROWS)
    assert_same_effects(fit, expected)
    assert_allclose(fit.predict(DATED, times=[30]), expected.predict(ROWS, times=[30]))
    days = DATED.assign(entry=3 * ROWS.index, exit=3 * ROWS.index + ROWS["time"])
    late = "Surv(entry, exit, y) ~ age + arm"
    assert_same_effects(cc.fit(late, DATED), cc.fit(late, days))


@pytest.mark.parametrize("times", ["exit", "exit - age", "age, exit", "exit / 7", "exit + entry"])
def test_a_date_with_no_start_is_refused(read, times):
    with pytest.raises(cc.CommonCurveError, match="holds dates, and a time must be measured"):
        read(DATED, f"Surv({times}, y) ~ arm", None)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2020", "03/04/2020"], "Convert dates"),
        (["26APR2020", "27APR2020"], "Convert dates"),
        (["2020-01-02", "2020-02-30"], "'2020-02-30', which is not a date"),
        (["3 days", "12"], "'12', which is not a duration"),
        (["3 months", "4 months"], "Convert each duration"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(read, values, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        read(DATED.assign(exit=values * 30), "Surv(exit - entry, y) ~ arm", None)
