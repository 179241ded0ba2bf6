import pandas as pd
import pyreadstat
import pytest

from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.data.whole import load_sites
from commoncurve.errors import CommonCurveError
from commoncurve.model.options import Options

SCALE = {1: "Poor", 2: "Fair", 3: "Good", 4: "Very good", 5: "Excellent"}
SEX = {1: "Male", 2: "Female"}
AS_NUMBER = "y ~ s(w) + I(g)"


@pytest.fixture
def save(tmp_path):
    def write(values, labels=None, name="a.sav"):
        frame, path = pd.DataFrame({"y": 1.0, "w": 2.0, "g": values, "site": "s"}), tmp_path / name
        if path.suffix == ".csv":
            frame.to_csv(path, index=False)
        else:
            writer = getattr(pyreadstat, f"write_{path.suffix[1:]}")
            writer(frame, path, variable_value_labels={"g": labels} if labels else None)
        return path

    return write


@pytest.mark.parametrize(
    ("labels", "levels"),
    [
        ({1: "Other", 2: "Other", 3: "Rest"}, ["Other (1)", "Other (2)", "Rest"]),
        ({1: "3", 2: "Two"}, ["3 (1)", "Two", "3"]),
        ({1: " ", 2: "NA", 3: "#N/A"}, ["1", "NA", "#N/A"]),
    ],
)
def test_labels_never_change_which_values_are_equal(read, save, labels, levels):
    path = save([1, 2, 3], labels)
    assert read(path, "y ~ s(w) + C(g)").columns["C(g)"] == levels
    assert read(path, "y ~ s(w)", site="g").columns["site"] == levels


@pytest.mark.parametrize("name", ["a.sav", "a.dta"])
@pytest.mark.parametrize("code", [99, 9, 7, -1, 500])
def test_a_code_off_the_scale_is_no_score(read, save, name, code):
    path = save([1, 5, code], SCALE | {code: "Refused"}, name)
    with pytest.raises(CommonCurveError, match=f"holds {code}, labelled 'Refused', in row 3"):
        read(path, AS_NUMBER)
    for missing in ["Refused"], [code], {"g": ["Refused"]}:
        assert read(path, AS_NUMBER, missing=missing).columns["I(g)"] == [1, 5]
    assert read(path).columns["g"] == ["Poor", "Excellent", "Refused"]


@pytest.mark.parametrize("codes", [range(11), range(-2, 3), [0, 1], [0, 10, 20, 50], [0, 25, 50]])
def test_a_whole_scale_is_a_number_when_asked(read, save, codes):
    path = save(list(codes), {code: f"Step {code}" for code in codes})
    assert read(path, AS_NUMBER).columns["I(g)"] == list(codes)


def test_a_partly_labelled_number_needs_each_label_settled(read, save):
    path = save([31, 0, 98, 99], {0: "Under 1", 98: "Not known", 99: "Refused"})
    for missing in None, [""], [99], {"g": [99]}, {"g": [98, 99]}, {"w": []}:
        with pytest.raises(CommonCurveError, match="is used as numbers"):
            read(path, missing=missing)
    assert read(path, missing={"g": []}).columns["g"] == [31, 0, 98, 99]
    assert read(path, missing={"g": ["Not known", 99, ""]}).columns["g"] == [31, 0]


def test_a_late_unlabelled_value_makes_a_number(read, save):
    with pytest.raises(CommonCurveError, match="labelled 'None'"):
        read(save([0] * 20_000 + [7], {0: "None"}))


def test_sparse_columns_are_held_to_their_labels(save):
    path = save([0, 2, 9], {0: "aa", 1: "Aa", 2: "AA", 9: "No call"})

    def load(**reading):
        source = open_source(path, ReadOptions(**reading))
        return load_sites(
            source.parts, resolve_schema(source, Options(formula="y ~ s(w)", sparse=("g",)))
        )

    with pytest.raises(CommonCurveError, match="No call"):
        load()
    assert load(missing={"g*": ["No call"]})["all"].wide.means.tolist() == [1]


@pytest.mark.parametrize("name", ["b.sav", "b.csv"])
def test_a_file_without_labels_takes_those_of_another(read, save, name):
    labelled, bare = save([1, 2], SEX), save([2.0, 1.0], name=name)
    assert read([bare, labelled]).columns["g"] == ["Female", "Male", "Male", "Female"]
    assert read([labelled, save(["Female"], name=name)]).columns["g"] == ["Male", *["Female"] * 2]
    ages = [save([30, 99], {99: "Refused"}), save([99, 40], name=name)]
    assert read(ages, missing=["Refused"]).columns["g"] == [30, 40]


@pytest.mark.parametrize("rows", [1, 10_000])
@pytest.mark.parametrize("order", [1, -1])
def test_codes_that_the_labels_do_not_cover_name_both_sites(read, save, rows, order):
    sites = [("A", save([1, 2] * rows, SEX)), ("B", save([0, 1] * rows, name="b.csv"))]
    with pytest.raises(CommonCurveError, match=r"site 'A'.*site 'B'"):
        read(dict(sites[::order]), site=None)


def test_booleans_are_no_stand_in_for_labelled_codes(read, save):
    with pytest.raises(CommonCurveError, match=r"a\.sav, but 'False', 'True' in .*b\.csv"):
        read([save([1, 2], SEX), save([False, True], name="b.csv")])


def test_files_that_give_the_same_labels_other_codes_agree_by_label(read, save):
    files = [save([1, 2, 3], {1: "a", 2: "b", 3: "c"}), save([1, 2], {1: "a", 2: "c"}, "b.dta")]
    assert read(files).columns["g"] == [*"abcac"]
    assert read(files, missing=["b"]).columns["g"] == [*"acac"]
    with pytest.raises(CommonCurveError, match=r"a\.sav.*b\.dta"):
        read(files, AS_NUMBER)


def test_one_code_with_two_labels_names_both_sites(read, save):
    data = {"A": save([1, 2], SEX), "B": save([1, 2], {1: "M", 2: "F"}, "b.sav")}
    with pytest.raises(CommonCurveError, match=r"'Male' in .*site 'A'.* 'M' in .*site 'B'"):
        read(data, site=None)
    assert read(data, site=None, missing={"g": []}).columns["g"] == ["Male", "Female", "M", "F"]
