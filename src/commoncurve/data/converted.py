"""A batch of a table's columns as numbers and labels, and its share of each imputation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.part import Part
from commoncurve.data.schema import Schema
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.model.names import JOINT


@dataclass(frozen=True)
class Converted:
    """Columns by name, with the `gaps` of those that have any. `rows` are places in the part."""

    numbers: dict[str, Floats]
    labels: dict[str, Factor]
    gaps: dict[str, Bools]
    rows: Ints
    imputation: str = ""

    def take(self, index: "Ints | slice") -> "Converted":
        return replace(
            self,
            numbers={name: values[index] for name, values in self.numbers.items()},
            labels={name: factor.take(index) for name, factor in self.labels.items()},
            gaps={name: marks[index] for name, marks in self.gaps.items()},
            rows=self.rows[index],
        )


def by_imputation(part: Part, schema: Schema, batch: Converted) -> Iterator[Converted]:
    """The rows of each imputation in turn, the incomplete original among them."""
    if schema.imputation is None or not len(batch.rows):
        yield batch
        return
    number = batch.labels[schema.imputation]
    if (gaps := batch.gaps.get(schema.imputation)) is not None:
        row, advice = (
            int(batch.rows[gaps.argmax()]),
            "Every row needs the number of its imputation.",
        )
        raise part.fault(f"Column {schema.imputation!r}", row, "is empty", advice)
    order = np.argsort(number.codes, kind="stable")
    for at in np.split(order, np.flatnonzero(np.diff(number.codes[order])) + 1):
        run = slice(at[0], at[-1] + 1) if at[-1] - at[0] < len(at) else at
        yield replace(batch.take(run), imputation=number.labels[number.codes[at[0]]])


def as_own_sites(chunk: Chunk) -> Chunk:
    """Begin the names of its sites and clusters with its imputation's, so that they fit apart."""
    if not chunk.imputation:
        return chunk
    head = chunk.imputation + JOINT

    def own(factor: Factor) -> Factor:
        return Factor(factor.codes, [head + label for label in factor.labels])

    dropped: dict[tuple[str | None, str], int] = {
        (head + (site or ""), cause): n for (site, cause), n in chunk.dropped.items()
    }
    cluster = chunk.cluster and own(chunk.cluster)
    return replace(chunk, site=own(chunk.site), cluster=cluster, dropped=dropped)
