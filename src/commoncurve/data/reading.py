"""From a part to chunks of complete, checked rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from commoncurve.arrays import Bools, Floats, Ints
from commoncurve.data.chunk import ONLY_SITE, Chunk, Factor
from commoncurve.data.part import Part
from commoncurve.data.schema import Schema
from commoncurve.data.values import (
    DOUBTFUL,
    BadValueError,
    Column,
    Style,
    is_text,
    label,
    to_factor,
    to_numbers,
    used_only,
)
from commoncurve.formula.expression import evaluate
from commoncurve.formula.syntax import Variable
from commoncurve.likelihoods import LIKELIHOODS

# How far a smooth's variable may stray from its range, as a share of the range's width.
ROUNDING = 1e-6


def read_chunks(part: Part, schema: Schema) -> Iterator[Chunk]:
    """Yield the part's rows in order. A part with no rows yields one empty chunk.

    Arrays may be read-only views of the data. The site's labels are those of the rows read,
    whether kept or dropped.
    """
    start = 0
    for count, columns in part.batches(schema.narrow):
        yield _chunk(part, schema, columns, start, count)
        start += count
    if not start:
        nothing = Column(pa.nulls(0), Style())
        yield _chunk(part, schema, dict.fromkeys(schema.narrow, nothing), 0, 0)


def _chunk(
    part: Part, schema: Schema, columns: Mapping[str, Column], start: int, count: int
) -> Chunk:
    numbers, labels, gaps = _convert(part, schema, columns, start)
    site = _site(part, schema, labels, count)
    causes = [(f"missing {name}", gaps[name]) for name in schema.narrow if name in gaps]
    if schema.weights is not None:
        causes.append(("zero weight", numbers[schema.weights] == 0))
    kept, dropped = _drop(site, causes)
    if kept is None:
        rows: Ints = np.arange(start, start + count)
    else:
        rows = kept + start
        numbers = {name: values.take(kept) for name, values in numbers.items()}
        labels = {name: _take(factor, kept) for name, factor in labels.items()}
        site = _take(site, kept)

    checker = _Checker(part, rows)
    values, factors = {}, {}
    for variable in schema.variables:
        if schema.is_level(variable):
            factors[variable.label] = labels[variable.columns[0]]
        elif variable.label in schema.factors:
            computed = pa.array(checker.evaluated(variable, numbers))
            factors[variable.label] = to_factor(Column(computed, Style()))
        else:
            values[variable.label] = checker.evaluated(variable, numbers)
    weights = None if schema.weights is None else numbers[schema.weights]
    checker.check_domains(schema, values, weights)
    cluster = None if schema.cluster is None else labels[schema.cluster]
    return Chunk(site, values, factors, rows, weights, cluster, dropped)


def _convert(
    part: Part, schema: Schema, columns: Mapping[str, Column], start: int
) -> tuple[dict[str, Floats], dict[str, Factor], dict[str, Bools]]:
    """Return the numbers, the labels, and the gaps of each column that has any."""
    numbers, labels, gaps = {}, {}, {}
    try:
        for name in schema.number_columns:
            stored = to_numbers(columns[name])
            numbers[name] = np.ascontiguousarray(stored, np.float64)
            if stored.dtype.kind == "f" and not _all_finite(numbers[name]):
                if (infinite := np.isinf(stored)).any():
                    raise BadValueError(int(infinite.argmax()), "holds an infinite value")
                gaps[name] = np.isnan(stored)
        for name in schema.label_columns:
            factor = labels[name] = to_factor(columns[name], name in schema.coded)
            _refuse_doubtful(factor, columns[name].style, [columns[n] for n in numbers])
            if factor.codes.min(initial=0) < 0:
                gaps[name] = (factor.codes < 0) | gaps.get(name, False)
    except BadValueError as error:
        raise part.bad_value(name, start, error) from None
    return numbers, labels, gaps


def _all_finite(values: Floats) -> bool:
    """A finite sum of squares proves it, and is far quicker to get than a test of each value."""
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isfinite(np.dot(values, values)) or np.isfinite(values).all())


def _refuse_doubtful(factor: Factor, style: Style, numbers: list[Column]) -> None:
    """NA is a label, but in a file that also writes it for missing numbers it could be either."""
    if style.literal:
        return
    for word in sorted(set(DOUBTFUL).intersection(factor.labels)):
        texts = (column.values for column in numbers if is_text(column.values.type))
        if word in style.gaps_seen or any(pc.equal(text, word).true_count for text in texts):
            raise BadValueError(
                int((factor.codes == factor.labels.index(word)).argmax()),
                f"holds {word!r}, which may be a label or a missing value,",
                f"The file writes missing numbers that way. Pass missing=[{word!r}] to drop "
                "such rows, or missing=[''] to keep the label.",
            )


def _site(part: Part, schema: Schema, labels: Mapping[str, Factor], count: int) -> Factor:
    if schema.site is None:
        return Factor(np.zeros(count, np.int32), [part.site or ONLY_SITE])
    site = labels[schema.site]
    if not count and label(schema.site) in part.folders:
        named = to_factor(part.folder_column(schema.site, 1), schema.site in schema.coded)
        return Factor(site.codes, named.labels)
    return used_only(site) if site.declared else site


def _take(factor: Factor, index: Ints) -> Factor:
    return Factor(factor.codes.take(index), factor.labels, factor.declared)


def _drop(
    site: Factor, causes: list[tuple[str, Bools]]
) -> tuple[Ints | None, dict[tuple[str | None, str], int]]:
    """Count each incomplete row under its first cause. The kept rows are None if all are."""
    dropped: dict[tuple[str | None, str], int] = {}
    if not causes:
        return None, dropped
    keep = np.ones(len(site.codes), bool)
    for cause, mask in causes:
        index = np.flatnonzero(mask & keep)
        keep[index] = False
        codes, counts = np.unique(site.codes[index], return_counts=True)
        for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
            dropped[site.labels[code] if code >= 0 else None, cause] = count
    return np.flatnonzero(keep) if dropped else None, dropped


@dataclass(frozen=True)
class _Checker:
    """Checks the values of the kept `rows` of a part."""

    part: Part
    rows: Ints

    def evaluated(self, variable: Variable, numbers: Mapping[str, Floats]) -> Floats:
        if isinstance(variable.expression, str):
            return numbers[variable.expression]
        values = np.broadcast_to(evaluate(variable.expression, numbers), len(self.rows))
        finite = np.isfinite(values)
        if not finite.all():
            at = finite.argmin()
            inputs = " and ".join(f"{n!r} is {numbers[n][at]:g}" for n in variable.columns)
            problem = "infinite" if np.isinf(values[at]) else "undefined"
            raise self.part.fault(
                variable.label, int(self.rows[at]), f"is {problem}, as column {inputs},"
            )
        return np.ascontiguousarray(values, np.float64)

    def check_domains(
        self, schema: Schema, values: Mapping[str, Floats], weights: Floats | None
    ) -> None:
        if weights is not None:
            self._refuse(schema.weights, weights, weights < 0, "Weights cannot be negative.")
        if (y := values.get(schema.response or "")) is not None:
            likelihood = LIKELIHOODS[schema.family]
            self._refuse(schema.response, y, likelihood.impossible(y), likelihood.domain)
        for name, low, high in schema.ranges:
            w, slack = values[name], ROUNDING * (high - low)
            advice = f"That is outside the smooth's range=({low:.10g}, {high:.10g})."
            self._refuse(name, w, (w < low - slack) | (w > high + slack), advice)

    def _refuse(self, name: str | None, values: Floats, bad: Bools, advice: str) -> None:
        if bad.any():
            at = bad.argmax()
            problem = f"is {values[at]:.10g}"
            raise self.part.fault(f"Column {name!r}", int(self.rows[at]), problem, advice)
