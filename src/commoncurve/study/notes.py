"""Add to a study's estimate what its carrier did: the sites left out, and the guard's work."""

from msgspec import structs

from commoncurve.engine.fitting.estimate import Accounts, Estimate
from commoncurve.errors import listing
from commoncurve.study.flattening import with_flattening
from commoncurve.study.guard import WITHHELD, Guard
from commoncurve.study.ledger import Ledger
from commoncurve.study.letters import Agreement, Reply
from commoncurve.study.meat import run_length
from commoncurve.study.rounds import Round


def annotated(
    estimate: Estimate, ledger: Ledger, agreement: Agreement, firsts: dict[str, Reply], last: Round
) -> Estimate:
    """The estimate with the study's accounts and notes, and its allowance for grouping.

    Rows left out that no survey counted are known only as totals over the sites, from the `last`
    round, so they are entered under no site. Sites that declined or were dropped count 0 rows.
    """
    assert last.left_out is not None and estimate.tables is not None
    model, accounts, names = estimate.model, estimate.accounts, estimate.names
    totals = zip(Guard(ledger.options).causes, last.left_out.tolist(), strict=True)
    dropped = accounts.dropped + [(None, cause, int(count)) for cause, count in totals if count]
    withheld = sum(count for _, cause, count in dropped if cause.startswith(WITHHELD))
    notes = [
        f"The study took {ledger.round} rounds. Its sites withheld {withheld:,} row(s) to protect "
        "people."
    ]
    if ledger.declined:
        notes.append(f"{listing(ledger.declined, 50)} released nothing, having too little data.")
    for site, number in ledger.dropped.items():
        notes.append(f"{site!r} was dropped in round {number}, and nothing of it is in the fit.")
    if model.options.cluster:
        notes.append(
            "The curve's errors use sums over clusters that were blurred at random, with wider "
            "intervals to match."
        )
    elif model.options.robust:
        notes += model.family.disclosure.averaged * [
            f"The curve's errors use squared residuals averaged over {run_length(len(names))} or "
            "more neighbouring rows."
        ]
    used = accounts.used | dict.fromkeys([*ledger.declined, *ledger.dropped], 0)
    accounts = Accounts(used, dropped, accounts.unplaced)
    estimate = structs.replace(estimate, accounts=accounts, notes=[*estimate.notes, *notes])
    return with_flattening(estimate, [firsts[site] for site in names], agreement)
