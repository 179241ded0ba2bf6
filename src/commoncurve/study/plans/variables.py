"""What the codebook says of an analysis's variables: their kinds, their levels and their bins.

None of it may follow from a site's rows, so it is read from an example that the codebook fills.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.columns.factors import used_only
from commoncurve.data.reading import read_chunks, read_values, with_series
from commoncurve.data.schema import Schema, column_schema, resolve_schema
from commoncurve.data.sources import Source, open_source
from commoncurve.data.whole import joined
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.coding import MAX_GROUPS
from commoncurve.model.formula.expression import evaluate
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.formula.syntax import Variable
from commoncurve.model.options import Options
from commoncurve.study.plans.codebook import Codebook, Entry
from commoncurve.study.plans.extract import Extract
from commoncurve.study.plans.plan import Plan, columns_used, id_columns
from commoncurve.study.rounds import Count

# A century.
MAX_DAYS = 36_525


def example(plan: Plan, site: str = "any") -> Source:
    entries = {name: plan.codebook[name] for name in columns_used(plan)}
    entries |= dict.fromkeys(id_columns(plan), Entry(levels=("a", "b")))
    columns = {name: entry.example(4 * MAX_GROUPS) for name, entry in entries.items()}
    return open_source(pd.DataFrame(columns))


def confirmed(schema: Schema) -> Schema:
    """The extract has been checked, so no value needs a second guess."""
    return replace(schema, rules={k: replace(r, confirmed=True) for k, r in schema.rules.items()})


def model_schema(plan: Plan, options: Options) -> Schema:
    return confirmed(resolve_schema(example(plan), options, family_given=True))


def site_schema(plan: Plan, options: Options, source: Source) -> Schema:
    """The same with a site's series. Its periods are cut from the codebook's range of the time."""
    ends = plan.codebook[options.time].range or () if options.time else ()
    lags = parse_formula(options.formula).lags
    return with_series(source.parts, model_schema(plan, options), lags, ends)


def model_rows(plan: Plan, options: Options, extract: Extract) -> Chunk:
    """The site's complete rows. They lie at one site, or in its matched sets."""
    schema = site_schema(plan, options, source := open_source(extract.frame))
    chunks = [chunk for part in source.parts for chunk in read_chunks(part, schema)]
    chunk, dropped = joined(chunks), dict[tuple[str | None, str], int]()
    for (_, cause), count in (pair for each in chunks for pair in each.dropped.items()):
        dropped[None, cause] = dropped.get((None, cause), 0) + count
    labels = np.concatenate([np.array(c.site.labels, object)[c.site.codes] for c in chunks])
    codes, names = pd.factorize(labels) if options.site else (chunk.site.codes, [extract.site])
    return replace(chunk, site=Factor(codes, list(names)), dropped=dropped)


def counting(
    plan: Plan, variables: Sequence[Variable], factors: frozenset[str], bins: tuple[int, int]
) -> Count:
    """The request to count these variables, with a number's range in such `bins`."""
    source, levelled = example(plan), [v for v in variables if v.label in factors]
    for variable in (v for v in levelled if isinstance(v.expression, str)):
        low, high = plan.codebook[variable.columns[0]].range or (0, 1)
        if low % 1 or high % 1 or high - low >= MAX_GROUPS:
            raise CommonCurveError(
                f"{variable.label} is a factor, so give it levels in the codebook."
            )
    schema = column_schema(source, [replace(v, factor=True) for v in levelled])
    found = next(read_values(source.parts[0], schema))
    levels = {label: factor.labels for label, factor in found.factors.items()}
    numbers = (v for v in variables if v.label not in factors)
    edges = {v.label: _edges(v, *_span(v, plan.codebook), bins) for v in numbers}
    return Count(names=[], levels=levels, edges=edges)


def _edges(variable: Variable, low: float, high: float, bins: tuple[int, int]) -> Floats:
    """The knots of `ns()` may be many, so each day of a long series has a bin of its own."""
    daily = variable.df and bins[0] < high - low <= MAX_DAYS
    return np.linspace(low, high, int(np.ceil(high - low)) + 1) if daily else grid(low, high, *bins)


def grid(low: float, high: float, even: int, halvings: int) -> Floats:
    """Edges for `even` equal bins, and for ever finer ones at the low end, where rows may crowd.

    Those go on for so many `halvings` of the width, in steps of about a tenth of their number.
    """
    steps = max(even // 64, 1)
    fine = 2.0 ** -(np.arange(1, (halvings + np.log2(steps)) * steps + 1) / steps) * steps / even
    return np.asarray(low + (high - low) * np.union1d(np.linspace(0, 1, even + 1), fine))


def places(ask: Count, label: str, values: Floats | Factor) -> tuple[Ints, int]:
    """Each row's level or bin, which is -1 for a gap, and how many there are.

    The first and the last bin hold the two ends of a range, where values are often heaped.
    """
    if isinstance(values, Factor):
        levels, used = ask.levels[label], used_only(values)
        if unknown := [text for text in used.labels if text not in levels]:
            raise CommonCurveError(
                f"{label} is {unknown[0]} in some rows, which is no level of it."
            )
        return np.array([*map(levels.index, used.labels), -1])[used.codes], len(levels)
    edges = ask.edges[label]
    found = np.searchsorted(edges[:-1], values) + (values >= edges[-1])
    return np.where(np.isnan(values), -1, found), len(edges) + 1


def _span(variable: Variable, codebook: Codebook) -> tuple[float, float]:
    """A column's range or, for an expression, that of its finite values across theirs."""
    random, columns = np.random.default_rng(0), {}
    for name in variable.columns:
        entry = codebook[name]
        levels = pd.to_numeric(
            pd.Series(entry.levels or ()).replace({"False": 0, "True": 1}), "coerce"
        )
        values = grid(*entry.range, 24, 8) if entry.range else levels.to_numpy(float)
        columns[name] = random.choice(np.append(values, np.resize(values[[0, -1]], 20)), 4096)
    found = evaluate(variable.expression, columns, lambda *_: random.choice([0.0, 1.0], 4096))
    found = found[np.isfinite(found)]
    if not (len(found) and found.min() < found.max()):
        raise CommonCurveError(f"{variable.label} has no range of numbers, given the codebook's.")
    return float(found.min()), float(found.max())
