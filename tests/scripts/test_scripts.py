"""A script as an arm, through the command. The script is a shell's, so that a run takes milliseconds."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from girm import Study
from study.metrics.blocks import block_of
from study.protocol.streams import digest
from study.trainers.script import reading
from study.trainers.script.process import ScriptFailed
from study.trainers.script.run import _environment
from tests.report.conftest import undrawn  # noqa: F401

pytestmark = pytest.mark.usefixtures("undrawn")

# Validation is best in trial 1, and the test loss in trial 2. The arm `new` lowers it by 0.001 or more.
SCRIPT = r"""
arm=$1 seed=$2 trial=$3 out=$4
echo "$arm $seed $trial $5" >> calls.txt
[ -f "fault-$arm-$trial" ] && . "./fault-$arm-$trial"
loss=$((500 - 100 * trial + seed % 7))
[ "$arm" = new ] && loss=$((loss - 10 - seed % 3))
echo '{"val": 9, "loss": 9}'
echo "{\"val\": $((trial % 2)), \"loss\": 0.0$loss, \"clock\": $$}"
echo finished
"""
COMMAND = "sh train.sh {arm} {seed} {trial} {out} {lr}"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.sh").write_text(SCRIPT)

    def write(script=(), hypothesis=(), **changes):
        goals = {"select": {"maximise": "val"}, "outcome": {"minimize": "loss"}}
        experiment = {
            "script": {"command": COMMAND, "sources": ["train.sh"], **goals, **dict(script)},
            "arms": ["old", "new"],
            "replicates": 10,
            "trials": 3,
            "search": {"lr": {"log_uniform": [0.001, 0.1]}},
        }
        document = {
            "version": 1,
            "title": "A script",
            "hypotheses": {"Main": {"arms": ["new"], "baseline": "old", **dict(hypothesis)}},
            "profiles": {"main": {"seed": 1, "experiments": {"e": experiment | changes}}},
        }
        (tmp_path / "protocol.yaml").write_text(json.dumps(document, indent=1))

    return write


def calls():
    return [line.split() for line in Path("calls.txt").read_text().splitlines()]


def entry():
    return json.loads(Path("reports/main/results.json").read_text())["hypotheses"][0]


def test_a_script_is_selected_tested_audited_and_held_to_its_source(write, girm):
    write()
    assert girm("plan", "--json").json["experiments"][0]["commands"]
    assert girm("register").status == 0 and not Path("calls.txt").exists()
    assert girm("run").status == 0
    seeds = {int(seed) for _, seed, _, _ in calls()}
    assert len(calls()) == 60 and len(seeds) == 10
    assert len({(seed, trial, lr) for _, seed, trial, lr in calls()}) == 30  # the arms share each draw
    assert set(Study("runs/main").selections()["trial"]) == {1}
    found = entry()
    assert found["estimate"] == pytest.approx(np.mean([(10 + seed % 3) / 10_000 for seed in seeds]))
    assert (found["verdict"], found["scope"], found["labels"], found["margin"]) == (
        "supported",
        "seeds",
        [],
        0,
    )

    for command in (["report"], ["audit"], ["export"], ["run"]):
        assert girm(*command).status == 0
    assert len(calls()) == 60
    run = Study("runs/main").runs()["run_id"][0]
    assert girm("replay", run, "--json").json["exact"] and len(calls()) == 61

    Path("train.sh").write_text(SCRIPT + "# edited\n")
    refused = girm("run")
    assert refused.status == 2 and "train.sh" in refused.err and len(calls()) == 61
    assert girm("run", "--same-results", "a comment").status == 0 and len(calls()) == 61
    assert girm("audit", "--replay", "2").status == 0
    Path("train.sh").write_text(SCRIPT.replace("- 10 -", "+ 10 +"))
    assert girm("run", "--amend", "another sign").status == 0 and len(calls()) == 123
    assert (entry()["verdict"], entry()["amended"]["verdict"]) == ("supported", "contradicted")


def test_each_fault_costs_only_its_own_run_and_names_its_log(write, girm):
    faults = {
        "fault-old-0": "echo broken >&2; exit 3",
        "fault-old-1": "sleep 600 & echo $! >> sleepers; wait",
        "fault-old-2": """echo '{"val": 1}'; exit""",
        "fault-new-0": """echo '{"val": NaN, "loss": NaN}'; exit""",
        "fault-new-1": """echo '{"val": 1, "loss": NaN}'; exit""",
    }
    for name, text in faults.items():
        Path(name).write_text(text)
    write({"timeout": 0.5}, replicates=1, trials=4)
    answer = girm("run")
    runs = Study("runs/main").runs().set_index(["arm", "trial"])
    assert list(runs["status"]["old"]) == ["failed", "failed", "failed", "done"]
    assert list(runs["status"]["new"]) == ["diverged", "failed", "done", "done"]
    for run in runs[runs["status"] != "done"].itertuples():
        assert f"scripts/{run.run_id}" in run.message and run.run_id in answer.err
    assert Path("runs/main/scripts", runs["run_id"]["old", 0], "stderr.log").read_text() == "broken\n"
    assert answer.status == 1 and not any(map(is_alive, Path("sleepers").read_text().split()))

    for name in faults:
        Path(name).unlink()
    before = len(calls())
    assert girm("run").status == 0 and len(calls()) == before + 4


def test_a_misnamed_metric_stops_the_study_early_and_mending_it_costs_no_standing(write, girm):
    write({"outcome": {"minimise": "lost"}}, trials=1)
    answer = girm("run", "--workers", "1")
    assert answer.status == 1 and "'loss'" in answer.err and len({seed for _, seed, *_ in calls()}) == 3
    write(trials=1)
    assert girm("run", "--amend", "a typo").status == 0 and entry()["confirmed"]


def test_an_arm_that_always_diverges_cannot_win_and_oracle_selection_is_labelled(write, girm):
    Path("fault-new-0").write_text("""echo '{"loss": null}'; exit""")
    write({"select": {"minimise": "loss", "oracle": True}}, trials=1)
    assert girm("run").status == 0 and girm("audit").status == 0
    assert entry()["stand_in"] and entry()["estimate"] < 0 and "oracle selection" in entry()["labels"]


def test_a_look_stops_a_script_early(write, girm):
    write(replicates={"looks": [14, 20]}, trials=1)
    assert girm("run").status == 0
    assert (entry()["verdict"], entry()["replicates"], len(calls())) == ("supported", 14, 28)


def test_the_starter_gets_a_verdict_for_new_rows(tmp_path, monkeypatch, girm):
    monkeypatch.chdir(tmp_path)
    girm("new", "--script")
    protocol = Path("protocol.yaml")
    protocol.write_text(protocol.read_text().replace("trials: 3", "trials: 1"))
    tried = girm("try", "erm", "--json")
    assert list(tried.json["scores"]["script"]["validation"]) == ["val_acc"] and "test_acc" not in tried.err
    assert girm("run").status == 0 and entry()["scope"] == "rows" and entry()["p_two_sided"]


def is_alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


def until(condition):
    limit = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < limit
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_girm_leaves_no_process_and_ctrl_c_keeps_the_finished_runs(write, girm, number):
    Path("fault-new-0").write_text("trap '' TERM; sleep 600 & echo $$ $! > part; mv part sleepers; wait")
    write(replicates=1, trials=1)
    command = subprocess.Popen([sys.executable, "-m", "girm", "run"], start_new_session=True)
    until(Path("sleepers").exists)
    os.killpg(command.pid, number)
    command.wait()
    until(lambda: not any(map(is_alive, Path("sleepers").read_text().split())))
    if number == signal.SIGINT:
        Path("fault-new-0").unlink()
        assert girm("run").status == 0 and [arm for arm, *_ in calls()] == ["old", "new", "new"]


def test_no_record_is_made_by_a_script_that_was_edited_during_the_study(write, girm):
    Path("fault-new-1").write_text("echo '# edited' >> train.sh")
    write(replicates=1)
    answer = girm("run", "--workers", "1")
    assert answer.status == 1 and "train.sh" in answer.err
    assert set(Study("runs/main").runs().query("status == 'done'")["trial"]) == {0}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"script": {"select": {"maximise": ["val", "loss"]}}}, "oracle"),
        ({"script": {"select": "val"}}, "maximise"),
        ({"script": {"command": COMMAND + " {rate}"}}, "{rate}"),
        ({"script": {"command": COMMAND.replace("{lr}", "")}}, "{lr}"),
        ({"script": {"command": COMMAND.replace("{seed}", "0")}}, "{seed}"),
        ({"script": {"command": COMMAND.replace("{arm}", "old")}}, "{arm}"),
        ({"script": {"command": COMMAND + " > log"}}, "shell"),
        ({"script": {"command": COMMAND + " 'open"}}, "quotation"),
        ({"script": {"sources": ["other.sh"]}}, "sources[0]"),
        ({"script": {"sources": ["protocol.yaml"]}}, "train.sh"),
        ({"script": {"results": "../shared.json"}}, "{out}"),
        ({"data": {"name": "colored_mnist"}}, "e.data"),
        ({"arms": ["old", {"name": "new", "method": "vrex"}]}, "method"),
        ({"hypothesis": {"strategy": "S1"}}, "strategy"),
        ({"hypothesis": {"baseline": "constant"}}, "baselines"),
    ],
)
def test_a_protocol_that_would_mislead_is_refused(write, girm, changes, named):
    write(**changes)
    answer = girm("plan")
    assert answer.status == 2 and named in answer.err and "protocol.yaml:" in answer.err


@pytest.mark.parametrize(
    "text",
    [
        '{"a": 1}\n{"a": 2}\n',
        '{"a": 1}\r\n{"a": 2}\r\nDone {in} 3 s\r\n{not json\r\n',
        json.dumps({"inner": {"a": 1}, "list": [{"a": 3}], "a": 2}, indent=2),
        'epoch 1\r100%\r{"a": 2.0}',
    ],
)
def test_the_metrics_are_the_last_object_of_json(tmp_path, text):
    (tmp_path / "log").write_bytes(text.encode())
    assert reading.metrics(tmp_path / "log", ["a"]) == {"a": 2}


@pytest.mark.parametrize("seed", range(5))
def test_the_rows_give_the_outcome_without_each_block(tmp_path, seed):
    rng = np.random.default_rng(seed)
    ids, scores = [f"patient {n}" for n in rng.integers(40, size=90)], rng.random(90)
    lines = [f"{score},{name}" for name, score in zip(ids, scores, strict=True)]
    (tmp_path / "rows.csv").write_text("\n".join(["Score, ID", *lines]))
    found = reading.changes_by_block(tmp_path / "rows.csv", round(100 * scores.mean(), 1), 8)
    block = block_of(np.array([int(digest([name])[:15], 16) for name in ids]), 8)
    assert found == pytest.approx([100 * (scores[block != b].mean() - scores.mean()) for b in range(8)])
    with pytest.raises(ScriptFailed):
        reading.changes_by_block(tmp_path / "rows.csv", scores.mean() + 0.1, 8)


def test_a_script_sees_only_its_workers_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    seen = [_environment(torch.device(name))["CUDA_VISIBLE_DEVICES"] for name in ("cuda:0", "cuda:1", "cpu")]
    assert seen == ["4", "6", ""]
