"""Joins a fit to `present`, which knows only tables.

Matplotlib and the tests load only for what needs them, so a summary is quick.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from commoncurve.report.findings.between_sites import pooled_terms, site_lines
from commoncurve.report.findings.gather import gather, gather_tests
from commoncurve.report.findings.references import Reference, reference_values
from commoncurve.report.present.document import Section, as_text
from commoncurve.report.present.margins import Margins, margins_parts
from commoncurve.report.present.summary import sections

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from commoncurve.inference.queries import Queries
    from commoncurve.report.present.facts import Facts, Tests

    # One or more tables of `Fit.margins`.
    Tables: TypeAlias = pd.DataFrame | Sequence[pd.DataFrame] | None

__all__ = ["everything", "notebook", "plot", "reference_values", "report", "summary"]


MOST_MARGINS = 24


def summary(
    fit: Queries, level: float = 0.95, reference: Reference = None, margins: Tables = None
) -> str:
    facts = gather(fit, level, reference)
    parts = [part for m in _margins(margins) for part in margins_parts(facts, m, MOST_MARGINS)]
    *body, notes = sections(facts)
    return as_text([*body, Section("Standardised estimates", parts), notes])


def report(
    fit: Queries,
    level: float = 0.95,
    reference: Reference = None,
    margins: Tables = None,
    found: tuple[Facts, Tests] | None = None,
) -> str:
    """`found` is what `everything` gave for the same arguments, if that is at hand."""
    from commoncurve.report.present import report

    shown = _margins(margins)
    facts, tests = found or everything(fit, level, reference)
    pooled = pooled_terms(fit, facts, tests.heterogeneity.table)
    return report.report(facts, tests, fit.table(level), pooled, _site_lines(fit, facts), shown)


def everything(fit: Queries, level: float, reference: Reference) -> tuple[Facts, Tests]:
    return gather(fit, level, reference, extremes=True), gather_tests(fit)


def notebook(fit: Queries) -> str:
    from commoncurve.report.present import report

    facts = gather(fit)
    return report.notebook(facts, _site_lines(fit, facts))


def plot(fit: Queries, kind: str, ax: Axes | None, **options: Any) -> Axes:
    from commoncurve.report.findings import plotting

    return plotting.plot(fit, kind, ax, options)


def _margins(tables: Tables) -> list[Margins]:
    if tables is None:
        return []
    return list(map(Margins.of, tables if isinstance(tables, list | tuple) else [tables]))


def _site_lines(fit: Queries, facts: Facts) -> dict[str, pd.DataFrame]:
    return {c.variable: site_lines(fit, c, s) for s, c in enumerate(facts.curves) if c.random}
