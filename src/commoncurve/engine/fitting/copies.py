"""Stacked imputations as one census, in which each imputation has its own copy of every site.

A copy's name is its imputation's number, `JOINT`, and the site's name. So whatever carries requests
to sites carries them to one imputation, and knows nothing of it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.estimate import Accounts
from commoncurve.engine.fitting.levels import in_order
from commoncurve.engine.messages.exchange import Exchange, relayed
from commoncurve.engine.messages.residuals import Residuals
from commoncurve.engine.messages.stacks import Message, for_sites
from commoncurve.errors import CommonCurveError
from commoncurve.model.names import JOINT, is_original
from commoncurve.model.smooths.histogram import Histogram

if TYPE_CHECKING:
    from commoncurve.engine.fitting.census import Census

T = TypeVar("T")
MAX_IMPUTATIONS = 1000
ABSENT = "site has no rows in some imputation"


def _split(name: str | None) -> tuple[str, str]:
    number, _, site = (name or "").partition(JOINT)
    return number, site


def numbers_of(census: "Census") -> list[str]:
    """The imputations, which must be two or more copies of the same rows."""
    column, read = census.options.imputation, Counter[str]()
    for name, count in [*census.accounts.used.items(), *(d[::2] for d in census.accounts.dropped)]:
        read[_split(name)[0]] += count  # type: ignore[operator, arg-type]
    numbers = in_order(number for number in +read if not is_original(number))
    if not 2 <= len(numbers) <= MAX_IMPUTATIONS:
        raise CommonCurveError(
            f"{column!r} has {len(numbers):,} imputation(s), and pooling takes from 2 to "
            f"{MAX_IMPUTATIONS:,}. It must number the copies of the data, and not their rows."
        )
    for number, count in (+read).items():
        if count > read[numbers[0]] or (count < read[numbers[0]] and number in numbers):
            raise CommonCurveError(
                f"{column!r} is {numbers[0]} in {read[numbers[0]]:,} rows, but {number} in "
                f"{count:,}. Each imputation must hold every row, as in mice's long format and "
                "Stata's flong."
            )
    return numbers


def in_every_copy(census: "Census", idle: dict[str, str]) -> dict[str, str]:
    """Given some `idle` copies and their causes, all copies of a site that any fit would lack."""
    count, names = len(numbers_of(census)), census.survey.names
    present = Counter(_split(name)[1] for name in names)
    causes = {site: ABSENT for site, found in present.items() if found < count}
    causes |= {_split(name)[1]: cause for name, cause in idle.items()}
    if len(causes) == len(present):
        raise CommonCurveError("No site has rows to fit in every imputation.")
    return {name: causes[site] for name in names if (site := _split(name)[1]) in causes}


def copies(census: "Census") -> Iterator[tuple[str, "Census"]]:
    """Each imputation's own census. Their levels and histograms are those of all together."""
    whole, numbers = census.survey, numbers_of(census)
    count, sites = len(numbers), in_order({_split(name)[1] for name in whole.names})
    whole = structs.replace(
        whole,
        histograms=[_thinned(counts, count) for counts in whole.histograms],
        responses=whole.responses and _thinned(whole.responses, count),
    )
    accounts = _mean_accounts(census.accounts, numbers)
    for number in numbers:
        survey = structs.replace(
            for_sites(whole, [number + JOINT + site for site in sites]),
            names=sites,
            outcomes=[(_split(at)[1], *r) for at, *r in whole.outcomes if _split(at)[0] == number],
        )
        yield number, replace(census, survey=survey, accounts=accounts, copies=count)


def _thinned(counts: Histogram, copies: int) -> Histogram:
    """One row for each of so many. A variable that was not imputed gets its own counts back."""
    kept = np.diff((counts.counts.cumsum() + copies // 2) // copies, prepend=0)
    return structs.replace(counts, values=counts.values[kept > 0], counts=kept[kept > 0])


def _mean_accounts(accounts: Accounts, numbers: list[str]) -> Accounts:
    used, dropped = Counter[str](), Counter[tuple[str, str]]()
    for name, rows in accounts.used.items():
        used[_split(name)[1]] += rows * (_split(name)[0] in numbers)
    for lost, cause, rows in accounts.dropped:
        dropped[_split(lost)[1], cause] += rows * (_split(lost)[0] in numbers)
    means = [(site or None, cause, round(n / len(numbers))) for (site, cause), n in dropped.items()]
    found = {site: round(used[site] / len(numbers)) for site in in_order(used)}
    return Accounts(found, [entry for entry in means if entry[2]])


def in_copy(number: str, exchange: Exchange[T]) -> Exchange[T]:
    """The same exchange, with the rows of one imputation."""

    def relay(request: Message) -> Exchange[Message]:
        reply = yield structs.replace(request, names=[number + JOINT + n for n in request.names])
        if isinstance(reply, Residuals) and reply.cells is not None:
            cells = structs.replace(reply.cells, names=[_split(n)[1] for n in reply.cells.names])
            reply = structs.replace(reply, cells=cells)
        return structs.replace(reply, names=[_split(name)[1] for name in reply.names])

    try:
        return (yield from relayed(exchange, relay))
    except CommonCurveError as error:
        raise CommonCurveError(f"In imputation {number}: {error}") from None
