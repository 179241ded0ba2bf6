"""A site's checks that a request belongs to a study that it agreed to, and to those who joined."""

import os
from dataclasses import dataclass

from commoncurve import __version__
from commoncurve.errors import CommonCurveError, listing
from commoncurve.study.protocol import masks, older
from commoncurve.study.protocol.checks import Checker, PendingError
from commoncurve.study.protocol.folder import Folder, read, version_of
from commoncurve.study.protocol.letters import (
    VERSION,
    End,
    Member,
    Request,
    Terms,
    has_signed,
    key_fingerprint,
)
from commoncurve.study.protocol.party import Party, Record


@dataclass(frozen=True)
class Received:
    """A request, the key that signed it, and a checker that refuses in its name."""

    request: Request
    signer: str
    check: Checker


def latest_request(folder: Folder, site: str) -> Received:
    """The site's request of the highest round. Its content must agree with its file's name."""
    if not (numbers := folder.requested(site)):
        raise PendingError(
            f"There is no request for the site {site!r}: {str(folder.request(site, 1))!r} is "
            "missing. Check the site's name, and that its request was copied there."
        )
    path = folder.request(site, numbers[0])
    check = Checker(f"The request {str(path)!r}")
    if version_of(path, check.source) < VERSION:
        raise CommonCurveError(older.ADVICE)
    request, signer = read(path, Request, check.source)
    check.require(request.site == site, f"it is for the site {request.site!r}")
    check.require(request.round == numbers[0], f"it is for round {request.round}")
    return Received(request, signer, check)


def ending(folder: Folder, found: Received) -> End | None:
    """The coordinator's letter that no more is asked of the site in this study, if it has come."""
    if not os.path.lexists(path := folder.end(found.request.site)):
        return None
    check = Checker(f"The file {str(path)!r}")
    end, signer = read(path, End, check.source)
    if (end.study, end.site) != (found.request.terms.study, found.request.site):
        return None
    check.require(signer == found.signer, "it is not signed by the study's coordinator")
    return end


def check_terms(found: Received, party: Party, record: Record | None) -> None:
    """Refuse another coordinator, other terms than those approved, and a round out of its turn."""
    request, check, terms = found.request, found.check, found.request.terms
    check.require(
        not record or record.coordinator == found.signer, "the study began under another key"
    )
    party.recognise(check, terms.coordinator, {"": found.signer})
    if record and request.round in record.answered:
        return
    check.require(
        terms.release == __version__, f"it is of release {terms.release}, and this is {__version__}"
    )
    check.require(request.site in terms.sites, "the site is not among those asked")
    if record is not None:
        check.require(record.mask, "the study has ended")
        check.require(request.round > max(record.answered), "the site has answered a later round")
    if request.roster is None:
        again = record is None or (terms.run > record.terms.run and terms.plan == record.terms.plan)
        check.require(again and not request.asks, "the site has joined this study on other terms")
    elif record is None:
        raise CommonCurveError(
            f"{check.source} is for round {request.round}, but {str(party.path)!r} has no record "
            "of this site's first answer. Answer from the same account as then, or name that "
            "record's place with records= (--records)."
        )
    else:
        check.require(terms == record.terms, "its terms are not those that the site approved")


def vouched(terms: Terms, site: str, mask: str) -> object:
    """What a site signs on joining."""
    return ["member", terms, site, mask]


def is_member(terms: Terms, site: str, member: Member) -> bool:
    return site in terms.sites and has_signed(
        member.key, member.proof, vouched(terms, site, member.mask)
    )


def check_roster(found: Received, party: Party, record: Record, expected: str | None) -> None:
    """Whoever could replace the other sites' keys could remove this site's masks."""
    request, check, roster = found.request, found.check, found.request.roster or {}
    if record.roster is None:
        own = request.site in roster and roster[request.site].mask == masks.public_key(
            record.mask or ""
        )
        check.require(own, "this site's key was replaced")
        forged = [
            site for site, member in roster.items() if not is_member(request.terms, site, member)
        ]
        check.require(not forged, f"{listing(forged)} did not sign what it lists for them")
        check.require(
            len({m.mask for m in roster.values()}) == len(roster), "two sites have one key"
        )
        party.recognise(check, request.terms.coordinator, {s: m.key for s, m in roster.items()})
    check.require(record.roster in (None, roster), "its sites or their keys have changed")
    if expected is not None:
        digits = key_fingerprint(found.signer, roster)
        same = "".join(filter(str.isalnum, expected.lower())) == digits.replace("-", "")
        check.require(same, f"its keys have the fingerprint {digits}, and not {expected!r}")
