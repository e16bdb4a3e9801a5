"""What was run and what was not; interpretations and amendments; data, software and hardware."""

import json
from typing import Any

from analysis.evidence.plain import Json
from analysis.report.document import Block, Bullets, Listing, Paragraph, Section, Span, Table, Text
from analysis.report.sections.context import Context, anchor
from analysis.report.wording import NONE, count_runs, counted, listed, number, symbol

COUNTS = {
    "done": "Finite",
    "collapsed": "Collapsed",
    "diverged": "Diverged",
    "failed": "Failed",
    "pending": "Missing",
}
DISCLOSED = {
    "unofficial": "these files differ from the official ones",
    "left_out": "left out of the data",
    "truncated": "truncated, and kept",
    "missing_classes": "classes that a domain lacks",
}


def completeness(context: Context) -> Section:
    results = context.results
    totals = {state: count_runs(results, state) for state in COUNTS}
    planned = sum(totals.values()) - totals["collapsed"]
    blocks: list[Block] = [
        Paragraph(
            f"Of {counted(planned, 'planned run')}, {totals['done']:,} ended finite, {totals['diverged']:,} "
            f"diverged, {totals['failed']:,} failed with an error and {totals['pending']:,} are missing. "
            f"{totals['collapsed']:,} of the finite runs in complete replicates collapsed: on the training "
            f"environments they are at most {context.analysis['guard_points']:g} points above the constant "
            "predictor. A diverged trial spends its budget and is not redrawn. An arm whose trials all "
            "diverged scores the constant predictor, but no higher than its baseline. A replicate with a "
            "failure is dropped from every arm."
        )
    ]
    by_experiment, by_arm, failures = list[list[Text]](), list[list[Text]](), list[list[Text]]()
    for one in results["experiments"]:
        name, arms = one["name"], one["arms"]
        by_experiment.append(
            [
                name,
                *(number(sum(arm["runs"][state] for arm in arms), ",") for state in COUNTS),
                number(sum(len(arm["all_diverged"]) for arm in arms), ","),
                *(number(count, "d") for count in (len(one["replicates"]), one["planned_replicates"])),
                number(one["seconds"] / 60, ",.1f"),
            ]
        )
        by_arm += [
            [
                name,
                arm["name"],
                *(number(arm["runs"][state], ",") for state in COUNTS),
                number(arm.get("selected_collapsed"), "d"),
                listed(arm["all_diverged"]) or NONE,
            ]
            for arm in arms
        ]
        failures += [
            [name, number(lost["replicate"], "d"), lost["kind"], Span(lost["id"], "code"), lost["message"]]
            for lost in one["dropped_replicates"]
        ]
    header = [
        "Experiment",
        *COUNTS.values(),
        "Searches all diverged",
        "Replicates used",
        "Planned",
        "Compute (min)",
    ]
    blocks.append(Table("run counts", "Runs and compute by experiment.", header, by_experiment))
    if failures:
        header = ["Experiment", "Replicate", "Kind", "Record", "Error"]
        blocks.append(
            Table(
                "dropped replicates", "Dropped replicates, with the first failure in each.", header, failures
            )
        )
    header = ["Experiment", "Arm", *COUNTS.values(), "Selected and collapsed", "All diverged in replicates"]
    table = Table("run counts by arm", "Runs by arm.", header, by_arm)
    return Section(
        "Diverged, collapsed and missing runs",
        "completeness",
        [*blocks, Section("By arm", "counts", [table], folded=True)],
    )


def protocol(context: Context) -> Section:
    results, provenance = context.results, context.results["provenance"]
    amendments = provenance["amendments"]
    history = f"It has {counted(len(amendments), 'amendment')}, and is now " if amendments else ""
    blocks: list[Block] = [
        Paragraph(
            [
                f"The profile {results['profile']}, with seed {results['seed']}, was frozen at "
                f"{provenance['frozen_at']} with the hash ",
                Span(provenance["first_protocol_hash"], "code"),
                *(
                    [f". {history}", Span(results["protocol_hash"], "code"), "."]
                    if amendments
                    else [". It has not been amended."]
                ),
            ]
        )
    ]
    for key, title in (
        ("interpretations", "Interpretations"),
        ("deviations", "Declared deviations"),
    ):
        if results[key]:
            blocks.append(Section(title, key, [Bullets(results[key])]))
    if notes := [_note(note) for note in results["notes"]]:
        warning = Paragraph("These were written after the protocol was frozen, and are no part of it.")
        blocks.append(Section("Noted after the fact", "notes", [warning, Bullets(notes)]))
    for place, amendment in enumerate(amendments, 1):
        touched, when = amendment["touches"], "after" if amendment["after_verdict"] else "before"
        reach = (
            f"It can change the results of {listed(touched, len(touched))}"
            if touched
            else "It can change no result"
        )
        cost = ", which can no longer be confirmed" if touched and amendment["after_verdict"] else ""
        text = f"Made at {amendment['frozen_at']}, {when} a verdict. {reach}{cost}."
        text += f" The reason given: {amendment['reason']}"
        diff = Section("What changed", anchor("diff", place), [Listing(amendment["diff"])], folded=True)
        blocks.append(Section(f"Amendment {place}", anchor("amendment", place), [Paragraph(text), diff]))
    return Section("Protocol", "protocol", blocks)


def _note(note: Json) -> Text:
    about = " in ".join(filter(None, [symbol(note["hypothesis"] or ""), note["experiment"]]))
    return [Span(about, "strong"), ": ", note["text"]] if about else note["text"]


def provenance(context: Context) -> Section:
    source = context.results["provenance"]
    hours = sum(one["seconds"] for one in context.results["experiments"]) / 3600
    spent = f"{hours:,.1f} hours" if hours >= 2 else f"{60 * hours:.1f} minutes"
    execution = source["execution"]
    blocks: list[Block] = [
        Paragraph(
            f"The records took {spent} of worker time, on the device {execution['device']} with "
            f"{counted(execution['threads'], 'thread')} a worker. The store has "
            f"{counted(len(source['shards']), 'shard')}, in which "
            f"{counted(source['superseded_records'], 'superseded record')} count for nothing here."
        )
    ]
    blocks += _disclosures(source)
    blocks += [
        Paragraph([Span(one["name"], "strong"), f", {counted(count, 'record')}: {note}."], warning=True)
        for one in context.results["experiments"]
        for note, count in one["fallbacks"].items()
    ]
    machine = [[key, value] for part in ("software", "hardware") for key, value in source[part].items()]
    blocks.append(
        Table(
            "software and hardware",
            "Software and hardware, as the lock in force records them.",
            ["Item", "Value"],
            machine,
        )
    )
    settings, files = list[list[Text]](), dict[tuple[str, str], list[str]]()
    for name, one in context.experiments.items():
        data = source["data"].get(name, {})
        for file, checksum in data.get("files", {}).items():
            files.setdefault((file, checksum), []).append(name)
        facts = {key: value for key, value in data.items() if key != "files"}
        settings.append(
            [
                name,
                _component(one["data"], facts),
                _component(one["network"], source["networks"].get(name, {})),
            ]
        )
    details: list[Block] = [
        Table(
            "data and networks",
            "Data and networks, with any pretrained weights.",
            ["Experiment", "Data", "Network"],
            settings,
        )
    ]
    if files:
        rows: list[list[Text]] = [
            [file, Span(str(checksum), "code"), listed(names)] for (file, checksum), names in files.items()
        ]
        details.append(
            Table("data files", "The data files that were read.", ["File", "Checksum", "Experiments"], rows)
        )
    locks: list[list[Text]] = [[file, Span(checksum, "code")] for file, checksum in source["locks"].items()]
    details.append(Table("locks", "The store's lock files.", ["File", "SHA-256"], locks))
    return Section(
        "Data, software and compute",
        "provenance",
        [*blocks, Section("Settings and checksums", "checksums", details, folded=True)],
    )


def _disclosures(source: Json) -> list[Paragraph]:
    """Each remark once, because the experiments that hold out one domain each read the same files."""
    concerned: dict[str, list[str]] = {}
    for name, data in source["data"].items():
        for key, opening in DISCLOSED.items():
            if text := _text(data.get(key) or ""):
                concerned.setdefault(f"{opening}: {text}", []).append(name)
        if source["networks"].get(name, {}).get("unofficial"):
            concerned.setdefault("the pretrained weights differ from the official ones", []).append(name)
    return [
        Paragraph([Span(listed(names), "strong"), f": {text}."], warning=True)
        for text, names in concerned.items()
    ]


def _component(component: Json, facts: Json) -> str:
    details = component["options"] | component["search"] | {k: v for k, v in facts.items() if _text(v)}
    return component["name"] + (f" ({_text(details)})" if details else "")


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
