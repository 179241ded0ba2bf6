"""Fits that are corrected for weak confounders, against one of the same columns that is not."""

from functools import partial

import commoncurve as cc
from benchmarks.common import best_of
from commoncurve.wide.notes import CORRECTED
from validation.wide_designs import Draws


def run() -> list[tuple[str, str]]:
    draws, rows = Draws(0, 5_000), []
    for sites in (1, 10):
        seconds = []
        for name, corrected in (("chain-strong-10", False), (f"diffuse_confounding-{sites}", True)):
            data = draws.case(name).data
            site = "site" if sites > 1 else None
            fit = partial(cc.fit, "y ~ s(w)", data, site=site, sparse="x*", threads=1)
            assert any(note.startswith(CORRECTED) for note in fit().notes) == corrected
            seconds.append(best_of(fit, 2))
        ratio = f"{seconds[1]:.2f} s, {seconds[1] / seconds[0]:.1f} times an uncorrected fit"
        rows.append((f"N = p = 5,000 at {sites} site(s)", ratio))
    return rows
