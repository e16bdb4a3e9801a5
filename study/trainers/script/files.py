"""A script's registered files."""

import glob
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from study.plugins.side_files import checksum
from study.protocol.script import Script
from study.store.lock import Source


@dataclass(frozen=True)
class ScriptFiles:
    script: Script
    folder: Path

    def code(self) -> dict[str, bytes]:
        files = matching(self.script.sources, self.folder)
        return {name: path.read_bytes().replace(b"\r\n", b"\n") for name, path in files.items()}

    def source(self) -> Source:
        """The checksums of the files as they are now."""
        return Source(
            files={name: hashlib.sha256(text).hexdigest() for name, text in self.code().items()},
            reads={name: checksum(path) for name, path in matching(self.script.inputs, self.folder).items()},
        )


def matching(patterns: Iterable[str], folder: Path) -> dict[str, Path]:
    """The files that these patterns name, by their paths as written. A folder stands for all its files."""
    found = {}
    for pattern in patterns:
        whole = f"{glob.escape(pattern)}/**" if (folder / pattern).is_dir() else pattern
        for name in glob.glob(whole, root_dir=folder, recursive=True):  # noqa: PTH207  # it may be absolute
            if (folder / name).is_file() and "__pycache__" not in Path(name).parts:
                found[Path(name).as_posix()] = folder / name
    return dict(sorted(found.items()))
