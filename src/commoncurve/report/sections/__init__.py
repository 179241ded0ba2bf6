"""The documents of a fit. A section is a function of the view and the form, listed below."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from commoncurve.report.document import NOTEBOOK, REPORT, SUMMARY, Form, Section, as_text
from commoncurve.report.sections import (
    attributable,
    curves,
    departures,
    differences,
    margins,
    methods,
    overview,
    paper,
    profile,
    residuals,
    rows,
    sparse,
    surfaces,
    terms,
    tests,
    variation,
)
from commoncurve.report.view import View

EVERY, BRIEF = (SUMMARY, NOTEBOOK, REPORT), (SUMMARY, NOTEBOOK)

# In order, with the forms that have each. The first one's title heads the document.
SECTIONS: list[tuple[Callable[[View, Form], Iterable[Section]], Sequence[Form]]] = [
    (overview.opening, EVERY),
    (overview.notes, [REPORT]),
    (curves.sections, EVERY),
    (surfaces.sections, EVERY),
    (attributable.sections, EVERY),
    (paper.sections, EVERY),
    (margins.sections, [REPORT]),
    (tests.sections, [REPORT]),
    (departures.sections, [REPORT]),
    (terms.sections, EVERY),
    (variation.sections, EVERY),
    (differences.sections, [REPORT]),
    (profile.sections, [REPORT]),
    (sparse.sections, EVERY),
    (residuals.sections, [REPORT]),
    (rows.sections, [REPORT]),
    (methods.sections, [REPORT]),
    (margins.sections, BRIEF),
    (overview.notes, BRIEF),
]


def summary(view: View) -> str:
    """Plain text, whose length does not grow with the number of sites."""
    return as_text(_sections(view, SUMMARY))


def report(view: View) -> str:
    from commoncurve.report.html import as_html

    return as_html(_sections(view, REPORT), whole_page=True)


def notebook(view: View) -> str:
    """The summary, with a plot of each curve and surface."""
    from commoncurve.report.html import as_html

    return as_html(_sections(view, NOTEBOOK), whole_page=False)


def _sections(view: View, form: Form) -> list[Section]:
    return [each for build, forms in SECTIONS if form in forms for each in build(view, form)]
