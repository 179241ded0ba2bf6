"""Unattended rounds: poll a synced folder, and take the usual step whenever its files change.

A watcher keeps nothing that matters in memory, so it can be killed and started again. A file that
is not yet whole is waited for. Any other refusal stops it, and a notice in `stops/` stops the rest.
"""

import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import Struct

from commoncurve.errors import CommonCurveError
from commoncurve.study import wording
from commoncurve.study.checks import RefusedError
from commoncurve.study.coordinator import Place, Status, advance
from commoncurve.study.folder import Folder, read, write
from commoncurve.study.letters import PendingError, Token, seal
from commoncurve.study.record import records_root
from commoncurve.study.rules import site_name
from commoncurve.study.site import Response, ending, respond

POLL_SECONDS = 1.0


class Stop(Struct, frozen=True, forbid_unknown_fields=True, tag="stop"):
    """Why a watcher stopped. `token` tells this notice from any before it."""

    token: Token
    text: str


class StoppedError(CommonCurveError):
    """Another watcher stopped the study."""


def watch_requests(
    study: Place,
    data: Any,
    *,
    site: str,
    records: Place | None = None,
    approve: Callable[[str], bool] | None = None,
    say: Callable[[str], None] = print,
    seconds: float = POLL_SECONDS,
    **given: Any,
) -> Response | None:
    """At a site, answer each request as it comes, until no more is asked. Returns the last answer.

    It answers only the study that it finds at its start. Unless `respond` has answered that study,
    `approve` is asked first. With no `approve`, the call itself approves the first study that this
    site watches in this folder, and no later one. `say` is told each step, and the folder is
    polled every so many `seconds`. The other arguments are those of `respond`.
    """
    folder, site, last = Folder(Path(study)), site_name(site), None
    place = sha256(f"{os.path.realpath(study)}\0{site}".encode(errors="replace")).hexdigest()[:32]
    watched = records_root(records, folder.root) / f"watched-{place}"

    def approved(text: str) -> bool:
        if last is not None or (approve is None and os.path.lexists(watched)):
            raise CommonCurveError(wording.ANOTHER_STUDY)
        return approve is None or approve(text)

    def files() -> list[Path]:
        return [folder.end(site), *(folder.request(site, n) for n in folder.requested(site))]

    with _reporting(folder, site):
        for _ in _changes(folder, files, seconds):
            with _waiting(say):
                end = ending(folder, site)
                if not (end and end.dropped):
                    found = respond(
                        study, data, site=site, records=records, approve=approved, **given
                    )
                    if last is not None and found.study != last.study:
                        raise CommonCurveError(wording.ANOTHER_STUDY)
                    if last is None or found.round != last.round:
                        say(str(found))
                    write(watched, b"", mode=0o700)
                    last = found
                    if found.declined:
                        return last
                if end and (end.dropped or (last and end.study == last.study)):
                    say(wording.DROPPED if end.dropped else wording.DONE)
                    return last
    raise AssertionError


def watch_replies(
    study: Place, *, say: Callable[[str], None] = print, seconds: float = POLL_SECONDS
) -> Status:
    """At the coordinator, advance whenever the replies allow, until the study is done."""
    folder, said = Folder(Path(study)), None
    with _reporting(folder, None):
        for _ in _changes(folder, lambda: [folder.state, *folder.replies()], seconds):
            with _waiting(say):
                status = advance(study)
                if status.done or status.round != said:
                    say(str(status))
                if status.done:
                    return status
                said = status.round
    raise AssertionError


def _changes(folder: Folder, files: Callable[[], Iterable[Path]], seconds: float) -> Iterator[None]:
    """Yield at once, and again whenever the files change. A new notice of a stop ends that."""
    earlier, seen = {stop.token for stop in _stops(folder)}, None
    while True:
        if new := [stop.text for stop in _stops(folder) if stop.token not in earlier]:
            raise StoppedError(
                "\n".join([*new, "Once that is put right, start the watchers again."])
            )
        if (now := [_stamp(path) for path in files()]) == seen:
            time.sleep(seconds)
        else:
            seen = now
            yield


def _stamp(path: Path) -> tuple[object, ...]:
    with suppress(OSError):
        found = path.stat()
        return path.name, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return (path.name,)


def _stops(folder: Folder) -> Iterator[Stop]:
    for path in folder.stops():
        with suppress(CommonCurveError):
            yield read(path, Stop, "")


@contextmanager
def _waiting(say: Callable[[str], None]) -> Iterator[None]:
    try:
        yield
    except PendingError as error:
        say(f"Waiting for a file to change. {error}")


@contextmanager
def _reporting(folder: Folder, site: str | None) -> Iterator[None]:
    """Tell the others of a refusal. Any other error at a site is its own, and they wait for it."""
    with suppress(OSError):
        folder.stop(site).unlink(missing_ok=True)
    try:
        yield
    except StoppedError:
        raise
    except CommonCurveError as error:
        if isinstance(error, RefusedError) or (site is None and os.path.lexists(folder.state)):
            who = "The coordinator" if site is None else f"The site {site!r}"
            text = f"{who} stopped the study. {error}"
            with suppress(CommonCurveError):
                write(folder.stop(site), seal(Stop(secrets.token_hex(8), text), [text]))
        raise
