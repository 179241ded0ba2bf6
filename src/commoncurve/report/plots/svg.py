"""A picture as SVG. It never touches pyplot, and so never opens a window."""

import io
import math
import warnings

from commoncurve.report.document import Picture
from commoncurve.report.plots.theme import THEME

# The browser draws the text, with fonts for every script. The salt makes the bytes repeatable.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "commoncurve", "svg.image_inline": True}


def as_svg(picture: Picture) -> bytes:
    import matplotlib.style
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    down, stream = math.ceil(len(picture.panels) / picture.across), io.BytesIO()
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        layout = ConstrainedLayoutEngine(hspace=0.07, wspace=0.06)
        figure = Figure((THEME.page_width, picture.height * down), dpi=72, layout=layout)
        FigureCanvasSVG(figure)
        for place, draw in enumerate(picture.panels, 1):
            draw(figure.add_subplot(down, picture.across, place))
        layout.execute(figure)
        figure.set_layout_engine(None)  # Or saving would draw it all once more, to lay it out.
        figure.savefig(stream, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return stream.getvalue()
