"""One row's estimate of the variance of its score, for arrays and for compiled sweeps alike."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

# A row with less than this left of its leverage is fitted exactly.
EXACT = 1e-7


@register_jitable
def estimated(score: Any, kept: Any, modelled: Any, share: Any, exact: Any, degrees: Any) -> Any:
    """HC2 (MacKinnon and White, 1985): score**2 / kept, where `kept` is 1 - h in least squares.

    The `modelled` variance supplies a `share` of the estimate. Where the row is fitted `exact`ly it
    supplies all, on so many `degrees` of freedom.

    Returns:
        The estimate v; 1 / kept; one over the degrees of freedom that v is worth; and how far the
        row's own estimate varies beyond normal theory, (own - v)**2 - 2 v**2.
    """
    inflation = 1 / np.maximum(kept, EXACT)
    usable = inflation * (1 - exact)
    own = score * score * usable + exact * modelled
    variance = own + share * (modelled - own)
    excess = own * (own - 2 * variance) - variance * variance
    return variance, inflation, usable + exact / degrees, excess
