"""Site effects that are shrunk across outcomes, as in ComBat (Johnson, Li and Rabinovic, 2007).

    y = mean(x) + sd * (shift + scale * noise),

where the mean has the fitted curves, the sites' mean level, and one set of slopes for all sites. A
site's shifts are taken to be normal over the outcomes, and its squared scales inverse gamma. Their
priors have the moments of the estimates.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk
from commoncurve.data.schema import prediction_schema
from commoncurve.data.sources import Source
from commoncurve.data.wide.apart import is_apart, with_apart
from commoncurve.data.wide.outcomes import People, in_table_order
from commoncurve.engine.fitting.stack import Stack, Stacks
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.many import alike_at_sites
from commoncurve.engine.sites.rows import recode
from commoncurve.errors import CommonCurveError, nearest
from commoncurve.linalg.arrays import Floats


@dataclass(frozen=True)
class SiteEffects:
    """Each outcome's mean `level` and `sd`, and arrays (outcomes, `sites`).

    `doubt` is the variance of a `shift`. A site with fewer than two `rows` has NaN.
    """

    sites: list[str]
    level: Floats
    sd: Floats
    rows: Floats
    shift: Floats
    scale: Floats
    doubt: Floats


@np.errstate(divide="ignore", invalid="ignore")
def site_effects(fits: Stacks, steps: int = 200) -> SiteEffects:
    """The posterior means, each given the other, are found in turn in so many `steps`."""
    sites, outcomes = list(fits.stacks[0].common.accounts.used), Directory(fits.outcomes)
    rows, means, scatter = np.zeros((3, len(fits.outcomes), len(sites)))
    for stack in fits.stacks:
        for batch in stack.batches:
            at = np.ix_(
                outcomes.places(batch.outcomes), Directory(sites).places(stack.common.names)
            )
            rows[at] = [stack.common.accounts.used[name] for name in stack.common.names]
            means[at], scatter[at] = batch.site_means, batch.scatter
    level, sd = (
        (np.vecdot(rows, means) / rows.sum(1))[:, None],
        np.sqrt(scatter.sum(1) / rows.sum(1)),
    )
    found = np.where(rows > 1, (means - level) / sd[:, None], np.nan)
    scatter = np.where(rows > 1, scatter / sd[:, None] ** 2, np.nan)
    (centre, between), (typical, varying) = _moments(found), _moments(scatter / (rows - 1))
    # With one outcome there is no prior. `weight` is the inverse gamma's shape, less one.
    precision = np.nan_to_num(1 / between.clip(1e-200))
    weight = np.nan_to_num(1 + typical**2 / varying.clip(1e-200))
    squares = scatter / (rows - 1)
    for _ in range(steps):
        shift = (rows * found + squares * precision * centre) / (rows + squares * precision)
        misfit, last = scatter + rows * (found - shift) ** 2, squares
        squares = (misfit / 2 + typical * weight) / (rows / 2 + weight)
        if not (np.abs(squares - last) > 1e-9 * last).any():
            break
    doubt = squares / (rows + squares * precision)
    return SiteEffects(sites, level[:, 0], sd, rows, shift, np.sqrt(squares), doubt)


def _moments(values: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance down each column, over those that are known."""
    count = np.isfinite(values).sum(axis=0)
    mean = np.nansum(values, axis=0) / count
    return mean, np.nansum((values - mean) ** 2, axis=0) / np.where(count > 1, count - 1, np.nan)


def new_people(
    fits: Stacks, source: Source, apart: Any, ids: tuple[str, ...]
) -> tuple[People, list[str]]:
    """Rows read as the fit's were, and those of its outcomes that they have, or hold `apart`."""
    model, levels = fits.stacks[0].model, _levels(fits)
    if apart is not None:
        if not is_apart(apart, source.read):
            raise CommonCurveError("outcomes= takes a matrix, a table or the path of a file here.")
        source = with_apart(source, apart, ids, fits.outcomes)
    if not (names := in_table_order(source, [n for n in fits.outcomes if n not in fits.failed])):
        raise CommonCurveError(
            f"The data have none of the outcomes, such as {fits.outcomes[0]!r}. If they are held "
            "apart, pass them as outcomes=."
        )
    options = structs.replace(model.options, subset=None)
    factors, by_site = frozenset(levels.keys() - model.derived.keys()), bool(options.site)
    by_site |= len(fits.stacks[0].common.accounts.used) > 1
    asked = model.formula.predictors, factors, tuple(names), by_site, levels
    return People.of(source, prediction_schema(source, options, *asked)), names


def adjusted(
    fits: Stacks, effects: SiteEffects, people: People, wanted: list[str], as_scores: bool
) -> Floats:
    """Each outcome (n, rows) less its site's effects or, `as_scores`, as a new person's z-score."""
    chunk, outcomes, order = people.chunk, Directory(fits.outcomes), Directory(wanted)
    _check_known(fits, effects, chunk)
    found = np.full((len(wanted), people.count), np.nan)
    for stack in fits.stacks:
        for names, rows, means in _means(stack, chunk):
            places = order.places(names)
            found[np.ix_(places[places >= 0], rows)] = means[places >= 0]
    site = np.zeros(people.count, np.int64)
    site[chunk.rows] = Directory(effects.sites).places(chunk.site.labels)[chunk.site.codes]
    for names, values in people.bands(wanted):
        at, places = outcomes.places(names), order.places(names)
        sd, mean = effects.sd[at, None], found[places] + effects.level[at, None]
        left, scale = (values - mean) / sd - effects.shift[at][:, site], effects.scale[at]
        if as_scores:
            found[places] = left / np.sqrt(scale**2 + effects.doubt[at])[:, site]
        else:
            found[places] = mean + sd * left / scale[:, site]
    return found


def _means(stack: Stack, chunk: Chunk) -> Iterator[tuple[list[str], np.ndarray, Floats]]:
    """Outcomes, the rows whose sites and levels their fit has seen, and mean(x) less its level."""
    model, common, known = stack.model, stack.common, np.ones(len(chunk), bool)
    for label, factor in chunk.factors.items():
        known &= Directory(model.levels[label]).places(factor.labels)[factor.codes] >= 0
    chunk = recode(model, Directory(common.names), chunk.take(np.flatnonzero(known)))
    if len(chunk):
        z, x, offset = alike_at_sites(model, common.shifts, replace(chunk, cache={}))
        fitted, levelled = z @ common.transform, model.options.intercept == "common"
        for batch in stack.batches:
            means = batch.theta @ fitted.T + batch.slopes @ x.T + offset
            yield batch.outcomes, chunk.rows, means + levelled * batch.level[:, None]


def _levels(fits: Stacks) -> dict[str, list[str]]:
    """Those of each factor that any outcome had."""
    each = [stack.model.levels for stack in fits.stacks]
    return {name: list(dict.fromkeys(x for one in each for x in one[name])) for name in each[0]}


def _check_known(fits: Stacks, effects: SiteEffects, chunk: Chunk) -> None:
    seen = {"a site": (chunk.site, effects.sites)}
    for label, factor in chunk.factors.items():
        seen[f"a level of {label!r}"] = factor, _levels(fits)[label]
    for what, (factor, known) in seen.items():
        for name in sorted({factor.labels[code] for code in np.unique(factor.codes)} - {*known}):
            raise CommonCurveError(
                f"The fit has not seen {name!r} as {what}." + nearest(name, known)
            )
