"""One rule says which value is the event, in a logistic model and in a Cox model."""

import pandas as pd
import pyreadstat
import pytest

import commoncurve as cc
from commoncurve.model.events import event_levels
from commoncurve.model.formula.parser import parse_formula
from study.studies import hospitals, run
from trials import assert_same_effects, coded, trial

ROWS = trial()


@pytest.fixture(scope="module", params=["{}", "Surv(time, {})"])
def fit(request):
    family = {"family": "binomial"} if request.param == "{}" else {}
    return lambda data, y="y": cc.fit(f"{request.param.format(y)} ~ age + arm", data, **family)


@pytest.mark.parametrize(
    ("no", "yes"),
    [
        *[("Alive", "Dead"), ("living", "deceased"), ("control", "case"), ("No", "Yes")],
        *[("N", "Y"), ("F", "T"), ("0", "1"), ("False", "True"), ("Negative", "Positive")],
        *[("0:DiseaseFree", "1:Recurred/Progressed"), ("0:LIVING", "1:DECEASED")],
        *[("no stroke", "Stroke"), ("Censored", "Not censored"), ("survivor", "non-survivor")],
        *[("censored", "infected"), ("well", "relapse"), ("alive", "not alive")],
        ("event-free", "ill"),
    ],
)
@pytest.mark.parametrize("response", ["y", "Surv(time, y)"])
def test_words_decide_whatever_the_order(response, no, yes):
    formula = parse_formula(f"{response} ~ x")
    for found in [no, yes], [yes, no]:
        for declared in False, True:
            assert event_levels(formula, found, declared) == [no, yes]


@pytest.mark.parametrize(
    "found",
    [
        *[("C", "F"), ("F", "M"), ("alive", "lost"), ("alive", "censored"), ("died", "relapse")],
        *[("N", "T"), ("-1", "1"), ("Ja", "Nein"), ("not stroke free", "stroke free")],
    ],
)
@pytest.mark.parametrize("response", ["y", "Surv(time, y)"])
def test_labels_that_say_nothing_are_listed_and_none_is_suggested(response, found):
    with pytest.raises(cc.CommonCurveError, match="y == VALUE") as caught:
        event_levels(parse_formula(f"{response} ~ x"), found)
    assert all(repr(value) in str(caught.value) for value in found)


def test_a_sorted_order_counts_only_where_it_is_marked_as_one(fit):
    rows = coded(ROWS, "early", "late")
    with pytest.raises(cc.CommonCurveError, match="does not say what the event is"):
        fit(rows.astype({"y": "category"}))
    assert_same_effects(fit(rows.astype({"y": pd.CategoricalDtype(ordered=True)})), fit(ROWS))


def test_a_fit_follows_words_and_a_declared_order_and_names_the_event(fit):
    expected = fit(ROWS)
    for no, yes, order in (
        ("control", "case", ["case", "control"]),
        ("well", "ill", ["well", "ill"]),
    ):
        rows = coded(ROWS, no, yes).astype({"y": pd.CategoricalDtype(order)})
        assert_same_effects(found := fit(rows), expected)
        assert {*found.table()["event"], found.coefficients().attrs["event"]} == {f"y = {yes}"}
    times = {"times": [50]} if "Surv" in found.estimate.model.options.formula else {}
    for table in found.margins(rows, **times), found.predict(rows, interval=True):
        assert table.attrs["event"] == "y = ill"
    assert expected.table().attrs["event"] == "y = 1"


def test_a_curve_names_its_event_and_a_measurement_has_none():
    fit = cc.fit("I(y == 0) ~ s(age)", ROWS, family="binomial")
    assert fit.curve().attrs["event"] == "I(y==0)"
    assert "event" not in cc.fit("y ~ age", ROWS).table()


@pytest.mark.parametrize("name", ["CNSR", "is_alive", "event_free", "osCensored", "no_relapse"])
@pytest.mark.parametrize("values", [(1, 0), (True, False), ("yes", "no")])
def test_codes_under_a_name_that_means_no_event_are_refused(fit, name, values):
    with pytest.raises(cc.CommonCurveError, match=f"name '{name}' means that there was no event"):
        fit(coded(ROWS, *values, name), name)


@pytest.mark.parametrize(
    ("name", "values"),
    [("CNSR", ("Censored", "Event")), ("free_lunch", (0, 1)), ("census", (0, 1))],
)
def test_words_and_other_names_are_not_refused(fit, name, values):
    assert_same_effects(fit(coded(ROWS, *values, name), name), fit(ROWS))


def test_value_labels_are_read_by_their_words_and_not_by_the_order_of_codes(fit, tmp_path):
    def written(no, yes, labels):
        path = tmp_path / "trial.dta"
        pyreadstat.write_dta(coded(ROWS, no, yes), path, variable_value_labels={"y": labels})
        return path

    expected = fit(ROWS)
    assert_same_effects(fit(written(2, 1, {1: "yes", 2: "no"})), expected)
    assert_same_effects(fit(written(0, 1, {0: "Nein", 1: "Ja"})), expected)
    assert_same_effects(fit(written(0, 1, {0: "gesund", 1: "krank"})), expected)
    with pytest.raises(cc.CommonCurveError, match="does not say what the event is"):
        fit(written(2, 1, {1: "Oui", 2: "Non"}))


def test_a_study_has_the_same_rule(tmp_path, monkeypatch):
    monkeypatch.setenv("COMMONCURVE_RECORDS", str(tmp_path / "records"))
    data, formula = hospitals(100, "binomial"), "y ~ s(w, k=5) + x"
    words = {site: coded(rows, "control", "case") for site, rows in data.items()}
    one, other = (
        run(tmp_path / name, rows, formula, family="binomial", shared="x")
        for name, rows in (("words", words), ("codes", data))
    )
    ratios = [each.table()["estimate"].item() for each in (one, other)]
    assert ratios[0] == pytest.approx(ratios[1], rel=0.01)  # Sites add noise to their sums.
    assert one.table()["event"].item() == "y = case"
    alive = {site: coded(rows, 1, 0, "alive") for site, rows in data.items()}
    with pytest.raises(cc.CommonCurveError, match="name 'alive' means"):
        run(tmp_path / "alive", alive, "alive ~ s(w)", family="binomial")
