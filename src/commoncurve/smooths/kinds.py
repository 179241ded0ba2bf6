"""The bases that `s(w, basis=...)` can name."""

from collections.abc import Callable

from commoncurve.smooths.basis import Candidates, Setting
from commoncurve.smooths.gaussian import gaussian
from commoncurve.smooths.polynomial import polynomial
from commoncurve.smooths.sobolev import bspline, periodic, sobolev

KINDS: dict[str, Callable[[Setting], Candidates]] = {
    "bspline": bspline,
    "sobolev": sobolev,
    "periodic": periodic,
    "gaussian": gaussian,
    "polynomial": polynomial,
}
