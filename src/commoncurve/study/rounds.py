"""Add up each round's replies, and run the estimator on them as far as they go."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
from msgspec import structs
from threadpoolctl import threadpool_limits

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.stacks import Message
from commoncurve.engine.messages.survey import Survey
from commoncurve.engine.messages.totals import Errors, SiteTables, Totals, WorkingTotals
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Floats
from commoncurve.run.dispatch import methods
from commoncurve.run.dispatch.answers import merge
from commoncurve.study import masks, packing
from commoncurve.study.agreement import agree
from commoncurve.study.ledger import Ledger
from commoncurve.study.letters import Agreement, Reply, checksum


@dataclass(frozen=True)
class Round:
    """The replies to a round after the first, as one. `left_out` is as in `RowTotals`."""

    message: Message
    left_out: Floats | None = None


def added(number: int, replies: Mapping[str, Reply], firsts: Mapping[str, Reply]) -> Round:
    """Join the replies to round `number`: masked sums by adding them, and others by merging.

    Masks cancel only in the total over all the sites, so only then can the sums be checked against
    the rows that the `firsts` counted. The last round's tables are in the clear, and are stacked.
    """
    masked = [reply.masked for reply in replies.values() if reply.masked]
    if not masked:
        return Round(reduce(merge, (reply.message for reply in replies.values() if reply.message)))
    if (vector := masks.total([found.values for found in masked])) is None:
        raise CommonCurveError(
            f"The masks of round {number} do not cancel. The sites were not all sent the same "
            "request and keys, or a reply holds another round's sums. Nothing was changed."
        )
    parts, names = packing.unpack(vector, masked[0].shapes), list(replies)
    if "working" in parts:
        _check_working(number, parts["working"], sum(_rows(firsts[site]) for site in names))
    if "errors" not in parts:
        return Round(Totals(names=names, working=parts["working"]))
    tables = {site: reply.table for site, reply in replies.items() if reply.table}
    _check_distinct(tables, firsts)
    return Round(last_message(parts, tables), parts["rows"].left_out)


def last_message(parts: Mapping[str, Any], tables: Mapping[str, SiteTables]) -> Errors:
    """The last round's totals in `parts`, with the sites' tables stacked along their first axis."""
    columns = zip(*map(structs.astuple, tables.values()), strict=True)
    stacked = dict(zip(SiteTables.__struct_fields__, map(np.concatenate, columns), strict=True))
    return Errors(
        names=list(tables),
        working=parts.get("working"),
        errors=parts["errors"],
        residuals=parts["residuals"],
        tables=SiteTables(**stacked),
        trends=parts.get("trends"),
    )


def replay(
    ledger: Ledger, firsts: Mapping[str, Reply], later: Iterable[Round]
) -> tuple[Message | Estimate, Agreement]:
    """The next request or the estimate, with the agreement among its sites."""
    options, present = ledger.options, [site for site in firsts if site not in ledger.dropped]
    if not present:
        raise CommonCurveError(
            "No site released anything. Each was told why when it answered: most often it has "
            "too few usable rows."
        )

    @cache
    def agreed(names: frozenset[str]) -> tuple[Survey, Agreement]:
        return agree(options, firsts, names, ledger.totalled)

    def resurvey(names: Iterable[str]) -> Message:
        return agreed(frozenset(names))[0]

    with threadpool_limits(1), np.errstate(all="ignore"):
        try:
            messages = [resurvey(present), *(found.message for found in later)]
            step = methods.advance(options, messages, resurvey)
        except CommonCurveError:
            raise
        except (ValueError, ArithmeticError) as error:
            raise CommonCurveError(
                f"The replies cannot be solved together: {error}. Nothing was changed."
            ) from error
    return step, agreed(frozenset(step.names))[1]


def _rows(first: Reply) -> int:
    assert isinstance(first.message, Survey)
    return int(first.message.counts.rows[0])


def _check_working(number: int, totals: WorkingTotals, surveyed: int) -> None:
    """Refuse totals with impossible counts, or too small to keep their digits under a mask."""
    if not (0 < totals.rows <= surveyed and 0 <= totals.rank <= totals.rows):
        raise CommonCurveError(
            f"The totals of round {number} count {totals.rows:,} rows, of {surveyed:,} surveyed. "
            "Nothing was changed."
        )
    sizes = np.abs([totals.loss, totals.information, *totals.shared_squares])
    if ((sizes > 0) & (sizes < masks.SMALLEST)).any():
        raise CommonCurveError(
            f"A sum of squares is below {masks.SMALLEST:.0e}, which is too small to mask. Rescale "
            "the outcome or the shared terms at every site, and start a new study."
        )


def _check_distinct(tables: Mapping[str, SiteTables], firsts: Mapping[str, Reply]) -> None:
    """Sites with the same groups and the same table have the same rows."""
    alike: dict[str, list[str]] = {}
    for site, table in tables.items():
        if not table.withheld.all() or not np.isnan(table.dispersion).all():
            groups = getattr(firsts[site].message, "histograms", None)
            alike.setdefault(checksum([groups, table]), []).append(site)
    for sites in alike.values():
        if len(sites) > 1:
            raise CommonCurveError(
                f"The replies of {listing(sites)} summarise the same rows. Drop all but one."
            )
