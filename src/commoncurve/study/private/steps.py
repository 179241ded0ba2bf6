"""`Sites` that send only noised totals. Cheap steps come near the solution, and a dear one ends it.

In whitened columns the totals are the score g and the information A. Noise adds a known N to g's
covariance, phi A. With W = phi A (phi A + N)^-1, the engine is shown W A and W (g + A theta), whose
noise is again phi times their information. So REML, the solve and the sandwich are the usual ones.
"""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.curves import curve_facts
from commoncurve.engine.fitting.driver import solved_at_once
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.plan import Plan, Reshaping
from commoncurve.engine.fitting.solution import Solved, solve_totals
from commoncurve.engine.fitting.tabled import from_totals
from commoncurve.engine.messages.exchange import Exchange
from commoncurve.engine.messages.residuals import ResidualTotals
from commoncurve.engine.messages.totals import WorkingTotals
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families import BOUNDED
from commoncurve.linalg.arrays import Floats
from commoncurve.study.models import stacked_tables
from commoncurve.study.private.histograms import least_bound, squared_sizes
from commoncurve.study.private.noise import UNIT, Purse, noise_sd
from commoncurve.study.private.requests import (
    MOST_STEPS,
    LastStep,
    Step,
    at_least,
    spread,
    steadied,
)
from commoncurve.study.private.start import column_sums, design_rows, stand_in_block, undetermined
from commoncurve.study.private.survey import STAND_INS, StandIns
from commoncurve.study.rounds import Arrays, Sums

# See `Noised._turn`.
HELD = 0.25


@dataclass(frozen=True)
class Heard:
    """A round's `totals` in the request's units, and the SD of the `noise` in each."""

    reply: Sums
    totals: Arrays
    noise: dict[str, float]


@dataclass(frozen=True)
class Quadratic:
    """g, A and N. The scores have the variance `phi` A, of which the `dispersion` is the rows'."""

    score: Floats
    information: Floats
    noise: Floats
    phi: float
    dispersion: float

    @property
    def weighing(self) -> Floats:
        return np.asarray(
            np.linalg.solve(self.information + self.noise / self.phi, self.information).T
        )


class Noised:
    """`ask` is the next request. `purse` follows the sites' own, to know the noise they add."""

    most_steps = MOST_STEPS

    def __init__(self, cloud: StandIns, ask: Step, constant: Floats, purse: Purse) -> None:
        self.ask, self._cloud, self._constant, self._purse = ask, cloud, constant, purse
        self._columns, self._steps, self._near = column_sums(cloud), 0, False

    def start(self, plan: Plan) -> Exchange[Solved]:
        """Noise in A leaves even least squares some way from its solution."""
        solved = self._stepped((yield from self._round()))
        while solved_at_once(plan.model) and not self._near:
            solved = self._stepped((yield from self._round()))
        return solved

    def totals(self, solved: Solved, reshaping: Reshaping | None) -> Exchange[Heard]:
        return self._round()

    def moved_far(self) -> bool:
        return True

    def solve(self, sums: Heard, last: Solved, tune: bool, hold: bool) -> Solved:
        """The smoothness is always chosen anew, since every round has other weights."""
        return self._solved if sums is self._heard else self._stepped(sums)

    def settled(self, solved: Solved, late: bool) -> bool:
        return self._near

    def unsettled(self, plan: Plan) -> str:
        return ""

    def _round(self) -> Exchange[Heard]:
        """The totals on their own scales, each with the SD of its noise."""
        reply = yield self.ask
        assert isinstance(reply, Sums)
        costs, bounds = self.ask.costs(self._purse), self.ask.bounds
        self._purse.spent += sum(costs.values())
        names = [name for name in costs if name in reply.total]
        noise = {name: noise_sd(costs[name], self._purse.sites) * bounds[name] for name in names}
        return Heard(
            reply, {name: reply.total[name] / UNIT * bounds[name] for name in names}, noise
        )

    def _stepped(self, heard: Heard) -> Solved:
        """Solve an early round, and make the next request: its point, whitening and bound.

        The steps end once what is left of the way is less than this round's own noise.
        """
        ask, own, sd = self.ask, self.ask.own, heard.noise["information"]
        level = self._level(heard.totals["information"], sd)
        whole, score = (
            steadied(heard.totals["information"], level * ask.expected, sd),
            heard.totals["score"],
        )
        follow = np.linalg.solve(
            whole[:own, :own], np.column_stack([whole[:own, own:], score[:own]])
        )
        left = np.column_stack([whole[own:, own:], score[own:]]) - whole[own:, :own] @ follow
        squares = (
            max(squared_sizes(heard.totals["sizes"], heard.noise["sizes"]), heard.noise["sizes"])
            * ask.score**2
        )
        phi, noise = squares / ask.fitted / level, heard.noise["score"] ** 2 * np.eye(len(left))
        found = Quadratic(left[:, -1], left[:, :-1], noise, phi, phi)
        self._heard, self._solved = heard, self._solve(found)
        step, edf = self._step(self._solved), self._solved.fit.influence.sum() + own
        step = np.append(follow[:, -1] - follow[:, :-1] @ step, step)
        variance = phi * level + heard.noise["score"] ** 2
        length = np.square(whole @ step).sum() / variance
        step, rest = self._tempered(step / (1 + (length < 3 * edf and self._steps > 0)), level)
        turn, weakest = self._turn(whole / level)
        bound, self._steps = self._bound(heard), self._steps + 1
        rest = np.square(rest).sum() / variance + length * (spread(sd, len(step)) / level / 2) ** 2
        steady = weakest > 0.4 and 0.5 < bound < 2
        self._near = self._steps == MOST_STEPS or (self._steps > 1 and steady and rest < edf)
        self.ask = structs.replace(
            ask,
            coefficients=ask.coefficients + ask.whiten @ step,
            whiten=ask.whiten @ turn,
            expected=turn.T @ whole @ turn / level,
            score=ask.score * bound,
        )
        return self._solved

    def _level(self, information: Floats, sd: float) -> float:
        """The sum of the rows' information. The trace has it with less noise, at the true scale."""
        expected, one = (
            self.ask.expected,
            np.linalg.lstsq(self.ask.whiten, self._constant, rcond=1e-15)[0],
        )
        level, traced = (
            one @ information @ one / (one @ expected @ one),
            information.trace() / expected.trace(),
        )
        return float(max(level if abs(level - traced) > 3 * sd else traced, sd))

    def _free(self, solved: Solved) -> Floats:
        """An orthonormal basis of the whitened directions of theta that no penalty holds."""
        return np.linalg.qr(self.ask.dual @ solved.basis.transform[:, solved.basis.unpenalised])[0]

    def _turn(self, information: Floats) -> tuple[Floats, float]:
        """What whitens this mean `information` again, and the least that a free direction kept.

        A stretch of a curve with hardly any rows would be magnified without end, though the penalty
        holds it. So a share of the first information is always added in the penalised directions.
        """
        free, own = self._free(self._solved), self.ask.own
        if not self._steps:
            self._held = np.pad(HELD * (np.eye(len(free)) - free @ free.T), (own, 0))
            self._target = np.linalg.cholesky(self.ask.expected + self._held)
        turn = np.linalg.solve(np.linalg.cholesky(information + self._held).T, self._target.T)
        self._held = turn.T @ self._held @ turn
        now, expected = (
            free.T @ each[own:, own:] @ free for each in (information, self.ask.expected)
        )
        return turn, float(np.linalg.eigvals(np.linalg.solve(expected, now)).real.min(initial=1))

    def _bound(self, heard: Heard) -> float:
        """The next bound on a score, over this one. An event's needs no cutting."""
        options, purse = self.ask.model.options, self._purse
        if np.isfinite(BOUNDED[options.family].widest) and not options.cluster:
            return 1.0
        cost = LastStep(**structs.asdict(self.ask)).costs(purse)["score"]
        squares = self.ask.fitted * noise_sd(cost, purse.sites) ** 2
        return least_bound(heard.totals["sizes"], heard.noise["sizes"], squares)

    def _step(self, solved: Solved) -> Floats:
        return np.asarray(
            self.ask.dual @ (solved.theta - self.ask.coefficients[: len(solved.theta)])
        )

    def _tempered(self, step: Floats, level: float) -> tuple[Floats, Floats]:
        """A whitened step that cannot overshoot far, and the score that it leaves the stand-ins.

        That is the part which is not linear in the step, at this `level` of information.
        """
        block, law = (
            stand_in_block(self.ask, self._cloud),
            BOUNDED[self.ask.model.options.family].law,
        )
        move = max(np.quantile(np.abs(block.u @ step), 0.99) / law.unit, 1.0)
        moves = block.u @ (short := step * (1 + np.log(move)) / move)
        after = block.weights * law.derivatives(block.y, block.eta + moves)[0]
        bend = block.u.T @ (after - block.score + block.information * moves)
        return short, level * (step - short + bend / block.information.sum())

    def _solve(self, found: Quadratic) -> Solved:
        """The penalised fit to a quadratic, which is first put in the design's own columns."""
        ask, plan, dual = self.ask, self._cloud.plan, self.ask.dual
        theta, rows = ask.coefficients[: dual.shape[1]], int(plan.rows.sum())
        matrix = found.weighing @ found.information
        vector = found.weighing @ found.score + matrix @ dual @ theta
        rank = min(ask.own * len(plan.names), rows // 2)
        squares = found.dispersion * (rows - rank - len(vector)) + vector @ np.linalg.solve(
            matrix, vector
        )
        given = {
            "rows": rows,
            "rank": rank,
            "matrix": dual.T @ matrix @ dual,
            "vector": dual.T @ vector,
            "loss": squares / 2,
            "columns": self._columns,
            "observed": found.dispersion,
            "discounted_expected": 1.0,
        }
        totals = WorkingTotals(**dict.fromkeys(WorkingTotals.__struct_fields__, 0.0) | given)  # type: ignore
        factor = found.phi / plan.model.family.dispersion.at_point(totals)
        return solve_totals(plan, totals, theta, factor)

    def errors(self, solved: Solved) -> Exchange[Estimate]:
        """The last step. Its length times the noise in A is noise in g, so it is solved twice."""
        ask = self.ask = LastStep(**structs.asdict(self.ask))
        heard = yield from self._round()
        inflation, leak = heard.reply.total.get("own noise", np.zeros(2))
        sd, unit = heard.noise["information"], np.eye(len(heard.totals["score"]))
        matrix = at_least(heard.totals["information"] - inflation * unit, sd / 2)
        phi = max(heard.totals["meat"].trace(), heard.noise["meat"])
        phi /= max(heard.totals["information"].trace(), sd)
        meat = at_least(heard.totals["meat"] - phi * inflation * unit, 0)
        scatter = np.maximum(heard.totals["scatter"], heard.noise["scatter"])
        dispersion = scatter[0] / scatter[1] * ask.score**2 / ask.fitted / ask.reach / ask.heaviest
        noise = (heard.noise["score"] ** 2 + leak) * unit
        found = Quadratic(heard.totals["score"], matrix, noise, phi, dispersion)
        step = self._step(solved := self._solve(found))
        self._check(solved, matrix, sd)
        level = max(matrix.trace(), sd) / max(ask.expected[ask.own :, ask.own :].trace(), 1e-9)
        rest = self._tempered(np.append(np.zeros(ask.own), step), level)[1][ask.own :]
        noise = noise + sd**2 * (step @ step * unit + np.outer(step, step)) / 2
        found = replace(found, score=found.score + rest, noise=noise)
        if rest @ np.linalg.solve(phi * matrix + noise, rest) > max(solved.fit.influence.sum(), 1):
            raise CommonCurveError(
                "The fit still moved in its last round. A curve or a shared term may separate the "
                "outcome: leave out the rows concerned with subset=, or ask for exact totals."
            )
        solved = self._solve(found)
        change = ask.whiten[:, ask.own :] @ self._step(solved)
        self.ask = structs.replace(ask, coefficients=ask.coefficients + change)
        return self._estimate(ask, solved, found, meat + noise, heard)

    def _check(self, solved: Solved, matrix: Floats, sd: float) -> None:
        """Refuse a direction that no penalty holds, if its information is within its own noise."""
        free = self._free(solved)
        values, vectors = np.linalg.eigh(free.T @ matrix @ free)
        if len(values) and values[0] < 1.5 * spread(sd, len(values)):
            common = self.ask.model.design.common
            direction = self.ask.whiten[:common, self.ask.own :] @ free @ vectors[:, 0]
            sizes = design_rows(self._cloud)[:, :common].std(axis=0)
            raise undetermined(self.ask.model, direction * sizes)

    def _estimate(
        self, ask: Step, solved: Solved, found: Quadratic, variance: Floats, heard: Heard
    ) -> Estimate:
        """Each variance is itself noised, in the meat and twice in A, which costs it degrees."""
        plan, design, clear = solved.plan, solved.plan.model.design, heard.reply.clear
        meat = ask.dual.T @ found.weighing @ variance @ found.weighing.T @ ask.dual
        arms = solved.inverse @ ask.dual.T @ found.weighing
        lengths = np.square(arms).sum(axis=1) + 1e-300
        doubt = (heard.noise["meat"] * lengths / np.vecdot(arms @ variance, arms)) ** 2
        doubt += (
            2 * heard.noise["information"] * lengths / np.vecdot(arms @ found.information, arms)
        ) ** 2
        people = self._cloud.people.sum()
        degrees = 1 / (np.nan_to_num(doubt) / 2 + max(solved.fit.influence.sum(), 1) / people)
        bins = np.ones(plan.model.bin_shape) * solved.totals.rows
        curves = [
            structs.replace(
                facts,
                degrees=float(np.median(degrees[at])),
                test_degrees=None,
                residuals=None,
                density=facts.density * solved.totals.rows / STAND_INS,
            )
            for facts, at in zip(
                curve_facts(solved, ResidualTotals(bins=bins)), design.smooths, strict=True
            )
        ]
        tables, origin = stacked_tables(clear, plan.names), ask.coefficients[: design.common]
        squares = np.square(design_rows(self._cloud)[:, design.own]).mean(axis=0)
        estimate = from_totals(
            solved, meat, curves, degrees[design.shared], tables, origin, squares
        )
        small = [site for site in plan.names if not clear[site]["counted"]]
        notes = [f"Too small for coefficients of their own, and so left out: {listing(small, 50)}."]
        return structs.replace(
            estimate,
            accounts=structs.replace(
                estimate.accounts, used=estimate.accounts.used | dict.fromkeys(small, 0)
            ),
            clusters=round(people) if plan.model.options.cluster else None,
            notes=estimate.notes + notes * bool(small),
        )
