"""A site's step: check the request, guard the rows, record the answer, and then release it."""

import os
import secrets
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs
from threadpoolctl import threadpool_limits

from commoncurve.data.chunk import WholeSite
from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.data.whole import load_sites
from commoncurve.errors import CommonCurveError
from commoncurve.model.options import Options
from commoncurve.protocol.messages import SurveyRequest
from commoncurve.study import wording
from commoncurve.study.checks import Checker
from commoncurve.study.codings import in_agreed_coding
from commoncurve.study.folder import Folder, check_size, version_of, write
from commoncurve.study.folder import read as read_letter
from commoncurve.study.guard import DeclinedError, Guard, Verdict
from commoncurve.study.letters import Reply, Request, checksum, seal, unseal
from commoncurve.study.record import Answered, Drawer, Record, drawer, fingerprint
from commoncurve.study.release import Guarded, moved, release
from commoncurve.study.rules import MAX_RESTARTS, check_options, round_limit, site_name
from commoncurve.study.sparse import GuardedWide
from commoncurve.study.upgrade import ADVICE

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Response:
    """What a site did. Printing it gives that in plain words.

    Attributes:
        path: The reply, which is the only file to send.
        declined: Whether the reply holds nothing, because the site's rows are too few.
        withheld: The rows left out, by cause. These exact counts stay at the site.
    """

    path: Path
    round: int
    declined: bool
    withheld: dict[str, int]
    text: str

    def __str__(self) -> str:
        return self.text


def respond(
    study: Place,
    data: Any,
    *,
    site: str,
    allow_scores: bool = False,
    records: Place | None = None,
    read: ReadOptions | None = None,
) -> Response:
    """Answer the site's latest request, and write the reply in the study's folder.

    Args:
        study: The study's folder, or a folder with the request in `requests/`.
        data: The site's rows, as a table or files. They must be the same in every round.
        site: The site's name in the study.
        allow_scores: Take part in a study with `sparse=`, whose scores reveal more.
        records: Where the site keeps its private records. The default is the environment's
            `COMMONCURVE_RECORDS`, or else `~/.commoncurve/records`.
        read: What cannot be detected about files, such as their encoding.
    """
    folder, site = Folder(Path(study)), site_name(site)
    request, check = _latest_request(folder, site)
    kept = drawer(records, folder.root, request.study, site)
    record = kept.load()
    options = _options(check, request, record, kept)
    if options.sparse and not allow_scores:
        raise CommonCurveError(wording.NEEDS_SCORES)
    path = folder.reply(site, request.round)
    blank = Reply(study=request.study, site=site, round=request.round, request=checksum(request))
    with threadpool_limits(1):
        whole, sparse = _load(data, site, options, read)
        if record is None:
            try:
                record = _new_record(options, whole)
            except DeclinedError as reason:
                write(path, seal(blank, wording.about_reply(options, blank)))
                return Response(path, 1, True, {}, wording.declined(site, str(reason), path))
        elif fingerprint(record.secret, whole) != record.data:
            raise CommonCurveError(
                f"The data of {site!r} changed since its first answer to this study, and two "
                "answers could be subtracted to show the rows that differ. Nothing was written. "
                "Use the same data in the same order, or ask for a new study."
            )
        if request.round not in record.answered:
            reply = _answer(check, request, blank, record, whole, sparse)
            sealed = seal(reply, wording.about_reply(options, reply))
            check_size(sealed, path)
            answer = Answered(request.round, blank.request, type(request.message).__name__)
            record = structs.replace(record, answers=[*record.answers, answer])
            kept.save(record, request.round, sealed)
    # Earlier replies are put back too, in case one was lost or damaged on its way.
    for number in sorted(record.answered, key=lambda number: number == request.round):
        sealed = kept.reply(number)
        reply = unseal(sealed, Reply, f"The copy of reply {number} in {str(kept.path)!r}")
        write(folder.reply(site, number), sealed)
    withheld = {cause: count for (_, cause), count in _left_out(whole, record.verdict).items()}
    text = wording.responded(options, reply, withheld, path, kept.path)
    return Response(path, request.round, False, withheld, text)


def guarded_rows(
    study: Place, data: Any, *, site: str, read: ReadOptions | None = None
) -> pd.DataFrame:
    """The rows that a site's replies summarise, after withholding and grouping. Writes nothing.

    Columns are the formula's variables, with any weights and clusters. The index is each row's
    position in its table or file. It is for the site's own eyes, and is empty if the site declines.
    """
    site = site_name(site)
    request, check = _latest_request(Folder(Path(study)), site)
    message = request.message
    model = getattr(message, "model", message)
    check.require(hasattr(model, "options"), "it is not a request")
    guard = Guard(model.options)  # type: ignore[union-attr]
    check_options(guard.options)
    with threadpool_limits(1):
        chunk = _load(data, site, guard.options, read)[0].chunk
        try:
            chunk = guard.group(chunk.take(guard.judge(chunk).kept(len(chunk))))
        except DeclinedError:
            chunk = chunk.take(slice(0))
    columns: dict[str | None, Any] = {**chunk.numbers}  # type: ignore[dict-item]
    if chunk.weights is not None:
        columns[guard.options.weights] = chunk.weights
    for label, factor in [*chunk.factors.items(), (guard.options.cluster, chunk.cluster)]:
        if factor is not None:
            values = pd.Categorical.from_codes(factor.codes, factor.labels)
            columns[label] = values if factor.declared else np.asarray(values)
    return pd.DataFrame(columns, index=chunk.rows)


def _latest_request(folder: Folder, site: str) -> tuple[Request, Checker]:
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


def _options(check: Checker, request: Request, record: Record | None, kept: Drawer) -> Options:
    """The study's options, once the request is known to be one that the site may answer."""
    message = request.message
    opening = isinstance(message, SurveyRequest)
    check.require(opening == (request.round == 1), "only the first round is a survey")
    if record is None:
        if not isinstance(message, SurveyRequest):
            raise CommonCurveError(
                f"{check.source} is for round {request.round}, but {str(kept.path)!r} has no "
                "record of this site's first answer. Answer from the same account as then, or "
                "name that record's place with records= (--records)."
            )
        check_options(message.options)
        return message.options
    if isinstance(message, SurveyRequest):
        check.require(message.options == record.options, "the study began with another model")
    if request.round in record.answered:
        same = record.answered[request.round].request == checksum(request)
        check.require(same, f"the site has answered another request for round {request.round}")
        return record.options
    check.require(
        max(record.answered, default=0) < request.round, "the site has answered a later round"
    )
    check.require(
        len(record.answered) < round_limit(record.options) and record.last_rounds <= MAX_RESTARTS,
        "the site has answered as many rounds as a study may have",
    )
    return record.options


def _load(
    data: Any, site: str, options: Options, read: ReadOptions | None
) -> tuple[WholeSite, tuple[str, ...]]:
    """Read every complete row. It is the guard that withholds those outside a range."""
    if isinstance(data, Mapping):
        raise CommonCurveError("A site answers from its own table or files, and not a mapping.")
    source = open_source({site: data}, read or ReadOptions())
    schema = replace(resolve_schema(source, options), ranges=())
    return load_sites(source.parts, schema, [site])[site], schema.sparse


def _new_record(options: Options, whole: WholeSite) -> Record:
    verdict, secret = Guard(options).judge(whole.chunk), secrets.token_hex(32)
    data = fingerprint(secret, whole)
    return Record(options=options, secret=secret, data=data, verdict=verdict)


def _left_out(whole: WholeSite, verdict: Verdict) -> dict[tuple[str | None, str], int]:
    withheld = {(whole.name, f"withheld: {c}"): len(rows) for c, rows in verdict.withheld.items()}
    return dict(Counter(whole.chunk.dropped) + Counter(withheld))  # type: ignore[arg-type]


def _answer(
    check: Checker,
    request: Request,
    blank: Reply,
    record: Record,
    whole: WholeSite,
    sparse: tuple[str, ...],
) -> Reply:
    guard, kept = Guard(record.options), record.verdict.kept(len(whole.chunk))
    before = whole.chunk.take(kept)
    chunk = replace(guard.group(before), dropped=_left_out(whole, record.verdict))
    chunk = in_agreed_coding(chunk, guard.formula, request.message)
    wide = GuardedWide(whole.wide, kept) if whole.wide else None
    rows = Guarded(
        guard=guard,
        site=WholeSite(whole.name, chunk, wide),
        sparse=sparse,
        exact=record.verdict.exact,
        first=not record.last_rounds,
        seed=int(checksum([record.secret, blank.request]), 16),
    )
    with np.errstate(all="ignore"):
        try:
            message, noise = release(check, request.message, rows)
        except np.linalg.LinAlgError:
            raise CommonCurveError(f"{check.source} is refused: it cannot be solved.") from None
    Checker(f"The answer to {check.source[0].lower()}{check.source[1:]}").finite(message)
    labels = [smooth.variable.label for smooth in guard.formula.smooths]
    change = [moved(before.numbers[label], chunk.numbers[label]) for label in labels]
    return structs.replace(blank, data=record.data, moved=change, noise=noise, message=message)
