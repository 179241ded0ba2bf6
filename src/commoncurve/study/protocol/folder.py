"""Where a study's files lie. No path comes from a message, or straight from a site's name."""

import os
import re
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from commoncurve.data.columns.values import label
from commoncurve.errors import CommonCurveError
from commoncurve.storage.atomic import write_atomically
from commoncurve.study.protocol.checks import PendingError
from commoncurve.study.protocol.letters import label_of, unseal

MAX_BYTES = 128 << 20
Place = str | os.PathLike[str]
T = TypeVar("T")


def site_name(site: object) -> str:
    name = "" if site is None else label(site)
    if not 0 < len(name) <= 200 or not name.isprintable():
        raise CommonCurveError(f"A name needs from 1 to 200 printable characters, unlike {site!r}.")
    return name


def stem(site: str) -> str:
    """A file name for a site, distinct from any other's even where case is ignored."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", site):
        return site
    letters = re.sub(r"[^a-z0-9]+", "-", site.lower()).strip("-")[:40] or "site"
    return f"{letters}+{sha256(site.encode(errors='replace')).hexdigest()[:10]}"


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def state(self) -> Path:
        return self.root / "study.json"

    @property
    def fit(self) -> Path:
        return self.root / "fit.json"

    @property
    def results(self) -> Path:
        return self._inner("results")

    def request(self, site: str, number: int) -> Path:
        return self._inner("requests") / f"{stem(site)}-request-{number}.json"

    def reply(self, site: str, number: int) -> Path:
        return self._inner("replies") / f"{stem(site)}-reply-{number}.json"

    def end(self, site: str) -> Path:
        return self._inner("requests") / f"{stem(site)}-end.json"

    def stop(self, site: str | None) -> Path:
        """Where a watcher says why it stopped: a site's or, for None, the coordinator's."""
        return self._inner("stops") / (
            "coordinator.json" if site is None else f"{stem(site)}-site.json"
        )

    def stops(self) -> list[Path]:
        return sorted(self._inner("stops").glob("[!.]*.json"))

    def make(self) -> None:
        """Make the folders that requests and replies go in."""
        for name in ("requests", "replies"):
            self._inner(name).mkdir(parents=True, exist_ok=True)

    def requested(self, site: str) -> list[int]:
        """The rounds for which the site has a request, from the latest back."""
        pattern = re.compile(re.escape(stem(site)) + r"-request-([1-9][0-9]{0,2})\.json")
        found = (pattern.fullmatch(path.name) for path in self._inner("requests").glob("*.json"))
        return sorted((int(match[1]) for match in found if match), reverse=True)

    def replies(self) -> list[Path]:
        """Every JSON file among the replies, other than hidden ones."""
        return sorted(self._inner("replies").glob("[!.]*.json"))

    def _inner(self, name: str) -> Path:
        if (path := self.root / name).is_symlink():
            raise CommonCurveError(f"{str(path)!r} is a link, and must be a folder in the study.")
        return path


def read_bytes(path: Path, source: str) -> bytes:
    """Read a file that others may have written: never a link, a device or an oversized one.

    One that is missing or locked raises `PendingError`. Errors call it `source`.
    """
    try:
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise CommonCurveError(f"{source} is not an ordinary file.")
        if path.stat().st_size > MAX_BYTES:
            raise CommonCurveError(f"{source} is over the limit of {MAX_BYTES >> 20} MiB.")
        return path.read_bytes()
    except OSError as error:
        kind = (
            PendingError
            if isinstance(error, FileNotFoundError | PermissionError)
            else CommonCurveError
        )
        raise kind(f"{source} cannot be read: {error.strerror}.") from None


def read(path: Path, kind: type[T], source: str) -> tuple[T, str]:
    """A letter, and the key that signed it."""
    return unseal(read_bytes(path, source), kind, source)


def version_of(path: Path, source: str) -> int:
    return label_of(read_bytes(path, source), source).version


def write(path: Path, content: bytes, private: bool = False) -> None:
    """Write a file unless it holds this already. Nobody else can read a `private` one."""
    if len(content) > MAX_BYTES:
        raise CommonCurveError(
            f"{str(path)!r} would be over the limit of {MAX_BYTES >> 20} MiB. Start a study with "
            "fewer terms or levels, or a lower k=."
        )
    try:
        alike = not path.is_symlink() and path.is_file() and path.stat().st_size == len(content)
        if not (alike and path.read_bytes() == content):
            for folder in (each for each in reversed(path.parents) if not each.is_dir()):
                folder.mkdir(0o700 if private else 0o777, exist_ok=True)
            write_atomically(path, content, 0o600 if private else 0o666)
    except (OSError, CommonCurveError) as error:
        cause = error if isinstance(error, OSError) else error.__context__
        kind = PendingError if isinstance(cause, PermissionError) else CommonCurveError
        raise kind(f"Cannot write {str(path)!r}: {getattr(cause, 'strerror', cause)}.") from None
