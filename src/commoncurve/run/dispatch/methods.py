"""The estimators by name, and what each supports."""

from collections.abc import Callable

from commoncurve.engine.fitting.census import Census, take_census
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.grouped.terms import beyond_groups
from commoncurve.engine.fitting.pooled import pooled
from commoncurve.engine.messages.exchange import Exchange, carried
from commoncurve.engine.messages.stacks import Message
from commoncurve.engine.variance import variance_of
from commoncurve.errors import CommonCurveError
from commoncurve.inference.imputations import imputed
from commoncurve.model.coding import random_terms, shared_terms
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options
from commoncurve.published.average import average
from commoncurve.published.projected import paper
from commoncurve.wide.fit import pooled_sparse

METHODS: dict[str, Callable[[Census], Exchange[Estimate]]] = {
    "pooled": lambda census: pooled_sparse(census) if census.survey.sparse else pooled(census),
    "average": average,
    "projected": paper,
    "plugin": paper,
    "naive": paper,
}


def check_supported(options: Options) -> None:
    """Refuse, before any row is read, what the method cannot do. Only `pooled` does it all."""
    formula, average = parse_formula(options.formula), options.method == "average"
    _check_series(options)
    variance_of(options)
    if formula.joints and (options.sparse or options.method != "pooled"):
        raise CommonCurveError(
            f"{formula.joints[0].label} needs method='pooled', and cannot go with sparse=, whose "
            "search guards only curves and linear terms against confounding."
        )
    if formula.groups and (feature := beyond_groups(options)):
        raise CommonCurveError(
            f"{feature} works with random effects of the site alone, and not beside the terms of "
            f"{formula.groups[-1].label!r}. Give one factor as site=, with intercept='random'."
            + " Or leave out cluster=, and add its column as (1 | g)."
            * bool(options.cluster)
        )
    for name in ("strata", "imputation"):
        if getattr(options, name) and (options.sparse or options.method != "pooled"):
            raise CommonCurveError(f"{name}= needs method='pooled', and cannot go with sparse=.")
    if options.method == "pooled":
        return
    if not formula.smooths:
        raise CommonCurveError(f"method={options.method!r} needs an s() term. Use method='pooled'.")
    smooth = formula.smooths[0]
    asked = {
        f"family={options.family!r}": options.method not in options.outcome_family.methods,
        f"vcov={options.vcov!r}": options.vcov not in ("robust", "model"),
        "weights=": options.weights is not None,
        "cluster=": options.cluster is not None,
        "several s() terms": len(formula.smooths) > 1,
        "by=": smooth.by is not None,
        "random effects": options.mixed,
        "shared=": bool(shared_terms(options)),
        "sparse=": average and bool(options.sparse),
        f"basis={smooth.basis!r}": not average and smooth.basis != "bspline",
        "penalty=": not average and bool(smooth.penalty),
    }
    for feature, wanted in asked.items():
        if wanted:
            raise CommonCurveError(
                f"method={options.method!r} does not support {feature}. Use method='pooled'."
            )


def _check_series(options: Options) -> None:
    """Refuse what does not go with `time=`, lags or `ns()`."""
    formula = parse_formula(options.formula)
    if options.time:
        options.outcome_family.check_periods()
    splines = [term for term in formula.terms if term.variables[0].df]
    grouped = {label for group in formula.groups for label in group.curves}
    refusals = {
        "lag= needs time=, the column of each row's date or step.": formula.lags
        and not options.time,
        "time= cannot go with strata= or imputation=.": options.time
        and (options.strata or options.imputation),
        "time= and ns() need method='pooled', and cannot go with sparse=.": (
            options.time or splines
        )
        and (options.sparse or options.method != "pooled"),
        "ns() cannot be random.": {*splines} & {*random_terms(options)[0]},
        "A curve with lag= can differ only by site, with random=.": formula.lags.keys() & grouped,
    }
    if refused := next((text for text, holds in refusals.items() if holds), None):
        raise CommonCurveError(refused)


def estimator(options: Options, few_rounds: bool = False) -> Exchange[Estimate]:
    """The whole exchange for a fit. `few_rounds` is as in `Census`."""
    check_supported(options)
    census = yield from take_census(options, few_rounds)
    method = imputed if options.imputation else METHODS[options.method]
    return (yield from options.outcome_family.fitted(census, method))


def run(options: Options, carry: Callable[[Message], Message]) -> Estimate:
    """Fit, with `carry` taking each request to the sites and bringing back their reply."""
    return carried(estimator(options), carry)
