"""The names of a report's files, and the links between its pages."""

import re
from urllib.parse import quote, urlencode

from analysis.evidence.models import Entry, Results
from study.protocol.schema import Selection


def slug(name: str) -> str:
    """A user's name shapes a file's name only through its letters and digits."""
    return "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:60]


class Links:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.hypotheses = _pages("hypothesis", [question.name for question in results.questions])
        self.experiments = _pages("experiment", [experiment.name for experiment in results.experiments])

    def anchor(self, entry: Entry) -> str:
        place = next(place for place, other in enumerate(self.results.every_entry, 1) if other is entry)
        return f"test-{place}"

    def test(self, entry: Entry) -> str:
        return f"{self.hypotheses[entry.hypothesis]}#{self.anchor(entry)}"

    def runs(self, experiments: list[str], **filters: object) -> str:
        """The table of runs, filtered by the columns that assets/runs-table.js knows."""
        chosen = {name: value for name, value in filters.items() if value is not None}
        return "runs.html#" + urlencode({"experiment": experiments, **chosen}, doseq=True, quote_via=quote)

    def selected(self, experiments: list[str], strategy: str, metric: str, **filters: object) -> str:
        filters.setdefault("selection", Selection(strategy=strategy, metric=metric).label)
        return self.runs(experiments, **filters)

    def tested(self, entry: Entry, strategy: str | None = None, **filters: object) -> str:
        """The runs that a test compares, as the protocol had them which that test reads."""
        filters.setdefault("arm", [*entry.baselines, *entry.arms])
        if entry.lock < len(self.results.provenance.amendments):
            filters["protocol"] = entry.lock
        return self.selected([entry.experiment], strategy or entry.strategy, entry.outcome, **filters)


def _pages(kind: str, names: list[str]) -> dict[str, str]:
    return {name: f"{kind}-{place}-{slug(name)}.html" for place, name in enumerate(names, 1)}
