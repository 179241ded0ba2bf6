"""From a path, glob, folder or URL to the parts of the files that it names."""

import glob
import os
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from commoncurve.data.columns.values import label
from commoncurve.data.formats.delimited import delimited_parts
from commoncurve.data.formats.packaged import feather_parts, sheet_parts
from commoncurve.data.formats.parquet import parquet_parts
from commoncurve.data.formats.statistical import STATISTICAL, statistical_parts
from commoncurve.data.locations.files import (
    EmptyReader,
    File,
    empty_part,
    public,
    reporting,
    suffixes,
)
from commoncurve.data.part import Header, Part
from commoncurve.data.read_options import ReadOptions
from commoncurve.errors import CommonCurveError, CommonCurveWarning, listing, nearest

FORMATS: dict[str, Callable[[File, ReadOptions], list[Part]]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".psv"), delimited_parts),
    **dict.fromkeys((".parquet", ".parq", ".pq"), parquet_parts),
    **dict.fromkeys((".feather", ".arrow", ".arrows", ".ipc"), feather_parts),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), sheet_parts),
    **dict.fromkeys(STATISTICAL, statistical_parts),
}
UNSUPPORTED = (".json", ".jsonl", ".rds", ".rda", ".rdata", ".pkl", ".orc", ".avro", ".h5", ".xml")
NOT_DATA = re.compile(
    r"(readme|license|licence)(\.\w+)?|thumbs\.db|desktop\.ini|\._.*|~\$.*|.*_\$folder\$"
    r"|.*\.(md|rst|pdf|docx?|html|png|jpg|svg|py|r|do|ipynb|log|crc|toml|ya?ml|sas7bcat)",
    re.IGNORECASE,
)
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find(location: str, read: ReadOptions) -> Iterator[File | Part]:
    """Yield the files in sorted order, and an empty part for each `site=A/` that holds none."""
    name = public(location)
    with reporting(name, "://" in location or read.filesystem):
        filesystem, root = _filesystem(location, read)
        for path, is_folder in _matches(name, root, filesystem):
            if filesystem is None:
                shown, path = path, Path(path).absolute().as_posix()
            else:
                shown = public(path if "://" in path else filesystem.unstrip_protocol(path))
            if is_folder:
                yield Part(shown, 0, EmptyReader(None, Header(())), folders=_folders(path + "/"))
            else:
                yield File.found(shown, path, filesystem)


def file_parts(file: File, read: ReadOptions) -> list[Part]:
    """Open a file as its suffix says or, with an unknown suffix, as Parquet or text."""
    suffix = suffixes(file.path)[0]
    if suffix in UNSUPPORTED:
        raise CommonCurveError(f"Cannot read {file.name}. Save it as CSV or Parquet.")
    if suffix in (".bed", ".npy"):
        raise CommonCurveError(f"{file.name} holds only sparse columns. Pass it as sparse=.")
    opener = FORMATS.get(suffix) or (parquet_parts if _is_parquet(file) else delimited_parts)
    # A Parquet file of no bytes is a failed write, since even an empty table has a footer.
    blank = not file.size and opener is delimited_parts
    parts = [empty_part(file, ())] if blank else opener(file, read)
    return [replace(part, folders=_folders(file.path)) for part in parts]


def identity(file: File) -> object:
    """Return what two routes to one file have in common."""
    if file.filesystem is not None:
        return file.name
    status = os.stat(file.path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(file.path)


def _is_parquet(file: File) -> bool:
    with file.opened() as stream:
        return bool(stream.read(4) == b"PAR1")


def _folders(path: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        label(unquote(key)): None if value == HIVE_NULL else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def _filesystem(location: str, read: ReadOptions) -> tuple[Any, str]:
    """Return fsspec's file system, or None for the local one, with no listing left in a cache."""
    if read.filesystem is None and "://" not in location:
        return None, os.path.expanduser(re.sub(r"^\w+cache::", "", location))
    import fsspec
    from fsspec.implementations.arrow import ArrowFSWrapper
    from fsspec.implementations.local import LocalFileSystem

    filesystem = read.filesystem
    if filesystem is None:
        # A `simplecache::` that lived on from an earlier fit would still hold that fit's copies.
        fresh = {"skip_instance_cache": True} if "::" in location else {}
        filesystem, root = fsspec.url_to_fs(location, **fresh, **(read.storage_options or {}))
    else:
        if not isinstance(filesystem, fsspec.AbstractFileSystem):
            filesystem = ArrowFSWrapper(filesystem)
        root = filesystem._strip_protocol(location)
    layer = filesystem
    while isinstance(layer, fsspec.AbstractFileSystem):
        layer.invalidate_cache()
        layer.dircache.clear()
        layer = getattr(layer, "fs", None)
    return None if isinstance(filesystem, LocalFileSystem) else filesystem, root


def _matches(location: str, root: str, filesystem: Any) -> list[tuple[str, bool]]:
    """Return (path, whether it is an empty folder) for all that a location names."""
    exists = os.path.exists if filesystem is None else filesystem.exists
    is_folder = os.path.isdir if filesystem is None else filesystem.isdir
    if exists(root):
        if not is_folder(root):
            if filesystem is None and not os.path.isfile(root):
                raise OSError("it is a pipe or a device, and a fit reads its data more than once")
            return [(root, False)]
        tops = [root]
    elif any(mark in root for mark in "*?["):
        tops = glob.glob(root, recursive=True) if filesystem is None else filesystem.glob(root)
    else:
        folder, name = os.path.split(root)
        beside = os.listdir(folder or ".") if not filesystem and is_folder(folder or ".") else ()
        raise CommonCurveError(f"There is no file {location}.{nearest(name, beside)}")
    found: set[tuple[str, bool]] = set()
    skipped: set[str] = set()
    for top in tops:
        if is_folder(top):
            found.update(_walk(top.rstrip("/") or "/", filesystem, skipped))
        elif _is_data(top, filesystem, skipped, matched=True):
            found.add((top, False))
    if skipped:
        warnings.warn(
            f"Left out {listing(sorted(skipped))}, as names that begin with '.' or '_' mark "
            "hidden or unfinished files. To use one, give its own path.",
            CommonCurveWarning,
            stacklevel=2,
        )
    if all(empty for _, empty in found):
        raise CommonCurveError(f"There are no data files in {location}.")
    return sorted(found)


def _walk(top: str, filesystem: Any, skipped: set[str]) -> Iterator[tuple[str, bool]]:
    """`pyarrow.dataset` would not report what it leaves out, nor a site's empty folder."""

    def fail(error: OSError) -> None:
        raise error

    if filesystem is None:
        folders = os.walk(top, onerror=fail, followlinks=True)
    else:
        folders = filesystem.walk(top, on_error="raise")
    for folder, below, names in folders:
        if {"_delta_log", ".hoodie"}.intersection(below):
            raise CommonCurveError(
                f"{folder} is a versioned table, whose files include deleted rows. Pass the list "
                "of its current files."
            )
        for name in list(below):
            path = f"{folder}/{name}"
            if name.startswith((".", "_")) and "=" not in name:
                below.remove(name)
                if name not in (".git", ".ipynb_checkpoints", "__MACOSX", "__pycache__"):
                    skipped.add(path)
            elif filesystem is None and _leads_back(path):
                below.remove(name)
        paths = (f"{folder.rstrip('/')}/{name}" for name in names)
        files = [path for path in paths if _is_data(path, filesystem, skipped)]
        yield from ((path, False) for path in files)
        if not (files or below) and "=" in folder.rpartition("/")[2]:
            yield folder, True


def _leads_back(path: str) -> bool:
    """Whether a folder is a link to one on the way to it."""
    return os.path.islink(path) and any(map(Path(path).samefile, Path(path).parents))


def _is_data(path: str, filesystem: Any, skipped: set[str], matched: bool = False) -> bool:
    """Whether to read a file that a folder holds, or that a glob has `matched`."""
    name = os.path.basename(path)
    known = suffixes(name)[0] in FORMATS
    if not name or NOT_DATA.fullmatch(name) or (name.startswith((".", "_")) and not known):
        return False
    if name.startswith((".", "_")) and not matched:
        skipped.add(path)
        return False
    if known or matched:
        return True
    file = File.found(path, path, filesystem)
    if filesystem is not None and not (file.size or suffixes(name)[0]):
        return False  # An object store's mark for a folder.
    if _is_parquet(file):
        return True
    raise CommonCurveError(
        f"Cannot tell whether {path} holds data. Move it, or pick files with a glob such as "
        f"'{os.path.dirname(path)}/*.csv'."
    )
