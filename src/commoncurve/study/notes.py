"""Add to a study's estimate what its carrier did: the sites left out, and the guard's work."""

import numpy as np
from msgspec import structs

from commoncurve.arrays import Floats
from commoncurve.errors import listing
from commoncurve.fitting.estimate import Accounts, Estimate
from commoncurve.protocol.messages import Survey
from commoncurve.study.guard import WITHHELD, Guard
from commoncurve.study.ledger import Ledger
from commoncurve.study.letters import Agreement, Reply
from commoncurve.study.meat import run_length
from commoncurve.study.rounds import Round

# Grouping is worth a warning once its bias reaches this many standard errors.
NOTABLE_BIAS = 1.0


def annotated(
    estimate: Estimate, ledger: Ledger, agreement: Agreement, firsts: dict[str, Reply], last: Round
) -> Estimate:
    assert last.left_out is not None and estimate.tables is not None
    model, accounts, names = estimate.model, estimate.accounts, estimate.names
    totals = zip(Guard(ledger.options).causes, last.left_out.tolist(), strict=True)
    dropped = accounts.dropped + [(None, cause, int(count)) for cause, count in totals if count]
    withheld = sum(count for _, cause, count in dropped if cause.startswith(WITHHELD))
    notes = [
        f"The study took {ledger.round} rounds. Its sites withheld {withheld:,} row(s) to protect "
        "people."
    ]
    notes += _grouping(estimate, _moves([firsts[site] for site in names], agreement))
    if ledger.declined:
        notes.append(f"{listing(ledger.declined, 50)} released nothing, having too little data.")
    for site, number in ledger.dropped.items():
        notes.append(f"{site!r} was dropped in round {number}, and nothing of it is in the fit.")
    if model.options.cluster:
        notes.append(
            "The curve's errors use sums over clusters that were blurred at random, with wider "
            "intervals to match."
        )
    elif model.options.vcov == "robust" and not model.likelihood.dispersion:
        notes.append(
            f"The curve's errors use squared residuals averaged over {run_length(len(names))} or "
            "more neighbouring rows."
        )
    used = accounts.used | dict.fromkeys([*ledger.declined, *ledger.dropped], 0)
    accounts = Accounts(used, dropped, accounts.unplaced)
    return structs.replace(estimate, accounts=accounts, notes=[*estimate.notes, *notes])


def _moves(firsts: list[Reply], agreement: Agreement) -> Floats:
    """The root mean square of what groups and then brackets changed, for each smooth."""
    squares, rows = np.zeros(len(agreement.brackets)), 0
    for first in firsts:
        assert isinstance(first.message, Survey) and first.opening is not None
        rows += (count := int(first.message.counts.rows[0]))
        squares += count * np.square(first.opening.moved)
        pairs = zip(first.message.histograms, agreement.brackets, strict=True)
        for s, (groups, brackets) in enumerate(pairs):
            moved = brackets.values[np.searchsorted(brackets.edges, groups.values, "right")]
            squares[s] += groups.counts @ (moved - groups.values) ** 2
    return np.sqrt(squares / rows)


def _grouping(estimate: Estimate, moves: Floats) -> list[str]:
    """Grouping fits the mean of f over a group, which is about f plus f'' times half its variance.

    That is estimated by a second difference at the root mean square of the moves.
    """
    model, notes = estimate.model, []
    for smooth, columns, step in zip(model.smooths, model.design.smooths, moves, strict=True):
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
