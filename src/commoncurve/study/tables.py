"""A plan's first tables. With `cluster`, each person counts by their first row."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.reading import read_values
from commoncurve.data.schema import Schema, column_schema
from commoncurve.data.sources import open_source
from commoncurve.engine.messages.exchange import Exchange
from commoncurve.engine.messages.stacks import Message
from commoncurve.inference.description import EVERYONE, QUARTILES, Summary, first_table
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.formula.syntax import Variable
from commoncurve.model.options import check_subset
from commoncurve.model.smooths.histogram import counted_quantiles
from commoncurve.study.exact import survey
from commoncurve.study.plans.plan import Plan
from commoncurve.study.plans.variables import confirmed, counting, example, places
from commoncurve.study.private import histograms
from commoncurve.study.private.noise import UNIT, Purse, bounded, indicators, noise_sd
from commoncurve.study.private.site import added
from commoncurve.study.protocol.checks import Checker
from commoncurve.study.rounds import Answer, Count, Job, Results, Sums

# The labels of the groups and of the person. No variable's begins with a space.
GROUP, PERSON = " by", " person"


def _schema(plan: Plan, name: str) -> Schema:
    table = plan.tables[name]
    variables = table.variables(plan.codebook)
    variables[len(table.columns) :] = (
        replace(v, label=GROUP, factor=True) for v in variables[len(table.columns) :]
    )
    variables += [Variable(PERSON, plan.cluster, (plan.cluster,), True)] if plan.cluster else []
    return confirmed(column_schema(example(plan), variables, subset=check_subset(table.subset)))


def request(plan: Plan, name: str, sites: list[str]) -> Count:
    schema, bins = _schema(plan, name), histograms.BINS if plan.epsilon else survey.BINS
    ask = counting(plan, [v for v in schema.variables if v.label != PERSON], schema.factors, bins)
    ask.levels.setdefault(GROUP, sites if plan.tables[name].by else [])
    return ask


def _cost(ask: Count, purse: Purse) -> float:
    """That of each sum. A number has two: its histogram, and its moments."""
    return purse.left / (len(ask.levels) - 1 + 2 * len(ask.edges))


def answer(ask: Message, job: Job) -> Answer:
    """Each sum has a row for each group, and a last one for the people in none."""
    Checker("The request").require(isinstance(ask, Count), "a table takes one round of counts")
    assert isinstance(ask, Count)
    schema, source, site = (
        _schema(job.plan, job.name),
        open_source(job.extract.frame),
        job.extract.site,
    )
    chunks = (chunk for part in source.parts for chunk in read_values(part, schema))
    parts: list[dict[str, Any]] = [{**chunk.numbers, **chunk.factors} for chunk in chunks]
    found: dict[str, Any] = {
        label: np.concatenate(
            [
                each[label] if label in ask.edges else _codes(ask, label, each[label])
                for each in parts
            ]
        )
        for label in parts[0]
    }
    person = found.pop(PERSON, np.arange(len(next(iter(found.values())))))
    first = np.flatnonzero(~pd.Index(person).duplicated() & (person >= 0))
    groups = ask.levels[GROUP]
    group = found.pop(GROUP, np.full(len(person), groups.index(site) if site in groups else -1))
    chunk = Chunk(Factor(group % (len(groups) + 1), []), found, {}, np.arange(len(group))).take(
        first
    )
    if not job.purses:
        return Answer(dict(_exact_sums(ask, chunk)))
    cost = _cost(ask, purse := job.purses[job.name])
    sums = added(chunk, lambda rows, _: _bounded_sums(ask, rows))
    return Answer({name: purse.pooled(total, cost) for name, total in sums.items()})


def _codes(ask: Count, label: str, values: Floats | Factor) -> Ints:
    assert isinstance(values, Factor)
    return values.codes if label == PERSON else places(ask, label, values)[0]


def _moments(ask: Count, label: str, values: Floats) -> Floats:
    """A row's gap, its 1, and its value t and t**2, on a scale from -1 to 1."""
    low, high = ask.edges[label][[0, -1]]
    known, t = ~np.isnan(values), np.nan_to_num((2 * values - low - high) / (high - low))
    return np.column_stack([~known, known, t, t**2])


def _bounded_sums(ask: Count, rows: Chunk) -> Iterator[tuple[str, Ints]]:
    groups = indicators(rows.site.codes, len(ask.levels[GROUP]) + 1)
    for label, values in rows.numbers.items():
        if label in ask.edges:
            yield f"{label} moments", bounded(groups, _moments(ask, label, values) / np.sqrt(3))
            yield label, bounded(groups, indicators(*places(ask, label, values)))
        else:
            yield label, bounded(groups, indicators(values + 1, len(ask.levels[label]) + 1))  # type: ignore


def _exact_sums(ask: Count, rows: Chunk) -> Iterator[tuple[str, Floats]]:
    """By group: a number's moments and histogram, and a factor's counts after its gaps'."""
    members = [rows.site.codes == group for group in range(len(ask.levels[GROUP]) + 1)]
    for label, values in rows.numbers.items():
        if label in ask.edges:
            yield (
                f"{label} moments",
                np.array([_moments(ask, label, values[at]).sum(0) for at in members]),
            )
            yield label, np.array([survey.binned(ask, label, values[at])[:2] for at in members])
        else:
            size = len(ask.levels[label]) + 1
            yield (
                label,
                np.array([np.bincount(values[at] + 1, minlength=size) for at in members], float),
            )  # type: ignore


def lead(plan: Plan, name: str, sites: list[str], purses: dict[str, Purse]) -> Exchange[Results]:
    """One round. A noised count is shown as 0 where it would be negative."""
    ask = request(plan, name, sites)
    seen = yield ask
    assert isinstance(seen, Sums)
    sd = noise_sd(_cost(ask, purses[name]), len(sites)) if purses else 0.0
    totals = {key: values / (UNIT if purses else 1) for key, values in seen.total.items()}
    count, summaries = len(ask.levels[GROUP]), dict[str, dict[str, Summary]]()
    groups = {EVERYONE: list(range(count + 1))} | {g: [k] for k, g in enumerate(ask.levels[GROUP])}
    for label in (v.label for v in _schema(plan, name).variables if v.label not in (GROUP, PERSON)):
        each = summaries[label] = {}
        for group, at in groups.items():
            counts, noise = totals[label][at].sum(axis=0), sd * np.sqrt(len(at))
            if label in ask.edges:
                moments = totals[f"{label} moments"][at].sum(axis=0) * (np.sqrt(3) if sd else 1)
                each[group] = _number(ask.edges[label], counts, moments, noise)
            else:
                levels = dict(zip(ask.levels[label], counts[1:].clip(0), strict=True))
                spread = 100 * noise / max(sum(levels.values()), noise, 1)
                each[group] = Summary(counts[0] * (counts[0] > 3 * noise), levels, noise=spread)
    return {name: first_table(summaries)}


def _number(edges: Floats, counts: Floats, moments: Floats, noise: float) -> Summary:
    """A figure that does not stand out of its noise is left out."""
    (missing, count, total, squares), least = moments, 3 * np.sqrt(3) * noise
    if count <= least:
        return Summary(missing * (missing > least))
    half, middle, about = (edges[-1] - edges[0]) / 2, np.full(3, np.nan), squares - total**2 / count
    if not noise:
        middle = counted_quantiles(*survey.centres(edges, counts), QUARTILES)
    elif (law := histograms.Law.of(edges, counts, noise)).people:
        middle = law.quantiles(QUARTILES)
    sd = half * np.sqrt(max(about, 0) / (count - 1)) if about >= least and count > 1 else np.nan
    figures = [count, edges[0] + half * (1 + total / count), sd, *middle]
    spread = half * least / 3 * np.hypot(1, total / count) / count
    return Summary(missing * (missing > least), figures=figures, noise=spread)
