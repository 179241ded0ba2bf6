"""From a fit to the plain tables that `present` shows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from commoncurve import __version__
from commoncurve.engine.fitting.assembly import REFUTED
from commoncurve.errors import CommonCurveError
from commoncurve.inference.random_effects import site_curve
from commoncurve.model.events import event_of
from commoncurve.report.findings.curves import (
    binned_residuals,
    curves_by_term,
    difference_reference,
    gather_curve,
)
from commoncurve.report.findings.references import Reference, by_variable
from commoncurve.report.present.facts import MOST_APART, Curve, Facts, Groups, Tested, Tests

if TYPE_CHECKING:
    from commoncurve.inference.outcome import TestResult
    from commoncurve.inference.queries import Queries


def gather(
    fit: Queries, level: float = 0.95, reference: Reference = None, extremes: bool = False
) -> Facts:
    """`extremes` asks for each curve's minimum and maximum, which take a simulation."""
    model = fit.estimate.model
    anchors = by_variable((term.label for term in model.smooths), reference)
    smooths = [
        _smooth(fit, curves, level, anchors[model.smooths[curves[0]].label], extremes)
        for curves in curves_by_term(model)
    ]
    return replace(without_curves(fit, level), smooths=smooths)


def without_curves(fit: Queries, level: float = 0.95) -> Facts:
    """All else, for a plot that needs few curves or none. Each band takes a simulation."""
    estimate = fit.estimate
    model, options = estimate.model, estimate.model.options
    formula, likelihood = model.formula, model.family
    terms = [term for term, _ in model.design.linear_terms if term.variables]
    random = [term.label for term in terms if term.scope == "site" and term.random]
    terms = [term for term in terms if term.label not in random]
    response = formula.response.label
    rows = [estimate.accounts.used[name] for name in estimate.names]
    sd = np.where(estimate.sites.residual_degrees >= 1, estimate.sites.dispersion, np.nan) ** 0.5
    events = np.nan if estimate.site_events is None else estimate.site_events
    return Facts(
        formula=" ".join(options.formula.split()),
        response=response,
        event=event_of(model),
        time=formula.stop.label if formula.stop else None,
        entry=formula.start.label if formula.start else None,
        non_events=formula.non_events.label if formula.non_events else None,
        quantile=options.quantile,
        family=options.family,
        wording=likelihood.wording,
        least_squares=options.family == "gaussian",
        counts_events=estimate.events is not None,
        bias_reduced=estimate.bias_reduced,
        has_intervals=all(
            np.isfinite(estimate.covariance[c, c]).any() for c in model.design.smooths
        ),
        coxph_errors=False,
        statistics=fit.statistics,
        method=options.method,
        intercept=options.intercept,
        vcov=options.vcov,
        robust=options.vcov == "robust" or REFUTED in estimate.notes,
        estimated_dispersion=bool(np.isfinite(likelihood.dispersion.degrees(1.0)))
        and options.quantile is None,
        study=estimate.tables is not None,
        site=options.site,
        splits=1 if options.method == "pooled" else options.splits,
        cluster=options.cluster,
        clusters=estimate.clusters,
        weights=options.weights,
        own_terms=[term.label for term in terms if term.scope == "site"],
        shared_terms=[term.label for term in terms if term.scope == "common"],
        random_terms=random,
        offsets=[offset.label for offset in formula.offsets],
        baselines={name: found[0] for name, found in model.levels.items() if name != response},
        sparse=len(estimate.sparse.names) if estimate.sparse else 0,
        corrections=_corrections(estimate.notes) if estimate.sparse else [],
        level=level,
        smooths=[],
        coefficients=fit.coefficients(level),
        components=fit.variance_components(level) if estimate.random else None,
        selected=fit.selected(),
        rows=fit.rows,
        spread=pd.DataFrame({"site": estimate.names, "rows": rows, "events": events, "sd": sd}),
        notes=fit.notes,
        version=__version__,
    )


def gather_tests(fit: Queries) -> Tests:
    """Each test of a curve costs the cube of the number of functions in all curves."""
    terms, names = fit.test_terms(), fit.smooths
    apart = [
        s for each in curves_by_term(fit.estimate.model) if len(each) <= MOST_APART for s in each
    ]
    return Tests(
        flat={s: _flat(fit, s, terms) for s in apart},
        linear={s: _tested(fit.test_curve, "linear", names[s]) for s in apart},
        common={s: _same_curve(fit, s) for s in apart},
        heterogeneity=_tested(fit.test_heterogeneity),
        terms=terms,
        proportional=_tested(fit.test_proportional) if fit.estimate.extras else None,
    )


def _smooth(
    fit: Queries, places: list[int], level: float, reference: float | None, extremes: bool
) -> Curve | Groups:
    model = fit.estimate.model
    curves = [gather_curve(fit, s, level, reference, extremes) for s in places]
    if len(curves) == 1:
        return curves[0]
    anchor, first = difference_reference(fit.estimate, places[0], reference), curves[0].group
    return Groups(
        curves=curves,
        differences=[gather_curve(fit, s, level, anchor, against=first) for s in places[1:]],
        equal=_tested(fit.test_curve, "equal", model.smooth_terms[model.sources[places[0]]].name),
        residuals=binned_residuals(fit.estimate, places),
    )


def _tested(test: Callable[..., TestResult], *arguments: Any) -> Tested:
    try:
        result = test(*arguments)
    except CommonCurveError as error:
        return Tested(str(error))
    return Tested(result.description, result.p_value, result.table, result.curves)


def _flat(fit: Queries, s: int, terms: pd.DataFrame) -> Tested:
    """The joint `terms` have this test already, unless the curve holds the model's level."""
    curve = fit.estimate.model.smooths[s]
    p_value = terms.loc[terms["term"] == f"s({curve.name})", "p_value"].iloc[0]
    if curve.has_level or np.isnan(p_value):
        return _tested(fit.test_curve, 0, curve.name)
    return Tested(f"Penalised likelihood ratio test that s({curve.name}) is flat.", float(p_value))


def _same_curve(fit: Queries, s: int) -> Tested:
    """A random curve is the same at every site if its variance is zero."""
    name = fit.smooths[s]
    if site_curve(fit.estimate, s) is None:
        return _tested(fit.test_common_curve, name)
    p_value = fit.variance_components().set_index("term").loc[f"s({name})", "p_value"]
    return Tested(f"Test that the variance of s({name}) between sites is zero.", float(p_value))


def _corrections(notes: list[str]) -> list[str]:
    """What a sparse fit adjusted for in place of the weak columns, as its note records."""
    from commoncurve.wide.notes import CORRECTED

    note = next((note for note in notes if note.startswith(CORRECTED)), "")
    kinds = {
        "principal component": "principal components found across sites",
        "polygenic score": "polygenic scores learnt from these data",
    }
    return [phrase for word, phrase in kinds.items() if word in note]
