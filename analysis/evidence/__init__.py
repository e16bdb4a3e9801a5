"""From a store's records to the content of results.json: selections, tests, controls and descriptives."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from study.store.contents import Contents


def gather(contents: "Contents") -> dict[str, Any]:
    """The content of results.json. It depends on the store's files alone."""
    from analysis.evidence.results import analyse  # not above, so that the registries load without SciPy

    return analyse(contents).json
