"""Add to a study's estimate what its carrier did: the sites left out, and the guard's work."""

import numpy as np
from msgspec import structs

from commoncurve.errors import listing
from commoncurve.fitting.estimate import Accounts, Estimate
from commoncurve.study.ledger import Ledger
from commoncurve.study.letters import Reply
from commoncurve.study.noise import BLURRED, POOLED
from commoncurve.study.rules import MIN_PEOPLE, POOL_ROWS

# Grouping is worth a warning once its bias reaches this many standard errors.
NOTABLE_BIAS = 1.0


def annotated(estimate: Estimate, ledger: Ledger, rounds: list[dict[str, Reply]]) -> Estimate:
    last, notes = rounds[-1], []
    dropped = list(estimate.accounts.dropped)
    withheld = sum(count for _, cause, count in dropped if cause.startswith("withheld"))
    notes.append(
        f"The study took {ledger.round} rounds. Its sites report {withheld:,} row(s) withheld "
        f"to protect people. Counts of under {MIN_PEOPLE} rows are not reported."
    )
    notes += _grouping(estimate, last)
    if ledger.declined:
        notes.append(f"{listing(ledger.declined, 50)} released nothing, having too little data.")
    for site, number in ledger.dropped.items():
        notes.append(f"{site!r} was dropped in round {number}, and nothing of it is in the fit.")
    for kind, what in (
        (POOLED, f"variances pooled over {POOL_ROWS} or more similar rows"),
        (BLURRED, "sums over clusters that were blurred at random, with wider intervals to match"),
    ):
        if sites := [site for site, reply in last.items() if reply.noise == kind]:
            notes.append(f"For {listing(sites)}, standard errors use {what}.")
    used = estimate.accounts.used | dict.fromkeys([*ledger.declined, *ledger.dropped], 0)
    return structs.replace(
        estimate, accounts=Accounts(used, dropped), notes=[*estimate.notes, *notes]
    )


def _grouping(estimate: Estimate, replies: dict[str, Reply]) -> list[str]:
    """Grouping fits the mean of f over a group, which is about f plus f'' times half its variance.

    That is estimated by a second difference at the root mean square of the moves.
    """
    model, notes = estimate.model, []
    rows = [estimate.accounts.used[site] for site in replies]
    moves = np.array([reply.moved for reply in replies.values()])
    for smooth, columns, step in zip(
        model.smooths,
        model.design.smooths,
        np.sqrt(np.average(moves**2, axis=0, weights=rows)),
        strict=True,
    ):
        if not step:
            continue
        label, spline = smooth.label, smooth.spline
        grid = spline.from_unit(np.linspace(0.05, 0.95, 91))
        basis = spline.matrix(grid)
        change = (spline.matrix(grid - step) + spline.matrix(grid + step)) / 2 - basis
        variance = ((basis @ estimate.covariance[columns, columns]) * basis).sum(axis=1)
        bias = np.max(np.abs(change @ estimate.theta[columns]) / np.sqrt(variance))
        note = f"Sites grouped {label!r}, which moved it by {step:.2g} (root mean square)."
        if bias >= NOTABLE_BIAS:
            note += (
                f" That may flatten the curve's sharpest bend by {bias:.1f} standard errors, which "
                "its intervals do not allow for."
            )
        notes.append(note)
    return notes
