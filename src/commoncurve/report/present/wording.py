"""The model in words, and a methods paragraph to adapt for a paper."""

from collections.abc import Iterable, Sequence

from commoncurve.report.present import families
from commoncurve.report.present.facts import Curve, Facts, Groups, Tested, Tests
from commoncurve.report.present.margins import Margins
from commoncurve.report.present.text import count, percent, some
from commoncurve.report.present.uncertainty import error_sentences, margin_sentences

PAPER = "Lian, Zhao and Lv (2019)"
BASES = {
    "bspline": "B-spline functions",
    "periodic": "functions of a periodic kernel",
    "sobolev": "functions of a Sobolev kernel",
    "gaussian": "functions of a Gaussian kernel",
    "polynomial": "functions of a polynomial kernel",
}
RATIO = "by a penalised likelihood ratio"
AVERAGED = "and these estimates were averaged with weights proportional to size"
METHODS = {
    "pooled": "The curve was estimated from the rows of all sites jointly",
    "average": f"The curve was estimated apart at each {{unit}} (Cheng, 2015), {AVERAGED}",
    "projected": f"The projected estimator of {PAPER} was computed at each {{unit}}, {AVERAGED}",
    "plugin": f"The plug-in estimator of {PAPER} was computed at each {{unit}}, {AVERAGED}",
    "naive": f"The naive estimator of {PAPER} was computed at each {{unit}}, {AVERAGED}",
}


def model_in_words(facts: Facts) -> str:
    several = facts.sites > 1
    varying = [curve.variable for curve in facts.curves if curve.random]
    text = f"The model takes {families.predictor(facts)} to {_form(facts)}"
    same = several and facts.curves and not varying
    shapes = "the same shape" if len(facts.curves) == 1 else "the same shapes"
    sentences = [text + (f", with {shapes} at every site." if same else ".")]
    if varying:
        sentences.append(
            f"Each site's curve in {_all(varying)} departs at random from a mean curve."
        )
        if fixed := [curve.variable for curve in facts.curves if not curve.random]:
            names = _all(list(dict.fromkeys(fixed)))
            which = "Every other curve" if set(fixed) & set(varying) else f"The shape in {names}"
            sentences.append(f"{which} is the same at every site.")
    own, shared = facts.own_terms, facts.shared_terms
    if several:
        has = [f"its own {facts.site_level}"] * (facts.intercept == "site")
        has += [f"its own coefficients for {_all(own)}"] * bool(own)
        sentences += [f"Each site has {' and '.join(has)}."] * bool(has)
        random = ["intercepts"] * (facts.intercept == "random")
        random += [f"coefficients for {_all(facts.random_terms)}"] * bool(facts.random_terms)
        if random:
            sentences.append(
                f"The sites' {' and their '.join(random)} are drawn from a normal distribution."
            )
        sentences += [f"All sites share the coefficients for {_all(shared)}."] * bool(shared)
    elif own or shared:
        sentences.append(f"It has linear terms for {_all(shared + own)}.")
    if facts.offsets:
        sentences.append(f"It has an offset, {' + '.join(facts.offsets)}.")
    if facts.sparse:
        sentences.append(
            f"The model also adjusts for a selection from {count(facts.sparse, 'column')}."
        )
    return " ".join(sentences)


def methods(facts: Facts, tests: Tests, margins: Sequence[Margins] = ()) -> str:
    """It claims only what this fit did."""
    dropped = int(facts.rows["dropped"].sum())
    rows = f"We analysed {count(facts.used, 'observation')}"
    rows += f" from {count(facts.sites, 'site')}" * (facts.sites > 1)
    rows += f", after excluding {dropped:,}" * (dropped > 0)
    mixed = "" if facts.components is None else "mixed"
    kind = "partially linear" if facts.curves else "" if facts.wording.model else "linear"
    model = " ".join(filter(None, [kind, facts.wording.model, mixed, "model"]))
    article = "an" if model.startswith(("8", "11th", "18th")) else "a"
    sentences = [f"{rows}, with {article} {model}.", model_in_words(facts)]
    sentences += families.method_sentences(facts)
    sentences += [_basis(facts, smooth) for smooth in facts.smooths]
    if mixed:
        sentences += _random_effects(facts)
    elif facts.curves and (facts.sites > 1 or facts.method != "pooled"):
        unit = "site" if facts.splits == 1 else f"of {facts.splits:,} random splits of each site"
        text = METHODS[facts.method].format(unit=unit) + "."
        sentences.append(text.replace("curve was", "curves were") if facts.curves[1:] else text)
    if facts.sparse:
        sentences.append(
            "Columns were selected by score tests for association with the outcome or with the "
            "modelled variables, combined across sites, after adjusting for any dominant principal "
            "components."
            if facts.method == "pooled"
            else "Columns were selected by cross-validated lassos."
        )
    if facts.corrections:
        sentences.append(
            "To correct for columns that were each too weak to select, each site also adjusted "
            f"for {' and '.join(facts.corrections)}."
        )
    if facts.bias_reduced:
        which = " of the sites' fixed coefficients" if mixed or facts.cox else ""
        sentences.append(
            f"The score equations{which} had a Firth-type adjustment for small-sample bias."
        )
        if not facts.cox:
            sentences.append("For predictions, the intercept was refitted without that adjustment.")
    if facts.weights is not None:
        sentences.append(f"Observations were weighted by {facts.weights}.")
    if facts.has_intervals:
        sentences += [*error_sentences(facts), *(_random_errors(facts) if mixed else ())]
    sentences += margin_sentences(facts, margins)
    centre = "mean" if any(curve.random for curve in facts.curves) else "common"
    ran: dict[str, Iterable[Tested]] = {
        f"whether a curve was flat or straight, {RATIO}": tests.flat.values(),
        "whether the groups' curves had one shape": [groups.equal for groups in facts.groups],
        f"whether the sites departed from the {centre} curve": tests.common.values(),
        "whether coefficients differed between sites": [tests.heterogeneity],
    }
    done = [what for what, group in ran.items() if any(t.p_value is not None for t in group)]
    if not tests.flat and tests.terms["p_value"].iloc[: len(facts.curves)].notna().any():
        done.insert(0, f"whether a curve was flat, {RATIO}")
    if tests.proportional and tests.proportional.p_value is not None:
        done.append("whether hazards were proportional, by a score test for trends in rank of time")
    if tests.terms["p_value"].iloc[len(facts.curves) + len(facts.groups) :].notna().any():
        done.append("whether each linear term was zero, by a joint test of its coefficients")
    if done:
        sentences.append(f"We tested {some(done, separator='; ')}.")
    return " ".join([*sentences, f"Analyses used commoncurve {facts.version}."])


def sources(facts: Facts) -> list[str]:
    if facts.method == "pooled":
        return []
    if facts.method == "average":
        return [
            "Cheng (2015). Semi-nonparametric inferences for massive data. Seminar at NCSU, on "
            "joint work with Tianqi Zhao and Han Liu."
        ]
    return [
        f"{PAPER}. Projected spline estimation of the nonparametric function in high-dimensional "
        "partially linear models for massive data. Annals of Statistics."
    ]


def _all(names: list[str]) -> str:
    return some(names, 20)


def _form(facts: Facts) -> str:
    """How the outcome depends on the variables that have curves."""
    plain = [curve.variable for curve in facts.curves if curve.by is None]
    forms = [f"a smooth curve in {'each of ' if plain[1:] else ''}{_all(plain)}"] if plain else []
    forms += [
        f"a smooth curve in {first.variable} for each level of {first.by}"
        for first in (groups.curves[0] for groups in facts.groups)
    ]
    forms += [
        f"a line in {curve.by} whose slope varies smoothly with {curve.variable}"
        for curve in facts.curves
        if curve.multiplier
    ]
    if forms:
        return f"follow {', plus '.join(forms)}"
    return "be a sum of linear terms, with no curve"


def _basis(facts: Facts, smooth: Curve | Groups) -> str:
    curves = smooth.curves if isinstance(smooth, Groups) else [smooth]
    functions = _span([curve.functions for curve in curves], "d")
    each = " each" if curves[1:] else ""
    text = f"{smooth.name}{each} used {functions} {BASES[curves[0].basis]}"
    if facts.method not in ("pooled", "average"):
        return f"{text}, with no penalty."
    how = "fixed in advance"
    if not curves[0].fixed_penalty:
        how = f"chosen{' for each' if each else ''} by restricted maximum likelihood"
    degrees = _span([curve.edf for curve in curves], ".1f")
    return f"{text}, with a penalty {how} ({degrees} effective degrees of freedom)."


def _span(values: Sequence[float], style: str) -> str:
    return " to ".join(dict.fromkeys(format(end, style) for end in (min(values), max(values))))


def _random_effects(facts: Facts) -> list[str]:
    assert facts.components is not None
    how = "restricted maximum likelihood"
    if facts.cox:
        how += " on a quadratic approximation to the penalised partial likelihood"
    elif facts.counts_events:
        how += " on the working model, with second-order penalised quasi-likelihood"
    elif not facts.least_squares:
        how += " on the working model"
    sentences = [
        f"All sites were fitted jointly, and the variances between them estimated by {how}."
    ]
    curves = sum(curve.random for curve in facts.curves)
    if len(facts.components) - curves > 1:
        sentences.append("The random coefficients had an unstructured covariance.")
    if curves:
        sentences.append(
            "A site's departure from a mean curve was a sum of a few smooth functions with "
            "independent normal coefficients."
        )
    return [*sentences, "Each site's random effects were shrunken towards the mean."]


def _random_errors(facts: Facts) -> list[str]:
    return [
        "Intervals for means also allowed for the variation between sites, and used t quantiles "
        "with Satterthwaite's degrees of freedom.",
        f"The {percent(facts.level)} range for a new site allowed for the errors in both the mean "
        "and the variance.",
    ]
