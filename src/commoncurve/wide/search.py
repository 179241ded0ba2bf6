"""The rounds that choose sparse columns: score them all, settle a shortlist, and score again."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.fitting.sizes import MAX_SUMMARY_BYTES
from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.wide.budget import Choice, allot
from commoncurve.wide.evidence import (
    FALSE_CHOICES,
    joint_strength,
    still_confounded,
    weigh,
)
from commoncurve.wide.messages import (
    NOTHING,
    Group,
    Overlaps,
    OverlapsRequest,
    Scores,
    ScoresRequest,
    SiteDescriptions,
    SiteLists,
    SiteOverlaps,
    SiteScores,
    target_groups,
)
from commoncurve.wide.proxies import Proxies, find_proxies
from commoncurve.wide.scores import COLLINEAR, MIN_DEGREES
from commoncurve.wide.steps import MAX_STEPS, forward

# The most columns that each group of targets may add to the shortlist, in each cycle.
SHORTLISTS = (60, 60, 120, 120, 240, 240)
# The shortlist admits this many columns by chance, for all sites and for each. A weak column
# often passes only once the strong ones have been taken out of the noise.
ADMITTED = 8.0
ADMITTED_APART = 1.0


@dataclass(frozen=True)
class Selection:
    """Each site's choice, and the smooth variables and terms that are seen to stay `confounded`.

    `counts` is the number of times that a column was chosen for each of those.
    """

    choices: list[Choice]
    described: SiteDescriptions
    confounded: list[str]
    counts: Counter[str]
    proxies: list[Proxies]


def select(plan: Plan, first: Scores) -> Exchange[Selection]:
    """`first` has the scores and descriptions with nothing chosen."""
    groups, sites, count = target_groups(plan.model), len(plan.names), len(plan.survey.sparse)
    described, scores = first.described, first.sums
    assert described is not None
    choices = allot(plan, described, [], padded([[]] * sites))
    joint: list[int] = []
    counts, proxies = Counter[str](), list[Proxies]()
    tried = np.zeros((sites, count), bool)
    for most in SHORTLISTS:
        found, apart, urgent = _candidates(scores, groups, tried, most)
        if not urgent:
            break
        common = sorted({*found, *joint})
        shortlist = padded(
            [
                common + sorted({*own, *choice.columns}.difference(common))
                for own, choice in zip(apart, choices, strict=True)
            ]
        )
        before = padded([choice.columns for choice in choices])
        overlaps = yield from ask_overlaps(plan, before, shortlist)
        steps = forward(overlaps, shortlist, len(common), groups, FALSE_CHOICES / count)
        places = [int(step.places[0]) for step in steps if step.joint]
        _check_repeats(plan, overlaps, places, common)
        joint, choices = [common[k] for k in places], allot(plan, described, steps, shortlist)
        counts = Counter(step.group.label for step in steps)
        proxies = find_proxies(overlaps, shortlist, choices, groups)
        tried[:] = False
        tried[np.nonzero(shortlist >= 0)[0], shortlist[shortlist >= 0]] = True
        chosen = padded([choice.columns for choice in choices])
        if np.array_equal(chosen, before):
            break
        if tried.all():
            return Selection(choices, described, [], counts, proxies)
        scores = (yield from ask_scores(plan, chosen)).sums
        if len(steps) == MAX_STEPS:  # What is left is for the correction.
            break
    return Selection(choices, described, confounded_groups(plan, scores), counts, proxies)


def confounded_groups(plan: Plan, scores: SiteScores) -> list[str]:
    groups = target_groups(plan.model)[:-1]
    return [group.label for group in groups if still_confounded(scores, group)]


def padded(lists: list[list[int]]) -> Ints:
    table = np.full((len(lists), max(map(len, lists))), NOTHING, np.int64)
    for row, values in zip(table, lists, strict=True):
        row[: len(values)] = values
    return table


def ask_scores(plan: Plan, chosen: Ints, describe: bool = False) -> Exchange[Scores]:
    """One round for the normal scores (sites, targets, p) of every column's partial correlations.

    Each site first projects out its row of `chosen` (sites, padded). With `describe`, it also sends
    its columns' moments and components. A reply too large to hold is refused beforehand.
    """
    _check_size(
        len(plan.names), target_groups(plan.model)[-1].targets.stop, len(plan.survey.sparse)
    )
    request = ScoresRequest(
        names=plan.names,
        model=plan.model,
        setup=plan.setup,
        chosen=SiteLists(columns=chosen),
        describe=describe,
    )
    return (yield from ask(request, Scores))


def ask_overlaps(plan: Plan, chosen: Ints, shortlist: Ints) -> Exchange[SiteOverlaps]:
    request = OverlapsRequest(
        names=plan.names,
        model=plan.model,
        setup=plan.setup,
        chosen=SiteLists(columns=chosen),
        shortlist=SiteLists(columns=shortlist),
    )
    return (yield from ask(request, Overlaps)).sums


def _candidates(
    sums: SiteScores, groups: list[Group], tried: Bools, most: int
) -> tuple[set[int], list[set[int]], bool]:
    """The columns to shortlist for all sites and for each, and whether they are worth two rounds.

    They are if one that was not `tried` last time passes outright.
    """
    sites, count = tried.shape
    common: set[int] = set()
    apart: list[set[int]] = [set() for _ in range(sites)]
    level, urgent = FALSE_CHOICES / count / len(groups), False
    for group in groups:
        scores, degrees = sums.scores[:, group.targets], sums.degrees[:, group.targets]
        evidence = weigh(scores, degrees)
        common.update(_best(joint_strength(scores, degrees, evidence, ADMITTED / count), most))
        for own, strength in zip(apart, evidence.apart(ADMITTED_APART / count), strict=True):
            own.update(_best(strength, most))
        urgent = urgent or bool(
            joint_strength(scores, degrees, evidence, level)[~tried.all(axis=0)].any()
            or (evidence.apart(level / sites)[~tried] > 1).any()
        )
    return common, apart, urgent


def _best(strength: Floats, most: int) -> list[int]:
    """The strongest that pass. Single precision makes duplicates tie, and so go by name."""
    passing = np.flatnonzero(strength > 1)
    order = np.argsort(-strength[passing].astype(np.float32), kind="stable")
    return [int(column) for column in passing[order[:most]]]


def _check_size(sites: int, targets: int, count: int) -> None:
    if (needed := 8 * sites * (targets + 2) * count) > MAX_SUMMARY_BYTES:
        raise CommonCurveError(
            f"Scoring {count:,} sparse columns at {sites:,} sites against {targets:,} parts of the "
            f"formula would take {needed / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_SUMMARY_BYTES / 2**30:g}. Use fewer sparse columns, sites, terms or levels."
        )


def _check_repeats(
    plan: Plan,
    overlaps: SiteOverlaps,
    places: list[int],
    common: list[int],
    *,
    smooth_tolerance: float = 1e-5,
    outcome_tolerance: float = 1e-9,
) -> None:
    """Refuse a chosen column that is the outcome, or a smooth variable, at every site.

    It is if the outcome leaves under the share `outcome_tolerance` of its variance, or a polynomial
    in that variable under `smooth_tolerance`.
    """
    formula = plan.model.formula
    squares = overlaps.outcome_gram[:, places, places]
    scored = (squares > COLLINEAR) & (overlaps.degrees[:, -1:] >= MIN_DEGREES)
    outcome = 1 - overlaps.cross[:, -1, places] ** 2 / np.where(scored, squares, np.nan)
    checks = [(outcome, outcome_tolerance, f"repeats the outcome {formula.response.label!r}")]
    for s, smooth in enumerate(formula.smooths):
        label = smooth.variable.label
        fault = f"is a function of {label!r}, so its effect cannot be told from s({label})"
        checks.append((overlaps.repeats[:, s, places], smooth_tolerance, fault))
    for shares, limit, fault in checks:
        if len(found := np.flatnonzero(np.fmax.reduce(shares, axis=0) < limit)):
            name = plan.survey.sparse[common[places[found[0]]]]
            raise CommonCurveError(f"The sparse column {name!r} {fault}. Leave it out of sparse=.")
