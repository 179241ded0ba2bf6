"""One file, local or remote, that must stay as it was when it was found."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from commoncurve.data.part import Batch, Header, Part, Reader
from commoncurve.errors import CommonCurveError

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz", ".zip": "zip"}
VERSION_KEYS = ("mtime", "LastModified", "last_modified", "updated", "created", "ETag", "etag")
READ_ERRORS = (OSError, EOFError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def suffixes(path: str) -> tuple[str, str | None]:
    """Return the suffix that tells a file's format, and its compression."""
    name = PurePosixPath(path.lower())
    codec = CODECS.get(name.suffix)
    return (name.with_suffix("") if codec else name).suffix, codec


def _stamp(path: str, filesystem: Any) -> tuple[int, str]:
    if filesystem is None:
        status = os.stat(path)
        return status.st_size, str(status.st_mtime_ns)
    filesystem.invalidate_cache(path)
    info = filesystem.info(path)
    if info["size"] is None:
        raise OSError("the server does not give its size, so download it first")
    return info["size"], str([info.get(key) for key in VERSION_KEYS])


@dataclass(frozen=True)
class File:
    """`name` is for messages. `filesystem` is fsspec's, or None for a local file."""

    name: str
    path: str
    filesystem: Any
    size: int
    version: str

    @classmethod
    def found(cls, name: str, path: str, filesystem: Any) -> "File":
        try:
            return cls(name, path, filesystem, *_stamp(path, filesystem))
        except OSError as error:
            raise CommonCurveError(f"Cannot read {name}: {error.strerror or error}.") from error

    def check(self) -> None:
        """Stop if the file is gone or has changed."""
        if File.found(self.name, self.path, self.filesystem) != self:
            raise CommonCurveError(
                f"{self.name} changed while it was in use. Run again once it is complete."
            )

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Open the file, decompressed. Any failure to read it is reported with its name."""
        self.check()
        try:
            with ExitStack() as stack:
                yield self._stream(stack)
        except READ_ERRORS as error:
            self.check()
            raise CommonCurveError(f"Cannot read {self.name}: {error}") from error
        except CommonCurveError:
            self.check()
            raise
        self.check()

    def _stream(self, stack: ExitStack) -> Any:
        if self.filesystem is None:
            stream = stack.enter_context(pa.OSFile(self.path))
        elif hasattr(
            getattr(self.filesystem, "fs", None), "open_input_file"
        ):  # PyArrow's, wrapped.
            stream = stack.enter_context(self.filesystem.fs.open_input_file(self.path))
        else:
            from fsspec.spec import AbstractBufferedFile

            # Reads by range, so that threads never share a position in the file.
            remote = AbstractBufferedFile(
                self.filesystem, self.path, size=self.size, cache_type="none"
            )
            stream = stack.enter_context(pa.PythonFile(remote, mode="r"))
        codec = suffixes(self.path)[1]
        if codec is None or not self.size:
            return stream
        if codec == "xz":
            return stack.enter_context(lzma.open(stream))
        if codec != "zip":
            return stack.enter_context(pa.CompressedInputStream(stream, codec))
        archive = stack.enter_context(zipfile.ZipFile(stream))
        members = [n for n in archive.namelist() if n[-1] != "/" and not n.startswith("__MACOSX")]
        if len(members) != 1:
            raise CommonCurveError(f"{self.name} holds {len(members)} files. Unpack it first.")
        return stack.enter_context(archive.open(members[0]))


@dataclass(eq=False)
class EmptyReader(Reader):
    """A file with no rows, or a folder with no file."""

    file: File | None
    header: Header

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        if self.file is not None:
            self.file.check()
        return iter(())


def empty_part(file: File, names: Sequence[str]) -> Part:
    return Part(file.name, 0, EmptyReader(file, Header(names)), is_file=True)
