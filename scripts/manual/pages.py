"""Every page of the reference."""

from scripts.manual import api, commands, components, protocol
from scripts.manual.docstrings import ROOT

FOLDER = ROOT / "docs" / "reference"
NOTICE = "<!-- Generated from the code by `make docs`. Edit the docstrings, not this file. -->"


def pages() -> dict[str, str]:
    blocks = {
        "protocol.md": protocol.fields(),
        "limits.md": protocol.limits(),
        "data.md": components.data_sets(),
        "networks.md": components.networks(),
        "methods.md": components.methods(),
        "command.md": commands.page(),
        "python.md": api.python(),
        "extend.md": api.extend(),
    }
    # The notice follows the title, which MkDocs reads from the first line.
    return {
        name: "\n\n".join([next(page), NOTICE, *filter(None, page)]) + "\n" for name, page in blocks.items()
    }
