"""One smooth curve common to many sites, with linear effects that differ by site.

Names load on first use, so that the command line can start without the numerical libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from commoncurve.errors import CommonCurveError, CommonCurveWarning

if TYPE_CHECKING:
    from commoncurve import datasets, study
    from commoncurve.api import compare, describe, fit, fit_many
    from commoncurve.data.sources import ReadOptions
    from commoncurve.datasets.simulation import Simulation, simulate
    from commoncurve.inference.outcome import TestResult
    from commoncurve.regressor import CommonCurveRegressor as CommonCurveRegressor
    from commoncurve.result import Fit, load
    from commoncurve.result.many import Fits

__version__ = "0.3.0"
__all__ = [
    "CommonCurveError",
    "CommonCurveWarning",
    "Fit",
    "Fits",
    "ReadOptions",
    "Simulation",
    "TestResult",
    "compare",
    "datasets",
    "describe",
    "fit",
    "fit_many",
    "load",
    "simulate",
    "study",
]

_HOMES = {
    "CommonCurveRegressor": "regressor",
    "Fit": "result",
    "Fits": "result.many",
    "ReadOptions": "data.sources",
    "Simulation": "datasets.simulation",
    "TestResult": "inference.outcome",
    "compare": "api",
    "describe": "api",
    "fit": "api",
    "fit_many": "api",
    "load": "result",
    "simulate": "datasets.simulation",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in ("datasets", "study"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "CommonCurveRegressor"]
