"""A methods paragraph to adapt for a paper. It claims only what the fit did."""

from collections.abc import Iterator, Sequence

from commoncurve import __version__
from commoncurve.report.curves import Curve, Groups
from commoncurve.report.document import Form, Section
from commoncurve.report.hypotheses import ran
from commoncurve.report.sections.curves import variants
from commoncurve.report.sections.model import model_in_words
from commoncurve.report.sections.uncertainty import error_sentences, margin_sentences
from commoncurve.report.surfaces import LagSurface, Surface
from commoncurve.report.text import count, some
from commoncurve.report.view import View

PAPER = "Lian, Zhao and Lv (2019)"
BASES = {
    "bspline": "B-spline functions",
    "periodic": "functions of a periodic kernel",
    "sobolev": "functions of a Sobolev kernel",
    "gaussian": "functions of a Gaussian kernel",
    "restricted": "functions of a restricted cubic spline",
    "polynomial": "functions of a polynomial kernel",
}
RATIO = "by a penalised likelihood ratio"
AVERAGED = "and these estimates were averaged with weights proportional to size"
METHODS = {
    "pooled": "The {shapes} estimated from the rows of all sites jointly",
    "average": f"The {{shapes}} estimated apart at each {{unit}} (Cheng, 2015), {AVERAGED}",
    "projected": f"The projected estimator of {PAPER} was computed at each {{unit}}, {AVERAGED}",
    "plugin": f"The plug-in estimator of {PAPER} was computed at each {{unit}}, {AVERAGED}",
    "naive": f"The naive estimator of {PAPER} was computed at each {{unit}}, {AVERAGED}",
}


def sections(view: View, form: Form) -> Iterator[Section]:
    yield Section("Methods, to adapt", [methods(view), *_sources(view)])


def methods(view: View) -> str:
    estimate, mixed = view.estimate, view.components is not None
    sentences = [_opening(view), model_in_words(view)]
    sentences += view.words.fitting(estimate, view.fit.statistics)
    sentences += [_basis(view, smooth) for smooth in view.smooths]
    sentences += map(_surface_basis, view.surfaces)
    sentences += _derived(view)
    sentences += _random_effects(view) if mixed else _estimator(view)
    sentences += _selection(view)
    if estimate.bias_reduced:
        sentences += view.words.bias_reduction(estimate)
    if view.options.subset is not None:
        sentences.append(f"The analysis was restricted to observations with {view.options.subset}.")
        sentences += ["The others stayed in the survey's design."] * bool(view.options.strata)
    if view.options.weights is not None:
        sentences.append(f"Observations were weighted by {view.options.weights}.")
    if view.has_intervals:
        sentences += error_sentences(view)
    sentences += margin_sentences(view)
    if tested := list(_tested(view)):
        sentences.append(f"We tested {some(tested, len(tested), '; ')}.")
    return " ".join([*sentences, f"Analyses used commoncurve {__version__}."])


def _opening(view: View) -> str:
    dropped = int(view.fit.rows["dropped"].sum())
    rows = f"We analysed {count(view.fit.n_used, 'observation')}"
    rows += f" from {count(view.sites, 'site')}" * (view.sites > 1)
    rows += f", after excluding {dropped:,}" * (dropped > 0)
    kind = f"partially linear {view.words.model}" if view.fit.edfs else view.words.model or "linear"
    model = " ".join([*kind.split(), *["mixed"] * (view.components is not None), "model"])
    return f"{rows}, with {'an' if model.startswith(('8', '11th', '18th')) else 'a'} {model}."


def _derived(view: View) -> Iterator[str]:
    weighted = "weighted " * (view.options.weights is not None)
    for v in view.model.formula.predictors:
        if v.cut:
            how = f"at its {weighted}quantiles" if v.cut.count else "at given values"
            yield (
                f"{v.label} was divided {how}, into {some(view.model.levels[v.label], 21)}. The "
                "test for trend scored each group by its median."
            )
        elif v.scaled:
            sd = getattr(view.model.derived[v.label], "sd")  # noqa: B009
            yield f"The effect of {v.label} is for one {weighted}standard deviation, {sd:.4g}."


def _estimator(view: View) -> Iterator[str]:
    method, splits = view.options.method, view.options.splits
    counts = {"curve": len(view.curves), "surface": len(view.surfaces)}
    shapes = " and ".join(noun + "s" * (n > 1) for noun, n in counts.items() if n)
    if shapes and (view.sites > 1 or method != "pooled"):
        verb = "were" if sum(counts.values()) > 1 else "was"
        unit = "site" if splits == 1 else f"of {splits:,} random splits of each site"
        yield METHODS[method].format(shapes=f"{shapes} {verb}", unit=unit) + "."


def _selection(view: View) -> Iterator[str]:
    """How sparse columns were chosen, and what the fit notes as standing in for weak ones."""
    if not (view.estimate.sparse and view.estimate.sparse.names):
        return
    from commoncurve.wide.notes import CORRECTED, WIDENED

    yield (
        "Columns were selected by score tests for association with the outcome or with the "
        "modelled variables, combined across sites, after adjusting for any dominant principal "
        "components."
        if view.options.method == "pooled"
        else "Columns were selected by cross-validated lassos."
    )
    note = next((note for note in view.estimate.notes if note.startswith(CORRECTED)), "")
    kinds = {
        "principal component": "principal components found across sites",
        "polygenic score": "polygenic scores learnt from these data",
    }
    if used := [phrase for word, phrase in kinds.items() if word in note]:
        yield (
            "To correct for columns that were each too weak to select, each site also adjusted "
            f"for {' and '.join(used)}."
        )
    if any(note.startswith(WIDENED) for note in view.estimate.notes):
        yield "Errors were widened for any confounding by weak columns that was not ruled out."


def _tested(view: View) -> Iterator[str]:
    """The questions that got an answer."""
    tests, surfaces = view.tests, view.tests.surfaces.values()
    answered = tests.terms["p_value"].notna()
    if not tests.flat and answered.iloc[: len(view.curves)].any():
        yield f"whether a curve was flat, {RATIO}"
    centre = "mean" if any(curve.random for curve in view.curves) else "common"
    asked = {
        f"whether a curve was flat or straight, {RATIO}": [*tests.flat.values()],
        "whether the groups' curves had one shape": [*tests.equal.values()],
        f"whether a surface was flat, {RATIO}": [each["flat"] for each in surfaces],
        "whether a surface was a sum of curves": [each["additive"] for each in surfaces],
        f"whether the sites departed from the {centre} curve": [*tests.common.values()],
        "whether coefficients differed between sites": [tests.heterogeneity],
    }
    asked |= {check.question: [test] for check, test in tests.checks.items()}
    yield from (what for what, group in asked.items() if any(map(ran, group)))
    if answered.iloc[len(view.fit.edfs) + len(view.groups) :].any():
        yield "whether each linear term was zero, by a joint test of its coefficients"


def _sources(view: View) -> list[str]:
    if view.options.method == "pooled":
        return []
    if view.options.method == "average":
        return [
            "Cheng (2015). Semi-nonparametric inferences for massive data. Seminar at NCSU, on "
            "joint work with Tianqi Zhao and Han Liu."
        ]
    return [
        f"{PAPER}. Projected spline estimation of the nonparametric function in high-dimensional "
        "partially linear models for massive data. Annals of Statistics."
    ]


def _basis(view: View, smooth: Curve | Groups) -> str:
    curves = smooth.curves if isinstance(smooth, Groups) else [smooth]
    functions = _span([curve.fitted.functions for curve in curves], "d")
    each = " each" if curves[1:] else ""
    basis = view.model.formula.smooths[view.model.sources[curves[0].s]].basis
    text = f"{smooth.name}{each} used {functions} {BASES[basis]}"
    if view.options.method not in ("pooled", "average") or basis == "restricted":
        return " ".join([f"{text}, with no penalty.", *variants(curves)])
    how = "fixed in advance"
    if curves[0].term.penalty is None:
        how = f"chosen{' for each' if each else ''} by restricted maximum likelihood"
    degrees = _span([curve.fitted.edf for curve in curves], ".1f")
    text = f"{text}, with a penalty {how} ({degrees} effective degrees of freedom)."
    return " ".join([text, *variants(curves)])


def _surface_basis(surface: Surface) -> str:
    """Only `te` is known to be a tensor product."""
    edf = f"{surface.fitted.edf:.1f} effective degrees of freedom"
    if isinstance(surface, LagSurface):
        return (
            f"{surface.name} used natural cubic splines in {surface.variables[0]} and in "
            f"log(1 + lag), with no penalty ({edf} beyond the cumulative curve's)."
        )
    if surface.call.function != "te":
        return f"{surface.name} was the term {surface.term.title} ({edf})."
    margins = list(zip(surface.variables, surface.call.margins, strict=True))
    sizes = [
        f"{size} {'periodic ' * (margin.basis == 'periodic')}functions of {name}"
        for (name, margin), size in zip(margins, surface.fitted.functions, strict=True)
    ]
    fixed = [name for name, margin in margins if margin.penalty is not None]
    how = "chosen by restricted maximum likelihood"
    if fixed:
        how = "fixed in advance" if fixed[1:] else f"fixed for {fixed[0]} and otherwise {how}"
    return (
        f"{surface.name} was a tensor product of cubic splines, with {some(sizes)}, and a penalty "
        f"for each margin, {how} ({edf})."
    )


def _span(values: Sequence[float], style: str) -> str:
    return " to ".join(dict.fromkeys(format(end, style) for end in (min(values), max(values))))


def _random_effects(view: View) -> list[str]:
    assert view.components is not None
    how = f"restricted maximum likelihood{view.words.approximation(view.estimate)}"
    if view.grouping:
        return [
            f"All rows were fitted jointly, and the variances estimated by {how}.",
            "Each random term had an unstructured covariance, and its effects were shrunken.",
        ]
    sentences = [
        f"All sites were fitted jointly, and the variances between them estimated by {how}."
    ]
    curves = len({curve.variable for curve in view.curves if curve.random})
    if len(view.components) - curves > 1:
        sentences.append("The random coefficients had an unstructured covariance.")
    if curves:
        sentences.append(
            "A site's departure from a mean curve was a sum of a few smooth functions with "
            "normal coefficients."
        )
    return [*sentences, "Each site's random effects were shrunken towards the mean."]
