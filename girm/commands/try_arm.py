"""`girm try`."""

import json
import math
import sys
from contextlib import nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from girm import folders
from girm.commands import options
from study.errors import InputError, RunError, expected_one_of

if TYPE_CHECKING:
    import pandas as pd

    from study.execution.foreground import Scores
    from study.protocol.schema import Arm, Experiment, Protocol


def try_arm(
    arm: Annotated[str, typer.Argument(metavar="ARM", help="Its name in the protocol.")],
    protocol: options.ProtocolFile = None,
    profile: options.Profile = None,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the first that has the arm.")
    ] = None,
    replicate: Annotated[int, typer.Option(help="Whose data and splits to use.")] = 0,
    trial: Annotated[int, typer.Option(help="Whose hyperparameters and seed to use.")] = 0,
    fixed: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Replace a hyperparameter. Repeatable."),
    ] = None,
    data: options.Data = None,
    device: options.Device = "auto",
    plugin: options.Plugins = None,
    as_json: options.Json = False,
) -> None:
    """Train one run in this process and watch its loss. breakpoint() works, and nothing is stored.

    It shows no test split and no unseen environment. A penalty with a warm-up is first called when that
    ends. A run that diverges exits with 1. `--json` has `hyperparameters`, `curve`, `scores` and
    `diverged`.
    """
    values = dict(map(_setting, fixed or []))
    curve: list[dict[str, float]] = []

    def watch(point: dict[str, float]) -> None:
        if not curve:
            print("".join(f"{name:>12}" for name in point))
        curve.append(point)
        step, *others = point.values()
        print(f"{step:12,.0f}" + "".join(f"{_number(value):>12}" for value in others), flush=True)

    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        import torch

        from study import devices, plugins
        from study.execution.foreground import SingleRun, with_fixed

        plugins.load(plugin or [])
        folder = folders.data_folder(data)
        chosen_device = devices.find_device(device)
        resolved = _resolve(folders.protocol_file(protocol), profile, folder)
        own_experiment, own_arm = _find(resolved, experiment, arm)
        single = SingleRun(resolved, own_experiment, with_fixed(own_arm, values), replicate, trial)
        run = single.run
        print(f"{run.arm.name} in {run.experiment}, replicate {replicate}, trial {trial}, on {chosen_device}")
        print(" ".join(f"{name}={value}" for name, value in run.hyperparameters.items()), flush=True)
        devices.tune_process(torch.get_num_threads())
        scores = single.train(folder, chosen_device, watch)
        table = _table(scores)
        print(f"\n{table.to_string(float_format=_number, na_rep='-')}")
    diverged = not all(map(math.isfinite, table.to_numpy().flat))
    if as_json:
        outcome = {
            "experiment": run.experiment,
            "replicate": replicate,
            "trial": trial,
            "arm": run.arm.name,
            "hyperparameters": run.hyperparameters,
            "diverged": diverged,
            "curve": curve,
            "scores": scores,
        }
        with_nulls = json.loads(json.dumps(outcome), parse_constant=lambda _: None)  # JSON has no NaN
        print(json.dumps(with_nulls))
    if diverged:
        raise RunError("the run diverged")


def _resolve(path: Path, profile: str | None, data: Path) -> "Protocol":
    """A protocol that has a store in the usual place keeps that store's defaults."""
    from study.protocol.resolution.resolve import load_protocol
    from study.store.folder import Store

    profile = profile or folders.default_profile(path)
    return load_protocol(path, profile, data, Store(folders.runs_folder(None, profile)).defaults())


def _table(scores: "Scores") -> "pd.DataFrame":
    import pandas as pd

    rows: dict[str, dict[str, float]] = {}
    for environment, splits in scores.items():
        rows |= {f"{environment}, {split}": metrics for split, metrics in splits.items()}
    return pd.DataFrame.from_dict(rows, orient="index")


def _number(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.4g}"


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set: expected NAME=VALUE, such as lr=1e-3, not '{text}'")
    for kind in (int, float):
        with suppress(ValueError):
            return name.strip(), kind(value)
    return name.strip(), value.strip()


def _find(protocol: "Protocol", experiment: str | None, name: str) -> tuple["Experiment", "Arm"]:
    """Letter case matters only where it tells two arms apart."""
    from analysis.tables.tidy import named_experiments

    among = protocol.experiments if experiment is None else named_experiments(protocol, experiment)
    arms = [(each, arm) for each in among for arm in each.arms]
    exact = [(each, arm) for each, arm in arms if arm.name == name]
    found = exact or [(each, arm) for each, arm in arms if arm.name.casefold() == name.casefold()]
    if not found:
        raise InputError(f"no arm '{name}': {expected_one_of(name, (arm.name for _, arm in arms))}")
    return found[0]
