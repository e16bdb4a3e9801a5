"""A table's column of raw text, which a frozen sentence encoder turns into the inputs.

A decoded row holds only two hashes of its text. So the data's checksums are the same on every machine.
The features, which may differ in their last bits, are cached beside them as those of images are.
"""

import hashlib
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from study.data.backbones.extraction import Extraction
from study.data.backbones.text import Encoder
from study.data.io.decoded import DecodedDomain
from study.data.io.tables import fold
from study.data.leaks.copies import first_copies
from study.data.leaks.subjects import FEATURES
from study.data.sets.own_arrays import Inputs, OwnArrays
from study.data.sets.own_rows import Used
from study.data.stored import Placed
from study.errors import InputError, say
from study.files.cache import remembered


class OwnText(OwnArrays):
    """A table's input may be a column of text. Without `text_column`, this class acts as `OwnArrays`."""

    text_column: str | None = None
    """The column of raw text, which is then the only input. `features` names its encoder. Rows with the
    same text, whatever their labels, letter case and spacing, stay in one split."""
    max_tokens: Annotated[int, Field(ge=4)] | None = None
    """A longer text is cut after so many tokens. By default the encoder's own limit."""

    def encoder_name(self) -> str:
        raise NotImplementedError

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.encoder_name(), self.protocol_folder or Path.cwd(), self.max_tokens)

    def pretrained(self) -> dict[str, Any]:
        return self.encoder.provenance if self.text_column else {}

    def checksums(self, root: Path) -> dict[str, str]:
        return super().checksums(root) | (self.encoder.checksums() if self.text_column else {})

    def prepare(self, root: Path) -> dict[str, Any]:
        record = super().prepare(root)
        if not self.text_column:
            return record
        by_domain = self.prepared(root).by_domain
        cut = {
            "count": sum(self._count_cut(root, decoded) for decoded in by_domain.values()),
            "of": sum(map(len, by_domain.values())),
            "max_tokens": self.encoder.provenance["max_tokens"],
        }
        if cut["count"]:
            say(
                f"{cut['count']:,} of {cut['of']:,} texts are longer than {cut['max_tokens']:,} tokens, so "
                "their ends are cut off. `max_tokens` sets the limit"
            )
        self.compute_ahead(root)
        return record | {"files": self.checksums(root), "features": self.pretrained(), "cut_texts": cut}

    def read_text(self, root: Path, used: Used) -> Inputs:
        x = np.zeros((self.table(root).length, 2, hashlib.sha256().digest_size), np.uint8)
        x[used.rows] = _hashes(self._texts(root, used.rows))
        return Inputs(x, chunks=lambda rows: [x[rows]])

    def inputs(self, root: Path, decoded: DecodedDomain, splits: list[np.ndarray]) -> Placed:
        if not self.text_column:
            return super().inputs(root, decoded, splits)
        return self.computed(decoded, splits, partial(self._encoded, root, decoded))

    def _encoded(self, root: Path, decoded: DecodedDomain, rows: np.ndarray) -> np.ndarray:
        def compute(chunk: slice, device: torch.device) -> np.ndarray:
            return self.encoder.of_texts(self._unchanged_texts(root, decoded, rows[chunk]), device)

        key = [*self.encoder.key(), hashlib.sha256(decoded.x[rows].tobytes()).hexdigest()]
        domain = next(iter(decoded.notes.files))
        description = f"{self.encoder.label}'s features of {len(rows):,} texts of {domain}"
        return Extraction(key, len(rows), self.encoder.provenance["width"], description, compute).cached()

    def _count_cut(self, root: Path, decoded: DecodedDomain) -> int:
        def count() -> int:
            return self.encoder.count_cut(self._unchanged_texts(root, decoded, np.arange(len(decoded))))

        key = [*self.encoder.key(), hashlib.sha256(decoded.x.tobytes()).hexdigest()]
        return remembered("cut texts", key, count)

    def _texts(self, root: Path, rows: np.ndarray) -> list[str]:
        table = self.table(root)
        column = table.column(str(self.text_column))
        if column in self.taken(table):
            raise InputError(f"{table.path}: the label, environment, split and subject cannot be the text")
        texts = table.cells(column, rows)
        if "" in texts:
            raise InputError(
                f"{table.where(rows[texts.index('')], column)}: the text is empty. Such rows in all: "
                f"{texts.count(''):,}. Remove them, or write what they should say"
            )
        return texts

    def _unchanged_texts(self, root: Path, decoded: DecodedDomain, rows: np.ndarray) -> list[str]:
        """The texts of some rows of a domain, which must be those that were checked."""
        origins = decoded.columns["origin"][rows]
        if origins.max() < self.table(root).length:
            texts = self._texts(root, origins)
            if np.array_equal(_hashes(texts), decoded.x[rows]):
                return texts
        raise InputError(f"{self.location(root)} has changed since the data was checked; restore it")

    def _sources_of(self, inputs: Inputs, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if not self.text_column or self.repeated_rows == "independent":
            return super()._sources_of(inputs, rows, labels)
        return first_copies(inputs.x[:, 0], rows, labels=np.zeros(len(rows)))

    def _compared(self, root: Path, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        """Texts are compared by their words, so that a column of subjects is found before any is encoded."""
        if not self.text_column:
            return super()._compared(root, inputs, rows)
        from sklearn.feature_extraction.text import HashingVectorizer

        return HashingVectorizer(n_features=FEATURES).transform(self._texts(root, rows)).toarray()


def _hashes(texts: Sequence[str]) -> np.ndarray:
    """Bytes [n, 2, 32]: the hash of each text without its letter case and spacing, and as it is written."""
    both = (
        hashlib.sha256(fold(own).encode()).digest() + hashlib.sha256(own.encode()).digest() for own in texts
    )
    return np.frombuffer(b"".join(both), np.uint8).reshape(len(texts), 2, -1)
