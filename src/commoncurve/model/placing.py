"""One spelling for each model with random terms, so that it has one fit however it was written.

A lone grouping factor becomes the site, and a term of the site becomes `intercept=` and `random=`.
Where a family's sites have no level of their own to draw at random, it goes the other way.
"""

from msgspec import structs

from commoncurve.errors import CommonCurveError, listing
from commoncurve.model.coding import EVERY_TERM, random_terms, shared_terms
from commoncurve.model.formula.groups import Written, split_groups
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.formula.syntax import Formula, Group, Term
from commoncurve.model.options import Options

LEVEL = Term(())


def with_site_terms(options: Options, named_sites: bool) -> Options:
    """`named_sites` says that the data name their sites, with no column."""
    formula = parse_formula(options.formula)
    if formula.groups and not (options.site or named_sites):
        (lone, *others), options = formula.groups, _unsited(options)
        short = not others and LEVEL in lone.terms and _is_short(formula, lone)
        options = structs.replace(options, site=lone.label if short else None, intercept="common")
    options = _shortened(options)
    levelled = any(LEVEL in group.terms for group in _of_site(options))
    return structs.replace(options, intercept="common") if levelled else options


def with_frailties(options: Options, named_sites: bool) -> Options:
    """The same where each site has a baseline hazard. A frailty's errors are the model's."""
    if options.intercept == "random":
        shared = (*random_terms(options)[0], *shared_terms(options))
        own = [t.label for t in parse_formula(options.formula).terms if t not in shared]
        if own or not options.site:
            advice = f"share {listing(own)}, as shared='*' does" if own else "give a site= column"
            raise CommonCurveError(
                f"intercept='random' gives the sites one baseline hazard, and each a frailty. "
                f"For that, {advice}."
            )
        formula = f"{options.formula} + ({' + '.join(['1', *options.random])} | `{options.site}`)"
        options = structs.replace(options, formula=formula, site=None, intercept="site", random=())
    if any(LEVEL in group.terms for group in _of_site(options)):
        raise CommonCurveError(
            f"Each site has a baseline hazard, which leaves nothing to (1 | {options.site}). "
            "Leave out site= for a frailty."
        )
    if not parse_formula((options := _shortened(options)).formula).groups:
        return options
    return with_likelihood(options if options.site or named_sites else _unsited(options))


def with_likelihood(options: Options) -> Options:
    """For a model that has no sandwich."""
    return structs.replace(options, vcov="likelihood") if options.robust else options


def _unsited(options: Options) -> Options:
    """With no sites, every fixed term has one coefficient."""
    if options.mixed:
        raise CommonCurveError("intercept='random' and random= are for the site: give site=.")
    return structs.replace(options, shared=(EVERY_TERM,))


def _of_site(options: Options) -> list[Group]:
    return [group for group in parse_formula(options.formula).groups if group.label == options.site]


def _shortened(options: Options) -> Options:
    """With the site's own random term moved to `intercept` and `random`, if they can say it."""
    own, (text, written) = _of_site(options), split_groups(options.formula)
    if own and options.mixed:
        raise CommonCurveError(
            f"The formula has a random term of {options.site!r}, which is the site. Write all its "
            "random effects there, and leave out intercept='random' and random=."
        )
    others = [t for t in map(_spelt, written) if [*parse_formula(f"{text} + {t}").groups] != own]
    if len(own) != 1 or len(others) == len(written):
        return options
    if not _is_short(parse_formula(options.formula), own[0]):
        return options
    slopes = [term.label for term in own[0].terms if term.variables]
    return structs.replace(
        options,
        formula=" + ".join([text, *others]),
        intercept="random" if LEVEL in own[0].terms else options.intercept,
        random=(*slopes, *(f"s({label})" for label in own[0].curves)),
    )


def _spelt(term: Written) -> str:
    return f"({term.effects.strip()} {'||' if term.apart else '|'} {term.grouping.strip()})"


def _is_short(formula: Formula, group: Group) -> bool:
    """Each slope needs its mean among the fixed terms, and a factor's is coded by contrasts."""
    slopes = {term for term in group.terms if term.variables}
    known = slopes <= set(formula.terms) and bool(formula.terms or formula.smoothed)
    return known and len(group.factors) == 1 and (LEVEL in group.terms or not slopes)
