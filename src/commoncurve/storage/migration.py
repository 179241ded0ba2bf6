"""Bring the JSON of a saved fit from each earlier format version to the next."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import structs

from commoncurve.engine.messages.wire import decode, encode
from commoncurve.linalg.arrays import Floats
from commoncurve.model.coding import make_terms
from commoncurve.model.design import Model
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options
from commoncurve.model.smooths.spline import Spline

Json = dict[str, Any]


def _from_version_1(fit: Json, source: str) -> Json:
    """Version 1 kept the formula as text, and had no recalibration, deviance or kurtosis.

    Its estimates and covariances carry over as they are.
    """

    def read(value: object, kind: Any) -> Any:
        return decode(encode(value), kind, source)

    old, sites, count = fit["model"], fit["sites"], len(fit["names"])
    options, levels = read(old["options"], Options), read(old["levels"], dict[str, list[str]])
    splines, bins = read(old["splines"], list[Spline]), read(old["bins"], list[Floats])
    options = structs.replace(options, formula=_with_periods(options.formula, splines))
    model = Model(
        options=options,
        formula=parse_formula(options.formula),
        levels=levels,
        terms=make_terms(options, levels, splines, bins),
        mean_weight=old["mean_weight"],
        spanning=old["spanning"],
    )
    fit["model"] = model.with_extra(read(old["extra"], int))
    typical = read(fit["setup"].pop("typical"), Floats)
    if model.likelihood.counts_events:  # It was (events + 1/2) / (rows + 1).
        rows = np.array([fit["accounts"]["used"][name] for name in fit["names"]])
        fit["events"] = float(f"{(typical * (rows + 1) - 0.5).sum():.12g}")
    fit["dispersion"], fit["noise"] = fit.pop("scale"), fit.pop("prior_scale")
    sites["z_on_x"], sites["dispersion"] = sites.pop("gain"), sites.pop("variance")
    sites["recalibration"], sites["typical_weight"] = np.zeros(count), np.ones(count)
    if summaries := fit["summaries"]:
        products = summaries.pop("products")
        summaries |= {name: products[name] for name in ("rows", "gram", "rhs")}
        summaries["kurtosis"] = np.zeros(count)
    return fit


def _with_periods(formula: str, splines: list[Spline]) -> str:
    """Write out the range that a periodic curve took from its data. A formula needs it."""
    pieces = re.split(r"(?=(?<![\w.])s\s*\()", formula)
    for i, spline in enumerate(splines[: len(pieces) - 1], start=1):
        if spline.periodic and not re.search(r"range\s*=", pieces[i]):
            period = f"range=({spline.low!r}, {spline.high!r}), "
            pieces[i] = re.sub(r"(?=basis\s*=)", period, pieces[i], count=1)
    return "".join(pieces)


# Entry v takes a fit of version v, and the name of its file, to one of version v + 1.
MIGRATIONS: dict[int, Callable[[Json, str], Json]] = {1: _from_version_1}
