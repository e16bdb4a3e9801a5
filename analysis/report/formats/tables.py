"""A table as CSV, with numbers unrounded, and as LaTeX, with numbers as the page shows them."""

import csv
import io
import re
from collections.abc import Sequence
from textwrap import wrap

from analysis.report.document import Span, Table, Text, words

# pdfLaTeX stops at a Greek letter in text. These are the ones that it has a command for.
GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "  # noqa: SIM905
        "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(),
        strict=True,
    )
)
LINES_A_FLOAT = 38  # a float cannot cross a page, and what does not fit is lost
HEADER_WIDTH, CELL_WIDTH = 12, 34  # in characters
LATEX = {
    **{letter: f"$\\{name}$" for letter, name in GREEK.items()},
    **{character: f"\\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "–": "--",
    "−": "$-$",
    "±": r"$\pm$",
    "÷": r"$\div$",
    "∞": r"$\infty$",
    "→": r"$\to$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "′": "$'$",
    "″": "$''$",
    "⁺": "$^+$",
    "“": "``",
    "”": "''",
}


def as_csv(table: Table, digits: int | None = None) -> bytes:
    """A cell of several numbers, such as an interval, gets a column for each."""

    def field(cell: Text, key: str) -> str | float | None:
        if key not in (numbers := _numbers(cell)):
            return _inert(words(cell))
        return f"{numbers[key]:.{digits}g}" if digits and isinstance(numbers[key], float) else numbers[key]

    columns = [
        (place, key)
        for place in range(len(table.header))
        for key in dict.fromkeys(key for row in table.rows for key in _numbers(row[place])) or [""]
    ]
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_inert(f"{table.header[place]} {key}".strip()) for place, key in columns)
    for row in table.rows:
        writer.writerow(field(row[place], key) for place, key in columns)
    return file.getvalue().encode("utf-8-sig")  # without the mark, Excel misreads τ


def as_latex(table: Table) -> bytes:
    """Floats that each fit a page. They need the packages booktabs and graphicx."""
    sides = ["r" if numeric else "l" for numeric in table.numeric()]
    head, _ = _row(table.header, sides, HEADER_WIDTH, "b")
    floats, used = [list[str]()], 0
    for row, height in (_row(cells, sides, CELL_WIDTH, "t") for cells in table.rows):
        if used and used + height > LINES_A_FLOAT:
            floats.append([])
            used = 0
        floats[-1].append(row)
        used += height
    lines = []
    for place, body in enumerate(floats):
        lines += [
            r"\begin{table}[htp]",
            r"\centering\small",
            *([r"\addtocounter{table}{-1}"] if place else []),
            rf"\caption{{{'Continued.' if place else _latex(table.caption)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(sides)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return ("\n".join(lines) + "\n").encode()


def _row(cells: Sequence[Text], sides: list[str], width: int, anchor: str) -> tuple[str, int]:
    """A row whose long cells are broken between words, and its height in lines."""
    broken = [wrap(words(cell), width, break_long_words=False, break_on_hyphens=False) for cell in cells]
    texts = []
    for lines, side in zip(broken, sides, strict=True):
        text = r"\\".join(map(_latex, lines))
        texts.append(
            rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}" if lines[1:] else text
        )
    return " & ".join(texts) + r" \\", max(1, *map(len, broken))


def _numbers(cell: Text) -> dict[str, float | None]:
    return cell.numbers or {} if isinstance(cell, Span) else {}


def _inert(text: str) -> str:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _latex(text: str) -> str:
    return re.sub(r"\s+", " ", text).translate(str.maketrans(LATEX))
