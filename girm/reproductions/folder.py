"""Which files of a reproduction's folder are girm's."""

from pathlib import Path

from study.files import outputs

MANIFEST = ".girm-reproduction.json"
TEXTS = ("reproduction.json", "cells.txt")
FILES = r"reproduction\.json|cells\.txt|figure-\d\.png"


def folder(reports: Path) -> outputs.Folder:
    return outputs.Folder(reports, "--reports", MANIFEST, FILES)


def check_folder(reports: Path) -> None:
    """Refuses if a file would be lost. It runs before training, so any of the figures may be wanted."""
    folder(reports).check([*TEXTS, *(path.name for path in reports.glob("figure-[2-8].png"))])
