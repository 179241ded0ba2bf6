"""The sentences of the methods paragraph that say what shaped the intervals."""

from collections.abc import Iterator, Sequence

from commoncurve.report.present.facts import Facts
from commoncurve.report.present.margins import Margins
from commoncurve.report.present.text import percent


def error_sentences(facts: Facts) -> Iterator[str]:
    """The standard errors, their corrections and the quantiles, as far as this fit used each."""
    summed = facts.method in ("pooled", "average")
    yield _kind(facts)
    if facts.weights is not None:
        yield "The weights were taken as sampling weights, and entered the variance squared."
    if facts.robust and summed:
        yield from _corrections(facts)
    elif facts.estimated_dispersion and not facts.least_squares:
        yield "They were scaled by the estimated dispersion."
    if facts.quantile is not None:
        yield from _density(facts)
    if "shape" in facts.statistics and not facts.estimated_dispersion:
        yield "The estimated shape was taken as known."
    if facts.curves and facts.method == "pooled":
        yield "A curve's errors included a term for smoothing bias."
    if summed and facts.vcov == "robust" and not all(c.fixed_penalty for c in facts.curves):
        yield "Errors were widened for having chosen the smoothness from the data."
    if facts.cluster is not None:
        degrees = "degrees of freedom from the effective number of clusters"
    elif facts.robust and summed:
        degrees = "degrees of freedom from the effective number of rows behind each estimate"
    else:
        degrees = "the residual degrees of freedom"
    yield f"Intervals used t quantiles, with {degrees}."
    if facts.curves:
        yield (
            f"We give {percent(facts.level)} pointwise intervals and a simultaneous band over the "
            f"range of {'each' if facts.curves[1:] else 'the'} curve."
        )
    if facts.groups:
        yield (
            "The difference of two groups' curves had a band of its own, from their joint "
            "covariance, with no allowance for the number of groups."
        )
    if any(curve.extremes is not None for curve in facts.curves):
        yield (
            "The interval for the place of a minimum or maximum came from curves simulated from "
            "the covariance of the fit."
        )


def margin_sentences(facts: Facts, margins: Sequence[Margins]) -> Iterator[str]:
    if margins:
        weighted = "weighted " if any(each.weighted for each in margins) else ""
        yield (
            f"Standardised estimates were {weighted}{facts.average}s of the predictions over the "
            "rows, with delta-method errors that took those rows and their sites as given."
        )
        if facts.cox:
            yield (
                "Survival came from each site's baseline hazard, interpolated on a coarse grid of "
                "times, and its errors included the baseline's own."
            )
        yield from dict.fromkeys(note for each in margins for note in each.notes)


def _kind(facts: Facts) -> str:
    if facts.cluster is not None:
        errors = f"robust to clustering by {facts.cluster} ({facts.clusters or 0:,} clusters)"
    elif not facts.robust:
        errors = "model-based"
    else:
        errors = "robust to unequal variance" if facts.has_spread else "robust"
    if facts.cox and facts.robust:
        errors += ", from the score residuals of Lin and Wei"
    return f"Standard errors were {errors}."


def _density(facts: Facts) -> Iterator[str]:
    yield "Errors rested on the kernel's estimate of the outcome's density at the quantile."
    if (
        facts.sites > 1
        and facts.components is None
        and (facts.own_terms or facts.intercept == "site")
    ):
        yield "For a site's own coefficients, its density was averaged with that of all sites."


def _corrections(facts: Facts) -> Iterator[str]:
    if facts.cluster is not None:
        yield "Each cluster's score was corrected for leverage (CR2 for its mean residual)."
    elif facts.quantile is None:
        yield "Each squared residual was corrected for its leverage (HC2)."
    if facts.cox:
        yield "The model supplied the variance that a residual loses by lying in its own risk set."
    if not facts.least_squares:
        few = "events were few" if facts.counts_events else "few rows lay behind an estimate"
        yield f"Where {few}, the robust variance was moderated towards the model's."
    if facts.coxph_errors:
        yield (
            "Intervals and tests had these corrections, but the standard errors in tables are "
            "uncorrected, like those of R's coxph."
        )
    if facts.study and facts.curves:
        if facts.cluster is not None:
            yield "For privacy, each site blurred its sum of the clusters' scores at random."
        elif facts.weights is not None or facts.event is None:
            yield "For privacy, a curve's errors used squared residuals averaged over nearby rows."
        else:
            yield "For privacy, a curve's errors used the model's variance for each row."
