"""What was run and what was not; interpretations and amendments; data, software and hardware."""

import json
from collections import Counter
from typing import Any

from analysis.evidence.models import DatedAmendment, Json, Note, Provenance, RunCounts, total
from analysis.report.document import Block, Bullets, Listing, Paragraph, Section, Span, Table, Text
from analysis.report.sections.context import Context, anchor
from analysis.report.wording import NONE, counted, display, listed, number
from study.protocol.schema import Component

COUNTS = ["Finite", "Collapsed", "Diverged", "Failed", "Missing"]  # the fields of `RunCounts`
DISCLOSED = {
    "unofficial": "these files differ from the official ones",
    "left_out": "left out of the data",
    "truncated": "truncated, and kept",
    "missing_classes": "classes that a domain lacks",
}


def completeness(context: Context) -> Section:
    results, runs = context.results, total(context.results.arms)

    def counts(own: RunCounts) -> list[Span]:
        return [number(count, ",") for _, count in own]

    opening = (
        f"Of {counted(runs.done + runs.diverged + runs.failed + runs.pending, 'planned run')}, "
        f"{runs.done:,} ended finite, {runs.diverged:,} diverged, {runs.failed:,} failed with an error "
        f"and {runs.pending:,} are missing. "
        f"{runs.collapsed:,} of the finite runs in complete replicates collapsed: on the training "
        f"environments they are at most {results.analysis.guard_points:g} points above the constant "
        "predictor. A diverged trial spends its budget and is not redrawn. An arm whose trials all "
        "diverged scores the constant predictor, but no higher than its baseline. A replicate with a "
        "failure is dropped from every arm."
    )
    by_experiment: list[list[Text]] = [
        [
            one.name,
            *counts(total(one.arms)),
            number(sum(len(arm.all_diverged) for arm in one.arms), ","),
            *(number(count, "d") for count in (len(one.replicates), one.planned_replicates)),
            number(one.seconds / 60, ",.1f"),
        ]
        for one in results.experiments
    ]
    by_arm: list[list[Text]] = [
        [
            one.name,
            arm.name,
            *counts(arm.runs),
            number(arm.selected_collapsed, "d"),
            listed(arm.all_diverged) or NONE,
        ]
        for one in results.experiments
        for arm in one.arms
    ]
    failures: list[list[Text]] = [
        [one.name, number(lost.replicate, "d"), lost.kind, Span(lost.id, "code"), lost.message]
        for one in results.experiments
        for lost in one.dropped_replicates
    ]
    header = ["Experiment", *COUNTS, "Searches all diverged", "Replicates used", "Planned", "Compute (min)"]
    blocks: list[Block] = [Table("run counts", "Runs and compute by experiment.", header, by_experiment)]
    if failures:
        header = ["Experiment", "Replicate", "Kind", "Record", "Error"]
        blocks.append(
            Table("dropped replicates", "Dropped replicates, and their first failure.", header, failures)
        )
    header = ["Experiment", "Arm", *COUNTS, "Selected and collapsed", "All diverged in replicates"]
    blocks.append(Table("run counts by arm", "Runs by arm.", header, by_arm))
    return Section(
        "Diverged, collapsed and missing runs", "completeness", [Paragraph(opening), *blocks], True
    )


def protocol(context: Context) -> Section:
    results, source = context.results, context.results.provenance
    opening: Text = [
        f"The profile {results.profile}, with seed {results.seed}, was frozen at {source.frozen_at}. Its "
        "protocol, plugins and data were registered with the hash ",
        Span(source.registration, "code"),
        ". The protocol alone first had the hash ",
        Span(source.first_protocol_hash, "code"),
        f". It has {counted(len(source.amendments), 'amendment')}."
        if source.amendments
        else ". It has not been amended.",
    ]
    lists = (
        ("Declared deviations", "deviations", results.deviations),
        ("Noted after the fact, and no part of the protocol", "notes", [*map(_note, results.notes)]),
        ("Interpretations", "interpretations", results.interpretations),
    )
    blocks: list[Block] = [
        Paragraph(opening),
        *(
            Section(title, key, [Bullets(items)], key == "interpretations")
            for title, key, items in lists
            if items
        ),
        *(_amendment(place, amendment) for place, amendment in enumerate(source.amendments, 1)),
    ]
    return Section("Protocol and limits", "protocol", blocks)


def _note(note: Note) -> Text:
    about = " in ".join(filter(None, [display(note.hypothesis or ""), note.experiment]))
    return [Span(about, "strong"), ": ", note.text] if about else note.text


def _amendment(place: int, amendment: DatedAmendment) -> Section:
    when = (
        "after runs whose scores can have been seen" if amendment.after_runs else "before any run was stored"
    )
    text = f"Made at {amendment.frozen_at}, {when}. The reason given: {amendment.reason}"
    blocks: list[Block] = [Paragraph(text)]
    if amendment.same_results:
        statement = (
            f"A plugin was edited, and its author states that no result changes: {amendment.same_results}"
        )
        blocks.append(Paragraph(statement, warning=True))
    if amendment.diff:
        blocks.append(Section("What changed", anchor("diff", place), [Listing(amendment.diff)], folded=True))
    return Section(f"Amendment {place}", anchor("amendment", place), blocks)


def provenance(context: Context) -> Section:
    source, experiments = context.results.provenance, context.results.experiments
    hours = sum(one.seconds for one in experiments) / 3600
    spent = f"{hours:,.1f} hours" if hours >= 2 else f"{60 * hours:.1f} minutes"
    opening = (
        f"The records took {spent} of worker time, on the device {source.execution.device} with "
        f"{counted(source.execution.threads, 'thread')} a worker. The store has "
        f"{counted(len(source.shards), 'shard')}, in which "
        f"{counted(source.superseded_records, 'record')} are superseded, or came after the last look."
    )
    gpus = sum((Counter(one.gpus) for one in experiments), Counter[str]())
    for model, count in sorted(gpus.items()):
        opening += f" The GPU model {model} made {counted(count, 'record')}."
    fallbacks = [
        Paragraph([Span(one.name, "strong"), f", {counted(count, 'record')}: {note}."], warning=True)
        for one in experiments
        for note, count in one.fallbacks.items()
    ]
    machine = [*source.software.items(), *source.hardware.items()]
    blocks: list[Block] = [
        Paragraph(opening),
        *_disclosures(source),
        *fallbacks,
        Table(
            "software and hardware",
            "Software and hardware, as the lock records them.",
            ["Item", "Value"],
            machine,
        ),
        Section("Settings and checksums", "checksums", _settings(context)),
    ]
    return Section("Data, software and compute", "provenance", blocks, folded=True)


def _settings(context: Context) -> list[Block]:
    source, settings, readers = (
        context.results.provenance,
        list[list[Text]](),
        dict[tuple[str, str], list[str]](),
    )
    for one in context.results.experiments:
        options, facts = source.options.get(one.name, {}), dict(source.data.get(one.name, {}))
        for file, checksum in facts.pop("files", {}).items():
            readers.setdefault((file, str(checksum)), []).append(one.name)
        alike: dict[str, list[str]] = {}
        for arm, own in options.get("arms", {}).items():
            if own:
                alike.setdefault(_text(own), []).append(arm)
        methods = "; ".join(f"{listed(arms, len(arms))} ({own})" for own, arms in alike.items())
        data = _component(one.data, options.get("data", {}), facts)
        network = _component(one.network, options.get("network", {}), source.networks.get(one.name, {}))
        settings.append([one.name, data, network, methods or NONE])
    kinds = {key: f"Data of {listed(names)}" for key, names in readers.items()}
    kinds |= dict.fromkeys(source.plugins.items(), "Plugin") | dict.fromkeys(source.locks.items(), "Lock")
    files: list[list[Text]] = [
        [file, Span(checksum, "code"), kind] for (file, checksum), kind in kinds.items()
    ]
    caption = "Every option of the data, network and methods" if source.options else "The written options"
    header = ["Experiment", "Data", "Network", "Methods"]
    return [
        Table("data and networks", f"{caption}, with any pretrained weights.", header, settings),
        Table("files", "The files that made the records.", ["File", "Checksum", "Kind"], files),
    ]


def _disclosures(source: Provenance) -> list[Paragraph]:
    """Each remark once, because the experiments that hold out one domain each read the same files."""
    concerned: dict[str, list[str]] = {}
    for name, data in source.data.items():
        for key, opening in DISCLOSED.items():
            if text := _text(data.get(key) or ""):
                concerned.setdefault(f"{opening}: {text}", []).append(name)
        if source.networks.get(name, {}).get("unofficial"):
            concerned.setdefault("the pretrained weights differ from the official ones", []).append(name)
    return [
        Paragraph([Span(listed(names), "strong"), f": {text}."], warning=True)
        for text, names in concerned.items()
    ]


def _component(component: Component, resolved: Json, facts: Json) -> str:
    search = {name: space.model_dump() for name, space in component.search.items()}
    details = (
        component.options | resolved | search | {key: fact for key, fact in facts.items() if _text(fact)}
    )
    return component.name + (f" ({_text(details)})" if details else "")


def _text(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"count", "first"}:  # a lock names only the first files
        more = value["count"] - len(value["first"])
        return _text(value["first"] + [f"{more:,} more"] * (more > 0))
    if isinstance(value, dict) and value.keys() == {"file", "reason"}:
        return f"{value['file']} ({value['reason']})"
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return listed([_text(item) for item in value], 12)
    return value if isinstance(value, str) else json.dumps(value)
