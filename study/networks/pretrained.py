"""What `pretrained` means for torchvision's architectures: its own weights, timm's, or a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torchvision.models import get_model_weights

from study.data.io.weights import ENDINGS, Source, Timm, local
from study.errors import InputError, RunError, expected_one_of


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
        if not found["checksum"].startswith(f"sha256:{self._prefix}"):
            return found | {"unofficial": True}
        return found

    @property
    def _prefix(self) -> str:
        return Path(self.url).stem.rpartition("-")[2]


def find_source(architecture: str, written: str, folder: Path | None = None) -> Source:
    """What the option `pretrained` means for one of torchvision's architectures."""
    if written.casefold().endswith(ENDINGS):
        return local(written, folder)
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
