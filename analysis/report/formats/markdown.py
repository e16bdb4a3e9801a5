"""GitHub-flavoured Markdown, which refers to the pictures in figures/."""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from analysis.report.formats.elements import WEB_ONLY, cells_of, numeric_columns, single_spaced, text_of

MARKS = {"b": "**", "mark": "*", "cite": "*"}


def markdown(pages: Iterable[Element]) -> bytes:
    """The pages one after the other, as one document."""
    return ("\n\n".join(block for page in pages for block in _blocks(page) if block) + "\n").encode()


def _blocks(parent: Element) -> Iterator[str]:
    for element in parent:
        match element.tag:
            case "h1" | "h2" | "h3" | "h4":
                yield f"{'#' * int(element.tag[1])} {_line(element)}"
            case "p":
                yield f"> {_line(element)}" if element.get("class") == "notice" else _line(element)
            case "ul":
                yield "\n".join(f"- {_line(item)}" for item in element)
            case "pre":
                text = "".join(element.itertext())
                fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
                yield f"{fence}diff\n{text}\n{fence}"
            case "table":
                rule = ["--:" if numeric else "---" for numeric in numeric_columns(element)]
                header, *body = ([_line(cell) for cell in row] for row in cells_of(element))
                yield "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))
            case "figure":
                (picture,) = element.iter("img")
                caption = next(element.iter("p"))
                yield f"![{_escaped(text_of(caption))}]({picture.get('src')})"
            case tag if tag not in WEB_ONLY:
                yield from _blocks(element)


def _line(element: Element) -> str:
    text = single_spaced(_inline(element)).strip()
    return re.sub(r"^(\d*)([-+.)])(?=[ -]|$)", r"\1\\\2", text)  # these would begin a list


def _inline(element: Element) -> str:
    parts = [_escaped(element.text)]
    for child in element:
        inner = _inline(child)
        if child.tag in MARKS and inner.strip():
            inner = f"{MARKS[child.tag]}{inner.strip()}{MARKS[child.tag]}"
        elif child.tag == "code" and "\\" not in inner:
            inner = f"`{inner}`"
        elif child.tag in ("li", "p", "br"):
            inner = f" {inner} "
        parts += [inner, _escaped(child.tail)]
    return "".join(parts)


def _escaped(text: str | None) -> str:
    """This also breaks what GitHub would turn into a link or an emoji."""
    return re.sub(r"[\\`*_\[\]<>|#$&~!@]|:(?=/|\w+:)|(?<=www)\.", r"\\\g<0>", text or "")
