"""Runs one command so that no process of it outlives the run, or girm."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

STDOUT, STDERR = "stdout.log", "stderr.log"
POLL_SECONDS = 0.2
GRACE_SECONDS = 2  # between SIGTERM and SIGKILL, in which a launcher can stop what it started
# It leads the command's process group. If girm is killed, its input ends, and it ends the group.
WATCHDOG = ["sh", "-c", f"trap '' TERM; read line; kill -TERM 0; sleep {GRACE_SECONDS}; kill -KILL 0"]


class ScriptFailed(Exception):
    """A run gave no result. The message completes "The script ..."."""


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    folder: Path | None
    environment: Mapping[str, str]
    timeout: float | None


def execute(command: Command, logs: Path, while_waiting: Callable[[], None]) -> None:
    """Writes the command's output into `logs`. An exception from `while_waiting` ends the command."""
    started = time.monotonic()
    with _started(command, logs) as process:
        # `Popen.wait` with a timeout polls, and would add up to 50 ms to every run.
        waiting = threading.Thread(target=process.wait, daemon=True)
        waiting.start()
        while waiting.is_alive():
            if command.timeout is not None and time.monotonic() - started > command.timeout:
                raise ScriptFailed(f"ran past its timeout of {command.timeout:g} seconds")
            while_waiting()
            waiting.join(POLL_SECONDS)
    if process.returncode < 0:
        raise ScriptFailed(f"was killed by a signal ({signal.strsignal(-process.returncode)})")
    if process.returncode > 0:
        raise ScriptFailed(f"ended with the status {process.returncode}")


@contextmanager
def _started(command: Command, logs: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (
        (logs / STDOUT).open("wb") as stdout,
        (logs / STDERR).open("wb") as stderr,
        subprocess.Popen(WATCHDOG, stdin=subprocess.PIPE, process_group=0) as watchdog,
    ):
        try:
            process = subprocess.Popen(
                command.words,
                cwd=command.folder,
                env=command.environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=watchdog.pid,
            )
        except OSError as error:
            watchdog.kill()
            raise ScriptFailed(f"could not be started ({command.words[0]}: {error.strerror})") from error
        try:
            yield process
        finally:
            _end_group(watchdog.pid, process)


def _end_group(group: int, process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(group, signal.SIGTERM)
        process.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    process.kill()  # it may have left the group
    process.wait()
