"""Make every .bed count the same allele of a SNP."""

from collections.abc import Iterable, MutableMapping
from dataclasses import replace

import numpy as np

from commoncurve.data.formats.plink import BedReader
from commoncurve.data.part import Part
from commoncurve.errors import CommonCurveError

# PLINK writes these for an allele that nobody in the file carries.
UNSEEN = ("0", ".")

# For each SNP, the counted allele and the other, as in "A/G", and where they were first seen.
Counted = MutableMapping[str, tuple[str, str]]


def aligned(part: Part, names: Iterable[str], counted: Counted) -> Part:
    """Return the part counting the alleles in `counted`, which gains the SNPs that it lacked."""
    if not isinstance(reader := part.reader, BedReader):
        return part
    names, swapped = part.stored(names), np.zeros(len(reader.alleles), bool)
    for name, position in zip(names, part.positions(names), strict=True):
        own = reader.alleles[position]
        agreed, witness = counted.setdefault(name, (own, part.name))
        if own == agreed:
            continue
        if (found := _reconciled(agreed.split("/", 1), own.split("/", 1))) is None:
            raise CommonCurveError(
                f"SNP {name!r} has the alleles {agreed} in {witness}, but {own} in {part.name}. "
                "Put both on one strand, as with plink --flip, or exclude the SNP."
            )
        swapped[position], counted[name] = found[0], (found[1], witness)
    return replace(part, reader=replace(reader, swapped=swapped))


def _reconciled(agreed: list[str], own: list[str]) -> tuple[bool, str] | None:
    """Whether `own` is `agreed` reversed, and the pair that both make. None if they conflict."""
    for swapped in (False, True):
        pairs = zip(agreed, own[::-1] if swapped else own, strict=True)
        first, second = ({*pair}.difference(UNSEEN) for pair in pairs)
        if len(first) <= 1 and len(second) <= 1 and first.isdisjoint(second):
            return swapped, "/".join(min(seen, default="0") for seen in (first, second))
    return None
