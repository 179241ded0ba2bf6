"""Set our figures beside R's, and list where they part."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from validation.peers.models import Model
from validation.peers.ours import Ours, fit_here
from validation.peers.theirs import answers, question

MOST_SHIFT, MOST_RISK = 0.25, 0.002
LEAST_RATIO, MOST_RATIO = 0.75, 1.33
CHECKS = ("exception", "refusal", "estimate", "se")
INTERCEPT = re.compile(r"\(Intercept\)|site\w+")


@dataclass(frozen=True)
class Entry:
    """A check that one part of a model fails, with its worst figure in `detail`."""

    model: str
    check: str
    part: str
    detail: str

    @property
    def key(self) -> str:
        return f"{self.model} {self.check} {self.part}"


@dataclass(frozen=True)
class Comparison:
    """One model's results here and in R."""

    model: Model
    ours: Ours
    theirs: dict

    @property
    def clean(self) -> bool:
        """Whether R gave every figure, with no complaint."""
        estimates = [estimate for estimate, _ in self.theirs["figures"].values()]
        return not self.theirs["complaints"] and None not in estimates

    @property
    def pairs(self) -> dict[str, tuple[float, float, float, float | None]]:
        """Our estimate and se and then R's, for each figure that R stands by.

        Beside a curve, the intercepts are left out, since they depend on how it is centred.
        """
        if self.theirs["complaints"] or not self.ours.figures:
            return {}
        return {
            name: (*self.ours.figures.get(name, (math.nan, math.nan)), estimate, se)
            for name, (estimate, se) in self.theirs["figures"].items()
            if estimate is not None and not (self.model.points and INTERCEPT.fullmatch(name))
        }

    def entries(self) -> list[Entry]:
        """The worst figure for each check and part."""
        worst = {(check, part): text for _, check, part, text in sorted(self._faults())}
        return [Entry(self.model.name, *key, text) for key, text in sorted(worst.items())]

    def _faults(self) -> Iterator[tuple[float, str, str, str]]:
        if self.ours.exception:
            yield 0, "exception", "fit", self.ours.exception
        if self.ours.refusal and self.clean:
            yield 0, "refusal", "fit", self.ours.refusal
        for name, (estimate, se, r_estimate, r_se) in self.pairs.items():
            if not (math.isfinite(estimate) and math.isfinite(se)):
                if self.clean:
                    yield 0, "refusal", _part(name), f"{name} is {estimate:.3g}, se {se:.3g}"
                continue
            # R has no se for a standard deviation, so ours is the unit.
            shift = _ratio(abs(estimate - r_estimate), se if r_se is None else r_se)
            apart = abs(estimate - r_estimate) > MOST_RISK and _part(name) == "risk"
            if apart or (self.model.design.fixed_basis and shift > MOST_SHIFT):
                text = f"{name} is {estimate:.4g} for {r_estimate:.4g}: {shift:.3g} se away"
                yield shift, "estimate", _part(name), text
            if r_se is not None and not LEAST_RATIO <= (ratio := _ratio(se, r_se)) <= MOST_RATIO:
                text = f"{name} has {se:.3g} for {r_se:.3g}: {ratio:.3g} times"
                yield max(ratio, _ratio(1, ratio)), "se", _part(name), text


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else math.inf


def _part(figure: str) -> str:
    """Parts are listed apart, so that a known fault in one cannot hide a new fault in another."""
    return next(
        (part for part in ("curve", "site", "sd", "risk") if figure.startswith(part)), "terms"
    )


def compare(models: Iterable[Model], folder: Path, *, run_r: bool = True) -> list[Comparison]:
    """Fit each model here, and in R unless `folder` has its answer."""
    fitted = [(model, fit_here(model)) for model in models]
    questions = {
        model.name: question(model, ours.spline, ours.dispersion) for model, ours in fitted
    }
    theirs = answers(questions, folder, run_r=run_r)
    return [Comparison(model, ours, theirs[model.name]) for model, ours in fitted]
