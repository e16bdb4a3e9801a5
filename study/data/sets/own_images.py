"""The user's own images: folders of domain/class/image, or a manifest that lists the files."""

import os
from collections.abc import Iterable
from pathlib import Path

from study.data.domains import identity
from study.data.io.images import ImageFile, Listing, list_classes
from study.data.io.sources import child, subfolders
from study.data.io.tables import Table, fold
from study.data.sets.image_domains import ImageDomains
from study.data.sets.own import Own
from study.data.sets.own_rows import OwnRows
from study.errors import InputError
from study.files.archives import unpacked

SPLITS = ("train", "training", "val", "valid", "validation", "crossval", "test", "testing", "full")
MANIFEST = (
    "A manifest is a table with a header, such as `path,label,environment`, and a row for each image, "
    "such as `street/cat/1.jpg,cat,street`. Paths are relative to the file. Images in folders of "
    "domain/class/image need no list: use `folders`"
)


class Folders(Own, ImageDomains):
    """Your own images, as domain/class/image, in a folder or in a zip or tar archive.

    Images may lie deeper. `domain/train/class/image` is refused: list those in a manifest with a
    `split_column`.
    """

    augment: bool = False
    """DomainBed's augmentation. Off, since a flip or another colour may change what your labels mean."""

    def contents(self, root: Path) -> Iterable[tuple[str, str]]:
        pairs = []
        for domain in self._domains(root):
            pairs += [(domain.name, label.name) for label in subfolders(domain)]
        if not pairs:
            raise InputError(f"{self.location(root)}: expected folders of domain/class/image")
        if all(fold(label) in SPLITS for _, label in pairs):
            raise InputError(
                f"{self.location(root)}: expected folders of domain/class/image, but {'/'.join(pairs[0])} is "
                "a split, not a class. Merge them, or keep the split in a manifest's `split_column`"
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


class Manifest(OwnRows, ImageDomains):
    """Your own images, listed in a table with a path, a label and an environment in each row.

    A list of lines such as `photo/dog/1.jpg 0` will do too. A path's first folder is then its domain.
    """

    augment: bool = False
    """DomainBed's augmentation. Off, since a flip or another colour may change what your labels mean."""
    image_column: str | None = None
    """The column of paths, which are relative to the file. By default path, image, file or filename."""

    def table(self, root: Path) -> Table:
        try:
            table = super().table(root)
            self._image(table)
        except InputError as error:
            raise InputError(f"{error}. {MANIFEST}") from None
        return table

    def stored_files(self, root: Path) -> dict[str, Path]:
        found = super().stored_files(root)
        if not found:
            return {}
        classes = self.class_names(root)
        for domain in self.in_use():
            for file in self.listing(root, domain, classes).files:
                place = Path(os.path.relpath(file.path, root))
                if ".." not in place.parts:
                    found[place.as_posix()] = file.path
        return found

    def listing(self, root: Path, domain: str, classes: list[str]) -> Listing:
        table = self.table(root)
        used = self.used(table)
        column = self._image(table)
        folder = table.path.parent
        ours = used.domains == self.in_use().index(domain)
        rows = used.rows[ours]
        columns = {name: each[ours].tolist() for name, each in used.columns.items()}
        listing = Listing(domain, origins=rows.tolist(), columns=columns)
        labels = self.numbered(table.cells(self.label(table), rows), classes).tolist()
        for row, cell, label in zip(rows, table.filled(column, rows), labels, strict=True):
            written = Path(cell.replace("\\", "/"))
            path = folder / written if (folder / written).exists() else child(folder, written.as_posix())
            if path is None or not path.is_file():
                raise InputError(f"{table.where(row, column)}: there is no file {folder / written}")
            name = f"{domain}/{written.name}" if written.is_absolute() else written.as_posix()
            listing.files.append(ImageFile(path, name, label))
        return listing

    def _image(self, table: Table) -> int:
        return table.chosen("image_column", self.image_column, ("path", "image", "file", "filename"))
