"""What every section needs: the evidence, each arm's look, and the anchors that link the page."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from analysis.evidence.models import ArmSummary, Entry, ExperimentSummary, Results
from analysis.evidence.results import Evidence
from analysis.hooks import Extension, extensions
from analysis.report.charts import Chart, LinePlot, Look, Numbers, Series, looks
from analysis.report.document import Block, Bullets, Figure, Section, Span
from analysis.report.wording import STAND_IN, outcome_name, strategy_name
from study.selection import rules
from study.streams import digest

UNFOLDED_UP_TO = 3  # experiments


def anchor(kind: str, *names: object) -> str:
    """Names are hashed, so an anchor is safe in any format and survives a change in their order."""
    return f"{kind}-{digest(names)[:10]}"


def entry_anchor(kind: str, entry: Entry) -> str:
    return anchor(kind, entry.hypothesis, entry.experiment)


def definitions(terms: dict[str, str]) -> Bullets:
    return Bullets([[Span(term, "strong"), f": {text}"] for term, text in terms.items()])


@dataclass(frozen=True)
class Context:
    evidence: Evidence

    @property
    def results(self) -> Results:
        return self.evidence.results

    @cached_property
    def looks(self) -> dict[str, Look]:
        return looks(self.results.arms)

    @cached_property
    def extensions(self) -> list[Extension]:
        return [each for each in extensions() if each.concerns(self.results)]

    @cached_property
    def _hidden(self) -> set[str]:
        return {name for each in extensions() if not each.concerns(self.results) for name in each.strategies}

    def strategies(self, names: Iterable[str]) -> list[str]:
        """Without those of an extension that does not concern the study."""
        return [name for name in dict.fromkeys(names) if name not in self._hidden]

    def strategy_notes(self, experiment: str, arms: Iterable[str], strategies: Iterable[str]) -> str:
        """Where a strategy judges an arm by a stand-in."""
        arm = self.evidence.protocol.experiment(experiment).arm
        arms = [name for name in arms if not self.evidence.protocol.experiment(experiment).is_constant(name)]
        chosen = [rules.strategy(name, self.results.analysis) for name in strategies]
        notes = (rule.note(arm(name)) for name in arms for rule in chosen if rule.applies(arm(name)))
        return "".join(f" {note}" for note in dict.fromkeys(notes) if note)

    def arm_name(self, entry: Entry, name: str) -> str:
        return name + STAND_IN * bool(self.results.diverged(entry, name))

    def folded(self, experiment: str) -> bool:
        """A small study shows its confirmatory experiments at once; a large one lists them."""
        main = [one.name for one in self.results.experiments if one.role == "confirmatory"]
        return len(main) > UNFOLDED_UP_TO or experiment not in main


@dataclass(frozen=True)
class View:
    """One experiment that has complete replicates."""

    context: Context
    experiment: ExperimentSummary

    @property
    def name(self) -> str:
        return self.experiment.name

    @property
    def arms(self) -> list[ArmSummary]:
        return self.experiment.arms

    @property
    def strategy(self) -> str:
        return strategy_name(self.experiment.described_strategy)

    @property
    def outcome(self) -> str:
        return outcome_name(self.experiment.described_outcome, self.experiment.points)

    @property
    def environments(self) -> list[str]:
        return self.experiment.training_environments + self.experiment.unseen_environments

    def series(self, line: Callable[[ArmSummary], tuple[Numbers, Numbers] | None]) -> list[Series]:
        """A series for each arm that has anything to show."""
        return [
            Series(arm.name, *points, self.context.looks[arm.name])
            for arm in self.arms
            if (points := line(arm)) and any(y is not None and math.isfinite(y) for y in points[1])
        ]

    def figure(self, name: str, caption: str, panels: list[Chart]) -> list[Block]:
        filled = [panel for panel in panels if not isinstance(panel, LinePlot) or panel.series]
        caption = f"{self.name}: {caption[0].lower()}{caption[1:]}"
        return [Figure(f"{self.name} {name}", caption, filled)] if filled else []

    def part(self, title: str, blocks: list[Block]) -> list[Block]:
        return [Section(title, anchor("part", self.name, title), blocks, folded=True)] if blocks else []
