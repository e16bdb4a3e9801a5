"""`girm plan`."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from girm import folders
from girm.commands import options
from study.errors import InputError

if TYPE_CHECKING:
    from study.protocol.schema import Experiment, Protocol

START_SECONDS = 15  # imports, the workers' start and the report
LISTED = 4  # names in a line, before "and so many more"


def plan(
    protocol: options.ProtocolFile = None,
    profile: options.Profile = None,
    runs: options.Runs = None,
    data: options.Data = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Time a few steps and predict the cost.")
    ] = False,
    device: options.Device = "auto",
    power: Annotated[
        Path | None,
        typer.Option(
            metavar="PILOT_RUNS", help="Tell from a pilot what each test can find, and the replicates needed."
        ),
    ] = None,
    effect: Annotated[float | None, typer.Option(help="For --power, in points. Default: the margin.")] = None,
    plugin: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Validate a protocol, and show its grid, its missing data and its smallest attainable p."""
    from analysis import planning
    from study import plugins
    from study.data.resolved import data_set
    from study.protocol.plan import count_runs
    from study.protocol.resolution import resolve
    from study.store.contents import Contents
    from study.store.folder import Store

    if effect is not None and power is None:
        raise InputError("--effect goes with --power PILOT_RUNS")
    plugins.load(plugin or [])
    folder = folders.data_folder(data)
    path = folders.protocol_file(protocol)
    profile = profile or folders.default_profile(path)
    resolved = resolve.load_protocol(
        path, profile, folder, Store(folders.runs_folder(runs, profile)).defaults()
    )
    experiments: list[dict[str, Any]] = [
        {
            **experiment.model_dump(include={"name", "role", "replicates", "looks", "trials", "pool"}),
            "data": experiment.data.name,
            "network": experiment.network.name,
            "arms": [arm.name for arm in experiment.arms],
            "runs": count_runs(experiment),
            "missing_data": data_set(experiment).missing(folder),
            **_placed(resolved, experiment, folder),
        }
        for experiment in resolved.experiments
    ]
    result: dict[str, Any] = {
        "profile": resolved.profile,
        "description": resolved.description,
        "protocol_hash": resolved.hash(),
        "runs": sum(experiment["runs"] for experiment in experiments),
        "experiments": experiments,
        "missing_data": list(dict.fromkeys(name for each in experiments for name in each["missing_data"])),
        "family": len(resolved.family()),
        "tests": planning.attainable(resolved),
        "notes": _notes(resolved),
    }
    if power:
        pilot = Contents(Store(power))
        if pilot.protocol.seed == resolved.seed:
            print(
                "girm: the pilot has this profile's seed; size a study on seeds that it will not use",
                file=sys.stderr,
            )
        points = resolved.analysis.margin_points if effect is None else effect
        result |= planning.power(resolved, pilot, points)
    if estimate:
        result["estimate"] = _estimate(
            resolved, folder, device, [e["name"] for e in experiments if e["missing_data"]]
        )
    print(json.dumps(result) if as_json else "\n".join(_lines(result, folder)))


def _placed(protocol: "Protocol", experiment: "Experiment", data: Path) -> dict[str, Any]:
    """In the first trial's network: the layers that carry each mechanism, and those that none can reach."""
    from study.data.resolved import data_set
    from study.invariance.mechanisms.adapter import Adapter
    from study.networks.resolved import architecture_of
    from study.protocol.plan import Replicate

    names = dict.fromkeys(arm.mechanism for arm in experiment.arms if arm.mechanism)
    if not names:
        return {"mechanisms": {}, "unreached_layers": []}
    first = Replicate(protocol, experiment.model_copy(update={"trials": 1}), 0).runs[0]
    signature = data_set(experiment).signature(data)
    network = architecture_of(experiment, first.hyperparameters).build(signature)
    placed = {name: Adapter(name, network).placements for name in names}
    hidden = any(not p.mechanism.on_readout for each in placed.values() for p in each)
    return {
        "mechanisms": {name: list(dict.fromkeys(p.layer.name for p in placed[name])) for name in names},
        "unreached_layers": list(network.unreached) if hidden else [],
    }


def _notes(protocol: "Protocol") -> list[str]:
    """Where a hypothesis tests nothing, or its strategy judges one of its arms by a stand-in."""
    from study.selection import rules

    notes = [
        f"{hypothesis.name}: {note}"
        for hypothesis in protocol.hypotheses
        for experiment in protocol.experiments
        for arm in experiment.tested(hypothesis)
        if (note := rules.strategy(hypothesis.strategy, protocol.analysis).note(arm))
    ]
    idle = "applies to no experiment: none has its baselines and a contender. List those under `arms`."
    return [
        *dict.fromkeys(notes),
        *(f"{h.name} {idle}" for h in protocol.hypotheses if not protocol.pools(h)),
    ]


def _estimate(protocol: "Protocol", data: Path, asked: str, lacking: list[str]) -> dict[str, Any]:
    from study.devices import find_device, tune_process
    from study.execution.capacity import worker_devices
    from study.execution.estimate import estimate

    device = find_device(asked)
    workers, seconds = len(worker_devices(device, None)), {}
    tune_process(threads=1)
    for experiment in protocol.experiments:
        if experiment.name not in lacking:
            print(f"timing {experiment.name}", file=sys.stderr)
            seconds[experiment.name] = estimate(protocol, experiment, data, device).seconds(workers)
    total = START_SECONDS + sum(seconds.values()) if seconds else None
    return {
        "seconds": total,
        "device": device.type,
        "workers": workers,
        "experiments": seconds,
        "not_timed": lacking,
    }


def _some(names: Sequence[str], most: int = LISTED) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _duration(seconds: float) -> str:
    unit, size = ("hours", 3600) if seconds > 7200 else ("minutes", 60) if seconds > 90 else ("seconds", 1)
    return f"{seconds / size:,.1f} {unit}"


def _layer_lines(experiments: list[dict[str, Any]]) -> Iterator[str]:
    alike: dict[str, list[dict[str, Any]]] = {}
    for experiment in (each for each in experiments if each["mechanisms"]):
        alike.setdefault(repr([experiment["mechanisms"], experiment["unreached_layers"]]), []).append(
            experiment
        )
    for group in alike.values():
        where, first = _some([experiment["name"] for experiment in group]), group[0]
        carried: dict[tuple[str, ...], list[str]] = {}
        for mechanism, layers in first["mechanisms"].items():
            carried.setdefault(tuple(layers), []).append(mechanism)
        yield f"Layers that carry each mechanism, in the first trial of {where}:"
        yield from (f"  {', '.join(names)}: {_some(layers, 2 * LISTED)}" for layers, names in carried.items())
        if unreached := first["unreached_layers"]:
            yield f"Warning: no mechanism can reach {_some(unreached)} ({where}). --json lists them all."


def _smallest_lines(rows: list[dict[str, Any]]) -> Iterator[str]:
    from analysis.inference.summaries import aligned

    def shown(row: dict[str, Any], effect: float | None) -> str:
        return "none" if effect is None else f"{effect:.2f}" if row["test"] == "paired" else f"τ {effect:.2f}"

    sized = [row for row in rows if row["sizes"]]
    sizes = sorted({point["replicates"] for row in sized for point in row["sizes"]})
    table = [["test", "arms", "planned R", "effect", "twice the arms", *(f"R={n}" for n in sizes)]]
    for row in sized:
        own = {point["replicates"]: point["effect"] for point in row["sizes"]} | row
        keys = ("effect", "effect_with_twice_the_arms", *sizes)
        cells = [shown(row, own[key]) if key in own else "-" for key in keys]
        table.append(
            [f"{row['hypothesis']} on {row['experiment']}", str(row["arms"]), str(row["replicates"]), *cells]
        )
    if sized:
        least = min(sized, key=lambda row: row["pilot_replicates"])
        yield (
            "\nThe smallest effect that each confirmatory test finds with 80% power, as one of "
            f"{least['family']}:\nin points over the toughest baseline, or in τ of true means."
        )
        yield from aligned(table)
        yield (
            f"From {least['pilot_replicates']} pilot replicates, an effect in points may be "
            f"{least['spread_up_to']:.2f} times as large (80% bound)."
        )
    for row in (row for row in rows if not row["sizes"]):
        why = "the pilot lacks its arms, or three complete replicates"
        yield f"Not sized: {row['hypothesis']} on {row['experiment']}, as {why}."


def _lines(result: dict[str, Any], data: Path) -> Iterator[str]:
    experiments, tests = result["experiments"], result["tests"]
    yield f"Profile {result['profile']} is valid. {result['description']}"
    width = max(len("experiment"), *(len(experiment["name"]) for experiment in experiments))
    yield f"\n{'experiment':{width}}  {'role':14}{'network':13}replicates  trials  arms     runs  smallest p"
    for e in experiments:
        own = (t["smallest_p"] for t in tests if t["experiment"] in (e["name"], e["pool"]))
        p = max(filter(None, own), default=None)
        yield (
            f"{e['name']:{width}}  {e['role']:14}{e['network']:13}{e['replicates']:10}{e['trials']:8}"
            f"{len(e['arms']):6}{e['runs']:9,}{format(p, '.2g') if p else '-':>12}"
        )
    yield "\nThe smallest p is the best that so many replicates could give."
    yield f"{result['runs']:,} runs. Confirmatory tests, corrected for their number: {result['family']}."
    for looks in dict.fromkeys(tuple(e["looks"]) for e in experiments if e["looks"]):
        names = [e["name"] for e in experiments if tuple(e["looks"]) == looks]
        yield f"Looks at {_some(names)}: after {', '.join(map(str, looks))} replicates. It may stop at any."
    for arms in dict.fromkeys(tuple(experiment["arms"]) for experiment in experiments):
        names = [e["name"] for e in experiments if tuple(e["arms"]) == arms]
        yield f"Arms of {_some(names)}: {', '.join(arms)}"
    yield from _layer_lines(experiments)
    yield from (f"Note: {note}" for note in result["notes"])
    warned: dict[str, list[str]] = {}
    for test in (test for test in tests if test["warning"]):
        warned.setdefault(f"{test['hypothesis']} {test['warning']}", []).append(test["experiment"])
    yield from (f"Warning: {text} ({_some(names)})" for text, names in warned.items())
    yield f"Missing from {data}:" if result["missing_data"] else "No data is missing."
    yield from (f"  {name}" for name in result["missing_data"])
    for row in result.get("power", []):
        yield (
            f"{row['hypothesis']} on {row['experiment']}: {row['target']:.0%} power for {row['effect']:g} "
            f"points takes {row['replicates_needed'] or 'over 100'} replicates "
            f"(from {row['pilot_replicates']} pilot replicates, with the scope `{row['scope']}`)"
        )
    if rows := result.get("smallest_effects"):
        yield from _smallest_lines(rows)
    if cost := result.get("estimate"):
        if cost["seconds"]:
            where = f"{cost['workers']} × {cost['device']}"
            yield f"Estimated time: {_duration(cost['seconds'])} on {where}."
        if cost["not_timed"]:
            yield f"Not timed, for lack of data: {_some(cost['not_timed'])}."
