"""The coordinator's steps. Each writes its ledger once, so a crash leaves the old or the new."""

import os
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.plan import MIN_RANDOM_SITES
from commoncurve.engine.fitting.two_stage import as_fixed
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.stacks import Message
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.model.events import check_same_event
from commoncurve.model.options import Options, make_options
from commoncurve.run.dispatch import methods
from commoncurve.storage import file as storage
from commoncurve.study import wording
from commoncurve.study.folder import Folder, check_size, read, write
from commoncurve.study.ledger import Closed, Ledger, Post, accepted, collect, load
from commoncurve.study.letters import End, PendingError, Request, checksum, key_fingerprint, seal
from commoncurve.study.notes import annotated
from commoncurve.study.rounds import added, replay
from commoncurve.study.rules import (
    MAX_COLUMNS,
    MAX_RESTARTS,
    MAX_SITES,
    check_options,
    round_limit,
    site_name,
)
from commoncurve.study.upgrade import ADVICE, asks_the_same, first_ledger, put_aside, started_again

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
        keys: The fingerprint of the sites' public keys, from the second round on.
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
    keys: str | None = None

    @property
    def done(self) -> bool:
        return self.fit is not None

    def __str__(self) -> str:
        """The model, the sites by where they stand, any refusals, and the next step."""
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
        lines += [f"The keys have the fingerprint {self.keys}."] * bool(self.keys and not self.fit)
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

    Every family can be studied. `family` is `"gaussian"`, `"binomial"`, `"poisson"`,
    `"negative_binomial"`, `"gamma"` or `"quantile"`, which takes `quantile=`. A response of
    `cbind(events, non_events)` gives binomial counts, and `Surv(time, event)` a Cox model. Its
    baseline hazards stay at the sites, so its fit gives hazard ratios but no survival.
    """
    folder, frozen, names = Folder(Path(study)), make_options(formula, **options), _names(sites)
    check_options(frozen)
    if frozen.mixed and len(names) < MIN_RANDOM_SITES:
        raise CommonCurveError(f"Random effects need at least {MIN_RANDOM_SITES} sites.")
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
        first = methods.advance(as_fixed(frozen), [])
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
            check_options(old.options)
            ledger = _without(old.restarted(), _names(drop))[0]
            put_aside(folder)
            _commit(folder, ledger)
        return status(study)
    before = load(folder)
    ledger, restart = _without(before, _names(drop))
    if not restart:
        _publish(folder, before)
        if ledger.request is None:
            if not folder.fit.is_file():  # Another release might read the replies otherwise.
                _next_round(folder, ledger)
            return status(study)
        post = collect(folder, ledger)
        if post.refused:
            pending = all(isinstance(error, PendingError) for error in post.refused)
            lines = [*map(str, post.refused), "Nothing was changed."]
            raise (PendingError if pending else CommonCurveError)("\n".join(lines))
        if post.waiting:
            if ledger is not before:
                _commit(folder, ledger)
            return _status(folder, ledger, post)
        sums = {site: checksum(reply) for site, reply in post.replies.items() if reply.data}
        declined = [*ledger.declined, *(site for site in post.replies if site not in sums)]
        closed = [*ledger.closed, Closed(ledger.round, sums)]
        ledger = structs.replace(ledger, closed=closed, declined=declined)
    _next_round(folder, ledger)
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
    return _status(folder, ledger, collect(folder, ledger))


def _status(folder: Folder, ledger: Ledger, post: Post) -> Status:
    """The status from the ledger and the open round's replies. An empty reply is a decline."""
    declined = [site for site, reply in post.replies.items() if reply.data is None]
    return Status(
        folder=folder.root,
        options=ledger.options,
        round=ledger.round,
        answered=[site for site in post.replies if site not in declined],
        waiting=post.waiting,
        refused=list(map(str, post.refused)),
        declined=ledger.declined + declined,
        dropped=list(ledger.dropped),
        fit=folder.fit if ledger.request is None else None,
        keys=key_fingerprint(ledger.agreement.keys) if ledger.agreement else None,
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
    restart, agreement = bool(ledger.closed), ledger.agreement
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
        totalled=ledger.totalled + ([agreement] if agreement and ledger.closed[1:] else []),
    )
    if not ledger.asked:
        raise CommonCurveError(f"Dropping {listing(new)} would leave no site.")
    return ledger, restart


def _next_round(folder: Folder, ledger: Ledger) -> None:
    """Run the estimator on the closed rounds, and write what it asks next, or its fit."""
    firsts = accepted(folder, ledger, ledger.closed[0])
    later = [added(c.round, accepted(folder, ledger, c), firsts) for c in ledger.closed[1:]]
    if later:
        last = folder.request(next(iter(ledger.closed[-1].replies)), ledger.round)
        asked = ledger.request or read(last, Request, f"The request {str(last)!r}").message
        first = replay(ledger, firsts, [])[0]
        assert isinstance(asked, ModelRequest) and isinstance(first, ModelRequest)
        check_same_event(asked.model, first.model)
        if not asks_the_same(ledger, firsts, later[:-1], asked):
            ledger, later = started_again(ledger), []
    step, agreement = replay(ledger, firsts, later)
    if isinstance(step, Estimate):
        estimate = annotated(step, ledger, agreement, firsts, later[-1])
        write(folder.fit, storage.to_json(estimate))
        _commit(folder, structs.replace(ledger, request=None))
        return
    if ledger.round >= round_limit(ledger.options):
        raise CommonCurveError(
            f"The fit has not settled in {ledger.round} rounds, and sites answer no more. Start "
            "a study with fewer terms, or with penalty= set."
        )
    assert isinstance(step, ModelRequest)
    if (columns := step.model.design.common) > MAX_COLUMNS:
        raise CommonCurveError(
            f"The smooths and shared terms have {columns:,} columns, and a study's limit is "
            f"{MAX_COLUMNS:,}. Start a study with a lower k=, or fewer shared terms."
        )
    _commit(
        folder, structs.replace(ledger, round=ledger.round + 1, request=step, agreement=agreement)
    )


def _commit(folder: Folder, ledger: Ledger) -> None:
    sealed = seal(ledger, ["This is the coordinator's ledger of a study. Sites do not need it."])
    check_size(sealed, folder.state)
    write(folder.state, sealed)
    _publish(folder, ledger)


def _publish(folder: Folder, ledger: Ledger) -> None:
    """Write the open round's requests, and a last letter to each site that is dropped or done.

    All follow from the ledger, so calling it again restores lost files and changes no others.
    """
    folder.make()
    for site in ledger.sites:
        if (dropped := site in ledger.dropped) or ledger.request is None:
            end = End(study=ledger.study, site=site, dropped=dropped)
            write(folder.end(site), seal(end, [wording.DROPPED if dropped else wording.DONE]))
    for site in ledger.asked:
        request = ledger.letter(site)
        about = wording.about_request(ledger.options, request)
        write(folder.request(site, ledger.round), seal(request, about))
