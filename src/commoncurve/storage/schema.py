"""Format 4 of a saved fit. The engine's own types may change without changing it.

A fit's model is saved as it was parsed and planned, so no old formula is read anew. Each term and
each family's extras are saved under their kind, by their own fields. The other parts are named
here, and mean what their namesakes in `engine.fitting.estimate` do.
"""

from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct, structs

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.wire import decode, encode
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.model.derived import Derived
from commoncurve.model.design import Model
from commoncurve.model.formula.syntax import Formula
from commoncurve.model.options import Options
from commoncurve.model.terms import (
    JOINT_TERMS,
    GroupTerm,
    LinearTerm,
    SelectedTerm,
    SiteCurveTerm,
    SiteLagTerm,
    SmoothTerm,
)
from commoncurve.model.terms.base import Term
from commoncurve.model.terms.lagged import CumulativeTerm
from commoncurve.model.terms.natural import NaturalTerm
from commoncurve.model.terms.thresholds import ThresholdTerm


class _Part(Struct, forbid_unknown_fields=True):
    pass


class _Term(_Part):
    kind: str
    fields: dict[str, Raw]


class SavedModel(_Part):
    options: Options
    formula: Formula
    levels: dict[str, list[str]]
    terms: list[_Term]
    level: float
    mean_weight: float
    spanning: bool
    shape: tuple[float, ...]
    derived: dict[str, Derived] = {}


class _Setup(_Part):
    shifts: Floats
    base: Floats
    selected: Ints | None


class _Accounts(_Part):
    used: dict[str, int]
    dropped: list[tuple[str | None, str, int]]
    unplaced: int


class _Curve(_Part):
    edf: float
    functions: int
    penalty: float
    degrees: float
    density: Floats
    residuals: Floats | None
    variant: str
    test_degrees: float | None = None
    percentiles: Floats | None = None


class _Joint(_Part):
    edf: float
    functions: list[int]
    penalties: list[float]
    degrees: float
    test_degrees: float
    totals: Floats


class _Sites(_Part):
    values: Floats
    recalibration: Floats
    z_on_x: Floats
    inverse: Floats
    covariance: Floats
    cross: Floats
    null: Floats
    degrees: Floats
    separated: Ints
    exact: Ints
    dispersion: Floats
    typical_weight: Floats
    residual_degrees: Floats


class _Deviance(_Part):
    fitted: float
    null: float | None
    saturated: float


class _Layout(_Part):
    size: int
    banded: int
    width: int


class _Penalty(_Part):
    values: Floats
    start: int


class _Spanning(_Part):
    site: Ints
    cluster: Ints
    effects: Floats
    scores: Floats | None


class _Summaries(_Part):
    rows: Ints
    gram: Floats
    rhs: Floats
    meat: Floats
    meat_layout: _Layout
    kurtosis: Floats
    score_covariance: Floats
    transform: Floats
    widths: list[int]
    penalties: list[_Penalty]
    lambdas: Floats
    theta: Floats
    skewness: Floats | None
    spanning: _Spanning | None


class _Comparison(_Part):
    theta: Floats
    covariance: Floats
    sites: _Sites
    summaries: _Summaries


class _Tables(_Part):
    withheld: Ints
    curve_p_values: Floats
    mean_squares: Floats
    epsilon: float | None = None
    outcomes: int = 0


class _Prior(_Part):
    fixed: Floats
    root: Floats


class _Variance(_Part):
    value: float
    unbounded: float
    floor: float
    degrees: float


class _Random(_Part):
    prior: _Prior
    covariance: Floats
    linear: list[_Variance]
    curves: list[list[_Variance]]
    axes: Floats
    principal: list[_Variance]


class _Nodes(_Part):
    axes: Floats
    z: Floats
    weights: Floats
    near: Bools
    duals: Floats | None


class _Posterior(_Part):
    noise: float
    nodes: _Nodes | None
    inverse: Floats
    roots: list[Floats]
    blurred: bool
    shifts: Floats
    coupling: Floats


class _Between(_Part):
    names: list[str]
    fitted: Floats
    within: Floats
    errors: Floats
    degrees: float
    p_values: Floats
    statistic: float
    p_value: float


class _SparseMatrix(_Part):
    starts: Ints
    columns: Ints
    values: Floats


class _LevelErrors(_Part):
    errors: Floats
    degrees: Floats
    rows: Ints
    separated: Ints


class _Groups(_Part):
    gram: _SparseMatrix
    roots: list[Floats]
    loadings: Floats
    null: Floats
    errors: list[_LevelErrors]
    random: list[_Random]


class _SiteColumns(_Part):
    columns: Ints
    means: Floats
    centres: Floats
    scales: Floats
    loadings: Floats
    picked: Ints
    reasons: list[str]


class _Sparse(_Part, omit_defaults=True):
    names: list[str]
    sites: list[_SiteColumns]
    filled: int
    ids: tuple[str, ...]
    alleles: list[str]
    common_error: Floats | None
    excluded: int = 0


class _Numbers(_Part, omit_defaults=True):
    names: list[str]
    setup: _Setup
    accounts: _Accounts
    theta: Floats
    covariance: Floats
    curves: list[_Curve]
    joints: list[_Joint]
    sites: _Sites
    dispersion: float
    noise: float
    residual_degrees: float
    bias_reduced: bool
    events: float | None
    site_events: Floats | None
    exposure: float | None
    level_counts: Floats | None
    deviance: _Deviance | None
    clusters: int | None
    summaries: _Summaries | None
    comparison: _Comparison | None
    tables: _Tables | None
    random: _Random | None
    sparse: _Sparse | None
    notes: list[str]
    between: _Between | None = None
    groups: _Groups | None = None
    ids: tuple[str, ...] = ()
    strata: int | None = None
    inverse: Floats | None = None
    sums: dict[str, float] = {}
    imputation: str = ""
    periods: Floats | None = None
    posterior: _Posterior | None = None


class SavedFit(_Part, omit_defaults=True):
    model: SavedModel
    numbers: _Numbers
    extras: Raw
    competing: "SavedFit | None" = None
    imputations: "list[SavedFit]" = []


def term_kinds() -> dict[str, type[Term]]:
    """Each kind of term, by its name in a file. A joint term's is its function's."""
    own: dict[str, type[Term]] = {
        "s": SmoothTerm,
        "cumulative": CumulativeTerm,
        "linear": LinearTerm,
        "ns": NaturalTerm,
        "thresholds": ThresholdTerm,
        "site curve": SiteCurveTerm,
        "site lags": SiteLagTerm,
        "sparse": SelectedTerm,
        "group": GroupTerm,
    }
    return {**own, **JOINT_TERMS}


def model_to_saved(model: Model) -> SavedModel:
    kinds = {kind: name for name, kind in term_kinds().items()}
    terms = [
        _Term(kinds[type(term)], {k: Raw(encode(v)) for k, v in structs.asdict(term).items()})
        for term in model.terms
    ]
    fields: dict[str, Any] = structs.asdict(model) | {"terms": terms}
    return SavedModel(**fields)


def model_from_saved(saved: SavedModel, source: str) -> Model:
    fields = structs.asdict(saved)
    fields["terms"] = [_term(term, source) for term in saved.terms]
    return Model(**fields)


def to_saved(estimate: Estimate) -> SavedFit:
    """The estimate in the file's own types, with that of any competing event."""
    extras = Raw(encode(estimate.extras, compact=True))
    numbers = _recast(
        structs.replace(estimate, extras=None, competing=None, imputations=[]), _Numbers
    )
    competing = to_saved(estimate.competing) if estimate.competing else None
    return SavedFit(
        model_to_saved(estimate.model),
        numbers,
        extras,
        competing,
        [*map(to_saved, estimate.imputations)],
    )


def from_saved(saved: SavedFit, source: str) -> Estimate:
    """The estimate that a file holds, with those of a competing event and any imputations."""
    model = model_from_saved(saved.model, source)
    extras = decode(bytes(saved.extras), model.family.extras, source)
    fields = {field.name: field.type for field in structs.fields(Estimate)}
    numbers = {k: _recast(v, fields[k]) for k, v in structs.asdict(saved.numbers).items()}
    competing = from_saved(saved.competing, source) if saved.competing else None
    each = [from_saved(one, source) for one in saved.imputations]
    return Estimate(model=model, extras=extras, competing=competing, imputations=each, **numbers)


def _term(saved: _Term, source: str) -> Term:
    if saved.kind not in (kinds := term_kinds()):
        raise CommonCurveError(f"{source} has a term {saved.kind}(), which is not registered.")
    return decode(encode(saved.fields), kinds[saved.kind], source)


def _recast(value: Any, kind: Any) -> Any:
    """The same values in types with the same fields. Arrays are not copied."""
    return msgspec.convert(_plain(value), kind, from_attributes=True, dec_hook=lambda _, x: x)


def _plain(value: Any) -> Any:
    """With Python's numbers for NumPy's, and records of no particular type."""
    if isinstance(value, Struct):
        return SimpleNamespace(**{k: _plain(v) for k, v in structs.asdict(value).items()})
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value
