"""One file for a machine without a network: girm, its small dependencies, and a profile's data."""

import hashlib
import io
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path

from girm.folders import packaged_protocol
from study.data.resolved import data_set
from study.errors import InputError, RunError
from study.protocol.schema import Protocol

DISTRIBUTION = "girm-study"
# A machine for deep learning has these, and they would fill gigabytes.
EXPECTED = {
    *("torch", "torchvision", "numpy", "pandas", "scipy", "scikit-learn", "statsmodels"),
    *("matplotlib", "pyarrow", "pillow"),
}
GLIBC = (17, 24, 27, 28)  # the minor versions for which Linux wheels are built
MAX_BYTES = 2_000_000_000
"""Bytes of the data in a pack."""


@dataclass(frozen=True)
class Target:
    """The Linux machine that a pack is for."""

    python: str
    machine: str
    further: Sequence[str] = ()  # packages that it lacks too


def pack(protocol: Protocol, data: Path, target: Target) -> bytes:
    files = {"__main__.py": Path(__file__).with_name("unpack.py"), **_source(), **_data(protocol, data)}
    contents = {name: path.read_bytes() for name, path in files.items()} | wheels(target)
    version = metadata.version(DISTRIBUTION)
    record = f"Metadata-Version: 2.1\nName: {DISTRIBUTION}\nVersion: {version}\n"
    contents[f"site/girm_study-{version}.dist-info/METADATA"] = record.encode()
    checksum = hashlib.sha256()
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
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
    """What the profile reads from the data folder. What lies beside the protocol travels with it."""
    found = {}
    for experiment in protocol.experiments:
        source = data_set(experiment)
        if missing := source.missing(data):
            raise InputError(f"not in {data}: {', '.join(missing)}. `girm data fetch` gets published data")
        for name, path in source.stored_files(data).items():
            for file in path.rglob("*") if path.is_dir() else [path]:
                if file.is_file():
                    found[Path("data", name, file.relative_to(path)).as_posix()] = file
    if (size := sum(path.stat().st_size for path in found.values())) > MAX_BYTES:
        raise InputError(
            f"the data has {size / 1e9:.1f} GB, and a pack's limit is {MAX_BYTES / 1e9:g}. Copy the "
            "data folder yourself, and pack with --profile smoke, which needs none"
        )
    return found


def _floors() -> dict[str, str]:
    """The oldest version of each dependency."""
    requirements = [line for line in metadata.requires(DISTRIBUTION) or [] if "extra ==" not in line]
    return {name: floor for name, _, floor in (line.partition(">=") for line in requirements)}


def wheels(target: Target) -> dict[str, bytes]:
    """Of the versions that are installed here, for the target's Python."""
    needed = sorted(_floors().keys() - EXPECTED)
    installed = {f"{one.name}=={one.version.partition('+')[0]}" for one in metadata.distributions()}
    with tempfile.TemporaryDirectory() as folder:
        (pins := Path(folder, "pins.txt")).write_text("\n".join(installed))
        _download([*needed, "--constraint", str(pins)], target, folder)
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
