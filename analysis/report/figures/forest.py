"""The opening figure as one wide picture. The page lays the same rows out as text, which fits any width."""

import math
import textwrap

from analysis.report.charts import Forest, ForestGroup
from analysis.report.figures.canvas import GRID, LINE, SHADE, SOFT, Canvas, Label, Lines, Markers, shortened

WIDTH, LEFT, RIGHT, WORDS = 760, 140, 370, 385
LETTERS, LETTERS_A_ROW = 130, 64


def forest(chart: Forest) -> Canvas:
    canvas = Canvas(WIDTH, 4)
    for group in chart.groups:
        canvas.height += 5
        _write(canvas, 8, f"{group.label}: {group.question} {group.answer}", LETTERS - 14, bold=True)
        _write(canvas, 8, group.how, LETTERS, colour=SOFT)
        canvas.height += 6
        if group.rows:
            _rows(canvas, group)
    canvas.height += 4
    _write(canvas, 8, chart.title, LETTERS, colour=SOFT)
    canvas.height += 8
    return canvas


def _write(
    canvas: Canvas, x: float, text: str, letters: int, bold: bool = False, colour: str = "#222"
) -> None:
    for line in textwrap.wrap(text, letters):
        canvas.height += LINE
        canvas.add(Label(x, canvas.height, line, bold=bold, colour=colour))


def _rows(canvas: Canvas, group: ForestGroup) -> None:
    def at(value: float) -> float:
        return LEFT + group.scale.share(value) * (RIGHT - LEFT)

    top, under = canvas.height, len(canvas.marks)
    for row in group.rows:
        start = canvas.height
        _write(canvas, WORDS, f"{row.verdict}: {row.effect}", LETTERS_A_ROW - 6, bold=True, colour=row.colour)
        _write(canvas, WORDS, row.remarks, LETTERS_A_ROW)
        canvas.height += 8
        y = (start + canvas.height) / 2
        canvas.add(Label(LEFT - 8, y + 4, shortened(row.label, 20), "end"))
        if row.interval:
            bar = [(at(end), y) for end in row.interval]
            canvas.add(Lines([bar], row.colour, 2, dashed=not all(map(math.isfinite, row.interval))))
        if not math.isnan(row.value):
            canvas.add(Markers([(at(row.value), y)], row.colour, "o", 4, row.hollow))
    bottom = canvas.height
    canvas.marks[under:under] = [
        Lines([[(at(0), top), (at(0), bottom)]], SHADE, at(group.margin) - at(-group.margin)),
        Lines([[(at(tick), top), (at(tick), bottom)] for tick in group.scale.ticks], GRID, 0.75),
        Lines([[(at(0), top), (at(0), bottom)]], SOFT, 1),
    ]
    canvas.height += LINE
    canvas.add(
        *(Label(at(t), canvas.height, name, "middle", colour=SOFT) for t, name in group.scale.ticks.items())
    )
    canvas.add(Label(WORDS, canvas.height, group.axis, colour=SOFT))
    canvas.height += 4
