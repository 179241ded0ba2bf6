"""Study folders of formats 1 and 2, as the commits 62bd946 and d4746a9 wrote them."""

import pandas as pd
import pytest

import commoncurve as cc
from fixtures import earlier, format_1
from study import studies as s

FINISHED = ["1 finished", "2 finished gaussian", "2 finished cox"]
UNFINISHED = ["1 unfinished", "1 last_round", "2 unfinished gaussian", "2 unfinished cox"]


def unpacked(name, root):
    """The folder, the sites' records, and their rows."""
    if name[0] == "1":
        return *format_1.unpack(name[2:], root), format_1.sites()
    rows = pd.DataFrame(earlier.archive(earlier.SECOND)["rows"])
    return *earlier.unpack(earlier.SECOND, name[2:], root), dict(list(rows.groupby("site")))


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_study_is_read_and_its_fit_loads(name, tmp_path):
    study, _, data = unpacked(name, tmp_path)
    before = s.snapshot(tmp_path)
    for status in cc.study.status(study), cc.study.advance(study):
        assert status.done and not status.refused and "Done in" in str(status)
    fit = cc.load(status.fit)
    assert {*fit.estimate.names} == {*data} and s.snapshot(tmp_path) == before
    if name[0] == "2":
        said = earlier.archive(earlier.SECOND)["fits"][f"{name.split()[-1]} study"]["said"]
        then = next(question for question in said if question["method"] == "curve")
        now = fit.curve(**then["arguments"])["estimate"]
        assert [*now] == pytest.approx(then["answer"]["table"]["estimate"], rel=1e-6)


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_study_is_read_and_starts_again_elsewhere(name, tmp_path):
    study, records, data = unpacked(name, tmp_path)
    before, status = s.snapshot(study), cc.study.status(study)
    assert not status.done and status.answered == ["north"] and "--from" in str(status)
    assert {*status.waiting} == {*data} - {"north"}
    with pytest.raises(cc.CommonCurveError, match="earlier release"):
        cc.study.advance(study)
    with pytest.raises(cc.CommonCurveError, match="earlier release"):
        cc.study.respond(study, data["south"], site="south", records=records)
    codebook, options = cc.study.draft_codebook(pd.concat(data.values())), status.options
    cc.study.init(tmp_path / "new", earlier=study, codebook=codebook, exact=True)
    fit = s.finish(tmp_path / "new", data, records=records)
    assert s.gaps(fit, cc.fit(options.formula, data, shared=options.shared))[0] < 0.01
    assert s.snapshot(study) == before
