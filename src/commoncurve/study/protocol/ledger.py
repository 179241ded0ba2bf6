"""What the coordinator remembers of a study, which replies it accepts, and their totals."""

import os
from dataclasses import dataclass, field

from commoncurve.engine.messages.stacks import for_sites
from commoncurve.errors import CommonCurveError
from commoncurve.study.analyses import unmasked
from commoncurve.study.protocol import masks
from commoncurve.study.protocol.checks import Checker
from commoncurve.study.protocol.folder import Folder, read
from commoncurve.study.protocol.letters import (
    AnyMessage,
    Letter,
    Member,
    Number,
    Reply,
    Request,
    Terms,
    Token,
    checksum,
)
from commoncurve.study.protocol.requests import is_member
from commoncurve.study.rounds import Sums


class Ledger(Letter, frozen=True, kw_only=True, tag="ledger"):
    """`asks` are those of the open `round`, once the sites on the `roster` have joined.

    `closed` has the checksum of each reply in each of this run's later rounds. A study that is
    `over` has the file and its checksum for each of its `results`, and why any others `failed`.
    """

    terms: Terms
    round: Number = 1
    roster: dict[str, Member] | None = None
    asks: dict[str, AnyMessage] = {}
    closed: dict[int, dict[str, Token]] = {}
    declined: list[str] = []
    dropped: dict[str, int] = {}
    over: bool = False
    results: dict[str, tuple[str, Token]] = {}
    failed: dict[str, str] = {}

    @property
    def sites(self) -> list[str]:
        """Those that are still in the study."""
        return [site for site in self.terms.sites if site not in (*self.dropped, *self.declined)]

    @property
    def asked(self) -> list[str]:
        """The sites whose replies the open round needs."""
        joining = self.roster is None and not self.over
        return [site for site in self.sites if joining or self.letter(site).asks]

    def letter(self, site: str) -> Request:
        """The open round's request to a site. Masks need all sites to be asked the very same."""
        own = unmasked(self.terms.plan)
        asks = {
            name: for_sites(ask, [site]) if name in own and ask.names else ask
            for name, ask in self.asks.items()
            if site in (ask.names or [site])
        }
        return Request(terms=self.terms, site=site, round=self.round, roster=self.roster, asks=asks)


@dataclass
class Post:
    """The open round's valid replies and their keys, the sites yet to answer, and any refusals."""

    replies: dict[str, Reply] = field(default_factory=dict)
    signers: dict[str, str] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)
    refused: list[CommonCurveError] = field(default_factory=list)


def load(folder: Folder) -> tuple[Ledger, str]:
    """The ledger, and the key that signed it."""
    if not os.path.lexists(folder.state):
        raise CommonCurveError(
            f"{str(folder.root)!r} is not a study's folder, since it has no {folder.state.name}. "
            "Start one with init."
        )
    return read(folder.state, Ledger, f"The study's file {str(folder.state)!r}")


def checker(folder: Folder, site: str, number: int) -> Checker:
    return Checker(f"The reply of {site!r} in {str(folder.reply(site, number))!r}")


def collect(folder: Folder, ledger: Ledger) -> Post:
    """Check what has come in. Files under other names, such as conflict copies, are never read."""
    post = Post()
    for site in ledger.asked:
        try:
            if os.path.lexists(folder.reply(site, ledger.round)):
                post.replies[site], post.signers[site] = _checked(folder, ledger, site)
                continue
        except CommonCurveError as error:
            post.refused.append(error)
        post.waiting.append(site)
    return post


def _checked(folder: Folder, ledger: Ledger, site: str) -> tuple[Reply, str]:
    """A site's reply, if the site signed it for this very request."""
    check, request = checker(folder, site, ledger.round), ledger.letter(site)
    reply, signer = read(folder.reply(site, ledger.round), Reply, check.source)
    check.require(reply.site == site, f"it is a copy of a reply from {reply.site!r}")
    check.require(reply.round == ledger.round, f"it is stale, from round {reply.round}")
    check.require(reply.request == checksum(request), "it answers another request or study")
    member = ledger.roster[site] if ledger.roster else reply.member
    if member is not None:
        own = member.key == signer and is_member(ledger.terms, site, member)
        check.require(own, "it is not signed with the site's key")
    check.require(reply.parts.keys() == request.asks.keys(), "it answers for other analyses")
    return reply, signer


def heard(folder: Folder, ledger: Ledger) -> dict[str, list[Sums]]:
    """Each analysis's totals in the closed rounds, from the replies that were accepted then."""
    found: dict[str, list[Sums]] = {}
    for number, accepted in sorted(ledger.closed.items()):
        replies = {}
        for site, expected in accepted.items():
            check = checker(folder, site, number)
            try:
                replies[site] = read(folder.reply(site, number), Reply, check.source)[0]
                check.require(checksum(replies[site]) == expected, "it changed after it was used")
            except CommonCurveError as error:
                raise type(error)(
                    f"{error} The site puts it back by running respond again."
                ) from None
        for name in dict.fromkeys(name for reply in replies.values() for name in reply.parts):
            parts = {
                site: reply.parts[name] for site, reply in replies.items() if name in reply.parts
            }
            total = masks.total([(part.shapes, part.masked) for part in parts.values()])
            if total is None:
                raise CommonCurveError(
                    f"The masks of {name!r} in round {number} do not cancel, so its sites did not "
                    "all answer alike. Nothing was changed."
                )
            clear = {site: part.clear for site, part in parts.items()}
            messages = [part.message for part in parts.values() if part.message is not None]
            found.setdefault(name, []).append(
                Sums(names=[*parts], total=total, clear=clear, messages=messages)
            )
    return found
