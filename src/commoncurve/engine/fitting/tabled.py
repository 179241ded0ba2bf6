"""Put a solution from totals, and the sites' tables, in the form that a fit keeps."""

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.assembly import REFUTED, degrees_from, deviance, exposure
from commoncurve.engine.fitting.curves import curve_facts, curve_notes
from commoncurve.engine.fitting.estimate import Estimate, SiteEstimates, Summaries, Tables
from commoncurve.engine.fitting.sandwich import theta_covariance, tuning_allowance
from commoncurve.engine.fitting.separation import separated
from commoncurve.engine.fitting.solution import Solved
from commoncurve.engine.fitting.survival import with_trends
from commoncurve.engine.messages.rounds import Separation
from commoncurve.engine.messages.totals import Errors, ErrorsRequest, ErrorTotals
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.packed import Layout


def assemble_tables(
    solved: Solved, request: ErrorsRequest, reply: Errors, shift: float
) -> Estimate:
    """`shift` is the recalibration of a common intercept."""
    plan, totals, errors, tables = solved.plan, solved.totals, reply.errors, reply.tables
    model, design, count = plan.model, plan.model.design, len(plan.names)
    curves, layout = curve_facts(solved, reply.residuals), Layout(design.common)
    refuted = [REFUTED] if model.options.vcov == "model" and not request.modelled else []
    skewness = np.hstack([np.ones((count, design.shared)), tables.skewness])
    theta = solved.theta + solved.inverse @ errors.sharpening
    return Estimate(
        model=model,
        names=plan.names,
        setup=structs.replace(plan.setup, shifts=tables.shifts, base=np.zeros(count)),
        accounts=structs.replace(plan.census.accounts, unplaced=int(plan.rows.sum()) - totals.rows),
        theta=theta + plan.setup.base[0] * design.constant[: design.common],
        covariance=_covariance(solved, request, errors),
        curves=curves,
        sites=_site_estimates(solved, theta - request.theta, request, reply, shift),
        dispersion=solved.dispersion,
        noise=solved.noise,
        residual_degrees=solved.residual_degrees,
        events=float(f"{totals.outcome:.12g}") if model.likelihood.counts_events else None,
        exposure=exposure(solved),
        survival=with_trends(model, reply.trends) if reply.trends else None,
        deviance=deviance(solved, reply.residuals),
        clusters=reply.residuals.clusters or None,
        summaries=Summaries(
            rows=np.array([[totals.rows]]),
            gram=np.tril(totals.matrix).reshape(1, 1, -1),
            rhs=(totals.vector + errors.sharpening)[None, None],
            meat=np.tril(errors.meat).reshape(1, 1, -1),
            meat_layout=layout,
            kurtosis=np.zeros(1),
            score_covariance=errors.meat,
            transform=solved.basis.transform,
            widths=[b.stop - b.start for b in solved.basis.blocks[: len(curves)]],
            penalties=solved.basis.penalties,
            lambdas=solved.fit.lambdas,
            theta=theta,
            skewness=None if model.options.cluster else skewness,
        ),
        tables=Tables(
            tables.withheld, tables.curve_p_values, errors.own_squares / totals.information
        ),
        notes=[*plan.notes, *refuted, *curve_notes(plan, curves, solved.dispersion)],
    )


def _covariance(solved: Solved, request: ErrorsRequest, errors: ErrorTotals) -> Floats:
    """The sandwich, with each shared coefficient scaled to the variance that its own rows give."""
    model, shared = solved.plan.model, slice(solved.plan.model.design.linear, None)
    influence = request.inverse[shared]
    exact = errors.shared_variances * request.noise * np.diag(request.inverse)[shared]
    averaged = ((influence @ errors.meat) * influence).sum(axis=1)
    scale = np.ones(model.design.common)
    scale[shared] = np.sqrt(np.divide(exact, averaged, out=scale[shared], where=averaged > 0))
    covariance = theta_covariance(solved, errors.meat) * np.outer(scale, scale)
    if model.options.vcov == "robust":
        covariance = covariance + tuning_allowance(solved)
    return (covariance + covariance.T) / 2


def _site_estimates(
    solved: Solved, step: Floats, request: ErrorsRequest, reply: Errors, shift: float
) -> SiteEstimates:
    """The tables follow theta's last `step`. What they withhold counts as undetermined."""
    plan, errors, tables = solved.plan, reply.errors, reply.tables
    count, identity = len(plan.names), np.eye(tables.values.shape[1])
    most, sums = solved.residual_degrees, (errors.df_numerator, errors.df_denominator)
    degrees = np.tile(degrees_from(plan.model, *sums, most, request.modelled), (count, 1))
    return SiteEstimates(
        values=tables.values - tables.z_on_x @ step,
        recalibration=tables.recalibration + shift,
        z_on_x=tables.z_on_x,
        inverse=tables.inverse[:, :, None] * identity,
        covariance=tables.root @ tables.root.swapaxes(1, 2),
        cross=np.zeros_like(tables.z_on_x),
        null=tables.withheld[:, :, None] * identity,
        degrees=np.hstack([degrees, np.minimum(tables.degrees, most)]),
        separated=np.tile(_separated(solved, errors), (count, 1)),
        exact=np.zeros(count, np.int64),
        dispersion=tables.dispersion,
        typical_weight=tables.typical_weight,
        residual_degrees=(plan.rows - (1 - tables.withheld).sum(axis=1)) * solved.spare,
    )


def _separated(solved: Solved, errors: ErrorTotals) -> Ints:
    """Mark the shared coefficients that are infinite. A site withholds any such of its own."""
    model, count = solved.plan.model, len(solved.plan.names)
    flags = np.zeros(len(model.design.names), np.int64)
    if model.likelihood.counts_events:
        # A variable varies if it does at any site. The other orders must hold at every one.
        orders = (errors.orders > np.array([0, 1, 1, 1])[:, None] * (count - 1)).astype(np.int64)
        found = Separation(cells=errors.cells[None], extremes=None, orders=orders[None])
        flags[: model.design.shared] = separated(model, found)[0, : model.design.shared]
    return flags
