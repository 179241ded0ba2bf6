"""One coding for a column that the sites of a study write in different ways.

A site sees only its own data, so the coordinator compares their first replies.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.columns.codings import TRUTHS, codings_clash
from commoncurve.data.columns.factors import BITS, used_only
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.stacks import Message
from commoncurve.engine.messages.survey import Survey
from commoncurve.errors import CommonCurveError, listing
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.formula.syntax import Formula
from commoncurve.model.options import Options
from commoncurve.study.letters import Classes


def in_one_coding(
    surveys: Mapping[str, Survey], classes: Mapping[str, Classes], options: Options
) -> dict[str, Survey]:
    """Write 0 and 1 as False and True where another site does, and refuse other differences."""
    agreed, response = surveys, parse_formula(options.formula).response.label
    for label in sorted({label for survey in surveys.values() for label in survey.levels}):
        truths = (TRUTHS.issuperset(s.levels.get(label) or "?") for s in surveys.values())
        if label != response and any(truths):
            agreed = {
                site: _as_truths(survey, label, classes[site].get(label, []))
                for site, survey in agreed.items()
            }
        found = {
            frozenset(s.levels[label]): site for site, s in agreed.items() if label in s.levels
        }
        for one, other in combinations(found, 2):
            if codings_clash(one, other):
                raise CommonCurveError(
                    f"{label!r} holds {listing(sorted(one))} at {found[one]!r}, but "
                    f"{listing(sorted(other))} at {found[other]!r}. Drop one of them, or have "
                    "them write it the same way and start a new study."
                )
    return dict(agreed)


def in_agreed_coding(chunk: Chunk, formula: Formula, request: Message) -> Chunk:
    """At a site, turn 0 and 1 into False and True where those are the study's levels."""
    if not isinstance(request, ModelRequest):
        return chunk
    numbers, factors = dict(chunk.numbers), dict(chunk.factors)
    variables = {variable for term in formula.terms for variable in term.variables}
    fixed = {smooth.variable for smooth in formula.smooths}
    for label in sorted(v.label for v in variables - fixed if isinstance(v.expression, str)):
        if not TRUTHS.issuperset(request.model.levels.get(label, "?")):
            continue
        if label in factors:
            texts = [BITS.get(text, text) for text in factors[label].labels]
            factors[label] = replace(factors[label], labels=texts)
        elif label in numbers:
            if not np.isin(values := numbers.pop(label), (0, 1)).all():
                raise CommonCurveError(
                    f"Other sites hold {label!r} as False and True, but {chunk.site.labels[0]!r} "
                    "has numbers other than 0 and 1. Nothing was written."
                )
            factors[label] = used_only(Factor(values.astype(np.int32), [*BITS.values()]))
    return replace(chunk, numbers=numbers, factors=factors)


def _as_truths(survey: Survey, label: str, named: list[list[str]]) -> Survey:
    """A number with other `named` values than 0 and 1 is left as it is, for the merge to refuse."""
    levels = survey.levels.get(label)
    if levels is None:
        if not BITS.keys() >= set(levels := [value for found in named for value in found]):
            return survey
        survey = structs.replace(survey, variables=[v for v in survey.variables if v != label])
    elif not BITS.keys() >= set(levels):
        return survey
    orders = {name: order for name, order in survey.orders.items() if name != label}
    levels = [BITS[bit] for bit in levels]
    return structs.replace(survey, levels=survey.levels | {label: levels}, orders=orders)
