"""Make every .bed and .raw count the same allele of a SNP."""

from collections.abc import Iterable, MutableMapping
from dataclasses import replace

import numpy as np

from commoncurve.data.formats.plink import UNSEEN, UNSTATED
from commoncurve.data.part import Part
from commoncurve.errors import CommonCurveError

# A .raw's rs1_0 says that everyone has two copies of one allele, but not of which.
NEITHER = f"0/{UNSTATED}"

# For each SNP, the counted allele and the other, as in "A/G", and where they were first seen.
Counted = MutableMapping[str, tuple[str, str]]


def aligned(part: Part, names: Iterable[str], counted: Counted, whole_site: bool) -> Part:
    """Return the part counting the alleles in `counted`, which gains the SNPs that it lacked.

    If it holds a `whole_site` of a fit, a column that is constant there may have any value.
    """
    if not part.alleles:
        return part
    names, swapped = part.stored(names), np.zeros(len(part.alleles), bool)
    for name, position in zip(names, part.positions(names), strict=True):
        if not (own := part.alleles[position]):
            continue
        agreed, witness = counted.setdefault(name, (own, part.name))
        if own == agreed:
            continue
        if NEITHER in (own, agreed) and not whole_site:
            raise CommonCurveError(
                f"SNP {name!r} does not vary in {part.name if own == NEITHER else witness}, whose "
                "header does not say which allele everyone has. Pass the .bed, or export it with "
                "plink --recode A include-alt."
            )
        if (found := _reconciled(agreed.split("/", 1), own.split("/", 1))) is None:
            raise CommonCurveError(
                f"SNP {name!r} has the alleles {agreed} in {witness}, but {own} in {part.name}. "
                "Put both on one strand, as with plink --flip, or exclude the SNP."
            )
        swapped[position], counted[name] = found[0], (found[1], witness)
    return replace(part, swapped=swapped)


def _reconciled(agreed: list[str], own: list[str]) -> tuple[bool, str] | None:
    """Whether `own` is `agreed` reversed, and the pair that both make. None if they conflict."""
    for swapped in (False, True):
        pairs = zip(agreed, own[::-1] if swapped else own, strict=True)
        first, second = ({*pair}.difference(UNSEEN) for pair in pairs)
        if len(first) <= 1 and len(second) <= 1 and first.isdisjoint(second):
            return swapped, "/".join(min(seen, default="0") for seen in (first, second))
    return None
