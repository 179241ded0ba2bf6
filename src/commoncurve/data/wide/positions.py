"""Match rows by position, unless the tables themselves show that their orders differ."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from commoncurve.data.formats.frames import PandasReader
from commoncurve.data.part import Link, Part
from commoncurve.data.schema import Schema
from commoncurve.data.sources import Source
from commoncurve.data.wide.apart import value_columns
from commoncurve.data.wide.ids import (
    Texts,
    data_ids,
    knows_by_plink_ids,
    row_count,
    shown,
    sparse_ids,
)
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Ints

# So many columns are tried as ids. They are among a table's first, or say so in their name.
CANDIDATES = 5
FRACTION = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?|[-+]?\d+e[-+]?\d+", re.IGNORECASE)


def by_position(count: int, tables: list[Part], subject: str) -> list[Link]:
    """Tables that share a column lie one below another, and other tables side by side."""
    stacks: list[tuple[set[str], list[Part]]] = []
    for table in (table for table in tables if table.reader.header.names):
        names = {name.casefold() for name in value_columns(table, ())}
        sharing = [stack for stack in stacks if not names.isdisjoint(stack[0])]
        if len(sharing) > 1:
            raise CommonCurveError(
                f"Cannot tell which rows {table.name} holds, since it shares columns with both "
                f"{sharing[0][1][0].name} and {sharing[1][1][0].name}. Pass id=."
            )
        if sharing:
            sharing[0][0].update(names)
            sharing[0][1].append(table)
        else:
            stacks.append((names, [table]))
    links = []
    for _, stack in stacks:
        start = 0
        for table in stack:
            found = np.arange(row_count(table))
            links.append(Link(table, start + found, found))
            start += len(found)
        if start != count:
            more = "" if stack[-1].name == stack[0].name else f" to {stack[-1].name}"
            raise CommonCurveError(
                f"There are {count:,} rows in {subject}, but {start:,} in {stack[0].name}{more}. "
                "Rows, even those of empty cells, are matched by position, unless id= names a "
                "column that both have."
            )
    return links


def check_order(source: Source, rows: Ints, links: list[Link]) -> set[str]:
    """Stop if ids contradict the positions of these `rows`. Return the columns that hold ids."""
    keys: set[str] = set()
    ours: dict[str, Texts] = {}
    people = np.full(len(rows), "", object)
    for link in links:
        table = link.table
        _check_index(source, rows, link)
        plink = knows_by_plink_ids(table, ["IID"])
        if plink:
            theirs, earlier = sparse_ids(table, ["IID"]), people[link.rows]
            if ((earlier != "") & (earlier != theirs)).any():
                raise CommonCurveError(
                    f"{links[0].table.name} and {table.name} list different people, or list them "
                    "in different orders. Pass id=."
                )
            people[link.rows] = theirs
        for name in islice(_candidates(source, table, plink), CANDIDATES):
            if not plink and not _are_ids(theirs := data_ids(table, [name])):
                continue
            if name not in ours:
                ours[name] = np.concatenate([data_ids(p, [name]) for p in source.parts])[rows]
            own = ours[name][link.rows]
            if plink and not (_are_ids(own) and 2 * len({*own} & {*theirs}) > len(own)):
                continue
            if (differing := own != theirs).any():
                at = differing.argmax()
                raise CommonCurveError(
                    f"Rows are matched by position, but where the data's {name!r} is "
                    f"{shown(own[at])}, {table.name} has {shown(theirs[at])}. Pass id={name!r}."
                )
            keys.add(name)
    return keys


def shared_ids(source: Source, table: Part, schema: Schema) -> list[str]:
    """The sparse columns that the data have too and that hold ids, though `id=` names others."""
    shared = () if table.alleles else _candidates(source, table, False)
    names = islice((name for name in shared if name in schema.sparse), CANDIDATES)
    return [name for name in names if _are_ids(data_ids(table, [name]))]


def _candidates(source: Source, table: Part, plink: bool) -> Iterator[str]:
    """The columns of the data that may identify the rows of a table."""
    if plink:
        named = [name for name in source.columns if name.casefold().endswith("id")]
        names = [*dict.fromkeys([*named, *source.columns[:2]])]
    else:
        names = [name for name in table.reader.header.position if source.find(name)]
        if len(names) == len(table.reader.header.position):
            return  # The table is a copy of some of the data's columns.
    parts = [part for part in source.parts if part.reader.header.names]
    yield from (name for name in names if all(part.stored([name]) for part in parts))


def _are_ids(texts: Texts) -> bool:
    """Whether a column differs in every row, and is no measurement."""
    distinct = len(texts) > 2 and len(set(texts)) == len(texts)
    return distinct and not any(map(FRACTION.fullmatch, texts))


def _check_index(source: Source, rows: Ints, link: Link) -> None:
    """pandas would align two frames by their indexes, so one shuffled is a sign of a mistake."""
    if not isinstance(link.table.reader, PandasReader):
        return
    readers = [part.reader for part in source.parts]
    indexes = [reader.frame.index for reader in readers if isinstance(reader, PandasReader)]
    if len(indexes) < len(readers):
        return
    ours = pd.Index(np.concatenate([index.to_numpy() for index in indexes])[rows[link.rows]])
    theirs = link.table.reader.frame.index.to_flat_index()
    if ours.is_unique and ours.isin(theirs).all() and not ours.equals(theirs):
        raise CommonCurveError(
            f"The data and {link.table.name} have the same index in different orders. Align "
            "them, pass id=, or call reset_index(drop=True) on both to match rows by position."
        )
