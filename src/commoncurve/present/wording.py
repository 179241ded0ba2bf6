"""The model in words, and a methods paragraph to adapt for a paper."""

from commoncurve.present.facts import Curve, Facts, Tests
from commoncurve.present.text import count, percent, some

PAPER = "Lian, Zhao and Lv (2019)"
BASES = {
    "bspline": "B-spline functions",
    "periodic": "functions of a periodic kernel",
    "sobolev": "functions of a Sobolev kernel",
    "gaussian": "functions of a Gaussian kernel",
    "polynomial": "functions of a polynomial kernel",
}
AVERAGED = "and these estimates were averaged with weights proportional to size"
METHODS = {
    "pooled": "The curve was estimated from the rows of all sites jointly",
    "average": f"The curve was estimated apart at each {{unit}} (Cheng, 2015), {AVERAGED}",
    "projected": f"The projected estimator of {PAPER} was computed at each {{unit}}, {AVERAGED}",
    "plugin": f"The plug-in estimator of {PAPER} was computed at each {{unit}}, {AVERAGED}",
    "naive": f"The naive estimator of {PAPER} was computed at each {{unit}}, {AVERAGED}",
}


def model_in_words(facts: Facts) -> str:
    outcome = facts.wording.predictor.format(response=facts.response, event=facts.event)
    variables, several = _all([curve.variable for curve in facts.curves]), facts.sites > 1
    curves = "a smooth curve in" + " each of" * (len(facts.curves) > 1)
    text = f"The model takes {outcome} to follow {curves} {variables}"
    sentences = [text + (", with the same shape at every site." if several else ".")]
    own, shared = facts.own_terms, facts.shared_terms
    if several:
        has = ["its own intercept"] * (facts.intercept == "site")
        has += [f"its own coefficients for {_all(own)}"] * bool(own)
        sentences += [f"Each site has {' and '.join(has)}."] * bool(has)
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


def methods(facts: Facts, tests: Tests) -> str:
    """It claims only what this fit did."""
    dropped = int(facts.rows["dropped"].sum())
    rows = f"We analysed {count(facts.used, 'observation')}"
    rows += f" from {count(facts.sites, 'site')}" * (facts.sites > 1)
    rows += f", after excluding {dropped:,}" * (dropped > 0)
    model = " ".join(filter(None, ["partially linear", facts.wording.model, "model"]))
    sentences = [f"{rows}, with a {model}.", model_in_words(facts)]
    sentences += [_basis(facts, curve) for curve in facts.curves]
    if facts.sites > 1 or facts.method != "pooled":
        unit = "site" if facts.splits == 1 else f"of {facts.splits:,} random splits of each site"
        sentences.append(METHODS[facts.method].format(unit=unit) + ".")
    if facts.sparse:
        sentences.append(
            "Columns were selected by score tests for association with the outcome or with the "
            "modelled variables, combined across sites, after adjusting for any dominant principal "
            "components."
            if facts.method == "pooled"
            else "Columns were selected by cross-validated lassos."
        )
    if facts.bias_reduced:
        sentences.append("The score equations had a Firth-type adjustment for small-sample bias.")
    if facts.weights is not None:
        sentences.append(f"Observations were weighted by {facts.weights}.")
    if facts.curves[0].has_intervals:
        sentences.append(_errors(facts))
    ran = {
        "whether a curve was flat or straight, by a penalised likelihood ratio": tests.flat,
        "whether the sites departed from the common curve": tests.common,
        "whether coefficients differed between sites": [tests.heterogeneity],
    }
    if done := [what for what, group in ran.items() if any(t.p_value is not None for t in group)]:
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


def _basis(facts: Facts, curve: Curve) -> str:
    text = f"The curve in {curve.variable} used {curve.functions} {BASES[curve.basis]}"
    if facts.method not in ("pooled", "average"):
        return f"{text}, with no penalty."
    how = "fixed in advance" if curve.fixed_penalty else "chosen by restricted maximum likelihood"
    return f"{text}, with a penalty {how} ({curve.edf:.1f} effective degrees of freedom)."


def _errors(facts: Facts) -> str:
    if facts.cluster is not None:
        errors = f"were robust to clustering by {facts.cluster} ({facts.clusters or 0:,} clusters)"
    elif facts.vcov == "robust":
        errors = "were robust to unequal variance"
    else:
        errors = "were model-based"
    return (
        f"Standard errors {errors}. We give {percent(facts.level)} pointwise intervals and a "
        "simultaneous band over the range of the curve."
    )
