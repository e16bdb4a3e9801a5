"""Which files of a reproduction's folder are girm's."""

import json
import re
from contextlib import suppress
from pathlib import Path

from study.files import outputs

MANIFEST = ".girm-reproduction.json"
TEXTS = ("reproduction.json", "cells.txt")
FILES = r"reproduction\.json|cells\.txt|figure-\d\.png"


def folder(reports: Path) -> outputs.Folder:
    return outputs.Folder(reports, "--reports", MANIFEST, FILES, _unlisted(reports))


def check_folder(reports: Path) -> None:
    """Before the training, so any of the papers' figures may be wanted."""
    folder(reports).check([*TEXTS, *(path.name for path in reports.glob("figure-[2-8].png"))])


def _unlisted(reports: Path) -> tuple[str, ...]:
    """What a release without manifests wrote, by its reproduction.json."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        outcome = json.loads((reports / "reproduction.json").read_bytes())
        if outcome["recipe"] and outcome["protocol_hash"] and not (reports / MANIFEST).exists():
            names = (*TEXTS, *outcome["figures"])
            return tuple(name for name in names if re.fullmatch(FILES, name) and (reports / name).is_file())
    return ()
