"""From a formula and the agreed levels to the model's terms."""

from collections.abc import Sequence
from typing import Literal

from msgspec import structs

from commoncurve.arrays import Floats
from commoncurve.errors import CommonCurveError, nearest
from commoncurve.formula.parser import parse_formula, parse_terms
from commoncurve.formula.syntax import Formula, Term
from commoncurve.model.design import subsets
from commoncurve.model.options import Options
from commoncurve.smooths.spline import Spline
from commoncurve.terms import AnyTerm, LinearTerm, SmoothTerm
from commoncurve.terms.linear import INTERCEPT, Key

MAX_COLUMNS = 2000
MAX_CENTRED_VARIABLES = 4
EVERY_TERM = "*"


def make_terms(
    options: Options,
    levels: dict[str, list[str]],
    splines: Sequence[Spline],
    bins: Sequence[Floats],
) -> list[AnyTerm]:
    """The curves, the shared terms and the sites' own. A term with no columns is left out."""
    formula, shared = parse_formula(options.formula), shared_terms(options)
    smooths = [
        SmoothTerm(
            label=smooth.variable.label,
            scope="common",
            spline=spline,
            has_level=smooth is formula.smooths[0] and options.intercept == "common",
            penalty=smooth.penalty,
            bins=edges,
        )
        for smooth, spline, edges in zip(formula.smooths, splines, bins, strict=True)
    ]
    own = [term for term in formula.terms if term not in shared]
    if options.intercept == "site":
        own.insert(0, Term(()))
    linear: list[LinearTerm] = []
    for term in (*shared, *own):
        linear.append(_coded(formula, levels, term, "common" if term in shared else "site"))
        if sum(coded.width for coded in linear) > MAX_COLUMNS:
            raise CommonCurveError(
                f"With {term.label!r} the formula has more than {MAX_COLUMNS:,} linear columns. "
                "Merge levels, or pass many numeric columns as sparse=."
            )
    keys = {key for term in linear if term.scope == "site" for key in term.keys}
    return [
        *smooths,
        *(structs.replace(t, centred=_can_centre(t, keys)) for t in linear if t.width),
    ]


def shared_terms(options: Options) -> list[Term]:
    """The formula's terms that `shared=` names, in the formula's order."""
    terms = parse_formula(options.formula).terms
    known = {_labels(term) for term in terms}
    labels = {term.label: term for term in terms}
    wanted = set()
    for text in options.shared:
        if text in labels:
            named: Sequence[Term] = [labels[text]]
        else:
            named = terms if text.strip() == EVERY_TERM else parse_terms(text)
        for term in named:
            if _labels(term) not in known:
                raise CommonCurveError(
                    f"shared= names {term.label!r}, which is not a linear term of the formula."
                    + nearest(term.label, labels)
                )
            wanted.add(_labels(term))
    return [term for term in terms if _labels(term) in wanted]


def _labels(term: Term) -> frozenset[str]:
    return frozenset(variable.label for variable in term.variables)


def _coded(
    formula: Formula, levels: dict[str, list[str]], term: Term, scope: Literal["common", "site"]
) -> LinearTerm:
    """Code a term as R does: a factor loses its baseline if the term without it is there too."""
    present = {frozenset[str]()} | {_labels(other) for other in formula.terms}
    present |= {frozenset([smooth.variable.label]) for smooth in formula.smooths}
    labels = tuple(variable.label for variable in term.variables)
    factors = {label: levels[label] for label in labels if label in levels}
    contrasted = tuple(factor for factor in factors if _labels(term) - {factor} in present)
    return LinearTerm(
        label=term.label or INTERCEPT,
        scope=scope,
        variables=labels,
        levels=factors,
        contrasted=contrasted,
        skipped=int(0 < len(factors) == len(labels) and not contrasted),
    )


def _can_centre(term: LinearTerm, own: set[Key]) -> bool:
    """Centring leaves the model unchanged if a site's own columns hold all that it adds."""
    return 0 < len(term.numerics) <= MAX_CENTRED_VARIABLES and all(
        (numerics - removed, levels) in own
        for removed in subsets(term.numerics)
        for numerics, levels in term.keys
    )
