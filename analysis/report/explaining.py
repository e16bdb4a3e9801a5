"""Explains each name where it first appears, and links it to the glossary wherever prose uses it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from analysis.report.charts import FAINT, Chart, DotPlot, Forest, LinePlot
from analysis.report.document import (
    Block,
    Bullets,
    Figure,
    Paragraph,
    Section,
    Span,
    Table,
    Text,
    spans,
    words,
)
from analysis.report.sections.context import anchor
from analysis.report.sections.glossary import Glossary, definitions


class Explainer:
    def __init__(self, glossary: Glossary) -> None:
        self.meanings = {term: text for part in reversed(glossary.values()) for term, text in part.items()}
        self.order = [term for part in glossary.values() for term in part]
        self.linked = {*glossary["arms"], *glossary["strategies"]}
        names = "|".join(map(re.escape, sorted(self.meanings, key=len, reverse=True)))
        # The mark of a strategy is not the arm `oracle`.
        self.pattern = re.compile(rf"\(oracle\)|(?<![\w@+-])({names})s?(?![\w@+-])")

    def explained(self, blocks: Sequence[Block], known: set[str]) -> list[Block]:
        """`known` grows. Definitions follow the next figure or table, so that they break no argument."""
        found, new = list[Block](), set[str]()

        def define() -> None:
            if fresh := {term: self.meanings[term] for term in self.order if term in new - known}:
                found.append(definitions(fresh))
            known.update(new)

        for block in blocks:
            if isinstance(block, Section):
                define()
                # What a folded section explains may never be seen.
                inner = (
                    block.blocks
                    if block.trail
                    else self.explained(block.blocks, {*known} if block.folded else known)
                )
                found.append(replace(block, blocks=inner))
                continue
            new |= {match[1] for match in self.pattern.finditer("\n".join(_texts(block))) if match[1]}
            if isinstance(block, Paragraph) and not block.lead:
                block = replace(block, text=self._with_links(block.text))
            elif isinstance(block, Bullets):
                block = replace(block, items=[*map(self._with_links, block.items)])
            found.append(block)
            if isinstance(block, Figure | Table):
                define()
        define()
        return found

    def _with_links(self, text: Text) -> list[Span]:
        parts, left = [], {*self.linked}
        for span in spans(text):
            if span.style == "caveat" and span.text in self.meanings:
                span = replace(span, link=anchor("term", span.text))
            start = 0
            for match in () if span.style or span.link else self.pattern.finditer(span.text):
                if match[0] in left:
                    left.remove(match[0])
                    parts += [
                        Span(span.text[start : match.start()]),
                        Span(match[0], "term", anchor("term", match[0])),
                    ]
                    start = match.end()
            parts.append(replace(span, text=span.text[start:]))
        return parts


def _texts(block: Block) -> Iterator[str]:
    match block:
        case Paragraph():
            yield words(block.text)
        case Bullets():
            yield from map(words, block.items)
        case Table():
            yield from (block.caption, *block.header)
            yield from {
                words(c) for row in block.rows for c in row if not (isinstance(c, Span) and c.numbers)
            }
        case Figure():
            yield from (block.caption, *(text for panel in block.panels for text in _labels(panel)))


def _labels(chart: Chart) -> Iterator[str]:
    yield from (chart.title, chart.x_label)
    match chart:
        case DotPlot():
            yield from (*chart.legend, *(dot.label for dot in chart.dots))
        case LinePlot():
            yield from (series.label for series in chart.series if series.look != FAINT)
        case Forest():
            for group in chart.groups:
                yield from (
                    group.question,
                    group.how,
                    group.axis,
                    *(f"{row.verdict.lower()} {row.remarks}" for row in group.rows),
                )
