"""Rows whose follow-up is known, beside a fit: its concordance and residuals."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import vstack
from scipy.special import expit, logit

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.sources import Source
from commoncurve.data.whole import joined
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.sites.rows import Rows, build_rows, outcome
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families.cox.curves import curves_table
from commoncurve.families.cox.hazards import Hazards, follow_up, timed
from commoncurve.inference.prediction.observed import Observed
from commoncurve.inference.quantiles import check_level, t_critical
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import generalised_inverse
from commoncurve.linalg.groups import Groups, group_sums
from commoncurve.linalg.ranks import lower_before
from commoncurve.model.design import width


class Followed:
    """The complete rows of a source, site by site.

    `names` has each `site`'s, and `places` each row's among the fit's sites. The fit need not have
    seen a site, if only the baseline differs between them.
    """

    def __init__(self, estimate: Estimate, source: Source) -> None:
        """Read every row, and build its predictor and the risk sets."""
        model, self.estimate = estimate.model, estimate
        reader, self._model = Observed(estimate, source, grouped=True), model
        self._blocks: list[Rows] = []
        labels = []
        for part in reader.parts:
            for chunk in reader.checked(part):
                labels.append(np.array(chunk.site.labels, object)[chunk.site.codes])
                for block in reader.blocks(part, [self._placed(chunk)]):
                    self._blocks.append(build_rows(model, estimate.setup, block, block.site.codes))
        if not any(outcome(model, rows.chunk).any() for rows in self._blocks):
            raise CommonCurveError("The data have no complete row with the event.")
        site, self.names = pd.factorize(np.concatenate(labels))
        self._order = np.argsort(site, kind="stable")
        chunk = joined([rows.chunk for rows in self._blocks]).take(self._order)
        self.places, self.site = chunk.site.codes, site[self._order]
        self.rows = replace(self._blocks[0], chunk=chunk, sites=Groups(self.site))
        self.rows = replace(self.rows, weights=chunk.weights)
        self._eta = np.concatenate(list(map(reader.linear_predictor, self._blocks)))[self._order]
        self._sets = timed(model).risk_sets(model, self.rows)
        self.start, self.stop = follow_up(model, self.rows)
        self.event_times = self.stop[self._sets.events]

    curves = curves_table

    def _placed(self, chunk: Chunk) -> Chunk:
        """With each site's place in the fit. The first stands in for one that it has not seen."""
        names, design = self.estimate.names, self._model.design
        places = pd.Index(names).get_indexer(chunk.site.labels)[chunk.site.codes]
        if (places < 0).any() and (width(design.own) > 1 or design.averaged):
            unseen = {chunk.site.labels[code] for code in chunk.site.codes[places < 0]}
            raise CommonCurveError(
                f"The fit has not seen the site {listing(sorted(unseen))}, and its sites have "
                "coefficients of their own."
            )
        return replace(chunk, site=Factor(places.clip(0), []))

    def concordance(self, level: float) -> pd.Series:
        """Harrell's C = (concordant + tied / 2) / pairs, with the infinitesimal jackknife's error.

        A pair is an event and a row that outlasts it. Its weight is the product of theirs.
        """
        check_level(level)
        sets, weights = self._sets, self.rows.weighted(np.ones(len(self._eta)))
        rank = np.unique(self._eta.round(10), return_inverse=True)[1]
        events, places = sets.events, np.arange(len(sets.events))
        ends, twice = np.append(sets.first, sets.outlasted), np.tile(rank, 2)
        signed = np.append(weights, -weights)
        lower, both = lower_before(ends, twice, signed, places + 1, rank[events])
        entered, left = np.split(
            np.array(lower_before(places, rank[events], weights[events], ends, twice)), 2, axis=1
        )
        below, pairs = left - entered
        agreeing, total = pairs - below, weights[events] @ both
        if not total > 0:
            raise CommonCurveError("No row outlasts an event at its site, so there are no pairs.")
        agreeing[events] += lower
        pairs[events] += both
        value = weights[events] @ lower / total
        influence, cluster = weights * (agreeing - value * pairs) / total, self.rows.chunk.cluster
        error = np.linalg.norm(group_sums(cluster.codes, influence) if cluster else influence)
        half = t_critical(level, np.inf) * error / (value * (1 - value) or 1.0)
        found = [value, error, *expit(logit(value) + np.array([-half, half])), total]
        return pd.Series(found, ["estimate", "se", "lower", "upper", "pairs"])

    def schoenfeld(self) -> pd.DataFrame:
        """b + D I^-1 (x - the mean x of the risk set), for D events with the information I."""
        names, columns, coefficients = zip(*self._columns(), strict=True)
        values, sets = np.column_stack(columns), self._sets
        hazards = Hazards.at(self.rows.with_design(values), sets, len(names), self._eta)
        information = (values.T * hazards.expected) @ values
        information -= (hazards.means.T * hazards.weights) @ hazards.means
        inverse = hazards.weights.sum() * generalised_inverse(information)[0]
        scaled = (values[sets.events] - sets.tied_means(hazards.means)) @ inverse
        scaled += np.column_stack(coefficients)[self.places[sets.events]]
        where = {"site": self.names[self.site[sets.events]], "time": self.event_times}
        titles = [f"`{name}`" if name in where else name for name in names]
        return pd.DataFrame(where | dict(zip(titles, scaled.T, strict=True)))

    def _columns(self) -> Iterator[tuple[str, Floats, Floats]]:
        """The name and values of each curve and linear column, with its coefficient by site."""
        estimate, design = self.estimate, self._model.design
        if not self._model.formula.predictors:
            raise CommonCurveError("The fit has no terms, so it has no Schoenfeld residuals.")
        matrix = vstack([rows.sparse(design.size) for rows in self._blocks]).tocsc()
        ones = np.ones(len(estimate.names))
        fitted = np.hstack([np.outer(ones, estimate.theta), estimate.sites.values])
        for part, at in design.penalised_parts:
            yield part.title, (matrix[:, at] @ estimate.theta[at])[self._order], ones
        linear: dict[str, list[int]] = {}
        for at in (at for term, at in design.linear_terms if term.variables):
            for name, k in zip(
                design.names[design.named(at)], range(at.start, at.stop), strict=True
            ):
                linear.setdefault(name, []).append(k)  # A random slope has a mean and a deviation.
        for name, places in linear.items():
            column = matrix[:, places[:1]].toarray()[self._order, 0]
            yield name, column, fitted[:, places].sum(axis=1)
