"""How commands on one store share its work.

A claim only saves work. If two commands do run one unit, its shard has one name and the first write wins.

scratch/commands/TOKEN       a command that is at work; its time stamp is the lease
scratch/commands/TOKEN.lock  locked by that command, so that its own host sees its death at once
scratch/claims/UNIT.N        the token of the unit's owner. N rises when an owner dies: no claim is ever
                             taken away, so two commands cannot both take it over
"""

import platform
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock

from study.files.writing import write_whole
from study.protocol.streams import digest
from study.store.folder import Store

LEASE_SECONDS = 60.0
RENEWAL_SECONDS = 5.0


def host() -> str:
    """A name that is the same for all processes under one kernel, which see each other's locks."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return digest(boot.read_text() if boot.exists() else platform.node())[:12]


class Claims:
    """One command's presence in a store, and the units that it holds."""

    def __init__(self, store: Store) -> None:
        self.commands = store.scratch / "commands"
        self.folder = store.scratch / "claims"
        self.held: dict[str, Path] = {}
        self.host = host()
        self.token = f"{self.host}-{uuid.uuid4().hex}"
        self.renewed = -RENEWAL_SECONDS

    def __enter__(self) -> Self:
        self.commands.mkdir(parents=True, exist_ok=True)
        self.lock = self._lock(self.token)
        try:
            self.lock.acquire()
        except (OSError, NotImplementedError):  # a file system without locks: only the lease can tell
            self.token = f"unlocked-{uuid.uuid4().hex}"
        self.renew()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # whatever stays behind belongs to a dead command, and harms no one
            for unit in list(self.held):
                self.release(unit)
            (self.commands / self.token).unlink()
        self.lock.release()
        with suppress(OSError):
            Path(self.lock.lock_file).unlink()

    def renew(self) -> None:
        """Extends the lease, so call it often. It goes by the file server's clock, not this host's."""
        if time.monotonic() - self.renewed >= RENEWAL_SECONDS:
            self.commands.mkdir(parents=True, exist_ok=True)
            (self.commands / self.token).touch()
            self.now = (self.commands / self.token).stat().st_mtime
            self.renewed = time.monotonic()

    def take(self, unit: str) -> bool:
        """Claims the unit, and returns False if a living command holds it."""
        self.renew()
        generation = 0
        while unit not in self.held:
            path = self.folder / f"{unit}.{generation}"
            try:
                owner = path.read_text(errors="replace")
            except FileNotFoundError:
                if not write_whole(path, self.token.encode()):
                    return False
                self.held[unit] = path
            else:
                if self._lives(owner):
                    return False
                generation += 1
        return True

    def release(self, unit: str) -> None:
        if path := self.held.pop(unit, None):
            path.unlink(missing_ok=True)

    def others(self) -> list[str]:
        """The tokens of the other commands that are at work."""
        self.renew()
        tokens = (path.name for path in self.commands.iterdir() if not path.suffix)
        return [token for token in tokens if token != self.token and self._lives(token)]

    def _lives(self, token: str) -> bool:
        if not token.replace("-", "").isalnum():
            return False
        try:
            with (self.commands / token).open("rb"):  # opening makes NFS fetch the time stamp anew
                if self.now - (self.commands / token).stat().st_mtime > LEASE_SECONDS:
                    return False
        except FileNotFoundError:
            return False
        if not token.startswith(self.host):
            return True
        # Held, or no lock to be had just now: then the lease decides.
        with suppress(OSError), self._lock(token):
            return False
        return True

    def _lock(self, token: str) -> FileLock:
        return FileLock(self.commands / f"{token}.lock", timeout=0)
