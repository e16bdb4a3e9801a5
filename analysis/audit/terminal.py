"""An audit as lines of text."""

import math
from collections.abc import Iterable, Iterator

from analysis.audit.chain import Chain
from analysis.audit.checks import Audit
from analysis.audit.outcome import LIMITS
from analysis.audit.steps import STAND_IN
from analysis.evidence.models import Entry, Result, Results
from analysis.evidence.supplements import every_supplement
from analysis.wording import aligned, counted, decimal, listed, symbol
from study.selection import STRATEGIES

FAULTS_SHOWN = 8  # for each check


def printable(line: str) -> str:
    """Text from someone else's files must not move the cursor, or start a line of its own."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def lines(found: Audit, traced: list[Chain], *, every_arm: bool, brief: bool = False) -> Iterator[str]:
    """The checks come last, where a terminal leaves them in view."""
    for chain in traced:
        assert found.results
        yield f"{symbol(chain.entry.hypothesis)} in {chain.entry.place}"
        yield from _indented(_result(chain))
        if not brief:
            yield from _indented(_test(chain, found.results))
            yield from _indented(_replicates(chain, every_arm))
        yield ""
    yield from _checks(found)


def _result(chain: Chain) -> Iterator[str]:
    entry = chain.entry
    verdict: str = entry.verdict or "provisional"
    if entry.tested:
        verdict += f", with the scope `{entry.scope}`"
        if not entry.confirmatory:
            verdict += " (exploratory)"
    if entry.inconclusive_because:
        verdict += f", because {entry.inconclusive_because}"
    yield "; ".join([f"Verdict: {verdict}", *_labels(entry)])
    if math.isnan(entry.estimate):
        yield "Effect: There is too little for an estimate."
    else:
        yield f"Effect: {chain.trace.estimate} is {_estimate(entry)}."
    for name in entry.beside:
        result = entry.sensitivity[name]
        verdict = result.verdict or "provisional"
        yield f"The exploratory analysis `{name}` gives {_estimate(result)}: {verdict}."


def _labels(entry: Entry) -> Iterator[str]:
    words = {label: shown for each in every_supplement() for label, shown in each.labels.items()}
    for label in entry.labels:
        shown = words.get(label, label)
        arms = entry.labelled_arms.get(label)
        yield f"{shown} ({listed(arms, 4)})" if arms else shown


def _estimate(result: Result) -> str:
    text = f"{decimal(result.estimate, '+')}"
    if result.stand_in:
        text += STAND_IN
    if result.tested and result.interval and result.alpha:
        lower, upper = result.interval
        text += f" ({100 * (1 - result.alpha):.6g}% interval {decimal(lower, '+')} to {decimal(upper, '+')})"
    return text


def _test(chain: Chain, results: Results) -> Iterator[str]:
    entry = chain.entry
    if entry.standing != "tested":
        yield f"Test: none, because {entry.descriptive_because or 'the study is unfinished'}"
        return
    yield from chain.trace.workings
    level = f"Two-sided p = {entry.p_two_sided:.4g}, against a level of {entry.alpha:.4g}"
    if entry.confirmatory:
        level += f", as one of {counted(results.family_size, 'confirmatory test')}"
    if entry.looks:
        level += f", at the look after {entry.replicates} replicates"
    yield level


def _replicates(chain: Chain, every_arm: bool) -> Iterator[str]:
    """Without `every_arm`, it lists the runs of the baseline and the leading arm only."""
    entry = chain.entry
    trace = chain.trace
    if not trace.rows:
        return
    cells = f"{_outcome(entry)} {trace.cells}".strip()
    oracle = " (oracle)" if STRATEGIES[entry.strategy].sees_unseen else ""
    unit = "In the script's unit" if entry.target.of_script else "In points"
    yield f"{unit}, {cells}, selected by {entry.strategy}{oracle}:"
    rows = [[str(row.replicate), *(step.cell() for step in row.arms)] for row in trace.rows]
    yield from _indented(aligned([["replicate", *entry.arms], *rows, *trace.closing]))
    if not every_arm:
        yield f"Name {entry.hypothesis} to list the selected runs of every arm."
    for row in trace.rows:
        steps = [step for step in row.steps if every_arm or chain.decides(step)]
        if steps:
            yield f"Replicate {row.replicate}"
        for step in steps:
            yield from _indented(step.lines())


def _outcome(entry: Entry) -> str:
    text = f"{entry.aggregate.replace('worst', 'worst-case')} test {entry.outcome}"
    if entry.target.of_script:
        return "the outcome" if entry.points > 0 else "the outcome (negated, since lower is better)"
    if entry.points != 1:
        text = f"{entry.points:g} × {text}"
    if entry.over == "groups":
        text += " over groups"
    elif entry.over != "all":
        text += f" over {entry.over} environments"
    return text


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _checks(found: Audit) -> Iterator[str]:
    yield "What the hashes cannot prove"
    yield from (f"  - {limit}" for limit in LIMITS)
    yield ""
    if found.contents:
        yield f"Registration         {found.registration}"
        yield f"First protocol hash  {found.contents.locks[0].protocol_hash}"
    yield f"Store fingerprint    {found.fingerprint}"
    yield ""
    for check in found.checks.values():
        said = check.faults[:FAULTS_SHOWN] or [check.claim]
        if len(check.faults) > FAULTS_SHOWN:
            said.append(f"and {len(check.faults) - FAULTS_SHOWN:,} more, which --json lists")
        state = "FAULT" if check.faults else check.state
        yield from (f"{state:<12} {check.name}{': ' if text else ''}{text}" for text in said)
        yield from (f"{'':<14} {note}" for note in check.notes)
