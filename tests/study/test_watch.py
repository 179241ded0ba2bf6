"""Unattended rounds, with each watcher in a process of its own."""

import multiprocessing
import re
import shutil
import sys
import time
from pathlib import Path

import pytest
from msgspec import structs

import commoncurve as cc
from commoncurve.cli import main
from commoncurve.study.protocol.folder import Folder
from study import studies as s

QUICK = {"seconds": 0.02, "say": lambda _: None}
PATIENCE = 120


@pytest.fixture
def start(tmp_path):
    """Start a step in a process, which writes any error of its own to a file with its name."""
    children = []

    def started(name, step):
        def run():
            try:
                step()
            except cc.CommonCurveError as error:
                (tmp_path / f"{name}.error").write_text(str(error))
                sys.exit(1)

        children.append(multiprocessing.get_context("fork").Process(target=run))
        children[-1].start()
        return children[-1]

    yield started
    for child in children:
        child.kill()
        child.join()


def until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "The study is stuck."
        time.sleep(0.02)


def codes(children):
    until(lambda: not any(child.is_alive() for child in children))
    return [child.exitcode for child in children]


def site_step(study, data, site, **given):
    return lambda: cc.study.watch_requests(
        study, data[site], site=site, **QUICK | s.ALLOWED | given
    )


def test_eight_watchers_finish_despite_kills_and_files_in_halves(tmp_path, start):
    data, study, said = s.hospitals(40, names="abcdefgh"), tmp_path / "study", tmp_path / "said"
    expected, folder = s.run(tmp_path / "by hand", data, codebook=s.CODEBOOK), Folder(study)

    def say(text):
        if "Waiting for a file" in text:
            said.write_text(text)

    def coordinate():
        cc.study.watch_replies(study, **QUICK | {"say": say})

    def in_halves(path, content):
        said.unlink(missing_ok=True)
        path.write_bytes(content[: len(content) // 2])
        until(lambda: said.exists() and path.name in said.read_text())
        with path.open("ab") as file:
            file.write(content[len(content) // 2 :])

    s.start(study, data)
    sites = {site: start(site, site_step(study, data, site)) for site in "abcdefg"}
    coordinator = start("coordinator", coordinate)
    # The last site has a folder of its own, and this test is the service that syncs it.
    own = Folder(
        shutil.copytree(study, tmp_path / "own", ignore=shutil.ignore_patterns("?-reply*"))
    )
    sites["h"] = start("h", site_step(own.root, data, "h", say=say))
    for number in (1, 2, 3, 4):
        if number > 1:
            until(folder.request("h", number).exists)
            in_halves(own.request("h", number), folder.request("h", number).read_bytes())
        if number == 2:
            for child in (sites["a"], coordinator):
                child.kill()
                child.join()
            sites["a"] = start("a", site_step(study, data, "a"))
            coordinator = start("coordinator", coordinate)
        until(own.reply("h", number).exists)
        in_halves(folder.reply("h", number), own.reply("h", number).read_bytes())
    until(folder.end("h").exists)
    shutil.copy(folder.end("h"), own.end("h"))
    assert codes([*sites.values(), coordinator]) == [0] * 9
    assert s.gaps(cc.load(folder.fit), expected) == (0, 0)


def replace_a_key(study):
    def swapped(roster):
        return roster | {"south": structs.replace(roster["south"], mask="1" * 64)}

    s.forge(study, s.changed(s.request(study, "east", 3), "roster", swapped))


def replay_a_reply(study):
    s.forge(study, structs.replace(s.reply(study, "south", 2), round=3))


def tailor_a_request(study):
    def other(asks):
        return {"model": structs.replace(asks["model"], spare=0.5)}

    s.forge(study, s.changed(s.request(study, "east", 3), "asks", other))


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (replace_a_key, "its sites or their keys have changed"),
        (replay_a_reply, "south-reply-3.json' is refused: it answers another request"),
        (tailor_a_request, "east-re.*-3.json' is refused: .* another request"),
    ],
)
def test_tampering_stops_the_watchers_with_a_message(tmp_path, start, spoil, problem):
    data, study = s.hospitals(), tmp_path / "study"
    s.reach(study, data, 3)
    spoil(study)
    watchers = {"north": start("north", site_step(study, data, "north"))}
    until(Folder(study).reply("north", 3).exists)
    watchers["east"] = start("east", site_step(study, data, "east"))
    until(lambda: Folder(study).reply("east", 3).exists() or Folder(study).stops())
    if not Folder(study).stops():
        watchers["centre"] = start("centre", lambda: cc.study.watch_replies(study, **QUICK))
    assert set(codes(watchers.values())) == {1}
    assert all(re.search(problem, (tmp_path / f"{name}.error").read_text()) for name in watchers)
    assert not Folder(study).fit.exists()


def test_a_watcher_answers_only_the_study_that_was_approved(tmp_path, start):
    data, study = s.hospitals(), tmp_path / "study"
    s.start(study, data)
    shown = []
    with pytest.raises(cc.CommonCurveError, match="not approved"):
        site_step(study, data, "north", approve=lambda text: bool(shown.append(text)))()
    assert s.FORMULA in shown[0] and not Folder(study).replies()
    watcher = start("north", site_step(study, data, "north"))
    until(Folder(study).replies)
    s.start(tmp_path / "other", data, "y ~ s(x)")
    Folder(tmp_path / "other").request("north", 1).replace(Folder(study).request("north", 1))
    assert codes([watcher]) == [1] and "another study" in (tmp_path / "north.error").read_text()
    with pytest.raises(cc.CommonCurveError, match="another study"):
        site_step(study, data, "north")()
    assert not Folder(study).stops()


def test_the_command_watches_until_its_site_is_dropped(tmp_path, start):
    data, study, file = s.hospitals(), tmp_path / "study", tmp_path / "north.csv"
    data["north"].to_csv(file, index=False)
    s.start(study, data)
    arguments = ["study", "respond", str(study), str(file), "--site", "north", "--watch"]
    arguments += ["--allow-exact"]
    watcher = start("north", lambda: main(arguments))
    until(Folder(study).replies)
    cc.study.advance(study, drop="north")
    assert codes([watcher]) == [0]


def test_a_late_request_a_locked_file_and_a_conflict_copy_are_outlasted(
    tmp_path, start, monkeypatch
):
    data, study, read, replace = s.hospitals(), tmp_path / "study", Path.read_bytes, Path.replace

    def locked_at_first(step):
        def locked(path, *others):
            target = others[0] if others else path
            if study in target.parents and "stud" not in target.name and target not in seen:
                seen.add(target)
                raise PermissionError(13, "The file is in use")
            return step(path, *others)

        seen = set()
        return locked

    def with_locks(step):
        def run():
            monkeypatch.setattr(Path, "read_bytes", locked_at_first(read))
            monkeypatch.setattr(Path, "replace", locked_at_first(replace))
            step()

        return run

    said = tmp_path / "said"
    watchers = [start(x, with_locks(site_step(study, data, x, say=said.write_text))) for x in data]
    until(said.exists)
    s.start(study, data)
    until((first := Folder(study).reply("north", 1)).exists)
    shutil.copy(first, first.with_stem(f"{first.stem} (conflicted copy)"))
    watchers.append(start("centre", with_locks(lambda: cc.study.watch_replies(study, **QUICK))))
    assert codes(watchers) == [0] * 4
    assert s.gaps(cc.load(Folder(study).fit), cc.fit(s.FORMULA, data))[0] < 0.01


def test_a_new_start_needs_a_new_approval(tmp_path, start):
    data, study = s.hospitals(), tmp_path / "study"
    s.reach(study, data, 2)
    watcher = start("north", site_step(study, data, "north"))
    until(Folder(study).reply("north", 2).exists)
    cc.study.advance(study, drop="east")
    assert codes([watcher]) == [1] and "a new start" in (tmp_path / "north.error").read_text()
    assert not Folder(study).reply("north", 3).exists()
