"""PLINK's binary genotypes: a .bed file, with its people in a .fam and its SNPs in a .bim."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from commoncurve.data.locations.files import File, reporting, suffixes
from commoncurve.data.part import Batch, Header, Part, Reader, Tile
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Ints

# A .bed begins with these bytes, of which the last says that it is stored SNP by SNP.
MAGIC = b"\x6c\x1b\x01"
# How bed-reader gives a missing call as int8.
NO_CALL = -127
FAM = ("FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE")
BIM = ("chromosome", "name", "centimorgans", "position", "A1", "A2")
# PLINK writes these for an allele that nobody in the file carries. A .raw may not state the other.
UNSTATED = "?"
UNSEEN = ("0", ".", UNSTATED)


@dataclass(eq=False)
class BedReader(Reader):
    """Gives each SNP's count of allele A1, as int8 or NO_CALL.

    `people` has the columns FID and IID. `rows` are the people to read, in that order.
    """

    file: File
    header: Header
    people: pd.DataFrame
    rows: Ints

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        raise CommonCurveError(f"{self.file.name} holds only genotypes. Pass it as sparse=.")

    def tiles(self, positions: Sequence[int], band: int) -> Iterator[Tile]:
        from bed_reader import open_bed

        self.file.check()
        shape = len(self.people), len(self.header.names)
        bed = open_bed(Path(self.file.path), *shape, num_threads=1)
        for first in range(0, len(positions), band):
            some = np.array(positions[first : first + band])
            try:
                calls = bed.read((self.rows, some), dtype="int8", order="F").T
            finally:
                self.file.check()
            yield 0, first, calls


def bed_part(file: File) -> Part:
    """Read the lists of people and SNPs, and check that they describe the file."""
    if find_spec("bed_reader") is None:
        raise CommonCurveError(
            f"Reading {file.name} needs the plink extra: pip install 'commoncurve[plink]'."
        )
    if file.filesystem is not None or suffixes(file.path)[1]:
        raise CommonCurveError(
            f"Cannot read {file.name}: a .bed must be a local file, and not compressed."
        )
    with file.opened() as stream:
        if stream.read(len(MAGIC)) != MAGIC:
            raise CommonCurveError(
                f"{file.name} is not a PLINK .bed stored SNP by SNP. Write it with "
                "plink --make-bed."
            )
    people, snps = _beside(file, ".fam", FAM), _beside(file, ".bim", BIM)
    if file.size != (size := len(MAGIC) + -(-len(people) // 4) * len(snps)):
        raise CommonCurveError(
            f"{file.name} has {file.size:,} bytes, but the {len(people):,} people of its .fam and "
            f"the {len(snps):,} SNPs of its .bim take {size:,}. It is cut short, or they belong "
            "to another file."
        )
    refuse_repeats(header := Header(_names(snps)), file.name)
    alleles = (snps["A1"] + "/" + snps["A2"]).str.upper().tolist()
    reader = BedReader(file, header, people[["FID", "IID"]], np.arange(len(people)))
    return Part(file.name, file.size, reader, is_file=True, alleles=alleles)


def refuse_repeats(snps: Header, name: str) -> None:
    """Plain --rm-dup fails where the repeats differ, and passes over SNPs with no name."""
    if snps.repeated:
        raise CommonCurveError(
            f"More than one SNP of {name} is named {listing(sorted(snps.repeated))}. Name them "
            "apart in the .bim, or keep the first of each with plink2 --bfile OLD "
            "--set-missing-var-ids '@:#:$1:$2' --rm-dup force-first --make-bed --out NEW"
        )


def is_plink_text(part: Part) -> bool:
    """Whether a table is PLINK's export of counts, which begins with the fields of a .fam."""
    return part.reader.header.names[: len(FAM)] == FAM


def has_plink_ids(part: Part) -> bool:
    """Whether a table begins as PLINK's phenotypes, covariates and eigenvectors do."""
    names = part.reader.header.names
    return names[:1] in (("IID",), ("#IID",)) or names[:2] in (FAM[:2], ("#FID", "IID"))


def only_people(part: Part, rows: Ints) -> Part:
    """The part of a .bed that decodes these people alone, in this order."""
    assert isinstance(part.reader, BedReader)
    return replace(part, reader=replace(part.reader, rows=rows))


def read_places(bed: File) -> pd.DataFrame:
    """Each SNP's chromosome, as written, and its position, or NaN if that is no number."""
    snps = _beside(bed, ".bim", BIM)
    return snps[["chromosome"]].assign(position=pd.to_numeric(snps["position"], errors="coerce"))


def _beside(bed: File, suffix: str, fields: tuple[str, ...]) -> pd.DataFrame:
    """Read a list as text. bed-reader would refuse a .bim that is parted by spaces."""
    name = bed.name[: -len(".bed")] + suffix
    try:
        with reporting(name, None):
            table = pd.read_csv(
                Path(bed.path).with_suffix(suffix),
                sep=r"\s+",
                header=None,
                dtype=str,
                na_filter=False,
                quoting=csv.QUOTE_NONE,
            )
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise CommonCurveError(f"Cannot read {name}: {str(error).strip()}") from error
    if fields == BIM and table.shape[1] == len(BIM) - 1:  # PLINK lets the centimorgans be left out.
        table.insert(2, "centimorgans", "0")
    table = table.iloc[:, : len(fields)]  # Further phenotypes may follow.
    if table.shape[1] != len(fields) or (table.iloc[:, -1] == "").any():
        raise CommonCurveError(f"Each line of {name} must have the fields {', '.join(fields)}.")
    return table.set_axis(fields, axis=1)


def _names(snps: pd.DataFrame) -> list[str]:
    """A SNP with no name is known by its place and its alleles, in whichever order they come.

    A negative position tells PLINK to skip the SNP, so that one gets no name at all.
    """
    columns = (snps[field].tolist() for field in ("name", "chromosome", "position", "A1", "A2"))
    names = [
        ":".join([chromosome, position, *sorted(alleles)]) if name == "." else name
        for name, chromosome, position, *alleles in zip(*columns, strict=True)
    ]
    for skipped in np.flatnonzero(snps["position"].str.startswith("-")):
        names[skipped] = ""
    return names
