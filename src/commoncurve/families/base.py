"""What the fit needs to know of an outcome: a link, a variance and a deviance."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from commoncurve.linalg.arrays import Bools, Floats

# A trial step's linear predictor is held within this, so that the square of its exponential is
# a finite number.
LARGEST_PREDICTOR = 150.0


@dataclass(frozen=True)
class Wording:
    """How a family is spoken of. `{response}` and `{event}` stand for the outcome and its event.

    `model` goes before the word "model", `predictor` says what the linear predictor is, `scale`
    gives its units, and `ratio` names the exponential of a difference in it, if that has a name.
    `residual` is what the binned residuals are.
    """

    model: str = "generalised"
    predictor: str = "a function of the mean of {response}"
    scale: str = "linear predictor"
    ratio: str | None = None
    residual: str = "Pearson residual"


@dataclass(frozen=True)
class Reshaping:
    """A better `shape`, and the `shift` of every row's predictor that it is expected to bring."""

    shape: tuple[float, ...]
    shift: float = 0.0


class Likelihood(ABC):
    """A quasi-likelihood for independent rows, with Var(y) = dispersion * variance(mean).

    A subclass gives the five abstract methods. All methods work row by row, on arrays of one shape.

    Attributes:
        dispersion: Its value, or None where it is estimated.
        quadratic: The loss is quadratic in the predictor, so one Newton step ends the fit.
        shifts_alike: A shift of the predictor changes the sum of any rows' losses as it does that
            of one row with their mean. Then an offset leaves the null deviance in closed form.
        counts_events: The outcome's sum is a number of events, which a term can separate.
        two_valued: The outcome is 0 or 1, and may be given as two labels.
        whole_site: The loss does not add over rows, but only over sites.
        even_scores: Every row's score has the variance `score_variance`, whatever its information.
        unit: How far the predictor moves before a row's information changes by a factor of e.
        roughness: The squared coefficient of variation of a row's information, given its columns.
        coarse: The outcome's rounding, more than its noise, sets how far the loss is smoothed.
        density: Where the information is rough, its mean.
        shape_sums: The number of sums from which `reshaped` estimates a shape, if there is one.
        domain: A sentence on the values that `impossible` refuses.
        small_site_bias: Sites of n rows and q coefficients inflate the curve by this * (q / n)**2.
    """

    dispersion: float | None = None
    quadratic = False
    shifts_alike = False
    counts_events = False
    two_valued = False
    whole_site = False
    even_scores = False
    score_variance = 1.0
    unit = 1.0
    roughness = 0.0
    coarse = False
    density = 1.0
    shape_sums = 0
    domain = ""
    small_site_bias = 0.0
    wording = Wording()

    @property
    def bounded(self) -> bool:
        """Whether the mean has 1 as an upper limit, which a term can drive it to."""
        return self.two_valued

    @property
    def least_squares(self) -> bool:
        """Whether this loss is a sum of squares, even if it only starts a fit that is not."""
        return self.unit == np.inf

    @property
    def observed_information(self) -> bool:
        """Whether the information depends on the outcomes themselves, and not only on the fit."""
        return self.whole_site or self.even_scores

    def given(self, quantile: float | None, shape: tuple[float, ...]) -> "Likelihood":
        """This family at the user's `quantile` and the fit's `shape`, which is empty at first."""
        return self

    @abstractmethod
    def link(self, mean: Floats) -> Floats:
        """The linear predictor eta that gives this mean."""

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The inverse of the link."""

    @abstractmethod
    def slope(self, eta: Floats) -> Floats:
        """d mean / d eta."""

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """The variance of y at a dispersion of 1."""

    @abstractmethod
    def deviance(self, y: Floats, eta: Floats) -> Floats:
        """Twice the integral of (y - t) / variance(t) from the mean to y."""

    def impossible(self, y: Floats) -> Bools:
        """Mark the values that the outcome cannot take."""
        return np.zeros(y.shape, bool)

    def loss(self, y: Floats, eta: Floats) -> Floats:
        """Half the deviance, up to a term that does not involve eta."""
        return self.deviance(y, eta) / 2

    def derivatives(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The score -d loss / d eta = (y - mean) slope / variance, and the Fisher information."""
        mean, slope = self.mean(eta), self.slope(eta)
        ratio = slope / self.variance(mean)
        return (y - mean) * ratio, slope * ratio

    def expansion(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """The loss and its `derivatives`, which a family may find more quickly together."""
        return self.loss(y, eta), *self.derivatives(y, eta)

    def pseudo_row(self, y: Floats, score: Floats, information: Floats) -> tuple[Floats, Floats]:
        """What a row's score and information gain, for each unit of leverage, to reduce bias.

        Firth's (1993) adjustment to the score is mean'' / (2 mean'). By default there is none.
        """
        return np.zeros(1), np.zeros(1)

    def for_rows(self, leverage: Floats | None) -> "Likelihood":
        """The same for rows with this leverage, in least squares, on their site's own columns."""
        return self

    def sharpening(self, y: Floats, eta: Floats) -> Floats:
        """What a row's score gains in a last step for theta, if the loss is a smoothed one."""
        raise NotImplementedError

    def residual(self, y: Floats, eta: Floats) -> Floats:
        """Pearson's, whose variance is the dispersion."""
        score, information = self.derivatives(y, eta)
        return score / np.sqrt(information)

    def shape_terms(self, y: Floats, eta: Floats, leverage: Floats | float) -> list[Floats]:
        """Each row's part in each of the `shape_sums`."""
        return []

    def reshaped(self, sums: Floats, rows: int, edf: float, explained: float) -> Reshaping | None:
        """What the sums say of the shape, or None if the present one will do.

        The fit has `edf` coefficients, and least squares would have `explained` this sum of
        squares.
        """
        return None

    def figures(self, dispersion: float) -> dict[str, float]:
        """What the family adds to a fit's statistics."""
        return {}

    def saturated(self, y: Floats) -> Floats:
        """-2 log likelihood where the mean is y itself, if `aic` needs it."""
        return np.zeros(1)

    def aic(self, deviance: float, saturated: float, rows: int, parameters: float) -> float:
        """Akaike's criterion, from the sums of `deviance` and `saturated`. By default NaN."""
        return np.nan
