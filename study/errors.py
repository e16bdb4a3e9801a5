"""The two ways in which a command fails without a traceback, and its notes on the way."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Bad input. The message says where, what was expected and how to mend it. Exit status 2."""


class RunError(Exception):
    """A run or a check failed. Exit status 1."""


def say(note: str) -> None:
    print(f"girm: {note}", file=sys.stderr, flush=True)


def expected_one_of(name: object, known: Iterable[str]) -> str:
    """The tail of a message about an unknown name: the nearest known one, then all of them."""
    folded = {option.casefold(): option for option in known}
    close = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f"did you mean '{folded[close[0]]}'? " if close else ""
    return f"{hint}Expected one of: {', '.join(folded.values())}"
