"""What exact and private studies of a model share: the census, and the check of a request."""

from collections.abc import Mapping

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.plan import RESIDUAL_BINS
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.survey import SiteCounts, Survey
from commoncurve.engine.messages.totals import SiteTables
from commoncurve.engine.messages.wire import encode
from commoncurve.linalg.arrays import Floats
from commoncurve.model.coding import terms_like
from commoncurve.model.derived import Knots
from commoncurve.model.design import Model
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.names import EACH_PERIOD
from commoncurve.model.options import Options
from commoncurve.model.smooths.histogram import Histogram
from commoncurve.model.smooths.spline import Spline
from commoncurve.model.terms import CumulativeTerm, LagTerm
from commoncurve.study.protocol.checks import Checker
from commoncurve.study.rounds import Arrays

# A reply holds up to two triangles of this many common columns, at 43 bytes a number.
MAX_COLUMNS = 1000


def most_columns(options: Options) -> int:
    """Each period has a triangle too."""
    return MAX_COLUMNS // (3 if options.cluster == EACH_PERIOD else 1)


def survey_of(
    options: Options,
    rows: Mapping[str, int],
    levels: dict[str, list[str]],
    histograms: list[Histogram],
    mean_weight: float = 1.0,
) -> Survey:
    """One whose sums are unknown. Levels keep the codebook's order, which names no event."""
    counts, none = np.array([*rows.values()], np.int64), np.zeros(0, np.int64)
    response = parse_formula(options.formula).response.label
    variables = sorted({v.label for v in options.variables} - levels.keys())
    unknown = np.full((len(rows), len(variables)), np.nan)
    return Survey(
        names=[*rows],
        counts=SiteCounts(rows=counts, sums=unknown, weights=np.asarray(counts * mean_weight)),
        variables=variables,
        levels=levels,
        orders={label: [order] for label, order in levels.items() if label != response},
        histograms=histograms,
        dropped=[],
        outcomes=[],
        sparse=[],
        clusters=none,
        cells=none,
    )


def stacked_tables(clear: Mapping[str, Arrays], names: list[str]) -> SiteTables:
    fields = SiteTables.__struct_fields__
    return SiteTables(**{f: np.concatenate([clear[site][f] for site in names]) for f in fields})


def check_model(request: ModelRequest, options: Options) -> None:
    """Refuse a model that does not follow from the plan. The compiled loops trust its sizes.

    Its terms are coded afresh from the formula, so that no column can single out a person.
    """
    check, model = Checker("The request"), request.model
    formula = parse_formula(options.formula)
    same = {formula.response, formula.competing} == {
        model.formula.response,
        model.formula.competing,
    }
    rest = {"response": formula.response, "other": formula.other}
    same &= vars(model.formula) | rest == vars(formula)
    check.require(same and model.options == options, "its model is not the plan's")
    sizes = len(model.smooth_terms), len(model.joints), model.design.common <= most_columns(options)
    check.require(sizes == (len(formula.smooths), len(formula.joints), True), "it has other curves")
    margins = [spline for joint in model.joints for spline in getattr(joint, "splines", ())]
    for spline in (*(term.spline for term in model.smooth_terms), *margins, *_cubics(model, check)):
        breaks: Floats = spline.breaks
        ordered = breaks.ndim == 1 and len(breaks) > 1 and (np.diff(breaks) > 0).all()
        sound = ordered and (breaks[0], breaks[-1]) == (0, 1) and spline.high > spline.low
        check.require(sound and 1 <= spline.degree <= 30, "its knots are not in order")
    bins = (term.bins for term in model.smooth_terms)
    check.require(
        all(b.ndim == 1 and len(b) < 2 * RESIDUAL_BINS for b in bins), "it has other bins"
    )
    check.shapes(request.setup, shifts=(len(request.names), len(model.design.shifted)))
    check.shapes(request.setup, base=(len(request.names),))
    if not options.mixed:
        coded = structs.replace(model, terms=terms_like(model, options)).with_extra(model.extra)
        tested = [*map(encode, model.family.tested_terms(coded))]
        model = structs.replace(model, terms=[t for t in model.terms if encode(t) not in tested])
        check.require(encode(coded) == encode(model), "its terms are not those of its formula")


def _cubics(model: Model, check: Checker) -> list[Spline]:
    """The splines of lags and of `ns()`, once they are seen to be of the formula's sizes."""
    formula, found = model.formula, [term.spline for term, _ in model.design.blocks(CumulativeTerm)]
    for term, call in zip(model.joints, formula.joints, strict=True):
        if isinstance(term, LagTerm):
            check.require(term.follows(call), "its lags are not those of its formula")
            found.append(term.spline)
    knots = {k: rule.spline for k, rule in model.derived.items() if isinstance(rule, Knots)}
    sizes = {label: len(spline.breaks) - 1 for label, spline in knots.items()}
    wanted = {variable.label: variable.df for variable in formula.predictors if variable.df}
    check.require(sizes == wanted and len(knots) == len(model.derived), "it has other knots")
    found += knots.values()
    check.require(all(spline.degree == 3 for spline in found), "its splines are not cubic")
    return found
