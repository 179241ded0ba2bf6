"""Fit one formula to many outcomes, in groups that have the same gaps."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.imputations import refuse_stacked
from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import Source
from commoncurve.data.wide.apart import is_apart, with_apart
from commoncurve.data.wide.outcomes import People, in_table_order
from commoncurve.engine.fitting.census import Census, take_census
from commoncurve.engine.fitting.determined import NOTHING_LEFT
from commoncurve.engine.fitting.levels import in_order
from commoncurve.engine.fitting.many import Chooser, Option
from commoncurve.engine.fitting.plan import make_plan
from commoncurve.engine.fitting.stack import Stack, Stacks
from commoncurve.engine.fitting.working import expand
from commoncurve.engine.messages.exchange import carried
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.many import OutcomeRows
from commoncurve.engine.sites.survey import MAX_MAGNITUDE
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.names import ANY_OUTCOME
from commoncurve.model.options import Options, as_names, make_options
from commoncurve.run.carriers.blas import one_blas_thread
from commoncurve.run.carriers.progress import Meter
from commoncurve.run.dispatch.answers import answering

# The most that the sites' own coefficients of all outcomes may take.
MAX_BYTES = 2**33


class Group:
    """The plan for the rows of a `census`, and the stacks of the outcomes that have used it."""

    def __init__(self, census: Census, chunk: Chunk, all_knots: bool = False) -> None:
        plan, self._chunk = make_plan(census, all_knots=all_knots), chunk
        working = carried(expand(plan), answering(chunk))
        self._chooser, self._rows = Chooser(working), OutcomeRows(working, chunk)
        self._stacks: dict[Option, Stack] = {}

    def add(self, names: list[str], y: Floats, found: Stacks) -> None:
        """Fit these outcomes (n, rows), and put them among those `found`."""
        outcomes = self._rows.outcomes(names, y)
        if (empty := outcomes.empty).any():
            found.failed.update((names[k], f"It {NOTHING_LEFT}.") for k in np.flatnonzero(empty))
            names, y = [names[k] for k in np.flatnonzero(~empty)], y[~empty]
            outcomes = self._rows.outcomes(names, y)
        refining = any(each.refinable for each in self._chooser.plan.candidates) and self._finer
        groups, short = self._chooser(outcomes.vectors, outcomes.squares, bool(refining))
        for chosen in groups:
            if (option := chosen.option) not in self._stacks:
                _check_size(option, len(found.outcomes))
                self._stacks[option] = Stack(self._chooser.plan.model, option.common, [])
                found.stacks.append(self._stacks[option])
            self._stacks[option].batches.append(self._rows.batch(outcomes, chosen))
        if refining and len(short):
            refining.add([names[k] for k in short], y[short], found)

    @cached_property
    def _finer(self) -> "Group | None":
        """As in `fit_formula`, the same with all the knots that fit, if those are more."""
        plan = self._chooser.plan
        more = make_plan(plan.census, all_knots=True).model.design.size > plan.model.design.size
        return Group(plan.census, self._chunk, all_knots=True) if more else None


def options_for_many(formula: object, given: dict[str, Any]) -> Options:
    """Those of `fit` for any one outcome. What would make their designs differ is refused."""
    if not (isinstance(formula, str) and formula.lstrip().startswith("~")):
        raise CommonCurveError(
            "The formula comes first and has no left side, as in '~ s(age) + sex'. Name the "
            "columns to fit in outcomes=."
        )
    options = make_options(f"`{ANY_OUTCOME}` {formula.strip()}", **given)
    parsed = parse_formula(options.formula)
    if parsed.joints or parsed.groups or parsed.lags or options.mixed:
        raise CommonCurveError(
            "fit_many takes curves and fixed linear terms. For surfaces, lags or random effects, "
            "call fit() for each outcome."
        )
    return options


def fit_outcomes(
    options: Options, source: Source, outcomes: Any, ids: tuple[str, ...], progress: bool | None
) -> Stacks:
    """Read the rows, and fit each of the `outcomes`, which are given as `sparse=` is."""
    used = [column for variable in options.variables for column in variable.columns]
    if is_apart(outcomes, source.read):
        source, outcomes = with_apart(source, outcomes, ids, used), "*"
    elif ids:
        raise CommonCurveError("id= finds rows in a second table, but outcomes= gives none.")
    if not (patterns := as_names(outcomes, "outcomes")):
        raise CommonCurveError("outcomes= names no column.")
    schema = resolve_schema(source, structs.replace(options, sparse=patterns))
    refuse_stacked(source, used, options.condition)
    people = People.of(source, schema)
    found = Stacks(in_table_order(source, people.schema.sparse), [], {}, ids)
    with closing(Meter.asked(progress, unit="outcomes")) as meter, one_blas_thread():
        meter.begin(len(found.outcomes))
        _fit_bands(options, people, found, meter.read)
    if not found.stacks:
        name = found.outcomes[0]
        raise CommonCurveError(f"No outcome can be fitted. For {name!r}: {found.failed[name]}")
    return found


def _fit_bands(
    options: Options, people: People, found: Stacks, progress: Callable[[int], None]
) -> None:
    """Add to those `found`. An outcome that cannot be fitted does not stop the others."""
    whole = people.chunk
    places = Directory(in_order(whole.site.labels)).places(whole.site.labels)
    chunk = whole.take(np.argsort(places[whole.site.codes], kind="stable"))

    @lru_cache(2)
    def group_of(pattern: bytes) -> Group:
        rows = _present(replace(chunk, dropped=whole.dropped), np.frombuffer(pattern, bool))
        return Group(carried(take_census(options, False), answering(rows)), rows)

    for some, values in people.bands(found.outcomes):
        values, patterns = values.take(chunk.rows, axis=1), dict[bytes, list[int]]()
        for k, huge in enumerate(np.fmax.reduce(np.abs(values), axis=1, initial=0) > MAX_MAGNITUDE):
            if huge:
                found.failed[some[k]] = f"It has values beyond {MAX_MAGNITUDE:g}."
            else:
                patterns.setdefault((~np.isnan(values[k])).tobytes(), []).append(k)
        for pattern, at in sorted(patterns.items(), key=lambda pair: len(pair[1])):
            try:
                group = group_of(pattern)
            except CommonCurveError as error:
                found.failed.update((some[k], str(error)) for k in at)
                continue
            y = values[at].compress(np.frombuffer(pattern, bool), axis=1)
            group.add([some[k] for k in at], y, found)
        progress(len(some))


def _present(chunk: Chunk, has: Bools) -> Chunk:
    """The rows that have the outcome. Noise stands in for it, on which no plan depends."""
    labels, kept = chunk.site.labels, chunk.take(np.flatnonzero(has))
    lost = Counter(chunk.site.codes[~has].tolist())
    dropped = chunk.dropped | {(labels[j], "missing outcome"): rows for j, rows in lost.items()}
    noise = np.random.default_rng(0).normal(size=len(kept))
    site = Factor(kept.site.codes, labels)
    return replace(kept, site=site, numbers=kept.numbers | {ANY_OUTCOME: noise}, dropped=dropped)


def _check_size(option: Option, outcomes: int) -> None:
    sites, own, functions = option.common.z_on_x.shape
    if (needed := outcomes * sites * own * (4 * functions + 8 * own)) > MAX_BYTES:
        raise CommonCurveError(
            f"{outcomes:,} outcomes, with {own:,} coefficient(s) at each of {sites:,} sites, would "
            f"take {needed / 2**30:,.0f} GiB. The limit is {MAX_BYTES / 2**30:g}. Name terms in "
            "shared=, or fit fewer outcomes at a time."
        )
