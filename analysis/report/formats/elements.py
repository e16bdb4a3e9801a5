"""Reading the pages' elements."""

import re
from xml.etree.ElementTree import Element

# What only serves a browser: navigation, scripts and the links to downloads.
WEB_ONLY = ("nav", "script", "noscript")


def text_of(element: Element) -> str:
    """Its words on one line. The items of a list and the paragraphs of a cell are kept apart."""
    parts = [element.text or ""]
    for child in element:
        gap = " " if child.tag in ("li", "p", "br") else ""
        parts += [gap, text_of(child), gap, child.tail or ""]
    return single_spaced("".join(parts)).strip()


def single_spaced(text: str) -> str:
    return re.sub(r"[ \t\r\n]+", " ", text)


def cells_of(table: Element) -> list[list[Element]]:
    """The rows of a table, of which the first is its header."""
    return [list(row) for row in table.iter("tr")]


def is_numeric(cell: Element) -> bool:
    """Whether a cell holds numbers alone, with the signs and the few words that join them."""
    return cell.find(".//data") is not None and not re.search(r"[^\W\d_]{3}", text_of(cell))


def numeric_columns(table: Element) -> list[bool]:
    header, *rows = cells_of(table)
    return [any(is_numeric(row[place]) for row in rows) for place in range(len(header))]
