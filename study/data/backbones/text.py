"""A frozen sentence encoder's features of texts, through the library sentence-transformers."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from study.data.backbones.extraction import CPU, single_threaded_workers
from study.errors import InputError, RunError, say
from study.files.cache import entry, remembered, remembered_checksum
from study.protocol.streams import digest

REVISION = 1  # raise it when the features of a text change
_PARTS = ("*.json", "*.txt", "*.model", "*.safetensors")  # what is fetched: no code, and no pickles
_OTHER_RUNTIMES = ("onnx", "openvino")


@dataclass(frozen=True)
class Encoder:
    name: str  # as the user wrote it: a folder, or else a model on the Hugging Face Hub
    beside: Path  # where a relative folder starts
    max_tokens: int | None  # None: the encoder's own limit

    @property
    def label(self) -> str:
        """Its name in the records, which hold no path."""
        return f"folder {self._local.resolve().name}" if self._local.is_dir() else self.name

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """All that a text's features depend on, and their width. Fetches the encoder if need be."""

        def describe() -> dict[str, int]:
            return {"max_tokens": self._model.max_seq_length, "width": self.of_texts(["a"]).shape[1]}

        # Importing the library takes seconds, which no worker should spend once the features are cached.
        described = remembered("encoders", [REVISION, self._files, self.max_tokens], describe)
        return {"model": self.label, "revision": REVISION, "files": self._files} | described

    def checksums(self) -> dict[str, str]:
        found = {f"{self.label}/{name}": checksum for name, checksum in self._files.items()}
        return found | {f"{self.label} max_tokens": f"sha256:{digest(self.provenance['max_tokens'])}"}

    def key(self) -> list[object]:
        """Its part of a key in the cache. A copy under another name has the same."""
        return [REVISION, self._files, self.provenance["max_tokens"]]

    def count_cut(self, texts: Sequence[str]) -> int:
        """How many of the texts are longer than the encoder reads."""
        model = self._model
        lengths = (len(model.tokenizer(text, verbose=False)["input_ids"]) for text in texts)
        return sum(length > model.max_seq_length for length in lengths)

    def of_texts(self, texts: Sequence[str], device: torch.device = CPU) -> np.ndarray:
        """The features [n, width]. Each text is encoded alone, so that no other's padding changes a bit."""
        model = self._model.to(device)
        prompt = model.prompts.get(model.default_prompt_name)
        tokens = [model.preprocess([text], prompt=prompt) for text in texts]  # a tokenizer is not thread-safe

        def encode(own: dict[str, Any]) -> np.ndarray:
            moved = {name: each.to(device) if torch.is_tensor(each) else each for name, each in own.items()}
            with torch.inference_mode():
                return model(moved)["sentence_embedding"][0].cpu().numpy()

        with single_threaded_workers() as workers:
            return np.array(list(workers.map(encode, tokens)), np.float32)

    @property
    def _local(self) -> Path:
        return self.beside / Path(self.name).expanduser()

    @cached_property
    def _folder(self) -> Path:
        if find_spec("sentence_transformers") is None:
            raise InputError("`text_column` needs the extra `text`: pip install 'girm-study[text]'")
        if self._local.is_dir():
            return self._local
        if self.name.count("/") != 1 or self.name.startswith((".", "/", "~")):
            raise InputError(
                f"`features`: there is no folder {self._local}. Give a folder, or a model's full name on the "
                "Hugging Face Hub, such as sentence-transformers/all-MiniLM-L6-v2"
            )
        return entry("encoder files", self.name, self._download)

    def _download(self, folder: Path) -> None:
        from huggingface_hub import snapshot_download

        say(f"Fetching {self.name}")
        others = [f"{runtime}/*" for runtime in _OTHER_RUNTIMES]
        try:
            snapshot = Path(snapshot_download(self.name, allow_patterns=[*_PARTS], ignore_patterns=others))
        except Exception as error:  # the client's errors share no narrower base
            raise RunError(
                f"cannot download {self.name} from the Hugging Face Hub, and there is no such folder: "
                f"{' '.join(str(error).split())}. The folder of a copy will also do, as `features`"
            ) from error
        for name in _files_in(snapshot, _PARTS):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(snapshot / name, folder / name)

    @cached_property
    def _files(self) -> dict[str, str]:
        names = _files_in(self._folder, (*_PARTS, "*.bin"))
        return {name: remembered_checksum(self._folder / name) for name in names}

    @cached_property
    def _model(self) -> Any:
        folder = self._folder
        library = import_module("sentence_transformers")
        try:
            listed = folder / "modules.json"
            for module in json.loads(listed.read_bytes()) if listed.exists() else []:
                if not module["type"].startswith("sentence_transformers."):
                    raise ValueError(f"it needs its own code, {module['type']}, which girm never runs")
            with torch.random.fork_rng(devices=[]):
                model = library.SentenceTransformer(
                    str(folder), device="cpu", trust_remote_code=False, local_files_only=True
                )
            model.max_seq_length = self.max_tokens or model.max_seq_length
            longest = getattr(model[0].auto_model.config, "max_position_embeddings", model.max_seq_length)
        except Exception as error:  # the libraries' errors share no narrower base
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"`features`: cannot load {self.name} as a sentence encoder: {cause}") from error
        if model.max_seq_length > longest:
            raise InputError(f"`max_tokens`: {self.name} reads at most {longest:,} tokens")
        return model.float().eval()


def _files_in(folder: Path, patterns: Sequence[str]) -> list[str]:
    """The sorted relative names of an encoder's files, without hidden ones and those of other runtimes."""
    found = []
    for pattern in patterns:
        found += [path.relative_to(folder).as_posix() for path in folder.rglob(pattern)]
    return sorted(name for name in found if not name.startswith((".", *_OTHER_RUNTIMES)))
