"""The files that a study reads, which no output may replace.

The commands import this as they start, so it loads the rest on first use.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from girm import folders
from study.errors import InputError

if TYPE_CHECKING:
    from study.store.folder import Store


def protect_inputs(protocol: Path, data: Path, store: "Store | None" = None) -> None:
    """Protect the protocol and every file that it names, and with a store the files that its plugins read."""
    from ruamel.yaml import YAML, ScalarToken, YAMLError

    from study.files import outputs
    from study.protocol.parse import parse

    names = {protocol.name}
    places = {protocol.parent, data, Path()}
    with suppress(InputError, YAMLError):  # whoever needs the protocol reports that
        parse(protocol)
        tokens = YAML(typ="safe", pure=True).scan(protocol.read_bytes())
        names.update(token.value for token in tokens if isinstance(token, ScalarToken))
    if store:
        from study import plugins

        names.update(store.lock().plugin_files())
        places.update(Path(file).parent for file in plugins.loaded_files())
    # Unlike pathlib, os.path raises nothing for a text that can be no path.
    paths = {place / os.path.expanduser(name) for place in places for name in names}  # noqa: PTH111
    outputs.protect(filter(os.path.isfile, paths))


def check_target(option: str, target: Path, store: Path, data: Path | None, *, folder: bool = False) -> None:
    """Refuse, before any work, a place for output that is in the store or would lose a file."""
    from study.files import outputs

    if target.resolve().is_relative_to(store.resolve()):
        raise InputError(f"{option}: {target} is inside the store, which only takes records. Name another.")
    if not folder:
        protect_inputs(Path("protocol.yaml"), folders.data_folder(data))  # it may not be registered yet
        outputs.check_file(target, option)
    elif target.exists() and not target.is_dir():
        raise InputError(f"{option}: {target} exists and is not a folder")
