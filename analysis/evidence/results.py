"""The whole of results.json, put together one experiment at a time."""

from dataclasses import dataclass, replace

from analysis.evidence.choices import Choices
from analysis.evidence.descriptives import describe_arm
from analysis.evidence.grid import Grid, load
from analysis.evidence.hypotheses import confirm, examine_hypothesis, selection_key, tally
from analysis.evidence.notes import read_notes
from analysis.evidence.plain import Json, plain
from analysis.evidence.provenance import provenance
from analysis.evidence.search import Cloud, cloud, hyperparameter_effects, rank_correlation
from analysis.evidence.workers import spread_over_workers
from study.protocol.schema import ERM, Hypothesis
from study.store.contents import Contents

RESULTS_VERSION = 1
REPLICATES_FOR_WORKERS = 100


@dataclass(frozen=True)
class Findings:
    """What one experiment shows by itself, before the correction over the family."""

    experiment: Json
    hypotheses: list[Json]
    cloud: Cloud


def gather(contents: Contents) -> Json:
    """The content of results.json. It depends on the store's files alone; docs/report.md lists its keys."""
    return combine(contents, examine_all(contents))


def examine_all(contents: Contents) -> list[Findings]:
    protocol = contents.protocol
    calls = ((load(contents, one), protocol.hypotheses, contents.finished) for one in protocol.experiments)
    return spread_over_workers(examine, calls, len(contents.replicates) >= REPLICATES_FOR_WORKERS)


def examine(grid: Grid, hypotheses: list[Hypothesis], finished: bool) -> Findings:
    experiment, choices, points = grid.experiment, Choices(grid), cloud(grid)
    applicable = [hypothesis for hypothesis in hypotheses if experiment.contenders(hypothesis)]
    shown = hypotheses[0].strategy if hypotheses else "S2"
    arms = [
        {
            **arm.model_dump(include={"name", "method", "mechanism", "role"}),
            "runs": grid.states[arm.name] | {"collapsed": int(grid.collapsed(grid.rows[arm.name]).sum())},
            "all_diverged": choices.all_diverged(arm.name),
            "penalty_accuracy_spearman": rank_correlation(*points[arm.name]),
            **(describe_arm(choices, arm, shown) if grid.replicates else {}),
        }
        for arm in experiment.arms
    ]
    by_outcome = {"accuracy": choices, "risk": Choices(replace(grid, measure="risk"))}
    tested: dict[tuple[str, str], set[str | None]] = {}
    for hypothesis in applicable:
        tested.setdefault((hypothesis.strategy, hypothesis.outcome), set()).update(
            experiment.contenders(hypothesis), [hypothesis.baseline]
        )
    description = {
        **experiment.model_dump(mode="json", include={"name", "role", "trials", "data", "network"}),
        "training_environments": experiment.training_environments,
        "unseen_environments": experiment.unseen_environments,
        "planned_replicates": experiment.replicates,
        "replicates": grid.replicates,
        "dropped_replicates": grid.dropped,
        "seconds": grid.seconds,
        "fallbacks": grid.fallbacks(),
        "constant": grid.constant(ERM).mean() if grid.replicates else None,
        "described_strategy": shown,
        "arms": arms,
        "hyperparameters": hyperparameter_effects(grid) if grid.replicates else {},
        "selections": {
            selection_key({"strategy": strategy, "outcome": outcome}): {
                arm.name: by_outcome[outcome].explain(arm.name, strategy)
                for arm in experiment.arms
                if arm.name in names
            }
            for (strategy, outcome), names in tested.items()
        },
    }
    entries = [examine_hypothesis(by_outcome[one.outcome], one, finished=finished) for one in applicable]
    return Findings(plain(description), plain(entries), points)


def combine(contents: Contents, findings: list[Findings]) -> Json:
    protocol = contents.protocol
    entries = [
        entry
        for hypothesis in protocol.hypotheses
        for found in findings
        for entry in found.hypotheses
        if entry["hypothesis"] == hypothesis.name
    ]
    confirm(entries, contents.locks)
    return {
        "results_version": RESULTS_VERSION,
        **protocol.model_dump(mode="json", exclude={"hypotheses", "experiments"}),
        "protocol_hash": contents.locks[-1].protocol_hash,
        "notes": [note.model_dump() for note in read_notes(contents)],
        "provisional": not contents.finished,
        "family_size": len(protocol.family()),
        "questions": [tally(hypothesis, entries) for hypothesis in protocol.hypotheses],
        "hypotheses": entries,
        "experiments": [found.experiment for found in findings],
        "provenance": provenance(contents),
    }
