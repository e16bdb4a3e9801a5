"""One page that needs no network and runs no script."""

from html import escape
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from analysis.report.charts import LinePlot, Look
from analysis.report.document import Document, Figure, Text, spans
from analysis.report.formats.names import panel_stems

TAGS = {"strong": "b", "code": "code", "caveat": "mark", "verdict": "b"}


def page(document: Document, drawings: dict[str, bytes]) -> bytes:
    """`drawings` holds each panel's SVG, by its file stem."""
    templates = Environment(
        loader=PackageLoader("analysis.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    templates.filters |= {"text": _text, "key": _key, "kind": lambda block: type(block).__name__}
    templates.filters["sources"] = lambda figure: [_source(drawings[stem]) for stem in panel_stems(figure)]
    return templates.get_template("report.html").render(document=document).encode()


def _text(text: Text) -> Markup:
    parts = []
    for span in spans(text):
        part = escape(span.text, quote=False)
        if span.style:
            part = f"<{TAGS[span.style]}>{part}</{TAGS[span.style]}>"
        parts.append(f'<a href="#{span.link}">{part}</a>' if span.link else part)
    return Markup("".join(parts))


def _source(svg: bytes) -> Markup:
    """For an attribute in single quotes. Base64 would be a third larger."""
    return Markup("data:image/svg+xml," + quote(svg, safe=' "<>/=:;,()+'))


def _key(figure: Figure) -> dict[str, Look]:
    plots = [panel for panel in figure.panels if isinstance(panel, LinePlot)]
    return {series.label: series.look for plot in plots for series in plot.series}
