"""Bring the JSON of a saved fit from each earlier format version to the next."""

import re
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from msgspec import structs

from commoncurve.engine.messages.wire import decode, encode
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.coding import make_terms
from commoncurve.model.design import Model
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options
from commoncurve.model.smooths.spline import Spline
from commoncurve.storage.schema import term_kinds

Json = dict[str, Any]


def _from_version_1(fit: Json, source: str) -> Json:
    """Version 1 kept the formula as text, and had no recalibration, deviance or kurtosis.

    Its estimates and covariances carry over as they are.
    """
    read = partial(_read, source)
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
    rows = np.array([fit["accounts"]["used"][name] for name in fit["names"]])
    events = model.family.outcome.events(typical * (rows + 1) - 0.5)  # It had half an event more.
    fit["events"] = None if events is None else float(f"{events.sum():.12g}")
    fit["dispersion"], fit["noise"] = fit.pop("scale"), fit.pop("prior_scale")
    sites["z_on_x"], sites["dispersion"] = sites.pop("gain"), sites.pop("variance")
    sites["recalibration"], sites["typical_weight"] = np.zeros(count), np.ones(count)
    if summaries := fit["summaries"]:
        products = summaries.pop("products")
        summaries |= {name: products[name] for name in ("rows", "gram", "rhs")}
        summaries["kurtosis"] = np.zeros(count)
    return fit


def _from_version_2(fit: Json, source: str) -> Json:
    """Version 2 was the engine's types, with each field that version 1 lacked left to a default.

    Its penalties were rows of diagonals, and a Cox fit's extras were called `survival`.
    """
    read, extras = partial(_read, source), fit.pop("survival", None)
    old = read(model := read(fit.pop("model"), Model), Json)
    kinds = {kind.__name__: name for name, kind in term_kinds().items()}
    old["terms"] = [{"kind": kinds[term.pop("type")], "fields": term} for term in old["terms"]]
    absent = (
        "events",
        "site_events",
        "exposure",
        "level_counts",
        "deviance",
        "clusters",
        "summaries",
    )
    fit = dict.fromkeys((*absent, "comparison", "tables", "random", "sparse")) | fit
    fit["setup"] = {name: fit["setup"].get(name) for name in ("shifts", "base", "selected")}
    fit["accounts"].setdefault("unplaced", 0)
    fit["curves"] = [{"residuals": None, "variant": ""} | curve for curve in fit["curves"]]
    fit["sparse"] = (
        fit["sparse"] and {"ids": [], "alleles": [], "common_error": None} | fit["sparse"]
    )
    for sums in filter(None, (fit["summaries"], (fit["comparison"] or {}).get("summaries"))):
        starts = accumulate(sums["widths"], initial=0)
        each = zip(read(sums["penalties"], Floats), starts, sums["widths"], strict=False)
        sums["penalties"] = [{"values": row[at : at + size], "start": at} for row, at, size in each]
        sums["spanning"] = sums.get("spanning") and {"scores": None} | sums["spanning"]
        sums.setdefault("skewness", None)
    if extras and (uncorrected := extras.pop("uncorrected")):
        errors = np.sqrt(np.diag(read(uncorrected, Floats))[model.design.shared])
        shown = ", ".join(f"{n} {e:.6g}" for n, e in zip(model.design.names, errors, strict=False))
        fit["notes"].append(
            "When this fit was saved, se held coxph's uncorrected errors, which its limits did not "
            "use. It now holds those of the limits." + f" The others were: {shown}." * bool(shown)
        )
    fit |= {"joints": [], "bias_reduced": fit["events"] is not None and model.has_own}
    return {"model": old, "numbers": fit, "extras": extras}


def _from_version_3(fit: Json, source: str) -> Json:
    """Version 3 kept each baseline on a coarse grid of times, and joined those by straight lines.

    Each line becomes 16 even steps, so that the hazard is as it was at the times of the grid.
    """
    extras = fit["extras"] or {}
    if (times := extras.pop("times", None)) is None:
        return fit
    grid = _read(source, times, Floats)
    old = {
        name: _read(source, values, Ints if name == "reach" else Floats)
        for name, values in extras["baselines"].items()
    }
    origin = 2 * grid[0] - grid[:2][-1] if fit["model"]["formula"]["start"] else 0.0
    at = grid[:, None] - np.diff(grid, prepend=origin)[:, None] * np.arange(15.5, 0, -1) / 16
    hazard, variance, loading = (
        np.diff(old[name], axis=1, prepend=0).repeat(16, axis=1) / 16
        for name in ("hazard", "variance", "loading")
    )
    kept, ends = list(enumerate(hazard > 0)), grid[np.minimum(old["reach"], len(grid) - 1)]
    extras["baselines"] = {
        "level": old["level"],
        "worth": np.nan_to_num(old["step"][:, 0], nan=np.inf),
        "typical": 0 * old["level"],
        "times": [at.ravel()[some] for _, some in kept],
        "hazard": [hazard[j, some] for j, some in kept],
        "variance": [variance[j, some] for j, some in kept],
        "means": [loading[j, some] / hazard[j, some, None] for j, some in kept],
        "spans": [np.array([[origin, end]]) for end in ends],
    }
    fit["numbers"]["notes"].append(
        "This fit was saved with its baselines on a coarse grid of times. Fit it again for "
        "survival that is exact between them."
    )
    return fit


def _read(source: str, value: object, kind: Any) -> Any:
    return decode(encode(value), kind, source)


def _with_periods(formula: str, splines: list[Spline]) -> str:
    """Write out the range that a periodic curve took from its data. A formula needs it."""
    pieces = re.split(r"(?=(?<![\w.])s\s*\()", formula)
    for i, spline in enumerate(splines[: len(pieces) - 1], start=1):
        if spline.periodic and not re.search(r"range\s*=", pieces[i]):
            period = f"range=({spline.low!r}, {spline.high!r}), "
            pieces[i] = re.sub(r"(?=basis\s*=)", period, pieces[i], count=1)
    return "".join(pieces)


# Entry v takes a fit of version v, and the name of its file, to one of version v + 1.
MIGRATIONS: dict[int, Callable[[Json, str], Json]] = {
    1: _from_version_1,
    2: _from_version_2,
    3: _from_version_3,
}
