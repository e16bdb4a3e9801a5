"""The user's own images: folders of domain/class/image, or a manifest that lists the files."""

from collections.abc import Iterable
from pathlib import Path

from study.data.domains import identity
from study.data.io.archives import unpacked
from study.data.io.cache import stamp
from study.data.io.images import ImageFile, Listing, list_classes
from study.data.io.sources import child, subfolders
from study.data.io.tables import fold
from study.data.sets.own import Own, Sheet, column, read_sheet
from study.data.sets.photos import ImageDomains
from study.errors import InputError

SPLITS = ("train", "training", "val", "valid", "validation", "crossval", "test", "testing", "full")


class Folders(Own, ImageDomains):
    """Your own images, as domain/class/image, in a folder or in a zip or tar archive."""

    augment: bool = False  # a flip or another colour may change what your labels mean

    def contents(self, root: Path) -> Iterable[tuple[str, str]]:
        pairs = [(domain.name, label.name) for domain in self._domains(root) for label in subfolders(domain)]
        if not pairs:
            raise InputError(f"{self.location(root)}: expected folders of domain/class/image")
        if all(fold(label) in SPLITS for _, label in pairs):
            raise InputError(
                f"{self.location(root)}: expected folders of domain/class/image, but {'/'.join(pairs[0])} is "
                "a split, not a class. Each replicate splits afresh, so merge them or write a manifest"
            )
        return pairs

    def listing(self, root: Path, domain: str, classes: list[str]) -> Listing:
        folder, *twins = (each for each in self._domains(root) if identity(each.name) == identity(domain))
        if twins:
            raise InputError(f"{folder} and {twins[0]} name the same domain; merge them or rename one")
        # Under this domain's own spelling of each class.
        spelling = {identity(label.name): label.name for label in subfolders(folder)}
        return list_classes(folder, folder.name, [spelling.get(identity(name), name) for name in classes])

    def _domains(self, root: Path) -> list[Path]:
        path = self.location(root)
        found = subfolders(path if path.is_dir() else unpacked(path))
        # There are at least two domains, so a single folder only wraps them.
        while len(found) == 1 and not found[0].is_symlink():
            found = subfolders(found[0])
        return found


class Manifest(Own, ImageDomains):
    """Your own images, listed in a CSV file with a path, a label and an environment in each row."""

    augment: bool = False
    # Column names, where they are not the usual ones.
    image_column: str | None = None
    label_column: str | None = None
    environment_column: str | None = None

    def contents(self, root: Path) -> Iterable[tuple[str, str]]:
        return self._sheet(root).pairs

    def listing(self, root: Path, domain: str, classes: list[str]) -> Listing:
        sheet, listing = self._sheet(root), Listing(domain)
        index = column(sheet.table, "image_column", self.image_column, ("path", "image", "file", "filename"))
        folder = sheet.table.path.parent
        for row, label in sheet.rows(domain, classes):
            written = Path(sheet.cell(row, index).replace("\\", "/"))
            path = folder / written if (folder / written).exists() else child(folder, written.as_posix())
            if path is None or not path.is_file():
                raise InputError(f"{sheet.table.where(row, index)}: there is no file {folder / written}")
            name = f"{domain}/{written.name}" if written.is_absolute() else written.as_posix()
            listing.files.append(ImageFile(path, name, label))
        return listing

    def _sheet(self, root: Path) -> Sheet:
        return read_sheet(stamp(self.location(root)), self.label_column, self.environment_column)
