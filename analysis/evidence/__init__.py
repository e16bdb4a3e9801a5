"""From a store's records to the content of results.json: selections, tests, controls and descriptives."""

from analysis.evidence.results import gather

__all__ = ["gather"]
