"""Counts, lists, names and columns as they are written for a reader."""

import re
from collections.abc import Sequence

PRIMES = {"p": "′", "pp": "″"}


def decimal(value: float, sign: str = "") -> str:
    """Two decimals, or three digits of a number below 1, such as a script's loss."""
    return format(value, sign + (".3g" if 0 < abs(value) < 1 else ".2f"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[object], most: int = 6) -> str:
    """Joins names as in "a, b and c". A list of more than `most` ends with a count of the rest."""
    texts = [str(name) for name in names]
    if len(texts) > most:
        texts = [*texts[: most - 1], f"{len(texts) - most + 1} more"]
    if len(texts) < 2:
        return "".join(texts)
    return f"{', '.join(texts[:-1])} and {texts[-1]}"


def some(names: Sequence[object], most: int = 12) -> str:
    """Joins the first `most` names by commas alone, as they are typed in an option, and counts the rest."""
    shown = ", ".join(map(str, names[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def symbol(hypothesis: str) -> str:
    """A protocol spells a prime as `p`, so H1p is shown as H1′."""
    match = re.fullmatch(r"(H\d+)(pp?)", hypothesis)
    return match[1] + PRIMES[match[2]] if match else hypothesis


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Sets rows as lines, with the first column flush left and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]
