"""From the sites' first replies to what they all work from: the brackets, classes and keys."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from msgspec import structs

from commoncurve.engine.messages.survey import Survey
from commoncurve.engine.sites.survey import merge_surveys
from commoncurve.errors import CommonCurveError, listing
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options
from commoncurve.model.smooths.histogram import Histogram
from commoncurve.study.brackets import make_brackets
from commoncurve.study.codings import in_one_coding
from commoncurve.study.letters import Agreement, Reply
from commoncurve.study.rules import BRACKET_ROWS, MIN_BRACKETS, MIN_PEOPLE, OPEN_SITES


def agree(
    options: Options,
    everyone: Mapping[str, Reply],
    names: Iterable[str],
    earlier: Sequence[Agreement] = (),
) -> tuple[Survey, Agreement]:
    """The survey of the named sites' rows once they are in brackets, and what to tell the sites.

    `everyone` has the first replies of these and of the sites in `earlier` agreements.
    """

    def groups(sites: Iterable[str], s: int) -> dict[str, Histogram]:
        messages = {site: everyone[site].message for site in sorted(sites)}
        return {site: m.histograms[s] for site, m in messages.items() if isinstance(m, Survey)}

    firsts = {site: everyone[site] for site in sorted(names)}
    openings = {site: reply.opening for site, reply in firsts.items() if reply.opening}
    surveys = {site: r.message for site, r in firsts.items() if isinstance(r.message, Survey)}
    surveys = in_one_coding(surveys, {site: o.classes for site, o in openings.items()}, options)
    survey, formula = reduce(merge_surveys, surveys.values()), parse_formula(options.formula)
    fewest = options.outcome_family.outcome.fewest_values
    for label, levels in survey.levels.items():
        if len(levels) < (fewest if label == formula.response.label else 1):
            raise CommonCurveError(
                f"Sites name only the values of {label!r} that {MIN_PEOPLE} of their people have, "
                f"and they named {listing(levels) if levels else 'none'}. Merge its values, code "
                "an outcome as 0 and 1, or drop the term, and start a new study."
            )
    found = [
        make_brackets(
            groups(firsts, s), [(old.brackets[s], groups(old.keys, s)) for old in earlier]
        )
        for s in range(len(formula.smooths))
    ]
    for smooth, (_, rows) in zip(formula.smooths, found, strict=True):
        if len(rows) < MIN_BRACKETS:
            where = "at each of two sites" if len(firsts) == OPEN_SITES else "in all"
            raise CommonCurveError(
                f"A curve needs {MIN_BRACKETS} brackets of {smooth.variable.label!r} with "
                f"{BRACKET_ROWS} rows {where}, and these sites fill {len(rows)}. With fewer rows, "
                "totals would describe single people. Start a study with more sites, or with "
                f"{MIN_BRACKETS * BRACKET_ROWS} rows at each."
            )
    classes: dict[str, set[tuple[str, ...]]] = {}
    for opening in openings.values():
        for label, named in opening.classes.items():
            classes.setdefault(label, set()).update(map(tuple, named))
    agreement = Agreement(
        keys={site: opening.key for site, opening in openings.items()},
        brackets=[brackets for brackets, _ in found],
        classes={label: list(map(list, sorted(named))) for label, named in classes.items()},
    )
    histograms = [Histogram(b.values, n, 0, b.values[0], b.values[-1]) for b, n in found]
    return structs.replace(survey, histograms=histograms), agreement
