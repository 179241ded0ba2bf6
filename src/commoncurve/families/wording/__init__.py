"""How each family is spoken of."""

from commoncurve.families.wording.base import Check, Wording
from commoncurve.families.wording.hazards import CoxWording
from commoncurve.families.wording.means import (
    GammaWording,
    GaussianWording,
    NegativeBinomialWording,
    TrialsWording,
)
from commoncurve.families.wording.quantiles import QuantileWording

__all__ = [
    "Check",
    "CoxWording",
    "GammaWording",
    "GaussianWording",
    "NegativeBinomialWording",
    "QuantileWording",
    "TrialsWording",
    "Wording",
]
