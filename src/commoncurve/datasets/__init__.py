"""Real data to try the package on. CREDIT.md, beside this file, gives the source and terms."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def flights_path() -> Path:
    """Return the path of the Parquet file that `flights` reads.

    Examples:
        >>> cc.datasets.flights_path().name
        'flights.parquet'
    """
    return Path(__file__).with_name("flights.parquet")


def flights() -> "pd.DataFrame":
    """Return the 336,776 flights scheduled to leave New York City's three airports in 2013.

    Columns:
        arr_delay: Minutes late on arrival. Negative if early; missing if cancelled or diverted.
        sched_dep_hour: The scheduled departure in local time, so that 13.5 is 13:30.
        distance: Miles between the airports.
        carrier: The airline's two-character code.
        origin: EWR, JFK or LGA.
        month: 1 to 12.
        date: The day as text, such as "2013-01-31". Delays cluster by day.

    Examples:
        >>> cc.datasets.flights().shape
        (336776, 7)
    """
    import pandas as pd

    return pd.read_parquet(flights_path())
