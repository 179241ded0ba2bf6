"""Study folders of formats 1 and 2. They are read and never changed, and no site answers them."""

import os

from msgspec import Raw, Struct

from commoncurve.engine.messages.wire import decode
from commoncurve.model.options import Options
from commoncurve.study.protocol.folder import Folder, read_bytes, version_of
from commoncurve.study.protocol.letters import VERSION

ADVICE = (
    "This study was begun by an earlier release of commoncurve, and sites no longer answer its "
    "requests. The coordinator starts it again in a new folder, with 'commoncurve study init NEW "
    "--from OLD --codebook FILE'."
)


class OlderLedger(Struct, frozen=True):
    """What the two formats have in common. The `request` is null once the study is done."""

    options: Options
    sites: list[str]
    round: int
    request: Raw
    dropped: dict[str, int]
    declined: list[str]

    @property
    def done(self) -> bool:
        return bytes(self.request) == b"null"

    @property
    def remaining(self) -> list[str]:
        return [site for site in self.sites if site not in (*self.dropped, *self.declined)]


class _Sealed(Struct):
    content: OlderLedger


def older_ledger(folder: Folder) -> OlderLedger | None:
    source = f"The study's file {str(folder.state)!r}"
    if not os.path.lexists(folder.state) or version_of(folder.state, source) >= VERSION:
        return None
    return decode(read_bytes(folder.state, source), _Sealed, source).content
