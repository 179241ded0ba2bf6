"""Studies that were begun in format 2, with the files and records that d4746a9 wrote."""

import pytest

import commoncurve as cc
from fixtures.earlier import OPEN_ROUND, SECOND, archive, unpack
from study.studies import snapshot


@pytest.mark.parametrize("name", ["gaussian", "cox"])
def test_a_finished_study_is_read_and_its_fit_loads(name, tmp_path):
    study, _ = unpack(SECOND, f"finished {name}", tmp_path)
    before, status = snapshot(tmp_path), cc.study.status(study)
    assert status.done and not status.refused
    said = archive(SECOND)["fits"][f"{name} study"]["said"]
    then = next(question for question in said if question["method"] == "curve")
    now = cc.load(status.fit).curve(**then["arguments"])
    assert list(now["estimate"]) == pytest.approx(then["answer"]["table"]["estimate"], rel=1e-6)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["gaussian", "cox"])
def test_an_unfinished_study_says_who_has_answered(name, tmp_path):
    study, _ = unpack(SECOND, f"unfinished {name}", tmp_path)
    before, status = snapshot(tmp_path), cc.study.status(study)
    assert (status.done, status.round, status.refused) == (False, OPEN_ROUND, [])
    assert (status.answered, sorted(status.waiting)) == (["north"], ["east", "south"])
    assert snapshot(tmp_path) == before
