"""What follows from the entries together: each question's answer, and what must stand beside a verdict."""

from statistics import fmean

from analysis.evidence.models import ORACLE, Answer, Entry, Question, Results
from analysis.inference.verdicts import DECIDED
from study.protocol.schema import ERM, Hypothesis


def conclude(results: Results, hypotheses: list[Hypothesis]) -> None:
    """Completes results that have their entries and experiments."""
    for entry in results.every_entry:
        has_caveat = any(label != ORACLE for label in entry.labels)
        entry.qualified = has_caveat or entry.stand_in or bool(results.notes_on(entry))
        erm_outcome = _erm_outcome(entry, results)
        if erm_outcome is not None:
            entry.erm_outcome = erm_outcome
    results.questions = [_question(hypothesis, results) for hypothesis in hypotheses]
    _mark_leading_breakdowns(results)


def answer(verdicts: set[str]) -> Answer:
    """The one answer that agrees with all the verdicts of a question's confirmatory tests."""
    if not verdicts:
        return "exploratory"
    if verdicts == {"provisional"}:
        return "unfinished"
    if verdicts <= {"provisional", "descriptive"}:
        return "no verdict"
    if verdicts == {"supported"}:
        return "yes"
    if "supported" in verdicts:
        return "mixed" if "contradicted" in verdicts else "in part"
    if verdicts == {"equivalent"}:
        return "no effect that matters"
    if verdicts <= {"contradicted", "equivalent"}:  # both rule out a gain that matters
        return "no"
    return "no in part" if "contradicted" in verdicts else "not shown"


def _question(hypothesis: Hypothesis, results: Results) -> Question:
    family = [one for one in results.hypotheses if one.hypothesis == hypothesis.name and one.confirmatory]
    verdicts: dict[str, list[str]] = {}
    for entry in family:
        verdicts.setdefault(entry.verdict or "provisional", []).append(entry.experiment)
    found = answer(set(verdicts))
    own = [entry for entry in results.hypotheses if entry.hypothesis == hypothesis.name]
    if hypothesis.target.of_script and any(entry.scope == "seeds" for entry in own):  # it gave no rows
        hypothesis = hypothesis.model_copy(update={"scope": "seeds"})
    return Question(
        **hypothesis.model_dump(exclude={"outcome"} if hypothesis.outcome == "accuracy" else None),
        experiments=len(family),
        confirmed_supported=len(verdicts.get("supported", [])),
        confirmed_contradicted=len(verdicts.get("contradicted", [])),
        equivalent_everywhere=found == "no effect that matters",
        answer=found,
        verdicts=verdicts,
        qualified=found != "not shown" and any(one.qualified for one in family if one.verdict in DECIDED),
    )


def _erm_outcome(entry: Entry, results: Results) -> float | None:
    """A large gain over another baseline can still end below ERM, so ERM's mean is given if known."""
    if ERM in (*entry.baselines, entry.best_arm):
        return None
    means = []
    for member in results.members(entry):
        if member.described_outcome != entry.target or len(member.replicates) != entry.replicates:
            return None
        own = next((arm.outcome.get(entry.strategy) for arm in member.arms if arm.name == ERM), None)
        if own is None:
            return None
        means.append(own.mean)
    return fmean(means)


def _mark_leading_breakdowns(results: Results) -> None:
    one_data_set = len({table.name for table in results.breakdowns}) == 1
    tested = {
        (entry.experiment, entry.strategy, entry.outcome)
        for entry in results.hypotheses
        if entry.confirmatory and (entry.pooled or entry.over == "groups")
    }
    for table in results.breakdowns:
        table.leading = one_data_set or (table.name, table.strategy, table.metric) in tested
