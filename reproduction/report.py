"""Draw a study's charts as PNG files, and write their numbers as Markdown tables."""

from dataclasses import dataclass, field
from io import BytesIO
from math import floor, isfinite, log10
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from commoncurve.storage.atomic import write_atomically
from reproduction.accuracy import Measured
from reproduction.runs import Results

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#888888")
MARKERS = "os^vDPX*"


@dataclass(frozen=True)
class Panel:
    """One pair of axes. A panel of proportions has their nominal `level`, drawn as a line."""

    title: str
    x: str
    y: str
    log: bool = False
    level: float | None = None


@dataclass
class Chart:
    """Panels, in rows of `columns`. Each maps a series to its points.

    `styles` lists series that keep one colour from chart to chart.
    """

    name: str
    title: str
    caption: str
    columns: int
    styles: tuple[str, ...] = ()
    panels: dict[Panel, dict[str, dict[float, Measured]]] = field(default_factory=dict)

    def add(self, panel: Panel, series: str, x: float, point: Measured) -> None:
        self.panels.setdefault(panel, {}).setdefault(series, {})[x] = point


def write(folder: Path, study: str, heading: str, charts: list[Chart], results: Results) -> Path:
    """Write `study`.md and its figures."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = [
        f"# {heading}",
        "",
        f"`python -m reproduction {study}` wrote this page from {results.stored:,} of "
        f"{sum(results.plan.values()):,} planned runs. Each ± and each bar is one Monte Carlo "
        "standard error.",
        "",
    ]
    for (cell, message), count in results.refusals.items():
        lines += [f"{count} run(s) of `{cell}` were refused, and are left out: {message}", ""]
    for chart in charts:
        if chart.panels:
            name = f"{study}-{chart.name}.png"
            write_atomically(folder / name, _draw(chart))
            lines += [f"## {chart.title}", "", chart.caption, "", f"![{chart.title}]({name})", ""]
            for panel, series in chart.panels.items():
                lines += [f"**{panel.title}: {panel.y}**", "", *_table(panel, series), ""]
    write_atomically(folder / f"{study}.md", "\n".join(lines).encode())
    return folder / f"{study}.md"


def _table(panel: Panel, series: dict[str, dict[float, Measured]]) -> list[str]:
    """A row for each series. Runs head the columns, and follow any entry that has fewer."""
    xs = sorted({x for points in series.values() for x in points})
    runs = {x: max(points[x].runs for points in series.values() if x in points) for x in xs}
    rows = [[panel.x, *(f"{x:g}" for x in xs)], ["---"] * (len(xs) + 1)]
    rows.append(["runs", *(str(runs[x]) for x in xs)])
    for name, points in series.items():
        rows.append([name, *(_entry(points[x], runs[x]) if x in points else "" for x in xs)])
    return [f"| {' | '.join(row)} |" for row in rows]


def _entry(point: Measured, usual: int) -> str:
    value, error, runs = point
    if not isfinite(value):
        return ""
    text = f"{value:.3g}"
    if error > 0:
        digits = max(1 - floor(log10(error)), 0)
        text = f"{value:.{digits}f} ± {error:.{digits}f}"
    return text if runs == usual else f"{text} ({runs} run{'s' * (runs > 1)})"


def _draw(chart: Chart) -> bytes:
    columns = min(chart.columns, len(chart.panels))
    rows = -(-len(chart.panels) // columns)
    figure = Figure((max(4.4 * columns, 7), 3.0 * rows + 1.1), layout="constrained")
    names = list(dict.fromkeys(name for series in chart.panels.values() for name in series))
    styles = list(dict.fromkeys([*chart.styles, *names]))
    handles: dict[str, Any] = {}
    for place, (panel, series) in enumerate(chart.panels.items()):
        axes = figure.add_subplot(rows, columns, place + 1)
        if panel.level is not None:
            axes.axhline(panel.level, color="0.5", linestyle=":", linewidth=1)
        for name, points in series.items():
            xs, style = sorted(points), styles.index(name) % len(COLOURS)
            values, errors, _ = np.array([points[x] for x in xs]).T
            top = np.inf if panel.level is None else 1.0
            handles[name] = axes.errorbar(
                xs,
                values,
                np.minimum(errors, [values, top - values]),
                color=COLOURS[style],
                marker=MARKERS[style],
                markersize=4,
                linewidth=1.3,
                elinewidth=0.7,
            )
        axes.set(xlabel=panel.x, ylabel=panel.y)
        if panel.log and all(p.value != 0 for points in series.values() for p in points.values()):
            axes.set_yscale("log")
        elif panel.log:
            axes.set_yscale("symlog", linthresh=0.1)
            axes.set_ylim(bottom=0)
        axes.set_title(panel.title, fontsize=10)
        axes.grid(alpha=0.25)
    figure.suptitle(chart.title)
    figure.legend(
        [handles[name] for name in names],
        names,
        loc="outside lower center",
        ncols=3,
        frameon=False,
        fontsize=9,
    )
    image = BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()
