"""A table as CSV, with numbers unrounded, and as LaTeX, with numbers as the page shows them."""

import csv
import io
import re

from analysis.report.document import Span, Table, Text, words

LATEX = {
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
    "τ": r"$\tau$",
    "ρ": r"$\rho$",
    "′": "$'$",
    "″": "$''$",
    "⁺": "$^+$",
}


def as_csv(table: Table) -> bytes:
    """A cell of several numbers, such as an interval, gets a column for each."""
    columns = [
        (place, key)
        for place in range(len(table.header))
        for key in dict.fromkeys(key for row in table.rows for key in _numbers(row[place])) or [""]
    ]
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_inert(f"{table.header[place]} {key}".strip()) for place, key in columns)
    for row in table.rows:
        writer.writerow(_numbers(row[place]).get(key, _inert(words(row[place]))) for place, key in columns)
    return file.getvalue().encode("utf-8-sig")  # without the mark, Excel misreads τ


def as_latex(table: Table) -> bytes:
    """A float that needs the booktabs package."""
    head, *body = (
        " & ".join(_latex(words(cell)) for cell in row) + r" \\" for row in (table.header, *table.rows)
    )
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric())
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{_latex(table.caption)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return ("\n".join(lines) + "\n").encode()


def _numbers(cell: Text) -> dict[str, float | None]:
    return cell.numbers or {} if isinstance(cell, Span) else {}


def _inert(text: str) -> str:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _latex(text: str) -> str:
    return re.sub(r"\s+", " ", text).translate(str.maketrans(LATEX))
