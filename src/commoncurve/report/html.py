"""Sections as HTML. Every name is escaped, and every picture lies within the page."""

from base64 import b64encode
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from commoncurve.errors import plain
from commoncurve.report.document import Picture, Section
from commoncurve.report.plots import svg


def as_html(sections: Sequence[Section], whole_page: bool) -> str:
    """A file of its own, or a fragment for a notebook. The first section's title heads it."""
    environment = Environment(
        loader=PackageLoader("commoncurve.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else plain(value),
    )
    environment.tests["picture"] = lambda part: isinstance(part, Picture)
    environment.filters["base64"] = lambda picture: b64encode(svg.as_svg(picture)).decode()
    template = environment.get_template("page.html" if whole_page else "sections.html")
    return template.render(sections=[section for section in sections if section.parts])
