"""What Cox, ordinal and quantile models share: their information is observed, and not expected."""

import numpy as np

from commoncurve.engine.messages.residuals import ResidualTotals
from commoncurve.errors import CommonCurveError
from commoncurve.families.base import Family
from commoncurve.linalg.arrays import Floats
from commoncurve.model.design import Model


class ObservedInformation(Family):
    """A family whose information depends on the outcomes themselves, and not only on the fit."""

    def beyond_groups(self) -> str:
        return f"A {self.wording.model} model"

    def check_periods(self) -> None:
        raise CommonCurveError(f"A {self.wording.model} model takes no time= and no lags.")

    def check_totals(self) -> None:
        raise CommonCurveError(
            f"A {self.wording.model} model gives a site no expected total. To compare the sites, "
            "make their intercepts random, and see group_effects()."
        )

    def null_deviance(self, model: Model, total: ResidualTotals) -> None:
        """No mean outcome gives its best level."""

    def check_separate_fits(self) -> None:
        raise CommonCurveError(
            "statistic='mean' rejects too often in a Cox, ordinal or quantile fit. Use "
            "statistic='combined'."
        )

    def weighing(self, information: Floats, sizes: Floats) -> Floats:
        """A site's own is small just when its scores are large, so it takes its share of all."""
        seen = np.einsum("uii->u", information) > 1e-9 * sizes / sizes.sum()
        return np.asarray((sizes * seen / sizes.sum())[:, None, None] * information.sum(axis=0))

    def weighing_alone(self, information: Floats) -> Floats:
        return np.asarray(np.eye(len(information)) * np.trace(information) / len(information))
