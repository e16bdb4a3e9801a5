"""GitHub-flavoured Markdown, which refers to the files in figures/."""

import re
from collections.abc import Iterator, Sequence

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

MARKS = {"strong": "**", "verdict": "**", "caveat": "*", "cite": "*"}


def markdown(document: Document) -> bytes:
    anchors = {section.anchor for section in document.find(Section, trail=False)}
    writer = _Writer(anchors)
    parts = [
        f"# {_escape(document.title)}",
        writer.text(document.subtitle),
        *writer.blocks(document.opening, 2),
    ]
    contents = [f"{n}. [{_escape(s.title)}](#{s.anchor})" for n, s in enumerate(document.sections, 1)]
    parts += ["## Contents", "\n".join(contents), *writer.blocks(document.sections, 2)]
    return ("\n\n".join(filter(None, parts)) + "\n").encode()


def _escape(text: str) -> str:
    """Also breaks what GitHub would turn into a link or an emoji."""
    return re.sub(r"[\\`*_\[\]<>|#$&~!@]|:(?=/|\w+:)|(?<=www)\.", r"\\\g<0>", re.sub(r"\s+", " ", text))


class _Writer:
    def __init__(self, anchors: set[str]) -> None:
        self.anchors = anchors

    def text(self, text: Text) -> str:
        parts = []
        for span in spans(text):
            part, mark = _escape(span.text), MARKS.get(span.style, "")
            part = f"`{part}`" if span.style == "code" and part == span.text else f"{mark}{part}{mark}"
            parts.append(f"[{part}](#{span.link})" if span.link in self.anchors else part)
        # At the start of a line, these would begin a list.
        return re.sub(r"^(\d*)([-+.)])(?=[ -]|$)", r"\1\\\2", "".join(parts).strip())

    def blocks(self, blocks: Sequence[Block], level: int) -> Iterator[str]:
        for block in blocks:
            match block:
                case Paragraph():
                    yield ("> " if block.warning else "") + self.text(block.text)
                case Bullets():
                    yield "\n".join(f"- {self.text(item)}" for item in block.items)
                case Listing():
                    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", block.text)), default=0))
                    yield f"{fence}diff\n{block.text}\n{fence}"
                case Table():
                    yield f"**Table {block.number}.** {_escape(block.caption)}"
                    rule = ["--:" if numeric else "---" for numeric in block.numeric()]
                    head, *body = ([*map(self.text, row)] for row in (block.header, *block.rows))
                    yield "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))
                case Figure():
                    pairs = zip(block.panels, panel_stems(block), strict=True)
                    yield "\n".join(f"![{_escape(panel.title)}](figures/{stem}.svg)" for panel, stem in pairs)
                    yield f"**Figure {block.number}.** {_escape(block.caption)}"
                case Section(trail=False):
                    yield f'<a id="{block.anchor}"></a>'
                    yield f"{'#' * level} {_escape(block.title)}"
                    yield from self.blocks(block.blocks, level + 1)
