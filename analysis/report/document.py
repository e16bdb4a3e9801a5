"""The report as a tree of blocks that knows no file format. Text is never markup."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from analysis.report.charts import Chart

Style = Literal["", "strong", "code", "caveat", "verdict", "term", "cite"]


@dataclass(frozen=True, slots=True)
class Span:
    text: str
    style: Style = ""
    link: str = ""  # the anchor that it leads to
    numbers: dict[str, float | None] | None = None  # what it rounds, for a spreadsheet


Text = str | Span | Sequence[str | Span]


def spans(text: Text) -> list[Span]:
    parts = [text] if isinstance(text, str | Span) else text
    return [Span(part) if isinstance(part, str) else part for part in parts]


def words(text: Text) -> str:
    return "".join(span.text for span in spans(text))


@dataclass
class Paragraph:
    text: Text
    warning: bool = False
    lead: bool = False  # the study's answer


@dataclass
class Bullets:
    items: Sequence[Text]
    small: bool = False  # definitions, set apart from the findings
    anchors: list[str] | None = None  # one for each item


@dataclass
class Listing:
    text: str


@dataclass
class Table:
    name: str  # a few words for its file
    caption: str
    header: list[str]
    rows: Sequence[Sequence[Text]]
    anchors: list[str] | None = None  # one for each row
    number: int = 0

    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers."""
        return [
            any(isinstance(row[place], Span) and row[place].numbers for row in self.rows)  # type: ignore[union-attr]
            for place in range(len(self.header))
        ]


@dataclass
class Figure:
    name: str
    caption: str
    panels: list[Chart]
    number: int = 0


@dataclass
class Section:
    title: str
    anchor: str
    blocks: list["Block"]
    folded: bool = False  # on the page, until it is opened
    trail: bool = False  # long and made for following links, so left out of PDF and Markdown


Block = Paragraph | Bullets | Listing | Table | Figure | Section
B = TypeVar("B", Table, Figure, Section)


@dataclass
class Document:
    title: str
    subtitle: str
    opening: list[Block]  # the first screen
    sections: list[Section] = field(default_factory=list)

    def find(self, kind: type[B], *, trail: bool = True) -> Iterator[B]:
        """Every block of one kind, in reading order."""

        def walk(blocks: Sequence[Block]) -> Iterator[B]:
            for block in blocks:
                if isinstance(block, Section) and block.trail and not trail:
                    continue
                if isinstance(block, kind):
                    yield block
                if isinstance(block, Section):
                    yield from walk(block.blocks)

        return walk([*self.opening, *self.sections])
