"""How stores.zip was made, by girm 0.1: the commit 62f9021. It runs there only, and must not be ported.

PYTHONPATH=CHECKOUT python record.py
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from study.resolve import load_protocol
from study.runner.agenda import Agenda
from study.runner.freeze import freeze
from study.runner.worker import Worker

import girm
from analysis.report import write_report
from study import plugins, registry
from study.protocol import plan
from study.protocol.streams import digest
from study.store.claims import Claims
from study.store.contents import Contents
from study.store.folder import Store

HERE, CPU = Path(__file__).resolve().parent, torch.device("cpu")
CHECKOUT = Path(girm.__file__).parents[1]


def inputs():
    for name in ("protocol.yaml", "plugin.py"):
        shutil.copy(HERE / name, name)
    rng = np.random.default_rng(0)
    rows = [f"{e},{i % 2},{i % 2 + rng.normal():.4f},{rng.normal():.4f}" for e in "abc" for i in range(90)]
    Path("visits.csv").write_text("\n".join(["domain,label,u,v", *rows, ""]))
    for seed in range(2):
        arguments = {"algorithm": "ERM", "dataset": "Toy", "test_envs": [0], "hparams_seed": 0, "seed": seed}
        line = {"args": arguments | {"trial_seed": seed}, "hparams": {}, "step": 0}
        line |= {f"env{e}_{part}_acc": rng.random() for e in range(3) for part in ("in", "out")}
        Path(f"sweep/{seed}").mkdir(parents=True)
        Path(f"sweep/{seed}/results.jsonl").write_text(json.dumps(line) + "\n")
        Path(f"sweep/{seed}/done").write_text("done")


def half_finished():
    """Each experiment's first replicate is whole. Of teacher's others, one awaits its follow-up, one was
    stopped in mid-training, and one, which an amendment added, is not begun."""
    store, data = Store(Path("half")), Path.cwd()
    first = Path("first.yaml")
    first.write_text(Path("protocol.yaml").read_text().replace("{replicates: 4}", "{replicates: 3}"))
    freeze(store, load_protocol(first, "old", data), data, CPU)
    first.unlink()
    lock = freeze(store, load_protocol(Path("protocol.yaml"), "old", data), data, CPU, "A fourth replicate")
    agenda, worker = Agenda(Contents(store), data), Worker(lock, store, data, CPU)
    with Claims(store) as claims:
        while task := agenda.take(claims):
            place, done = (task.experiment, task.replicate), []
            if task.replicate == 0 or (place == ("teacher", 1) and task.trials):
                assert worker.run(task, lambda: False, done.append)
                agenda.finish(task)
            elif place == ("teacher", 2):
                assert not worker.run(task, lambda: sum(done) > 0.7 * task.work, done.append)  # noqa: B023
            claims.release(task.unit)
    write_report(store, Path("half-report"))


def components():
    """Each built-in name, with its options' defaults."""
    found = {}
    for each in ("DATA_SETS", "NETWORKS", "MECHANISMS", "METHODS"):
        kinds = {name: getattr(registry, each)[name] for name in getattr(registry, each).names()}
        found[each] = {
            name: {
                option: None if field.is_required() else field.get_default(call_default_factory=True)
                for option, field in getattr(getattr(kind, "Options", kind), "model_fields", {}).items()
            }
            for name, kind in kinds.items()
        }
    return found


def identities():
    """Of the smaller profiles of the paper's protocol: the hash, and the ids of each first replicate."""
    shutil.copy(CHECKOUT / "protocol.yaml", "paper.yaml")
    found = {}
    for profile in ("smoke", "quick", "pilot", "relaxations", "core", "images-short"):
        protocol = load_protocol(Path("paper.yaml"), profile, Path.cwd())
        firsts = [plan.Replicate(protocol, each, 0) for each in protocol.experiments]
        ids = {r.experiment.name: digest([r.followup_id, *(run.id for run in r.runs)]) for r in firsts}
        found[profile] = {"hash": protocol.hash(), "ids": ids}
    return found


def call(*words, **settings):
    return subprocess.run([sys.executable, *words], check=True, stdout=subprocess.PIPE, **settings).stdout


def stores():
    inputs()
    plugins.load([Path("plugin.py")])
    half_finished()
    shutil.copytree("half", "finished")
    places = ["--runs", "finished", "--reports", "report"]
    call("-m", "girm", "run", "--profile", "old", "--plugin", "plugin.py", "--data", ".", *places)
    write_report(Store(Path("finished")), Path("report"), ["html", "markdown", "tables"])


def pack(promised):
    copy = shutil.copytree(".", Path(tempfile.mkdtemp(), "copy"))
    promised |= json.loads(call(HERE / "program.py", cwd=copy))
    promised["commands"]["data list"]["json"]["folder"] = ""
    for recipe in promised["commands"]["recipes"]["json"]["recipes"]:
        recipe["protocol"] = ""
    for name, answer in promised["commands"].items():
        print(name, answer["status"], answer.pop("stderr"))
    Path("promised.json").write_text(json.dumps(promised))
    with zipfile.ZipFile(HERE / "stores.zip", "w", zipfile.ZIP_LZMA) as archive:
        for path in sorted(Path().rglob("*")):
            if path.is_file() and path.name not in ("protocol.yaml", "plugin.py"):
                archive.write(path)


if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp())
    os.environ["GIRM_CACHE"] = tempfile.mkdtemp()
    built_in = {"components": components(), "identities": identities()}
    stores()
    pack(built_in)
