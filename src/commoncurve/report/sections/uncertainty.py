"""The sentences of the methods paragraph that say what shaped the intervals."""

from collections.abc import Iterator

from commoncurve.report.text import percent
from commoncurve.report.view import View


def error_sentences(view: View) -> Iterator[str]:
    """The standard errors, their corrections and the quantiles, as far as this fit used each."""
    if view.vcov in ("robust", "model", "hc0"):
        yield from _errors(view)
    else:  # Nothing is known of an estimator that was added from outside.
        clusters = f", with clustering by {_clusters(view)}" * (view.options.cluster is not None)
        yield f"Standard errors came from the variance estimator {view.vcov!r}{clusters}."
        yield from view.words.assumptions(view.estimate)
        yield "Intervals used t quantiles."
    level = percent(view.level)
    counts = {"curve": len(view.curves), "surface": len(view.surfaces)}
    if over := [f"{'each' if n > 1 else 'the'} {noun}" for noun, n in counts.items() if n]:
        yield (
            f"We give {level} pointwise intervals and a simultaneous band over the range of "
            f"{' and of '.join(over)}."
        )
    if view.groups:
        yield (
            "The difference of two groups' curves had a band of its own, from their joint "
            "covariance, with no allowance for the number of groups."
        )
    if view.curves:
        yield (
            "The interval for the place of a minimum or maximum came from curves simulated from "
            "the covariance of the fit."
        )
    if view.components is not None:
        yield (
            "Intervals for means also allowed for the variation between "
            f"{'groups' if view.grouping else 'sites'}, and used t quantiles with Satterthwaite's "
            "degrees of freedom."
        )
    if view.estimate.random is not None:
        yield (
            f"The {level} range for a new site allowed for the errors in both the mean and the "
            "variance."
        )


def margin_sentences(view: View) -> Iterator[str]:
    if view.margins:
        weighted = "weighted " if any(each.weighted for each in view.margins) else ""
        yield (
            f"Standardised estimates were {weighted}{view.words.average}s of the predictions over "
            "the rows, with delta-method errors that took those rows and their sites as given."
        )
        notes = [view.words.margins_note, *(note for each in view.margins for note in each.notes)]
        yield from dict.fromkeys(filter(None, notes))


def _errors(view: View) -> Iterator[str]:
    options, words, tables = view.options, view.words, view.estimate.tables
    if tables is not None and tables.epsilon is not None:
        yield (
            f"The analysis was differentially private (epsilon = {tables.epsilon:g} for the "
            "study's whole plan): each person's contribution was bounded, and Gaussian noise was "
            "added to every sum. Sandwich standard errors and their degrees of freedom allowed for "
            "it."
        )
        return
    corrected = view.vcov != "model" and options.method in ("pooled", "average")
    kind = words.robust if options.cluster is None else f"robust to clustering by {_clusters(view)}"
    yield f"Standard errors were {'model-based' if view.vcov == 'model' else kind + words.scores}."
    if options.weights is not None:
        yield "The weights were taken as sampling weights, and entered the variance squared."
    yield from _corrections(view) if corrected else words.model_errors(view.model)
    yield from words.assumptions(view.estimate)
    if view.fit.edfs and options.method == "pooled":
        shapes = ["curve's"] * bool(view.curves) + ["surface's"] * bool(view.surfaces)
        yield f"A {' or '.join(shapes)} errors included a term for smoothing bias."
    if (corrected and options.robust) or options.vcov == "likelihood":
        chosen = any(s.penalty is None for s in view.model.formula.smoothed)
        yield from ["Errors were widened for having chosen the smoothness from the data."] * chosen
    if options.cluster is not None:
        source = "degrees of freedom from the effective number of clusters"
    elif corrected:
        source = "degrees of freedom from the effective number of rows behind each estimate"
    else:
        source = "the residual degrees of freedom"
    yield f"Intervals used t quantiles, with {source}."


def _clusters(view: View) -> str:
    return f"{view.options.cluster} ({view.estimate.clusters or 0:,} clusters)"


def _corrections(view: View) -> Iterator[str]:
    clustered = view.options.cluster is not None
    if view.vcov == "hc0":
        yield "The sandwich had no correction for leverage or for small samples (HC0)."
    else:
        if clustered:
            yield "Each cluster's score was corrected for leverage (CR2 for its mean residual)."
        elif view.words.leverage:
            yield view.words.leverage
        yield from view.words.corrections(view.estimate)
