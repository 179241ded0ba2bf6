"""The outcome's distributions, by the name that `family=` gives them."""

from commoncurve.likelihoods.base import Likelihood
from commoncurve.likelihoods.binomial import Binomial
from commoncurve.likelihoods.gaussian import Gaussian
from commoncurve.likelihoods.poisson import Poisson

LIKELIHOODS: dict[str, Likelihood] = {
    "gaussian": Gaussian(),
    "binomial": Binomial(),
    "poisson": Poisson(),
}
