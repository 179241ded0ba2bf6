"""What the coordinator remembers of a study, and which replies it can accept."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from commoncurve.errors import CommonCurveError
from commoncurve.model.options import Options
from commoncurve.study.checks import Checker
from commoncurve.study.folder import Folder, read
from commoncurve.study.letters import (
    Agreement,
    AnyMessage,
    Number,
    PendingError,
    Reply,
    Request,
    Token,
    checksum,
)
from commoncurve.study.replies import check_reply


class Closed(Struct, frozen=True, forbid_unknown_fields=True):
    """A round whose replies were accepted, with the checksum of each."""

    round: Number
    replies: dict[str, Token]


class Ledger(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag="ledger"):
    """`request` is that of the open `round`, and None once the study is done.

    `closed` holds the rounds that count. `dropped` gives the round at which each site was dropped.
    `totalled` holds the agreements under which totals were taken before a restart.
    """

    study: Token
    options: Options
    sites: list[str]
    round: Number
    request: AnyMessage | None
    agreement: Agreement | None = None
    closed: list[Closed] = []
    dropped: dict[str, int] = {}
    declined: list[str] = []
    restarts: int = 0
    totalled: list[Agreement] = []

    @property
    def asked(self) -> list[str]:
        """The sites whose replies the open round needs."""
        if self.request is None:
            return []
        return [site for site in self.request.names or self.sites if site not in self.dropped]

    def letter(self, site: str) -> Request:
        """The open round's request to a site. Its reply must quote the checksum of this."""
        assert self.request is not None
        return Request(
            study=self.study,
            site=site,
            round=self.round,
            invited=len(self.sites),
            agreement=self.agreement,
            message=self.request,
        )


@dataclass
class Post:
    """The open round's valid replies, the sites yet to answer, and why any file is refused."""

    replies: dict[str, Reply] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)
    refused: list[CommonCurveError] = field(default_factory=list)


def load(folder: Folder) -> Ledger:
    if not os.path.lexists(folder.state):
        raise CommonCurveError(
            f"{str(folder.root)!r} is not a study's folder, since it has no {folder.state.name}. "
            "Start one with init."
        )
    return read(folder.state, Ledger, f"The study's file {str(folder.state)!r}")


def accepted(folder: Folder, ledger: Ledger, closed: Closed) -> dict[str, Reply]:
    """Read a closed round's replies again, from the sites that take part or were in a total."""
    replies, totalled = {}, {site for agreement in ledger.totalled for site in agreement.keys}
    for site, expected in closed.replies.items():
        if site not in ledger.dropped or site in totalled:
            check = _checker(folder, site, closed.round)
            try:
                replies[site] = read(folder.reply(site, closed.round), Reply, check.source)
                check.require(checksum(replies[site]) == expected, "it changed after it was used")
            except CommonCurveError as error:
                raise type(error)(
                    f"{error} The site puts it back by running respond again."
                ) from None
    return replies


def collect(folder: Folder, ledger: Ledger) -> Post:
    """Check everything that has come in. It changes nothing."""
    post = Post(refused=list(_strays(folder, ledger)))
    try:
        firsts = accepted(folder, ledger, ledger.closed[0]) if ledger.closed else {}
    except CommonCurveError as error:
        return Post(waiting=ledger.asked, refused=[*post.refused, error])
    for site in ledger.asked:
        if not os.path.lexists(folder.reply(site, ledger.round)):
            post.waiting.append(site)
            continue
        try:
            post.replies[site] = _checked(folder, ledger, site, firsts.get(site))
        except CommonCurveError as error:
            post.waiting.append(site)
            post.refused.append(error)
    return post


def _strays(folder: Folder, ledger: Ledger) -> Iterator[CommonCurveError]:
    """A late reply would complete its round's total, which less the next gives that site's sums."""
    numbers = range(1, ledger.round + 1)
    known = {folder.reply(site, number).name for site in ledger.sites for number in numbers}
    late = {folder.reply(site, n).name: site for site, n in ledger.dropped.items() if n > 1}
    for path in folder.replies():
        refused = f"The file {str(path)!r} is refused"
        if path.name in late:
            site = late[path.name]
            yield PendingError(
                f"{refused}: it is late, since {site!r} was dropped. Delete it unread."
            )
        elif path.name not in known:
            problem = "it is a duplicate, or no site was asked for it"
            yield CommonCurveError(f"{refused}: {problem}. Remove it.")


def _checker(folder: Folder, site: str, number: int) -> Checker:
    return Checker(f"The reply of {site!r} in {str(folder.reply(site, number))!r}")


def _checked(folder: Folder, ledger: Ledger, site: str, first: Reply | None) -> Reply:
    """Read a site's reply, and refuse it unless it answers this very request from unchanged data.

    `first` is its reply to the first round, and None in that round, when alone it may decline.
    """
    check, request = _checker(folder, site, ledger.round), ledger.letter(site)
    reply = read(folder.reply(site, ledger.round), Reply, check.source)
    check.require(reply.study == ledger.study, "it is from another study")
    check.require(reply.site == site, f"it is a duplicate of a reply from {reply.site!r}")
    check.require(reply.round == ledger.round, f"it is stale, from round {reply.round}")
    check.require(reply.request == checksum(request), "it answers another request")
    if reply.data is None:
        check.require(first is None, "it is empty")
        return reply
    check.require(
        first is None or reply.data == first.data, "the site's data changed since the first round"
    )
    check_reply(check, request.message, reply, first or reply)
    return reply
