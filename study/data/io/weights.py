"""Files of pretrained weights: the user's own, or those that timm names."""

import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from study.errors import InputError, RunError
from study.files.cache import remembered, remembered_checksum, stamp

ENDINGS = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")
# Earlier releases keep a stale cache of attention biases when a model's weights are replaced. timm is often
# installed by itself, so the floor in pyproject.toml is not enough.
OLDEST_TIMM = (1, 0, 30)


@dataclass(frozen=True)
class Source:
    """Where pretrained weights come from. Nothing is fetched until `file` is called."""

    label: str  # for the records, so it holds no folder

    def file(self) -> Path:
        """The file of weights, which is downloaded if need be."""
        raise NotImplementedError

    def provenance(self) -> dict[str, Any]:
        return {"source": self.label, "checksum": remembered_checksum(self.file())}

    def weights(self) -> dict[str, torch.Tensor]:
        """The tensors by name. They are shared between callers, so never write to them."""
        return _read(stamp(self.file()))


@dataclass(frozen=True)
class Local(Source):
    path: Path

    def file(self) -> Path:
        if not self.path.is_file():
            raise InputError(f"pretrained: there is no file {self.path.absolute()}")
        return self.path


def local(written: str, folder: Path | None = None) -> Local:
    """A relative path starts at `folder`, or else at the current one."""
    return Local(f"file {PureWindowsPath(written).name}", (folder or Path()) / Path(written).expanduser())


@dataclass(frozen=True)
class Timm(Source):
    """Its label is `timm/NAME.TAG`. The weights may be in a repository of another name, or at a URL."""

    def file(self) -> Path:
        name = self.label.removeprefix("timm/")
        address = ask_timm([name, "address"], lambda: _address(name))
        if not (address["hf_hub_id"] or address["url"]):
            raise InputError(
                f"timm has no pretrained weights for {name}. Give the path of your own as a network's "
                "`pretrained` or as `feature_weights`, or set `pretrained: false`"
            )
        try:
            if address["hf_hub_id"]:
                return _from_hub(address["hf_hub_id"], address["files"])
            from timm.models._hub import download_cached_file

            return Path(download_cached_file(address["url"], check_hash=False))  # not every name has a hash
        except Exception as error:  # the clients' errors share no narrower base
            raise RunError(
                f"cannot download {self.label} from {address['hf_hub_id'] or address['url']}: {error}. The "
                "path of a copy will also do, as a network's `pretrained` or as `feature_weights`"
            ) from error


def ask_timm(key: list[Any], find: Callable[[], Any]) -> Any:
    """Importing timm takes seconds, so each answer is kept in the cache, for that release of timm."""
    try:
        release = version("timm")
    except PackageNotFoundError:
        raise InputError("a timm name needs `pip install timm`") from None
    if tuple(map(int, re.findall(r"\d+", release)[:3])) < OLDEST_TIMM:
        oldest = ".".join(map(str, OLDEST_TIMM))
        raise InputError(f"timm {release} is too old: `pip install 'timm>={oldest}'`")
    return remembered("backbones", [release, *key], find)


def _address(name: str) -> dict[str, Any]:
    import timm
    from timm.models._hub import HF_WEIGHTS_NAME, _get_safe_alternatives

    config = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    usual = config.hf_hub_filename or HF_WEIGHTS_NAME
    return {
        "hf_hub_id": config.hf_hub_id,
        "files": [*_get_safe_alternatives(usual), usual],
        "url": config.url,
    }


def _from_hub(hub_id: str, files: list[str]) -> Path:
    """The first of these files that the repository has."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    repository, _, revision = hub_id.partition("@")
    # The cache first: every worker then reads the file that the lock recorded, with no network.
    for name in files:
        if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision or None), str):
            return Path(cached)
    for name in files[:-1]:
        with suppress(EntryNotFoundError):
            return Path(hf_hub_download(repository, name, revision=revision or None))
    return Path(hf_hub_download(repository, files[-1], revision=revision or None))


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
    for wrapper in ("state_dict", "model_state_dict", "model", "encoder"):  # as training scripts save it
        if isinstance(found, dict) and isinstance(found.get(wrapper), dict):
            found = found[wrapper]
    if not isinstance(found, dict):
        raise InputError(f"pretrained: {path} holds a {type(found).__name__}; expected a state_dict")
    return {_usual(str(name)): value for name, value in found.items() if isinstance(value, torch.Tensor)}


def _usual(name: str) -> str:
    """Drops the prefix of DataParallel or torch.compile, and writes DenseNet's `norm.1` as `norm1`."""
    return re.sub(r"(denselayer\d+\.(?:norm|conv))\.", r"\1", re.sub(r"^(module\.|_orig_mod\.)+", "", name))
