"""Arrays that wait in a temporary file."""

import tempfile
import threading
import weakref
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Ints


class Spool:
    """An anonymous file, which the system removes however the process ends.

    It is read with plain reads, since mapped pages would count as the process's memory.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self.size = 0

    def write(self, values: NDArray[Any]) -> "Spooled":
        with self._lock:
            return self._append(values)

    def _append(self, values: NDArray[Any]) -> "Spooled":
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(self.size)
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()
        except OSError as error:
            raise CommonCurveError(
                f"Cannot keep the sparse columns in {tempfile.gettempdir()}: {error}. "
                "Set TMPDIR to a folder with room for them."
            ) from error
        self.size += values.nbytes
        return Spooled(self, self.size - values.nbytes, values.shape, values.dtype)

    def read(self, offset: int, out: NDArray[Any]) -> None:
        assert self._file is not None
        with self._lock:
            self._file.seek(offset)
            if self._file.readinto(out.data) != out.nbytes:  # type: ignore[attr-defined]
                raise OSError("The temporary file was cut short.")


@dataclass(frozen=True)
class Spooled:
    """An array of shape (columns, rows) in a spool, indexed by columns."""

    spool: Spool
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: "slice | Ints") -> NDArray[Any]:
        stride = self.shape[1] * self.dtype.itemsize
        if isinstance(index, slice):
            out = np.empty((index.stop - index.start, self.shape[1]), self.dtype)
            self.spool.read(self.offset + index.start * stride, out)
        else:
            out = np.empty((len(index), self.shape[1]), self.dtype)
            for values, column in zip(out, index.tolist(), strict=True):
                self.spool.read(self.offset + column * stride, values)
        return out
