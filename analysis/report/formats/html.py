"""One page that needs no network and runs no script. Each download is a link that holds its file."""

import re
from functools import cache
from html import escape
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from analysis.report.document import Document, Table, Text, spans, words
from analysis.report.formats.names import panel_stems, table_stem
from analysis.report.formats.tables import as_csv

TAGS = {"strong": "b", "code": "code", "caveat": "mark", "verdict": "b", "cite": "cite"}
UNSAFE = re.compile(r"[\x00-\x1f\x7f#%&'\ufeff]|<(?!/?(svg|g|path|rect|text)\b)")  # in an address
LONGEST_NAME = 32  # in a first column, whose lines are otherwise not broken
DIGITS = 6  # of a number in a downloaded table


def page(document: Document, drawings: dict[str, bytes]) -> bytes:
    """`drawings` holds each panel's SVG, by its file stem."""
    templates = Environment(
        loader=PackageLoader("analysis.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    templates.filters |= {
        "text": _text,
        "rows": _rows,
        "wordy": lambda table: any(len(words(row[0])) > LONGEST_NAME for row in table.rows),
        "kind": lambda block: type(block).__name__,
        "table_stem": table_stem,
        "panel_stems": panel_stems,
        "svg": cache(lambda stem: _address("image/svg+xml", drawings[stem])),
        "csv": lambda table: _address("text/csv", as_csv(table, DIGITS)),
    }
    return templates.get_template("report.html").render(document=document).encode()


def _text(text: Text) -> Markup:
    return Markup(_markup(text))


def _markup(text: Text) -> str:
    parts = []
    for span in spans(text):
        part = escape(span.text, quote=False)
        if tag := TAGS.get(span.style):
            part = f"<{tag}>{part}</{tag}>"
        opening = f"<a href=#{span.link}{' class=term' * (span.style == 'term')}>"
        parts.append(f"{opening}{part}</a>" if span.link else part)
    return "".join(parts)


def _rows(table: Table) -> Markup:
    """Here and not in the template, because a report has a hundred thousand cells."""
    cells = ["<td>" if numeric else "<td class=t>" for numeric in table.numeric()]
    starts = [f"<tr id={name}>" for name in table.anchors] if table.anchors else ["<tr>"] * len(table.rows)
    lines = (
        start + "".join(tag + _markup(cell) for tag, cell in zip(cells, row, strict=True))
        for start, row in zip(starts, table.rows, strict=True)
    )
    return Markup("\n".join(lines))


def _address(kind: str, content: bytes) -> Markup:
    """For an attribute in single quotes. Base64 would be a third larger."""
    return Markup(f"data:{kind}," + UNSAFE.sub(lambda match: quote(match[0]), content.decode()))
