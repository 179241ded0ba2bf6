"""The sizes and colours of every figure, and how much one has room for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Theme:
    # In inches.
    width: float = 6.4
    forest_width: float = 7.5  # About the text width of a journal's page.
    page_width: float = 8.0
    height: float = 4.2
    surface_height: float = 5.2
    check_height: float = 2.8
    frame: float = 1.3  # What labels and margins take of a figure with rows of text.
    row: float = 0.23

    # In letters: a name in a label, one in a list, a line of an axis's label, and a title.
    label_name_letters: int = 36
    name_letters: int = 28
    label_letters: int = 42
    title_letters: int = 48

    # Columns of text beside a plot, in points. They leave the plot `least_plot`, and a share.
    column_gap: float = 9.0
    header_height: float = 16.0
    least_plot: float = 110.0
    least_plot_share: float = 0.3

    grey: str = "0.45"
    blank: str = "0.85"
    diverging: str = "RdBu_r"
    colors: int = 10  # Those in Matplotlib's cycle.
    contours: int = 14
    histogram_share: float = 0.1

    # With more lines than these, their shaded intervals would hide one another.
    shaded: int = 4
    shaded_sites: int = 5
    raster_above: int = 100  # With more lines than this, a vector file holds them as an image.
    forest_rows: int = 50  # Of more sites, only `named_of_many` have a line of text.
    named_of_many: int = 15
    margin_lines: int = 12
    margin_rows: int = 60


THEME = Theme()
