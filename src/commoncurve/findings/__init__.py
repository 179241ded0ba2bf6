"""Joins a fit to `present`, which knows only tables.

Matplotlib and the tests load only for what needs them, so a summary is quick.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from commoncurve.findings.between_sites import pooled_terms, site_lines
from commoncurve.findings.gather import Reference, gather, gather_tests, reference_values
from commoncurve.present.document import as_text
from commoncurve.present.summary import sections

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from commoncurve.present.facts import Facts
    from commoncurve.queries import Queries

__all__ = ["notebook", "plot", "reference_values", "report", "summary"]


def summary(fit: Queries, level: float = 0.95, reference: Reference = None) -> str:
    return as_text(sections(gather(fit, level, reference)))


def report(fit: Queries, level: float = 0.95, reference: Reference = None) -> str:
    from commoncurve.present import report

    facts, tests = gather(fit, level, reference), gather_tests(fit)
    pooled = pooled_terms(fit, facts, tests.heterogeneity.table)
    return report.report(facts, tests, pooled, _site_lines(fit, facts))


def notebook(fit: Queries) -> str:
    from commoncurve.present import report

    facts = gather(fit)
    return report.notebook(facts, _site_lines(fit, facts))


def plot(fit: Queries, kind: str, ax: Axes | None, **options: Any) -> Axes:
    from commoncurve.findings import plotting

    return plotting.plot(fit, kind, ax, options)


def _site_lines(fit: Queries, facts: Facts) -> dict[str, pd.DataFrame]:
    return {c.variable: site_lines(fit, facts, s) for s, c in enumerate(facts.curves) if c.random}
