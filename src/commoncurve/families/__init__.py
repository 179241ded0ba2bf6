"""The outcome's distributions, by the name that `family=` gives them.

They are built on the engine, which knows only the methods of `Family` and finds them here.
"""

from commoncurve.errors import CommonCurveError
from commoncurve.families.base import Family
from commoncurve.families.binomial import Binomial, QuasiBinomial
from commoncurve.families.cox.family import Cox
from commoncurve.families.gamma import Gamma
from commoncurve.families.gaussian.family import Gaussian
from commoncurve.families.negative_binomial import NegativeBinomial
from commoncurve.families.poisson import Poisson
from commoncurve.families.quantile.family import LeastSquaresStart
from commoncurve.model.formula.syntax import Formula

FAMILIES: dict[str, Family] = {
    "gaussian": Gaussian(),
    "binomial": Binomial(),
    "poisson": Poisson(),
    "quasibinomial": QuasiBinomial(),
    "negative_binomial": NegativeBinomial(),
    "gamma": Gamma(),
    "quantile": LeastSquaresStart(),
    "cox": Cox(),
}

# For each way to write a response: the families that may be named with it. The last is the default.
IMPLIED = {"Surv": ["cox"], "cbind": ["binomial", "quasibinomial"]}


def family_for(formula: Formula, name: str) -> str:
    """`Surv` and `cbind` each imply a family, which may then be left at its default."""
    call = "Surv" if formula.stop else "cbind" if formula.non_events else None
    if call is None:
        if name in IMPLIED["Surv"]:
            raise CommonCurveError(
                "A Cox model needs a time and an event. In commoncurve.fit, its response is "
                "written Surv(time, event)."
            )
        return name
    if name not in ("gaussian", *IMPLIED[call]):
        raise CommonCurveError(f"{call}() needs family={IMPLIED[call][0]!r}, not {name!r}.")
    return IMPLIED[call][-1]
