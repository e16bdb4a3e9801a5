"""Downloading one large file over a connection that may break."""

import time
from http import HTTPStatus
from pathlib import Path

from study.errors import say
from study.files.cache import file_checksum

PAUSES = (1, 4, 15)  # seconds before each further try. A try that gains bytes starts the count again
# Some hosts limit or refuse the agents that libraries send by default.
HEADERS = {"User-Agent": "girm-study (data set download)", "Accept-Encoding": "identity"}


def download(url: str, path: Path, checksum: str) -> None:
    """`path` appears whole and with this checksum, or OSError is raised. A later call resumes."""
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    resumed = partial.stat().st_size > 0
    _complete(url, partial)
    found = file_checksum(partial, checksum.partition(":")[0])
    if found == checksum:
        partial.replace(path)
        return
    partial.unlink()
    if not resumed:
        raise OSError(f"its checksum is {found}; expected {checksum}")
    download(url, path, checksum)


def _complete(url: str, partial: Path) -> None:
    import requests

    pauses = list(PAUSES)
    most = partial.stat().st_size
    while True:
        start = partial.stat().st_size
        headers = HEADERS | ({"Range": f"bytes={start}-"} if start else {})
        try:
            with requests.get(url, headers=headers, stream=True, timeout=30) as response:
                if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return  # nothing is left
                response.raise_for_status()
                # Written in place, not appended, so a second writer can only repeat the same bytes.
                with partial.open("r+b") as file:
                    file.seek(start if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0)
                    file.writelines(response.iter_content(1 << 16))
                    file.truncate()
                return
        except requests.RequestException as error:
            size = partial.stat().st_size
            if size > most:
                pauses = list(PAUSES)
                most = size
            status = getattr(error.response, "status_code", HTTPStatus.SERVICE_UNAVAILABLE)
            if not pauses or (status < 500 and status != HTTPStatus.TOO_MANY_REQUESTS):
                if not size:
                    partial.unlink()
                raise
            say(f"Trying again in {pauses[0]} s, with {size / 1e6:,.0f} MB so far ({type(error).__name__})")
            time.sleep(pauses.pop(0))
