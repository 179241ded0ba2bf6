"""Unattended rounds: poll a synced folder, and take the usual step whenever its files change.

A watcher keeps nothing that matters in memory, so it can be killed and started again. A file that
is not there yet, not whole or locked is waited for. Any other refusal stops it, and a signed notice
in `stops/` stops the rest.
"""

import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

from commoncurve.errors import CommonCurveError
from commoncurve.study import wording
from commoncurve.study.coordinator import advance, coordinator_of
from commoncurve.study.protocol.checks import PendingError, RefusedError
from commoncurve.study.protocol.folder import Folder, Place, read, site_name, write
from commoncurve.study.protocol.letters import Letter, Token, seal
from commoncurve.study.protocol.older import older_ledger
from commoncurve.study.protocol.party import Party
from commoncurve.study.protocol.requests import latest_request
from commoncurve.study.results import Status
from commoncurve.study.site import DroppedError, Response, respond

POLL_SECONDS = 1.0
T = TypeVar("T")


class Stop(Letter, frozen=True, kw_only=True, tag="stop"):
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

    It answers only the first study that it finds. `approve` is asked before the site joins, and
    again if the study starts anew. With no `approve`, the call itself approves the first study that
    this site watches in this folder, and no later one or new start. `say` is told each step, and
    the folder is polled every so many `seconds`. The other arguments are those of `respond`.

    Examples:
        >>> plan = {"sites": ["a", "b"], "codebook": cc.study.draft_codebook(rows)}
        >>> status = cc.study.init("trial", "y ~ s(w)", **plan)
        >>> given = {"decline": True, "say": lambda text: None}
        >>> cc.study.watch_requests("trial", rows, site="a", **given).declined
        True
    """
    folder, site, last = Folder(Path(study)), site_name(site), None
    party = Party.of(records, folder, "site", site)
    watched = "watched-" + sha256(os.fsencode(os.path.realpath(study))).hexdigest()[:32]

    def approved(text: str) -> bool:
        restarted = latest_request(folder, site).request.terms.run > 1
        if approve is None and (restarted or os.path.lexists(party.path / watched)):
            raise CommonCurveError(wording.UNAPPROVED)
        return approve is None or approve(text)

    def step() -> Response:
        if last is not None and latest_request(folder, site).request.terms.study != last.study:
            raise CommonCurveError(wording.UNAPPROVED)
        return respond(study, data, site=site, records=records, approve=approved, **given)

    def files() -> list[Path]:
        return [folder.end(site), *(folder.request(site, n) for n in folder.requested(site))]

    try:
        with _reporting(folder, party, site):
            for found in _steps(folder, party, files, step, say, seconds):
                if last is None or found.round != last.round or found.ended:
                    say(str(found))
                party.write(watched, b"")
                if (last := found).declined or found.ended:
                    break
    except DroppedError as error:
        say(str(error))
    return last


def watch_replies(
    study: Place,
    *,
    records: Place | None = None,
    say: Callable[[str], None] = print,
    seconds: float = POLL_SECONDS,
) -> Status:
    """At the coordinator, advance whenever the replies allow, until the study is done.

    Examples:
        >>> from concurrent.futures import ThreadPoolExecutor
        >>> plan = {"codebook": cc.study.draft_codebook(rows), "exact": True}
        >>> status = cc.study.init("trial", "y ~ s(w)", sites=["a", "b"], **plan)
        >>> quiet = {"say": lambda text: None, "seconds": 0.05}
        >>> given = quiet | {"allow_exact": True}
        >>> with ThreadPoolExecutor() as pool:
        ...     for name, part in zip("ab", [rows[::2], rows[1::2]]):
        ...         _ = pool.submit(cc.study.watch_requests, "trial", part, site=name, **given)
        ...     cc.study.watch_replies("trial", **quiet).done
        True
    """
    folder, said = Folder(Path(study)), None
    if older_ledger(folder):
        return advance(study)

    def files() -> list[Path]:
        return [folder.state, *folder.replies()]

    with _reporting(folder, party := coordinator_of(folder, records), None):
        for status in _steps(
            folder, party, files, lambda: advance(study, records=records), say, seconds
        ):
            if status.done or status.round != said:
                say(str(status))
            if status.done:
                break
            said = status.round
    return status


def _steps(
    folder: Folder,
    party: Party,
    files: Callable[[], Iterable[Path]],
    step: Callable[[], T],
    say: Callable[[str], None],
    seconds: float,
) -> Iterator[T]:
    """Take the step at once, and again whenever the files change or it had to wait."""
    earlier, seen, waiting = {stop.token for stop, _ in _stops(folder)}, None, ""
    while True:
        try:
            known = {key for keys in party.pins.values() for key in keys.values()}
            if new := [
                s.text for s, signer in _stops(folder) if s.token not in earlier and signer in known
            ]:
                raise StoppedError(
                    "\n".join([*new, "Once that is put right, start the watchers again."])
                )
            if (now := [*map(_stamp, files())]) != seen:
                yield step()
                seen, waiting = now, ""
                continue
        except (PendingError, PermissionError) as error:
            if waiting != (waiting := f"Waiting for a file. {error}"):
                say(waiting)
        time.sleep(seconds)


def _stamp(path: Path) -> tuple[object, ...]:
    with suppress(OSError):
        found = path.stat()
        return path.name, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return (path.name,)


def _stops(folder: Folder) -> Iterator[tuple[Stop, str]]:
    for path in folder.stops():
        with suppress(CommonCurveError):
            yield read(path, Stop, "")


@contextmanager
def _reporting(folder: Folder, party: Party, site: str | None) -> Iterator[None]:
    """Tell the others of a refusal. Any other error at a site is its own, and they wait for it."""
    with suppress(OSError):
        folder.stop(site).unlink(missing_ok=True)
    try:
        yield
    except CommonCurveError as error:
        if isinstance(error, RefusedError) or site is None:
            who = "The coordinator" if site is None else f"The site {site!r}"
            text = (
                str(error)
                if isinstance(error, StoppedError)
                else f"{who} stopped the study. {error}"
            )
            with suppress(CommonCurveError):
                write(
                    folder.stop(site),
                    seal(Stop(token=secrets.token_hex(8), text=text), [text], party.key),
                )
        raise
