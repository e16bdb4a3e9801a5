"""An audit as lines of text."""

from collections.abc import Iterable, Iterator

from analysis.audit.checks import Audit
from analysis.audit.outcome import LIMITS
from analysis.evidence.hypotheses import about_risk
from analysis.evidence.plain import Json
from analysis.inference.summaries import aligned
from analysis.report.document import words
from analysis.report.wording import (
    NONE,
    STAND_IN,
    across_mechanisms,
    counted,
    effect,
    shown,
    strategy_name,
    verdict,
)

FAULTS_SHOWN = 8  # for each check


def printable(line: str) -> str:
    """Text from someone else's files must not move the cursor, or start a line of its own."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def lines(found: Audit, traced: list[Json], *, every_arm: bool) -> Iterator[str]:
    """The checks come last, where a terminal leaves them in view."""
    for entry in traced:
        assert found.results
        yield from _chain(entry, found.results, every_arm)
        yield ""
    yield from _checks(found)


def _chain(entry: Json, results: Json, every_arm: bool) -> Iterator[str]:
    """Without `every_arm`, a paired test lists the runs of its baseline and its leading arm only."""
    yield f"{entry['symbol']} in {entry['experiment']}"
    yield f"  Verdict: {words(verdict(entry))}"
    yield f"  Effect: {effect(entry, results)}"
    if across := across_mechanisms(entry):
        yield f" {words(across)}"
    yield from _indented(_test(entry, results), 1)
    if not entry["chain"]:
        return
    paired = entry["test"] == "paired"
    measure = f"minus {entry['baseline']}'s" if paired else "/ SDA's gain"
    outcome = "−100 × worst-case test risk" if about_risk(entry) else "Worst-case test accuracy"
    yield f"  {outcome} {measure}, in points, selected by {strategy_name(entry['strategy'])}:"
    rows = [[str(one["replicate"]), *map(_cell, one["arms"])] for one in entry["chain"]]
    yield from _indented(aligned([["replicate", *entry["arms"]], *rows, *_tested_rows(entry)]), 2)
    seen = "every environment's" if entry["strategy"] == "S1" else "the training environments'"
    yield f"  Selection reads {seen} validation parts. Remaining ties go to the lowest trial."
    if not every_arm:
        yield f"  Name {entry['hypothesis']} to list the selected runs of every arm."
    for replicate in entry["chain"]:
        runs = filter(None, [replicate["baseline"], *replicate["arms"]])
        listed = [run for run in runs if every_arm or run["arm"] in (entry["baseline"], entry.get("winner"))]
        if listed:
            yield f"  Replicate {replicate['replicate']}"
            yield from _indented((line for run in listed for line in _run(run)), 2)


def _indented(lines: Iterable[str], depth: int) -> Iterator[str]:
    return ("  " * depth + line for line in lines)


def _test(entry: Json, results: Json) -> Iterator[str]:
    if entry["standing"] != "tested":
        yield f"Test: none, because {entry['descriptive_because'] or 'the study is unfinished'}"
        return
    found, count = entry["statistics"], counted(entry["replicates"], "replicate")
    if entry["test"] == "paired":
        yield (
            f"Test: {'exact' if found['exact'] else 'sampled'} paired sign flips over {count}. p for a gain "
            f"= {len(entry['arms'])} × the least p⁺, at most 1 = {found['p_support']:.4g}; "
            f"for a loss, {found['p_contradict']:.4g}"
        )
    else:
        yield f"Test: cross-replicate Kendall τ over {count}, jackknife standard error {found['se']:.4g}"
        if found["not_testable_because"]:
            yield f"Not testable: {found['not_testable_because']}"
    family = f"; {shown(entry['p_holm'], '.4g')} after Holm's correction over {results['family_size']} tests"
    yield f"Two-sided p = {entry['p_two_sided']:.4g}{family if entry['confirmatory'] else ''}"


def _cell(run: Json) -> str:
    mark = "" if run["run_id"] else STAND_IN
    if "sda" in run:
        return f"{run['outcome']:.2f}{mark} / {run['sda']['gain']:+.2f}"
    return f"{run['difference']:+.2f}{mark}"


def _tested_rows(entry: Json) -> Iterator[list[str]]:
    for title, key, form in (("mean", "mean_difference", "+.2f"), ("p⁺", "p_greater", ".3g")):
        if key in entry["statistics"]:
            yield [title, *(format(value, form) for value in entry["statistics"][key])]


def _run(run: Json) -> Iterator[str]:
    place = f"trial {run['trial']}, run {run['run_id']} in shards/{run['shard']}" if run["run_id"] else NONE
    yield f"{run['arm']}: {run['outcome']:.2f}{'' if run['run_id'] else STAND_IN}, {place}"
    yield f"  {run['why']}"
    if sda := run.get("sda"):
        yield f"  SDA {sda['gain']:+.2f} from ERM run {sda['subject']}: {sda['id']} in shards/{sda['shard']}"


def _checks(found: Audit) -> Iterator[str]:
    yield "What the hashes cannot prove"
    yield from (f"  - {limit}" for limit in LIMITS)
    yield ""
    if found.contents:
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
