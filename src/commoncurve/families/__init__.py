"""The outcome's distributions, by the name that `family=` gives them."""

from commoncurve.families.base import Likelihood
from commoncurve.families.binomial import Binomial, QuasiBinomial
from commoncurve.families.cox import Cox
from commoncurve.families.gamma import Gamma
from commoncurve.families.gaussian import Gaussian
from commoncurve.families.negative_binomial import NegativeBinomial
from commoncurve.families.poisson import Poisson
from commoncurve.families.quantile import LeastSquaresStart

LIKELIHOODS: dict[str, Likelihood] = {
    "gaussian": Gaussian(),
    "binomial": Binomial(),
    "poisson": Poisson(),
    "quasibinomial": QuasiBinomial(),
    "negative_binomial": NegativeBinomial(),
    "gamma": Gamma(),
    "quantile": LeastSquaresStart(),
    "cox": Cox(),
}
