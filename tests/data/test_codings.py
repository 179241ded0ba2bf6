"""Sites and files that write one column in different ways."""

import pandas as pd
import pytest

from commoncurve.errors import CommonCurveError

FACTOR = "y ~ s(w) + C(g)"


@pytest.fixture(params=[1, 6000], ids=["both sampled", "one sampled"])
def sites(request, tmp_path):
    """Make sites A and B. A list is a column of a table, and a string one of a file."""

    def make(*columns):
        data = {}
        for site, values in zip("AB", columns, strict=True):
            is_file, repeats = isinstance(values, str), request.param if site == "A" else 1
            g = (values.split() if is_file else values) * repeats
            data[site] = pd.DataFrame({"y": 1, "w": 2, "g": g})
            if is_file:
                data[site].to_csv(tmp_path / f"{site}.csv", sep=";")
                data[site] = tmp_path / f"{site}.csv"
        return data

    return make


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([0, 1], [False, True]),
        ([False, True], [0.0, 1.0]),
        ("0 1", "FALSE TRUE"),
        ("false true", [0, 1]),
        ([1, 2], "1.0 +2"),
        ([0.5, 100], "0.50 1e2"),
        ("0,5 2,0", [0.5, 2]),
        ([1, 2], ["1.0", "2"]),
    ],
)
@pytest.mark.parametrize("term", ["g", "C(g)"])
def test_plain_equivalents_get_one_coding(read, sites, one, other, term):
    values = read(sites(one, other), f"y ~ s(w) + {term}", site=None).columns[term]
    assert values[:2] == values[-2:]
    assert values[0] != values[1]


@pytest.mark.parametrize(
    ("one", "other", "term"),
    [
        ([1, 2], [False, True], "g"),
        ([1, 2], "FALSE TRUE", "I(g)"),
        ([False, True], [1, 2], "g"),
        ([False, True], [1, 2], "I(g)"),
        ([1, 2], [False, True], "C(g)"),
        ([False, True], ["No", "Yes"], "g"),
        ([1, 2], ["Male", "Female"], "g"),
        ("Male Female", "1 2", "g"),
        ("01 02", "1 2", "C(g)"),
    ],
)
def test_other_differences_name_both_sites(read, sites, one, other, term):
    with pytest.raises(CommonCurveError) as caught:
        read(sites(one, other), f"y ~ s(w) + {term}", site=None)
    assert "site 'A'" in str(caught.value)
    assert "site 'B'" in str(caught.value)


def test_sites_may_have_levels_of_their_own(read, sites):
    assert read(sites(["a", "b"], "c d"), site=None).columns["g"][-4:] == [*"abcd"]
    found = read(sites("1 2", "x y"), FACTOR, site=None, missing={"g": []})
    assert found.columns["C(g)"][-4:] == [*"12xy"]


def test_codes_that_look_like_one_number_stay_apart(read, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("y,w,g,site\n1,2,1.1,1.1\n1,2,1.10,1.10\n")
    found = read(path, FACTOR).columns
    assert found["C(g)"] == found["site"] == ["1.1", "1.10"]
    path.write_text("y,w,g,site\n" + "1,2,1.1,1.1\n" * 100_000 + "1,2,1.10,1.10\n")
    assert read(path, "y ~ s(w)").sites == {"1.1", "1.10"}
    with pytest.raises(CommonCurveError, match="one number or two codes"):
        read(path, FACTOR)
    assert read(path, FACTOR, missing={"g": []}).columns["C(g)"][-2:] == ["1.1", "1.10"]
