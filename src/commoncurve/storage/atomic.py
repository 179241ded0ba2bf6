"""Writing files so that a crash leaves the old one or the new, and never part of either."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from commoncurve.errors import CommonCurveError


def write_atomically(path: str | os.PathLike[str], content: bytes, mode: int = 0o666) -> None:
    with replacing(path, mode) as file:
        file.write(content)


@contextmanager
def replacing(path: str | os.PathLike[str], mode: int = 0o666) -> Iterator[BinaryIO]:
    """The file has this `mode`, less the umask, from before it holds anything."""
    target = Path(path)
    temporary = target.parent / f".{target.name}.{secrets.token_hex(4)}.tmp"
    try:
        try:
            with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise CommonCurveError(
            f"Cannot write {str(target)!r}: {error.strerror or error}."
        ) from None
