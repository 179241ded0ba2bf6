"""The coordinator's steps. Each writes its ledger once, so a crash leaves the old or the new."""

import os
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs
from threadpoolctl import threadpool_limits

from commoncurve import storage
from commoncurve.dispatch import methods
from commoncurve.dispatch.answers import merge
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.fitting.estimate import Estimate
from commoncurve.model.options import Options, make_options
from commoncurve.protocol.stacks import Message
from commoncurve.study import wording
from commoncurve.study.codings import in_one_coding
from commoncurve.study.folder import Folder, check_size, write
from commoncurve.study.ledger import Closed, Ledger, accepted, collect, load
from commoncurve.study.letters import Reply, checksum, seal
from commoncurve.study.notes import annotated
from commoncurve.study.rules import (
    MAX_RESTARTS,
    MAX_SITES,
    check_options,
    round_limit,
    site_name,
)
from commoncurve.study.upgrade import ADVICE, first_ledger, put_aside

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Status:
    """Where a study stands. Printing it says what to do next.

    Attributes:
        round: The open round or, once the study is done, its last.
        answered: The sites with a valid reply to the open round.
        waiting: The sites without one.
        refused: A sentence for each file that cannot be used.
        declined: The sites that released nothing.
        fit: The path of `fit.json`, once the study is done.
    """

    folder: Path
    options: Options
    round: int
    answered: list[str]
    waiting: list[str]
    refused: list[str]
    declined: list[str]
    dropped: list[str]
    fit: Path | None

    @property
    def done(self) -> bool:
        return self.fit is not None

    def __str__(self) -> str:
        lines = [wording.model(self.options)]
        if self.fit is None:
            lines.append(f"Round {self.round} is open. {wording.expected(self.options)}")
        groups = {
            "Answered": self.answered,
            "Waiting for": self.waiting,
            "Released nothing": self.declined,
            "Dropped": self.dropped,
        }
        lines += [f"{title}: {listing(names, 50)}" for title, names in groups.items() if names]
        lines += self.refused
        if self.fit is not None:
            lines.append(f"Done in {self.round} rounds. The fit is in {self.fit}.")
        elif self.waiting:
            lines.append(
                f"Next, those sites run respond on their requests in {self.folder / 'requests'}, "
                f"and their replies go in {self.folder / 'replies'}."
            )
        elif not self.refused:
            lines.append("Next, run advance.")
        return "\n".join(lines)


def init(study: Place, formula: str, *, sites: Sequence[str], **options: Any) -> Status:
    """Start a study in a folder, and write each site's first request.

    `sites` names the sites, and the other options are those of `fit` that decide its result.
    """
    folder, frozen, names = Folder(Path(study)), make_options(formula, **options), _names(sites)
    check_options(frozen)
    if not 1 <= len(names) <= MAX_SITES:
        raise CommonCurveError(f"sites= needs from 1 to {MAX_SITES:,} names.")
    if twice := [name for i, name in enumerate(names) if name in names[:i]]:
        raise CommonCurveError(f"sites= names {listing(twice)} twice.")
    if os.path.lexists(folder.state):
        found = first_ledger(folder) or load(folder)
        if (found.options, found.sites) != (frozen, names):
            raise CommonCurveError(f"{str(folder.root)!r} holds another study. Use a new folder.")
        if not isinstance(found, Ledger):
            return status(study)
        ledger = found
    elif os.path.lexists(folder.fit):
        raise CommonCurveError(f"The study would replace {str(folder.fit)!r}. Use a new folder.")
    else:
        first = methods.advance(frozen, [])
        assert isinstance(first, Message)
        ledger = Ledger(
            study=secrets.token_hex(8), options=frozen, sites=names, round=1, request=first
        )
    _commit(folder, ledger)
    return status(study)


def advance(study: Place, *, drop: str | Sequence[str] = ()) -> Status:
    """If every site has answered, write the next requests or, at the end, `fit.json`.

    Otherwise it only restores any lost request. A reply that cannot be used raises an error, and
    changes nothing.

    Args:
        study: The study's folder.
        drop: Sites to go on without. If one has answered before, the rounds after the first start
            again, so that nothing of it stays in the fit.
    """
    folder = Folder(Path(study))
    if old := first_ledger(folder):
        if not old.done:
            ledger = _without(old.restarted(), _names(drop))[0]
            put_aside(folder)
            _commit(folder, ledger)
        return status(study)
    before = load(folder)
    _publish(folder, before)
    ledger, restart = _without(before, _names(drop))
    if ledger.request is not None and not restart:
        post = collect(folder, ledger)
        if post.refused:
            raise CommonCurveError("\n".join([*post.refused, "Nothing was changed."]))
        if post.waiting:
            _commit(folder, ledger)
            return status(study)
        sums = {site: checksum(reply) for site, reply in post.replies.items() if reply.message}
        declined = [*ledger.declined, *(site for site in post.replies if site not in sums)]
        closed = [*ledger.closed, Closed(ledger.round, sums)]
        ledger = structs.replace(ledger, closed=closed, declined=declined)
    rounds = [accepted(folder, ledger, closed) for closed in ledger.closed]
    step = _replay(ledger, rounds)
    if isinstance(step, Estimate):
        write(folder.fit, storage.to_json(annotated(step, ledger, rounds)))
        _commit(folder, structs.replace(ledger, request=None))
    elif ledger.round >= round_limit(ledger.options):
        raise CommonCurveError(
            f"The fit has not settled in {ledger.round} rounds, and sites answer no more. Start "
            "a study with fewer terms, or with penalty= set."
        )
    else:
        _commit(folder, structs.replace(ledger, round=ledger.round + 1, request=step))
    return status(study)


def status(study: Place) -> Status:
    """Say who has answered, who has not, and which files cannot be used. Writes nothing."""
    folder = Folder(Path(study))
    if old := first_ledger(folder):
        return Status(
            folder=folder.root,
            options=old.options,
            round=old.round,
            answered=[],
            waiting=[],
            refused=[] if old.done else [ADVICE],
            declined=old.declined,
            dropped=list(old.dropped),
            fit=folder.fit if old.done else None,
        )
    ledger = load(folder)
    post = collect(folder, ledger)
    declined = [site for site, reply in post.replies.items() if reply.message is None]
    return Status(
        folder=folder.root,
        options=ledger.options,
        round=ledger.round,
        answered=[site for site in post.replies if site not in declined],
        waiting=post.waiting,
        refused=post.refused,
        declined=ledger.declined + declined,
        dropped=list(ledger.dropped),
        fit=folder.fit if ledger.request is None else None,
    )


def _names(sites: str | Iterable[str]) -> list[str]:
    if not isinstance(sites, Iterable):
        raise CommonCurveError(f"Sites are given as a list of names, not as {sites!r}.")
    return [site_name(site) for site in ([sites] if isinstance(sites, str) else sites)]


def _without(ledger: Ledger, sites: list[str]) -> tuple[Ledger, bool]:
    """Drop sites, and say whether the later rounds must start again."""
    for site in sites:
        if site not in ledger.sites:
            raise CommonCurveError(f"The study has no site {site!r}." + nearest(site, ledger.sites))
    new = [site for site in sites if site not in ledger.dropped and site not in ledger.declined]
    if not new:
        return ledger, False
    if ledger.request is None:
        raise CommonCurveError(f"The study is done, so it is too late to drop {listing(new)}.")
    restart = bool(ledger.closed)
    if restart and ledger.restarts == MAX_RESTARTS:
        raise CommonCurveError(
            f"The study has started again {MAX_RESTARTS} times, which is all that sites allow. "
            f"To go on without {listing(new)}, start a new study."
        )
    ledger = structs.replace(
        ledger,
        dropped=ledger.dropped | dict.fromkeys(new, ledger.round),
        closed=ledger.closed[:1],
        restarts=ledger.restarts + restart,
    )
    if not ledger.asked:
        raise CommonCurveError(f"Dropping {listing(new)} would leave no site.")
    return ledger, restart


def _replay(ledger: Ledger, rounds: list[dict[str, Reply]]) -> Message | Estimate:
    if not rounds[0]:
        raise CommonCurveError(
            "No site released anything. Each was told why when it answered: most often it has "
            "too few usable rows, or too few for its terms, which shared= can help."
        )
    messages = [{s: r.message for s, r in replies.items() if r.message} for replies in rounds]
    messages[0] = in_one_coding(messages[0], ledger.options)
    merged = (reduce(merge, found.values()) for found in messages)

    def resurvey(names: list[str]) -> Message:
        return reduce(merge, (messages[0][name] for name in names))

    with threadpool_limits(1), np.errstate(all="ignore"):
        try:
            return methods.advance(ledger.options, merged, resurvey)
        except CommonCurveError:
            raise
        except (ValueError, ArithmeticError) as error:
            raise CommonCurveError(
                f"The replies to round {ledger.round} cannot be solved together: {error}. "
                "Nothing was changed."
            ) from error


def _commit(folder: Folder, ledger: Ledger) -> None:
    sealed = seal(ledger, ["This is the coordinator's ledger of a study. Sites do not need it."])
    check_size(sealed, folder.state)
    write(folder.state, sealed)
    _publish(folder, ledger)


def _publish(folder: Folder, ledger: Ledger) -> None:
    for site in ledger.asked:
        request = ledger.letter(site)
        about = wording.about_request(ledger.options, request)
        write(folder.request(site, ledger.round), seal(request, about))
