"""A user's program, written for girm 0.1. Run it in a folder that holds the content of stores.zip.

It prints what each command and call gave, as one JSON object. It must keep working as it is.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import shlex
import sys
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import typer

import girm
import girm.cli
import girm.extend

PLUGIN = "--plugin plugin.py --data . --device cpu"
TABLES = ("runs", "metrics", "selections", "adaptations", "probes", "curves", "verdicts")
COMMANDS = {
    "status": "status --runs finished --json",
    "half status": "status --runs half --profile old --json",
    "audit": "audit --runs finished --reports report --json",
    "half audit": "audit --runs half --reports half-report --json",
    "resume": f"run --profile old --runs half --reports resumed --workers 1 --max-minutes 60 {PLUGIN} --json",
    "resumed audit": "audit H1' --runs half --reports resumed --experiment teacher --replay 1 --seed 3 "
    f"--bundle H1p.zip {PLUGIN} --json",
    "replay": f"replay RUN_ID --runs finished --out weights.safetensors {PLUGIN} --json",
    "shard": f"run --profile old --runs finished --shard 1/2 --executor local --repair {PLUGIN} --json",
    "merge": "merge finished --into merged --json",
    "report": "report --runs merged --reports new --format tables --json",
    "export": "export --runs finished --table curves --experiment teacher --format parquet --out c.parquet",
    "init": "init fresh",
    "plan": f"plan protocol.yaml --profile old {PLUGIN} --json",
    "power": "plan small.yaml --profile small --power finished --effect 30 --estimate --json",
    "paired": "test scores.csv --baseline ERM --ignore f --alpha 0.05 --margin 2 --json",
    "concordance": "test scores.csv --against adapted.csv --json",
    "import": "import domainbed sweep --out imported --skip-unfinished --json",
    "data list": "data list --data . --json",
    "data fetch": "data fetch table path=visits.csv --data . --json",
    "data check": "data check table path=visits.csv --sheet sheet.png --data . --json",
    "recipes": "reproduce --json",
    "reproduce": "reproduce mri-analytic --runs recipe --reports figures --max-minutes 0 --json",
    "bad input": "status --runs nowhere",
}


def command(line):
    sys.argv, out, err = ["girm", *shlex.split(line.replace("'", "\\'"))], io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            girm.cli.main()
        except SystemExit as stop:
            status = stop.code or 0
        except Exception:
            status = traceback.format_exc()
    printed = json.loads(out.getvalue()) if "--json" in line and out.getvalue() else None
    return {"status": status, "json": printed, "stderr": err.getvalue()}


def flags(group, path="girm"):
    """Each command's flags and arguments, and how they may be given."""
    for name, each in group.commands.items():
        if hasattr(each, "commands"):
            yield from flags(each, f"{path} {name}")
            continue
        arguments = [one for one in each.params if one.param_type_name == "argument"]
        yield from (f"{path} {name} ARGUMENT{i}" for i in range(len(arguments)))
        for option in (one for one in each.params if one not in arguments):
            forms = [""] if option.is_flag else [" VALUE", " VALUE, repeated"][: 1 + option.multiple]
            yield from (f"{path} {name} {flag}{form}" for flag in option.opts for form in forms)


def names():
    """The public names, and the parameters of the functions and of `Study`'s methods."""
    for module in (girm, girm.extend):
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}"
            methods = vars(value) if value is girm.Study else {"": value}
            for method, function in methods.items():
                if inspect.isfunction(function) and not method.startswith("_"):
                    parameters = inspect.signature(function).parameters
                    yield from (f"{module.__name__}.{name}.{method}({each})" for each in parameters)


def library(scores, adapted):
    from analysis.evidence import gather
    from study.store.contents import Contents
    from study.store.folder import Store

    study = girm.Study("finished")
    findings = {
        "paired_test": girm.paired_test(scores, baseline="ERM", alpha=0.05, margin=2.0),
        "concordance_test": girm.concordance_test(scores[list(adapted)], adapted, alpha=0.05, margin=0.1),
    }
    return {
        "experiments": list(study.experiments),
        "finished": study.finished,
        "columns": {name: dict.fromkeys(getattr(study, name)("teacher").columns) for name in TABLES},
        "rows": {name: len(getattr(study, name)()) for name in TABLES},
        "gather": gather(Contents(Store(Path("finished")))),
        "write_report": study.write_report("library", formats="tables"),
        **{
            name: {field.name: getattr(finding, field.name) for field in dataclasses.fields(finding)}
            | {"arms": finding.arms.to_dict()}
            for name, finding in findings.items()
        },
    }


def main():
    rng, arms = np.random.default_rng(0), ["ERM", "a", "b", "c", "d", "e", "f"]
    scores = pd.DataFrame(60 + np.arange(7) + rng.normal(size=(12, 7)), columns=arms)
    adapted = pd.DataFrame(10 + np.arange(6) + rng.normal(size=(12, 6)), columns=arms[1:])
    scores.to_csv("scores.csv", index_label="seed")
    adapted.to_csv("adapted.csv", index_label="seed")
    common = Path("protocol.yaml").read_text("utf-8").partition("profiles:")[0].replace("  H1p:", "  # ")
    Path("small.yaml").write_text(common + "profiles: {small: {seed: 8, experiments: {teacher: }}}", "utf-8")
    run_id = girm.Study("finished").runs("teacher")["run_id"].iloc[0]
    found = {
        "commands": {name: command(line.replace("RUN_ID", run_id)) for name, line in COMMANDS.items()},
        "library": library(scores, adapted),
        "surface": sorted({*flags(typer.main.get_command(girm.cli.app)), *names()}),
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
