"""From a formula and the agreed levels to the model's terms."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import structs

from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.linalg.arrays import Floats
from commoncurve.model.derived import Derived, Knots
from commoncurve.model.design import Model, subsets, takers
from commoncurve.model.formula.parser import parse_formula, parse_terms
from commoncurve.model.formula.syntax import SITE_MEAN, Formula, Term
from commoncurve.model.options import Options
from commoncurve.model.smooths.spline import Spline
from commoncurve.model.terms import AnyTerm, JointTerm, LinearTerm, SmoothTerm
from commoncurve.model.terms.lagged import CumulativeTerm
from commoncurve.model.terms.linear import INTERCEPT
from commoncurve.model.terms.natural import NaturalTerm

MAX_COLUMNS = 2000
MAX_RANDOM = 12
MAX_GROUPS = 50
MAX_CENTRED_VARIABLES = 4
EVERY_TERM = "*"


def make_terms(
    options: Options,
    levels: dict[str, list[str]],
    splines: Sequence[Spline],
    bins: Sequence[Floats],
    joints: Sequence[JointTerm] = (),
    apart: Sequence[Term] = (),
    derived: Mapping[str, Derived] = {},
) -> list[AnyTerm]:
    """The curves, the `joints`, the shared terms and the sites' own, if they have columns.

    The terms that are held `apart`, as groups, are left out.
    """
    formula, shared = parse_formula(options.formula), shared_terms(options)
    random = random_terms(options)[0]
    levelled = options.intercept == "common" and not formula.groups
    holder = next((smooth for smooth in formula.smooths if levelled and not smooth.by), None)
    _check_groups(formula, levels)
    smooths = [
        SmoothTerm(
            label=smooth.variable.label,
            scope="common",
            spline=spline,
            has_level=smooth is holder,
            penalty=smooth.penalty,
            bins=edges,
            by=smooth.by.label if smooth.by else None,
            levels=tuple(levels.get(smooth.by.label, ())) if smooth.by else (),
        )
        for smooth, spline, edges in zip(formula.smooths, splines, bins, strict=True)
    ]
    for place, smooth in enumerate(formula.smooths):
        if smooth.lag:
            smooths[place] = CumulativeTerm(**structs.asdict(smooths[place]), lag=smooth.lag)
    terms = [Term(())] * (holder is None) + [term for term in formula.terms if term not in apart]
    shared += [Term(())] * (options.intercept == "common")
    random += [Term(())] * (options.intercept == "random")
    placed: list[tuple[Term, Literal["common", "site"]]] = [
        (term, "common") for term in terms if term in shared or term in random
    ]
    placed += [(term, "site") for term in terms if term not in shared]
    linear, present = list[LinearTerm](), _present(formula, levels)
    for term, scope in placed:
        linear.append(structs.replace(coded(term, levels, present, scope), random=term in random))
        if isinstance(rule := derived.get(term.label), Knots):
            linear[-1] = NaturalTerm(**structs.asdict(linear[-1]), spline=rule.spline)
        if sum(each.width for each in linear) > MAX_COLUMNS:
            raise CommonCurveError(
                f"With {term.label!r} the formula has more than {MAX_COLUMNS:,} linear columns. "
                "Merge levels, or pass many numeric columns as sparse=."
            )
    if (count := sum(t.width for t in linear if t.random and t.scope == "site")) > MAX_RANDOM:
        raise CommonCurveError(
            f"The random terms have {count:,} columns, and the limit is {MAX_RANDOM}, since each "
            "pair has a covariance. Merge levels, or name some terms in shared=."
        )
    centred = [structs.replace(t, centred=_can_centre(t, linear)) for t in linear if t.width]
    return [*smooths, *joints, *centred]


def terms_like(model: Model, options: Options) -> list[AnyTerm]:
    """The terms for these options, with the levels and the knots of a model."""
    splines, bins = [t.spline for t in model.smooth_terms], [t.bins for t in model.smooth_terms]
    terms = make_terms(options, model.levels, splines, bins, model.joints, derived=model.derived)
    return model.family.with_terms(terms, model.levels.get(model.formula.response.label, []))


def shared_terms(options: Options) -> list[Term]:
    """The terms that `shared=` names, or a `by` or a site's mean implies, in their order."""
    formula, random = parse_formula(options.formula), random_terms(options)[0]
    terms = formula.terms
    named = _named(terms, [text for text in options.shared if text.strip() != EVERY_TERM], "shared")
    if both := [term.label for term in named if term in random]:
        raise CommonCurveError(
            f"Both shared= and random= name {listing(both)}. A random term has a shared mean "
            "already, so leave it out of shared=."
        )
    everything = any(text.strip() == EVERY_TERM for text in options.shared)
    named += [t for t in terms if all(v.label.startswith(SITE_MEAN) for v in t.variables)]
    wanted = [
        term for term in terms if everything or term in named or term.label in formula.implied
    ]
    return [term for term in wanted if term not in random]


def _check_groups(formula: Formula, levels: dict[str, list[str]]) -> None:
    """Curves by a factor hold every function of their variable that all rows share."""
    for smooth in formula.smooths:
        w, by = smooth.variable, smooth.by
        if by is None or by.label not in levels:
            continue
        if len(levels[by.label]) > MAX_GROUPS:
            raise CommonCurveError(
                f"{by.label!r} has {len(levels[by.label]):,} levels, and curves by group allow "
                f"{MAX_GROUPS}. Give it as site= with random='s({w.label})' or, if it is a number, "
                f"write by=I({by.label})."
            )
        same = [other for other in formula.smooths if other.variable == w and other is not smooth]
        if Term((w,)) in formula.terms or any(not s.by or s.by.label in levels for s in same):
            raise CommonCurveError(
                f"s({w.label}, by={by.label}) gives each level a whole curve, which another term "
                f"in {w.label!r} repeats. Leave that out, and compare levels with against=."
            )


def random_terms(options: Options) -> tuple[list[Term], list[str]]:
    """The linear terms that `random=` names, and the variables of the curves that it names."""
    formula, texts, curves = parse_formula(options.formula), [], []
    known = [smooth.variable.label for smooth in formula.smooths]
    for text in options.random:
        if text.strip() in ("1", INTERCEPT, "intercept") and text not in (
            t.label for t in formula.terms
        ):
            raise CommonCurveError("For random intercepts, set intercept='random'.")
        if not text.strip().startswith("s("):
            texts.append(text)
            continue
        found = [label for label in known if text == f"s({label})"]
        named = () if found else parse_formula(f"_ ~ {text}").smooths
        if by := next((smooth for smooth in named if smooth.by), None):
            raise CommonCurveError(
                f"Write random='s({by.variable.label})', with no by=. Each site then departs from "
                "the curve of each row's own group."
            )
        for label in found or [smooth.variable.label for smooth in named]:
            if label not in known:
                raise CommonCurveError(
                    f"random= names s({label}), which is not a curve of the formula."
                    + nearest(label, known)
                )
            curves.append(label)
        texts += [] if found else [term.label for term in parse_formula(f"_ ~ {text}").terms]
    if bare := [text for text in texts if text.strip() in known]:
        raise CommonCurveError(f"{bare[0]!r} has a curve, so write 's({bare[0]})' in random=.")
    return _named(formula.terms, texts, "random"), curves


def _named(terms: Sequence[Term], texts: Sequence[str], option: str) -> list[Term]:
    """The formula's terms that `texts` name, in the formula's order."""
    known = {labels_of(term) for term in terms}
    labels = {term.label: term for term in terms}
    wanted = set()
    for text in texts:
        if text in labels:
            named: Sequence[Term] = [labels[text]]
        else:
            named = terms if text.strip() == EVERY_TERM else parse_terms(text)
        for term in named:
            if labels_of(term) not in known:
                raise CommonCurveError(
                    f"{option}= names {term.label!r}, which is not a linear term of the formula."
                    + nearest(term.label, labels)
                )
            wanted.add(labels_of(term))
    return [term for term in terms if labels_of(term) in wanted]


def labels_of(term: Term) -> frozenset[str]:
    return frozenset(variable.label for variable in term.variables)


def _present(formula: Formula, levels: dict[str, list[str]]) -> list[frozenset[str]]:
    """The variables of each fixed term. A curve holds a line, in each level or times its number."""
    present = [labels_of(term) for term in (Term(()), *formula.terms)]
    for smooth in formula.smoothed:
        times = [smooth.by.label] if smooth.by and smooth.by.label not in levels else []
        present.append(frozenset([smooth.variable.label, *times]))
    return present


def coded(
    term: Term,
    levels: dict[str, list[str]],
    present: Sequence[frozenset[str]],
    scope: Literal["common", "site"],
) -> LinearTerm:
    """Code a term as R does: a factor loses its baseline if the term without it is `present`."""
    labels = tuple(variable.label for variable in term.variables)
    factors = {label: levels[label] for label in labels if label in levels}
    contrasted = tuple(factor for factor in factors if labels_of(term) - {factor} in present)
    return LinearTerm(
        label=term.label or INTERCEPT,
        scope=scope,
        variables=labels,
        levels=factors,
        contrasted=contrasted,
        skipped=int(0 < len(factors) == len(labels) and not contrasted and frozenset() in present),
    )


def _can_centre(term: LinearTerm, terms: list[LinearTerm]) -> bool:
    """Centring leaves the model unchanged if other columns can take up all that it adds."""
    keys = {key for other in takers(term, terms) for key in other.keys}
    if any(label.startswith(SITE_MEAN) for label in term.numerics):
        return False
    return 0 < len(term.numerics) <= MAX_CENTRED_VARIABLES and all(
        (numerics - removed, levels) in keys
        for removed in subsets(term.numerics)
        for numerics, levels in term.keys
    )
