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


def unpack(pack: zipfile.ZipFile, folder: Path) -> None:
    """The folder appears whole, even if several jobs start at once."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        pack.extractall(partial := Path(temporary, "pack"))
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
        if wrong := [f"--{name} {value}" for name, value in here.items() if about[name] != value]:
            sys.exit(f"girm: this pack is for another machine. Pack again with {' '.join(wrong)}")
        cache = Path(os.environ.get("GIRM_CACHE") or "~/.cache/girm").expanduser().absolute()
        if not (folder := cache / "packs" / about["id"]).exists():
            unpack(pack, folder)
    sys.path.insert(0, str(folder / "site"))
    if lacking := [f"{name}>={floor}" for name, floor in about["expected"].items() if not has(name, floor)]:
        sys.exit(f"girm: {sys.executable} lacks {', '.join(lacking)}. `girm pack --with` adds a wheel")
    # Two folders, because in a checkout of girm the other copy of its source moves to the end of the path.
    paths = [str(folder / "site"), str(folder / "source"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if (folder / "data").exists():
        os.environ["GIRM_DATA"] = str(folder / "data")
    arguments = sys.argv[1:] if sys.argv[1:2] == ["-m"] else ["-m", "girm", *sys.argv[1:]]
    os.execv(sys.executable, [sys.executable, *arguments])


if __name__ == "__main__":
    main()
