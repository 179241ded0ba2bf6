"""The terms of a model, each of which makes its own columns and penalties."""

from commoncurve.terms.linear import LinearTerm
from commoncurve.terms.selected import SelectedTerm
from commoncurve.terms.site_curve import SiteCurveTerm
from commoncurve.terms.smooth import SmoothTerm

AnyTerm = SmoothTerm | LinearTerm | SiteCurveTerm | SelectedTerm
