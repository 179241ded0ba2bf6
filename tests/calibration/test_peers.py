"""A slice of the sweep against R, from R's stored answers, and the checks that the sweep makes.

After a change to the rules, the knots or the R code, store the answers again:

    python -m validation.peers --slice --out tests/fixtures/peers
"""

from dataclasses import replace
from pathlib import Path

import pytest

import commoncurve as cc
from validation.peers import __main__ as command
from validation.peers import known, report, theirs
from validation.peers.entries import CHECKS, compare
from validation.peers.models import Model, model, slice_of_models
from validation.peers.ours import Ours, fit_here
from validation.peers.rules import RULES

ANSWERS = Path(__file__).parents[1] / "fixtures" / "peers"


@pytest.fixture(scope="module")
def comparisons():
    return compare(slice_of_models(), ANSWERS, run_r=False)


@pytest.fixture
def plain(comparisons):
    """A least-squares fit, on which the two programs agree."""
    return next(one for one in comparisons if one.model.name.startswith("gaussian/plain/"))


def with_slope(comparison, shift=0.0, ratio=1.0):
    estimate, se = comparison.ours.figures["x"]
    figures = comparison.ours.figures | {"x": (estimate + shift * se, ratio * se)}
    return replace(comparison, ours=Ours(figures))


def checks(comparison):
    return [entry.check for entry in comparison.entries()]


def test_every_entry_of_the_slice_is_listed(comparisons):
    unlisted = known.unlisted(comparisons, known.causes())
    assert not unlisted, report.listing("Not listed", unlisted)


def test_the_slice_compares_figures_under_every_rule(comparisons):
    compared = {(one.model.outcome.name, one.model.peer) for one in comparisons if one.pairs}
    assert compared == {(rule.outcome.name, rule.peer) for rule in RULES}


def test_least_squares_with_a_fixed_basis_has_the_estimates_of_r(comparisons):
    exact = [
        one
        for one in comparisons
        if one.model.outcome.name == "gaussian" and one.model.design.fixed_basis and one.pairs
    ]
    assert any(one.model.points for one in exact)
    for one in exact:
        for estimate, se, r_estimate, _ in one.pairs.values():
            assert abs(estimate - r_estimate) < 1e-3 * se, one.model.name


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"shift": 0.24, "ratio": 0.76}, []),
        ({"shift": -0.24, "ratio": 1.32}, []),
        ({"shift": 0.26}, ["estimate"]),
        ({"shift": -0.26}, ["estimate"]),
        ({"ratio": 0.74}, ["se"]),
        ({"ratio": 1.34}, ["se"]),
        ({"ratio": float("nan")}, ["refusal"]),
    ],
)
def test_a_figure_beyond_the_limits_is_an_entry(plain, change, expected):
    assert checks(with_slope(plain, **change)) == expected


def test_a_figure_that_only_r_gives_is_a_refusal(plain):
    figures = {name: pair for name, pair in plain.ours.figures.items() if name != "x"}
    assert checks(replace(plain, ours=Ours(figures))) == ["refusal"]


@pytest.mark.parametrize(
    ("error", "complaints", "expected"),
    [
        (cc.CommonCurveError, [], ["refusal"]),
        (cc.CommonCurveError, ["did not converge"], []),
        (ZeroDivisionError, ["did not converge"], ["exception"]),
    ],
)
def test_a_refusal_counts_if_r_fits_cleanly_and_an_exception_always(
    plain, monkeypatch, error, complaints, expected
):
    def fail(_):
        raise error("No fit.")

    monkeypatch.setattr(Model, "fit", fail)
    answer = plain.theirs | {"complaints": complaints}
    assert checks(replace(plain, ours=fit_here(plain.model), theirs=answer)) == expected


def test_an_answer_to_other_rows_is_not_used(plain):
    again = model(plain.model.name)
    assert compare([again], ANSWERS, run_r=False)[0].theirs == plain.theirs
    with pytest.raises(theirs.NeedsR, match=again.name):
        compare([replace(again, rows=again.rows[1:])], ANSWERS, run_r=False)


def test_the_command_fails_on_a_new_entry_and_reports_a_cleared_one(plain, monkeypatch, capsys):
    def run(comparison, listed):
        monkeypatch.setattr(command, "compare", lambda *_: [comparison])
        monkeypatch.setattr(known, "causes", lambda: [known.Cause("A fault", "ours", "", listed)])
        return command.main(["--slice"]), capsys.readouterr().out

    monkeypatch.setattr(command, "slice_of_models", lambda: [plain.model])
    wrong, key = with_slope(plain, shift=1), f"{plain.model.name} estimate terms"
    status, text = run(wrong, [])
    assert status == 1 and f"Not listed: 1\n- {key}" in text
    status, text = run(wrong, [key])
    assert status == 0 and "| A fault | ours | 1 |" in text and "cleared: 0" in text
    status, text = run(plain, [key, "cox/plain/not/fitted se terms"])
    assert status == 0 and f"cleared: 1\n- {key}" in text


def test_each_known_entry_has_one_cause_with_an_owner_and_evidence():
    causes = known.causes()
    keys = [key for cause in causes for key in cause.entries]
    assert len(keys) == len(set(keys))
    assert all(key.split()[-2] in CHECKS for key in keys)
    assert all(cause.whose in ("ours", "R's") and cause.evidence.strip() for cause in causes)
