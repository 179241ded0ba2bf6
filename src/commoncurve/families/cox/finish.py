"""What a Cox fit asks for once it stands: the baseline hazards, and the trends in time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct, structs

from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.engine.messages.totals import TrendTotals
from commoncurve.families.cox.baselines import HazardsRequest
from commoncurve.families.cox.messages import Baselines, SiteHazards
from commoncurve.families.cox.trends import trends_of
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import generalised_inverse
from commoncurve.model.design import Model

if TYPE_CHECKING:
    from commoncurve.engine.fitting.solution import Stepped


class Survival(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a Cox fit adds. A study has no `baselines`, since those stay at its sites.

    The test of proportional hazards has a `score` for each trend in time, of one of the `terms`.
    Their `covariance` is the model's, or a sum over this many `units`. If the rows without the
    event differ in its column, and the formula does not say how, `others` has its name and their
    values.
    """

    terms: list[str]
    score: Floats
    covariance: Floats
    units: float
    baselines: Baselines | None = None
    others: list[str] = []


def ask_survival(solution: Stepped) -> Exchange[Survival]:
    """One round, for the baselines and the trends."""
    plan, model = solution.plan, solution.plan.model
    request = HazardsRequest(
        names=plan.names, model=model, setup=plan.setup, point=solution.point, baselines=True
    )
    reply = yield from ask(request, SiteHazards)
    others = _others(plan.census.survey.causes or [])
    return structs.replace(with_trends(model, reply.total), baselines=reply.local, others=others)


def _others(causes: list[tuple[str, str, bool]]) -> list[str]:
    """A value that some events have too is no other cause: the row failed a further condition."""
    for name in dict.fromkeys(column for column, _, _ in causes):
        found = [v for c, v, _ in causes if c == name and (c, v, True) not in causes]
        if len(found) > 1:
            return [name, *found[:4]]
    return []


def with_trends(model: Model, sums: TrendTotals) -> Survival:
    """The scores for trends, less what the columns' constant effects would explain of them."""
    terms, information = trends_of(model).terms, sums.information
    timed, constant = slice(len(terms)), slice(len(terms), None)
    fitted = information[timed, constant] @ generalised_inverse(information[constant, constant])[0]
    left = np.hstack([np.eye(len(terms)), -fitted])
    units = float(sums.units + sums.buckets.any(axis=1).sum())
    covariance = (
        left @ (sums.meat + sums.buckets.T @ sums.buckets if units else information) @ left.T
    )
    return Survival(terms=terms, score=left @ sums.score, covariance=covariance, units=units)
