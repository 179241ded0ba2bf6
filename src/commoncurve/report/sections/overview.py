"""What was fitted to how many rows, and the fit's notes."""

from collections.abc import Iterator

import pandas as pd

from commoncurve.report.document import SUMMARY, Form, Section
from commoncurve.report.sections.model import model_in_words
from commoncurve.report.sections.rows import losses
from commoncurve.report.sections.uncertainty import design
from commoncurve.report.text import count, some, upper_first
from commoncurve.report.view import View

ERRORS = {
    "robust": "robust errors",
    "model": "model-based errors",
    "hc0": "uncorrected robust errors (HC0)",
}


def opening(view: View, form: Form) -> Iterator[Section]:
    lines = [
        *_settings(view),
        *view.words.outcome(view.estimate),
        *_statistics(view),
        *losses(view),
    ]
    title = " ".join(view.options.formula.split())
    yield Section(title, [model_in_words(view), " ".join(lines)] if form.report else lines)


def notes(view: View, form: Form) -> Iterator[Section]:
    yield Section("Notes", view.fit.notes)


def _settings(view: View) -> Iterator[str]:
    options = view.options
    sites = f" at {count(view.sites, 'site')}" if len(view.fit.rows) > 1 else ""
    column = f" ({options.site})" if options.site and sites else ""
    yield f"{count(view.fit.n_used, 'row')} used{sites}{column}."
    settings = [f"Method {options.method}", f"family {options.family}"]
    if options.splits > 1 and options.method != "pooled":
        settings.append(f"{options.splits:,} splits of each site")
    settings += [f"weights {options.weights}"] * (options.weights is not None)
    errors = ERRORS.get(view.vcov, f"errors by vcov={view.vcov!r}")
    if options.strata is not None:
        settings.append(f"{'errors' if view.vcov == 'robust' else errors} for {design(view)}")
    elif options.cluster is not None:
        clusters = f"clustered by {options.cluster_name} ({view.estimate.clusters or 0:,} clusters)"
        settings.append(f"{'errors' if view.vcov == 'robust' else errors} {clusters}")
    elif view.has_intervals:
        settings.append(errors)
    yield ", ".join(settings) + "."
    if copies := len(view.estimate.imputations):
        yield f"Pooled over {copies:,} imputations ({options.imputation})."
    if view.estimate.random is not None:
        random = ["the intercept"] * (options.intercept == "random") + view.labels.random
        random += [f"s({curve.variable})" for curve in view.curves if curve.random]
        yield f"Random between sites: {some(list(dict.fromkeys(random)), SUMMARY.terms)}."
    if view.grouping:
        yield f"Random: {some(view.grouping, SUMMARY.terms, '; ')}."


def _statistics(view: View) -> Iterator[str]:
    """One sentence, with only the figures that mean something for the family."""
    found = view.fit.statistics
    figures = list(view.words.figures(view.model, found))
    if pd.notna(found["deviance_explained"]):
        figures.append(f"deviance explained {found['deviance_explained']:.1%}")
    if pd.notna(found["aic"]):
        figures.append(f"{'conditional ' * (view.components is not None)}AIC {found['aic']:,.1f}")
    if figures:
        yield upper_first(", ".join(figures)) + "."
