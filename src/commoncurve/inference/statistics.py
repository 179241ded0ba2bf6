"""The figures that describe a whole fit."""

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.estimate import Estimate


def fit_statistics(estimate: Estimate) -> pd.Series:
    """What a fit does not have is NaN. `edf` counts every coefficient, the sites' own among them.

    The deviance explained is against one intercept and the offsets. The AIC needs a likelihood,
    which sampling weights, clusters and imputations do not give.
    """
    model, deviance = estimate.model, estimate.deviance
    rows = estimate.accounts.total_used
    edf, aic = rows - estimate.residual_degrees, np.nan
    edf -= len(estimate.names) * len(model.family.unreported)
    if deviance and model.options.independent:
        aic = model.family.aic(deviance.fitted, deviance.saturated, rows, edf)
    figures = {
        "rows": rows,
        "sites": len(estimate.names),
        "events": estimate.events,
        "edf": edf,
        "dispersion": estimate.dispersion,
        "deviance": deviance and deviance.fitted,
        "deviance_explained": 1 - deviance.fitted / deviance.null
        if deviance and deviance.null
        else None,
        "aic": aic,
    }
    figures |= model.family.figures(estimate)
    return pd.Series(figures, dtype=float)
