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
        rows = "took those rows and their sites as given"
        if any(each.sampled for each in view.margins):
            rows = "also allowed for the sampling of those rows"
        weighted = "weighted " if any(each.weighted for each in view.margins) else ""
        yield (
            f"Standardised estimates were {weighted}{view.words.average}s of the predictions over "
            f"the rows, with delta-method errors that {rows}."
        )
        if any(each.interaction is not None for each in view.margins):
            yield "The p-value for interaction was Wald's, on the scale of the comparison shown."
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
    if options.strata is not None:
        kind = f"design-based, by linearisation, for {design(view)}"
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
    if options.strata is not None:
        most = f"the design's {view.estimate.most_degrees:,.0f}"
        source = f"Satterthwaite's degrees of freedom, up to {most}"
        source = f"{most} degrees of freedom" if view.vcov == "hc0" else source
    elif options.cluster is not None:
        source = "degrees of freedom from the effective number of clusters"
    elif corrected:
        source = "degrees of freedom from the effective number of rows behind each estimate"
    else:
        source = "the residual degrees of freedom"
    yield f"Intervals used t quantiles, with {source}."
    if count := len(view.estimate.imputations):
        held = ", with the same knots and smoothness," * bool(view.fit.edfs)
        yield (
            f"The model was fitted{held} to each of {count:,} imputations. Estimates and their "
            "covariance were pooled by Rubin's rules, and the degrees of freedom reduced by those "
            "of Barnard and Rubin (1999). Counts are means over the imputations."
        )


def design(view: View) -> str:
    """A survey's units and strata, as far as they kept a row."""
    options, estimate = view.options, view.estimate
    units = f"sampling units ({options.cluster})" if options.cluster_column else "sampled rows"
    return (
        f"{estimate.clusters or 0:,} {units} in {estimate.strata or 0:,} strata ({options.strata})"
    )


def _clusters(view: View) -> str:
    return f"{view.options.cluster_name} ({view.estimate.clusters or 0:,} clusters)"


def _corrections(view: View) -> Iterator[str]:
    clustered = view.options.cluster is not None
    if view.vcov == "hc0":
        yield "The sandwich had no correction for leverage or for small samples (HC0)."
    else:
        if view.options.strata is not None:
            yield "Each contrast between a stratum's units was corrected for its leverage."
        elif view.estimate.periods is not None:
            yield "The errors of curves and shared terms were those of leaving out each period."
        elif clustered:
            yield "Each cluster's score was corrected for leverage (CR2 for its mean residual)."
        elif view.words.leverage:
            yield view.words.leverage
        yield from view.words.corrections(view.estimate)
