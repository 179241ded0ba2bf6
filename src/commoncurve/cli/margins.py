"""The `--margins` options."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from commoncurve.errors import CommonCurveError, CommonCurveWarning

if TYPE_CHECKING:
    import pandas as pd

    from commoncurve.data.read_options import ReadOptions
    from commoncurve.result import Fit


@dataclass(frozen=True)
class Asked:
    """The arguments of `Fit.margins`, with values as they were typed."""

    values: dict[str, list[str]]
    reference: dict[str, list[str]]
    scale: str | None
    undetermined: str
    times: list[float] | None = None
    risk: bool = False
    rmst: bool = False

    @classmethod
    def of(
        cls,
        formula: str,
        values: list[str] | None,
        reference: list[str] | None,
        scale: str | None,
        undetermined: str,
        times: list[str] | None,
        risk: bool,
        rmst: bool,
    ) -> "Asked":
        """Check what can be checked without a fit."""
        if not (values or reference or scale or times or risk or rmst) and undetermined == "error":
            return cls({}, {}, scale, undetermined)
        from commoncurve.inference.margins import check_choices
        from commoncurve.inference.margins.settings import check_columns
        from commoncurve.model.formula.parser import parse_formula
        from commoncurve.model.options import make_options

        given, anchors = _pairs(values, "--margins"), _pairs(reference, "--margins-reference")
        parsed = parse_formula(formula)
        check_columns(parsed, given, anchors)
        check_choices(scale, undetermined, bool(anchors))
        spelt = ("--margins-times", "--margins-rmst" if rmst else "--margins-risk")
        make_options(formula).outcome_family.check_times(bool(times), risk or rmst, spelt)
        at = _times(times) if times else None
        return cls(given, anchors, scale, undetermined, at, risk, rmst)

    def tables(
        self, fit: "Fit", data: Any, level: float, read: "ReadOptions", sparse: Any
    ) -> list["pd.DataFrame"]:
        """The means, and then any comparison. The summary gives their notes."""
        if not (self.values or self.times):
            return []
        options: dict[str, Any] = {
            "level": level,
            "read": read,
            "sparse": sparse,
            "rmst": self.rmst,
        }
        options |= {"undetermined": self.undetermined, "times": self.times, "risk": self.risk}
        with warnings.catch_warnings(action="ignore", category=CommonCurveWarning):
            found = [fit.margins(data, self.values, **options)]
            if self.reference:
                found += [
                    fit.margins(data, self.values, self.reference, scale=self.scale, **options)
                ]
        return found


def _pairs(texts: list[str] | None, option: str) -> dict[str, list[str]]:
    """Commas part numbers only, since a level may hold one."""
    found: dict[str, list[str]] = {}
    for text in texts or ():
        name, equals, values = text.partition("=")
        if not (equals and values.strip()):
            raise CommonCurveError(f"{option} takes COLUMN=VALUE, as in age=50, not {text!r}.")
        parts = values.split(",")
        found.setdefault(name.strip(), []).extend(
            parts if all(map(_is_number, parts)) else [values]
        )
    return found


def _times(texts: list[str]) -> list[float]:
    parts = [part for text in texts for part in text.split(",")]
    for part in parts:
        if not (_is_number(part) and math.isfinite(float(part))):
            raise CommonCurveError(f"--margins-times takes numbers, as in 30,180, not {part!r}.")
    return list(map(float, parts))


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
