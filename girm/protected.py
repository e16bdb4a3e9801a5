"""The files that a study reads, which no output may replace."""

import os
from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML, ScalarToken, YAMLError

from study.errors import InputError
from study.files import outputs
from study.store.folder import Store


def protect_inputs(protocol: Path, data: Path, store: Store | None = None) -> None:
    """The protocol and every file that it names. With a store, also what its loaded plugins read."""
    from study.protocol.parse import parse

    names, places = {protocol.name}, {protocol.parent, data, Path()}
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
