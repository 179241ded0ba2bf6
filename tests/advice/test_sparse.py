"""What notes and errors suggest about sparse columns."""

import re

import pytest

from advice.support import assert_same, fit, said, settings
from commoncurve.wide.notes import WIDENED
from genotypes import linked_cohort, write_linked_bed
from wide.test_correction import draw, errors

PEOPLE, COUNTS = linked_cohort()
FORMULA = "y ~ s(w, k=6) + rs10"


def advice(fitted):
    return " ".join(note for note in fitted.notes if "its proxies" in note)


def slope(fitted):
    return fitted.coefficients().query("term == 'rs10'").iloc[0]


@pytest.mark.parametrize("way", ["names", "window"])
def test_leaving_out_the_proxies_gives_a_term_its_signal_back(way):
    bed = write_linked_bed("cohort.bed", COUNTS)
    lost = fit(FORMULA, PEOPLE, sparse=bed)
    found = fit(FORMULA, PEOPLE, sparse=bed, **settings(advice(lost))[way == "window"])
    assert not advice(found)
    assert abs(slope(found).estimate - 0.7) < 2 * slope(found).se < slope(lost).se / 2


def test_an_exact_copy_of_a_shared_term_is_left_out():
    others = COUNTS.drop(columns=["rs08", "rs09", "rs11", "rs12"])
    options = {"sparse": others.assign(twin=COUNTS["rs10"]), "site": "site", "shared": "rs10"}
    change = settings(said(fit, FORMULA, PEOPLE, **options))[0]
    assert change == {"exclude": ["twin"]}
    found = fit(FORMULA, PEOPLE, **options | change)
    assert_same(found, fit(FORMULA, PEOPLE, **options | {"sparse": others}))


def test_fewer_columns_narrow_the_intervals():
    noise = draw(1, n=150, p=3000).filter(like="x").add_suffix("z")
    data = draw(n=150, p=20, sites=1).join(noise)
    wide, narrow = (fit("y ~ s(w)", data, sparse=x) for x in ("x*", [f"x{k}" for k in range(20)]))
    assert any(n.startswith(WIDENED) and "pass fewer sparse columns" in n for n in wide.notes)
    error, se = errors(narrow)
    assert abs(error) < 2 * se and se < errors(wide)[1] / 2


def test_a_window_is_written_as_its_error_says():
    bed = write_linked_bed("cohort.bed", COUNTS)
    forms = re.findall(r"'(\S+b)'", said(fit, FORMULA, PEOPLE, sparse=bed, exclude="4:1"))
    between, around = forms[0].replace("84-87", "0.5-1.5"), forms[1].replace("rs123", "rs10")
    assert_same(*(fit(FORMULA, PEOPLE, sparse=bed, exclude=each) for each in (between, around)))


def test_a_table_takes_names_in_place_of_a_window():
    assert "Name the columns" in said(fit, FORMULA, PEOPLE, sparse=COUNTS, exclude="rs10+-200kb")
    near = ["rs08", "rs09", "rs11", "rs12"]
    found = fit(FORMULA, PEOPLE, sparse=COUNTS, exclude=near)
    assert_same(found, fit(FORMULA, PEOPLE, sparse=COUNTS.drop(columns=near)))
