"""Where a study's files lie. No path comes from a message, or straight from a site's name."""

import re
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from commoncurve.errors import CommonCurveError
from commoncurve.storage.atomic import write_atomically
from commoncurve.study.letters import PendingError, label_of, unseal

MAX_BYTES = 128 << 20
T = TypeVar("T")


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
            try:
                self._inner(name).mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise CommonCurveError(
                    f"Cannot make {str(self.root / name)!r}: {error.strerror}."
                ) from None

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

    A missing file raises `PendingError`, since it may be on its way. Errors call it `source`.
    """
    try:
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise CommonCurveError(f"{source} is not an ordinary file.")
        if path.stat().st_size > MAX_BYTES:
            raise CommonCurveError(f"{source} is over the limit of {MAX_BYTES >> 20} MiB.")
        return path.read_bytes()
    except OSError as error:
        kind = PendingError if isinstance(error, FileNotFoundError) else CommonCurveError
        raise kind(f"{source} cannot be read: {error.strerror}.") from None


def read(path: Path, kind: type[T], source: str) -> T:
    return unseal(read_bytes(path, source), kind, source)


def version_of(path: Path, source: str) -> int:
    return label_of(read_bytes(path, source), source).version


def check_size(content: bytes, path: Path) -> None:
    if len(content) > MAX_BYTES:
        raise CommonCurveError(
            f"{str(path)!r} would be over the limit of {MAX_BYTES >> 20} MiB. Start a study with "
            "fewer terms or levels, or a lower k=."
        )


def write(path: Path, content: bytes, mode: int = 0o777) -> None:
    """Write a file unless it holds this already. `mode` is for its folder, if that is new."""
    try:
        alike = not path.is_symlink() and path.is_file() and path.stat().st_size == len(content)
        if alike and path.read_bytes() == content:
            return
        path.parent.mkdir(mode, parents=True, exist_ok=True)
    except OSError as error:
        raise CommonCurveError(f"Cannot write {str(path)!r}: {error.strerror}.") from None
    write_atomically(path, content)
