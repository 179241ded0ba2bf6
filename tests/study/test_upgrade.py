"""Studies that were begun in format 1, with the files and records that it wrote."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from commoncurve.study import coordinator
from fixtures.format_1 import STUDY_FORMULA, sites, unpack
from study.studies import assert_same, finish, pooled, reply, snapshot


def relative(folder):
    return {path.relative_to(folder): content for path, content in snapshot(folder).items()}


def test_a_finished_study_is_read_and_left_alone(tmp_path):
    study, _ = unpack("finished", tmp_path)
    before = snapshot(tmp_path)
    again = cc.study.init(study, STUDY_FORMULA, sites=list(sites()))
    for status in (cc.study.status(study), cc.study.advance(study), again):
        assert status.done and "Done in 3 rounds" in str(status)
    assert cc.load(status.fit).estimate.names == ["north", "south"]
    assert snapshot(tmp_path) == before


def test_an_unfinished_study_tells_everyone_that_the_coordinator_must_advance(tmp_path):
    study, records = unpack("unfinished", tmp_path)
    before, status = snapshot(tmp_path), cc.study.status(study)
    assert (status.done, status.round) == (False, 2) and "runs advance" in str(status)
    with pytest.raises(cc.CommonCurveError, match=r"earlier release.*runs advance"):
        cc.study.respond(study, sites()["south"], site="south", records=records)
    assert snapshot(tmp_path) == before


def test_advance_starts_again_and_ends_with_the_fit_of_a_fresh_study(tmp_path):
    study, records = unpack("unfinished", tmp_path)
    before, status = relative(study), cc.study.advance(study)
    assert (status.round, status.waiting, status.refused) == (1, ["north", "south"], [])
    cc.study.init(tmp_path / "fresh", STUDY_FORMULA, sites=list(sites()))
    assert_same(finish(study, sites(), records=records), finish(tmp_path / "fresh", sites()))
    assert relative(study / "format-1") == before


@pytest.mark.parametrize("step", ["requests", "replies", "_commit", "_publish"])
def test_a_crash_while_starting_again_loses_nothing(tmp_path, monkeypatch, step):
    study, records = unpack("unfinished", tmp_path)
    before, rename = relative(study), os.rename

    def crash(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if step.startswith("_"):
            patch.setattr(coordinator, step, crash)
        else:
            patch.setattr(os, "rename", lambda a, b: (crash if a.name == step else rename)(a, b))
        cc.study.advance(study)
    assert cc.study.advance(study).waiting == ["north", "south"]
    assert relative(study / "format-1") == before
    assert_same(finish(study, sites(), records=records), pooled(study, sites(), STUDY_FORMULA))


def test_a_site_can_be_dropped_while_starting_again(tmp_path):
    study, records = unpack("unfinished", tmp_path)
    assert cc.study.advance(study, drop="south").waiting == ["north"]
    assert finish(study, sites(), records=records).estimate.names == ["north"]


def test_a_misspelt_site_to_drop_changes_nothing(tmp_path):
    study, _ = unpack("unfinished", tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(cc.CommonCurveError, match="no site 'suoth'"):
        cc.study.advance(study, drop="suoth")
    assert snapshot(tmp_path) == before


def test_an_old_record_still_pins_the_sites_rows(tmp_path):
    study, records = unpack("unfinished", tmp_path)
    cc.study.advance(study)
    before = snapshot(tmp_path)
    with pytest.raises(cc.CommonCurveError, match="changed since its first answer"):
        cc.study.respond(study, sites()["north"][1:], site="north", records=records)
    assert snapshot(tmp_path) == before


def test_a_study_in_its_last_round_starts_again_with_masked_replies(tmp_path):
    study, records = unpack("last_round", tmp_path)
    cc.study.advance(study)
    assert_same(finish(study, sites(), records=records), pooled(study, sites(), STUDY_FORMULA))
    assert reply(study, "north", 2).masked and reply(study, "north", 2).message is None


def test_old_requests_in_a_sites_own_folder_are_passed_over(tmp_path):
    study, records = unpack("unfinished", tmp_path)
    own = shutil.copytree(study, tmp_path / "own", ignore=shutil.ignore_patterns("study.json"))
    status = cc.study.advance(study)
    for number in (1, 2, 3):
        for site, table in sites().items():
            shutil.copy(study / "requests" / f"{site}-request-{number}.json", own / "requests")
            response = cc.study.respond(own, table, site=site, records=records)
            assert response.round == number
            (study / "replies").mkdir(exist_ok=True)
            shutil.copy(response.path, study / "replies")
        status = cc.study.advance(study)
    assert_same(cc.load(status.fit), pooled(study, sites(), STUDY_FORMULA))


def test_a_late_reply_in_the_old_format_is_refused_until_the_site_answers_again(tmp_path):
    study, records = unpack("unfinished", tmp_path)
    cc.study.advance(study)
    (study / "replies").mkdir(exist_ok=True)
    shutil.copy(study / "format-1" / "replies" / "north-reply-1.json", study / "replies")
    (refusal,) = cc.study.status(study).refused
    assert "north-reply-1.json" in refusal and "format version 1" in refusal
    cc.study.respond(study, sites()["north"], site="north", records=records)
    status = cc.study.status(study)
    assert (status.answered, status.refused) == (["north"], [])


@pytest.mark.parametrize("changed", [True, False])
def test_a_study_under_way_starts_again_only_if_its_knots_would_now_differ(
    changed, tmp_path, monkeypatch
):
    rng, data = np.random.default_rng(0), {}
    for site in "abc":
        w = rng.random(400) * (rng.random(400) < 0.6 if changed else 1)
        data[site] = pd.DataFrame({"w": w, "y": (w > 0) + rng.normal(size=400)})

    def one_round():
        for site, rows in data.items():
            cc.study.respond(tmp_path, rows, site=site)
        return cc.study.advance(tmp_path)

    cc.study.init(tmp_path, "y ~ s(w)", sites=list(data))
    with monkeypatch.context() as earlier:
        earlier.setattr("commoncurve.model.smooths.bspline.heaps", lambda *_, **__: [])
        one_round()
    while not (status := one_round()).done:
        pass
    assert status.round == 3 + changed
    assert ("a jump at 0" in cc.load(status.fit).estimate.curves[0].variant) == changed
