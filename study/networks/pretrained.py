"""Where pretrained weights come from: torchvision, timm's hub repositories, or a file of the user's."""

import pickle
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torchvision.models import get_model_weights

from study.data.io.cache import file_checksum, stamp
from study.errors import InputError, RunError, expected_one_of
from study.networks.base import Weights

ENDINGS = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")


@dataclass(frozen=True)
class Source:
    """Making one fetches nothing."""

    label: str  # for the records, so it holds no folder

    def file(self) -> Path:
        """Downloads it if need be."""
        raise NotImplementedError

    def provenance(self) -> dict[str, Any]:
        return {"source": self.label, "checksum": _checksum(stamp(self.file()))}

    def weights(self) -> Weights:
        """By torchvision's names. They are shared between callers, so never write to them."""
        return _read(stamp(self.file()))


@dataclass(frozen=True)
class Local(Source):
    path: Path

    def file(self) -> Path:
        if not self.path.is_file():
            raise InputError(f"pretrained: there is no file {self.path.absolute()}")
        return self.path


@dataclass(frozen=True)
class Torchvision(Source):
    url: str  # ends in NAME-<the start of its SHA-256>.pth

    def file(self) -> Path:
        path = Path(torch.hub.get_dir()) / "checkpoints" / Path(self.url).name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                torch.hub.download_url_to_file(self.url, str(path), self._prefix, progress=False)
            except (OSError, RuntimeError) as error:
                raise RunError(f"cannot download {self.url}: {error}. Put a copy at {path}") from error
        return path

    def provenance(self) -> dict[str, Any]:
        found = super().provenance()
        return found | (
            {} if found["checksum"].startswith(f"sha256:{self._prefix}") else {"unofficial": True}
        )

    @property
    def _prefix(self) -> str:
        return Path(self.url).stem.rpartition("-")[2]


@dataclass(frozen=True)
class Timm(Source):
    def file(self) -> Path:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        # The cache first: every worker then reads the file that the lock recorded, with no network.
        if isinstance(cached := try_to_load_from_cache(self.label, "model.safetensors"), str):
            return Path(cached)
        try:
            return Path(hf_hub_download(self.label, "model.safetensors"))
        except Exception as error:  # the client's errors share no narrower base
            raise RunError(
                f"cannot download {self.label}: {error}. `pretrained` also takes the path of a copy"
            ) from error


def find_source(architecture: str, written: str) -> Source:
    """What the option `pretrained` means for one of torchvision's architectures."""
    if written.casefold().endswith(ENDINGS):
        return Local(f"file {PureWindowsPath(written).name}", Path(written).expanduser())
    library, _, name = written.casefold().partition("/")
    if library == "torchvision":
        known = get_model_weights(architecture).__members__
        version = name.upper() or "IMAGENET1K_V1"  # DEFAULT moves between releases
        if version not in known or version == "DEFAULT":
            versions = expected_one_of(name, (each for each in known if each != "DEFAULT"))
            raise InputError(f"pretrained: torchvision has no '{name}' for {architecture}: {versions}")
        return Torchvision(f"torchvision/{architecture}.{version}", known[version].url)
    name = written.casefold().removeprefix("timm/")
    # timm's other variants can have the same weights' names and still compute something else.
    if not name.startswith(f"{architecture}."):
        raise InputError(
            f"pretrained: expected torchvision, timm/{architecture}.TAG, or a file that ends in "
            f"{', '.join(ENDINGS)}; not '{written}'"
        )
    try:
        import timm
    except ImportError as error:
        raise InputError("pretrained: a timm name needs `pip install timm`") from error
    names = timm.list_pretrained(f"{architecture}.*")
    if name not in names:
        others = expected_one_of(name, names) if names else f"it has no {architecture} at all"
        raise InputError(f"pretrained: timm has no '{name}': {others}")
    return Timm(f"timm/{name}")


@lru_cache
def _checksum(stamped: tuple[str, int, int]) -> str:
    return file_checksum(Path(stamped[0]))


@lru_cache(maxsize=1)
def _read(stamped: tuple[str, int, int]) -> Weights:
    path = Path(stamped[0])
    try:
        if path.suffix.casefold() == ".safetensors":
            found: Any = load_file(path)
        else:
            found = torch.load(path, map_location="cpu", weights_only=True)
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        LookupError,
        ValueError,
    ) as error:
        raise InputError(
            f"pretrained: {path} is damaged, or holds more than tensors. Save the model's state_dict() alone"
        ) from error
    for wrapper in ("state_dict", "model_state_dict", "model"):  # as training scripts save it
        if isinstance(found, dict) and isinstance(found.get(wrapper), dict):
            found = found[wrapper]
    if not isinstance(found, dict):
        raise InputError(f"pretrained: {path} holds a {type(found).__name__}; expected a state_dict")
    return {_usual(str(name)): value for name, value in found.items() if isinstance(value, torch.Tensor)}


def _usual(name: str) -> str:
    """Without the prefix of DataParallel or torch.compile, and with DenseNet's `norm.1` as `norm1`."""
    return re.sub(r"(denselayer\d+\.(?:norm|conv))\.", r"\1", re.sub(r"^(module\.|_orig_mod\.)+", "", name))
