"""Put a solution from totals, and the sites' tables, in the form that a fit keeps."""

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.assembly import REFUTED, deviance
from commoncurve.engine.fitting.curves import curve_facts, term_notes
from commoncurve.engine.fitting.estimate import Estimate, SiteEstimates, Summaries, Tables
from commoncurve.engine.fitting.sandwich import theta_covariance
from commoncurve.engine.fitting.solution import Solved
from commoncurve.engine.messages.residuals import Separation
from commoncurve.engine.messages.totals import Errors, ErrorsRequest, ErrorTotals
from commoncurve.engine.variance import variance_of
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.packed import Layout
from commoncurve.model.design import width


def assemble_tables(
    solved: Solved, request: ErrorsRequest, reply: Errors, shift: float
) -> Estimate:
    """`shift` is the recalibration of a common intercept."""
    plan, totals, errors, tables = solved.plan, solved.totals, reply.errors, reply.tables
    model, design, count = plan.model, plan.model.design, len(plan.names)
    curves = curve_facts(solved, reply.residuals)
    refuted = [] if model.options.robust or request.modelled else [REFUTED]
    events = model.family.outcome.events(np.array(totals.outcome))
    skewness = np.hstack([np.ones((count, width(design.shared))), tables.skewness])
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
        events=None if events is None else float(f"{events:.12g}"),
        exposure=model.family.exposure(model, totals),
        bias_reduced=events is not None and plan.reduces_bias,
        extras=model.family.disclosure.extras(model, reply.trends),
        deviance=deviance(model, reply.residuals),
        clusters=reply.residuals.clusters or None,
        summaries=structs.replace(
            total_summaries(solved, totals.vector + errors.sharpening, errors.meat, theta),
            skewness=None if model.options.cluster else skewness,
        ),
        tables=Tables(
            tables.withheld, tables.curve_p_values, errors.own_squares / totals.information
        ),
        notes=[*plan.notes, *refuted, *term_notes(solved, curves)],
    )


def total_summaries(solved: Solved, rhs: Floats, meat: Floats, theta: Floats) -> Summaries:
    """Those of one site that stands for all, with its own columns eliminated."""
    basis, design = solved.basis, solved.plan.model.design
    return Summaries(
        rows=np.array([[solved.totals.rows]]),
        gram=np.tril(solved.totals.matrix).reshape(1, 1, -1),
        rhs=rhs[None, None],
        meat=np.tril(meat).reshape(1, 1, -1),
        meat_layout=Layout(design.common),
        kurtosis=np.zeros(1),
        score_covariance=meat,
        transform=basis.transform,
        widths=[b.stop - b.start for b in basis.blocks[: len(design.penalised_parts)]],
        penalties=list(basis.penalties.each),
        lambdas=solved.fit.lambdas,
        theta=theta,
    )


def _covariance(solved: Solved, request: ErrorsRequest, errors: ErrorTotals) -> Floats:
    """The sandwich, with each shared coefficient scaled to the variance that its own rows give."""
    model, shared = solved.plan.model, solved.plan.model.design.shared
    influence = request.inverse[shared]
    exact = errors.shared_variances * request.noise * np.diag(request.inverse)[shared]
    averaged = ((influence @ errors.meat) * influence).sum(axis=1)
    scale = np.ones(model.design.common)
    scale[shared] = np.sqrt(np.divide(exact, averaged, out=scale[shared], where=averaged > 0))
    covariance = theta_covariance(solved, errors.meat) * np.outer(scale, scale)
    covariance = covariance + variance_of(model.options).allowance(solved)
    return (covariance + covariance.T) / 2


def _site_estimates(
    solved: Solved, step: Floats, request: ErrorsRequest, reply: Errors, shift: float
) -> SiteEstimates:
    """The tables follow theta's last `step`. What they withhold counts as undetermined."""
    plan, errors, tables = solved.plan, reply.errors, reply.tables
    count, identity = len(plan.names), np.eye(tables.values.shape[1])
    most, sums = solved.residual_degrees, (errors.df_numerator, errors.df_denominator)
    asked = variance_of(plan.model.options)
    degrees = np.tile(
        (asked if request.modelled else asked.empirical()).degrees(*sums, most), (count, 1)
    )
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
    if errors.orders.size:
        # A variable varies if it does at any site. The other orders must hold at every one.
        orders = (errors.orders > np.array([0, 1, 1, 1])[:, None] * (count - 1)).astype(np.int64)
        found = Separation(cells=errors.cells[None], extremes=None, orders=orders[None])
        flags[model.design.shared_names] = model.family.outcome.separated(model, found)[
            0, model.design.shared_names
        ]
    return flags
