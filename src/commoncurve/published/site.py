"""A whole site's answers for the projected, plug-in and naive estimators."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import WholeSite, Wide
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.stacks import Message
from commoncurve.engine.sites.rows import deal, outcome, site_key, site_rows
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import generalised_inverse
from commoncurve.published.messages import (
    CurveSums,
    LassoColumns,
    OwnSums,
    SiteFits,
    SiteFitsRequest,
    SiteSupport,
    Support,
    SupportRequest,
)
from commoncurve.published.projection import FOLDS, PieceFit, fit_piece, mean_variance, orthonormal

# One pass over the sparse columns gathers this many values, or one piece if that is more.
GATHERED_CELLS = 1 << 25


@dataclass(frozen=True)
class SiteRows:
    """A site's dense columns, and the rows of each random piece. `y` is less any offsets."""

    y: Floats
    w: Floats
    splines: Floats
    own: Floats
    pieces: list[Ints]


def answer_paper(request: ModelRequest, site: WholeSite) -> Message:
    """Answer a request that names this site alone."""
    rows = _site_rows(request, site)
    if isinstance(request, SupportRequest):
        return _support(request, rows)
    assert isinstance(request, SiteFitsRequest)
    return _fits(request, rows, site.wide)


def _site_rows(request: ModelRequest, site: WholeSite) -> SiteRows:
    """The site's y, Z (n, K) and own columns (n, q), with its rows dealt into `splits` pieces.

    The deal depends on the site's name and the seed, so that both rounds see the same pieces.
    """
    model, options, design = request.model, request.model.options, request.model.design
    built = site_rows(request, site.chunk)
    chunk, dense = built.chunk, built.dense(design.size)
    y = outcome(model, chunk) - built.offset
    if options.intercept == "common":  # The naive estimate depends on the outcome's origin.
        y += request.setup.base[0]
    piece = deal(np.arange(len(y)), options.splits, np.array(site_key(site.name, options.seed)))
    ends = np.cumsum(np.bincount(piece, minlength=options.splits))
    return SiteRows(
        y=y,
        w=chunk.numbers[model.smooths[0].label],
        splines=dense[:, : design.common],
        own=dense[:, design.common :],
        pieces=np.split(np.argsort(piece, kind="stable"), ends[:-1]),
    )


def _support(request: SupportRequest, rows: SiteRows) -> Support:
    """For each candidate spline, sum(n_u**2 tr(B (Z_u'M_u Z_u)^-1)) over the site's pieces u.

    B is the spline's `moments`, and M_u projects out the piece's own columns. Summed over sites and
    divided by N**2, it is the mean variance of the averaged curve under unit noise. It is NaN if
    any piece cannot fit that spline.
    """
    centred = request.model.options.intercept == "site"
    variances = np.zeros(len(request.splines))
    bases = [orthonormal(rows.own[piece]) for piece in rows.pieces]
    for place, (spline, moments) in enumerate(zip(request.splines, request.moments, strict=True)):
        splines = spline.matrix(rows.w)
        for piece, own in zip(rows.pieces, bases, strict=True):
            variances[place] += len(piece) ** 2 * mean_variance(
                splines[piece], own, moments, centred
            )
    sites = SiteSupport(rows=np.array([len(rows.y)]), variances=variances[None])
    return Support(names=request.names, sites=sites)


def _fits(request: SiteFitsRequest, rows: SiteRows, wide: Wide | None) -> SiteFits:
    """Fit each piece alone, and add up the terms of `CurveSums`.

    The site's sparse coefficients are its pieces' lassos averaged by size, beta = sum(n_u beta_u) /
    n. Its own terms are then regressed on all its rows, with y - X beta as the outcome.
    """
    options, count = request.model.options, len(rows.y)
    means = wide.means if wide else np.zeros(0)
    beta, noise = np.zeros(len(means)), np.empty(count)
    influence = np.zeros(rows.splines.T.shape)
    sums: dict[str, Floats] = {}
    for number, (piece, columns) in enumerate(_gather(wide, rows.pieces)):
        key = np.array(site_key(f"{request.names[0]}:folds:{number}", options.seed))
        fit = fit_piece(
            rows.y[piece],
            rows.splines[piece],
            orthonormal(rows.own[piece]),
            columns,
            deal(np.arange(len(piece)), FOLDS, key),
            centred=options.intercept == "site",
            project=options.method != "plugin",
        )
        beta += fit.beta * (len(piece) / count)
        noise[piece] = fit.noise
        if fit.projected:
            influence[:, piece] = len(piece) * fit.projected.influence
        for name, term in _terms(fit, len(piece)).items():
            sums[name] = sums.get(name, 0.0) + term[None]
    chosen = np.flatnonzero(beta)
    y = rows.y - beta[chosen] @ wide.columns(chosen) if wide else rows.y
    return SiteFits(
        names=request.names,
        curve=CurveSums(rows=np.array([count]), totals=rows.splines.sum(axis=0)[None], **sums),
        own=_own_sums(request, rows, y, noise, None if wide else influence),
        lasso=LassoColumns(
            columns=[chosen],
            values=[beta[chosen]],
            means=[means[chosen]],
            filled=np.array([wide.filled if wide else 0]),
        ),
    )


def _terms(fit: PieceFit, size: int) -> dict[str, Floats]:
    """What one piece adds to the fields of `CurveSums`."""
    terms = {
        "squares": np.array(fit.squares),
        "degrees": np.array(fit.degrees),
        "plugin": size * fit.plugin,
    }
    if made := fit.projected:
        terms |= {
            "projected": size * made.theta,
            "naive": size * made.naive,
            "model": size**2 * made.inverse,
            "robust": size**2 * (made.influence * fit.noise) @ made.influence.T,
        }
    return terms


def _gather(wide: Wide | None, pieces: list[Ints]) -> Iterator[tuple[Ints, Floats]]:
    """Each piece's rows, with a copy of its sparse columns."""
    width = len(wide.means) if wide else 0
    step = max(1, GATHERED_CELLS // max(width * len(pieces[0]), 1))
    for start in range(0, len(pieces), step):
        batch = [(piece, np.empty((width, len(piece)))) for piece in pieces[start : start + step]]
        for where, block in wide.blocks() if wide else ():
            for piece, columns in batch:
                columns[where] = block[:, piece]
        yield from batch


def _own_sums(
    request: SiteFitsRequest, rows: SiteRows, y: Floats, noise: Floats, influence: Floats | None
) -> OwnSums:
    """Regress on the site's own columns, over all its pieces at once."""
    inverse, null, _ = generalised_inverse(rows.own.T @ rows.own)
    weights = inverse @ rows.own.T
    named = np.square(request.model.design.uncentre(request.setup.shifts)[0] @ weights)
    degrees = named.sum(axis=1) ** 2 / np.maximum(np.vecdot(named, named), 1e-300)
    sums = OwnSums(
        y_on_x=(weights @ y)[None],
        z_on_x=(weights @ rows.splines)[None],
        inverse=inverse[None],
        null=null[None],
        covariance=((weights * noise) @ weights.T)[None],
        degrees=degrees[None],
        exact=np.array([np.count_nonzero(np.vecdot(weights.T, rows.own) > 1 - 1e-8)]),
    )
    if influence is None:
        return sums
    return structs.replace(sums, cross=((weights * noise) @ influence.T)[None])
