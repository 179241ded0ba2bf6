"""Damaged, stale and forged messages, and crashes."""

import contextlib
import json
import os
import shutil
import signal
import tempfile
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import structs

import commoncurve as cc
from commoncurve.engine.messages.wire import decode, encode
from commoncurve.model.formula.parser import parse_formula
from commoncurve.study import folder as files
from commoncurve.study import masks
from commoncurve.study.folder import Folder
from commoncurve.study.letters import checksum
from study import studies as s

DATA = s.hospitals(60, names=("north", "south"))
DATA["south"]["w"] = DATA["north"]["w"]
SETTINGS = {"suppress_health_check": list(HealthCheck)}
STRANGE = [None, -1, 0, 1, 2**63, 10**6, 1e308, -1e-300, 0.5, "", "../x", [], [0], [[1]], {}, True]


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    """The study and the records before and after the sites answer each round, and its fit."""
    root = tmp_path_factory.mktemp("stages")
    study = root / "live" / "study"
    cc.study.init(study, s.FORMULA, sites=list(DATA))
    for number in (1, 2, 3):
        shutil.copytree(root / "live", root / f"asked{number}")
        s.answer(study, DATA, records=root / "live" / "records")
        shutil.copytree(root / "live", root / f"answered{number}")
        cc.study.advance(study)
    return root, cc.load(study / "fit.json").estimate


@contextlib.contextmanager
def stage(stages, name):
    with tempfile.TemporaryDirectory() as place, pytest.MonkeyPatch.context() as patch:
        shutil.copytree(stages[0] / name, place, dirs_exist_ok=True)
        patch.setenv("COMMONCURVE_RECORDS", f"{place}/records")
        yield Path(place, "study")


def ends_right(stages, study):
    cc.study.respond(study, DATA["north"], site="north")
    assert encode(s.finish(study, DATA).estimate) == encode(stages[1])


def damaged(text, draw):
    at, size = draw(st.integers(0, len(text) - 3)), draw(st.integers(1, 50))
    return draw(
        st.sampled_from(
            [
                text[:at],
                text[:at] + text[at + size :],
                text[:at] + bytes([text[at] ^ (1 << size % 8)]) + text[at + 1 :],
                text[:at] + text[at : at + size] + text[at:],
                text + text,
                b"[" * 100_000,
            ]
        )
    )


def mutated(letter, draw):
    """Put something strange at one place in a letter. The result is None if it has no type."""
    whole = node = json.loads(encode(letter))
    key = draw(st.sampled_from([k for k, v in whole.items() if isinstance(v, dict)]))
    while isinstance(node[key], dict | list) and node[key] and draw(st.integers(0, 9)) < 9:
        node = node[key]
        key = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
    alike = [v for v in STRANGE if v is None or type(v) is type(node[key])]
    node[key] = draw(st.sampled_from(alike) | st.sampled_from(STRANGE))
    with contextlib.suppress(cc.CommonCurveError):
        return decode(json.dumps(whole).encode(), type(letter), "")


@settings(max_examples=15, **SETTINGS)
@given(number=st.integers(1, 3), data=st.data())
def test_a_damaged_reply_is_refused_by_name_and_the_study_goes_on(stages, number, data):
    with stage(stages, f"answered{number}") as study:
        path = Folder(study).reply("north", data.draw(st.integers(1, number)))
        sound = path.read_bytes()
        path.write_bytes(damaged(sound, data.draw))
        before = s.snapshot(study)
        try:
            cc.study.advance(study)
        except cc.CommonCurveError as error:
            assert path.name in str(error)
            assert s.snapshot(study) == before
        else:
            assert json.loads(path.read_bytes()) == json.loads(sound)
        ends_right(stages, study)


@settings(max_examples=8, **SETTINGS)
@given(number=st.integers(1, 3), data=st.data())
def test_a_damaged_request_is_refused_by_name_and_the_study_goes_on(stages, number, data):
    with stage(stages, f"asked{number}") as study:
        path = Folder(study).request("north", number)
        sound = path.read_bytes()
        path.write_bytes(damaged(sound, data.draw))
        try:
            cc.study.respond(study, DATA["north"], site="north")
        except cc.CommonCurveError as error:
            assert path.name in str(error)
            assert not Folder(study).reply("north", number).exists()
        else:
            assert json.loads(path.read_bytes()) == json.loads(sound)
        cc.study.advance(study)
        ends_right(stages, study)


@settings(max_examples=80, **SETTINGS)
@given(number=st.integers(1, 3), data=st.data())
def test_a_forged_request_gives_a_refusal_or_an_answer(stages, number, data):
    with stage(stages, f"asked{number}") as study:
        if letter := mutated(s.request(study, "north", number), data.draw):
            s.forge(study, letter)
            with contextlib.suppress(cc.CommonCurveError):
                cc.study.respond(study, DATA["north"], site="north")
                assert s.reply(study, "north", number).round == number


@settings(max_examples=80, **SETTINGS)
@given(number=st.integers(1, 3), data=st.data())
def test_a_forged_reply_that_is_refused_changes_nothing(stages, number, data):
    with stage(stages, f"answered{number}") as study:
        if letter := mutated(s.reply(study, "north", number), data.draw):
            s.forge(study, letter)
            before = s.snapshot(study)
            try:
                cc.study.advance(study)
            except cc.CommonCurveError:
                assert s.snapshot(study) == before


def killed(step, moment):
    """Run a step that is killed just before or after one of its renames."""

    def run():
        moments, rename = count(), Path.replace

        def replace(self, target):
            if next(moments) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            rename(self, target)
            if next(moments) == moment:
                os.kill(os.getpid(), signal.SIGKILL)

        Path.replace = replace
        step()

    code = s.in_child(run)
    assert code in (0, -signal.SIGKILL)
    return bool(code)


@pytest.mark.parametrize("number", [1, 2, 3])
@pytest.mark.parametrize("name", ["asked", "answered"])
def test_a_step_killed_at_any_write_can_be_repeated(stages, name, number):
    for moment in count():
        with stage(stages, f"{name}{number}") as study:

            def step(study=study):
                if name == "asked":
                    return cc.study.respond(study, DATA["north"], site="north")
                return cc.study.advance(study)

            if not killed(step, moment):
                break
            step()
            ends_right(stages, study)
    assert moment >= 4


@pytest.mark.parametrize("moment", range(6))
def test_a_killed_init_can_be_repeated(stages, tmp_path, moment):
    def step():
        cc.study.init(tmp_path, s.FORMULA, sites=list(DATA))

    assert killed(step, moment)
    step()
    ends_right(stages, tmp_path)


def copy_over(source):
    return lambda study, path: shutil.copy(study / "replies" / source, path)


def resealed(**changes):
    return lambda study, _: s.forge(study, structs.replace(s.reply(study, "north", 2), **changes))


def linked(study, path):
    path.rename(study.parent / "outside.json")
    path.symlink_to(study.parent / "outside.json")


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (copy_over("north-reply-1.json"), "stale, from round 1"),
        (copy_over("south-reply-2.json"), "duplicate of a reply from 'south'"),
        (lambda _, path: shutil.copy(path, path.with_stem("north-reply-2 (1)")), "duplicate"),
        (resealed(study="0" * 16), "another study"),
        (resealed(request="0" * 64), "another request"),
        (resealed(data="0" * 64), "data changed"),
        (resealed(data=None), "empty"),
        (resealed(masked=None), "another kind"),
        (linked, "not an ordinary file"),
        (lambda _, path: os.truncate(path, files.MAX_BYTES + 1), "over the limit"),
        (
            lambda _, p: p.write_text(p.read_text().replace('"version": 2', '"version": 3')),
            "version 3",
        ),
    ],
)
def test_a_wrong_reply_is_refused_for_its_own_reason(stages, spoil, problem):
    with stage(stages, "answered2") as study:
        spoil(study, Folder(study).reply("north", 2))
        ledger = Folder(study).state.read_bytes()
        with pytest.raises(cc.CommonCurveError, match=f"north-reply-2.*{problem}"):
            cc.study.advance(study)
        assert problem in str(cc.study.status(study))
        assert Folder(study).state.read_bytes() == ledger


def test_mail_may_change_line_endings(stages):
    with stage(stages, "answered3") as study:
        for path in Folder(study).replies():
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
        assert cc.study.advance(study).done


def test_the_same_rows_under_two_names_are_refused(tmp_path):
    with pytest.raises(cc.CommonCurveError, match="'a', 'b' summarise the same rows"):
        s.run(tmp_path, {"a": DATA["north"], "b": DATA["north"]})


@pytest.mark.parametrize("name", ["answered1", "asked2"])
def test_a_site_never_answers_from_changed_data(stages, name):
    with stage(stages, name) as study:
        before = s.snapshot(study.parent)
        with pytest.raises(cc.CommonCurveError, match="'north' changed"):
            cc.study.respond(study, DATA["north"][1:], site="north")
        assert s.snapshot(study.parent) == before


def test_the_record_is_needed_and_stays_out_of_the_study(stages):
    with stage(stages, "asked2") as study:
        for place, problem in ((study.parent / "new", "no record"), (study / "r", "hold a secret")):
            with pytest.raises(cc.CommonCurveError, match=problem):
                cc.study.respond(study, DATA["north"], site="north", records=place)


def first(path, change):
    return lambda items: [s.changed(items[0], path, change), *items[1:]]


def with_key(site):
    return lambda keys: keys | {site: masks.public_key(masks.new_private_key())}


@pytest.mark.parametrize(
    ("name", "path", "change", "problem"),
    [
        ("asked2", "message.model.options.formula", lambda _: "y ~ s(w) + x", "not the one"),
        ("asked2", "message.model.levels", lambda _: {"sex": ["F", "F"]}, "levels of 'sex'"),
        ("asked2", "message.model.terms", first("spline.breaks", np.flip), "knots"),
        ("asked2", "message.model.terms", first("spline.high", lambda _: 50.0), "range"),
        ("asked2", "message.model.terms", lambda v: v[:-1], "terms are not those"),
        ("asked2", "message.model.formula", lambda _: parse_formula("y ~ s(w)"), "another formula"),
        ("asked2", "message.model.spanning", lambda _: True, "inside a site"),
        ("asked2", "message.model", lambda v: v.with_extra(3), "extra columns"),
        ("asked2", "agreement.brackets", first("edges", np.flip), "brackets of 'w' are not in"),
        ("asked2", "agreement.keys", with_key("north"), "this site's key was replaced"),
        ("asked2", "agreement.keys", with_key("south"), "key of 'south' was replaced"),
        ("asked3", "agreement.keys", with_key("south"), "key of 'south' was replaced"),
        ("asked3", "agreement.keys", with_key("west"), "not those of its sites"),
        ("answered2", "message.setup.base", lambda v: v + 1, "another request for round 2"),
        ("asked3", "message.theta", lambda v: v[:-1], "shape"),
        ("asked3", "message.inverse", lambda v: v * np.nan, "missing"),
        ("asked3", "message.modelled", lambda _: True, "another kind of standard error"),
    ],
)
def test_a_request_that_does_not_fit_the_study_is_refused(stages, name, path, change, problem):
    with stage(stages, name) as study:
        s.forge(study, s.changed(s.request(study, "north", int(name[-1])), path, change))
        before = s.snapshot(study.parent)
        with pytest.raises(cc.CommonCurveError, match=problem):
            cc.study.respond(study, DATA["north"], site="north")
        assert s.snapshot(study.parent) == before


def test_a_site_that_sees_no_other_reply_finds_a_replaced_key_by_its_fingerprint(stages):
    with stage(stages, "asked2") as study:
        sound, agreed = s.request(study, "north", 2), cc.study.status(study).keys
        Folder(study).reply("south", 1).unlink()
        s.forge(study, s.changed(sound, "agreement.keys", with_key("south")))
        with pytest.raises(cc.CommonCurveError, match=f"fingerprint .*, and not '{agreed}'"):
            cc.study.respond(study, DATA["north"], site="north", keys=agreed)
        s.forge(study, sound)
        response = cc.study.respond(study, DATA["north"], site="north", keys=agreed.upper())
        assert agreed in str(response) and "'north', 'south'" in str(response)


def test_a_site_left_with_one_other_refuses_the_brackets_of_three(tmp_path):
    data = s.hospitals(100)
    s.reach(tmp_path, data, 2)
    before = s.request(tmp_path, "north", 2)
    brackets, model = before.agreement.brackets, before.message.model
    cc.study.advance(tmp_path, drop="east")
    letter = s.changed(s.request(tmp_path, "north", 3), "agreement.brackets", lambda _: brackets)
    s.forge(tmp_path, s.changed(letter, "message.model", lambda _: model))
    with pytest.raises(cc.CommonCurveError, match="needs 20 of this site's rows"):
        cc.study.respond(tmp_path, data["north"], site="north")


def test_a_tailored_request_yields_only_noise(stages):
    """Even where the reply is then passed off as an answer to the true request."""
    with stage(stages, "asked3") as study:
        sound = s.request(study, "north", 3)
        s.forge(study, s.changed(sound, "message.theta", lambda v: v * 2))
        s.answer(study, DATA)
        with pytest.raises(cc.CommonCurveError, match="answers another request"):
            cc.study.advance(study)
        s.forge(study, structs.replace(s.reply(study, "north", 3), request=checksum(sound)))
        with pytest.raises(cc.CommonCurveError, match="masks of round 3 do not cancel"):
            cc.study.advance(study)


def test_a_site_caps_the_rounds_and_never_masks_two_alike(stages):
    with stage(stages, "asked2") as study:
        letter = s.request(study, "north", 2)
        for number in range(2, 8):
            s.forge(study, structs.replace(letter, round=number))
            cc.study.respond(study, DATA["north"], site="north")
        assert len({s.reply(study, "north", n).masked.values[:40] for n in range(2, 8)}) == 6
        s.forge(study, structs.replace(letter, round=8))
        with pytest.raises(cc.CommonCurveError, match="as many rounds"):
            cc.study.respond(study, DATA["north"], site="north")


def test_a_late_reply_is_refused_at_both_ends_and_a_study_restarts_twice(tmp_path):
    data = s.hospitals(40, names="abcdef")
    s.reach(tmp_path, data, 2)
    late = cc.study.respond(tmp_path, data["a"], site="a").path
    cc.study.advance(tmp_path, drop="a")
    with pytest.raises(cc.CommonCurveError, match=r"a-reply-2.*late.*Delete it unread"):
        cc.study.advance(tmp_path)
    late.unlink()
    with pytest.raises(cc.CommonCurveError, match="was dropped"):
        cc.study.respond(tmp_path, data["a"], site="a")
    assert not late.exists()
    cc.study.advance(tmp_path, drop="b")
    with pytest.raises(cc.CommonCurveError, match="started again 2 times"):
        cc.study.advance(tmp_path, drop="c")
    assert s.finish(tmp_path, data).estimate.names == list("cdef")


def test_a_sparse_column_that_one_row_has_is_constant(tmp_path):
    genes = np.random.default_rng(0).integers(0, 3, (30, 60))
    genes[0] = np.arange(60) == 0
    rows = s.hospital(0).assign(**{f"g{i:02}": column for i, column in enumerate(genes)})
    s.reach(tmp_path, {"north": rows}, 3, sparse="g*")
    means = s.reply(tmp_path, "north", 2).message.described.means[0]
    assert means[0] == 0 and means[1:].min() > 0
