"""What every section needs: the evidence, each arm's look, and the anchors that link the page."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from analysis.evidence.models import ArmSummary, Entry, ExperimentSummary, Results
from analysis.evidence.results import Evidence
from analysis.hooks import Extension, extensions
from analysis.report.charts import FAINT, Chart, LinePlot, Look, Numbers, Series, looks
from analysis.report.document import Block, Figure, Section
from analysis.report.wording import STAND_IN, listed, outcome_name, strategy_name
from study.protocol.schema import ERM
from study.protocol.streams import digest
from study.selection import rules

NAMED_LINES = 7  # in a panel; more cannot be followed


def anchor(kind: str, *names: object) -> str:
    """Names are hashed, so an anchor is safe in any format and survives a change in their order."""
    return f"{kind}-{digest(names)[:10]}"


def entry_anchor(kind: str, entry: Entry) -> str:
    return anchor(kind, entry.hypothesis, entry.experiment, entry.after_amendment)


@dataclass(frozen=True)
class Context:
    evidence: Evidence

    @property
    def results(self) -> Results:
        return self.evidence.results

    @cached_property
    def looks(self) -> dict[str, Look]:
        return looks([*self.results.arms, *(a for e in self.results.earlier_experiments for a in e.arms)])

    @cached_property
    def extensions(self) -> list[Extension]:
        return [each for each in extensions() if each.concerns(self.results)]

    @cached_property
    def _hidden(self) -> set[str]:
        return {name for each in extensions() if not each.concerns(self.results) for name in each.strategies}

    def strategies(self, names: Iterable[str]) -> list[str]:
        """Without those of an extension that does not concern the study."""
        return [name for name in dict.fromkeys(names) if name not in self._hidden]

    def strategy_notes(
        self, summary: ExperimentSummary, arms: Iterable[str], strategies: Iterable[str]
    ) -> str:
        """Where a strategy judges an arm by a stand-in."""
        experiment = self.evidence.contents.locks[summary.lock].protocol.experiment(summary.name)
        arm, arms = experiment.arm, [name for name in arms if not experiment.is_constant(name)]
        chosen = [rules.strategy(name, self.results.analysis) for name in strategies]
        alike: dict[str, dict[str, None]] = {}  # a note without its arm's name -> the arms
        for name, rule in product(arms, chosen):
            if rule.applies(arm(name)) and (note := rule.note(arm(name))):
                alike.setdefault(note.replace(f"'{name}'", "\0", 1), {})[name] = None
        return "".join(
            " " + note.replace("\0", listed([*names], len(names))) for note, names in alike.items()
        )

    def arm_name(self, entry: Entry, name: str) -> str:
        return name + STAND_IN * bool(self.results.diverged(entry, name))

    @cached_property
    def views(self) -> list["View"]:
        return [View(self, one) for one in self.results.experiments if one.replicates]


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

    @property
    def entries(self) -> list[Entry]:
        """Its tests, as the protocol in force has them."""
        latest = (entry.amended or entry for entry in self.context.results.hypotheses)
        return [entry for entry in latest if self.name in entry.experiments]

    @cached_property
    def _ranks(self) -> dict[str, int]:
        """ERM and the oracles, then the arms on which verdicts rest, and then the others from the best."""
        decisive = {name for entry in self.entries for name in (*entry.baselines, entry.best_arm)}

        def rank(arm: ArmSummary) -> tuple[bool, bool, float]:
            score = arm.outcome[self.experiment.described_strategy].mean
            return arm.name == ERM or arm.role == "oracle", arm.name in decisive, score

        return {arm.name: place for place, arm in enumerate(sorted(self.arms, key=rank, reverse=True))}

    def _uncrowded(self, panel: Chart) -> Chart:
        if not isinstance(panel, LinePlot) or len(panel.series) <= NAMED_LINES + 1:
            return panel
        named = sorted((one.label for one in panel.series), key=lambda name: self._ranks.get(name, 0))
        faint = named[NAMED_LINES:]
        return replace(
            panel, series=[replace(s, look=FAINT) if s.label in faint else s for s in panel.series]
        )

    def series(self, line: Callable[[ArmSummary], tuple[Numbers, Numbers] | None]) -> list[Series]:
        """A series for each arm that has anything to show."""
        return [
            Series(arm.name, *points, self.context.looks[arm.name])
            for arm in self.arms
            if (points := line(arm)) and any(y is not None and math.isfinite(y) for y in points[1])
        ]

    def figure(self, name: str, caption: str, panels: list[Chart]) -> list[Block]:
        filled = [
            replace(self._uncrowded(panel), title=f"{self.name}: {panel.title}")
            for panel in panels
            if not isinstance(panel, LinePlot) or panel.series
        ]
        caption = f"{self.name}. {caption}"
        return [Figure(f"{self.name} {name}", caption, filled)] if filled else []

    def part(self, title: str, blocks: list[Block]) -> list[Block]:
        return [Section(title, anchor("part", self.name, title), blocks, folded=True)] if blocks else []
