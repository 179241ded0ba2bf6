"""From a part to chunks of complete, checked rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from commoncurve.data.chunk import ONLY_SITE, OUTSIDE_SUBSET, Chunk, Factor
from commoncurve.data.columns.codings import TRUTHS, codings_clash
from commoncurve.data.columns.factors import BITS, to_factor, used_only
from commoncurve.data.columns.numbers import AS_FACTOR, WordsError, to_numbers
from commoncurve.data.columns.suspects import refuse_plink_gaps, refuse_plink_level, refuse_total
from commoncurve.data.columns.times import to_days
from commoncurve.data.columns.values import (
    DOUBTFUL,
    NUMBER,
    BadValueError,
    Column,
    Rule,
    Style,
    is_text,
    keeps_words,
    label,
    plain,
)
from commoncurve.data.converted import Converted, as_own_sites, by_imputation
from commoncurve.data.formats.layout import WORDING
from commoncurve.data.part import CHUNK_ROWS, TILE_CELLS, Part
from commoncurve.data.row_checks import RowChecker
from commoncurve.data.sampling import sampling_units
from commoncurve.data.schema import Schema
from commoncurve.data.series import TIME, gathered, history_gap
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.model.events import as_event, is_chosen
from commoncurve.model.formula.dates import check_dates
from commoncurve.model.formula.syntax import Formula, Variable
from commoncurve.model.names import is_original
from commoncurve.model.options import family_named

# Qualtrics writes two rows under the header, and a row of units may follow.
WORDING_ROWS = 3


def read_chunks(part: Part, schema: Schema) -> Iterator[Chunk]:
    """Yield the part's rows in order. A part with no rows yields one empty chunk.

    Arrays may be read-only views of the data. The site's labels are those of the rows read,
    whether kept or dropped.
    """
    for columns, start, count in _batches(part, schema):
        for batch in by_imputation(part, schema, _convert(part, schema, columns, start, count)):
            chunk = _chunk(part, schema, columns, batch)
            yield as_own_sites(chunk) if schema.formula and schema.imputation else chunk


def read_values(part: Part, schema: Schema) -> Iterator[Chunk]:
    """Yield the rows in the subset, with their gaps. A gap is NaN, or the code -1.

    Only rows that lack a weight or a sampling unit are dropped.
    """
    for columns, start, count in _batches(part, schema):
        for batch in by_imputation(part, schema, _convert(part, schema, columns, start, count)):
            yield _with_gaps(part, schema, batch)


def with_series(
    parts: list[Part], schema: Schema, lags: Mapping[str, int], ends: Sequence[float] = ()
) -> Schema:
    """Read every row's time, and those of the schema's variables that have `lags`."""
    if (time := schema.time) is None:
        return schema
    lagged = [variable for variable in schema.variables if variable.label in lags]
    variables = (*lagged, Variable(TIME, time, (time,)))
    bare = Schema(variables, frozenset(), site=schema.site, rules=schema.rules, rule=schema.rule)
    chunks = (chunk for p in parts for chunk in read_values(p, replace(bare, times=schema.times)))
    lags = {variable.label: lags[variable.label] for variable in lagged}
    return replace(schema, series=gathered(chunks, time, lags, ends))


def _with_gaps(part: Part, schema: Schema, batch: Converted) -> Chunk:
    kept, cluster = np.ones(len(batch.rows), bool), _clusters(part, schema, batch)
    if schema.subset:
        kept = RowChecker(part, batch.rows).meets(schema.subset, batch.numbers, batch.labels) == 1
    for name in {schema.weights, schema.strata, schema.cluster} & batch.gaps.keys():
        kept &= ~batch.gaps[name or ""]
    if schema.weights is not None:
        kept &= batch.numbers[schema.weights] != 0
    lost: dict[tuple[str | None, str], int] = {(None, OUTSIDE_SUBSET): int((~kept).sum())}
    batch = batch.take(index := np.flatnonzero(kept))
    checker, numbers, factors = RowChecker(part, batch.rows), {}, {}
    for variable in schema.variables:
        if schema.is_level(variable):
            factors[variable.label] = batch.labels[variable.columns[0]]
            continue
        values = checker.computed(variable, batch.numbers, batch.labels)
        values = np.where(np.isinf(values), np.nan, values)
        if variable.factor:
            codes = np.nan_to_num(values, nan=-1).astype(np.int32)
            factors[variable.label] = Factor(codes, [*BITS.values()])
        else:
            numbers[variable.label] = values
    weights = None if schema.weights is None else batch.numbers[schema.weights]
    checker.check_domains(schema, numbers, factors, weights)
    site, cluster = _site(part, schema, batch), cluster and cluster.take(index)
    return Chunk(
        site, numbers, factors, batch.rows, weights, cluster, lost, imputation=batch.imputation
    )


def _clusters(part: Part, schema: Schema, batch: Converted) -> Factor | None:
    if schema.by_period and schema.series and schema.time:
        return schema.series.periods(batch.numbers[schema.time])
    found = None if schema.cluster is None else batch.labels[schema.cluster]
    if schema.strata is None:
        return found
    return sampling_units(batch.labels[schema.strata], found, part, batch.rows)


def _batches(part: Part, schema: Schema) -> Iterator[tuple[Mapping[str, Column], int, int]]:
    """The columns of each batch, the place of its first row, and its number of rows."""
    start, most = 0, TILE_CELLS // max(len(schema.narrow), 1)
    for count, columns in part.batches(schema.narrow, min(CHUNK_ROWS, most)):
        yield columns, start, count
        start += count
    if not start:
        yield dict.fromkeys(schema.narrow, Column(pa.nulls(0), Style())), 0, 0


def _chunk(part: Part, schema: Schema, columns: Mapping[str, Column], batch: Converted) -> Chunk:
    numbers, labels, gaps = batch.numbers, batch.labels, batch.gaps
    site, cluster = _site(part, schema, batch), _clusters(part, schema, batch)
    causes = [(f"missing {name}", gaps[name]) for name in schema.needed if name in gaps]
    if part.match is not None:  # These come after a missing site, and before any other gap.
        lost = [(cause, rows[batch.rows]) for cause, rows in part.match.lost.items()]
        place = int(schema.site in gaps)
        causes[place:place] = lost
    if (subset := schema.subset) is not None:
        inside = RowChecker(part, batch.rows).meets(subset, numbers, labels)
        unknown = [
            (f"missing {n}", gaps[n] & np.isnan(inside)) for n in subset.columns if n in gaps
        ]
        place = int(schema.site in gaps)
        causes[place:place] = [*unknown, (OUTSIDE_SUBSET, inside != 1)]
    if is_original(batch.imputation):
        causes.insert(0, ("the incomplete original", np.ones(len(batch.rows), bool)))
    if schema.weights is not None:
        causes.append(("zero weight", numbers[schema.weights] == 0))
    histories = schema.series.histories(site, numbers[schema.time or ""]) if schema.series else {}
    causes += [(history_gap(k), h.latest < 0) for k, h in histories.items()]
    kept, dropped = _drop(site, causes)
    if kept is not None:
        histories = {k: replace(h, latest=h.latest[kept]) for k, h in histories.items()}
        batch, site, cluster = batch.take(kept), site.take(kept), cluster and cluster.take(kept)
    numbers, labels, rows = batch.numbers, batch.labels, batch.rows

    checker, values, factors = RowChecker(part, rows), {}, {}
    for variable in schema.variables:
        if schema.is_level(variable):
            factors[variable.label] = labels[variable.columns[0]]
        elif variable.label in schema.factors:
            computed = checker.evaluated(variable, numbers, labels)
            factors[variable.label] = used_only(Factor(computed.astype(np.int32), [*BITS.values()]))
        else:
            values[variable.label] = checker.evaluated(variable, numbers, labels)
    if schema.formula and (y := factors.get(key := schema.formula.response.label)) and y.declared:
        name = schema.formula.response.columns[0]
        ordered = getattr(columns[name].values.type, "ordered", False)
        codes = schema.rule_for(name, part.table).named
        ranked = family_named(schema.family).outcome.ranked(schema.formula)
        chosen = bool(codes and ranked) or is_chosen(y.labels, codes, ordered)
        factors[key] = replace(y, declared=chosen)
    weights = None if schema.weights is None else numbers[schema.weights]
    checker.check_domains(schema, values, factors, weights)
    chunk = Chunk(
        site, values, factors, rows, weights, cluster, dropped, imputation=batch.imputation
    )
    causes_seen = frozenset(_causes(schema, values, numbers, labels))
    return replace(_observed(replace(chunk, histories=histories), schema), causes=causes_seen)


def _causes(
    schema: Schema,
    values: Mapping[str, Floats],
    numbers: Mapping[str, Floats],
    labels: Mapping[str, Factor],
) -> Iterator[tuple[str, str, bool]]:
    """The first few values of each of the `cause_columns`, in rows with the event and without."""
    if schema.formula is None:
        return
    for name in family_named(schema.family).cause_columns(schema.formula):
        column = labels[name].codes if name in labels else numbers[name]
        for event in (False, True):
            for value in pd.unique(column[values[schema.formula.response.label] == event])[:4]:
                yield name, labels[name].labels[value] if name in labels else label(value), event


def _observed(chunk: Chunk, schema: Schema) -> Chunk:
    """Drop the rows that had no chance of an event."""
    family = family_named(schema.family)
    causes = family.unobserved(schema.formula, chunk.numbers) if schema.formula else []
    kept, dropped = _drop(chunk.site, causes) if causes else (None, {})
    return chunk if kept is None else replace(chunk.take(kept), dropped=chunk.dropped | dropped)


def _convert(
    part: Part, schema: Schema, columns: Mapping[str, Column], start: int, count: int
) -> Converted:
    """Read each column as numbers or as labels, and find its gaps."""
    numbers, labels, gaps, dates = {}, {}, {}, set()
    is_start = not (start or part.first_row)
    try:
        for name in schema.number_columns:
            rule = schema.rule_for(name, part.table)
            days = to_days(columns[name], rule) if name in schema.times else None
            stored = to_numbers(columns[name], rule) if days is None else days[0]
            dates.update([name] if days and days[1] else [])
            numbers[name] = np.ascontiguousarray(stored, np.float64)
            if stored.dtype.kind == "f" and not (schema.complete or _all_finite(numbers[name])):
                if (infinite := np.isinf(stored)).any():
                    raise BadValueError(int(infinite.argmax()), "holds an infinite value")
                gaps[name] = np.isnan(stored)
            if is_start and days is None:
                _compare_truths(part, name, rule, columns[name], stored)
            if not (schema.complete or rule.confirmed):
                refuse_plink_gaps(numbers[name], schema.plink)
                if is_start:
                    refuse_total(numbers[name])
        for name in schema.label_columns:
            rule = schema.rule_for(name, part.table)
            factor = labels[name] = to_factor(columns[name], rule)
            if not keeps_words(columns[name].style, rule):
                _refuse_doubtful(factor, columns[name].style, [columns[n] for n in numbers])
            if name in schema.level_columns:
                if is_start:
                    _compare_labels(part, name, rule, factor)
                if schema.plink and not rule.confirmed:
                    refuse_plink_level(factor)
            if factor.codes.min(initial=0) < 0:
                gaps[name] = (factor.codes < 0) | gaps.get(name, False)
    except BadValueError as error:
        _advise_on_outcome(error, name, schema.formula)
        if is_start and error.index < WORDING_ROWS and "not a number" in error.problem:
            if columns[name].style.untyped and not isinstance(error, WordsError):
                error.advice += f" {WORDING}"
            if rule.witness not in ("", part.table):
                error.advice += (
                    f" Compare {rule.witness}, which has {listing(sorted(rule.known), 3)}."
                )
        raise part.bad_value(name, start, error) from None
    dates.discard(schema.time or "")
    if dates and schema.formula and not any(gaps[n].all() for n in schema.times & gaps.keys()):
        check_dates(schema.formula, dates)
    return Converted(numbers, labels, gaps, np.arange(start, start + count))


def _advise_on_outcome(error: BadValueError, name: str, formula: Formula | None) -> None:
    """An outcome cannot be a factor, as a term can. One of its words can be the event."""
    if formula is None or not any(name in variable.columns for variable in formula.outcomes):
        return
    advice = ""
    if isinstance(error, WordsError) and [v.expression for v in formula.outcomes] == [name]:
        advice = f"Or pass family='binomial', and write {as_event(formula, error.words)}."
    error.advice = error.advice.replace(AS_FACTOR, advice)


def _compare_labels(part: Part, name: str, rule: Rule, factor: Factor) -> None:
    """Stop if this table and the rule's witness write one variable in two ways."""
    if rule.witness in ("", part.table) or rule.confirmed or rule.known.issuperset(factor.labels):
        return
    found = set(used_only(factor).labels)
    if rule.named_in and part.table not in rule.named_in:
        uncovered = found.difference(rule.named.values())
        clash = any(NUMBER.fullmatch(text) or text in TRUTHS for text in uncovered)
    else:
        clash = not rule.named_in and codings_clash(rule.known, found)
    if clash:
        raise _two_codings(part, name, rule, found)


def _compare_truths(part: Part, name: str, rule: Rule, column: Column, numbers: Floats) -> None:
    """Booleans count as 0 and 1, so other tables may hold no other numbers."""
    if rule.witness in ("", part.table) or rule.confirmed or not len(numbers):
        return
    if rule.spelling == "truth":
        if len(others := numbers[(numbers != 0) & (numbers != 1) & ~np.isnan(numbers)]):
            raise _two_codings(part, name, rule, set(map(label, others[:3])))
    elif numbers.dtype != np.float64 and not rule.is_binary:  # Booleans come as small numbers.
        first = plain(column.values)[int(np.isnan(numbers).argmin())].as_py()
        if str(first).strip().title() in TRUTHS:
            raise _two_codings(part, name, rule, set(TRUTHS))


def _two_codings(part: Part, name: str, rule: Rule, found: set[str]) -> CommonCurveError:
    return CommonCurveError(
        f"Column {name!r} holds {listing(sorted(rule.known))} in {rule.witness}, but "
        f"{listing(sorted(found))} in {part.table}. Write it the same way in both or, if these "
        f"are different values, pass missing={{{name!r}: []}}."
    )


def _all_finite(values: Floats) -> bool:
    """A finite sum of squares proves it, and is far quicker to get than a test of each value."""
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isfinite(np.dot(values, values)) or np.isfinite(values).all())


def _refuse_doubtful(factor: Factor, style: Style, numbers: list[Column]) -> None:
    """NA is a label, but in a file that also writes it for missing numbers it could be either."""
    for word in sorted(set(DOUBTFUL).intersection(factor.labels)):
        texts = (column.values for column in numbers if is_text(column.values.type))
        if word in style.gaps_seen or any(pc.equal(text, word).true_count for text in texts):
            raise BadValueError(
                int((factor.codes == factor.labels.index(word)).argmax()),
                f"holds {word!r}, which may be a label or a missing value,",
                f"The file writes missing numbers that way. Pass missing=[{word!r}] to drop "
                "such rows, or missing=[''] to keep the label.",
            )


def _site(part: Part, schema: Schema, batch: Converted) -> Factor:
    labels, count = batch.labels, len(batch.rows)
    if schema.site is None:
        return Factor(np.zeros(count, np.int32), [part.site or ONLY_SITE])
    site = labels[schema.site]
    if not count and part.folder(schema.site):
        named = to_factor(part.folder_column(schema.site, 1), schema.rule_for(schema.site, ""))
        return Factor(site.codes, named.labels)
    return used_only(site) if site.declared else site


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
            key = site.labels[code] if code >= 0 else None, cause
            dropped[key] = dropped.get(key, 0) + count
    return np.flatnonzero(keep) if dropped else None, dropped
