"""The terms of a model, each of which makes its own columns and penalties."""

from commoncurve.model.terms.linear import LinearTerm
from commoncurve.model.terms.selected import SelectedTerm
from commoncurve.model.terms.site_curve import SiteCurveTerm
from commoncurve.model.terms.smooth import SmoothTerm

AnyTerm = SmoothTerm | LinearTerm | SiteCurveTerm | SelectedTerm
