"""The `--margins` options, and `--contrast`."""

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
    by: str | None = None
    rows: str | None = None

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
        by: str | None,
        rows: str | None,
    ) -> "Asked":
        """Check what can be checked without a fit."""
        if (
            not any([values, reference, scale, times, risk, rmst, by, rows])
            and undetermined == "error"
        ):
            return cls({}, {}, scale, undetermined)
        from commoncurve.inference.margins import check_choices
        from commoncurve.inference.margins.settings import check_columns
        from commoncurve.model.formula.parser import parse_formula
        from commoncurve.model.options import make_options

        given, anchors = _pairs(values, "--margins"), _pairs(reference, "--margins-reference")
        parsed = parse_formula(formula)
        check_columns(parsed, given, anchors)
        check_choices(scale, undetermined, bool(anchors), rows)
        spelt = ("--margins-times", "--margins-rmst" if rmst else "--margins-risk")
        make_options(formula).outcome_family.check_times(bool(times), risk or rmst, spelt)
        at = _times(times) if times else None
        return cls(given, anchors, scale, undetermined, at, risk, rmst, by, rows)

    def tables(
        self, fit: "Fit", data: Any, level: float, read: "ReadOptions", sparse: Any, executor: Any
    ) -> list["pd.DataFrame"]:
        """The means and any comparison, for all rows and then by subgroup."""
        if not (self.values or self.times or self.by or self.rows):
            return []
        options: dict[str, Any] = {
            "level": level,
            "read": read,
            "sparse": sparse,
            "executor": executor,
            "rmst": self.rmst,
            "rows": self.rows,
        }
        options |= {"undetermined": self.undetermined, "times": self.times, "risk": self.risk}
        with warnings.catch_warnings(action="ignore", category=CommonCurveWarning):
            compared = [self.reference] * bool(self.reference)
            return [
                fit.margins(
                    data,
                    self.values,
                    against,
                    scale=self.scale if against else None,
                    by=by,
                    **options,
                )
                for by in dict.fromkeys([None, self.by])
                for against in (None, *compared)
            ]


def two_settings(
    formula: str, texts: list[str] | None
) -> tuple[dict[str, str], dict[str, str]] | None:
    """Read `--contrast` as the arguments of `Fit.contrast`."""
    if not texts:
        return None
    from commoncurve.inference.margins.settings import check_columns
    from commoncurve.model.formula.parser import parse_formula

    pairs = {name: ",".join(v).split(":") for name, v in _pairs(texts, "--contrast").items()}
    reference = {name: both[1] for name, both in pairs.items() if both[1:]}
    if not reference or any(both[2:] for both in pairs.values()):
        raise CommonCurveError("--contrast takes a value and its reference, as in age=70:50.")
    check_columns(parse_formula(formula), pairs, reference)
    return {name: both[0] for name, both in pairs.items()}, reference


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
