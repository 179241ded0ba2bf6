"""Whatever the user passes as `data`, as a list of parts."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from commoncurve.data.columns.values import label
from commoncurve.data.formats.frames import frame_parts
from commoncurve.data.locations.files import File
from commoncurve.data.locations.paths import file_parts, find, identity
from commoncurve.data.part import Header, Part
from commoncurve.data.read_options import ReadOptions
from commoncurve.errors import CommonCurveError

__all__ = ["Part", "ReadOptions", "Source", "open_source"]

SMALL_BYTES = 64 << 20


@dataclass(frozen=True)
class Apart:
    """Sparse `columns` in tables of their own, whose rows the columns `ids` name, if any do."""

    parts: list[Part]
    columns: tuple[str, ...]
    ids: tuple[str, ...]


@dataclass(frozen=True)
class Source:
    """`named_sites` says that a mapping names the sites; `small`, that the rows fit in memory."""

    parts: list[Part]
    columns: tuple[str, ...]
    named_sites: bool
    small: bool
    read: ReadOptions
    apart: Apart | None = None

    def find(self, name: str) -> str | None:
        """Return the column that a name stands for."""
        return self._header.find(name)

    def matching(self, pattern: str) -> list[str]:
        """Return the columns for a name or a pattern."""
        return self._header.matching(pattern)

    @cached_property
    def _header(self) -> Header:
        return Header(self.columns)


def open_source(data: Any, read: ReadOptions = ReadOptions()) -> Source:  # noqa: B008
    """Find the parts and their columns. Of CSV and Parquet, only the headers are read."""
    seen: dict[object, tuple[str | None, str]] = {}
    if isinstance(data, Mapping):
        sites = named_sites(data, "data")
        parts = [
            replace(part, site=site)
            for site, value in sites.items()
            for part in _parts(value, f"the data of site {site!r}", site, read, seen)
        ]
    else:
        parts = list(_parts(data, "the data", None, read, seen))
    streamed = sum(part.size for part in parts if not part.reader.in_memory)
    small = streamed < SMALL_BYTES and all(part.delayed is None for part in parts)
    return Source(parts, column_names(parts), isinstance(data, Mapping), small, read)


def column_names(parts: list[Part]) -> tuple[str, ...]:
    """Name each column once, though files differ in letter case, unless one file has both."""
    headers = {part.reader.header.names: part.reader.header for part in parts}.values()
    names = [name for header in headers for name in header.position]
    apart = {key for header in headers for key, name in header.folded.items() if name is None}
    found: dict[str, str] = {}
    for name in names:
        found.setdefault(name if name.casefold() in apart else name.casefold(), name)
    return tuple(dict.fromkeys([*found.values(), *(key for part in parts for key in part.folders)]))


def named_sites(data: Mapping[Any, Any], subject: str) -> dict[str, Any]:
    """Key a mapping by the labels of its sites."""
    sites: dict[str, Any] = {}
    for key, value in data.items():
        name = "" if key is None else label(key)
        if not name:
            raise CommonCurveError(f"A site in the mapping has no name: its key is {key!r}.")
        if name in sites:
            raise CommonCurveError(f"The mapping names site {name!r} twice.")
        sites[name] = value
    if not sites:
        raise CommonCurveError(f"{subject} is a mapping with no sites.")
    return sites


def _parts(
    data: Any,
    name: str,
    site: str | None,
    read: ReadOptions,
    seen: dict[object, tuple[str | None, str]],
) -> Iterator[Part]:
    if isinstance(data, list | tuple):
        if not data:
            raise CommonCurveError(f"There is nothing to read: {name} is an empty list.")
        for i, item in enumerate(data):
            yield from _parts(item, f"item {i} of {name}", site, read, seen)
    elif isinstance(data, str | os.PathLike | File):
        for found in [data] if isinstance(data, File) else find(os.fspath(data), read):
            if not isinstance(found, File):
                yield found
            elif (key := identity(found)) not in seen:
                seen[key] = site, found.name
                yield from file_parts(found, read)
            elif seen[key][0] != site:
                raise CommonCurveError(
                    f"Sites {seen[key][0]!r} and {site!r} are both given the file {seen[key][1]}."
                )
    else:
        yield from frame_parts(data, name, read.style)
