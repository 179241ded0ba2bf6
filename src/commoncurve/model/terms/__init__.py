"""The terms of a model, each of which makes its own columns and penalties."""

from commoncurve.model.terms.group import GroupTerm
from commoncurve.model.terms.joint import JointTerm
from commoncurve.model.terms.lagged import LAG, CumulativeTerm, LagTerm, SiteLagTerm
from commoncurve.model.terms.linear import LinearTerm
from commoncurve.model.terms.natural import NaturalTerm
from commoncurve.model.terms.selected import SelectedTerm
from commoncurve.model.terms.site_curve import SiteCurveTerm
from commoncurve.model.terms.smooth import SmoothTerm
from commoncurve.model.terms.surface import SurfaceTerm
from commoncurve.model.terms.thresholds import ThresholdTerm

AnyTerm = (
    SmoothTerm
    | CumulativeTerm
    | JointTerm
    | SurfaceTerm
    | LagTerm
    | LinearTerm
    | NaturalTerm
    | ThresholdTerm
    | SiteCurveTerm
    | SiteLagTerm
    | SelectedTerm
    | GroupTerm
)

# The terms of several variables, by the function that writes each in a formula.
JOINT_TERMS: dict[str, type[JointTerm]] = {"te": SurfaceTerm, LAG: LagTerm}
