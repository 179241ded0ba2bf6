"""One file, local or remote, that must stay as it was when it was found."""

import io
import lzma
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from commoncurve.data.part import Batch, Header, Part, Reader
from commoncurve.errors import CommonCurveError

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz", ".zip": "zip"}
VERSION_KEYS = ("mtime", "LastModified", "last_modified", "updated", "created", "ETag", "etag")
READ_ERRORS = (
    *(OSError, EOFError, UnicodeError, pa.ArrowException),
    *(lzma.LZMAError, zipfile.BadZipFile, zlib.error),
)


@lru_cache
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


def _ignores_ranges(path: str, filesystem: Any, size: int) -> bool:
    """Whether a web server sends the whole file whatever part of it is asked for."""
    if filesystem is None or "http" not in filesystem.protocol or size < 2:
        return False
    try:
        with filesystem.open(path, "rb", cache_type="none") as remote:
            remote.seek(1)
            remote.read(1)
    except ValueError:  # fsspec's way to say so.
        return True
    return False


@dataclass(frozen=True)
class File:
    """`name` is for messages. `filesystem` is fsspec's, or None for a local file."""

    name: str
    path: str
    filesystem: Any
    size: int
    version: str
    download: bool = False

    @classmethod
    def found(cls, name: str, path: str, filesystem: Any) -> "File":
        with reporting(name, filesystem):
            size, version = _stamp(path, filesystem)
            return cls(
                name, path, filesystem, size, version, _ignores_ranges(path, filesystem, size)
            )

    def check(self) -> None:
        """Stop if the file is gone or has changed."""
        with reporting(self.name, self.filesystem):
            if _stamp(self.path, self.filesystem) != (self.size, self.version):
                raise CommonCurveError(
                    f"{self.name} changed while it was in use. Run again once it is complete."
                )

    @contextmanager
    def opened(self, seekable: bool = False) -> Iterator[Any]:
        """Open the file, decompressed. Any failure to read it is reported with its name."""
        self.check()
        try:
            with reporting(self.name, self.filesystem), ExitStack() as stack:
                stream = self._stored(stack, seekable)
                # pandas users often name a plain Parquet file after the compression inside it.
                codec = suffixes(self.path)[1]
                packed = codec and self.size and stream.read(4) != b"PAR1"
                stream.seek(0)
                if codec and packed:
                    stream = stack.enter_context(self._decompressed(stream, codec))
                    if seekable:
                        unpacked = stack.enter_context(tempfile.TemporaryFile())
                        shutil.copyfileobj(stream, unpacked)
                        stream = unpacked
                yield stream
        except CommonCurveError:
            self.check()
            raise
        self.check()

    def _stored(self, stack: ExitStack, seekable: bool) -> pa.NativeFile:
        if self.filesystem is None:
            return stack.enter_context(pa.OSFile(self.path))
        if self.download:
            remote = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self.filesystem.get_file(self.path, remote)
        else:  # Reading ahead would fetch a Parquet file's unused columns.
            options = {"cache_type": "none"} if seekable else {}
            remote = stack.enter_context(self.filesystem.open(self.path, "rb", **options))
        if isinstance(remote, io.BytesIO):  # All threads get one object from memory://.
            return pa.BufferReader(remote.getvalue())
        return pa.PythonFile(remote, mode="r")

    def _decompressed(self, stream: pa.NativeFile, codec: str) -> Any:
        """fsspec needs further packages for zstd and lz4, and takes any zip's first file."""
        if codec != "zip":
            return lzma.open(stream) if codec == "xz" else pa.CompressedInputStream(stream, codec)
        try:
            archive = zipfile.ZipFile(stream)
            names = [n for n in archive.namelist() if not n.endswith("/") and n[:8] != "__MACOSX"]
            if len(names) != 1:
                raise CommonCurveError(f"{self.name} holds {len(names)} files. Unpack it first.")
            return archive.open(names[0])
        except RuntimeError as error:  # A password, or a method such as Windows' Deflate64.
            raise CommonCurveError(f"Cannot read {self.name}: {error}. Unpack it first.") from None


@contextmanager
def reporting(name: str, remote: object) -> Iterator[None]:
    """Name the file in a failure. A remote file system may raise errors of any kind."""
    try:
        yield
    except (CommonCurveError, MemoryError):
        raise
    except Exception as error:
        if not (remote or isinstance(error, READ_ERRORS)):
            raise
        cause = getattr(error, "strerror", None) or error
        raise CommonCurveError(f"Cannot read {name}: {public(str(cause))}") from error


def public(text: str) -> str:
    """Leave the passwords and signatures of addresses out of messages."""
    return re.sub(r"(?<=://)[^/@]*:[^/@]*@|\?\w+=.*", "", text)


def unknown_format(file: File) -> CommonCurveError:
    return CommonCurveError(
        f"Cannot read {file.name}: it holds NUL bytes, so it is not text. If it is Parquet, "
        "Feather, a spreadsheet or a Stata, SPSS or SAS file, give it the suffix of its format. "
        "Otherwise load it and pass the table, or save it as Parquet or CSV."
    )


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
