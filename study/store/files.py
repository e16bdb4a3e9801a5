"""Writing a file whole or not at all."""

import os
import uuid
from pathlib import Path

TEMPORARY = ".tmp"


def write_whole(path: Path, content: bytes, *, replace: bool = False) -> bool:
    """Write under a temporary name, then publish. False if `path` exists and may not be replaced.

    Publishing is a hard link, which fails if the name is taken, on NFS too: of two writers, the first wins.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY}")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            temporary.replace(path)
        else:
            os.link(temporary, path)
    except FileExistsError:
        return False
    finally:
        temporary.unlink(missing_ok=True)
    return True
