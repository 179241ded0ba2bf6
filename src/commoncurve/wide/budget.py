"""Which of the chosen columns each site can afford, and whether it may then take part."""

from dataclasses import dataclass

import numpy as np

from commoncurve.engine.fitting.plan import Plan
from commoncurve.linalg.arrays import Bools, Ints
from commoncurve.wide.messages import HANDFUL, SiteDescriptions
from commoncurve.wide.scores import MIN_DEGREES
from commoncurve.wide.steps import Step

# The share of a site's room that may go to columns that guard against bias, and to all columns
# once those that only lower the noise are added.
GUARDING_SHARE = 2 / 3
NOISE_SHARE = 1 / 2
# A first component with this share of the variance is a factor that every site must adjust for.
DOMINANT = 0.2
# A site is sure to find such a factor if its rows times that share reach this.
VISIBLE = 6.0
# Sites too small to score a column may rely on the others' choice if they hold this share of rows.
MAX_UNSCORED = 0.2


@dataclass(frozen=True)
class Choice:
    """One site's columns, and why. It `lacks` others, and is `biased` if those include any that
    confound the curve or a term. The `unmeasured` confound the fit, and the site has no values of
    them and no stand-ins.
    """

    columns: list[int]
    reasons: list[str]
    lacks: int
    biased: bool
    unmeasured: tuple[int, ...] = ()


def allot(
    plan: Plan, described: SiteDescriptions, steps: list[Step], shortlist: Ints
) -> list[Choice]:
    """Give each site the columns that it must have, then those that guard it, then the rest."""
    omission = plan.model.family.outcome.omission

    def rank(step: Step) -> int:
        """0 for a column that a site must have, 1 if it guards against bias, and else 2."""
        if step.group.kind == "outcome":
            return omission if step.joint else 2
        return 0 if step.confounds else 1

    steps, choices = sorted(steps, key=rank), []
    for j, blind in enumerate(_blind(plan, described) | _unscored(plan, described)):
        room, used = described.room[j], len(described.loadings[j])
        taken: dict[int, str] = {}
        missed: dict[int, int] = {}
        for step in steps:
            column = int(shortlist[j, step.places[j]])
            if not step.adds[j] or column in taken:
                continue
            if used + len(taken) < int(room * (GUARDING_SHARE if rank(step) < 2 else NOISE_SHARE)):
                taken[column] = _reason(step)
            else:
                missed.setdefault(column, rank(step))
        biased = bool(blind) or 0 in missed.values()
        choices.append(Choice(list(taken), list(taken.values()), len(missed), biased))
    return choices


def _blind(plan: Plan, described: SiteDescriptions) -> Bools:
    """The sites too small to see a dominant factor that the others have."""
    found = described.share > 0
    if not found.any():
        return found
    share = np.average(described.share[found], weights=plan.rows[found])
    return ~found & (share > DOMINANT) & (plan.rows * share < VISIBLE)


def _unscored(plan: Plan, described: SiteDescriptions) -> Bools:
    """The sites too small to score any column, if their confounders could then go unseen."""
    small = (plan.rows < 2 * HANDFUL - 1) | (described.room < MIN_DEGREES)
    return small & (plan.rows[small].sum() > MAX_UNSCORED * plan.rows.sum())


def _reason(step: Step) -> str:
    where = "across sites" if step.joint else "at this site"
    also = " and to the outcome" if step.confounds else ""
    what = "the outcome" if step.group.kind == "outcome" else step.group.label
    return f"related to {what}{also} {where}"
