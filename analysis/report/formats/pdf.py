"""PDF through typst. The pages reach its template as XML, so no text is ever read as typst's markup."""

import json
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element, tostring


def pdf(title: str, pages: Iterable[Element], pictures: Mapping[str, bytes]) -> bytes:
    """`pictures` holds each SVG file under the name by which the pages refer to it."""
    import matplotlib
    import typst

    document = Element("div")
    document.extend(pages)
    fonts = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    return typst.compile(
        files("analysis.report").joinpath("templates/report.typ").read_bytes(),
        sys_inputs={
            "title": title,
            "pages": tostring(document, encoding="unicode"),
            "pictures": json.dumps({name: content.decode() for name, content in pictures.items()}),
        },
        # Only typst's and matplotlib's own fonts, so that every machine makes the same file.
        font_paths=typst.Fonts(include_system_fonts=False, font_paths=[fonts]),
    )
