"""The limits of a study. They are constants, so that no request can change them."""

from commoncurve.data.values import label
from commoncurve.dispatch.methods import check_supported
from commoncurve.errors import CommonCurveError
from commoncurve.fitting.pooled import MAX_RETUNINGS
from commoncurve.formula.parser import parse_formula
from commoncurve.formula.syntax import Formula, Variable
from commoncurve.likelihoods import LIKELIHOODS
from commoncurve.model.options import Options

MIN_ROWS = 20
MIN_PEOPLE = 3
ROWS_PER_PARAMETER = 3
# Squared residuals are released as sums over at least this many rows, unless exact ones are safe.
POOL_ROWS = 20
# Dropping a site whose first reply was used starts the later rounds again, at most this often.
MAX_RESTARTS = 2
MAX_SITES = 1000
MAX_NAME = 200
_NEWTON_ROUNDS = (5, 15)
_SPARSE_ROUNDS = (1, 13)


def rounds(options: Options) -> tuple[int, int]:
    """The fewest and the most rounds to expect, if no site is dropped after it has answered."""
    fewest, most = (3, 3) if LIKELIHOODS[options.family].quadratic else _NEWTON_ROUNDS
    if options.cluster or options.weights:  # The smoothness may be chosen again.
        most += MAX_RETUNINGS * (fewest - 2)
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
    if options.site is not None:
        raise CommonCurveError(
            "A study has no site column: each site answers from its own data, under its name in "
            f"sites=. Leave out site={options.site!r}."
        )
    if options.method not in ("pooled", "average"):
        raise CommonCurveError(
            f"A study cannot use method={options.method!r}, whose replies come from lassos that "
            "the disclosure checks do not cover. Use method='pooled'."
        )
    if options.method == "average" and options.splits > 1:
        raise CommonCurveError(
            "A study cannot use splits=, since summaries of random pieces of a site can single "
            "out a row. Leave it out, or use method='pooled'."
        )
    formula = parse_formula(options.formula)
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
