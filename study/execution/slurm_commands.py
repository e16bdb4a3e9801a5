"""Slurm's own language: the options and variables of sbatch, and questions to squeue and scancel."""

import getpass
import math
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from study.errors import InputError, say

MIN_MINUTES = 3
OWN_OPTIONS = ("array", "job-name", "signal", "time", "output", "error", "ntasks", "nodes")
MEMORY_VARIABLES = ["MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"]
# What sets an option or conflicts with it, after `SBATCH_`, besides the option's own name in capitals.
VARIABLES = {
    "array": ["ARRAY_INX"],
    "bb": ["BURST_BUFFER"],
    "cpu-freq": ["CPU_FREQ_REQ"],
    "cpus-per-task": ["CPUS_PER_GPU"],
    "requeue": ["NO_REQUEUE"],
    "switches": ["REQ_SWITCH"],
    "time": ["TIMELIMIT"],
    "mem": MEMORY_VARIABLES,
    "mem-per-cpu": MEMORY_VARIABLES,
    "mem-per-gpu": MEMORY_VARIABLES,
}
GPU_VARIABLES = ["GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK"]


def minutes(text: str) -> int:
    """Reads a time limit as sbatch does: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    found = re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,7}(?::\d{1,2}){0,2})", text.strip())
    if found:
        days, clock = found.groups()
        parts = [int(part) for part in clock.split(":")]
        units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
        seconds = 86400 * int(days or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))
        if seconds >= 60 * MIN_MINUTES:
            return math.ceil(seconds / 60)
    raise InputError(
        f"--time: expected at least {MIN_MINUTES} minutes, as 90, 4:00:00 or 2-00:00:00, not '{text}'"
    )


def sbatch_options(written: Sequence[str]) -> dict[str, Any]:
    """Reads options such as `account=lab` and `exclusive`, with or without their dashes."""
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


def users_variables(options: dict[str, Any], gpus: int) -> dict[str, str]:
    """The variables that sbatch may see: not those that it would prefer to the batch script's options."""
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


class JobState(NamedTuple):
    array: str
    state: str


@dataclass(frozen=True)
class NamedJobs:
    """The user's jobs of one name. They are found by it because on another cluster an id is another job's."""

    name: str
    clusters: str | None = None  # where they are, if not on this machine's own cluster

    def states(self) -> list[JobState] | None:
        """Returns None while the controller does not answer."""
        answer = self._ask(["squeue", "--noheader", "--array", "--all", "--states=all", "--format=%F %T"])
        if answer is None:
            return None
        rows = re.findall(
            r"^(\d+) (\S+)", answer, re.MULTILINE
        )  # not the `CLUSTER: NAME` above each cluster's
        return [JobState(array, state) for array, state in rows]

    def cancel(self) -> None:
        self._ask(["scancel"])

    def _ask(self, command: list[str]) -> str | None:
        selection = [f"--name={self.name}", f"--user={getpass.getuser()}"]
        if self.clusters:
            selection.append(f"--clusters={self.clusters}")
        hiding = ("SQUEUE_", "SCANCEL_")  # these variables would hide some of the jobs
        answer = subprocess.run(
            [*command, *selection],
            env={name: value for name, value in os.environ.items() if not name.startswith(hiding)},
            capture_output=True,
            text=True,
            start_new_session=True,  # out of Ctrl-C's reach
        )
        if answer.returncode:
            say(f"{command[0]} failed: {answer.stderr.strip()}")
            return None
        return answer.stdout
