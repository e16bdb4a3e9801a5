"""Working through many rows in chunks, and telling the user how far the work has come."""

import time
from collections.abc import Iterator

from study.errors import say

CHUNK = 256  # rows
SECONDS = 10  # between two reports


def chunks(rows: int) -> Iterator[slice]:
    shown = time.monotonic()
    for start in range(0, rows, CHUNK):
        if time.monotonic() - shown >= SECONDS:
            say(f"{start:,} of {rows:,} are done")
            shown = time.monotonic()
        yield slice(start, start + CHUNK)
