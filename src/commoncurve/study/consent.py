"""Whether a request belongs to the study that a site agreed to: its model, rounds and keys."""

from contextlib import suppress
from pathlib import Path

from commoncurve.engine.fitting.noise import MAX_RETUNINGS
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.survey import SurveyRequest
from commoncurve.engine.messages.totals import ErrorsRequest
from commoncurve.errors import CommonCurveError, listing
from commoncurve.model.options import Options
from commoncurve.study.checks import Checker
from commoncurve.study.folder import Folder, read
from commoncurve.study.letters import Reply, Request, checksum, key_fingerprint
from commoncurve.study.masks import public_key
from commoncurve.study.record import Record
from commoncurve.study.rules import MAX_RESTARTS, check_options, round_limit

# One for the study, one for a last step that proves long, and one for each retuning or restart.
MAX_TABLES = 2 + MAX_RETUNINGS + MAX_RESTARTS


def study_options(check: Checker, request: Request, record: Record | None, kept: Path) -> Options:
    """The study's options, once the request is known to be one that the site may answer."""
    message, first = request.message, request.round == 1
    check.require(isinstance(message, SurveyRequest) == first, "only the first round is a survey")
    check.require(first or isinstance(message, ModelRequest), "it is not a request")
    check.require((request.agreement is None) == first, "only later rounds have keys")
    if not first and not (record and record.answers):
        raise CommonCurveError(
            f"{check.source} is for round {request.round}, but {str(kept)!r} has no record of "
            "this site's first answer. Answer from the same account as then, or name that "
            "record's place with records= (--records)."
        )
    if isinstance(message, SurveyRequest):
        check.require(not message.names, "a first request names no sites")
        check_options(message.options)
        if record is None:
            return message.options
        check.require(message.options == record.options, "the study began with another model")
    assert record is not None
    if request.round in record.answered:
        same = record.answered[request.round].request == checksum(request)
        check.require(same, f"the site has answered another request for round {request.round}")
        return record.options
    answers = record.answers
    check.require(
        max(record.answered, default=0) < request.round, "the site has answered a later round"
    )
    check.require(
        len(answers) < round_limit(record.options)
        and sum(answer.kind == ErrorsRequest.__name__ for answer in answers) < MAX_TABLES,
        "the site has answered as many rounds as a study may have",
    )
    # Choosing sparse columns may leave out small sites once in each start.
    agreements = {checksum(request.agreement), *(answer.agreement for answer in answers[1:])}
    check.require(
        len(agreements) <= (1 + MAX_RESTARTS) * (1 + bool(record.options.sparse)),
        "its sites or brackets have changed more often than a study's may",
    )
    return record.options


def check_keys(
    check: Checker, folder: Folder, request: Request, record: Record | None, expected: str | None
) -> None:
    """Whoever replaces the other sites' keys can remove this site's masks."""
    if request.agreement is None or record is None:
        return
    keys = request.agreement.keys
    check.require(keys.keys() == set(request.message.names), "its keys are not those of its sites")
    own = keys.get(request.site) == public_key(record.private_key)
    check.require(own, "this site's key was replaced")
    check.require(len(set(keys.values())) == len(keys), "two sites have the same key")
    known = record.keys or _published(folder, request)
    replaced = [site for site, key in keys.items() if known.get(site, key) != key]
    check.require(not replaced, f"the key of {listing(replaced)} was replaced")
    added = [site for site in keys if site not in (record.keys or keys)]
    check.require(not added, f"it adds a key for {listing(added)}")
    if expected is not None:
        found = {key_fingerprint(keys), key_fingerprint(record.keys or keys)}
        check.require(
            "".join(filter(str.isalnum, expected.lower())) in {f.replace("-", "") for f in found},
            f"its keys have the fingerprint {key_fingerprint(keys)}, and not {expected!r}",
        )


def _published(folder: Folder, request: Request) -> dict[str, str]:
    """The keys in those first replies that the site can see, as on a shared folder."""
    keys = {}
    for site in request.message.names:
        with suppress(CommonCurveError):
            reply = read(folder.reply(site, 1), Reply, "")
            if reply.opening and reply.study == request.study:
                keys[site] = reply.opening.key
    return keys
