"""A site's step: check the request and the rows, record the answer, and only then release it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs

from commoncurve.data.sources import ReadOptions
from commoncurve.errors import CommonCurveError, listing
from commoncurve.study import analyses, wording
from commoncurve.study.exact.survey import MIN_PEOPLE
from commoncurve.study.plans.extract import Extract, own_source, read_extract
from commoncurve.study.plans.plan import Plan
from commoncurve.study.preparation import checked_extract
from commoncurve.study.private.noise import cost_of, epsilon_of
from commoncurve.study.protocol import masks
from commoncurve.study.protocol.folder import Folder, Place, read_bytes, site_name, write
from commoncurve.study.protocol.letters import (
    Member,
    Part,
    Reply,
    checksum,
    public,
    seal,
    sign,
    unseal,
)
from commoncurve.study.protocol.party import Party, Record
from commoncurve.study.protocol.requests import (
    Received,
    check_roster,
    check_terms,
    ending,
    latest_request,
    vouched,
)
from commoncurve.study.rounds import Count, Job

# The epsilon of all a site's studies together, which three default plans stay within.
LIMIT = 16.0


@dataclass(frozen=True)
class Response:
    """What a site did. Printing it gives that in plain words.

    Attributes:
        path: The reply, which is the only file to send.
        declined: Whether the site did not join.
        study: The study's identifier.
        ended: Whether the coordinator has said that it asks no more.
    """

    path: Path
    round: int
    declined: bool
    text: str
    study: str
    ended: bool = False

    def __str__(self) -> str:
        return self.text


class DroppedError(CommonCurveError):
    """The study goes on without the site."""


def respond(
    study: Place,
    data: Any,
    *,
    site: str,
    columns: Any = None,
    allow_exact: bool = False,
    allow_scores: bool = False,
    decline: bool = False,
    limit: float = LIMIT,
    keys: str | None = None,
    table: bool = True,
    records: Place | None = None,
    read: ReadOptions | None = None,
    approve: Callable[[str], bool] | None = None,
) -> Response:
    """Answer the site's latest request, and write the reply in the study's folder.

    The first answer joins the study, and holds only keys. A request that comes again gets the
    same reply. Once the study has ended, this erases the site's masking key.

    Args:
        study: The study's folder, or a folder with the request in `requests/`.
        data: The site's rows, as a table or files. They must be the same in every round.
        site: The site's name in the study.
        columns: The site's own names, units and codes, as for `check`.
        allow_exact: Join a study of exact totals, from which people can sometimes be worked out.
        allow_scores: Also send the site's own sums with no mask, if a model needs them.
        decline: Tell the coordinator that the site does not join.
        limit: The most that epsilon may come to, over all the studies in the site's records.
        keys: The fingerprint that everyone's keys must have.
        table: If ever false, the site's own coefficients are not released in this study.
        records: Where the site keeps its keys and records. The default is the environment's
            `COMMONCURVE_RECORDS`, or else `~/.commoncurve/records`.
        read: What cannot be detected about files, such as their encoding.
        approve: It is shown the terms before the site joins, and says whether to.

    Examples:
        >>> plan = {"sites": ["a", "b"], "codebook": cc.study.draft_codebook(rows)}
        >>> status = cc.study.init("trial", "y ~ s(w)", **plan)
        >>> cc.study.respond("trial", rows, site="a").path.name
        'a-reply-1.json'
    """
    folder, site = Folder(Path(study)), site_name(site)
    found = latest_request(folder, site)
    request, terms, notes = found.request, found.request.terms, list[str]()
    with (party := Party.of(records, folder, "site", site)).locked():
        record = party.record(terms.study)
        check_terms(found, party, record)
        if (end := ending(folder, found)) and record:
            party.save(
                record := structs.replace(record, mask=None, kept={}, charged=_spent(record))
            )
        if end and (end.dropped or not (record and request.round in record.answered)):
            raise DroppedError(wording.DROPPED if end.dropped else wording.DONE)
        if record is None or request.round not in record.answered:
            reply = Reply(site=site, round=request.round, request=checksum(request))
            if request.roster is not None:
                assert record is not None
                check_roster(found, party, record, keys)
                party.pin(
                    terms.coordinator, {name: each.key for name, each in request.roster.items()}
                )
                extract = read_extract(terms.plan, site, own_source(data, read), columns)
                record = structs.replace(
                    record, table=record.table and table, roster=request.roster
                )
                reply, record = _answered(found, reply, record, extract)
            else:
                record = _new_run(found, record, table)
                if not decline:
                    _check_allowed(terms.plan, allow_exact, allow_scores, record.table)
                    notes = (
                        extract := checked_extract(terms.plan, site, data, columns, read)
                    ).notes
                    if terms.plan.epsilon is None and extract.people(terms.plan) < MIN_PEOPLE:
                        notes.append(f"A site needs {MIN_PEOPLE} people to join an exact study.")
                    else:
                        reply, record = _joined(
                            found, reply, record, extract, party, limit, approve
                        )
            party.write(
                f"{terms.study}/reply-{request.round}.json",
                seal(reply, wording.about_reply(request, reply, found.signer), party.key),
            )
            record = structs.replace(
                record, answered=record.answered | {request.round: reply.request}
            )
        same = record.answered[request.round] == checksum(request)
        found.check.require(
            same, f"the site has answered another request for round {request.round}"
        )
        party.save(structs.replace(record, table=record.table and table))
        for number in sorted(record.answered):  # Earlier ones too, in case one was lost on its way.
            copy = party.path / terms.study / f"reply-{number}.json"
            write(
                folder.reply(site, number), sealed := read_bytes(copy, f"The record {str(copy)!r}")
            )
    reply, path = (
        unseal(sealed, Reply, "The site's copy of its reply")[0],
        folder.reply(site, request.round),
    )
    lines = wording.about_reply(request, reply, found.signer)
    lines += ["For your eyes only:", *(f"- {note}" for note in notes)] if notes else []
    lines += [f"Read, then send: {path}", f"Keep, and never send: {party.path}"]
    text = wording.DONE if end else "\n".join(lines)
    return Response(
        path, request.round, not (reply.member or reply.parts), text, terms.study, bool(end)
    )


def _spent(record: Record) -> float:
    return record.earlier + sum(record.spent.values())


def _new_run(found: Received, before: Record | None, table: bool) -> Record:
    """The record of a site that has yet to join this run. What the last one spent stays spent."""
    return Record(
        terms=found.request.terms,
        coordinator=found.signer,
        data="0" * 16,
        mask=None,
        table=table and (before is None or before.table),
        answered=before.answered if before else {},
        earlier=_spent(before) if before else 0.0,
        charged=_spent(before) if before else 0.0,
    )


def _check_allowed(plan: Plan, allow_exact: bool, allow_scores: bool, table: bool) -> None:
    unmasked = analyses.unmasked(plan)
    if plan.epsilon is None and not allow_exact:
        raise CommonCurveError(
            f"{wording.EXACT} Nothing was written. To join, pass allow_exact=True (--allow-exact)."
        )
    if unmasked and not (allow_scores and table):
        raise CommonCurveError(
            f"{wording.unmasked(unmasked)} Nothing was written. To join, pass allow_scores=True "
            "(--allow-scores), and do not withhold the site's table."
        )


def _joined(
    found: Received,
    blank: Reply,
    record: Record,
    extract: Extract,
    party: Party,
    limit: float,
    approve: Callable[[str], bool] | None,
) -> tuple[Reply, Record]:
    """The reply that joins, if the plan is within the site's limit and is approved."""
    terms, charges = record.terms, party.charges()
    charges[terms.study] = record.earlier + (
        cost_of(terms.plan.epsilon) if terms.plan.epsilon else 0.0
    )
    total = epsilon_of(sum(charges.values()))
    if terms.plan.epsilon and not total <= limit:
        raise CommonCurveError(
            f"With this plan, the site's studies would come to epsilon = {total:.1f}, over "
            f"its limit of {limit:g}. Nothing was written. To raise it, pass limit= (--limit)."
        )
    lines = [*wording.terms(terms), wording.running_total(total)]
    lines += ["The coordinator's key is new to this site."] * (
        "" not in party.pins.get(terms.coordinator, {})
    )
    if approve and not approve("\n".join(lines)):
        raise CommonCurveError("The study was not approved. Nothing was written.")
    extract.notes.append(wording.running_total(total))
    party.pin(terms.coordinator, {"": found.signer})
    mask = masks.new_private_key()
    proof = sign(party.key, vouched(terms, blank.site, masks.public_key(mask)))
    member = Member(key=public(party.key), mask=masks.public_key(mask), proof=proof)
    record = structs.replace(
        record, data=extract.fingerprint, mask=mask, charged=charges[terms.study]
    )
    return structs.replace(blank, member=member), record


def _answered(
    found: Received, blank: Reply, record: Record, extract: Extract
) -> tuple[Reply, Record]:
    """Each analysis's sums, masked with this round's request and roster, and the record of them."""
    request, check, plan, roster = (
        found.request,
        found.check,
        record.terms.plan,
        record.roster or {},
    )
    if extract.fingerprint != record.data:
        raise CommonCurveError(
            f"The data of {request.site!r} changed since it joined the study. Nothing was written. "
            "Use the same data, or ask the coordinator to drop the site or to start a new study."
        )
    spent, kept, among, parts = dict(record.spent), dict(record.kept), dict(record.among), {}
    for name, ask in request.asks.items():
        check.require(name in analyses.exchanges(plan), f"the plan has no {name!r}")
        purses = analyses.purses(plan, name, len(roster), spent)
        job = Job(plan, name, extract, len(roster), purses, kept.get(name, {}), record.table)
        try:
            answer = analyses.answer(ask, job)
        except CommonCurveError:
            raise
        except (ValueError, ArithmeticError, LookupError, TypeError):
            check.require(False, f"what it asks for {name!r} cannot be worked out")
        spent |= {key: purse.spent for key, purse in purses.items()}
        kept[name], sites = answer.kept, [*roster]
        if answer.masked and plan.epsilon is None and not isinstance(ask, Count):
            sites = among.setdefault(name, ask.names)  # Those whose rows an exact model uses.
            same = sites == ask.names and request.site in sites and {*sites} <= {*roster}
            check.require(same, f"it masks {name!r} among other sites than {listing(sites)}")
        context = checksum([request.terms, request.round, roster, name, ask])
        keys = {site: roster[site].mask for site in sites}
        shapes, masked = masks.mask(answer.masked, request.site, record.mask or "", keys, context)
        parts[name] = Part(shapes=shapes, masked=masked, clear=answer.clear, message=answer.message)
    return structs.replace(blank, parts=parts), structs.replace(
        record, spent=spent, kept=kept, among=among
    )
