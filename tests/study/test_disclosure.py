"""What cannot be learnt from a site's replies, and can without the guard."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import null_space

import commoncurve as cc
from commoncurve.protocol.wire import encode
from commoncurve.study.checks import numbers
from commoncurve.study.exposure import TWO_ROWS, Columns, Projection
from commoncurve.study.grouping import grouped
from study import studies as s

FORMULA = "y ~ s(w, k=40) + x + sex"
SOLVED = 1e-6


def unusual(w=131.0625, level="Intersex", outcomes=(7.125, -6.375), tiny=9):
    """North's row 0 has an extreme w and its row 1 a level of its own. Tiny has five rows."""
    data = {**s.hospitals(), "tiny": s.hospital(tiny, 5)}
    data["north"].loc[0, "w"], data["north"].loc[1, "sex"] = w, level
    data["north"].loc[[0, 1], "y"] = outcomes
    return data


def design(asked, rows):
    """The rows' columns, as someone who knows their predictors would build them."""
    model = asked.model
    levels = np.array(model.levels["sex"][1:])
    linear = [np.ones(len(rows)), rows["x"] - asked.setup.shifts[0, 0]]
    dummies = rows["sex"].to_numpy()[:, None] == levels
    return np.column_stack([model.smooths[0].spline.matrix(rows["w"].to_numpy()), *linear, dummies])


def solved(asked, answered, rows):
    """The outcome of each row as U'U and U'y give it, which is exact where its leverage is 1."""
    layout, sums = asked.model.design.layout, answered.local
    gram = layout.leading(sums.gram[0, 0], layout.size)
    coefficients = np.linalg.lstsq(gram, sums.gradient[0, 0], rcond=1e-13)[0]
    return design(asked, rows) @ coefficients + asked.setup.base[0]


def messages(study, sites):
    last = cc.study.status(study).round
    return [s.reply(study, site, n).message for site in sites for n in range(1, last + 1)]


def test_unguarded_sums_give_away_the_unusual_people():
    data = unusual()
    seen = s.in_memory(data, FORMULA, guarded=False)[1]
    survey = seen["north"][0][1]
    assert survey.histograms[0].high == 131.0625
    assert "Intersex" in survey.levels["sex"]
    for site, rows in (("north", data["north"][:2]), ("tiny", data["tiny"])):
        np.testing.assert_allclose(solved(*seen[site][1], rows), rows["y"], atol=SOLVED)


def test_the_same_attack_on_a_study_finds_nobody(tmp_path):
    data = unusual()
    fit = s.run(tmp_path, data, FORMULA)
    rows = cc.study.guarded_rows(tmp_path, data["north"], site="north")
    asked, answered = (get(tmp_path, "north", 2).message for get in (s.request, s.reply))
    for known in (rows, data["north"]):
        misses = abs(solved(asked, answered, known) - known["y"])
        assert misses.min() > SOLVED
        assert misses.median() > 0.3
    assert misses[:2].min() > 1
    assert not {0, 1} & set(rows.index)
    assert s.reply(tmp_path, "tiny", 1).message is None
    assert "'tiny' released nothing" in " ".join(fit.notes)
    text = b"".join(s.snapshot(tmp_path).values())
    assert b"Intersex" not in text
    released = np.concatenate([v.ravel() for _, v in numbers(messages(tmp_path, ["north"]))])
    private = pd.concat([data["north"], data["tiny"]])[["y", "w", "x"]].to_numpy()
    assert not np.isin(private, released).any()


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_no_round_depends_on_the_unusual_people(tmp_path, family):
    """So no attack on all the rounds together can find their values."""
    found = []
    for name, data in (("a", unusual()), ("b", unusual(190.5, "Other", (-3.0, 4.0), tiny=10))):
        if family == "binomial":
            data = {site: rows.assign(y=1.0 * (rows["y"] > 0)) for site, rows in data.items()}
        s.run(tmp_path / name, data, FORMULA, family=family)
        found.append(encode(messages(tmp_path / name, ["north", "south", "east"])))
    assert found[0] == found[1]


def test_other_outcomes_for_every_row_give_the_same_replies(tmp_path):
    data = s.hospitals(36)
    s.run(tmp_path / "a", data)
    rows = cc.study.guarded_rows(tmp_path / "a", data["north"], site="north")
    columns = pd.get_dummies(rows[["w", "sex", "x"]], columns=["w", "sex"]).to_numpy(float)
    free = null_space(columns.T)
    residuals = free.T @ rows["y"]
    turned = np.random.default_rng(0).normal(size=len(residuals))
    change = free @ (turned * np.linalg.norm(residuals) / np.linalg.norm(turned) - residuals)
    assert abs(change).min() > 0.01
    data["north"].loc[rows.index, "y"] += change
    s.run(tmp_path / "b", data)
    one, other = (numbers(messages(tmp_path / name, ["north"])) for name in "ab")
    for (_, first), (_, second) in zip(one, other, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-8)


def test_logistic_rounds_add_no_equation_in_the_outcomes(tmp_path):
    """Two pairs swap outcomes, so that each group's and each sex's events stay the same."""
    rows = pd.DataFrame({"w": np.arange(60) // 6, "sex": ["F", "M"] * 30})
    rows["y"] = 1.0 * (np.random.default_rng(3).random(60) < 0.5)
    found = []
    for name, outcomes in (("a", [1, 0, 0, 1]), ("b", [0, 1, 1, 0])):
        rows.loc[[0, 1, 30, 31], "y"] = outcomes
        s.run(tmp_path / name, {"north": rows}, "y ~ s(w) + sex", family="binomial")
        found.append(list(numbers(messages(tmp_path / name, ["north"]))))
    for (_, first), (_, second) in zip(*found, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-7)


@pytest.mark.parametrize("guarded", [False, True])
def test_robust_sums_give_the_only_man_of_an_age_unless_guarded(guarded):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"w": np.arange(400) // 20, "x": 0.0, "y": rng.normal(size=400)})
    rows["x"], rows["sex"] = rng.normal(size=400), np.where(np.arange(400) % 2, "M", "F")
    rows.loc[101:119, "sex"], rows.loc[100, "sex"] = "F", "M"
    asked, answered = s.in_memory({"north": rows}, guarded=guarded)[1]["north"][-1]
    layout, u = asked.model.design.layout, design(asked, rows)
    men = layout.leading(answered.local.meat[0, 0], layout.size)[-1, : asked.model.design.linear]
    by_age = np.linalg.lstsq(asked.model.smooths[0].spline.matrix(np.arange(20.0)).T, men)[0]
    z, x = np.split(u[100], [asked.model.design.common])
    left = z - x @ asked.sites.z_on_x[0]
    leverage = x @ asked.sites.inverse[0] @ x + left @ asked.inverse @ left
    fitted = z @ asked.step.theta + x @ asked.step.own.values[0] + asked.setup.base[0]
    guesses = fitted + np.array([-1, 1]) * np.sqrt(abs(by_age[5]) * (1 - leverage))
    miss = abs(guesses - rows.loc[100, "y"]).min()
    assert miss > 0.1 if guarded else miss < SOLVED


def edited(column, rows, value):
    def edit(table):
        table.loc[rows, column] = value
        return table

    return edit


@pytest.mark.parametrize(
    ("formula", "edit", "cause", "rows"),
    [
        (s.FORMULA, edited("sex", [3, 4], "X"), "rare value of sex", [3, 4]),
        (s.FORMULA, edited("w", [3, 4], [150, 151]), "outlying w", [3, 4]),
        (s.FORMULA, edited("x", [3], 500), "high leverage", [3]),
        (s.FORMULA, edited("x", [3, 4], [500, 510]), "high leverage", [3, 4]),
        (s.FORMULA, edited("y", [3], 9999), "outlying y", [3]),
        ("y ~ s(w) + z", edited("z", [3, 4], 2), "rare value of z", [3, 4]),
        ("y ~ s(w) + z*sex", edited("z", [3, 5], 1), "rare cell of z:sex", [3, 5]),
    ],
)
def test_rows_that_stand_out_are_withheld(tmp_path, formula, edit, cause, rows):
    table = s.hospital(0).assign(z=np.arange(60) // 30)
    if "z*" in formula:
        table = table.assign(sex=["F", "M"] * 30, z=(np.arange(60) % 4 == 0) * 1)
    table = edit(table)
    cc.study.init(tmp_path, formula, sites=["north"])
    assert cc.study.respond(tmp_path, table, site="north").withheld == {
        f"withheld: {cause}": len(rows)
    }
    kept = cc.study.guarded_rows(tmp_path, table, site="north").index
    assert sorted(set(table.index) - set(kept)) == rows


@pytest.mark.parametrize(
    ("table", "formula", "options", "reason"),
    [
        (s.hospital(0, 19), s.FORMULA, {}, "19 usable"),
        (s.hospital(0)[:0], s.FORMULA, {}, "0 usable"),
        (s.hospital(0, 24).assign(g=np.arange(24) % 8), "y ~ s(w) + C(g) + x", {}, "9 coeff"),
        (s.hospital(0).assign(y=np.arange(60) < 2), s.FORMULA, {"family": "binomial"}, "than 3"),
        (s.hospital(0).assign(g=np.arange(60) % 2), "y ~ s(w)", {"cluster": "g"}, "3 clusters"),
    ],
)
def test_a_site_with_too_little_releases_nothing(tmp_path, table, formula, options, reason):
    cc.study.init(tmp_path, formula, sites=["north"], **options)
    response = cc.study.respond(tmp_path, table, site="north")
    assert reason in str(response)
    content = json.loads(response.path.read_text())["content"]
    assert (content["message"], content["data"], content["moved"]) == (None, None, [])
    with pytest.raises(cc.CommonCurveError, match="No site released anything"):
        cc.study.advance(tmp_path)


def test_the_survey_hides_small_counts_unused_levels_and_clusters(tmp_path):
    table = s.hospital(0).assign(patient=np.arange(60))
    table["sex"] = pd.Categorical(table["sex"], ["M", "Rare", "Unused", "F"])
    table.loc[0, "sex"], table.loc[[1, 2], "x"], table.loc[5:8, "y"] = "Rare", np.nan, np.nan
    cc.study.init(tmp_path, s.FORMULA, sites=["north"], cluster="patient")
    cc.study.respond(tmp_path, table, site="north")
    survey = s.reply(tmp_path, "north", 1).message
    assert survey.orders == {"sex": [["M", "F"]]}
    assert [entry[1:] for entry in survey.dropped] == [
        ("missing y", 4),
        ("causes of under 3 rows each", 3),
    ]
    assert len(survey.clusters) == len(survey.cells) == 0


def test_one_patients_visits_count_as_one_person(tmp_path):
    table = s.hospital(0, 100).assign(patient=np.arange(100) // 5)
    table.loc[:4, "sex"] = "X"
    s.run(tmp_path, {"north": table}, cluster="patient")
    rows = cc.study.guarded_rows(tmp_path, table, site="north")
    assert "X" not in set(rows["sex"])
    assert rows.groupby("w")["patient"].nunique().min() >= 3
    meat = s.reply(tmp_path, "north", 3).message.local.meat
    square = np.tril(meat.reshape(2 * [round(meat.size**0.5)]))
    assert np.linalg.matrix_rank(square + np.tril(square, -1).T) <= 19 // 3


def test_groups_do_not_mix_the_levels_that_a_slope_depends_on(tmp_path):
    cc.study.init(tmp_path, "y ~ s(w) + x*sex + log(w):sex", sites=["north"])
    rows = cc.study.guarded_rows(tmp_path, s.hospital(0, 90), site="north")
    assert rows.groupby(["w", "sex"]).size().min() >= 3
    np.testing.assert_allclose(rows["log(w)"], np.log(rows["w"]))


def test_fingerprints_of_the_same_data_differ_between_studies(tmp_path):
    for name in "ab":
        s.reach(tmp_path / name, s.hospitals(), 2)
    assert s.reply(tmp_path / "a", "north", 1).data != s.reply(tmp_path / "b", "north", 1).data


def test_a_row_that_joins_a_tie_leaves_no_trace_in_its_value():
    ages = np.array([*[78.0] * 5, *[79.0] * 5, *[80.0] * 9, 83.0])
    assert set(grouped(ages, 3)) == {78, 79, 80}


@settings(max_examples=150)
@given(st.lists(st.integers(0, 40) | st.floats(-1e3, 1e3), min_size=6), st.integers(3, 6))
def test_groups_are_large_enough_and_keep_order_and_ties(values, size):
    values = np.sort(np.array(values, float))
    result = grouped(values, size)
    assert np.unique(result, return_counts=True)[1].min() >= size
    assert (np.diff(result) >= 0).all()
    assert (np.diff(result)[np.diff(values) == 0] == 0).all()


@pytest.mark.parametrize("seed", range(12))
def test_exposed_rows_are_those_of_a_dense_search_over_pairs(seed):
    rng = np.random.default_rng(seed)
    codes = [np.arange(24) // 3, *rng.choice(2, (3, 24), p=[0.85, 0.15])]
    dense = np.hstack([np.eye(8)[code] for code in codes])
    hat = dense @ np.linalg.pinv(dense)
    alone = np.diag(hat) > 0.9
    expected = set(np.flatnonzero(alone))
    for pair in combinations(np.flatnonzero(~alone), 2):
        if np.linalg.eigvalsh(hat[np.ix_(pair, pair)])[-1] > TWO_ROWS:
            expected.update(pair)
    found = Projection([Columns(code, np.ones(24)) for code in codes]).exposed()
    assert set(np.flatnonzero(found)) == expected
