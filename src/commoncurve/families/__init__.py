"""The outcome's distributions, by the name that `family=` gives them.

They are built on the engine, which knows only the methods of `Family` and finds them here.
"""

from commoncurve.families.base import Family
from commoncurve.families.binomial import Binomial, QuasiBinomial
from commoncurve.families.cox.family import Cox
from commoncurve.families.gamma import Gamma
from commoncurve.families.gaussian.family import Gaussian
from commoncurve.families.negative_binomial import NegativeBinomial
from commoncurve.families.poisson import Poisson
from commoncurve.families.quantile.family import LeastSquaresStart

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
