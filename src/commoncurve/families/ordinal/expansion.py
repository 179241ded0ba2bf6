"""The loss of rows with an ordered outcome, where P(Y > j) = F(eta - tau_j) for the logistic F.

A row at level y lies between the thresholds y - 1 and y, whose predictors b > a have the design
rows u_b and u_a. Its probability is F(b) (1 - F(a)) (1 - exp(a - b)). With g = u_b - u_a, the
densities f, w = f(a) + f(b) and k = 1 / (exp(b - a) - 1), that gives

    gradient    = (1 - F(b) - F(a)) u + (k + (f(a) (1 - F(b)) + f(b) F(a)) / w) g,
    information = w uu' + (k (1 + k) + f(a) f(b) / w) gg',   for u = u_a + g f(b) / w.

So each row is one of any other family, with the design u, and a second that has only thresholds.
The information is the observed one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from commoncurve.engine.sites.averaged import Averaged, Spread
from commoncurve.engine.sites.expansion import Predictors, SecondRows
from commoncurve.engine.sites.rows import Rows, values_of
from commoncurve.engine.sites.scores import RowScores, Variances
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.jit import kernel
from commoncurve.linalg.row_kernels import U
from commoncurve.linalg.sparse_rows import Slots, SparseRows
from commoncurve.model.design import Model
from commoncurve.model.terms.thresholds import ThresholdTerm

# Predictors and thresholds are held within this, so that the odds at a threshold are finite.
LARGEST = 300.0


def thresholds_at(model: Model, theta: Floats | None) -> Floats:
    """All K - 1 during a fit, in which theta moves them from the model's `shape`."""
    moves = 0.0 if theta is None else theta[model.design.blocks(ThresholdTerm)[0][1]]
    return np.append(0.0, np.add(model.shape, moves))


class _Sides:
    """For predictors (Q, rows): the `loss`, 1 - F(b) as `below` and F(a) as `above`, and densities.

    `barrier` (rows,) is k.
    """

    def __init__(self, thresholds: Floats, level: Ints, eta: Floats) -> None:
        """For rows at these levels and predictors, given the `thresholds` in order."""
        gaps = np.maximum(np.diff(thresholds, prepend=-np.inf, append=np.inf), 1e-12)
        scales = np.exp(np.clip(thresholds, -LARGEST, LARGEST))
        tables = np.append(0.0, scales), np.append(1 / scales, 0.0), -np.expm1(-gaps)
        odds = np.exp(np.clip(eta, -LARGEST, LARGEST))
        found = np.empty((5, *eta.shape))
        _fill_sides(found, odds, level, *tables)
        self.below, self.above, self.lower, self.upper = found[1:]
        self.loss, self.barrier = (
            -np.log(found[0], out=found[0]),
            (np.exp(-gaps) / tables[2])[level],
        )


@kernel
def _fill_sides(
    out: Floats, odds: Floats, level: Ints, lower: Floats, upper: Floats, shares: Floats
) -> None:
    """The probability, the two tails and the two densities, from exp(eta) and tables by level."""
    for q in range(U(len(odds))):
        for i in range(U(len(level))):
            y = U(level[i])
            over, under = 1 / (odds[q, i] + lower[y]), 1 / (1 + odds[q, i] * upper[y])
            out[0, q, i] = odds[q, i] * over * under * shares[y]
            out[1, q, i], out[2, q, i] = lower[y] * over, odds[q, i] * upper[y] * under
            out[3, q, i], out[4, q, i] = out[1, q, i] * odds[q, i] * over, out[2, q, i] * under


@dataclass(frozen=True)
class LevelExpansion(Averaged):
    """`rows` have the design u, and `gaps` the second rows. They fill these `slots` of u."""

    gaps: SecondRows
    slots: slice

    @property
    def second(self) -> SecondRows:
        return self.gaps

    def scores(self, information: Floats, corrected: bool) -> LevelScores:
        return LevelScores(self, information, self)

    def score_rows(self, score: Floats, second: Floats) -> SparseRows:
        """Each row's whole gradient, given the scores of its two parts."""
        value = self.rows.design.value * score
        value[self.slots] += self.gaps.design.value * second
        return replace(self.rows.design, value=value)

    def recalibrated(self) -> tuple[Floats, Floats]:
        at, rows = self.at, self.rows
        if at.reduction is None or not at.reduction.recalibration.any():
            return self.plain_score, self.plain_information
        shifted = replace(at, eta=at.eta + rows.at_site(at.reduction.recalibration))
        sides = _sides(shifted, self.spread)
        found = sides.below - sides.above, sides.lower + sides.upper
        return rows.counted(self.spread.mean(found[0])), rows.counted(self.spread.mean(found[1]))

    def bend(self) -> Floats:
        at, level = self.at, self.at.y.astype(np.int64)
        now, before = (thresholds_at(at.model, theta) for theta in at.thetas or (None, None))
        sides, moves = _Sides(before, level, at.previous[None]), np.pad(now - before, 1)
        lower, upper = (at.eta - at.previous - moves[level + side] for side in (0, 1))
        gain = (sides.below[0] + sides.barrier) * lower - (sides.above[0] + sides.barrier) * upper
        return self.loss - self.rows.counted(sides.loss[0] - gain)

    def means(self, eta: Floats) -> Floats:
        """A site is predicted at the mean of its random effects."""
        return self.at.model.family.mean(eta)

    def residuals(self, eta: Floats) -> Floats:
        """P(Y < y) - P(Y > y), as Li and Shepherd (2012) have it, scaled to a variance near 1."""
        return np.sqrt(3.0) * self.spread.mean(self.nodes[1])

    def totals(self, eta: Floats) -> dict[str, float]:
        """The last step is negligible, so the loss is that before it."""
        model, level = self.at.model, self.at.y.astype(np.int64)
        null = _Sides(thresholds_at(model, None), level, np.full((1, len(level)), model.level))
        return {
            "deviance": 2 * float(self.loss.sum()),
            "level_deviance": 2 * float(self.rows.counted(null.loss[0]).sum()),
        }


def _sides(at: Predictors, spread: Spread) -> _Sides:
    thresholds = thresholds_at(at.model, at.thetas[0] if at.thetas else None)
    return _Sides(thresholds, at.y.astype(np.int64), at.eta + spread.moves)


def expand_levels(
    rows: Rows, at: Predictors, spread: Spread, fixed: Floats | None
) -> LevelExpansion:
    """Averaged over the `spread`. Each row has any `fixed` leverage for each unit of information.

    Firth's adjustment is half the leverage form times E[(s**2 - w) * gradient], for the score s of
    eta. That is the mean of (1/2 - F + s) f u over the row's two thresholds, which is taken as it
    was observed.
    """
    sides, mean = _sides(at, spread), spread.mean
    nodes = sides.loss, sides.below - sides.above, sides.lower + sides.upper
    below, above, lower, upper = map(mean, (sides.below, sides.above, sides.lower, sides.upper))
    r, w = mean(nodes[1]), mean(nodes[2])
    share, plain = lower / w, (rows.counted(r), rows.counted(w))
    leverage, (score, information), k = np.zeros(1), plain, sides.barrier
    second = rows.counted(k + below + share * (above - below))
    if fixed is not None and at.reduction is not None and at.reduction.noise.any():
        thetas = at.thetas and (at.thetas[1], at.thetas[1])
        before = _sides(replace(at, eta=at.previous, thetas=thetas), spread)
        leverage = fixed * rows.counted(mean(before.lower + before.upper))
        gained = leverage * rows.at_site(at.reduction.noise)
        at_lower, at_upper = below - 0.5 + r, 0.5 - above + r
        score = score + gained * (share * at_lower + (1 - share) * at_upper)
        second = second + gained * share * (1 - share) * (at_lower - at_upper)
        information = information + gained * w
    design, gaps, slots = _designs(at.model, rows, share)
    return LevelExpansion(
        replace(rows, design=design),
        at,
        rows.counted(sides.loss[len(sides.loss) // 2]),
        score,
        information,
        *plain,
        leverage,
        spread,
        nodes,
        SecondRows(gaps, second, rows.counted(k * (1 + k) + share * upper)),
        slots,
    )


def _designs(model: Model, rows: Rows, share: Floats) -> tuple[SparseRows, SparseRows, slice]:
    """The rows u and g, and the slots that g has of u's, which are the last common ones."""
    if (kept := rows.chunk.cache.get(ThresholdTerm, (None,)))[0] is not rows.design:
        kept = rows.chunk.cache[ThresholdTerm] = rows.design, *_between(model, rows)
    _, whole, gaps, slots = kept
    value = whole.value.copy()
    np.multiply(gaps.value[::2], share, out=value[slots][::2])
    np.multiply(gaps.value[1::2], share - 1, out=value[slots][1::2])
    return replace(whole, value=value), gaps, slots


def _between(model: Model, rows: Rows) -> tuple[SparseRows, SparseRows, slice]:
    """The same, with u's values in those slots still to be filled. Kept rows keep this too."""
    terms, values = model.design.blocks(ThresholdTerm), values_of(rows.chunk)
    level, index = values.codes[model.formula.response.label], rows.design.index.copy()
    slots, gaps = slice(rows.own - 2 * len(terms), rows.own), np.empty((2 * len(terms), len(level)))
    top = np.where(level > len(model.shape), -1, level)
    for slot, (term, columns) in enumerate(terms):
        index[slots][2 * slot], lower = term.at(values, level - 1, columns.start)
        index[slots][2 * slot + 1], gaps[2 * slot + 1] = term.at(values, top, columns.start)
        gaps[2 * slot] = -lower
    whole = replace(rows.design, groups=rows.sites, index=index).in_runs()
    return (
        whole,
        SparseRows(whole.groups, index[slots], gaps, Slots(0, (False,) * len(gaps))),
        slots,
    )


@dataclass(frozen=True)
class LevelScores(RowScores):
    """A row's score is a sum of its two parts. Its leverage and influence are the first's."""

    levels: LevelExpansion

    @cached_property
    def _ones(self) -> Floats:
        return np.ones(len(self.information))

    def _gradients(self, found: Variances, factors: Floats) -> SparseRows:
        gaps = self.levels.gaps
        second = gaps.score - gaps.information * gaps.design.times(found.step)
        return self.levels.score_rows(found.score * factors, second * factors)

    def add_modelled(self, out: Floats, variances: Floats) -> None:
        super().add_modelled(out, variances)
        gaps = self.levels.gaps
        gaps.design.add_outer(
            out, self.layout.offsets, gaps.information * variances / self.information
        )

    def add_meat(self, out: Floats, found: Variances) -> None:
        if found.moderation.any():
            self.add_modelled(out, found.moderation * found.modelled)
        if (found.moderation < 1).any():
            gradients = self._gradients(found, np.sqrt((1 - found.moderation) * found.inflation))
            gradients.add_outer(out, self.layout.offsets, self._ones)

    def add_cells(self, scores: Floats, totals: Floats, cell: Ints, found: Variances) -> None:
        self._gradients(found, np.sqrt(1 - found.moderation)).by(cell).add_to(scores, self._ones)
        self.rows.design.by(cell).add_to(totals, found.information)
