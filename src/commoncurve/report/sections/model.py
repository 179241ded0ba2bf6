"""The model in words."""

from commoncurve.report.text import count, some
from commoncurve.report.view import View


def model_in_words(view: View) -> str:
    several = view.sites > 1
    varying = list(dict.fromkeys(curve.variable for curve in view.curves if curve.random))
    text = f"The model takes {view.words.modelled(view.model)} to {_form(view)}"
    same = several and view.fit.edfs and not varying
    shapes = "the same shape" if len(view.fit.edfs) == 1 else "the same shapes"
    sentences = [text + (f", with {shapes} at every site." if same else ".")]
    if varying:
        sentences.append(
            f"Each site's curve in {_all(varying)} departs at random from a mean curve."
        )
        if fixed := [curve.variable for curve in view.curves if not curve.random]:
            names = _all(list(dict.fromkeys(fixed)))
            which = "Every other curve" if set(fixed) & set(varying) else f"The shape in {names}"
            sentences.append(f"{which} is the same at every site.")
        sentences += [f"{surface.name} is the same at every site." for surface in view.surfaces]
    own, shared = view.labels.own, view.labels.shared
    if several:
        has = [f"its own {view.words.site_level}"] * (view.options.intercept == "site")
        has += [f"its own coefficients for {_all(own)}"] * bool(own)
        sentences += [f"Each site has {' and '.join(has)}."] * bool(has)
        random = ["intercepts"] * (view.options.intercept == "random")
        random += [f"coefficients for {_all(view.labels.random)}"] * bool(view.labels.random)
        if random:
            sentences.append(
                f"The sites' {' and their '.join(random)} are drawn from a normal distribution."
            )
        sentences += [f"All sites share the coefficients for {_all(shared)}."] * bool(shared)
    elif own or shared:
        sentences.append(f"It has linear terms for {_all(shared + own)}.")
    if view.grouping:
        sentences.append(f"Drawn from normal distributions are {some(view.grouping, 20, '; ')}.")
    if offsets := [offset.label for offset in view.model.formula.offsets]:
        sentences.append(f"It has an offset, {' + '.join(offsets)}.")
    if (sparse := view.estimate.sparse) and sparse.names:
        sentences.append(
            f"The model also adjusts for a selection from {count(len(sparse.names), 'column')}."
        )
    return " ".join(sentences)


def _all(names: list[str]) -> str:
    return some(names, 20)


def _form(view: View) -> str:
    """How the outcome depends on the variables that have curves or surfaces."""
    plain = [curve.variable for curve in view.curves if curve.by is None]
    forms = [f"a smooth curve in {'each of ' if plain[1:] else ''}{_all(plain)}"] if plain else []
    forms += [
        f"a smooth curve in {first.variable} for each level of {first.by}"
        for first in (groups.curves[0] for groups in view.groups)
    ]
    forms += [
        f"a line in {curve.by} whose slope varies smoothly with {curve.variable}"
        for curve in view.curves
        if curve.multiplier
    ]
    lags = view.model.formula.lags
    written = view.surfaces[: len(view.surfaces) - len(lags)]
    forms += [f"a smooth surface in {_all(surface.variables)}" for surface in written]
    if forms:
        summed = (
            f". The curve in {v} is the sum over lags 0 to {last}" for v, last in lags.items()
        )
        return f"follow {', plus '.join(forms)}{''.join(summed)}"
    linear = view.model.formula.predictors
    return "be a sum of linear terms, with no curve" if linear else "depend on no covariate"
