"""The coordinator's steps. Each writes its ledger once, so a crash leaves the old or the new."""

import os
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from commoncurve import __version__
from commoncurve.engine.fitting.plan import MIN_RANDOM_SITES
from commoncurve.engine.messages.stacks import Message
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.study import analyses, wording
from commoncurve.study.plans.plan import Plan, make_plan
from commoncurve.study.protocol import older
from commoncurve.study.protocol.checks import Checker, PendingError
from commoncurve.study.protocol.folder import Folder, Place, site_name, write
from commoncurve.study.protocol.ledger import Ledger, Post, checker, collect, heard, load
from commoncurve.study.protocol.letters import End, Terms, checksum, public, seal
from commoncurve.study.protocol.masks import MAX_SITES
from commoncurve.study.protocol.party import Party
from commoncurve.study.results import Status, altered, status, with_results
from commoncurve.study.rounds import Results


def init(
    study: Place,
    formula: Any = None,
    *,
    sites: Sequence[str] | None = None,
    codebook: Any = None,
    epsilon: float | None = None,
    exact: bool = False,
    coordinator: str = "coordinator",
    earlier: Place | None = None,
    records: Place | None = None,
    **options: Any,
) -> Status:
    """Start a study in a folder, and write each site's first request.

    Args:
        formula: One model, with any `options` of `fit` that decide its result. Or a whole plan, as
            a TOML file or a mapping.
        sites: The names of the sites.
        codebook: Each column's range or levels, as a TOML file or a mapping such as
            `{"age": {"range": [18, 100]}, "sex": {"levels": ["F", "M"]}}`.
        epsilon: The privacy budget of the whole plan. The default is 8.
        exact: Ask for totals with no noise, which every site must allow.
        coordinator: The name under which the sites remember this coordinator's key.
        earlier: The folder of a study to start again, with its model and its sites.
        records: Where the coordinator keeps its key, as for `respond`.

    Examples:
        >>> plan = {"sites": ["a", "b"], "codebook": cc.study.draft_codebook(rows)}
        >>> status = cc.study.init("trial", "y ~ s(w)", **plan)
        >>> status.waiting
        ['a', 'b']
    """
    folder = Folder(Path(study))
    plan, names = _planned(formula, sites, codebook, epsilon, exact, earlier, options)
    analyses.check_plan(plan)
    if any(model.options.mixed for model in plan.models.values()) and len(names) < MIN_RANDOM_SITES:
        raise CommonCurveError(f"Random effects need at least {MIN_RANDOM_SITES} sites.")
    if not 1 <= len(names) <= MAX_SITES:
        raise CommonCurveError(f"sites= needs from 1 to {MAX_SITES:,} names.")
    if twice := [name for i, name in enumerate(names) if name in names[:i]]:
        raise CommonCurveError(f"sites= names {listing(twice)} twice.")
    if os.path.lexists(folder.state):
        found = None if older.older_ledger(folder) else load(folder)[0]
        if not found or (found.terms.plan, {*found.terms.sites, *found.dropped}) != (
            plan,
            {*names},
        ):
            raise CommonCurveError(f"{str(folder.root)!r} holds another study. Use a new folder.")
        return advance(study, records=records) if found.round == 1 else status(study)
    if taken := [path for path in (folder.fit, folder.results) if os.path.lexists(path)]:
        raise CommonCurveError(f"The study would replace {str(taken[0])!r}. Use a new folder.")
    name = site_name(coordinator)
    terms = Terms(
        study=secrets.token_hex(8),
        run=1,
        coordinator=name,
        release=__version__,
        sites=names,
        plan=plan,
    )
    with (party := Party.of(records, folder, "coordinator", name)).locked():
        _commit(folder, Ledger(terms=terms), party)
    return status(study)


def _planned(
    given: Any,
    sites: Any,
    codebook: Any,
    epsilon: Any,
    exact: bool,
    earlier: Place | None,
    options: dict,
) -> tuple[Plan, list[str]]:
    """The plan and the sites: those given, or those of an `earlier` study of any format."""
    if (given is None) == (earlier is None):
        raise CommonCurveError("Give a formula or a plan, or else the folder of an earlier study.")
    if earlier is None:
        return make_plan(given, codebook, epsilon, exact, options), _names(sites)
    if old := older.older_ledger(Folder(Path(earlier))):
        options = structs.asdict(old.options) | options
        plan = make_plan(options.pop("formula"), codebook, epsilon, exact, options)
        return plan, _names(sites or old.remaining)
    if codebook or epsilon or exact or options:
        raise CommonCurveError("That study has a plan, which is taken whole. Give only its sites.")
    ledger = load(Folder(Path(earlier)))[0]
    return ledger.terms.plan, _names(sites or ledger.sites)


def _names(sites: str | Iterable[str] | None) -> list[str]:
    if not isinstance(sites, Iterable):
        raise CommonCurveError(f"Sites are given as a list of names, not as {sites!r}.")
    return [site_name(site) for site in ([sites] if isinstance(sites, str) else sites)]


def advance(
    study: Place, *, drop: str | Sequence[str] = (), records: Place | None = None
) -> Status:
    """If every site has answered, write the next requests or, at the end, the results.

    Otherwise it only restores any lost file. A reply that cannot be used raises an error, and
    changes nothing. So does a study that ends with no result at all.

    Args:
        study: The study's folder.
        drop: Sites to go on without. If they had joined, the study starts again: the others must
            approve it anew, and a private one spends its whole budget again.
        records: Where the coordinator keeps its key.

    Examples:
        >>> plan = {"sites": ["a", "b"], "codebook": cc.study.draft_codebook(rows)}
        >>> status = cc.study.init("trial", "y ~ s(w)", **plan)
        >>> joined = [cc.study.respond("trial", rows, site=name) for name in status.waiting]
        >>> cc.study.advance("trial").round
        2
    """
    folder = Folder(Path(study))
    if old := older.older_ledger(folder):
        if not old.done:
            raise CommonCurveError(older.ADVICE)
        return status(study)
    with (party := coordinator_of(folder, records)).locked():
        before, signer = load(folder)
        Checker(f"The study's file {str(folder.state)!r}").require(
            signer == public(party.key),
            f"it was not signed with the key in {str(party.path)!r}. Run advance from the account "
            "that ran init, or name its records with records= (--records)",
        )
        ledger = _without(before, _names(drop))
        if ledger.over:
            ledger = _next_round(folder, ledger) if altered(folder, ledger) else ledger
        elif ledger.round == before.round:
            _publish(folder, before, party)
            post = _post(folder, ledger, party)
            ledger = ledger if post.waiting else _next_round(folder, _closed(ledger, post, party))
        _commit(folder, ledger, party)
    if ledger.over and not ledger.results:
        raise CommonCurveError(wording.failures(ledger.failed, len(ledger.terms.plan.shares) > 1))
    return status(study)


def coordinator_of(folder: Folder, records: Place | None) -> Party:
    return Party.of(records, folder, "coordinator", load(folder)[0].terms.coordinator)


def _without(ledger: Ledger, sites: list[str]) -> Ledger:
    """Drop sites. Once they have joined, that begins a new run, with fresh masks and noise."""
    known = [*ledger.terms.sites, *ledger.dropped, *ledger.declined]
    if unknown := [site for site in sites if site not in known]:
        raise CommonCurveError(
            f"The study has no site {unknown[0]!r}." + nearest(unknown[0], known)
        )
    if not (new := [site for site in sites if site in ledger.sites]):
        return ledger
    if ledger.over:
        raise CommonCurveError(f"The study is over, so it is too late to drop {listing(new)}.")
    ledger = structs.replace(ledger, dropped=ledger.dropped | dict.fromkeys(new, ledger.round))
    if not ledger.sites:
        raise CommonCurveError(f"Dropping {listing(new)} would leave no site.")
    if ledger.roster is None:
        return ledger
    terms = structs.replace(ledger.terms, run=ledger.terms.run + 1, sites=ledger.sites)
    return Ledger(
        terms=terms, round=ledger.round + 1, declined=ledger.declined, dropped=ledger.dropped
    )


def _post(folder: Folder, ledger: Ledger, party: Party) -> Post:
    """The replies, if none is refused and all are from keys that the coordinator can expect."""
    post = collect(folder, ledger)
    for site, signer in post.signers.items():
        party.recognise(
            checker(folder, site, ledger.round), ledger.terms.coordinator, {site: signer}
        )
    if post.refused:
        pending = all(isinstance(error, PendingError) for error in post.refused)
        lines = [*map(str, post.refused), "Nothing was changed."]
        raise (PendingError if pending else CommonCurveError)("\n".join(lines))
    return post


def _closed(ledger: Ledger, post: Post, party: Party) -> Ledger:
    if ledger.roster is not None:
        accepted = {site: checksum(reply) for site, reply in post.replies.items()}
        return structs.replace(ledger, closed=ledger.closed | {ledger.round: accepted})
    roster = {site: reply.member for site, reply in post.replies.items() if reply.member}
    party.pin(ledger.terms.coordinator, {site: member.key for site, member in roster.items()})
    declined = [site for site in post.replies if site not in roster]
    return structs.replace(ledger, roster=roster, declined=ledger.declined + declined)


def _next_round(folder: Folder, ledger: Ledger) -> Ledger:
    """Run each analysis on the closed rounds, for what it asks next or for its results."""
    if ledger.terms.release != __version__:
        raise CommonCurveError(
            f"The study was begun by release {ledger.terms.release}, and this is {__version__}. Go "
            "on with that release, or start it again with 'commoncurve study init NEW --from OLD'."
        )
    plan, sums, asks, results = ledger.terms.plan, heard(folder, ledger), {}, Results()
    for name in analyses.exchanges(plan):
        step = (
            analyses.next_step(plan, name, ledger.sites, sums.get(name, []))
            if ledger.sites
            else None
        )
        if isinstance(step, Message):
            asks[name] = step
        else:
            results |= step or {name: CommonCurveError("Every site declined to take part.")}
    if asks:
        return structs.replace(ledger, round=ledger.round + 1, asks=asks)
    return with_results(folder, structs.replace(ledger, asks={}, over=True), results)


def _commit(folder: Folder, ledger: Ledger, party: Party) -> None:
    about = ["This is the coordinator's ledger of a study. Sites do not need it."]
    write(folder.state, seal(ledger, about, party.key))
    folder.make()
    _publish(folder, ledger, party)


def _publish(folder: Folder, ledger: Ledger, party: Party) -> None:
    """Write the open round's requests, and a last letter to each site that is dropped or done.

    All follow from the ledger, so calling it again restores lost files and changes no others.
    """
    for site in [*ledger.dropped, *ledger.sites * ledger.over]:
        end = End(study=ledger.terms.study, site=site, dropped=site in ledger.dropped)
        write(
            folder.end(site),
            seal(end, [wording.DROPPED if end.dropped else wording.DONE], party.key),
        )
    for site in ledger.asked:
        request = ledger.letter(site)
        write(
            folder.request(site, ledger.round),
            seal(request, wording.about_request(request), party.key),
        )
