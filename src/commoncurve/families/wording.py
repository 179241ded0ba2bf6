"""How a family is spoken of."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Wording:
    """`{response}` and `{event}` stand for the outcome and its event.

    `model` goes before the word "model", `predictor` says what the linear predictor is, `scale`
    gives its units, and `ratio` names the exponential of a difference in it, if that has a name.
    `residual` is what the binned residuals are, and `units` follows a distance between curves.
    """

    model: str = "generalised"
    predictor: str = "a function of the mean of {response}"
    scale: str = "linear predictor"
    ratio: str | None = None
    residual: str = "Pearson residual"
    units: str = "on the link scale"
