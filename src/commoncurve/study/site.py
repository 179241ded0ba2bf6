"""A site's step: check the request, guard the rows, record the answer, and then release it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs
from threadpoolctl import threadpool_limits

from commoncurve.data.chunk import WholeSite
from commoncurve.data.columns.factors import used_only
from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.data.whole import load_sites
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.survey import SurveyRequest
from commoncurve.errors import CommonCurveError
from commoncurve.model.options import Options
from commoncurve.study import masks, packing, wording
from commoncurve.study.checks import Checker, RefusedError
from commoncurve.study.consent import check_keys, study_options
from commoncurve.study.folder import Folder, check_size, version_of, write
from commoncurve.study.folder import read as read_letter
from commoncurve.study.guard import DeclinedError, Guard, Guarded
from commoncurve.study.letters import End, Masked, Reply, Request, checksum, seal, unseal
from commoncurve.study.record import Answered, Record, drawer, fingerprint, new_record
from commoncurve.study.release import agreed_rows, opening, release, survey
from commoncurve.study.rules import check_options, site_name
from commoncurve.study.upgrade import ADVICE

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Response:
    """What a site did. Printing it gives that in plain words.

    Attributes:
        path: The reply, which is the only file to send.
        declined: Whether the reply holds nothing, because the site's rows are too few.
        withheld: The rows left out so far, by cause.
        study: The study's identifier.
    """

    path: Path
    round: int
    declined: bool
    withheld: dict[str, int]
    text: str
    study: str

    def __str__(self) -> str:
        return self.text


def respond(
    study: Place,
    data: Any,
    *,
    site: str,
    allow_scores: bool = False,
    keys: str | None = None,
    table: bool = True,
    records: Place | None = None,
    read: ReadOptions | None = None,
    approve: Callable[[str], bool] | None = None,
) -> Response:
    """Answer the site's latest request, and write the reply in the study's folder.

    Args:
        study: The study's folder, or a folder with the request in `requests/`.
        data: The site's rows, as a table or files. They must be the same in every round.
        site: The site's name in the study.
        allow_scores: Take part in a study with `sparse=`, whose scores reveal more.
        keys: The fingerprint that the list of public keys must have.
        table: If ever false, the site's own coefficients are not released in this study.
        records: Where the site keeps its private records. The default is the environment's
            `COMMONCURVE_RECORDS`, or else `~/.commoncurve/records`.
        read: What cannot be detected about files, such as their encoding.
        approve: It is shown what a study's first reply would release, and says whether to write it.
    """
    folder, site = Folder(Path(study)), site_name(site)
    request, check = _latest_request(folder, site)
    if (end := ending(folder, site)) and end.dropped and end.study == request.study:
        raise CommonCurveError(wording.DROPPED)
    kept = drawer(records, folder.root, request.study, site)
    before = kept.load()
    options = study_options(check, request, before, kept.path)
    if options.sparse and not allow_scores:
        raise CommonCurveError(wording.NEEDS_SCORES)
    check_keys(check, folder, request, before, keys)
    path, guard = folder.reply(site, request.round), Guard(options)
    reply = Reply(study=request.study, site=site, round=request.round, request=checksum(request))
    with threadpool_limits(1):
        whole, sparse = _load(data, site, options, read)
        record = before or new_record(options, whole)
        if before and fingerprint(record.secret, whole) != record.data:
            raise CommonCurveError(
                f"The data of {site!r} changed since its first answer to this study, and two "
                "answers could be subtracted to show the rows that differ. Nothing was written. "
                "Use the same data in the same order, or ask for a new study."
            )
        try:
            rows = guard.admit(whole.chunk, request.invited)
        except DeclinedError as reason:
            check.require(not record.answers, "it counts other sites than the first request did")
            write(path, seal(reply, wording.about_reply(options, request, reply)))
            return Response(
                path, 1, True, {}, wording.declined(site, str(reason), path), reply.study
            )
        record = structs.replace(record, table=record.table and table)
        if request.round not in record.answered:
            reply, totals = _answer(check, request, reply, record, whole, rows, sparse)
            about = wording.about_reply(options, request, reply)
            if approve and not record.answers and not approve("\n".join(about)):
                raise CommonCurveError("The first reply was not approved. Nothing was written.")
            sealed = seal(reply, about)
            check_size(sealed, path)
            kept.keep(request.round, sealed, seal(totals, wording.UNMASKED) if totals else None)
            record = _with_answer(record, request)
        if record != before:
            kept.save(record)
        left_out = dict(_rows_for(check, guard, rows, request).left_out)
    # Earlier replies are put back too, in case one was lost or damaged on its way.
    for number in sorted(record.answered, key=lambda number: number == request.round):
        write(folder.reply(site, number), sealed := kept.reply(number))
    reply = unseal(sealed, Reply, f"The copy of reply {request.round} in {str(kept.path)!r}")
    text = wording.responded(options, request, reply, left_out, path, kept)
    return Response(path, request.round, False, left_out, text, reply.study)


def guarded_rows(
    study: Place, data: Any, *, site: str, read: ReadOptions | None = None
) -> pd.DataFrame:
    """The rows that a site's answer to its latest request summarises. Writes nothing.

    In the first round a smooth's variable is in the site's groups, and from then on in the study's
    brackets. Columns are the formula's variables, with any weights and clusters. The index is each
    row's position in its table or file. It is for the site's own eyes, and is empty if it declines.
    """
    site = site_name(site)
    request, check = _latest_request(Folder(Path(study)), site)
    message = request.message
    check.require(isinstance(message, SurveyRequest | ModelRequest), "it is not a request")
    guard = Guard(getattr(message, "model", message).options)  # type: ignore[union-attr]
    check_options(guard.options)
    with threadpool_limits(1):
        chunk = _load(data, site, guard.options, read)[0].chunk
        try:
            chunk = _rows_for(check, guard, guard.admit(chunk, request.invited), request).chunk
        except DeclinedError:
            chunk = chunk.take(slice(0))
    columns: dict[str | None, Any] = {**chunk.numbers}  # type: ignore[dict-item]
    if chunk.weights is not None:
        columns[guard.options.weights] = chunk.weights
    for label, factor in [*chunk.factors.items(), (guard.options.cluster, chunk.cluster)]:
        if factor is not None:
            factor = used_only(factor)
            values = pd.Categorical.from_codes(factor.codes, factor.labels)
            columns[label] = values if factor.declared else np.asarray(values)
    return pd.DataFrame(columns, index=chunk.rows)


def ending(folder: Folder, site: str) -> End | None:
    """The letter that says that no more is asked of a site, if there is one."""
    path = folder.end(site)
    return read_letter(path, End, f"The file {str(path)!r}") if os.path.lexists(path) else None


def _latest_request(folder: Folder, site: str) -> tuple[Request, Checker]:
    """The site's request of the highest round, and a checker that refuses in its name.

    Requests of format 1 are passed over. The content must agree with the file's name on the site
    and the round.
    """
    numbers = folder.requested(site)
    paths = (folder.request(site, number) for number in numbers)
    versions = (version_of(path, f"The request {str(path)!r}") for path in paths)
    number = next((n for n, version in zip(numbers, versions, strict=True) if version != 1), None)
    if number is None and numbers:
        raise CommonCurveError(ADVICE)
    if number is None:
        raise CommonCurveError(
            f"There is no request for the site {site!r}: {str(folder.request(site, 1))!r} is "
            "missing. Check the site's name, and that its request was copied there."
        )
    path = folder.request(site, number)
    check = Checker(f"The request {str(path)!r}")
    request = read_letter(path, Request, check.source)
    check.require(request.site == site, f"it is for the site {request.site!r}")
    check.require(request.round == number, f"it is for round {request.round}")
    return request, check


def _load(
    data: Any, site: str, options: Options, read: ReadOptions | None
) -> tuple[WholeSite, tuple[str, ...]]:
    """Read every complete row. It is the guard that withholds those outside a range."""
    if isinstance(data, Mapping):
        raise CommonCurveError("A site answers from its own table or files, and not a mapping.")
    source = open_source({site: data}, read or ReadOptions())
    schema = replace(resolve_schema(source, options), ranges=())
    return load_sites(source.parts, schema, [site])[site], schema.sparse


def _rows_for(check: Checker, guard: Guard, surveyed: Guarded, request: Request) -> Guarded:
    if not isinstance(request.message, ModelRequest) or request.agreement is None:
        return surveyed
    return agreed_rows(check, guard, surveyed, request.message, request.agreement)


def _with_answer(record: Record, request: Request) -> Record:
    agreement, kind = request.agreement, type(request.message).__name__
    answer = Answered(request.round, checksum(request), kind, checksum(agreement))
    keys = record.keys or (agreement.keys if agreement else {})
    return structs.replace(record, keys=keys, answers=[*record.answers, answer])


def _answer(
    check: Checker,
    request: Request,
    blank: Reply,
    record: Record,
    whole: WholeSite,
    rows: Guarded,
    sparse: tuple[str, ...],
) -> tuple[Reply, dict[str, Any]]:
    """The reply, and the totals that it masks."""
    guard, message, agreement = Guard(record.options), request.message, request.agreement
    blank = structs.replace(blank, data=record.data)
    if isinstance(message, SurveyRequest):
        first = opening(record.options, whole.chunk, rows, masks.public_key(record.private_key))
        return structs.replace(blank, opening=first, message=survey(message, rows, sparse)), {}
    assert isinstance(message, ModelRequest) and agreement is not None
    with np.errstate(all="ignore"):
        try:
            found = release(check, guard, whole, rows, message, agreement, record.table)
        except CommonCurveError:
            raise
        except (ValueError, ArithmeticError, IndexError) as error:
            raise RefusedError(f"{check.source} is refused: it cannot be solved.") from error
    reply = structs.replace(blank, message=found.message, table=found.table)
    answer = Checker(f"The answer to {check.source[0].lower()}{check.source[1:]}")
    answer.finite([reply, *found.totals.values()])
    if not found.totals:
        return reply, {}
    # The masks cancel only among sites that were sent the same study, round, keys and request.
    context = checksum(structs.replace(request, site=""))
    values = packing.pack(found.totals)
    text = masks.mask(values, request.site, record.private_key, agreement.keys, context)
    masked = Masked(shapes=packing.shapes_of(found.totals), values=text)
    return structs.replace(reply, masked=masked), found.totals
