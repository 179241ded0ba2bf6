"""The chunks of a text file, kept on disk so that later passes need not parse it again."""

import os
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import numpy as np

from commoncurve.data.chunk import Chunk
from commoncurve.data.spool import Spool, Spooled
from commoncurve.errors import CommonCurveError

# A process's parts share one file, since there may be thousands. A fork needs its own.
_BY_PROCESS = weakref.WeakValueDictionary[int, Spool]()


class Parsed:
    """Yields what `read` does: at first as it comes, and once that is whole, from a spool.

    A spool that would take over half of the disk's room is given up, and the text read again.
    """

    def __init__(self, read: Callable[[], Iterable[Chunk]]) -> None:
        self._read = read
        self._kept: list[list[Spooled]] | None = None
        self._tried = False

    def __iter__(self) -> Iterator[Chunk]:
        if self._kept is not None:
            for arrays in self._kept:
                head, *buffers = (array[0:1].data for array in arrays)
                yield pickle.loads(head, buffers=buffers)
            return
        kept: list[list[Spooled]] | None = None if self._tried else []
        self._tried = True
        for chunk in self._read():
            found = None if kept is None else _written(chunk)
            kept = None if kept is None or found is None else [*kept, found]
            yield chunk
        self._kept = kept


def _written(chunk: Chunk) -> list[Spooled] | None:
    spool = _BY_PROCESS.setdefault(os.getpid(), Spool())
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(chunk, 5, buffer_callback=buffers.append)
    with suppress(CommonCurveError, OSError):
        if shutil.disk_usage(tempfile.gettempdir()).free > spool.size:
            each = [memoryview(head), *(buffer.raw() for buffer in buffers)]
            return [spool.write(np.frombuffer(values, np.uint8)[None]) for values in each]
    return None
