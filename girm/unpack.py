"""The `__main__` of a pack: unpacks it once, and runs girm from there with this machine's own Python.

    python girm.pyz run --profile gpu    any command of girm
    python girm.pyz -m MODULE ...        any other module, such as pytest

It uses the standard library alone, since the rest is what the pack brings.
"""

import json
import os
import platform
import re
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

# The folders of data and weights that a pack may have, and the variables by which they are found.
VARIABLES = {"data": "GIRM_DATA", "torch": "TORCH_HOME", "huggingface": "HF_HUB_CACHE"}


def unpack(pack: zipfile.ZipFile, folder: Path) -> None:
    """The folder appears whole, even if several jobs start at once."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        partial = Path(temporary, "pack")
        pack.extractall(partial)
        for wheel in partial.glob("wheels/*.whl"):
            with zipfile.ZipFile(wheel) as files:
                files.extractall(partial / "site")
        try:
            partial.rename(folder)
        except OSError:
            if not folder.exists():
                raise


def has(name: str, floor: str) -> bool:
    def numbers(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)]

    try:
        return numbers(metadata.version(name)) >= numbers(floor)
    except metadata.PackageNotFoundError:
        return False


def main() -> None:
    with zipfile.ZipFile(sys.argv[0]) as pack:
        about = json.loads(pack.read("pack.json"))
        here = {"python": "{}.{}".format(*sys.version_info), "machine": platform.machine()}
        wrong = [f"--{name} {value}" for name, value in here.items() if about[name] != value]
        if wrong:
            sys.exit(f"girm: this pack is for another machine. Pack again with {' '.join(wrong)}")
        cache = Path(os.environ.get("GIRM_CACHE") or "~/.cache/girm").expanduser().absolute()
        folder = cache / "packs" / about["id"]
        if not folder.exists():
            unpack(pack, folder)
    sys.path.insert(0, str(folder / "site"))
    lacking = [f"{name}>={floor}" for name, floor in about["expected"].items() if not has(name, floor)]
    if lacking:
        sys.exit(f"girm: {sys.executable} lacks {', '.join(lacking)}. `girm pack --with` adds a wheel")
    # Two folders, because in a checkout of girm the other copy of its source moves to the end of the path.
    paths = [str(folder / "site"), str(folder / "source"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    for name, variable in VARIABLES.items():
        if (folder / name).exists():
            os.environ[variable] = str(folder / name)
    arguments = sys.argv[1:] if sys.argv[1:2] == ["-m"] else ["-m", "girm", *sys.argv[1:]]
    os.execv(sys.executable, [sys.executable, *arguments])


if __name__ == "__main__":
    main()
