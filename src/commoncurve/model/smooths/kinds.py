"""The bases that `s(w, basis=...)` can name, and the one that `knots=` implies."""

from collections.abc import Callable

from commoncurve.model.smooths.basis import Candidates, Setting
from commoncurve.model.smooths.bspline import bspline
from commoncurve.model.smooths.gaussian import gaussian
from commoncurve.model.smooths.polynomial import polynomial
from commoncurve.model.smooths.restricted import restricted
from commoncurve.model.smooths.sobolev import periodic, sobolev

KINDS: dict[str, Callable[[Setting], Candidates]] = {
    "bspline": bspline,
    "sobolev": sobolev,
    "periodic": periodic,
    "gaussian": gaussian,
    "polynomial": polynomial,
    "restricted": restricted,
}
