"""A table as CSV, with numbers unrounded, and as LaTeX, with numbers as the page shows them."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from textwrap import wrap
from xml.etree.ElementTree import Element

from analysis.report.formats.elements import cells_of, is_numeric, numeric_columns, text_of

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
    "†": r"\dag{}",
    "°": r"$^\circ$",
    "·": r"$\cdot$",
    "\ufffd": "?",
    "×": r"$\times$",
    "\u202f": r"\,",
    "’": "'",
    "“": "``",
    "”": "''",
}


def rows_of(table: Element) -> list[dict[str, object]]:
    """A cell of several numbers, such as an interval, gets a column for each."""
    header, *body = cells_of(table)
    rows = []
    for cells in body:
        row: dict[str, object] = {}
        for title, cell in zip(map(text_of, header), cells, strict=True):
            while title in row:  # an arm may have the name of another column
                title += "'"
            if not is_numeric(cell):
                row[title] = text_of(cell)
                continue
            for number in cell.iter("data"):
                value = number.get("value")
                row[f"{title} {number.get('title')}".strip()] = float(value) if value else None
            if "†" in text_of(cell):
                row[f"{title} stand-in"] = True
        rows.append(row)
    return rows


def as_csv(rows: Sequence[Mapping[str, object]], digits: int = 12) -> bytes:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_field(column, digits) for column in columns)
    writer.writerows([_field(row.get(column), digits) for column in columns] for row in rows)
    return file.getvalue().encode("utf-8-sig")  # without the mark, Excel misreads τ


def _field(value: object, digits: int) -> object:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value


def as_latex(table: Element, caption: str) -> bytes:
    """Floats that each fit a page. They need the packages booktabs and graphicx."""
    sides = ["r" if numeric else "l" for numeric in numeric_columns(table)]
    header, *rows = cells_of(table)
    head, _ = _row(header, sides, HEADER_WIDTH, "b")
    floats: list[list[str]] = [[]]
    used = 0
    for cells in rows:
        row, height = _row(cells, sides, CELL_WIDTH, "t")
        if used and used + height > LINES_A_FLOAT:
            floats.append([])
            used = 0
        floats[-1].append(row)
        used += height
    lines = []
    for body in floats:
        lines += [r"\begin{table}[htp]", r"\centering\small"]
        if body is floats[0]:
            lines.append(rf"\caption{{{_latex(caption)}}}")
        else:
            lines += [r"\addtocounter{table}{-1}", r"\caption{Continued.}"]
        lines += [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join(sides)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return ("\n".join(lines) + "\n").encode()


def _row(cells: Sequence[Element], sides: list[str], width: int, anchor: str) -> tuple[str, int]:
    """A row whose long cells are broken between words, and its height in lines."""
    broken = [wrap(text_of(cell), width, break_long_words=False, break_on_hyphens=False) for cell in cells]
    texts = []
    for lines, side in zip(broken, sides, strict=True):
        text = r"\\".join(map(_latex, lines))
        if len(lines) > 1:
            text = rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}"
        texts.append(text)
    return " & ".join(texts) + r" \\", max(1, *map(len, broken))


def _latex(text: str) -> str:
    return re.sub(r"\s+", " ", text.translate(str.maketrans(LATEX)))
