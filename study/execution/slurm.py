"""Runs what a store lacks as a Slurm job array.

Every job is the local runner on the shared store, and takes whatever units no other job holds. So no job
has work of its own to lose, and the store, not Slurm's accounting, says when the study is complete.
"""

import math
import os
import shlex
import shutil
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
from study.execution.slurm_commands import NamedJobs, minutes, sbatch_options, users_variables
from study.files.writing import explain
from study.protocol.streams import digest
from study.store.folder import Store

if TYPE_CHECKING:
    import torch

CPUS_A_GPU = 4
WARNING_SECONDS = 90  # before the time limit, a job saves its work and requeues itself
MAX_TIME_OUTS = 1000  # of one job
IDLE_ARRAYS = 2  # arrays in a row that may end without storing anything
FIRST_POLL_SECONDS = 1.0  # between questions to Slurm, which grow rarer
LAST_POLL_SECONDS = 30.0
ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


@dataclass(frozen=True)
class Slurm(Scheduler):
    """What each job asks Slurm for."""

    partition: str | None = None
    """The partition that jobs go to. By default Slurm chooses."""
    time: str = "4:00:00"
    """A job's limit, as sbatch reads it. At least 3 minutes."""
    gpus: int = 0
    """The number of GPUs of a job, which has a worker for each."""
    cpus: int | None = None
    """The number of cores of a job: by default 1, or 4 a GPU. Without GPUs, a job has a worker for each."""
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
                from study.execution.local import Extent, execute

            plugins.load(self.plugin_files, self.plugin_modules)
            extent = Extent(self.share, self.workers, waits_for_others=False)
            execute(Store(self.runs), self.data, find_device(self.device), extent)
        except signals.Interrupted as stop:
            say("stopped by Slurm; the work in progress is saved")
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
    from study.execution.sources import plugin_modules

    root = store.root.resolve()
    logs = root.with_name(f"{root.name}-slurm")
    jobs = NamedJobs(f"girm-{digest([str(root), repr(share)])[:10]}", _clusters(request))
    job = Job(
        runs=root,
        data=data.absolute(),
        device=request.device,
        workers=request.workers or request.gpus or request.cores,
        share=share,
        plugin_files=plugins.loaded_files(),
        plugin_modules=plugin_modules(store.lock().protocol),
    )
    backlog = _Backlog(store, data, share)
    idle_arrays = 0
    while backlog.work:
        with signals.deferred() as interrupts:
            array = next((each.array for each in jobs.states() or [] if each.state not in ENDED), None)
            if array:
                say(f"job {array} is already at work on this store; waiting for it")
            else:
                count = min(request.jobs, math.ceil(len(backlog.work) / job.workers))
                array = _submit(job, request, count, jobs.name, logs)
                say(f"submitted job {array}, an array of {count}; its logs are in {logs}")
            endings = _watch(jobs, array, backlog, interrupts, deadline)
        if endings is None:
            return

        shards_before = len(backlog.shards)
        backlog = _Backlog(store, data, share)
        progressed = len(backlog.shards) > shards_before
        if not backlog.work or (backlog.only_failures and (progressed or endings == {"COMPLETED"})):
            return
        if endings == {"CANCELLED"}:
            raise RunError(f"job {array} was cancelled. Finished runs are kept; the same command resumes.")
        idle_arrays = 0 if progressed else idle_arrays + 1
        if not progressed and (idle_arrays >= IDLE_ARRAYS or endings == {"FAILED"}):
            raise RunError(f"job {array} ended without storing anything. {_last_words(logs, array)}")


class _Backlog:
    """What the store lacked when this was made, and how much of it has come in since."""

    def __init__(self, store: Store, data: Path, share: Share) -> None:
        from study.execution.queue import WorkQueue
        from study.store.repair import contents_to_resume

        contents = contents_to_resume(store)
        mine = share.of(contents.replicates)
        self.store = store
        self.profile = contents.protocol.profile
        self.shards = set(contents.shards)
        self.work = {task.unit: task.work for task in WorkQueue(contents, data, mine).tasks}
        self.total = sum(self.work.values())
        self.only_failures = not any(map(contents.is_pending, mine))

    def done(self) -> float:
        units = {path.name.partition("-")[0] for path in set(self.store.shard_paths()) - self.shards}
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
    own = users_variables(options, request.gpus)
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


def _watch(
    jobs: NamedJobs, array: str, backlog: _Backlog, interrupts: list[int], deadline: float | None
) -> set[str] | None:
    """The states in which the array's jobs ended, or None if they were cancelled from here."""
    started = ask_at = time.monotonic()
    cancelled = False
    states: Counter[str] = Counter()
    done = 0.0
    with ProgressBar(backlog.profile, backlog.total) as bar:
        while len(interrupts) < 2:
            now = time.monotonic()
            if not cancelled and (interrupts or signals.has_passed(deadline)):
                jobs.cancel()
                say(f"cancelled job {array}; it saves its work in progress")
                cancelled = True
                started = ask_at = now
            if now >= ask_at:
                ask_at = now + min(FIRST_POLL_SECONDS + (now - started) / 30, LAST_POLL_SECONDS)
                listed = jobs.states()
                done = backlog.done()
                if listed is not None:
                    states = Counter(job.state for job in listed if job.array == array)
                    if set(states) <= ENDED:
                        bar.show(done, finished=done >= backlog.total * (1 - 1e-9))
                        return None if cancelled else set(states)
            bar.show(done, remark=", ".join(f"{n} {state.lower()}" for state, n in sorted(states.items())))
            time.sleep(0.2)
    return None


def _last_words(logs: Path, array: str) -> str:
    for path in sorted(logs.glob(f"{array}_*log.out")):
        lines = path.read_text(errors="replace").strip().splitlines()
        return "\n".join([f"The end of {path}:", *lines[-5:]])
    return f"It wrote no log in {logs}: is that folder on a disk that the nodes share?"
