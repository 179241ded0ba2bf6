"""`CommonCurveRegressor`: `fit` and `predict` behind scikit-learn's interface."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from commoncurve import api
from commoncurve.data.columns.values import is_text
from commoncurve.data.formats.frames import is_declared
from commoncurve.data.read_options import ReadOptions
from commoncurve.data.wide.apart import is_apart
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.result import Fit

try:
    from sklearn import metrics
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils import Tags
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise ImportError(
        "CommonCurveRegressor needs scikit-learn: pip install 'commoncurve[sklearn]'"
    ) from error

# The columns that hold what is passed beside X.
TARGET, SITE, WEIGHT = "(y)", "(site)", "(sample_weight)"


class CommonCurveRegressor(RegressorMixin, BaseEstimator):
    """A curve common to all sites, plus linear terms that differ by site.

    Args:
        formula: The right-hand side, such as `"s(age) + sex"` or `"s(age, by=sex)"`. An array's
            columns are `x0`, `x1` and so on. The default is a curve in the first column and a term
            for each other one.
        site: The column of X that names each row's site. Or leave it out, and pass `site=` to
            `fit`, `predict` and `score`, directly or by metadata routing.
        sparse: Names or patterns among the columns of X. Or a table or file, in which `fit` and
            `predict` find each row of X by `id`.

    The other arguments are those of `commoncurve.fit`.

    Attributes:
        result_: The `Fit`, with the curve, the coefficients and the tests.
    """

    result_: Fit

    def __init__(
        self,
        formula: str | None = None,
        *,
        site: str | None = None,
        splits: int = 1,
        sparse: Any = None,
        id: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        shared: str | Sequence[str] | None = None,
        random: str | Sequence[str] | None = None,
        intercept: str = "site",
        method: str = "pooled",
        vcov: str = "robust",
        cluster: str | None = None,
        strata: str | None = None,
        family: str = "gaussian",
        quantile: float | None = None,
        threads: int | None = None,
        seed: int = 0,
    ) -> None:
        self.formula = formula
        self.site = site
        self.splits = splits
        self.sparse = sparse
        self.id = id
        self.exclude = exclude
        self.shared = shared
        self.random = random
        self.intercept = intercept
        self.method = method
        self.vcov = vcov
        self.cluster = cluster
        self.strata = strata
        self.family = family
        self.quantile = quantile
        self.threads = threads
        self.seed = seed

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        site: ArrayLike | None = None,
    ) -> Self:
        """Fit to the rows that have no missing value. `sample_weight` holds sampling weights.

        Examples:
            >>> model = cc.CommonCurveRegressor("s(w) + x", site="site")
            >>> model.fit(rows[["w", "x", "site"]], rows.y).result_.n_used
            2000
        """
        if self.__sklearn_is_fitted__():
            del self.result_  # If this fit fails, no earlier one may answer for it.
        if self.id is None and is_apart(self.sparse, ReadOptions()):
            raise CommonCurveError(
                "Folds take some rows of X, so sparse= cannot be matched to it by position. Put "
                "the columns in X, or pass a table or file with id=."
            )
        frame = self._frame(X, site, reset=True)
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        target = check_array(y, ensure_2d=False, input_name="y", dtype=np.float64)
        beside = {TARGET: column_or_1d(target, warn=True)}
        if sample_weight is not None:
            beside[WEIGHT] = _weights(sample_weight, len(frame))
        check_consistent_length(frame, *beside.values())
        options = self.get_params() | {"site": self.site if site is None else SITE}
        del options["formula"]
        self.result_ = api.fit(
            f"`{TARGET}` ~ {self._terms(frame)}",
            frame.assign(**beside),
            weights=None if sample_weight is None else WEIGHT,
            progress=False,
            **options,
        )
        return self

    def predict(self, X: Any, site: ArrayLike | None = None) -> Floats:
        """Each row's mean, which for the binomial family is a probability, or else its quantile.

        A site that `fit` did not see gets the means, if every term is shared or random.

        Examples:
            >>> model = cc.CommonCurveRegressor("s(w) + x", site="site")
            >>> X = rows[["w", "x", "site"]]
            >>> model.fit(X, rows.y).predict(X[:2]).round(1)
            array([4. , 0.4])
        """
        check_is_fitted(self)
        fitted = self.result_.estimate.model.options.site
        if (fitted == SITE) != (site is not None):
            raise CommonCurveError(
                "Pass site= to predict and score if, and only if, it was passed to fit. With "
                "metadata routing, use set_predict_request and set_score_request."
            )
        apart = None if self.id is None else self.sparse
        return self.result_.predict(self._frame(X, site, reset=False), sparse=apart)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        site: ArrayLike | None = None,
    ) -> float:
        """R² of the predictions or, for a quantile or a grade, the share of its loss explained.

        Examples:
            >>> model = cc.CommonCurveRegressor("s(w) + x", site="site")
            >>> X = rows[["w", "x", "site"]]
            >>> round(model.fit(X, rows.y).score(X, rows.y), 2)
            0.68
        """
        found = self.predict(X, site)
        if sample_weight is not None:
            sample_weight = _weights(sample_weight, len(found))
        name, options = self.result_.estimate.model.family.scoring
        return float(getattr(metrics, name)(y, found, sample_weight=sample_weight, **options))

    def __sklearn_is_fitted__(self) -> bool:
        """`n_features_in_` is no proof, since it is set before a fit can fail."""
        return hasattr(self, "result_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _frame(self, X: Any, site: ArrayLike | None, reset: bool) -> pd.DataFrame:
        """Tables keep their types, so that text and categories become factors."""
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = X if isinstance(X, pd.DataFrame) else _to_pandas(pa.table(X))
        else:
            least = 3 if reset else 1
            checks = {"ensure_all_finite": "allow-nan", "ensure_min_samples": least}
            frame = pd.DataFrame(validate_data(self, X, reset=reset, **checks))
        numbered = [f"x{i}" for i in range(frame.shape[1])]
        frame = frame.set_axis(getattr(self, "feature_names_in_", numbered), axis=1)
        if site is None:
            return frame
        if self.site is not None:
            raise CommonCurveError(f"The sites are in column {self.site!r}, so leave out site=.")
        check_consistent_length(frame, site)
        return frame.assign(**{SITE: pd.Series(site).array})

    def _terms(self, frame: pd.DataFrame) -> str:
        if self.formula is not None:
            if "~" in self.formula:
                raise CommonCurveError("formula takes only the part after ~, since y is passed.")
            return self.formula
        if self.sparse is not None:
            raise CommonCurveError("sparse= needs a formula, to say which columns are not sparse.")
        names = [
            f"`{name}`"
            for name in frame
            if name not in (self.site, self.cluster, self.strata, SITE)
        ]
        if not names:
            raise CommonCurveError("X has no column for the curve.")
        return " + ".join([f"s({names[0]})", *names[1:]])


def _weights(given: Any, rows: int) -> Floats:
    """One number serves every row, as in scikit-learn's own estimators."""
    weights = np.full(rows, given) if isinstance(given, Real) else np.asarray(given)
    if weights.shape not in ((rows,), (rows, 1)):  # `column_or_1d` would blame y.
        raise CommonCurveError(
            f"sample_weight must be one number, or one for each of the {rows:,} rows, but has the "
            f"shape {weights.shape}."
        )
    return weights.ravel()


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    """A Polars Categorical becomes text, or pandas would take its chance order for a chosen one."""
    for i, column in enumerate(table.schema):
        if pa.types.is_dictionary(column.type):
            kind = pa.large_string() if is_text(column.type.value_type) else column.type.value_type
            values = table[i].cast(pa.dictionary(pa.int32(), kind))
            table = table.set_column(
                i, column.name, values if is_declared(column) else values.cast(kind)
            )
    return table.to_pandas()
