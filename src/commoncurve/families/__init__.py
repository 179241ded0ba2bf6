"""The outcome's distributions, by the name that `family=` gives them.

They are built on the engine, which knows only the methods of `Family` and finds them here.
"""

from commoncurve.errors import CommonCurveError
from commoncurve.families.base import Family
from commoncurve.families.binomial import Binomial, QuasiBinomial
from commoncurve.families.bounded import Bounded
from commoncurve.families.cox.bounded import Piecewise
from commoncurve.families.cox.family import Cox
from commoncurve.families.cox.fine_gray import FineGray
from commoncurve.families.gamma import Gamma
from commoncurve.families.gaussian.family import Gaussian
from commoncurve.families.matched import MatchedSets
from commoncurve.families.negative_binomial import NegativeBinomial
from commoncurve.families.ordinal.family import Ordinal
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
    "ordinal": Ordinal(),
    "cox": Cox(),
    "fine_gray": FineGray(),
    "conditional_logistic": MatchedSets(),
}

# Those that a private study can fit.
BOUNDED: dict[str, Bounded] = {
    "gaussian": Bounded(Gaussian(), heaviest=1.0),
    "binomial": Bounded(Binomial(), heaviest=0.25, widest=1.0),
    "poisson": Bounded(Poisson()),
    "cox": Piecewise(Poisson()),
}

# For each way to write a response: the family that each name gives. The first is the default.
IMPLIED = {
    "Surv": {"cox": "cox", "fine_gray": "fine_gray"},
    "cbind": {"quasibinomial": "quasibinomial", "binomial": "quasibinomial"},
}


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
        known = " or ".join(map(repr, sorted(IMPLIED[call])))
        raise CommonCurveError(f"{call}() needs family={known}, not {name!r}.")
    return IMPLIED[call].get(name, next(iter(IMPLIED[call])))
