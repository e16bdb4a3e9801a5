"""The reference's pages on what a protocol may say. They are committed, since no `--help` has them."""

from scripts.manual import components, protocol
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
    }
    # The notice follows the title, which MkDocs reads from the first line.
    return {
        name: "\n\n".join([next(page), NOTICE, *filter(None, page)]) + "\n" for name, page in blocks.items()
    }
