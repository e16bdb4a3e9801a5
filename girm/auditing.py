"""An audit from start to end: the checks, the chains from verdicts to runs, replays and the bundle."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from analysis.audit import LIMITS, Check, audit, chain, terminal
from analysis.audit.bundle import pack
from analysis.tables.tidy import named_experiments
from girm import folders
from girm.commands.replay import replay_json, replay_lines
from study.errors import InputError, RunError
from study.files import outputs
from study.protocol.schema import Protocol
from study.store.contents import Contents
from study.store.folder import Store

if TYPE_CHECKING:
    from study.replay.retraining import Replay


class Trail:
    """A store's audit, with the chains that lead from the chosen verdicts to their runs.

    The checks always cover the whole store. `hypothesis` and `experiment` choose the chains.
    """

    def __init__(
        self, store: Store, reports: Path, hypothesis: str | None, experiment: str | None, *, figures: bool
    ) -> None:
        self.hypothesis = hypothesis
        self.experiments: list[str] = []
        protocols = _readable_protocols(store)
        if protocols:
            self.experiments = [one.name for one in named_experiments(protocols[-1], experiment)]
            if hypothesis is not None:
                self.hypothesis = chain.named_hypothesis(protocols, hypothesis)
        self.audit = audit(store, reports, figures=figures)
        self.chains: list[chain.Chain] = []
        self.replays: list[Replay] = []
        self.bundle: Path | None = None
        results = self.audit.results
        if results:
            with self.audit.blaming("selection", "the chain cannot be followed"):
                self.chains = chain.chains(results, self.hypothesis, self.experiments if experiment else None)
            if self.hypothesis and not self.chains and not self.audit.faults:
                where = experiment or "any experiment"
                raise InputError(f"{self.hypothesis} does not apply to {where}: its arms are absent")
        self.audit.add(Check("replay", notes=["--replay N retrains N runs and compares"]))

    def replay(self, count: int, seed: int, retrain: Callable[[Contents, list[str]], list["Replay"]]) -> None:
        """Retrain some runs, first those on which a verdict turns.

        On other hardware or software a difference is no fault, but then the check is not passed either.
        """
        check = Check("replay")
        self.audit.add(check)
        contents = self.audit.contents
        if not (contents and self.audit.results):
            return
        try:
            chosen = chain.runs_to_replay(contents, self.chains, self.experiments, count, seed)
            self.replays = retrain(contents, chosen)
        except RunError as error:
            check.faults.append(str(error))
        for replay in self.replays:
            summary, *details = replay_lines(replay)
            if replay.contradicts:
                check.faults.append(f"{summary}: {details[0].strip()}")
            else:
                check.notes += [summary, *details]
        total = len(self.replays)
        differing = len([replay for replay in self.replays if replay.differences])
        if total and not differing:
            check.claim = f"{total:,} of {total:,} retrained runs equal their records exactly"
        elif differing and not check.faults:
            check.notes.insert(0, f"{differing:,} of {total:,} retrained runs differ from their records")

    def write_bundle(self, path: Path) -> None:
        """Pack the chains' evidence into a zip, unless the audit has found a fault."""
        found = self.audit
        if found.contents and found.results and not found.faults:
            outputs.write_file(path, pack(found.contents, found.results, self.chains), "--bundle")
            self.bundle = path

    def lines(self, *, brief: bool) -> Iterator[str]:
        return terminal.lines(self.audit, self.chains, every_arm=self.hypothesis is not None, brief=brief)

    def to_json(self) -> dict[str, Any]:
        found = self.audit
        locks = found.contents.locks if found.contents else []
        return {
            "ok": not found.faults,
            "faults": found.faults,
            "checks": [{"state": check.state} | asdict(check) for check in found.checks.values()],
            "registration": found.registration,
            "protocol_hashes": [lock.protocol_hash for lock in locks],
            "fingerprint": found.fingerprint,
            "hypotheses": [one.to_json() for one in self.chains],
            "replays": [replay_json(replay) for replay in self.replays],
            "bundle": str(self.bundle) if self.bundle else None,
            "limits": LIMITS,
        }


def report_folder(store: Store, reports: Path | None, profile: str | None) -> Path:
    """Unless it is given, the report is that of the store's own profile."""
    protocols = _readable_protocols(store)
    return folders.reports_folder(reports, protocols[-1].profile if protocols else profile or store.root.name)


def _readable_protocols(store: Store) -> list[Protocol]:
    """The list is empty if a lock is damaged or gone, which the audit then reports."""
    try:
        return [lock.protocol for lock in store.locks()] if store.exists() else []
    except RunError:
        return []
