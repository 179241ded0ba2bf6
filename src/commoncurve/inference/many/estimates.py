"""One outcome of a stack, as the estimate that a fit from totals has."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.curves import curve_notes
from commoncurve.engine.fitting.estimate import (
    CurveFacts,
    Deviance,
    Estimate,
    SiteEstimates,
    Summaries,
    Tables,
)
from commoncurve.engine.fitting.sandwich import fitted_covariance
from commoncurve.engine.fitting.stack import Batch, Stack
from commoncurve.engine.messages.rounds import SiteSetup
from commoncurve.engine.reml.criterion import PenalisedFit, Problem
from commoncurve.engine.reml.doubt import smoothness_covariance
from commoncurve.engine.variance.base import local_degrees
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.packed import Layout
from commoncurve.linalg.penalties import Penalties
from commoncurve.model.design import Model
from commoncurve.model.formula.syntax import Variable
from commoncurve.model.names import ANY_OUTCOME


def symmetric(lower: Floats) -> Floats:
    """The matrices whose lower triangles lie along the last axis."""
    size = int(np.sqrt(2 * lower.shape[-1]))
    places = np.zeros((size, size), np.int64)
    places[np.tril_indices(size)] = np.arange(lower.shape[-1])
    return lower.take(np.maximum(places, places.T), axis=-1).astype(float)


@dataclass(frozen=True)
class Unstacked:
    """Makes the estimates of a `stack`, whose outcomes are among a fit's `count`."""

    stack: Stack
    count: int

    @cached_property
    def rows(self) -> Ints:
        common = self.stack.common
        return np.array([common.accounts.used[name] for name in common.names])

    @cached_property
    def dual(self) -> Floats:
        """L, which takes sums in the fitted basis to the common columns: L'T = I.

        A curve's constant, which its centring left out, gets nothing.
        """
        model, transform = self.stack.model, self.stack.common.transform
        marks = np.zeros((len(transform), len(model.smooths)))
        for s, (curve, columns) in enumerate(zip(model.smooths, model.design.smooths, strict=True)):
            marks[columns, s] = not curve.has_level
        return np.linalg.pinv(np.hstack([transform, marks]))[: transform.shape[1]].T

    @cached_property
    def _penalties(self) -> Penalties:
        return Penalties(self.stack.common.penalties, len(self.stack.common.matrix))

    def estimates(self) -> Iterator[tuple[str, Estimate]]:
        """Each outcome's name, and its estimate with the stack's model."""
        for batch in self.stack.batches:
            for k, name in enumerate(batch.outcomes):
                yield name, self.estimate(batch, k, named=False)

    def estimate(self, batch: Batch, k: int, named: bool = True) -> Estimate:
        """That of outcome k. Unless it is `named`, it keeps the stack's model, which is quicker."""
        common, model, dual = self.stack.common, self.stack.model, self.dual
        design, transform, count = model.design, common.transform, len(common.names)
        degrees, free = float(batch.residual_degrees[k]), self.rows - common.rank
        noise, meat = float(batch.site_squares[k].sum()) / degrees, symmetric(batch.meat[k])
        sums = batch.vector[k], float(batch.squares[k]), self._penalties, common.degrees
        fit = PenalisedFit(Problem(common.matrix, *sums), batch.lambdas[k])
        covariance = fitted_covariance(fit, fit, meat, noise)
        covariance += smoothness_covariance(fit, common.fixed, common.breaks, noise)
        theta, curves = transform @ batch.theta[k], self._curves(batch, k)
        site_degrees = free * degrees / free.sum()
        shared = np.tile(batch.shared_degrees[k], (count, 1))
        sites = SiteEstimates(
            values=batch.values[k],
            recalibration=np.zeros(count),
            z_on_x=common.z_on_x @ dual.T,
            inverse=common.inverse,
            covariance=common.inverse @ batch.own_meat[k] @ common.inverse,
            cross=common.inverse @ batch.crossed[k] @ (fit.inverse @ transform.T),
            null=common.null,
            degrees=np.hstack([shared, batch.degrees[k]]),
            separated=np.zeros((count, len(design.names)), np.int64),
            exact=batch.exact[k],
            dispersion=batch.site_squares[k] / np.where(free > 0, site_degrees, np.nan),
            typical_weight=np.ones(count),
            residual_degrees=site_degrees,
        )
        score_covariance = dual @ meat @ dual.T
        summaries = Summaries(
            rows=np.array([[self.rows.sum()]]),
            gram=self._gram,
            rhs=(dual @ batch.vector[k])[None, None],
            meat=np.tril(score_covariance).reshape(1, 1, -1),
            meat_layout=Layout(design.common),
            kurtosis=batch.kurtosis[[k]],
            score_covariance=score_covariance,
            transform=transform,
            widths=common.widths,
            penalties=common.penalties,
            lambdas=batch.lambdas[k],
            theta=theta,
            skewness=np.hstack([np.ones(shared.shape), batch.skewness[k]]),
        )
        none = np.zeros(sites.values.shape, np.int64), np.full((count, len(curves)), np.nan)
        return Estimate(
            model=_with_outcome(model, batch.outcomes[k], float(batch.level[k]))
            if named
            else model,
            names=common.names,
            setup=SiteSetup(shifts=common.shifts, base=np.zeros(count)),
            accounts=common.accounts,
            theta=theta + batch.level[k] * design.constant[: design.common],
            covariance=transform @ ((covariance + covariance.T) / 2) @ transform.T,
            curves=curves,
            sites=sites,
            dispersion=noise,
            noise=noise,
            residual_degrees=degrees,
            level_counts=common.level_counts,
            deviance=Deviance(noise * degrees, float(batch.spread[k]), 0.0),
            summaries=summaries,
            tables=Tables(*none, common.mean_squares, outcomes=self.count),
            notes=[*common.notes, *curve_notes(model, curves, common.distinct, noise)],
        )

    @cached_property
    def _gram(self) -> Floats:
        return np.tril(self.dual @ self.stack.common.matrix @ self.dual.T).reshape(1, 1, -1)

    def curve_degrees(self, batch: Batch) -> Floats:
        """Those of each outcome's curves, (n, curves)."""
        shares = batch.bins[..., 0].sum(axis=2) / self.rows.sum()
        return local_degrees(
            batch.residual_degrees[:, None], shares, batch.edfs.reshape(shares.shape)
        )

    def _curves(self, batch: Batch, k: int) -> list[CurveFacts]:
        """The shared facts of each curve, with the smoothness and residuals of outcome `k`."""
        each = zip(
            self.stack.common.curves,
            self.stack.model.smooths,
            self.curve_degrees(batch)[k].tolist(),
            strict=True,
        )
        return [
            structs.replace(
                facts,
                edf=float(batch.edfs[k, s]),
                penalty=float(batch.lambdas[k, s] / self.rows.sum()),
                degrees=degrees,
                residuals=batch.bins[k, s, : len(curve.bins) + 1],
            )
            for s, (facts, curve, degrees) in enumerate(each)
        ]


def _with_outcome(model: Model, name: str, level: float) -> Model:
    """The model as `fit` would have it. A backtick cannot be written in a formula's name."""
    written = name if name.isidentifier() else f"`{name.replace('`', chr(39))}`"
    text = model.options.formula.replace(f"`{ANY_OUTCOME}`", written, 1)
    formula = replace(model.formula, response=Variable(name, name, (name,)))
    options = structs.replace(model.options, formula=text)
    return structs.replace(model, options=options, formula=formula, level=level)
