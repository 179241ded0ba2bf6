"""Edited, replayed and re-signed files are refused, and lost ones come back."""

import json
import shutil
import stat

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import structs

import commoncurve as cc
from commoncurve.study.protocol.folder import Folder
from commoncurve.study.protocol.ledger import load
from commoncurve.study.protocol.letters import End, seal
from study import studies as s

DATA, STRANGER = s.hospitals(), Ed25519PrivateKey.generate()


@pytest.fixture
def study(tmp_path):
    """At round 3, which only the site "north" has answered."""
    s.reach(study := tmp_path / "study", DATA, 3)
    s.answer(study, {"north": DATA["north"]})
    return study


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def from_another_study(study, kind):
    s.reach(other := study.with_name("other"), DATA, 3)
    s.answer(other, DATA)
    shutil.copy(*(getattr(Folder(each), kind)("north", 3) for each in (other, study)))


REPLIES = {
    "does not match its signature": lambda p: edit(
        Folder(p).reply("north", 3), '"masked": "', '"masked": "AAAA'
    ),
    "not signed with the site's key": lambda p: s.forge(p, s.reply(p, "north", 3), STRANGER),
    "is not signed with": lambda p: s.forge(
        p, s.reply(p, "north", 3), s.key_of(p, "site", "south")
    ),
    "stale, from round 2": lambda p: shutil.copy(
        Folder(p).reply("north", 2), Folder(p).reply("north", 3)
    ),
    "copy of a reply from 'north'": lambda p: shutil.copy(
        Folder(p).reply("north", 3), Folder(p).reply("east", 3)
    ),
    "another request or study": lambda p: from_another_study(p, "reply"),
    "not signed with the key in": lambda p: Folder(p).state.write_bytes(
        seal(load(Folder(p))[0], [], STRANGER)
    ),
    "study.json.*does not match": lambda p: edit(Folder(p).state, '"round": 3', '"round": 2'),
}


@pytest.mark.parametrize("words", REPLIES)
def test_the_coordinator_refuses_and_changes_nothing(study, words):
    REPLIES[words](study)
    before = s.snapshot(study)
    with pytest.raises(cc.CommonCurveError, match=words):
        cc.study.advance(study)
    assert s.snapshot(study) == before


def changing(path, change, site="south"):
    return lambda p: s.forge(p, s.changed(s.request(p, site, 3), path, change))


def asking(path, change):
    return changing("asks", lambda asks: {"model": s.changed(asks["model"], path, change)})


REQUESTS = {
    "does not match its signature": lambda p: edit(
        Folder(p).request("south", 3), '"run": 1', '"run": 2'
    ),
    "began under another key": lambda p: s.forge(p, s.request(p, "south", 3), STRANGER),
    "is for the site 'north'": lambda p: shutil.copy(
        Folder(p).request("north", 3), Folder(p).request("south", 3)
    ),
    "is for round 2": lambda p: shutil.copy(
        Folder(p).request("south", 2), Folder(p).request("south", 3)
    ),
    "not those that the site approved": changing("terms.plan.epsilon", lambda _: 50.0),
    "sites or their keys have changed": changing("roster", lambda r: {"south": r["south"]}),
    "joined this study on other terms": changing("roster", lambda _: None),
    "the plan has no 'other'": changing("asks", lambda asks: {"other": asks["model"]}),
    "its model is not the plan's": asking("model.options.subset", lambda _: "x > 2"),
    "its terms are not": asking("model.terms", lambda terms: terms[:-1] + terms[-2:-1]),
    "'theta' has the shape": asking("theta", lambda _: s.np.zeros(2)),
    "not signed by the study's coordinator": lambda p: (
        Folder(p)
        .end("south")
        .write_bytes(
            seal(
                End(study=s.request(p, "south", 3).terms.study, site="south", dropped=True),
                [],
                STRANGER,
            )
        )
    ),
}


@pytest.mark.parametrize("words", REQUESTS)
def test_a_site_refuses_and_sends_nothing(study, words):
    REQUESTS[words](study)
    with pytest.raises(cc.CommonCurveError, match=words):
        cc.study.respond(study, DATA["south"], site="south", **s.ALLOWED)
    assert not Folder(study).reply("south", 3).exists()


def test_a_site_answers_one_request_a_round_from_the_same_rows(study):
    s.forge(study, s.changed(s.request(study, "north", 3), "asks", lambda _: {}))
    with pytest.raises(cc.CommonCurveError, match="answered another request for round 3"):
        cc.study.respond(study, DATA["north"], site="north")
    with pytest.raises(cc.CommonCurveError, match="changed since it joined"):
        cc.study.respond(study, DATA["south"][1:], site="south")
    assert cc.study.respond(study, DATA["south"][::-1], site="south").round == 3


def test_a_masking_key_that_its_site_did_not_sign_is_refused(tmp_path):
    s.reach(tmp_path, DATA, 2)
    request = s.request(tmp_path, "north", 2)
    roster = request.roster | {"east": structs.replace(request.roster["east"], mask="1" * 64)}
    s.forge(tmp_path, structs.replace(request, roster=roster))
    with pytest.raises(cc.CommonCurveError, match="'east' did not sign"):
        cc.study.respond(tmp_path, DATA["north"], site="north")


def test_keys_are_pinned_across_studies_until_forgotten(study, tmp_path):
    s.start(second := tmp_path / "second", DATA, records=tmp_path / "another coordinator")
    with pytest.raises(cc.CommonCurveError, match="key of 'coordinator' is not the one seen"):
        s.answer(second, DATA)
    s.start(third := tmp_path / "third", DATA)
    s.answer(third, {"east": DATA["east"]}, records=tmp_path / "another site")
    s.answer(third, DATA)
    with pytest.raises(cc.CommonCurveError, match="key of 'east' is not the one seen"):
        cc.study.advance(third)
    cc.study.forget("east")
    keys = cc.study.advance(third).keys
    with pytest.raises(cc.CommonCurveError, match=f"fingerprint {keys}, and not"):
        cc.study.respond(third, DATA["north"], site="north", keys=cc.study.status(study).keys)
    assert keys in str(cc.study.respond(third, DATA["north"], site="north", keys=keys.upper()))


def test_lost_and_mailed_files_do_no_harm(study):
    for path in Folder(study).request("south", 3), Folder(study).reply("north", 2):
        path.unlink()
    mailed = Folder(study).reply("north", 3)
    mailed.write_bytes(
        json.dumps(json.loads(mailed.read_text()), indent=1).replace("\n", "\r\n").encode()
    )
    assert cc.study.advance(study).waiting == ["south", "east"]
    s.answer(study, DATA)
    with pytest.raises(cc.CommonCurveError, match="puts it back by running respond"):
        cc.study.advance(study)
    cc.study.respond(study, DATA["north"], site="north")
    fit = s.finish(study, DATA)
    edit(Folder(study).fit, '"version"', ' "version"')
    assert cc.study.status(study).fit is None and "edited" in str(cc.study.status(study))
    assert s.gaps(cc.load(cc.study.advance(study).fit), fit) == (0, 0)


def test_a_dropout_leaves_nothing_in_the_fit_and_no_mask_is_used_again(study):
    first = s.request(study, "north", 3).roster["north"]
    cc.study.advance(study, drop="east")
    with pytest.raises(cc.CommonCurveError, match="was dropped"):
        cc.study.respond(study, DATA["east"], site="east")
    fit, again = s.finish(study, DATA), s.request(study, "north", 5).roster["north"]
    assert s.gaps(fit, cc.fit(s.FORMULA, {x: DATA[x] for x in ("north", "south")}))[0] < 0.01
    assert (
        again.key == first.key
        and again.mask != first.mask
        and "'east' was dropped" in str(fit.notes)
    )


def test_records_are_private_and_the_masking_key_is_erased_at_the_end(study, records):
    s.finish(study, DATA)
    (path,) = records.glob("parties/site-north/*/record.json")
    assert json.loads(path.read_text())["mask"]
    assert cc.study.respond(study, None, site="north").ended
    assert json.loads(path.read_text())["mask"] is None
    assert {stat.S_IMODE(p.stat().st_mode) for p in records.rglob("*")} == {0o600, 0o700}
    with pytest.raises(cc.CommonCurveError, match="cannot lie in the study's folder"):
        cc.study.respond(study, None, site="north", records=study / "records")
