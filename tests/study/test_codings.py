"""Sites of a study that write one column in different ways."""

import pandas as pd
import pytest

import commoncurve as cc
from study.studies import hospitals, run


def written(north, south):
    data = hospitals(100, names=("north", "south"))
    for table, values in zip(data.values(), (north, south), strict=True):
        table["sex"] = table["sex"].map(dict(zip("FM", values, strict=True)))
    return data


@pytest.mark.parametrize("term", ["sex", "C(sex)"])
def test_zero_and_one_are_false_and_true(tmp_path, term):
    formula, truths = f"y ~ s(w) + x + {term}", [False, True]
    mixed = run(tmp_path / "mixed", written([0, 1], truths), formula)
    alike = run(tmp_path / "alike", written(truths, truths), formula)
    columns = ["site", "term", "estimate"]
    pd.testing.assert_frame_equal(mixed.coefficients()[columns], alike.coefficients()[columns])


@pytest.mark.parametrize("term", ["sex", "C(sex)"])
@pytest.mark.parametrize("south", [[False, True], ["F", "M"], ["01", "02"]])
def test_other_differences_name_both_sites(tmp_path, term, south):
    with pytest.raises(cc.CommonCurveError, match=r"'north'.*'south'"):
        run(tmp_path / "study", written([1, 2], south), f"y ~ s(w) + {term}")


def test_a_site_with_other_numbers_does_not_pass_them_off_as_booleans(tmp_path):
    odd = written([0, 1], [0, 1])["north"]
    odd.loc[0, "sex"] = 2
    with pytest.raises(cc.CommonCurveError, match="'north' has numbers other than 0 and 1"):
        run(tmp_path / "study", written([0, 1], [False, True]) | {"north": odd})
