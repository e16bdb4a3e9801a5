"""`--executor slurm`. scripts/loopback_slurm.sh starts the Slurm that these submit to."""

import json
import os
import signal
import subprocess
import time

import pytest

from study.errors import InputError
from study.execution import slurm
from study.execution.share import EVERYTHING
from study.execution.slurm_commands import NamedJobs, minutes
from study.store.folder import Store
from tests.execution.harness import FAULTS, command, frozen, launch, records, until

# Never a cluster that merely happens to be there.
needs_slurm = pytest.mark.skipif(
    not os.environ.get("GIRM_TEST_SLURM"), reason="needs a Slurm; scripts/loopback_slurm.sh starts one"
)
SLURM = ("--executor", "slurm", "--partition", "p", "--time", "30", "--plugin", FAULTS)


def holder(orders):
    """The job that has reached the middle of replicate 1."""
    until((orders / "held").exists)
    job = (orders / "held").read_text()
    (orders / "held").unlink()
    return job


def ask(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


@needs_slurm
def test_a_cancelled_and_a_requeued_job_change_no_metric(runs, orders, unbroken):
    (orders / "hold").touch()
    process = launch(command(runs, *SLURM, "--jobs", "2", "--json"))
    try:
        # What Slurm sends before the time limit. The job requeues itself.
        job = holder(orders)
        element = next(
            line.split()[1]
            for line in ask("squeue", "-h", "-o", "%A %i").splitlines()
            if line.split()[0] == job
        )
        until(lambda: len(list(runs.glob("shards/*"))) == 4 and len(ask("squeue", "-h").splitlines()) == 1)
        ask("scancel", "--signal=USR2", element)
        until(lambda: ask("squeue", "-h", "-j", element, "-o", "%T").strip() == "PENDING")
        ask("scontrol", "update", f"JobId={element}", "StartTime=now")  # Slurm would wait two minutes
        assert holder(orders) == job
        assert "Restarts=1" in ask("scontrol", "show", "job", element)

        ask("scancel", element)
        assert holder(orders) != job  # the command has submitted what was left
        (orders / "hold").unlink()
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, err
    assert json.loads(out)["finished"]
    assert (runs.parent / "report/index.html").exists()
    assert records(runs) == unbroken
    attempts = [line.split()[2] for line in (orders / "log").read_text().splitlines() if line[0] == "1"]
    assert attempts == ["fresh", "resumed", "resumed"]
    assert not list(runs.rglob("*.pkl"))


@needs_slurm
@pytest.mark.slow  # PYTEST_ADDOPTS="-m slow" make test-slurm
def test_a_later_command_adopts_the_jobs_and_ctrl_c_cancels_them(runs, orders):
    (orders / "hold").touch()
    first = launch(command(runs, *SLURM, "--jobs", "1"))
    holder(orders)
    first.kill()
    first.communicate()
    second = launch(command(runs, *SLURM, "--jobs", "1"))
    try:
        said = next(line for line in second.stderr if line.startswith("girm:"))
        assert "is already at work on this store" in said
        os.killpg(second.pid, signal.SIGINT)
        _, err = second.communicate(timeout=60)
    finally:
        second.kill()
    assert second.returncode == 130
    assert "the same command resumes" in err
    assert ask("squeue", "-h") == ""
    assert list(runs.glob("scratch/*.checkpoint"))


@needs_slurm
def test_jobs_that_fail_are_not_submitted_for_ever(girm, runs, tmp_path):
    (tmp_path / "broken.sh").write_text("echo no such module; exit 1")
    answer = girm(*command(runs, "--executor", "slurm", f"--sbatch=export=ALL,BASH_ENV={tmp_path}/broken.sh"))
    assert answer.status == 1
    assert "ended without storing anything" in answer.err
    assert "no such module" in answer.err


@needs_slurm
def test_slurm_s_refusal_is_passed_on(girm, runs):
    answer = girm(*command(runs, "--executor", "slurm", "--partition", "nowhere"))
    assert answer.status == 1
    assert "invalid partition" in answer.err.lower()


def test_the_request_reaches_the_batch_script(runs, tmp_path, monkeypatch):
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text("#!/bin/sh\necho Submitted batch job 41\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    # As inside an allocation. The job's variables must go, and the user's settings stay.
    (tmp_path / "sbatch").write_text(f"#!/bin/sh\nenv > {tmp_path}/env\necho Submitted batch job 41\n")
    inherited = {"SLURM_JOB_ID": "7", "SLURM_CPU_BIND": "mask", "SLURM_CONF": "conf", "SBATCH_QOS": "low"}
    inherited |= dict.fromkeys(["SBATCH_PARTITION", "SBATCH_GRES", "SBATCH_GPUS", "SBATCH_ACCOUNT"], "other")
    inherited |= {"SBATCH_TIMELIMIT": "1", "SRUN_CPUS_PER_TASK": "1", "SLURM_EXPORT_ENV": "NONE"}
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    request = slurm.Slurm(jobs=3, gpus=2, partition="gpu", sbatch=["account=my lab", "--exclusive"])
    job = slurm.Job(frozen(runs).root, tmp_path, "cuda", 2, EVERYTHING, [], [])
    assert slurm._submit(job, request, 3, "girm-x", tmp_path / "logs") == "41"
    script = (tmp_path / "logs/41_submission.sh").read_text().splitlines()
    for flag in ("partition=gpu", "time=240", "gres=gpu:2", "array=0-2%3", "requeue", "account='my lab'"):
        assert f"#SBATCH --{flag}" in script
    assert "#SBATCH --cpus-per-task=8" in script
    assert any(line.startswith("srun") and "--cpus-per-task=8 --export=ALL" in line for line in script)
    passed = {line.partition("=")[0] for line in (tmp_path / "env").read_text().splitlines()}
    assert passed & set(inherited) == {"SLURM_CONF", "SBATCH_QOS"}
    assert inherited.items() <= os.environ.items()
    assert job.checkpoint().function == job


def test_the_first_argument_is_the_partition():
    request = slurm.Slurm("gpu", "1:00:00", 2).on("auto", 3)
    assert request == slurm.Slurm(partition="gpu", time="1:00:00", gpus=2, device="cuda", workers=3)


@needs_slurm
def test_variables_override_no_option_and_hide_no_job(runs, tmp_path, monkeypatch):
    variables = {
        "SBATCH_PARTITION": "nowhere",
        "SBATCH_JOB_NAME": "other",
        "SBATCH_TIMELIMIT": "1",
        "SBATCH_ARRAY_INX": "1-9",
        "SBATCH_NO_REQUEUE": "1",
        "SBATCH_MEM_PER_CPU": "7",
        "SBATCH_WAIT": "1",
        "SBATCH_ACCOUNT": "lab",
        "SQUEUE_PARTITION": "nowhere",
        "SCANCEL_PARTITION": "nowhere",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    job = slurm.Job(runs, tmp_path, "cpu", 1, EVERYTHING, [], [])
    request = slurm.Slurm("p", "30", sbatch=["mem=100", "hold"])
    array = slurm._submit(job, request, 2, "girm-x", tmp_path / "logs")
    shown = set(ask("scontrol", "show", "job", array).split())
    assert {"Partition=p", "TimeLimit=00:30:00", "Requeue=1", "MinMemoryNode=100M", "Account=lab"} <= shown
    jobs = NamedJobs("girm-x")
    assert jobs.states() == [(array, "PENDING")] * 2
    jobs.cancel()
    assert set(jobs.states()) == {(array, "CANCELLED")}


# The cluster `far` as its three commands show it. Without its name, they speak of the local one.
FAR = {
    "sbatch": """grep -q -e --clusters=far "$1" || exit 1
        echo sbatch >> calls; echo 41 RUNNING > queue; echo Submitted batch job 41 on cluster far""",
    "squeue": 'case "$*" in *--clusters=far*) echo CLUSTER: far; cat queue;; esac',
    "scancel": 'case "$*" in *--clusters=far*) echo scancel >> calls; echo 41 CANCELLED > queue;; esac',
    "srun": "",
}


@pytest.mark.parametrize("way", ["clusters", "cluster", "SBATCH_CLUSTERS", "SLURM_CLUSTERS"])
def test_jobs_on_another_cluster_are_submitted_once_and_cancelled_there(runs, tmp_path, monkeypatch, way):
    for name, script in FAR.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "queue").touch()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    if way.isupper():
        monkeypatch.setenv(way, "far")
        request = slurm.Slurm()
    else:
        monkeypatch.setenv("SBATCH_CLUSTERS", "near")
        request = slurm.Slurm(sbatch=[f"{way}=far"])
    slurm._execute(frozen(runs), tmp_path, request, EVERYTHING, deadline=time.monotonic())
    assert (tmp_path / "calls").read_text().split() == ["sbatch", "scancel"]


@pytest.mark.usefixtures("no_report")
def test_a_login_node_freezes_for_gpus_that_it_lacks(girm, runs, monkeypatch):
    monkeypatch.setattr(slurm.Slurm, "start", lambda _: None)
    monkeypatch.setattr(slurm.Slurm, "execute", lambda *_, **__: None)
    assert girm(*command(runs, "--executor", "slurm", "--gpus", "2")).status == 0
    assert Store(runs).lock().execution.device == "cuda"


@pytest.mark.parametrize(
    ("text", "expected"),
    [("90", 90), ("90:30", 91), ("4:00:00", 240), ("2-00:00:00", 2880), ("1-12", 2160), ("1-0:30", 1470)],
)
def test_time_is_read_as_sbatch_reads_it(text, expected):
    assert minutes(text) == expected


@pytest.mark.parametrize("text", ["4h", "", "2:00", "-5", "1:2:3:4"])
def test_other_times_are_refused(text):
    with pytest.raises(InputError, match="--time"):
        minutes(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gpus", "1"], "--gpus needs --executor slurm"),
        (["--executor", "slurm", "--device", "cuda"], "--gpus chooses the device"),
        (["--executor", "slurm", "--sbatch", "comment=a\necho b"], "expected NAME=VALUE"),
        (["--executor", "slurm", "--sbatch", "array=1-9"], "girm sets array itself"),
        (["--executor", "slurm"], "sbatch is not on the PATH"),
    ],
)
def test_a_bad_request_freezes_nothing(girm, runs, monkeypatch, arguments, message):
    monkeypatch.setenv("PATH", str(runs))
    answer = girm(*command(runs, *arguments))
    assert (answer.status, runs.exists()) == (2, False)
    assert message in answer.err
