"""One name for a SNP, however each of PLINK's files writes it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from commoncurve.data.formats.plink import FAM, UNSEEN, UNSTATED, is_plink_text, refuse_repeats
from commoncurve.data.part import Header, Part
from commoncurve.errors import CommonCurveError

# A .raw adds the counted allele, and with include-alt the other: rs1_G, or rs1_G(/A).
COUNTED = re.compile(r"(.+)_([^_\d(][^_(]*|[0-4])(?:\(/(.+)\))?")
PLACED = re.compile(r"(?:chr)?(\w+):(\d+)(?::(.+):(.+))?", re.IGNORECASE)
# PLINK 1.9 numbers the chromosomes that plink2 names.
CHROMOSOMES = {"23": "X", "24": "Y", "25": "XY", "26": "MT", "M": "MT"}


def without_alleles(part: Part, kept: Collection[str]) -> Part:
    """Move the alleles of a .raw from its names to `alleles`, but for the names `kept`."""
    names, alleles = list(part.reader.header.names), [""] * len(part.reader.header.names)
    found = list(map(COUNTED.fullmatch, names[len(FAM) :])) if is_plink_text(part) else []
    if not (found and all(found)):
        return part
    for place, match in enumerate(filter(None, found), len(FAM)):
        if match[0] not in kept and match[2] != "HET":  # Heterozygotes have both alleles.
            names[place], alleles[place] = match[1], f"{match[2]}/{match[3] or UNSTATED}".upper()
    if "." in names:
        raise CommonCurveError(
            f"Some SNPs of {part.name} have no name, so nothing says which they are. Pass the "
            ".bed, or export them with plink2 --set-missing-var-ids '@:#:$1:$2'."
        )
    refuse_repeats(header := Header(names), part.name)
    return replace(_renamed(part, header), alleles=alleles)


def named_alike(parts: list[Part], earlier: Collection[str]) -> list[Part]:
    """Give a SNP that is named by its place the name that it has `earlier`, or in another file."""
    if len(parts) + bool(earlier) < 2:
        return parts
    known: dict[tuple[str, str], dict[tuple[str, ...], str]] = {}
    for names in (earlier, *(part.reader.header.names for part in parts if part.alleles)):
        for name, place, alleles in _placed(names):
            known.setdefault(place, {}).setdefault(alleles, name)

    def alike(part: Part) -> Part:
        header, new = part.reader.header, {}
        for name, place, alleles in _placed(header.names):
            fuller = [pair for pair in known[place] if {*alleles} < {*pair}] if alleles else []
            other = known[place][fuller[0] if len(fuller) == 1 else alleles]
            if other not in header.position and name not in taken:
                new[name] = other
        return _renamed(part, Header(new.get(x, x) for x in header.names)) if new else part

    taken = set(earlier)
    return [alike(part) if part.alleles and known else part for part in parts]


def _placed(names: Collection[str]) -> Iterator[tuple[str, tuple[str, str], tuple[str, ...]]]:
    """Each name such as 1:752566:A:G, with its chromosome and position, and its known alleles."""
    for match in filter(None, (PLACED.fullmatch(name) for name in names if ":" in name)):
        chromosome, position, *alleles = (text.upper() for text in match.groups(""))
        seen = tuple(allele for allele in alleles if allele and allele not in UNSEEN)
        yield match[0], (CHROMOSOMES.get(chromosome, chromosome), position), seen


def _renamed(part: Part, header: Header) -> Part:
    return replace(part, reader=replace(part.reader, header=header))  # type: ignore[type-var]
