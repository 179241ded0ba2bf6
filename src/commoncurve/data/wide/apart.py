"""Sparse columns that are held apart from the data: what `sparse=` is, as parts."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from commoncurve.data.columns.codings import names_ids
from commoncurve.data.formats.frames import frame_parts
from commoncurve.data.formats.matrices import MatrixReader, is_matrix, matrix_part, npy_part
from commoncurve.data.formats.plink import FAM, bed_part, has_plink_ids, is_plink_text
from commoncurve.data.locations.files import File, suffixes
from commoncurve.data.locations.paths import FORMATS, file_parts, find
from commoncurve.data.part import Part
from commoncurve.data.read_options import ReadOptions
from commoncurve.data.sources import Apart, Source, column_names, named_sites
from commoncurve.data.wide.variants import named_alike, without_alleles
from commoncurve.errors import CommonCurveError

OTHER_GENOTYPES = (".pgen", ".bgen", ".vcf", ".bcf", ".ped")
BESIDE_BED = (".bim", ".fam")
SUFFIXES = {*FORMATS, *OTHER_GENOTYPES, *BESIDE_BED, ".bed", ".raw", ".eigenvec", ".npy"}
# What pandas calls a nameless index in Parquet and Arrow, and after a round trip through CSV.
SAVED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: \d+(\.\d+)?")


def is_apart(sparse: Any, read: ReadOptions) -> bool:
    """Whether `sparse=` holds values or names files, and does not name columns of the data."""
    if isinstance(sparse, str):
        return _is_path(sparse, read)
    if isinstance(sparse, list | tuple):
        return any(is_apart(item, read) for item in sparse)
    is_table = hasattr(type(sparse), "columns") or hasattr(type(sparse), "scanner")
    is_stream = hasattr(type(sparse), "read_next_batch")
    return is_table or is_stream or is_matrix(sparse) or isinstance(sparse, Mapping | os.PathLike)


def _is_path(text: str, read: ReadOptions) -> bool:
    """Text is a path if it has the look of one, and something is there."""
    if "://" in text:
        return True
    path = os.path.expanduser(text)
    if "/" not in text and os.sep not in text and _suffix(text) not in SUFFIXES:
        return False
    return read.filesystem is not None or os.path.exists(path) or any(glob.iglob(path))


def _suffix(text: str) -> str:
    return suffixes(text)[0] if text.strip("./") else ""


def with_apart(
    source: Source, sparse: Any, ids: tuple[str, ...], known: Collection[str] = ()
) -> Source:
    """Open the tables of `sparse=`, whose rows the columns `ids` will match to the source's.

    A SNP keeps the name by which it is `known` to the formula or to the fit.
    """
    if any(part.delayed is not None for part in source.parts):
        raise CommonCurveError(
            "A Dask DataFrame need not give its rows in the same order twice, so sparse columns "
            "cannot be matched to it. Pass data.compute(), or its files."
        )
    if isinstance(sparse, Mapping):
        parts = [
            replace(part, site=site)
            for site, value in named_sites(sparse, "sparse=").items()
            for part in _parts(value, f"sparse= of site {site!r}", source.read)
        ]
    else:
        parts = list(_parts(sparse, "sparse=", source.read))
    kept = frozenset(known)
    parts = named_alike([without_alleles(part, kept) for part in parts], known)
    matrices = [part for part in parts if isinstance(part.reader, MatrixReader)]
    if matrices and ids:
        raise CommonCurveError(
            f"id= cannot find rows in {matrices[0].name}, a matrix. Leave out id= to match rows "
            "by position, or pass a table with that column."
        )
    for part in parts if matrices else ():
        if part.reader.header.names != matrices[0].reader.header.names:
            raise CommonCurveError(
                f"A matrix has no names by which to match its columns, and {matrices[0].name} "
                f"and {part.name} differ in theirs. Pass tables, or matrices of one width."
            )
    distinct = {part.reader.header.names: part for part in parts}.values()
    held = {name for part in distinct for name in value_columns(part, ids)}
    columns = [name for name in column_names(parts) if name in held]
    return replace(source, apart=Apart(parts, tuple(columns if matrices else sorted(columns)), ids))


def value_columns(part: Part, ids: tuple[str, ...]) -> list[str]:
    """The columns of a table, less those that say who a row is."""
    fields = FAM if is_plink_text(part) else ("PAT", "MAT") if has_plink_ids(part) else ()
    left_out = {*map(part.reader.header.find, ids), *fields}
    names = (name for name in part.reader.header.position if name not in left_out)
    return [name for name in names if not (SAVED_INDEX.fullmatch(name) or names_ids(name))]


def _parts(value: Any, name: str, read: ReadOptions) -> Iterator[Part]:
    if isinstance(value, list | tuple):
        if not value:
            raise CommonCurveError(f"There is nothing to read: {name} is an empty list.")
        for i, item in enumerate(value):
            yield from _parts(item, f"item {i} of {name}", read)
    elif isinstance(value, str | os.PathLike):
        for file in find(os.fspath(value), read):
            if isinstance(file, File):
                yield from (replace(part, folders={}) for part in _file_parts(file, read))
    elif is_matrix(value):
        yield matrix_part(value, name)
    elif isinstance(value, Mapping) or not is_apart(value, read):
        raise CommonCurveError(
            f"Expected a matrix, a table or a path, but {name} is of type {type(value).__name__}."
        )
    elif hasattr(type(value), "to_delayed"):
        raise CommonCurveError(f"{name} is a Dask DataFrame. Pass its files, or compute it first.")
    else:
        yield from frame_parts(value, name, read.style)


def _file_parts(file: File, read: ReadOptions) -> list[Part]:
    suffix = suffixes(file.path)[0]
    if suffix in OTHER_GENOTYPES:
        raise CommonCurveError(f"Cannot read {file.name}. Convert it with plink2 --make-bed.")
    if suffix in BESIDE_BED:
        raise CommonCurveError(f"{file.name} holds no genotypes. Give only the .bed beside it.")
    if suffix == ".npy":
        return [npy_part(file)]
    return [bed_part(file)] if suffix == ".bed" else file_parts(file, read)
