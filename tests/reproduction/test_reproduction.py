"""The command that reproduces the sources' simulations."""

import json
from collections import Counter

import numpy as np
import pytest

import commoncurve as cc
from reproduction import accuracy, paper, talk
from reproduction.__main__ import main
from reproduction.runs import Cell, Results, execute, pending


@pytest.fixture
def tiny(monkeypatch):
    monkeypatch.setitem(paper.SETTINGS, "quick", paper.Setting(200, 100, {1: 1, 2: 1}, {}, {}, 1))
    monkeypatch.setattr(paper, "DESIGNS", {"paper": "random signs"})
    monkeypatch.setattr(paper, "BETAS", {"strong": "β (4.1)"})
    monkeypatch.setitem(
        talk.SETTINGS, "quick", talk.Setting((512,), (0, 0.3), (2,), (2,), (2,), 2, 1)
    )
    monkeypatch.setattr(talk, "AMPLITUDES", (1.0,))


def test_the_command_writes_every_figure_and_resumes(tiny, tmp_path, capsys, monkeypatch):
    arguments = ["--out", str(tmp_path), "--report", str(tmp_path / "docs")]
    assert main(arguments) == 0
    assert capsys.readouterr().out.count(" 0 refused") == 2
    assert len(list((tmp_path / "docs").glob("*.png"))) == 9
    page = (tmp_path / "docs" / "talk.md").read_text(encoding="utf-8")
    assert "| combined | 1.00 ± 0.19 |" in page

    lost, *kept = sorted(tmp_path.glob("runs/split*/*.json"))
    measures, times = json.loads(lost.read_text())["measures"], [p.stat().st_mtime_ns for p in kept]
    lost.unlink()
    monkeypatch.setattr("reproduction.report._draw", lambda chart: b"")  # Drawn once is enough.
    assert main(["talk", *arguments]) == 0
    assert json.loads(lost.read_text())["measures"] == measures
    assert [path.stat().st_mtime_ns for path in kept] == times


def test_no_run_starts_once_time_is_up(tmp_path, capsys, monkeypatch):
    for study in paper, talk:  # Every cell is kept, but looking for all their runs takes seconds.
        plan = dict.fromkeys(study.plan("full"), 1)
        monkeypatch.setattr(study, "plan", {"full": plan}.get)
    assert main(["--setting", "full", "--out", str(tmp_path), "--minutes", "0"]) == 0
    assert not list(tmp_path.glob("runs/*"))
    assert capsys.readouterr().out.count(": 0 of") == 2


def test_stopping_halfway_leaves_every_cell_half_done(tmp_path):
    plan = paper.plan("hour") | talk.plan("hour")
    runs = pending(plan, tmp_path)
    done = Counter(cell for cell, _ in runs[: len(runs) // 2])
    assert all(abs(done[cell] - count / 2) <= 1 for cell, count in plan.items())


def test_a_refused_run_is_counted(tmp_path):
    plan = {Cell(talk.split, (40, 40)): 1}
    list(execute(pending(plan, tmp_path), tmp_path, 1, 60))
    assert Results(plan, tmp_path).refusals.total() == 1


@pytest.mark.filterwarnings("ignore:.*outside the fitted range")
def test_replayed_estimators_are_those_that_users_get():
    measures = paper.wide(3, "same_signs", "strong", 300, 150, 2)
    sim = cc.simulate("same_signs", n=300, p=150, sites=2, seed=3)
    fit = cc.fit("y ~ s(w, k=6)", sim.data, **sim.options, method="naive")
    expected = fit.curve(paper.GRID)["estimate"] - sim.curve(paper.GRID)
    np.testing.assert_allclose(measures["naive, paper's knots"]["errors"], expected, atol=1e-8)
    assert "covered" not in measures["naive, paper's knots"]


def test_monte_carlo_errors_match_the_scatter_between_studies():
    studies = np.random.default_rng(0).normal(1.0, 2.0, (150, 20, 10))
    for statistic, truth in ((accuracy.mean, 1.0), (accuracy.bias, 1.0), (accuracy.spread, 2.0)):
        values, claimed, _ = np.array([statistic(study) for study in studies]).T
        assert values.mean() == pytest.approx(truth, abs=0.04)
        assert claimed.mean() == pytest.approx(values.std(), rel=0.2)
