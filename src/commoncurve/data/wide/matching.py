"""Find each row of the data among sparse columns that are held apart, by id or by position."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from commoncurve.data.columns.codings import by_loose_spelling, loosely
from commoncurve.data.part import Link, Match, Part
from commoncurve.data.schema import Schema
from commoncurve.data.sources import Source
from commoncurve.data.wide.alleles import aligned
from commoncurve.data.wide.apart import value_columns
from commoncurve.data.wide.ids import (
    Texts,
    data_ids,
    knows_by_plink_ids,
    read_labels,
    row_count,
    shown,
    sparse_ids,
)
from commoncurve.data.wide.positions import by_position, check_order, shared_ids
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.linalg.arrays import Bools, Ints

UNMATCHED = "no match in sparse="


@dataclass(frozen=True)
class Matched:
    """The data's parts with their links, and the schema less any column that proved to be an id.

    `alleles` holds what is counted for each SNP of PLINK's, and `spare` counts the rows of sparse
    columns that no row of the data asked for.
    """

    source: Source
    schema: Schema
    alleles: dict[str, str]
    spare: int


def match_rows(source: Source, schema: Schema, alleles: Mapping[str, str] | None = None) -> Matched:
    """Link the parts of a source to its sparse columns. PLINK's will count these `alleles`."""
    if (apart := source.apart) is None:
        return Matched(source, schema, {}, 0)
    counted = {name: (pair, "the fit") for name, pair in (alleles or {}).items() if pair}
    sites = Counter(site for site, _ in {(part.site, part.name) for part in apart.parts})
    whole_sites = schema.formula is not None and None not in sites and max(sites.values()) == 1
    tables = [aligned(part, schema.sparse, counted, whole_sites) for part in apart.parts]
    plink = any(knows_by_plink_ids(table, apart.ids) for table in tables)
    each = [data_ids(part, apart.ids, plink) for part in source.parts] if apart.ids else []
    counts = list(map(len, each)) if apart.ids else list(map(row_count, source.parts))
    ids, bounds = np.concatenate([np.zeros(0, object), *each]), np.cumsum([0, *counts])
    links: list[Link] = []
    spare, keys = 0, set[str]()
    for subject, rows, own in _groups(source, schema, tables, counts):
        if apart.ids:
            # In a fit, rows of one person are correlated. A prediction has no response.
            if schema.formula is not None and schema.cluster is None:
                _refuse_repeats(ids[rows], subject)
            found, unused = _by_id(ids[rows], own, apart.ids, subject)
            spare += unused
            if schema.formula is not None:
                keys.update(name for table in own for name in shared_ids(source, table, schema))
        else:
            found = by_position(len(rows), own, subject)
            keys.update(check_order(source, rows, found))
        links += [replace(link, rows=rows[link.rows]) for link in found]

    unmatched = np.ones(bounds[-1], bool)
    for link in links:
        unmatched[link.rows] = False
    causes = {f"missing {' or '.join(apart.ids)}": ids == ""} if apart.ids else {}
    causes[UNMATCHED] = unmatched
    parts = [
        replace(part, match=_cut(links, causes, start, stop))
        for part, (start, stop) in zip(source.parts, pairwise(bounds.tolist()), strict=True)
    ]
    schema = replace(schema, sparse=tuple(name for name in schema.sparse if name not in keys))
    pairs = {name: pair for name, (pair, _) in counted.items()}
    return Matched(replace(source, parts=parts), schema, pairs, spare)


def _groups(
    source: Source, schema: Schema, tables: list[Part], counts: list[int]
) -> Iterator[tuple[str, Ints, list[Part]]]:
    """Yield what to call some rows of the data, their positions, and the tables that serve them."""
    if tables[0].site is None:
        yield "the data", np.arange(sum(counts)), tables
        return
    by_site: dict[str, list[Part]] = {}
    for table in tables:
        by_site.setdefault(table.site or "", []).append(table)
    if schema.site is not None:
        name = schema.site
        labels = [read_labels(p, name, schema.rule_for(name, p.table)) for p in source.parts]
    elif source.named_sites or len(by_site) == 1:
        names = (part.site or next(iter(by_site)) for part in source.parts)
        labels = [np.full(count, name, object) for name, count in zip(names, counts, strict=True)]
    else:
        raise CommonCurveError("sparse= is a mapping of sites, so name the data's with site=.")
    sites = pd.Series(np.concatenate(labels), dtype=object)
    for site, rows in sites.groupby(sites).indices.items():
        if site in by_site:
            yield f"the data of site {site!r}", rows, by_site[site]
        elif site:
            hint = nearest(site, by_site) or f" It has {listing(by_site)}."
            raise CommonCurveError(f"sparse= has nothing for the site {site!r}.{hint}")


def _refuse_repeats(ids: Texts, subject: str) -> None:
    if (repeated := pd.Index(ids, object).duplicated() & (ids != "")).any():
        raise CommonCurveError(
            f"More than one row of {subject} has the id {shown(ids[repeated][0])}. If they are "
            "one person's, pass that column as cluster= too. If ids are distinct only within a "
            "family or a site, name both columns in id=."
        )


def _by_id(
    ids: Texts, tables: list[Part], names: tuple[str, ...], subject: str
) -> tuple[list[Link], int]:
    """Return a link to each table, and the number of ids that only the tables have."""
    links, known = [], set[str]()
    wanted = set(ids) - {""}
    for table in tables:
        own = sparse_ids(table, names)
        first = ~pd.Index(own, object).duplicated()
        if repeated := wanted.intersection(own[~first]):
            advice = " If ids are distinct only within a family, name both columns in id=."
            raise CommonCurveError(
                f"More than one row of {table.name} has the id {shown(min(repeated))}."
                + advice * (len(names) == 1)
            )
        places = np.flatnonzero(first & (own != ""))
        found = pd.Index(own[places], object).get_indexer(pd.Index(ids, object))
        links.append(Link(table, np.flatnonzero(found >= 0), places[found[found >= 0]]))
        known.update(own[places])
    _refuse_overlap(links, ids, names)
    spare = by_loose_spelling(known - wanted)
    for text in sorted(wanted - known):
        if loosely(text) in spare:
            raise CommonCurveError(
                f"The id {shown(text)} of {subject} is not in {tables[0].name}, which has "
                f"{shown(spare[loosely(text)])}. Write ids the same way in both. Reading them as "
                "text keeps their leading zeros."
            )
    if len(ids) and wanted.isdisjoint(known):
        ours, theirs = (", ".join(map(shown, sorted(x)[:3])) or "none" for x in (wanted, known))
        raise CommonCurveError(
            f"No id of {subject} is in {tables[0].name}. The one has {ours}, and the other "
            f"{theirs}."
        )
    return links, len(known - wanted)


def _refuse_overlap(links: list[Link], ids: Texts, names: tuple[str, ...]) -> None:
    """Tables may share people or share columns, but each value must come from one."""
    counts = np.bincount(np.concatenate([link.rows for link in links]), minlength=len(ids))
    sharing = [link for link in links if (counts[link.rows] > 1).any()]
    for one, other in combinations(sharing, 2):
        rows = np.intersect1d(one.rows, other.rows, assume_unique=True)
        if len(rows) and (both := other.table.stored(value_columns(one.table, names))):
            raise CommonCurveError(
                f"Both {one.table.name} and {other.table.name} have a row with the id "
                f"{shown(ids[rows[0]])} and the column {both[0]!r}."
            )


def _cut(links: list[Link], causes: dict[str, Bools], start: int, stop: int) -> Match:
    """The match of the rows from `start` to `stop`, which are one part's."""
    own = []
    for link in links:
        some = slice(*np.searchsorted(link.rows, [start, stop]))
        if some.stop > some.start:
            own.append(Link(link.table, link.rows[some] - start, link.found[some]))
    return Match(stop - start, own, {cause: rows[start:stop] for cause, rows in causes.items()})
