"""Runs what a store lacks as a Slurm job array.

Every job is the local runner on the shared store, and takes whatever units no other job holds. So no job
has work of its own to lose, and the store, not Slurm's accounting, says when the study is complete.
"""

import getpass
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from study import plugins
from study.errors import InputError, RunError, say
from study.execution import signals
from study.execution.base import Scheduler
from study.execution.forkserver import start_forkserver
from study.execution.progress import ProgressBar
from study.execution.share import Share
from study.files.writing import explain
from study.protocol.streams import digest
from study.store.folder import Store

if TYPE_CHECKING:
    import torch

MIN_MINUTES = 3
CPUS_A_GPU = 4
OWN_OPTIONS = ("array", "job-name", "signal", "time", "output", "error", "ntasks", "nodes")
# What sets an option or conflicts with it, after `SBATCH_`, besides the option's own name in capitals.
VARIABLES = {
    "array": ["ARRAY_INX"],
    "bb": ["BURST_BUFFER"],
    "cpu-freq": ["CPU_FREQ_REQ"],
    "cpus-per-task": ["CPUS_PER_GPU"],
    "requeue": ["NO_REQUEUE"],
    "switches": ["REQ_SWITCH"],
    "time": ["TIMELIMIT"],
    **{
        name: ["MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"] for name in ("mem", "mem-per-cpu", "mem-per-gpu")
    },
}
GPU_VARIABLES = ["GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK"]
WARNING_SECONDS = 90  # before the time limit, a job saves its checkpoints and requeues itself
MAX_TIME_OUTS = 1000  # of one job
IDLE_ARRAYS = 2  # arrays in a row that may end without storing anything
POLL_SECONDS = (1.0, 30.0)  # between questions to Slurm: at first, and at most
ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}


@dataclass(frozen=True)
class Slurm(Scheduler):
    """What each job asks Slurm for."""

    partition: str | None = None
    """By default Slurm's own."""
    time: str = "4:00:00"
    """A job's limit, as sbatch reads it. At least 3 minutes."""
    gpus: int = 0
    """For each job, which has a worker for each."""
    cpus: int | None = None
    """For each job: by default 1, or 4 a GPU. Without GPUs, a job has a worker for each."""
    jobs: int = 8
    """The size of the array, at most."""
    sbatch: Sequence[str] = ()
    """Further options of sbatch, as NAME=VALUE."""
    # As keywords, the inherited fields leave the first position to `partition`.
    device: str = field(default="auto", kw_only=True)
    workers: int | None = field(default=None, kw_only=True)

    def on(self, device: str, workers: int | None) -> Self:
        kind = "cuda" if self.gpus else "cpu"
        if device.lower() not in ("auto", kind):
            raise InputError(f"--device {device}: on Slurm, --gpus chooses the device")
        return replace(self, device=kind, workers=workers or self.workers)

    @property
    def cores(self) -> int:
        return self.cpus or max(1, CPUS_A_GPU * self.gpus)

    def start(self) -> None:
        if self.partition is not None and not self.partition.isprintable():
            raise InputError(f"--partition: expected a name, not {self.partition!r}")
        minutes(self.time)
        sbatch_options(self.sbatch)
        if not find_spec("submitit"):
            raise InputError("--executor slurm needs submitit: pip install submitit")
        if missing := [name for name in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(name)]:
            raise InputError(f"--executor slurm: {missing[0]} is not on the PATH. Run it on the login node.")

    def find_device(self) -> "torch.device":
        import torch

        return torch.device(self.device)  # the nodes', which this one need not have

    def execute(
        self, store: Store, data: Path, device: "torch.device", share: Share, deadline: float | None
    ) -> None:
        _execute(store, data, self, share, deadline)


def minutes(text: str) -> int:
    """A time limit as sbatch reads it: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    found = re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,7}(?::\d{1,2}){0,2})", text.strip())
    if found:
        parts = [int(part) for part in found[2].split(":")]
        scales = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
        seconds = 86400 * int(found[1] or 0) + sum(p * s for p, s in zip(parts, scales, strict=False))
        if seconds >= 60 * MIN_MINUTES:
            return -(-seconds // 60)
    raise InputError(
        f"--time: expected at least {MIN_MINUTES} minutes, as 90, 4:00:00 or 2-00:00:00, not '{text}'"
    )


def sbatch_options(written: Sequence[str]) -> dict[str, Any]:
    """`account=lab` and `exclusive`, with or without their dashes."""
    options: dict[str, Any] = {}
    for text in written:
        name, equals, value = text.lstrip("-").partition("=")
        if not re.fullmatch(r"[a-z][a-z-]+", name) or not value.isprintable():
            raise InputError(f"--sbatch: expected NAME=VALUE, such as account=lab, not {text!r}")
        if name in OWN_OPTIONS:
            raise InputError(f"--sbatch: girm sets {name} itself")
        if name == "cluster":  # sbatch takes both spellings
            name = "clusters"
        options[name] = value if equals else True
    return options


@dataclass(frozen=True)
class Job:
    """What submitit calls on a node."""

    runs: Path
    data: Path
    device: str
    workers: int
    share: Share
    plugin_files: list[Path]
    plugin_modules: list[str]

    def __call__(self) -> None:
        try:
            with signals.deferred():
                start_forkserver(self.device)
                from study.devices import find_device
                from study.execution.local import execute

            plugins.load(self.plugin_files, self.plugin_modules)
            store, device = Store(self.runs), find_device(self.device)
            execute(store, self.data, device, workers=self.workers, share=self.share, wait_for_others=False)
        except signals.Interrupted as stop:
            say("stopped by Slurm; the checkpoints are saved")
            time.sleep(1)  # a pre-emption's SIGUSR2 follows its SIGTERM, and submitit requeues on that
            sys.exit(stop.status)
        except (InputError, RunError, OSError) as error:
            sys.exit(f"girm: {explain(error) if isinstance(error, OSError) else error}")

    def checkpoint(self) -> Any:
        """submitit requeues only what has this method. The state is in the store, so the job is the same."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _execute(store: Store, data: Path, request: Slurm, share: Share, deadline: float | None) -> None:
    """Submits, and returns when the store is complete, or at the deadline.

    The deadline, Ctrl-C and SIGTERM cancel the jobs. After a lost connection they go on, and the next command
    waits for them in place of submitting more.
    """
    from study.execution import inputs

    root = store.root.resolve()
    name, logs = f"girm-{digest([str(root), repr(share)])[:10]}", root.with_name(f"{root.name}-slurm")
    workers = request.workers or request.gpus or request.cores
    modules = plugins.modules_of(inputs.all_components(store.lock().protocol).values())
    job = Job(root, data.absolute(), request.device, workers, share, plugins.loaded_files(), modules)
    backlog, idle, clusters = _Backlog(store, data, share), 0, _clusters(request)
    while backlog.tasks:
        with signals.deferred() as interrupts:
            array = next((id_ for id_, state in _states(name, clusters) or [] if state not in ENDED), None)
            if array:
                say(f"job {array} is already at work on this store; waiting for it")
            else:
                count = min(request.jobs, -(-backlog.tasks // job.workers))
                array = _submit(job, request, count, name, logs)
                say(f"submitted job {array}, an array of {count}; its logs are in {logs}")
            states = _watch(name, clusters, array, backlog, interrupts, deadline)
        if states is None:
            return
        before, backlog = backlog, _Backlog(store, data, share)
        if backlog.only_failures and (backlog.stored > before.stored or set(states) == {"COMPLETED"}):
            return
        if set(states) == {"CANCELLED"} and backlog.tasks:
            raise RunError(f"job {array} was cancelled. Finished runs are kept; the same command resumes.")
        idle = 0 if backlog.stored > before.stored else idle + 1
        if backlog.tasks and (idle >= IDLE_ARRAYS or (idle and set(states) == {"FAILED"})):
            raise RunError(f"job {array} ended without storing anything. {_last_words(logs, array)}")


class _Backlog:
    """What the store lacked when this was made, and how much of it has come in since."""

    def __init__(self, store: Store, data: Path, share: Share) -> None:
        from study.execution.local import current_contents
        from study.execution.queue import WorkQueue

        contents = current_contents(store)
        mine = share.of(contents.replicates)
        queue = WorkQueue(contents, data, mine)
        self.store, self.profile, self.known = store, contents.protocol.profile, set(contents.shards)
        self.tasks, self.total, self.stored = queue.size, queue.work, len(contents.shards)
        self.work = {task.unit: task.work for task in (*queue.ready, *queue.followups.values())}
        self.only_failures = not any(map(contents.is_pending, mine))

    def done(self) -> float:
        units = {path.name.partition("-")[0] for path in set(self.store.shard_paths()) - self.known}
        return sum(self.work.get(unit, 0.0) for unit in units)


def _submit(job: Job, request: Slurm, count: int, name: str, logs: Path) -> str:
    import submitit

    # A job imports what this process does, and not a `study.py` from the folder that it starts in.
    path = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
    executor = submitit.SlurmExecutor(logs, MAX_TIME_OUTS, python=shlex.join([sys.executable, "-P"]))
    options = _options(request)
    executor.update_parameters(
        job_name=name,
        time=minutes(request.time),
        signal_delay_s=WARNING_SECONDS,
        array_parallelism=count,
        stderr_to_stdout=True,
        wckey=None,
        setup=[f"export PYTHONPATH={shlex.quote(path)}"],
        # Since Slurm 22.05, srun does not inherit the cores. It does inherit an `export` without PYTHONPATH.
        srun_args=[f"--cpus-per-task={options['cpus-per-task']}", "--export=ALL"],
        additional_parameters=options,
    )
    # Inside an allocation, its variables would pass to the jobs and their srun. The user's own settings must.
    own = _users_variables(options, request.gpus)
    try:
        with submitit.helpers.clean_env(), executor.batch():
            os.environ.update(own)
            submitted = [executor.submit(job) for _ in range(count)]
    except submitit.core.utils.FailedJobError as error:
        raise RunError(f"Slurm refused the jobs: {str(error).strip()}") from error
    return str(submitted[0].job_id).partition("_")[0]


def _clusters(request: Slurm) -> str | None:
    """Where the jobs go, if not to this machine's own cluster."""
    option = sbatch_options(request.sbatch).get("clusters")
    return option or os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")


def _options(request: Slurm) -> dict[str, Any]:
    options: dict[str, Any] = {"requeue": True, "open-mode": "append", "cpus-per-task": request.cores}
    if request.partition:
        options["partition"] = request.partition
    if request.gpus:
        options["gres"] = f"gpu:{request.gpus}"
    if clusters := _clusters(request):
        options["clusters"] = clusters
    return options | sbatch_options(request.sbatch)


def _users_variables(options: dict[str, Any], gpus: int) -> dict[str, str]:
    """Those that set no option of the batch script, for sbatch would prefer the variable."""
    taken = ["WAIT"]  # with it, sbatch would not return until the jobs end
    if gpus:
        taken += GPU_VARIABLES
    for option in (*OWN_OPTIONS, *options):
        taken += [option.upper().replace("-", "_"), *VARIABLES.get(option, [])]
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("SLURM_CONF", "SBATCH_")) and name.removeprefix("SBATCH_") not in taken
    }


def _watch(
    name: str,
    clusters: str | None,
    array: str,
    backlog: _Backlog,
    interrupts: list[int],
    deadline: float | None,
) -> Counter[str] | None:
    """The states in which the array's jobs ended, or None if they were cancelled from here."""
    started = time.monotonic()
    ask_at, cancelled, states, done = started, False, Counter[str](), 0.0
    with ProgressBar(backlog.profile, backlog.total) as bar:
        while len(interrupts) < 2:
            now = time.monotonic()
            if not cancelled and (interrupts or (deadline is not None and now >= deadline)):
                _ask(["scancel"], name, clusters)  # by name: on another cluster, the id is another job's
                say(f"cancelled job {array}; it saves its checkpoints")
                cancelled, started, ask_at = True, now, now
            if now >= ask_at:
                ask_at = now + min(POLL_SECONDS[0] + (now - started) / 30, POLL_SECONDS[1])
                listed, done = _states(name, clusters), backlog.done()
                if listed is not None:
                    states = Counter(state for id_, state in listed if id_ == array)
                    if set(states) <= ENDED:
                        bar.show(done, finished=done >= backlog.total * (1 - 1e-9))
                        return None if cancelled else states
            bar.show(done, remark=", ".join(f"{n} {state.lower()}" for state, n in sorted(states.items())))
            time.sleep(0.2)
    return None


def _states(name: str, clusters: str | None) -> list[tuple[str, str]] | None:
    """The array and the state of each of this store's jobs. None while the controller does not answer."""
    command = ["squeue", "--noheader", "--array", "--all", "--states=all", "--format=%F %T"]
    answer = _ask(command, name, clusters)
    if answer is None:
        return None
    return re.findall(r"^(\d+) (\S+)", answer, re.MULTILINE)  # not the `CLUSTER: NAME` above each cluster's


def _ask(command: list[str], name: str, clusters: str | None) -> str | None:
    """Runs squeue or scancel on this store's jobs, without the variables that would hide some of them."""
    selection = [f"--name={name}", f"--user={getpass.getuser()}"]
    if clusters:
        selection.append(f"--clusters={clusters}")
    answer = subprocess.run(
        [*command, *selection],
        env={key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SCANCEL_"))},
        capture_output=True,
        text=True,
        start_new_session=True,  # out of Ctrl-C's reach
    )
    if answer.returncode:
        say(f"{command[0]} failed: {answer.stderr.strip()}")
        return None
    return answer.stdout


def _last_words(logs: Path, array: str) -> str:
    for path in sorted(logs.glob(f"{array}_*log.out")):
        lines = path.read_text(errors="replace").strip().splitlines()
        return "\n".join([f"The end of {path}:", *lines[-5:]])
    return f"It wrote no log in {logs}: is that folder on a disk that the nodes share?"
