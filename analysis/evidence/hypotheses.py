"""One entry for each hypothesis and experiment, and Holm's correction over the confirmatory ones."""

from analysis.evidence.choices import Choices
from analysis.evidence.gains import examine_gain
from analysis.evidence.plain import Json, plain
from analysis.evidence.status import Status, inference
from analysis.inference.verdicts import confirm_family
from analysis.invariance.concordance import Adapted, examine_concordance
from study.protocol.schema import Hypothesis
from study.store.lock import Lock


def about_risk(entry: Json) -> bool:
    """Of an entry or a question. Accuracy is the outcome unless it says otherwise."""
    return entry.get("outcome") == "risk"


def selection_key(entry: Json) -> str:
    """Under which an experiment's `selections` has the runs of an entry or a question."""
    return entry["strategy"] + " by risk" * about_risk(entry)


def examine_hypothesis(choices: Choices, hypothesis: Hypothesis, *, finished: bool) -> Json:
    """`statistics` is None, and the analyses are absent, when there is nothing to compare."""
    grid, analysis = choices.grid, choices.grid.analysis
    arms, paired = grid.experiment.contenders(hypothesis), hypothesis.test == "paired"
    count = len(grid.replicates) if paired else int(Adapted(grid, "sda", arms).usable.sum())
    shortfall = None
    if count < analysis.min_replicates:
        shortfall = f"a verdict needs {analysis.min_replicates} replicates, and this has {count}"
    elif not paired and len(arms) < analysis.min_mechanisms:
        shortfall = f"a verdict needs {analysis.min_mechanisms} mechanisms, and this has {len(arms)}"
    standing: Status = "provisional" if not finished else "descriptive" if shortfall else "tested"
    entry = {
        "hypothesis": hypothesis.name,
        "experiment": grid.experiment.name,
        **inference(None, standing, hypothesis.strategy),
        "estimate": None,
        "standing": standing,
        "descriptive_because": shortfall if finished else None,
        "test": hypothesis.test,
        "strategy": hypothesis.strategy,
        "baseline": hypothesis.baseline,
        "arms": arms,
        "replicates": count,
        "labelled_arms": {},
        "statistics": None,
        **({"outcome": "risk"} if hypothesis.outcome == "risk" else {}),
    }
    if count and (paired or len(arms) > 1):
        entry |= (examine_gain if paired else examine_concordance)(choices, hypothesis, arms, standing)
    return entry


def confirm(entries: list[Json], locks: list[Lock]) -> list[Json]:
    """The entries with `confirmatory`, `p_holm`, `confirmed` and `forfeited`.

    A member of the family without a verdict, or that is not testable, enters the correction as p = 1.
    """
    protocol = locks[-1].protocol
    by_name = {(entry["hypothesis"], entry["experiment"]): entry for entry in entries}
    family = [by_name[hypothesis.name, experiment.name] for hypothesis, experiment in protocol.family()]
    late = {
        name
        for lock in locks
        if lock.amendment and lock.amendment.after_verdict
        for name in lock.amendment.touches
    }
    for entry in entries:
        entry.update(confirmatory=False, p_holm=None, confirmed=False, forfeited=False)
    p_values = [None if entry["verdict"] == "not testable" else entry["p_two_sided"] for entry in family]
    adjusted = confirm_family(p_values, alpha=protocol.analysis.alpha)
    for entry, p, survives in zip(family, adjusted.p_holm, adjusted.confirmed, strict=True):
        forfeited = entry["experiment"] in late
        entry.update(
            confirmatory=True,
            p_holm=plain(p) if entry["standing"] == "tested" else None,
            confirmed=survives and not forfeited and not entry.get("baseline_diverged"),
            forfeited=forfeited,
        )
    return entries


def tally(hypothesis: Hypothesis, entries: list[Json]) -> Json:
    """A hypothesis over the study: counts of experiments, as points are never pooled across data sets."""
    family = [e for e in entries if e["hypothesis"] == hypothesis.name and e["confirmatory"]]
    unsaid = {"outcome"} if hypothesis.outcome == "accuracy" else set()
    return hypothesis.model_dump(mode="json", exclude=unsaid) | {
        "experiments": len(family),
        "confirmed_supported": sum(e["confirmed"] and e["verdict"] == "supported" for e in family),
        "confirmed_contradicted": sum(e["confirmed"] and e["verdict"] == "contradicted" for e in family),
        "equivalent_everywhere": bool(family) and all(e["verdict"] == "equivalent" for e in family),
    }
