"""What every section needs: the results, each arm's look, and the anchors that link the page."""

from dataclasses import dataclass
from functools import cached_property

from analysis.evidence.plain import Json
from analysis.evidence.search import Cloud
from analysis.report.charts import Look, looks
from analysis.report.wording import arm_name
from study.streams import digest

UNFOLDED_UP_TO = 3  # experiments


def anchor(kind: str, *names: object) -> str:
    """Names are hashed, so an anchor is safe in any format and survives a change in their order."""
    return f"{kind}-{digest(names)[:10]}"


def entry_anchor(kind: str, entry: Json) -> str:
    return anchor(kind, entry["hypothesis"], entry["experiment"])


@dataclass(frozen=True)
class Context:
    results: Json
    clouds: dict[str, Cloud]  # by experiment

    @cached_property
    def looks(self) -> dict[str, Look]:
        return looks(self.results["experiments"])

    @cached_property
    def experiments(self) -> dict[str, Json]:
        return {experiment["name"]: experiment for experiment in self.results["experiments"]}

    @property
    def analysis(self) -> Json:
        return self.results["analysis"]

    def arm(self, entry: Json, name: str) -> Json:
        return next(arm for arm in self.experiments[entry["experiment"]]["arms"] if arm["name"] == name)

    def arm_name(self, entry: Json, name: str) -> str:
        return arm_name(self.arm(entry, name))

    def folded(self, experiment: str) -> bool:
        """A small study shows its confirmatory experiments at once; a large one lists them."""
        main = [name for name, one in self.experiments.items() if one["role"] == "confirmatory"]
        return len(main) > UNFOLDED_UP_TO or experiment not in main
