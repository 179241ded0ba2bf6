"""Fits that earlier commits saved, in every family, give the tables that they gave then."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import stdtrit

import commoncurve as cc
from commoncurve.engine.messages.wire import decode, encode
from commoncurve.linalg.arrays import Floats
from fixtures.earlier import FIRST, SECOND, archive, ask

pytestmark = pytest.mark.filterwarnings("ignore::commoncurve.CommonCurveWarning")


def differences(found, said, slack=1e-12):
    """The columns that are gone or have changed. A column that is new is no difference."""
    for name, table in said.items():
        for column, then in table.items():
            now = found.get(name, {}).get(column)
            if now is None or not same(now, then, slack):
                yield f"{name}[{column!r}] was {then}, and is {now}"


def same(now, then, slack):
    if len(now) != len(then):
        return False
    return all(
        np.isclose(a, b, rtol=1e-6, atol=slack, equal_nan=True)
        if isinstance(a, float) and isinstance(b, float)
        else a == b
        for a, b in zip(now, then, strict=True)
    )


def changes(commit, name, said, folder):
    """How a saved fit's answers now differ from those in `said`, as text."""
    assert {"coefficients", "vcov", "predict", "rows"} <= {question["method"] for question in said}
    (folder / "fit.json").write_text(archive(commit)["fits"][name]["text"], "utf-8")
    fit, rows = cc.load(folder / "fit.json"), pd.DataFrame(archive(commit)["rows"])
    if fit.estimate.model.options.intercept == "random":
        said = list(map(without_tests_of_levels, said))
    return "\n".join(
        f"{question['method']}({question['arguments']}): {difference}"
        for question in said
        for difference in differences(ask(fit, question, rows), question["answer"], slack(question))
    )


def slack(question):
    """A survival was exp(-H - Var(H) / 2), and is now `survfit`'s. The hazards are tested below."""
    return 0.035 if "times" in question["arguments"] else 1e-12


def without_tests_of_levels(question):
    """A site's random intercept is not tested against zero."""
    if question["method"] != "coefficients" or "p_value" not in question["answer"].get("table", {}):
        return question
    table = question["answer"]["table"]
    rows = zip(table["site"], table["term"], table["p_value"], strict=True)
    kept = [
        np.nan if isinstance(site, str) and term == "(Intercept)" else p for site, term, p in rows
    ]
    return question | {"answer": question["answer"] | {"table": table | {"p_value": kept}}}


def revised(question):
    """Whether the answer is worked out from the sites' sums, by a method that d4746a9 changed."""
    between_sites = question["method"] in ("test_heterogeneity", "test_common_curve")
    return between_sites or "boosted" in question["arguments"]


# Their `se` held coxph's uncorrected errors, which their limits did not use.
TWO_ERRORS = ("cox as coxph", "cox with a fixed basis")


@pytest.mark.parametrize("name", TWO_ERRORS)
def test_a_cox_fit_of_format_2_keeps_its_limits_and_shows_the_errors_behind_them(name, tmp_path):
    said = archive(SECOND)["fits"][name]["said"]
    found = changes(SECOND, name, said, tmp_path).splitlines()
    assert found and all(line.startswith("vcov(") or "table['se'] was" in line for line in found)
    fit = cc.load(tmp_path / "fit.json")
    table, then = fit.coefficients(), next(q for q in said if q["method"] == "coefficients")
    np.testing.assert_allclose(table.upper - table.estimate, stdtrit(table.df, 0.975) * table.se)
    assert all(f"{se:.6g}" in fit.notes[-2] for se in then["answer"]["table"]["se"])


@pytest.mark.parametrize("name", [n for n in archive(SECOND)["fits"] if n not in TWO_ERRORS])
def test_a_fit_of_format_2_says_what_it_said(name, tmp_path):
    found = changes(SECOND, name, archive(SECOND)["fits"][name]["said"], tmp_path)
    assert not found, found


@pytest.mark.parametrize("name", ["cox with weights", "late entry"])
def test_a_grid_of_baselines_becomes_steps_with_the_same_sums(name, tmp_path):
    (tmp_path / "fit.json").write_text(text := archive(SECOND)["fits"][name]["text"], "utf-8")
    old, steps = json.loads(text)["fit"]["survival"], cc.load(tmp_path / "fit.json").estimate.extras
    steps, grid = steps.baselines, decode(encode(old["times"]), Floats, name)
    loadings = [h[:, None] * means for h, means in zip(steps.hazard, steps.means, strict=True)]
    for key, now in {
        "hazard": steps.hazard,
        "variance": steps.variance,
        "loading": loadings,
    }.items():
        found = [(at <= grid[:, None]) @ each for at, each in zip(steps.times, now, strict=True)]
        then = decode(encode(old["baselines"][key]), Floats, name)
        np.testing.assert_allclose(found, then, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", archive(FIRST)["fits"])
def test_a_fit_of_format_1_says_what_it_said(name, tmp_path):
    """Where a method came later or was revised, it says what it said when d4746a9 loaded it."""
    said = [q for q in archive(FIRST)["fits"][name]["said"] if not revised(q)]
    asked = [(q["method"], q["arguments"]) for q in said]
    said += [
        q for q in archive(SECOND)["older"][name] if (q["method"], q["arguments"]) not in asked
    ]
    found = changes(FIRST, name, said, tmp_path)
    assert not found, found


def test_a_changed_or_lost_column_is_noticed_and_a_new_one_is_not():
    said = {"table": {"term": ["x"], "se": [0.5], "lower": [np.nan]}}
    assert not list(differences({"table": said["table"] | {"df": [7.0]}}, said))
    for change in ({"se": [0.500002]}, {"se": [np.nan]}, {"se": None}, {"term": ["x", "g"]}):
        assert len(list(differences({"table": said["table"] | change}, said))) == 1
