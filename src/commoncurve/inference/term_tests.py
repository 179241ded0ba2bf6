"""A joint test for each term of the formula."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.assembly import REFUTED
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError
from commoncurve.inference.coefficients import Reported
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.curve_test import curve_test, equality_test, flat_test
from commoncurve.inference.heterogeneity import heterogeneity_test
from commoncurve.inference.random_effects import site_curve
from commoncurve.inference.simultaneous import normal_scores, sidak
from commoncurve.inference.surface import surface_test
from commoncurve.model.derived import Cut
from commoncurve.model.design import Model
from commoncurve.model.terms import LinearTerm


class Joint(NamedTuple):
    df: float
    statistic: float
    p_value: float
    note: str


def term_tests(estimate: Estimate, found: Reported) -> pd.DataFrame:
    """Curves, surfaces and linear terms. A term that cannot be tested has NaN, and the reason."""
    rows = [(name, *test()) for name, test in tests_by_term(estimate, found)]
    return pd.DataFrame(rows, columns=["term", *Joint._fields])


def tests_by_term(
    estimate: Estimate, found: Reported, null: str = "flat"
) -> Iterator[tuple[str, Callable[[], Joint]]]:
    """The name of each test, and what runs it. The `null` is that of the curves."""
    model = estimate.model
    for place, grouped in enumerate(model.smooth_terms):
        for s in (curves := [s for s, source in enumerate(model.sources) if source == place]):
            yield f"s({model.smooths[s].name})", partial(_curve, estimate, s, null)
        if len(curves) > 1:
            yield f"s({grouped.name})", partial(_equality, estimate, curves)
    for place, joint in enumerate(model.joints):
        yield joint.title, partial(_surface, estimate, place)
    for term, columns in named_terms(model):
        yield term.label, partial(_linear, estimate, found, term, columns)
        if isinstance(cut := model.derived.get(term.label), Cut):
            yield f"trend in {term.label}", partial(trend_test, estimate, found, term, columns, cut)
    wide = partial(_untested, "it has too many levels: a random term's variance has a test")
    yield from ((term.label, wide) for term in model.groups if not term.random)


def _linear(estimate: Estimate, found: Reported, term: LinearTerm, columns: list[int]) -> Joint:
    single = term.scope == "common" or len(estimate.names) == 1
    test = (wald_test if single else _at_every_site)(estimate, found, term, columns)
    notes = [test.note, _interactions(estimate.model, term)]
    return test._replace(note="; ".join(filter(None, notes)))


def named_terms(model: Model) -> list[tuple[LinearTerm, list[int]]]:
    """The formula's linear terms, and their places among the names. A random one is its mean."""
    places = list(range(len(model.design.names)))
    return [
        (term, places[model.design.named(columns)])
        for term, columns in model.design.linear_terms
        if term.written and not (term.random and term.scope == "site")
    ]


def wald_test(estimate: Estimate, found: Reported, term: LinearTerm, columns: list[int]) -> Joint:
    """Test that a term's coefficients at the first site, or its shared ones, are all zero."""
    if found.separated[0, columns].any():
        return _untested("the outcome is separated, so a coefficient is infinite")
    if found.undetermined[0, columns].any():
        return _untested("a coefficient is not estimable")
    errors, count = found.errors[0, columns], len(columns)
    if not (errors > 0).all():
        return _untested("the fit gives it no standard error")
    modelled = not estimate.model.options.robust and REFUTED not in estimate.notes
    covariance = found.covariance[0][np.ix_(columns, columns)]
    contrast = Contrast(found.values[0, columns], covariance, found.degrees[0, columns])
    if (result := contrast.wald(known_shape=modelled and not term.random)) is None:
        units = "sites" if term.random else "clusters" if estimate.clusters else "rows"
        return _untested(f"it rests on too few {units} for {count:,} coefficient(s)")
    return Joint(count, *result, "tests the mean over sites" if term.random else "")


def trend_test(
    estimate: Estimate, found: Reported, term: LinearTerm, columns: list[int], cut: Cut
) -> Joint:
    """For a `cut()`, test that its groups' effects have no slope along their medians."""
    if term.scope != "common" and len(estimate.names) > 1:
        return _untested("each site has its own effects, so name the term in shared=")
    if found.missing[0, columns].any() or not (found.errors[0, columns] > 0).all():
        return _untested("a group's effect has no standard error")
    covariance, degrees = found.covariance[0][np.ix_(columns, columns)], found.degrees[0, columns]
    slope = Contrast(found.values[0, columns], covariance, degrees.min()).each(cut.trend[None, 1:])
    statistic = float((slope.estimate / slope.se)[0] ** 2)
    return Joint(1, statistic, float(slope.p_values[0]), "scores each group by its median")


def _surface(estimate: Estimate, place: int) -> Joint:
    try:
        result = surface_test(estimate, place, "flat")
    except CommonCurveError as error:
        return _untested(str(error))
    note = "tests that the surface is flat; df is its edf"
    return Joint(estimate.joints[place].edf, result.statistic, result.p_value, note)


def _curve(estimate: Estimate, s: int, null: str) -> Joint:
    try:
        flat = null == "flat"
        result = flat_test(estimate, s) if flat else curve_test(estimate, null, s, "combined")
    except CommonCurveError as error:
        return _untested(str(error))
    note = curve_note(estimate, s, null)
    return Joint(estimate.curves[s].edf, result.statistic, result.p_value, note)


def curve_note(estimate: Estimate, s: int, null: str) -> str:
    random = site_curve(estimate, s) is not None
    return f"tests that the {'mean curve' if random else 'curve'} is {null}; df is its edf"


def _equality(estimate: Estimate, curves: list[int]) -> Joint:
    try:
        result = equality_test(estimate, curves)
    except CommonCurveError as error:
        return _untested(str(error))
    return Joint(np.nan, result.statistic, result.p_value, "tests that the levels have one shape")


def _at_every_site(
    estimate: Estimate, found: Reported, term: LinearTerm, columns: list[int]
) -> Joint:
    """Test that a term is zero at every site. The statistic is the largest normal score.

    The most extreme site shows an effect at a few, and the mean over sites a slight one at all.
    With p the lesser of their p-values, the test's is 1 - (1 - p)**2.
    """
    try:
        result = heterogeneity_test(estimate, term.label, None, 0.0)
    except CommonCurveError as error:
        return _untested(str(error))
    assert result.table is not None and result.sites is not None
    statistic, p_value = result.statistic, result.p_value
    tested = result.sites["z"].notna().to_numpy().reshape(-1, len(columns))
    most = estimate.most_degrees
    degrees = np.minimum((found.degrees[:, columns] * tested).sum(axis=0), most)
    ratios = (result.table["estimate"] / result.table["se"]).to_numpy()
    note = "tests that it is zero at every site"
    if (known := np.isfinite(ratios)).any():
        largest = np.abs(normal_scores(ratios[known], degrees[known])).max(keepdims=True)
        least = min(p_value, float(sidak(largest, int(known.sum()))[0]))
        statistic, p_value = max(statistic, float(largest[0])), least * (2 - least)
    else:
        note += ", with little power, since the sites have few events: shared= has more"
    if not tested.all():
        note += f"; {(~tested).sum():,} of {tested.size:,} coefficients could not be tested"
    return Joint(int(tested.sum()), statistic, p_value, note)


def _interactions(model: Model, term: LinearTerm) -> str:
    """A term within an interaction is its effect where the other variables are zero."""
    own = set(term.variables)
    others = {v for t, _ in named_terms(model) if own < set(t.variables) for v in t.variables}
    where = [
        f"{name} = {model.levels[name][0] if name in model.levels else 0}"
        for name in sorted(others - own)
    ]
    if curves := [smooth.label for smooth in model.smooth_terms if smooth.by == term.label]:
        return f"is an average over {' and '.join(curves)}"
    return f"holds where {' and '.join(where)}" if where else ""


def _untested(reason: str) -> Joint:
    return Joint(np.nan, np.nan, np.nan, f"not tested: {reason}")
