"""People can be rebuilt from the files of format 1, and not from the present ones."""

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from commoncurve.study import dither
from fixtures.format_1 import unpack
from study import studies as s
from validation import reconstruction as r

ROWS = r.simulated(3000)


def test_format_1_gives_away_everyones_covariates_and_many_outcomes(tmp_path):
    guesses, events = r.from_format_1(unpack("logistic", tmp_path)[0], "north")
    rows = pd.read_csv(tmp_path / "rows.csv")
    assert r.rebuilt(guesses, rows) == 1
    groups = rows.groupby("w")["y"]
    assert list(events.values()) == groups.sum().tolist()
    assert (groups.transform("nunique") == 1).mean() > 0.25


@pytest.mark.parametrize(("sites", "size", "terms"), [(3, 60, "all common"), (1, 100, "own")])
def test_exact_totals_would_give_people_away_too(monkeypatch, sites, size, terms):
    monkeypatch.setattr(dither, "WEIGHT_NOISE", 0.0)
    monkeypatch.setattr(dither, "SCORE_NOISE", 0.0)
    assert r.measure(r.split(ROWS, sites, size), terms)["rebuilt"] > 0.3


@pytest.mark.parametrize(
    ("sites", "size", "terms", "drop"),
    [
        (1, 100, "own", None),
        (2, 100, "shared", None),
        (3, 60, "all common", None),
        (3, 40, "own", None),
        (3, 1000, "shared", None),
        (11, 40, "shared", "s0"),
    ],
)
def test_nobody_is_rebuilt_from_a_study(sites, size, terms, drop):
    assert r.measure(r.split(ROWS, sites, size), terms, drop)["rebuilt"] == 0


@pytest.mark.parametrize(
    ("sizes", "problem"),
    [
        ((40,), "No site released"),
        ((40, 40), "No site released"),
        ((25, 25, 5), "3 brackets of 'w' with 20 rows at each of two sites"),
        ((40, 500, 5), "too unequal"),
    ],
)
def test_what_one_or_two_sites_cannot_hide_is_refused(tmp_path, sizes, problem):
    data = {str(j): s.hospital(j, size) for j, size in enumerate(sizes)}
    with pytest.raises(cc.CommonCurveError, match=problem):
        s.run(tmp_path, data)


def test_of_two_sites_each_has_twenty_rows_or_none_in_a_bracket(tmp_path):
    data = {"small": s.hospital(0, 70), "large": s.hospital(1, 900)}
    s.reach(tmp_path, data, 2)
    sizes = [
        cc.study.guarded_rows(tmp_path, v, site=k).groupby("w").size() for k, v in data.items()
    ]
    assert min(map(min, sizes)) >= 20 and len(sizes[1]) > 30


@pytest.mark.parametrize("whole", [False, True])
def test_no_difference_of_totals_holds_only_a_few_people_of_a_dropped_site(tmp_path, whole):
    """With whole numbers at large sites, the same brackets would otherwise come again."""
    data = s.hospitals(400, names="abc") | {"small": s.hospital(9, 40), "tiny": s.hospital(8, 25)}
    if whole:
        data = {site: rows.assign(w=rows["w"] // 5) for site, rows in data.items()}
    people, earlier = pd.concat(data).index, []
    s.reach(tmp_path, data, 3)
    for dropped in ("small", "tiny", None):
        rows = pd.concat({k: cc.study.guarded_rows(tmp_path, v, site=k) for k, v in data.items()})
        assert rows.groupby("w").size().min() >= 20
        latest = pd.get_dummies(rows["w"], dtype=float).reindex(people)
        if earlier:  # Over the people who remain, only the grand total is common to old and new.
            old, new = (found.loc[rows.index] for found in (pd.concat(earlier, axis=1), latest))
            rank = np.linalg.matrix_rank
            assert rank(np.hstack([old, new])) == rank(old) + new.shape[1] - 1
            assert new.shape[1] > earlier[0].shape[1] / 2
        earlier.append(latest)
        if dropped:
            del data[dropped]
            cc.study.advance(tmp_path, drop=dropped)
            s.answer(tmp_path, data)
            cc.study.advance(tmp_path)
    s.assert_same(s.finish(tmp_path, data), s.pooled(tmp_path, data))
