"""The estimators of the scores' covariance, by the name that `vcov=` gives them."""

from commoncurve.engine.messages.residuals import ResidualsRequest
from commoncurve.engine.variance.base import Variance
from commoncurve.engine.variance.independent import Likelihood, ModelBased, Robust, Uncorrected
from commoncurve.engine.variance.periods import Periods
from commoncurve.engine.variance.surveyed import Surveyed
from commoncurve.model.names import EACH_PERIOD
from commoncurve.model.options import Options, check_choice

VARIANCES: dict[str, Variance] = {
    "robust": Robust(),
    "model": ModelBased(),
    "hc0": Uncorrected(),
    "likelihood": Likelihood(),
}


def variance_of(options: Options) -> Variance:
    """The estimator that the options ask for."""
    check_choice("vcov", options.vcov, VARIANCES)
    named = VARIANCES[options.vcov]
    if options.cluster is None:
        return named
    if options.cluster == EACH_PERIOD:
        return Periods(named.clustered())
    return named.clustered() if options.strata is None else Surveyed(named.clustered())


def requested(request: ResidualsRequest) -> Variance:
    """The estimator of one round, which sets the model's aside unless it is `modelled`."""
    asked = variance_of(request.model.options)
    return asked if request.modelled else asked.empirical()
