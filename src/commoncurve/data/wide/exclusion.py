"""The sparse columns that `exclude=` leaves out: names, patterns, and windows of a .bim."""

import re
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import pandas as pd

from commoncurve.data.formats.plink import BedReader, read_places
from commoncurve.data.part import Header, Part
from commoncurve.data.wide.variants import CHROMOSOMES
from commoncurve.errors import CommonCurveError, listing, nearest

UNITS = {"": 1, "bp": 1, "kb": 1_000, "mb": 1_000_000}
_LENGTH = r"\s*(\d[\d,_]*(?:\.\d+)?)\s*([a-z]*)\s*"
BETWEEN = re.compile(rf"(\w+):{_LENGTH}[-\N{{EN DASH}}]{_LENGTH}", re.IGNORECASE)
AROUND = re.compile(rf"(.+?)\s*(?:±|\+-|\+/-){_LENGTH}", re.IGNORECASE)


def without_excluded(
    sparse: tuple[str, ...], exclude: Sequence[str], columns: Sequence[str], tables: list[Part]
) -> tuple[str, ...]:
    """The `sparse` columns that no entry of `exclude` covers.

    Each entry must cover some of the `columns` of the `tables` that hold them, so that a misspelt
    one cannot pass unseen. It is a window only if it matches no column.
    """
    header, places, left_out = Header(columns), cache(lambda: _places(tables)), set[str]()
    for entry in exclude:
        left_out.update(header.matching(entry) or _in_window(entry, header, places))
    if kept := tuple(name for name in sparse if name not in left_out):
        return kept
    raise CommonCurveError(f"exclude= leaves none of the {len(sparse):,} sparse column(s).")


def _places(tables: list[Part]) -> pd.DataFrame | None:
    """The name, chromosome and position of each SNP of every .bed, or None if there is no .bed."""
    found = [
        read_places(reader.file).assign(name=reader.header.names)
        for reader in (table.reader for table in tables)
        if isinstance(reader, BedReader)
    ]
    if not found:
        return None
    snps = pd.concat(found, ignore_index=True).query("name != ''")
    spelt = {name: _chromosome(name) for name in snps["chromosome"].unique()}
    return snps.assign(chromosome=snps["chromosome"].map(spelt))


def _chromosome(text: str) -> str:
    bare = text.upper().removeprefix("CHR")
    return CHROMOSOMES.get(bare, bare)


def _in_window(entry: str, header: Header, places: Callable[[], pd.DataFrame | None]) -> list[str]:
    """The SNPs in a window such as 4:84-87Mb or rs123+-500kb, with both of its ends."""
    subject = f"exclude={entry!r}"
    between, around = BETWEEN.fullmatch(entry.strip()), AROUND.fullmatch(entry.strip())
    if not (between or around):
        hint = nearest(entry, header.position)
        if re.search(r"[:±+]", entry):
            hint += " A window is written as '4:84-87Mb' or 'rs123+-500kb'."
        raise CommonCurveError(f"{subject} matches no column.{hint}")
    if (snps := places()) is None:
        raise CommonCurveError(
            f"{subject} is a window, but only the .bim of a PLINK .bed gives positions, and "
            "sparse= has none. Name the columns instead."
        )
    inside = np.zeros(len(snps), bool)
    if around:
        reach = _base_pairs(around[2], around[3], subject)
        for chromosome, position in _variant(around[1], header, snps, subject):
            inside |= _covered(snps, chromosome, position - reach, position + reach, subject)
    elif between:
        low = _base_pairs(between[2], between[3] or between[5], subject)
        high = _base_pairs(between[4], between[5], subject)
        inside = _covered(snps, _chromosome(between[1]), low, high, subject)
    return list(snps["name"][inside])


def _base_pairs(number: str, unit: str, subject: str) -> int:
    if unit.lower() not in UNITS:
        raise CommonCurveError(f"{subject} has the unit {unit!r}. Positions are in bp, kb or Mb.")
    return round(float(re.sub("[,_]", "", number)) * UNITS[unit.lower()])


def _variant(name: str, header: Header, snps: pd.DataFrame, subject: str) -> set[tuple[str, float]]:
    """Where a named SNP lies, in each file that has it."""
    found = snps[snps["name"] == header.find(name)]
    if found.empty:
        hint = nearest(name, snps["name"].tolist())
        raise CommonCurveError(f"{subject} is a window around {name!r}, which no .bim has.{hint}")
    placed = found[(found["chromosome"] != "0") & (found["position"] > 0)]
    if placed.empty:  # PLINK writes 0 for a chromosome or a position that is not known.
        raise CommonCurveError(f"{subject} is a window around {name!r}, whose place is unknown.")
    return set(zip(placed["chromosome"], placed["position"], strict=True))


def _covered(
    snps: pd.DataFrame, chromosome: str, low: float, high: float, subject: str
) -> np.ndarray:
    """Mark the SNPs from `low` to `high`. A window with none is likely in the wrong unit."""
    if low > high:
        raise CommonCurveError(f"{subject} ends at {high:,.0f}, before its start at {low:,.0f}.")
    on = snps["chromosome"] == chromosome
    if not on.any():
        raise CommonCurveError(
            f"{subject} is on chromosome {chromosome}, but the SNPs are on "
            f"{listing(snps['chromosome'].unique().tolist())}."
        )
    inside = on & snps["position"].between(low, high)
    if not inside.any():
        positions = snps["position"][on]
        raise CommonCurveError(
            f"{subject} holds no SNP from {low:,.0f} to {high:,.0f}. Those of chromosome "
            f"{chromosome} lie from {positions.min():,.0f} to {positions.max():,.0f}."
        )
    return inside.to_numpy()
