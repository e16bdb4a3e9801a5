"""Files of pretrained: the user's own, or those of timm's hub repositories."""

import pickle
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from study.data.io.cache import file_checksum, stamp
from study.errors import InputError, RunError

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

    def weights(self) -> dict[str, torch.Tensor]:
        """By name. They are shared between callers, so never write to them."""
        return _read(stamp(self.file()))


@dataclass(frozen=True)
class Local(Source):
    path: Path

    def file(self) -> Path:
        if not self.path.is_file():
            raise InputError(f"pretrained: there is no file {self.path.absolute()}")
        return self.path


def local(written: str) -> Local:
    return Local(f"file {PureWindowsPath(written).name}", Path(written).expanduser())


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
                f"cannot download {self.label}: {error}. The path of a copy will also do, as a network's "
                "`pretrained` or as `feature_weights`"
            ) from error


@lru_cache
def _checksum(stamped: tuple[str, int, int]) -> str:
    return file_checksum(Path(stamped[0]))


@lru_cache(maxsize=1)
def _read(stamped: tuple[str, int, int]) -> dict[str, torch.Tensor]:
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
