"""Put a solution from totals, and the sites' tables, in the form that a fit keeps."""

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.assembly import REFUTED, deviance
from commoncurve.engine.fitting.curves import curve_facts, joint_facts, term_notes
from commoncurve.engine.fitting.estimate import (
    CurveFacts,
    Estimate,
    SiteEstimates,
    Summaries,
    Tables,
)
from commoncurve.engine.fitting.sandwich import checked, theta_covariance
from commoncurve.engine.fitting.solution import Solved
from commoncurve.engine.messages.residuals import Separation
from commoncurve.engine.messages.totals import Errors, ErrorsRequest, ErrorTotals, SiteTables
from commoncurve.engine.variance import variance_of
from commoncurve.engine.variance.periods import period_shares
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.packed import Layout
from commoncurve.model.design import Model, width


def assemble_tables(
    solved: Solved, request: ErrorsRequest, reply: Errors, shift: float
) -> Estimate:
    """`shift` is the recalibration of a common intercept."""
    model, totals, errors = solved.plan.model, solved.totals, reply.errors
    curves = curve_facts(solved, reply.residuals, errors)
    refuted = [] if model.options.robust or request.modelled else [REFUTED]
    events = model.family.outcome.events(np.array(totals.outcome))
    asked, sums = variance_of(model.options), (errors.df_numerator, errors.df_denominator)
    degrees = (asked if request.modelled else asked.empirical()).degrees(
        *sums, solved.residual_degrees
    )
    squares = errors.own_squares / totals.information
    found = from_totals(solved, errors.meat, curves, degrees, reply.tables, request.theta, squares)
    assert found.summaries is not None
    kurtosis = errors.excess / np.where(errors.variance > 0, errors.variance, np.inf) ** 2
    separated = np.maximum(found.sites.separated, _separated(solved, errors))
    return structs.replace(
        found,
        joints=joint_facts(solved, reply.residuals),
        sites=structs.replace(
            found.sites, recalibration=found.sites.recalibration + shift, separated=separated
        ),
        events=None if events is None else float(f"{events:.12g}"),
        exposure=model.family.exposure(model, totals),
        bias_reduced=events is not None and solved.plan.reduces_bias,
        level_counts=errors.levels if errors.levels.size else None,
        extras=model.family.extras_from_totals(model, reply.trends),
        deviance=deviance(model, reply.residuals),
        clusters=reply.residuals.clusters or None,
        periods=period_shares(reply.periods, solved.inverse),
        summaries=structs.replace(found.summaries, kurtosis=kurtosis),
        notes=[*found.notes, *refuted, *term_notes(solved, curves)],
    )


def from_totals(
    solved: Solved,
    meat: Floats,
    curves: list[CurveFacts],
    degrees: Floats,
    tables: SiteTables,
    origin: Floats,
    mean_squares: Floats,
) -> Estimate:
    """The estimate, given Cov(b), the shared terms' `degrees`, and tables made at `origin`."""
    plan, theta = solved.plan, solved.theta
    model, design, count = plan.model, plan.model.design, len(plan.names)
    covariance = theta_covariance(solved, meat) + variance_of(model.options).allowance(solved)
    skewness = np.hstack([np.ones((count, width(design.shared))), tables.skewness])
    return Estimate(
        model=model,
        names=plan.names,
        setup=structs.replace(plan.setup, shifts=tables.shifts, base=np.zeros(count)),
        accounts=plan.census.accounts,
        theta=theta + plan.setup.base[0] * design.constant[: design.common],
        covariance=(covariance + covariance.T) / 2,
        curves=curves,
        sites=site_estimates(
            model,
            tables,
            theta - origin,
            degrees,
            np.asarray(plan.rows * solved.spare),
            solved.residual_degrees,
        ),
        dispersion=solved.dispersion,
        noise=solved.noise,
        residual_degrees=solved.residual_degrees,
        extras=model.family.extras_from_totals(model, None),
        summaries=structs.replace(
            total_summaries(solved, solved.totals.vector, meat, theta),
            skewness=None if model.options.cluster else skewness,
        ),
        tables=Tables(tables.withheld.astype(np.int64), tables.curve_p_values, mean_squares),
        notes=[*plan.notes],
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


def site_estimates(
    model: Model, tables: SiteTables, step: Floats, degrees: Floats, rows: Floats, most: float
) -> SiteEstimates:
    """The tables follow theta's last `step`. What they withhold counts as undetermined.

    The shared terms have these `degrees` of freedom, and no term more than `most`.
    """
    shared = np.tile(degrees, (len(rows), 1))
    hidden = tables.withheld[:, :, None] * np.eye(tables.values.shape[1])
    return SiteEstimates(
        values=tables.values - tables.z_on_x @ step,
        recalibration=tables.recalibration,
        z_on_x=tables.z_on_x,
        inverse=tables.inverse,
        covariance=checked(model, tables.covariance, tables.checks),
        cross=tables.cross,
        null=tables.null + hidden,
        degrees=np.hstack([shared, np.minimum(tables.degrees, most)]),
        separated=np.hstack([0 * shared, tables.separated]).astype(np.int64),
        exact=np.zeros(len(rows), np.int64),
        dispersion=tables.dispersion,
        typical_weight=tables.typical_weight,
        residual_degrees=rows - (1 - tables.withheld).sum(axis=1),
    )


def no_table(model: Model) -> SiteTables:
    """That of one site which withholds every coefficient."""
    design = model.design
    own, named = width(design.own), width(design.own_named)
    return SiteTables(
        withheld=np.ones((1, own)),
        shifts=np.zeros((1, len(design.shifted))),
        values=np.zeros((1, own)),
        **{name: np.zeros((1, own, design.common)) for name in ("z_on_x", "cross")},
        **{name: np.zeros((1, own, own)) for name in ("inverse", "covariance", "null")},
        checks=np.zeros((1, 2, own)),
        degrees=np.ones((1, named)),
        skewness=np.ones((1, named)),
        separated=np.zeros((1, named)),
        recalibration=np.zeros(1),
        dispersion=np.full(1, np.nan),
        typical_weight=np.ones(1),
        curve_p_values=np.full((1, len(model.smooths)), np.nan),
    )


def _separated(solved: Solved, errors: ErrorTotals) -> Ints:
    """Mark the shared coefficients that are infinite."""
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
