"""The steps of the proof in `private/noise`, on every kind of analysis that a private study has."""

from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import norm

import commoncurve as cc
from commoncurve.engine.messages.wire import encode
from commoncurve.study import analyses
from commoncurve.study.plans.plan import make_plan
from commoncurve.study.private import noise
from commoncurve.study.protocol import masks
from commoncurve.study.protocol.folder import Folder
from commoncurve.study.protocol.party import Party
from study import studies as s
from validation import attacks, network
from validation.private import CODEBOOK, RANGES, Design

TERMS = {
    "shared": {},
    "own": {"shared": False},
    "random": {"options": {"intercept": "random", "random": "treated"}},
    "common": {"options": {"intercept": "common"}},
    "curves": {"terms": "s(age, by=sex, k=4) + s(hba1c, k=4) + offset(log(hba1c / 5))"},
    "visits": {"visits": 3},
    "margins": {"margins": True},
}
REFUSED = [("measure", "margins"), ("counts", "margins"), ("survival", "common")]
KINDS = [(y, kind) for y in RANGES for kind in TERMS if (y, kind) not in REFUSED]
KINDS += [("measure", "table"), ("measure", "table of visits")]


@cache
def studied(outcome, kind):
    """A plan, one site's rows, and each request to it with the noised values that it got."""
    design = Design(outcome, 3, 400, **TERMS.get(kind.removeprefix("table of "), {}))
    plan = design.plan | {"epsilon": 100}
    if outcome == "survival" and kind == "random":
        plan["models"]["main"]["intercept"] = "site"
    if "table" in kind:
        table = {"columns": ["age", "sex", "y > 1"], "by": "male", "subset": "hba1c < 12"}
        plan |= {"models": {}, "tables": {"main": table}, "cluster": design.model["cluster"]}
    data = {str(site): rows for site, rows in design.draw(0)[0].groupby("site")}
    plan = make_plan(plan, None, None, False, {})
    analyses.check_plan(plan)
    with network.seeded_noise(0), mock.patch("commoncurve.engine.fitting.two_stage._check_bias"):
        asks = [ask for ask, _ in network.run_analysis(plan, "main", data)[1]["0"].answers]
        with watched() as seen:
            site = answered(plan, data["0"], asks)
    return plan, data["0"], asks, seen, site


@contextmanager
def watched(fixed=None):
    """List each sum with its noised value, which is the `fixed` one if those are given."""
    seen, draw = [], noise.draw

    def drawn(total, sd):
        seen.append((total, fixed[len(seen)][1] if fixed else draw(total, sd), sd))
        return seen[-1][1]

    with mock.patch.object(noise, "draw", drawn):
        yield seen


def answered(plan, rows, asks):
    site = network.Site(plan, "main", "0", rows, 3)
    for ask in asks:
        site.answer(ask)
    return site


def _value(entry):
    if "levels" in entry:
        return st.sampled_from(entry["levels"])
    ends = st.sampled_from(entry["range"])
    return ends if entry["range"] == [0, 1] else ends | st.floats(*entry["range"])


@pytest.mark.parametrize(("outcome", "kind"), KINDS)
@settings(max_examples=4)
@given(data=st.data())
def test_one_person_moves_each_sum_by_at_most_its_bound_and_nothing_else(outcome, kind, data):
    plan, rows, asks, before, site = studied(outcome, kind)
    entries = {k: v for k, v in CODEBOOK.items() if k != "person"} | {
        "y": {"range": RANGES[outcome]}
    }
    person = pd.DataFrame(
        [data.draw(st.fixed_dictionaries({k: _value(v) for k, v in entries.items()}))]
    )
    count = data.draw(st.sampled_from([1, 60])) if plan.cluster else 1
    more = pd.concat([rows, *[person.assign(person=-1)] * count], ignore_index=True)
    with watched(before) as after:
        other = answered(plan, more, asks)
    moves = [np.linalg.norm(new[0] - old[0]) for old, new in zip(before, after, strict=True)]
    assert max(moves) <= noise.UNIT and (max(moves) > 0.99 * noise.UNIT or "table" in kind)
    # Given the same noised values, the rows leave no trace in any answer, or in what is kept.
    assert encode([vars(a) for _, a in other.answers]) == encode([vars(a) for _, a in site.answers])


@pytest.mark.parametrize(("outcome", "kind"), KINDS)
def test_the_noise_that_was_drawn_costs_the_whole_budget_and_no_more(outcome, kind):
    plan, _, _, seen, site = studied(outcome, kind)
    sent = [values for _, answer in site.answers for values in answer.masked.values()]
    # Three sites each add half the variance of a pooled sum.
    shares = [0.5 if any(noised is each for each in sent) else 1.0 for _, noised, _ in seen]
    cost = sum(share / sd**2 for share, (_, _, sd) in zip(shares, seen, strict=True))
    assert 0.999 * noise.cost_of(plan.epsilon) < cost <= noise.cost_of(plan.epsilon)
    with pytest.raises(cc.CommonCurveError, match="more than the plan's budget"):
        site.answer(site.answers[0][0])


@given(arrays(float, (7, 3)), arrays(float, (7, 2)))
def test_the_bound_holds_for_any_numbers_at_all(left, right):
    assert np.linalg.norm(noise.bounded(left, right, np.zeros(7, int))) <= noise.UNIT


def test_a_default_plan_costs_what_the_manual_says():
    cost = noise.cost_of(8)
    assert 2.1 < cost < 2.11 and noise.epsilon_of(3 * cost) < 16 < noise.epsilon_of(4 * cost)
    # The exact curve of the Gaussian mechanism (Balle and Wang, 2018) is an independent check.
    mu = np.sqrt(cost)
    assert 1e-7 < norm.cdf(mu / 2 - 8 / mu) - np.exp(8) * norm.cdf(-mu / 2 - 8 / mu) < noise.DELTA


def test_shares_of_discrete_noise_add_up_to_one_draw():
    """Kairouz, Liu and Steinke's slack, for the least noise that a site can add."""
    sd = noise.UNIT * np.sqrt(noise.share_of(masks.MAX_SITES) / noise.cost_of(100))
    k = np.arange(1, masks.MAX_SITES)
    assert 10 * np.exp(-2 * np.pi**2 * sd**2 * k / (k + 1)).sum() < 1e-100


@pytest.mark.parametrize(
    ("asked", "gone"), [(1, ""), (2, ""), (3, ""), (30, ""), (4, "declines"), (4, "drops out")]
)
def test_a_total_less_any_one_site_has_the_full_variance(tmp_path, asked, gone):
    """The rows are all of one level, so the counts of the others are pure noise."""
    levels, names = [f"v{k}" for k in range(150)], [f"s{j}" for j in range(asked)]
    data = dict.fromkeys(names, pd.DataFrame({"a": ["v0"], "b": ["v0"]}))
    book = {"a": {"levels": levels}, "b": {"levels": levels[: 2 if asked == 30 else 9]}}
    plan = {"codebook": book, "tables": {"one": {"columns": ["a"], "by": "b"}}}
    cc.study.init(tmp_path, plan, sites=names)
    if gone == "declines":
        cc.study.respond(tmp_path, None, site=names.pop(), decline=True)
    s.answer(tmp_path, data)
    cc.study.advance(tmp_path)
    if gone == "drops out":
        cc.study.advance(tmp_path, drop=names.pop())
        s.answer(tmp_path, data)
        cc.study.advance(tmp_path)
    with watched() as seen:
        number = s.answer(tmp_path, data)["s0"].round
    parts = [s.reply(tmp_path, name, number).parts["one"] for name in names]
    total = masks.total([(part.shapes, part.masked) for part in parts])["a"]
    for _, share, _ in seen if asked > 1 else [(0, 0, 0)]:
        rest = (total - share).ravel()[2:] / noise.UNIT
        assert abs(np.mean(rest**2) * noise.cost_of(8) - 1) < 5.5 * np.sqrt(2 / len(rest))


def test_a_repeated_request_gets_the_same_noise_and_no_seed_fixes_it(tmp_path):
    data, rows = s.hospitals(1000), []
    for study in tmp_path / "one", tmp_path / "two":
        s.reach(study, data, 2, exact=False, seed=1)
        sent = s.answer(study, data)["north"].path.read_bytes()
        Folder(study).reply("north", 2).unlink()
        assert s.answer(study, data)["north"].path.read_bytes() == sent
        rows.append(s.reply(study, "north", 2).parts["model"].clear["rows"][0])
    assert len({*rows, 1000}) == 3


def test_restarts_and_studies_are_charged_up_to_the_sites_limit(tmp_path):
    data, cost, shown = s.hospitals(1000), noise.cost_of(8), []
    party = Party.of(None, Folder(tmp_path / "a"), "site", "north")
    s.reach(study := tmp_path / "a", data, 3, exact=False)
    assert [*party.charges().values()] == [cost]
    cc.study.advance(study, drop="east")
    s.answer(study, data, approve=lambda text: not shown.append(text))
    assert "starts again" in shown[0] and "'north', 'south'." in shown[0]
    assert [*party.charges().values()] == [pytest.approx(1.07 * cost)]  # The survey, and all anew.
    s.reach(tmp_path / "b", data, 2, exact=False)
    s.start(tmp_path / "c", {"North General": 0}, exact=False)
    with pytest.raises(cc.CommonCurveError, match=r"16\.\d, over its limit of 16"):
        s.start(tmp_path / "d", data, exact=False, epsilon=9) and s.answer(tmp_path / "d", data)
    assert "15.6" in str(cc.study.respond(tmp_path / "c", data["north"], site="North General"))
    s.answer(tmp_path / "d", data, limit=20)


@pytest.mark.parametrize(("factor", "hidden"), [(1.0, True), (0.1, False)])
def test_the_best_test_for_a_persons_presence_is_weak(factor, hidden):
    """`python -m validation.attacks` has 1,000 runs, with OpenDP's own noise."""
    auc, power = attacks.presence(range(runs := 40), factor)
    # The 5% threshold is estimated too, which adds to the variance of the power.
    threshold = 0.05 * 0.95 * (norm.pdf(norm.ppf(0.42)) / norm.pdf(norm.ppf(0.95))) ** 2
    errors = np.sqrt([0.85 * 0.15, 0.42 * 0.58 + threshold]) / np.sqrt(runs)
    assert (auc < 0.85 + 2 * errors[0] and power < 0.42 + 2 * errors[1]) == hidden
    assert auc > 0.6
