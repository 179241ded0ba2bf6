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
from commoncurve.formula.parser import parse_formula
from commoncurve.protocol.messages import ProductsRequest
from commoncurve.protocol.wire import decode, encode
from commoncurve.study import folder as files
from commoncurve.study.folder import Folder
from study import studies as s

DATA = s.hospitals(40, names=("north", "south"))
EVENTS = s.hospitals(60, "binomial", names=("north", "south"))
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
    key = "message"
    while isinstance(node[key], dict | list) and node[key] and draw(st.integers(0, 9)) < 9:
        node = node[key]
        key = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
    alike = [v for v in STRANGE if v is None or type(v) is type(node[key])]
    node[key] = draw(st.sampled_from(alike) | st.sampled_from(STRANGE))
    with contextlib.suppress(cc.CommonCurveError):
        return decode(json.dumps(whole).encode(), type(letter), "")


@settings(max_examples=20, **SETTINGS)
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


@settings(max_examples=12, **SETTINGS)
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
        (resealed(message=None), "empty"),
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
    with pytest.raises(cc.CommonCurveError, match="same rows as the reply of 'a'"):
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


def changed(struct, path, change):
    name, _, rest = path.partition(".")
    value = getattr(struct, name)
    return structs.replace(
        struct, **{name: changed(value, rest, change) if rest else change(value)}
    )


def first(path, change):
    return lambda terms: [changed(terms[0], path, change), *terms[1:]]


@pytest.mark.parametrize(
    ("name", "path", "change", "problem"),
    [
        ("asked2", "model.options.formula", lambda _: "y ~ s(w) + x", "not the one"),
        ("asked2", "model.levels", lambda _: {"sex": ["F"]}, "levels of 'sex'"),
        ("asked2", "model.terms", first("spline.breaks", np.flip), "knots"),
        ("asked2", "model.terms", first("spline.high", lambda _: 30.0), "range"),
        ("asked2", "model.terms", lambda v: v[:-1], "terms are not those"),
        ("asked2", "model.formula", lambda _: parse_formula("y ~ s(w) + x"), "another formula"),
        ("asked2", "model.spanning", lambda _: True, "inside a site"),
        ("asked2", "model", lambda v: v.with_extra(3), "extra columns"),
        ("asked2", "setup.shifts", lambda v: v + 1, "site's mean"),
        ("answered2", "setup.base", lambda v: v + 1, "another request for round 2"),
        ("asked3", "step.theta", lambda v: v[:-1], "shape"),
        ("asked3", "inverse", lambda v: v * np.nan, "missing"),
        ("asked3", "sites.inverse", lambda v: v * 10, "leverages"),
        ("asked3", "information", lambda _: 1.0, "total weight"),
    ],
)
def test_no_request_loosens_the_guard(stages, name, path, change, problem):
    with stage(stages, name) as study:
        s.forge(study, changed(s.request(study, "north", int(name[-1])), f"message.{path}", change))
        before = s.snapshot(study.parent)
        with pytest.raises(cc.CommonCurveError, match=problem):
            cc.study.respond(study, DATA["north"], site="north")
        assert s.snapshot(study.parent) == before


def test_coefficients_that_pick_out_rows_are_refused(tmp_path):
    s.reach(tmp_path, EVENTS, 3, family="binomial")
    steep = changed(
        s.request(tmp_path, "north", 3), "message.at.point.own.values", lambda v: v * 300
    )
    s.forge(tmp_path, steep)
    with pytest.raises(cc.CommonCurveError, match="weight on single rows"):
        cc.study.respond(tmp_path, EVENTS["north"], site="north")


def test_a_far_off_fit_or_a_second_asking_gets_no_exact_sums(tmp_path):
    data = {"north": s.hospital(0, 600).assign(w=lambda rows: rows["w"] // 4)}
    for name, shift, expected in (("a", 100, ["pooled"] * 3), ("b", 0, ["exact", *["pooled"] * 2])):
        s.reach(tmp_path / name, data, 3)
        letter = changed(
            s.request(tmp_path / name, "north", 3),
            "message.step.theta",
            lambda v, by=shift: v + by,
        )
        for number, kind in enumerate(expected, start=3):
            s.forge(tmp_path / name, structs.replace(letter, round=number))
            cc.study.respond(tmp_path / name, data["north"], site="north")
            reply = s.reply(tmp_path / name, "north", number)
            assert (reply.noise, reply.message.total.bins.any()) == (kind, kind == "exact")


def test_a_site_caps_the_rounds(stages):
    with stage(stages, "asked2") as study:
        letter = s.request(study, "north", 2)
        for number in range(2, 8):
            s.forge(study, structs.replace(letter, round=number))
            cc.study.respond(study, DATA["north"], site="north")
        s.forge(study, structs.replace(letter, round=8))
        with pytest.raises(cc.CommonCurveError, match="as many rounds"):
            cc.study.respond(study, DATA["north"], site="north")


def test_sparse_columns_cannot_single_out_a_row_or_use_up_a_site(tmp_path):
    """Only row 0 has g0, and g1 and g2 differ only in row 1."""
    rows = s.hospital(0)
    genes = np.random.default_rng(0).integers(0, 3, (30, 60))
    genes[0], genes[2] = np.arange(60) == 0, genes[1] + (np.arange(60) == 1)
    rows = rows.assign(**{f"g{i:02}": column for i, column in enumerate(genes)})
    s.reach(tmp_path, {"north": rows}, 3, sparse="g*")
    assert s.reply(tmp_path, "north", 2).message.described.means[0, 0] == 0
    letter = s.request(tmp_path, "north", 3)

    def selecting(columns):
        model = structs.replace(
            letter.message.model, terms=letter.message.model.terms[:4]
        ).with_extra(len(columns))
        setup = structs.replace(letter.message.setup, selected=np.array([columns]))
        message = ProductsRequest(names=["north"], model=model, setup=setup)
        s.forge(tmp_path, structs.replace(letter, message=message))
        cc.study.respond(tmp_path, rows, site="north", allow_scores=True)
        return s.reply(tmp_path, "north", 3).message.local

    for columns, problem in (([30], "does not have"), (list(range(18)), "for 3 rows")):
        with pytest.raises(cc.CommonCurveError, match=problem):
            selecting(columns)
    assert (selecting([0, 1, 2, 3]).gradient[0, 0, -4:] != 0).tolist() == [False, True, False, True]
