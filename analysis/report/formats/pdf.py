"""PDF through typst. The document reaches the template as JSON, so no text is ever read as markup."""

import json
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from analysis.evidence.models import Json
from analysis.report.charts import Forest
from analysis.report.document import (
    Block,
    Bullets,
    Document,
    Figure,
    Listing,
    Paragraph,
    Section,
    Table,
    Text,
    spans,
)
from analysis.report.formats.names import panel_stems
from study.errors import InputError


def require_typst() -> None:
    if find_spec("typst") is None:
        raise InputError("a PDF needs the typst package: pip install typst")


def pdf(document: Document, drawings: dict[str, bytes]) -> bytes:
    """`drawings` holds each panel's SVG, by its file stem."""
    import matplotlib
    import typst

    anchors = {section.anchor for section in document.find(Section, trail=False)}

    def text(content: Text) -> list[list[str]]:
        return [[span.text, span.style, span.link if span.link in anchors else ""] for span in spans(content)]

    def convert(block: Block) -> Json:
        fields: Json = {}
        match block:
            case Paragraph():
                fields = {"text": text(block.text), "warning": block.warning, "lead": block.lead}
            case Bullets():
                fields = {"items": [text(item) for item in block.items], "small": block.small}
            case Listing():
                fields = {"text": block.text}
            case Table():
                fields = {"number": block.number, "caption": block.caption, "header": block.header}
                fields |= {"numeric": block.numeric(), "cells": [text(c) for row in block.rows for c in row]}
            case Figure():
                panels = [drawings[stem].decode() for stem in panel_stems(block)]
                fields = {"number": block.number, "caption": block.caption, "panels": panels}
                fields["wide"] = isinstance(block.panels[0], Forest)
            case Section():
                inner = [convert(b) for b in block.blocks if not (isinstance(b, Section) and b.trail)]
                fields = {"title": block.title, "anchor": block.anchor, "blocks": inner}
        return {"kind": type(block).__name__, **fields}

    content = {
        "title": document.title,
        "subtitle": document.subtitle,
        "opening": [convert(block) for block in document.opening],
        "sections": [convert(section) for section in document.sections],
    }
    fonts = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    return typst.compile(
        files("analysis.report").joinpath("templates/report.typ").read_bytes(),
        sys_inputs={"document": json.dumps(content)},
        # Only typst's and matplotlib's own fonts, so that every machine makes the same file.
        font_paths=typst.Fonts(include_system_fonts=False, font_paths=[fonts]),
    )
