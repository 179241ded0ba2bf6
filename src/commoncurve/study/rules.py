"""The limits of a study. They are constants, so that no request can change them."""

from commoncurve.data.columns.values import label
from commoncurve.engine.fitting.noise import MAX_RETUNINGS
from commoncurve.errors import CommonCurveError
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.formula.syntax import SITE_MEAN, Formula, Variable
from commoncurve.model.options import Options
from commoncurve.run.dispatch.methods import check_supported
from commoncurve.wide.messages import HANDFUL as HANDFUL

# A group of a smooth's variable, and any level or count that a site names, holds this many people.
MIN_PEOPLE = 5
# A bracket of a smooth's variable holds this many rows over all sites.
BRACKET_ROWS = 20
# The fewest brackets that can show a bend.
MIN_BRACKETS = 3
# With no more sites than this, one could work out the other's sums, so it holds that many at each.
OPEN_SITES = 2
# From this many sites on, smaller ones take part, and squared residuals are averaged less.
MANY_SITES = 5
# The fewest rows with which a site takes part, and the same among many sites.
MIN_ROWS = 20
MIN_ROWS_AMONG_MANY = 10
# A table gives a coefficient only with this many people behind it, and this many rows for each.
TABLE_PEOPLE = 10
ROWS_PER_PARAMETER = 3
# Dropping a site whose first reply was used starts the later rounds again, at most this often.
MAX_RESTARTS = 2
# The masks leave room for a total over this many sites.
MAX_SITES = 1000
# A reply holds up to two triangles of this many common columns, at 43 bytes a number.
MAX_COLUMNS = 1000
# The characters of a site's name, which every request and note repeats.
MAX_NAME = 200
_SPARSE_ROUNDS = (2, 16)


def rounds(options: Options) -> tuple[int, int]:
    """The fewest and the most rounds to expect, if no site is dropped after it has answered."""
    fewest, most = options.outcome_family.disclosure.rounds
    if options.cluster or options.weights:  # The smoothness may be chosen again.
        most += MAX_RETUNINGS + (options.intercept == "common")
    more = _SPARSE_ROUNDS if options.sparse else (0, 0)
    return fewest + more[0], most + more[1]


def round_limit(options: Options) -> int:
    """The most rounds that a site answers, with room for the study to start again."""
    return 1 + (rounds(options)[1] - 1) * (1 + MAX_RESTARTS)


def site_name(site: object) -> str:
    name = "" if site is None else label(site)
    if not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise CommonCurveError(
            f"A site's name needs from 1 to {MAX_NAME} printable characters, unlike {site!r}."
        )
    return name


def check_options(options: Options) -> None:
    """Refuse what a study cannot do safely."""
    check_supported(options)
    options.outcome_family.check_study(options)
    if options.site is not None:
        raise CommonCurveError(
            "A study has no site column: each site answers from its own data, under its name in "
            f"sites=. Leave out site={options.site!r}."
        )
    if options.method != "pooled":
        raise CommonCurveError(
            f"A study cannot use method={options.method!r}, which needs more of each site than "
            "its share of a total. Use method='pooled'."
        )
    formula = parse_formula(options.formula)
    frailty = options.intercept == "random" and options.outcome_family.unreported
    if frailty or formula.groups or any(v.label.startswith(SITE_MEAN) for v in formula.predictors):
        raise CommonCurveError(
            "A study takes no frailty, no site_mean() and no terms such as (1 | g). For random "
            "effects of its sites, give intercept='random' or random=; for people's rows, cluster=."
        )
    if formula.joints:
        raise CommonCurveError(
            f"A study cannot fit {formula.joints[0].label}, whose totals would describe cells of "
            "one or two people. Give each variable an s()."
        )
    if len(formula.smooths) > options.outcome_family.disclosure.most_curves:
        raise CommonCurveError(
            f"A study with family={options.family!r} can have only one s(), since the totals for "
            "two would give away some people's outcomes. Make the others linear terms."
        )
    for smooth in formula.smooths:
        w = smooth.variable
        for other in formula.predictors:
            hidden = other.label == w.label or other in followers(formula, w)
            if not hidden and set(other.columns) & set(w.columns):
                raise CommonCurveError(
                    f"A study groups {w.label!r}, and {other.label!r} would give away what "
                    f"grouping hides. Write an interaction as {w.label}:x, or drop the term."
                )


def followers(formula: Formula, w: Variable) -> list[Variable]:
    """The numeric predictors that can be worked out again from the grouped values of `w`."""
    smoothed = {smooth.variable.label for smooth in formula.smooths}
    return [
        variable
        for variable in formula.predictors
        if isinstance(w.expression, str) and variable.columns == w.columns
        if not variable.factor and variable.label not in smoothed
    ]
