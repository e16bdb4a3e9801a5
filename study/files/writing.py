"""Writing a file whole or not at all."""

import errno
import os
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

TEMPORARY = ".tmp"
# How girm names what it may clear from a store: by an id, as a command's token, or as a temporary file.
OWN_NAME = re.compile(
    r"[0-9a-f]{16}(\.\w+)+|(unlocked|[0-9a-f]{12})-[0-9a-f]{32}(\.lock)?|\.[0-9a-f]{32}\.tmp"
)
NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)
# Faults of the disk, and what mends them. They would fail every other unit of work too.
REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space"),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "Mend the permissions or give another folder"),
    **dict.fromkeys((errno.EIO, errno.ESTALE), "Check the file system"),
}


def write_whole(path: Path, content: bytes | Iterable[bytes | memoryview], *, replace: bool = False) -> bool:
    """Write under a temporary name, then publish. False if `path` exists and may not be replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY}")
    try:
        with temporary.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        if not replace:
            return _publish(temporary, path)
        temporary.replace(path)
        return True
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def _publish(temporary: Path, path: Path) -> bool:
    """A hard link fails if the name is taken, on NFS too: of two writers, the first wins."""
    try:
        os.link(temporary, path)
    except FileExistsError:
        return temporary.stat().st_nlink > 1  # NFS also says so when it repeats a request that succeeded
    except OSError as error:
        if error.errno not in NO_HARD_LINKS:
            raise
        # FAT, SMB and bucket mounts. Two writers can both pass here, but the file is still one's, whole.
        if os.path.lexists(path):
            return False
        temporary.replace(path)
    return True


def explain(error: OSError) -> str:
    """The fault as a message for a person."""
    if error.errno is None:
        return str(error)
    text = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
    if error.errno in REMEDIES:
        return f"{text}. {REMEDIES[error.errno]}, then run the command again. Nothing finished is lost."
    return text
