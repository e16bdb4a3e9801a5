"""One file for a machine without a network: girm, its small dependencies, data and weights."""

import hashlib
import io
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import torch

from girm.folders import packaged_protocol
from study.data.io.weights import Local, Source, Timm
from study.data.resolved import data_set
from study.errors import InputError, RunError
from study.networks.images import ImageNetwork
from study.networks.resolved import architecture_of
from study.networks.timm import TimmModel
from study.protocol.plan import Replicate
from study.protocol.schema import Protocol

DISTRIBUTION = "girm-study"
# A machine for deep learning has these, and they would fill gigabytes.
EXPECTED = {
    "torch", "torchvision", "numpy", "pandas", "scipy", "scikit-learn", "statsmodels", "matplotlib",
    "pyarrow", "pillow",
}  # fmt: skip
# These need some of those. They are packed without their dependencies, which would hide the machine's own.
PACKED_ALONE = {"seaborn", "timm"}
TIMM = ("timm", "huggingface-hub")
GLIBC = (17, 24, 27, 28)  # the minor versions for which Linux wheels are built
MAX_BYTES = 2_000_000_000
"""Bytes of the data and the pretrained weights in a pack."""


@dataclass(frozen=True)
class Target:
    """The Linux machine that a pack is for."""

    python: str
    machine: str
    further: Sequence[str] = ()  # other packages that it lacks
    needs_timm: bool = False


def pack(protocol: Protocol, folder: Path, data: Path, target: Target) -> bytes:
    """`folder` holds the protocol. The user copies it, so nothing in it is packed."""
    # A script reads its own data and weights.
    protocol = protocol.model_copy(update={"experiments": [e for e in protocol.experiments if not e.script]})
    _check_text_encoders(protocol, folder)
    inputs = _data(protocol, data)
    for source in _pretrained(protocol):
        inputs |= _weights(source, folder)
    size = sum(path.stat().st_size for path in inputs.values())
    if size > MAX_BYTES:
        raise InputError(
            f"the data and weights have {size / 1e9:.1f} GB, and a pack's limit is {MAX_BYTES / 1e9:g} GB. "
            "Copy them yourself, and pack with --profile smoke, which needs none"
        )
    target = replace(target, needs_timm=_needs_timm(protocol))
    files = {"__main__.py": Path(__file__).with_name("unpack.py"), **_source(), **inputs}
    contents = {name: path.read_bytes() for name, path in files.items()} | wheels(target)
    version = metadata.version(DISTRIBUTION)
    record = f"Metadata-Version: 2.1\nName: {DISTRIBUTION}\nVersion: {version}\n"
    contents[f"site/girm_study-{version}.dist-info/METADATA"] = record.encode()
    checksum = hashlib.sha256()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in sorted(contents.items()):
            archive.writestr(name, content)
            checksum.update(name.encode() + hashlib.sha256(content).digest())
        about = {"id": checksum.hexdigest()[:16], "python": target.python, "machine": target.machine}
        expected = {name: floor for name, floor in _floors().items() if name in EXPECTED}
        archive.writestr("pack.json", json.dumps(about | {"expected": expected}))
    return packed.getvalue()


def _source() -> dict[str, Path]:
    found = {"source/girm/protocol.yaml": packaged_protocol()}
    for package in ("girm", "study", "analysis"):
        folder = Path(import_module(package).__path__[0])
        paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        found |= {f"source/{package}/{path.relative_to(folder).as_posix()}": path for path in paths}
    return found


def _data(protocol: Protocol, data: Path) -> dict[str, Path]:
    """Find what the profile reads from the data folder, by its place in the pack."""
    found = {}
    for experiment in protocol.experiments:
        source = data_set(experiment)
        missing = source.missing(data)
        if missing:
            raise InputError(f"{data} lacks {', '.join(missing)}. `girm data fetch` downloads published data")
        for name, path in source.stored_files(data).items():
            for file in path.rglob("*") if path.is_dir() else [path]:
                if file.is_file():
                    found[Path("data", name, file.relative_to(path)).as_posix()] = file
    return found


def _check_text_encoders(protocol: Protocol, folder: Path) -> None:
    """A sentence encoder is never packed, so it must travel in the study's folder."""
    for experiment in protocol.experiments:
        source: Any = data_set(experiment)
        if not getattr(source, "text_column", None):
            continue
        name = source.encoder.name
        copy = (folder / Path(name).expanduser()).resolve()
        if not (copy.is_dir() and copy.is_relative_to(folder.resolve())):
            raise InputError(
                f"the other machine would lack the sentence encoder {name}. Save a copy of it in a folder "
                f"within {folder.resolve()}, and give that folder as `features`. That machine must also have "
                "the package sentence-transformers"
            )


def _image_networks(protocol: Protocol) -> Iterator[ImageNetwork]:
    for experiment in protocol.experiments:
        for run in Replicate(protocol, experiment, 0).runs:
            network = architecture_of(experiment, run.hyperparameters, run.arm)
            if isinstance(network, ImageNetwork):
                yield network


def _feature_weights(protocol: Protocol) -> list[Source]:
    """The weights of the frozen networks that turn a data set's images into features."""
    extractors = [getattr(data_set(experiment), "extractor", None) for experiment in protocol.experiments]
    return [extractor.weights for extractor in extractors if extractor]


def _pretrained(protocol: Protocol) -> set[Source]:
    sources = [network.source() for network in _image_networks(protocol)]
    return {source for source in (*sources, *_feature_weights(protocol)) if source}


def _needs_timm(protocol: Protocol) -> bool:
    return (
        any(isinstance(network, TimmModel) for network in _image_networks(protocol))
        or any(isinstance(source, Timm) for source in _pretrained(protocol))
        or bool(_feature_weights(protocol))
    )


def _weights(source: Source, folder: Path) -> dict[str, Path]:
    """Fetch pretrained weights, and place them in the pack as they lie in the cache that downloaded them."""
    file = source.file()
    if isinstance(source, Local):
        if not file.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"the pretrained weights {file} are outside the study's folder, so the other machine would "
                f"lack them. Move them into {folder.resolve()}, and give the protocol their path from there"
            )
        return {}
    if file.is_relative_to(torch.hub.get_dir()):
        return {f"torch/hub/{file.relative_to(torch.hub.get_dir()).as_posix()}": file}
    # Hugging Face's cache has REPOSITORY/snapshots/COMMIT/FILE, and the branches' commits in REPOSITORY/refs.
    repository = next(above.parent for above in file.parents if above.name == "snapshots")
    files = [file, *(path for path in repository.glob("refs/**/*") if path.is_file())]
    return {f"huggingface/{path.relative_to(repository.parent).as_posix()}": path for path in files}


def _floors() -> dict[str, str]:
    """Return the oldest version that girm allows of each dependency."""
    requirements = [line for line in metadata.requires(DISTRIBUTION) or [] if "extra ==" not in line]
    return {name: floor for name, _, floor in (line.partition(">=") for line in requirements)}


def wheels(target: Target) -> dict[str, bytes]:
    """Download the versions that are installed here, as built for the target's Python."""
    needed = _floors().keys() - EXPECTED
    if target.needs_timm:
        needed.update(TIMM)
    installed = {f"{one.name}=={one.version.partition('+')[0]}" for one in metadata.distributions()}
    with tempfile.TemporaryDirectory() as folder:
        pins = Path(folder, "pins.txt")
        pins.write_text("\n".join(installed))
        pinned = ["--constraint", str(pins)]
        _download([*sorted(needed - PACKED_ALONE), *pinned], target, folder)
        _download([*sorted(needed & PACKED_ALONE), *pinned, "--no-deps"], target, folder)
        if target.further:
            _download([*target.further, "--no-deps"], target, folder)
        return {f"wheels/{path.name}": path.read_bytes() for path in Path(folder).glob("*.whl")}


def _download(arguments: Sequence[str], target: Target, folder: str) -> None:
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in GLIBC)]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", folder]
    command += [f"--platform={name}_{target.machine}" for name in platforms]
    command += ["--python-version", target.python, *arguments]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise RunError(f"pip could not get the wheels: {answer.stderr.strip()[-500:]}")
