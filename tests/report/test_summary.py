import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from commoncurve.report.sheets import to_csv
from commoncurve.report.text import number, some


def words(fit):
    return " ".join(fit.summary().split())


def test_the_printed_curve_is_the_fitted_curve(fit):
    line = next(line for line in fit.summary().splitlines() if line.split()[:1] == ["5"])
    shown = [float(cell) for cell in line.split()[1:] if cell != "to"]
    expected = fit.curve([5]).iloc[0][["estimate", "lower", "upper", "band_lower", "band_upper"]]
    np.testing.assert_allclose(shown, expected, atol=0.005)


def test_dropped_rows_and_vanished_sites_are_named(rows):
    gaps = rows.assign(y=rows["y"].mask(rows["site"] == "_first"))
    with pytest.warns(cc.CommonCurveWarning):
        text = words(cc.fit("y ~ s(w)", gaps, site="site"))
    assert "Dropped 120 of 600 rows: missing y (120)." in text
    assert "No rows were used from 1 site (missing y): _first." in text


def test_the_event_and_separation_are_named(rows):
    marked = (rows["site"] == "_first") & (rows["arm"] == "<b>x</b>")
    rows = rows.assign(died=rows["died"].mask(marked, "no"))
    text = words(cc.fit("died ~ s(w) + arm", rows, site="site", family="binomial"))
    assert "The event is died = yes." in text
    assert "separated at this site. This applies to arm[T.<b>x</b>] at _first." in text


def test_notes_are_shown(rows):
    fit = cc.fit("y ~ s(w) + kind", rows.assign(kind="a"), site="site")
    assert fit.notes
    assert all(note in words(fit) for note in fit.notes)


def test_many_sites_stay_short_and_name_what_is_not_estimable(many):
    assert len(many.summary().splitlines()) < 45
    assert "x at H123" in words(many)


def test_control_characters_are_spelt_out(rows):
    text = cc.fit("y ~ s(w)", rows[rows["site"] != "_first"], site="site").summary()
    assert "\x1b" not in text
    assert all(name in text for name in [r"a\x1b[31mb", "<b>x</b>", "=1+1", "$a_b$"])


def test_a_method_without_intervals_says_so(rows):
    text = words(cc.fit("y ~ s(w)", rows, site="site", sparse=["x", "v"], method="plugin"))
    assert "gives no intervals" in text
    assert "nan" not in text


def test_a_random_fit_gives_its_deviations_and_the_range_for_a_new_site(mixed):
    lines = [line.split() for line in mixed.summary().splitlines()]
    text = " ".join(word for line in lines for word in line)

    def numbers(start):
        found = [line[1:] for line in lines if line[:1] == [start] and line.count("to")]
        return [[float(cell.lstrip("<")) for cell in line if cell != "to"] for line in found]

    mean, deviation = numbers("x")
    fitted = mixed.coefficients().query("term == 'x'").iloc[0]
    np.testing.assert_allclose(mean[-2:], [fitted.new_lower, fitted.new_upper], atol=0.005)
    fitted = mixed.variance_components().set_index("term").loc["x"]
    np.testing.assert_allclose(deviation[:3], [fitted.sd, fitted.lower, fitted.upper], atol=0.005)
    fitted = mixed.curve([2]).iloc[0]
    np.testing.assert_allclose(
        numbers("2")[0][-2:], [fitted.new_lower, fitted.new_upper], atol=0.005
    )
    shared = text.partition("Shared by all sites:")[2].partition("Means of")[0].split()
    assert "v" in shared
    assert "x" not in shared
    assert "shrunken estimates" in text
    assert "noise included" not in text


def test_timestamps_keep_their_digits(rows):
    assert "1700000005 " in words(cc.fit("y ~ s(w)", rows.assign(w=rows["w"] + 1.7e9)))


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1.23456, 0.034, "1.235"),
        (-0.001, 2.0, "0.0"),
        (12345.6, 120.0, "12,346"),
        (1.23456e-9, 1e-10, "1.235e-09"),
        (0.0, 0.0, "0"),
        (np.nan, np.nan, "-"),
    ],
)
def test_numbers_are_rounded_to_their_error(value, error, text):
    assert number(value, error) == text


def test_lists_count_what_they_leave_out():
    assert [some(list("abcde")[:n], 2) for n in (1, 3, 5)] == ["a", "a, b and c", "a, b and 3 more"]


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers():
    labels = ["=1+1", "+1", "-a", "@b", " =1", "-3", "Zürich", None]
    content = to_csv(pd.DataFrame({"=name": labels, "value": -0.1}))
    cells = ["'=1+1", "'+1", "'-a", "'@b", "' =1", "-3", "Zürich", ""]
    assert content.decode().splitlines() == ["\ufeff'=name,value", *(f"{c},-0.1" for c in cells)]
