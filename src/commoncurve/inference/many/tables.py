"""Tables of all the outcomes: their tests, with false discovery rates, and any other in turn."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.stack import Stacks
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.inference.coefficients import reported
from commoncurve.inference.curve_test import beyond_fitted, under_null
from commoncurve.inference.many.estimates import Unstacked, symmetric
from commoncurve.inference.quadratic import weighted_tail
from commoncurve.inference.site_scores import make_units, summaries_of
from commoncurve.inference.term_tests import Joint, curve_note, named_terms, tests_by_term
from commoncurve.linalg.arrays import Floats
from commoncurve.model.options import check_choice


def stacked(
    fits: Stacks, parts: list[Unstacked], columns: Callable[[Estimate], Mapping[str, np.ndarray]]
) -> pd.DataFrame:
    """Each outcome's `columns`, one after another in the data's order."""
    found = {name: columns(estimate) for part in parts for name, estimate in part.estimates()}
    names = [name for name in fits.outcomes if name in found]
    table = {key: np.concatenate([found[name][key] for name in names]) for key in found[names[0]]}
    counts = [len(found[name]["estimate"]) for name in names]
    first = "(outcome)" if "outcome" in table else "outcome"
    return pd.DataFrame({first: np.repeat(np.array(names, object), counts)} | table)


def tests_table(fits: Stacks, parts: list[Unstacked], term: str | None, null: str) -> pd.DataFrame:
    """A row for each outcome and term. The q-values are within each term."""
    check_choice("null", null, ["flat", "linear"])
    terms = _chosen_terms(parts, term)
    rows = [row for part in parts for row in _tests(part, terms, null)]
    table = pd.DataFrame(rows, columns=["outcome", "term", *Joint._fields])
    rates = table.groupby("term")["p_value"].transform(lambda p: q_values(p.to_numpy()))
    table.insert(5, "q_value", rates)
    order = np.argsort(pd.Index(fits.outcomes).get_indexer(table["outcome"]), kind="stable")
    return table.iloc[order].reset_index(drop=True)


def q_values(p_values: Floats) -> Floats:
    """The least false discovery rate at which each is found (Benjamini and Hochberg, 1995).

    The kth smallest of n has the least of p_j * n / j over j >= k. A NaN is no test.
    """
    count, found = int(np.isfinite(p_values).sum()), np.full(len(p_values), np.nan)
    falling = np.argsort(p_values)[:count][::-1]
    found[falling] = np.minimum.accumulate(p_values[falling] * count / np.arange(count, 0, -1))
    return found


def _chosen_terms(parts: list[Unstacked], term: str | None) -> set[str]:
    """By default the curves or, if there are none, the linear terms."""
    models = [part.stack.model for part in parts]
    curves = {f"s({curve.name})": curve.label for model in models for curve in model.smooths}
    linear = {each.label for model in models for each, _ in named_terms(model)}
    if term is None:
        return set(curves) or linear
    if term in linear or term in curves:
        return {term}
    if found := {name for name, label in curves.items() if term in (label, f"s({label})")}:
        return found
    known = [*curves, *sorted(linear)]
    raise CommonCurveError(
        f"The formula has no term {term!r}."
        + (nearest(str(term), known) or f" It has {listing(known)}.")
    )


def _tests(part: Unstacked, terms: set[str], null: str) -> Iterator[tuple[object, ...]]:
    """Each outcome's test of each term. A lone curve is tested for all outcomes at once."""
    curves = [f"s({curve.name})" for curve in part.stack.model.smooths]
    if null != "flat" and not terms & {*curves}:
        raise CommonCurveError(f"null={null!r} is a test of a curve.")
    if len(curves) == 1 and terms == {*curves}:
        yield from ((name, curves[0], *test) for name, test in _of_one_curve(part, null))
        return
    for name, estimate in part.estimates():
        for label, test in tests_by_term(estimate, reported(estimate), null):
            if label in terms:
                yield name, label, *test()


def _of_one_curve(part: Unstacked, null: str) -> Iterator[tuple[str, Joint]]:
    """As `at_pooled_fit`. With no other curve, all outcomes are tested in the same directions."""
    first = part.estimate(part.stack.batches[0], 0, named=False)
    units = make_units(first, summaries_of(first, "tests"), by_piece=True, apart=False)
    contrasts = part.dual.T @ beyond_fitted(units, *under_null(first, units, null, 0)[:2])
    note = curve_note(first, 0, null)
    for batch in part.stack.batches:
        values = np.square(batch.vector @ contrasts).sum(axis=1)
        weights = np.linalg.eigvalsh(contrasts.T @ symmetric(batch.meat) @ contrasts)
        p_values = weighted_tail(values, weights, part.curve_degrees(batch)[:, 0])
        statistics = values * batch.residual_degrees / batch.site_squares.sum(axis=1)
        figures = np.column_stack([batch.edfs, statistics, p_values]).tolist()
        for name, (edf, statistic, p_value) in zip(batch.outcomes, figures, strict=True):
            yield name, Joint(edf, statistic, p_value, note)
