"""The results of runs as Markdown tables."""

import pandas as pd

from validation import bases, calibration
from validation.designs import Design
from validation.grid import CELLS

Results = dict[str, list[dict]]

ESTIMATES = {
    "curve se/RMSE": "Curve se",
    "curve covers": "Covers",
    "band covers": "Band",
    "slope se/SD": "Slope se",
    "slope covers": "Covers",
    "shared se/SD": "Shared se",
    "shared covers": "Covers",
    "shared bias": "Bias",
    "mean bias": "Mean's bias",
    "total": "Total",
    "note": "Note",
}
TESTS = {f"test {name}": name[0].upper() + name[1:] for name in calibration.TESTS}
RATIOS = ("se/SD", "se/RMSE", "bias/SD", "total")


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def calibration_tables(results: Results, cells: dict[str, Design] = CELLS) -> tuple[str, list[str]]:
    """Estimates, then tests, with what is not calibrated in bold; and a list of those figures."""
    found = {name: calibration.figures(cells[name], runs) for name, runs in results.items()}

    def cell(name: str, key: str) -> str:
        if (figure := found[name].get(key)) is None:
            return "none"
        text = f"{figure.value:.2f}" if figure.kind in RATIOS else f"{100 * figure.value:.1f}"
        text += f" ({figure.runs})" if figure.runs < len(results[name]) else ""
        text += "†" if figure.few else ""
        return text if figure.calibrated else f"**{text}**"

    tables = (
        markdown(
            ["Design", *columns.values()], [[n, *(cell(n, k) for k in columns)] for n in found]
        )
        for columns in (ESTIMATES, TESTS)
    )
    missed = [f"{n}: {k}" for n in found for k, figure in found[n].items() if not figure.calibrated]
    return "\n\n".join(tables), missed


def bases_table(results: Results) -> str:
    rows = [[name, *_percents(runs).values()] for name, runs in results.items()]
    return markdown(["Design", *bases.MEASURES], rows)


def power_table(results: Results) -> str:
    rows = [[name, *pair] for name, runs in results.items() for pair in _percents(runs).items()]
    return markdown(["Truth", "Figure", "Percent"], rows)


def _percents(runs: list[dict]) -> dict[str, str]:
    table = 100 * pd.DataFrame(runs, dtype=float)
    return {name: f"{values.mean():.1f} ± {values.sem():.1f}" for name, values in table.items()}
