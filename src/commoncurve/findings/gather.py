"""From a fit to the plain tables that `present` shows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from commoncurve import __version__
from commoncurve.arrays import Floats
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.fitting.assembly import REFUTED
from commoncurve.formula.parser import parse_formula
from commoncurve.inference.random_effects import site_curve
from commoncurve.present.facts import Curve, Facts, Tested, Tests

if TYPE_CHECKING:
    from commoncurve.inference.outcome import TestResult
    from commoncurve.queries import Queries

# A value to compare each curve with. None stands for the only curve.
Reference = float | Mapping[str | None, float] | None

CURVE_POINTS = 401
BRIEF_POINTS = 12
# Narrower bins would show false spikes where two whole-number values happen to share one.
MERGED_BINS = 3


def gather(
    fit: Queries, level: float = 0.95, reference: Reference = None, extremes: bool = False
) -> Facts:
    """`extremes` asks for each curve's minimum and maximum, which take a simulation."""
    estimate = fit.estimate
    model, options = estimate.model, estimate.model.options
    formula, likelihood = model.formula, model.likelihood
    terms = [term for term, _ in model.design.linear_terms if term.variables]
    random = [term.label for term in terms if term.scope == "site" and term.random]
    terms = [term for term in terms if term.label not in random]
    response = formula.response.label
    anchors = _reference_values(fit.smooths, reference)
    rows = [estimate.accounts.used[name] for name in estimate.names]
    sd = np.where(estimate.sites.residual_degrees >= 1, estimate.sites.dispersion, np.nan) ** 0.5
    events = np.nan if estimate.site_events is None else estimate.site_events
    return Facts(
        formula=" ".join(options.formula.split()),
        response=response,
        event=model.levels.get(response, ["0", "1"])[1] if likelihood.two_valued else None,
        family=options.family,
        wording=likelihood.wording,
        least_squares=likelihood.quadratic,
        bias_reduced=likelihood.counts_events and not model.design.random.all(),
        statistics=fit.statistics,
        method=options.method,
        intercept=options.intercept,
        vcov=options.vcov,
        robust=options.vcov == "robust" or REFUTED in estimate.notes,
        estimated_dispersion=likelihood.dispersion is None,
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
        curves=[_curve(fit, s, level, anchor, extremes) for s, anchor in enumerate(anchors)],
        coefficients=fit.coefficients(level),
        components=fit.variance_components(level) if estimate.random else None,
        selected=fit.selected(),
        rows=fit.rows,
        spread=pd.DataFrame({"site": estimate.names, "rows": rows, "events": events, "sd": sd}),
        notes=fit.notes,
        version=__version__,
    )


def gather_tests(fit: Queries) -> Tests:
    return Tests(
        flat=[_tested(fit.test_curve, 0, name) for name in fit.smooths],
        linear=[_tested(fit.test_curve, "linear", name) for name in fit.smooths],
        common=[_same_curve(fit, s) for s in range(len(fit.smooths))],
        heterogeneity=_tested(fit.test_heterogeneity),
        terms=fit.test_terms(),
    )


def reference_values(formula: str, reference: Reference) -> list[float | None]:
    """The reference value of each of a formula's curves."""
    return _reference_values([s.variable.label for s in parse_formula(formula).smooths], reference)


def _reference_values(names: list[str], reference: Reference) -> list[float | None]:
    if not isinstance(reference, Mapping):
        reference = {} if reference is None else {None: reference}
    for name in reference:
        if name is None and len(names) > 1:
            raise CommonCurveError(
                f"There are several curves, so a reference must name one of {listing(names)}."
            )
        if name is not None and name not in names:
            raise CommonCurveError(
                f"The reference names {name!r}, which has no curve." + nearest(name, names)
            )
    return [reference.get(name, reference.get(None)) for name in names]


def _tested(test: Callable[..., TestResult], *arguments: Any) -> Tested:
    try:
        result = test(*arguments)
    except CommonCurveError as error:
        return Tested(str(error))
    return Tested(result.description, result.p_value, result.table, result.curves)


def _same_curve(fit: Queries, s: int) -> Tested:
    """A random curve is the same at every site if its variance is zero."""
    name = fit.smooths[s]
    if site_curve(fit.estimate, s) is None:
        return _tested(fit.test_common_curve, name)
    p_value = fit.variance_components().set_index("term").loc[f"s({name})", "p_value"]
    return Tested(f"Test that the variance of s({name}) between sites is zero.", float(p_value))


def _corrections(notes: list[str]) -> list[str]:
    """What a sparse fit adjusted for in place of the weak columns, as its note records."""
    from commoncurve.selection.notes import CORRECTED

    note = next((note for note in notes if note.startswith(CORRECTED)), "")
    kinds = {
        "principal component": "principal components found across sites",
        "polygenic score": "polygenic scores learnt from these data",
    }
    return [phrase for word, phrase in kinds.items() if word in note]


def _curve(fit: Queries, s: int, level: float, reference: float | None, extremes: bool) -> Curve:
    model, fitted, name = fit.estimate.model, fit.estimate.curves[s], fit.smooths[s]
    spline, smooth = model.smooths[s].spline, model.formula.smooths[s]
    # Half the points follow the knots, which crowd where a skewed variable has its rows.
    even = np.linspace(0, 1, CURVE_POINTS // 2 + 1)
    crowded = np.interp(
        even[1:] - even[1] / 2, np.linspace(0, 1, len(spline.breaks)), spline.breaks
    )
    grid = np.unique(spline.from_unit(np.concatenate([even, crowded])))
    if reference is not None and spline.low <= reference <= spline.high:
        grid = np.union1d(grid, [reference])
    brief = _round_values(spline.low, spline.high)
    table = fit.curve(np.concatenate([grid, brief]), level, reference, smooth=name)
    starts = np.arange(0, len(fitted.density), MERGED_BINS)
    edges = spline.from_unit(np.append(starts / len(fitted.density), 1))
    rows = np.add.reduceat(fitted.density, starts)
    residuals = None
    if fitted.residuals is not None:
        cuts = spline.from_unit(np.concatenate([[0], model.smooths[s].bins, [1]]))
        residuals = _binned(cuts, fitted.residuals)
    return Curve(
        variable=name,
        basis=smooth.basis,
        functions=fitted.functions,
        edf=fitted.edf,
        fixed_penalty=smooth.penalty is not None,
        reference=reference,
        ratio=None if reference is None else model.likelihood.wording.ratio,
        table=table.iloc[: len(grid)],
        brief=table.iloc[len(grid) :],
        density=pd.DataFrame({"left": edges[:-1], "right": edges[1:], "rows": rows}),
        residuals=residuals,
        extremes=_extremes(fit, s, level) if extremes else None,
    )


def _extremes(fit: Queries, s: int, level: float) -> pd.DataFrame:
    from commoncurve.inference.extremes import SIGNS, extreme_table

    return extreme_table(fit.estimate, s, level, list(SIGNS))


def _round_values(low: float, high: float) -> Floats:
    """A few evenly spaced round numbers within a range."""
    least = (high - low) / (BRIEF_POINTS - 1)
    steps = np.array([1, 2, 2.5, 5, 10]) * 10 ** np.floor(np.log10(least))
    step = steps[steps >= least * (1 - 1e-9)][0]
    return np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1) * step


def _binned(cuts: Floats, moments: Floats) -> pd.DataFrame:
    """From each bin's count, sum and sum of squares. A bin of one row has no spread to show."""
    kept = moments[:, 0] > 1
    rows, sums, squares = moments[kept].T
    sd = np.sqrt(np.maximum(squares - sums**2 / rows, 0) / (rows - 1))
    edges = {"left": cuts[:-1][kept], "right": cuts[1:][kept]}
    return pd.DataFrame(edges | {"rows": rows, "mean": sums / rows, "sd": sd})
