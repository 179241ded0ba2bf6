"""The outcome's distributions, by the name that `family=` gives them."""

from commoncurve.likelihoods.base import Likelihood
from commoncurve.likelihoods.binomial import Binomial, QuasiBinomial
from commoncurve.likelihoods.cox import Cox
from commoncurve.likelihoods.gamma import Gamma
from commoncurve.likelihoods.gaussian import Gaussian
from commoncurve.likelihoods.negative_binomial import NegativeBinomial
from commoncurve.likelihoods.poisson import Poisson
from commoncurve.likelihoods.quantile import LeastSquaresStart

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
