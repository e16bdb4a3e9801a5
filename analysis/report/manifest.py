"""manifest.json: the SHA-256 of each file of a report, as it was written.

With it the audit names a deleted file, and tells an edited page from one that another release worded.
"""

import hashlib
import json
from pathlib import Path

NAME = "manifest.json"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read(reports: Path) -> dict[str, str]:
    """File -> hash. Empty if the manifest is absent or damaged, so that it then vouches for nothing."""
    try:
        return dict(json.loads((reports / NAME).read_bytes()).items())
    except (OSError, ValueError, AttributeError):
        return {}


def updated(reports: Path, files: dict[str, bytes]) -> bytes:
    """The manifest once `files` are written. Other formats stay listed while the results are the same."""
    earlier, hashes = read(reports), {name: sha256(content) for name, content in files.items()}
    if earlier.get("results.json") == hashes["results.json"]:
        hashes = {name: own for name, own in earlier.items() if (reports / name).is_file()} | hashes
    return (json.dumps(hashes, indent=1, sort_keys=True) + "\n").encode()
