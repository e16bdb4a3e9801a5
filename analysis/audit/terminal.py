"""An audit as lines of text."""

from collections.abc import Iterable, Iterator

from analysis.audit.chain import Chain
from analysis.audit.checks import Audit
from analysis.audit.outcome import LIMITS
from analysis.evidence.models import Results
from analysis.hooks import kind_of
from analysis.inference.summaries import aligned
from analysis.report.document import words
from analysis.report.verdicts import companions, effect, verdict
from analysis.report.wording import counted, display, outcome_name, strategy_name

FAULTS_SHOWN = 8  # for each check


def printable(line: str) -> str:
    """Text from someone else's files must not move the cursor, or start a line of its own."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def lines(found: Audit, traced: list[Chain], *, every_arm: bool, brief: bool = False) -> Iterator[str]:
    """The checks come last, where a terminal leaves them in view."""
    for chain in traced:
        assert found.results
        yield f"{display(chain.entry.hypothesis)} in {chain.entry.place}"
        yield from _indented(_chain(chain, found.results, every_arm, brief))
        yield ""
    yield from _checks(found)


def _chain(chain: Chain, results: Results, every_arm: bool, brief: bool) -> Iterator[str]:
    """Without `every_arm`, it lists the runs of the baseline and the leading arm only."""
    entry = chain.entry
    test, measure, closing = kind_of(entry).derivation(entry)
    yield f"Verdict: {words(verdict(entry))}"
    yield f"Effect: {effect(entry)}{words(companions(entry))}"
    if brief:
        return
    if entry.standing == "tested":
        level = f"Two-sided p = {entry.p_two_sided:.4g}, against a level of {entry.alpha:.4g}"
        if entry.confirmatory:
            level += f", as one of {counted(results.family_size, 'confirmatory test')}"
        if entry.looks:
            level += f", at the look after {entry.replicates} replicates"
        yield from (*test, level)
    else:
        yield f"Test: none, because {entry.descriptive_because or 'the study is unfinished'}"
    if not chain.rows:
        return
    outcome = outcome_name(entry.target, entry.points)
    yield f"In points, {outcome} {measure}, selected by {strategy_name(entry.strategy)}:"
    rows = [[str(row.replicate), *(step.cell() for step in row.arms)] for row in chain.rows]
    yield from _indented(aligned([["replicate", *entry.arms], *rows, *closing]))
    if not every_arm:
        yield f"Name {entry.hypothesis} to list the selected runs of every arm."
    for row in chain.rows:
        if listed := [step for step in row.steps if every_arm or chain.decides(step)]:
            yield f"Replicate {row.replicate}"
            yield from _indented(line for step in listed for line in step.lines())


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
