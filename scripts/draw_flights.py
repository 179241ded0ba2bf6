"""Draw docs/images/flights.png, the curve that `commoncurve demo` fits."""

from pathlib import Path

from matplotlib.figure import Figure

import commoncurve as cc
from commoncurve.cli.demo import FORMULA

fit = cc.fit(FORMULA, cc.datasets.flights_path(), site="origin", cluster="date")
figure = Figure((7.5, 4.2), layout="constrained")
ax = fit.plot(ax=figure.subplots())
hours = range(6, 25, 3)
ax.set_xticks(hours, [f"{hour}:00" for hour in hours])
ax.set(xlabel="Scheduled departure", ylabel="Minutes of arrival delay, against the mean")
figure.suptitle(f"Delay builds through the day: {fit.n_used:,} flights from 3 New York airports")
figure.savefig(Path(__file__).resolve().parents[1] / "docs" / "images" / "flights.png", dpi=130)
