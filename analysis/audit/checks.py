"""The audit: every check that needs neither torch nor data, in order."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from analysis.audit.files import check_files, check_protocol, damaged_shards, file_hashes, fingerprint
from analysis.audit.outcome import Check
from analysis.audit.records import check_records
from analysis.audit.reported import Report, check_figures, check_pages, check_results
from analysis.evidence.choices import require_strategies
from analysis.evidence.models import Json, Results
from analysis.evidence.registration import as_stopped
from analysis.evidence.results import analyse
from study.errors import InputError, RunError
from study.store.contents import Contents
from study.store.folder import Store
from study.store.lock import FORMAT_VERSION, registered

ORDER = ("protocol", "files", "runs", "follow-ups", "selection", "statistics", "page", "figures")
# The conclusions that results.json has gained since girm 0.3, within the same `results_version`.
SINCE_0_3 = {"rankings", "relevant_interpretations", "answer", "verdicts", "qualified", "beside", "leading"}
SINCE_0_3 |= {"erm_outcome", "expectations", "finding", "penalised"}


@dataclass
class Audit:
    checks: dict[str, Check]
    fingerprint: str
    contents: Contents | None = None  # None if a lock cannot be read
    results: Results | None = None  # recomputed from the records; None if they are too damaged

    @property
    def faults(self) -> list[str]:
        return [f"{check.name}: {fault}" for check in self.checks.values() for fault in check.faults]

    @property
    def registration(self) -> str | None:
        return self.contents.locks[registered(self.contents.locks)].hash() if self.contents else None

    def add(self, *checks: Check) -> None:
        self.checks |= {check.name: check for check in checks}

    @contextmanager
    def blaming(self, name: str, what: str) -> Iterator[None]:
        """Forged files can break the analysis anywhere. That is a finding, and the other checks go on."""
        try:
            yield
        except (RunError, InputError) as error:
            self.checks[name].faults.append(str(error))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            self.checks[name].faults.append(f"{what} ({type(error).__name__}: {error})")


def audit(store: Store, reports: Path, *, figures: bool = False) -> Audit:
    """Checks the whole store, because the confirmatory tests share their error rate. Writes nothing."""
    if not store.shard_paths() and not store.exists():
        store.locks()  # refuses a folder that never was a store
    if not (reports / "results.json").is_file():
        raise InputError(f"{reports} has no results.json to audit. Give --reports, or run `girm report`.")
    hashes = file_hashes(store)
    found = Audit({name: Check(name) for name in ORDER}, fingerprint(hashes))
    reported = None
    with found.blaming("statistics", "results.json is damaged"):
        reported = dict(json.loads((reports / "results.json").read_bytes()).items())
        found.add(check_files(hashes, reported))
    with found.blaming("protocol", "the protocol cannot be planned"):
        if not store.exists():
            raise RunError("lock.json, which holds the protocol, is missing")
        found.contents = Contents(store)
        found.add(check_protocol(store, found.contents.locks))
    damaged = damaged_shards(store)
    found.checks["files"].faults += damaged
    if found.contents and not damaged:
        require_strategies(found.contents.locks[registered(found.contents.locks) :])
        with found.blaming("runs", "the records are malformed"):
            found.contents = as_stopped(found.contents)
            found.add(*check_records(found.contents))
        _recompute(found, found.contents, reports, reported)
    if figures and found.results:
        with found.blaming("figures", "they cannot be drawn"):
            found.add(check_figures(store, Report(reports, reported or {})))
    elif not figures:
        found.checks["figures"].notes.append("--figures draws them again and compares")
    return found


def _recompute(found: Audit, contents: Contents, reports: Path, reported: Json | None) -> None:
    with found.blaming("statistics", "they cannot be recomputed from these records"):
        evidence = analyse(contents)
        found.results = evidence.results
    if found.results is None or reported is None:
        return
    report = Report(reports, reported)
    # Only a store that an earlier release froze can have that release's report.
    earlier = contents.locks[-1].format_version < FORMAT_VERSION and report.may_differ("results.json")
    lacks_conclusions = "rankings" not in reported and report.may_differ("results.json")
    recomputed = _without_later_keys(evidence.json, reported) if lacks_conclusions else evidence.json
    compared = check_results(reported, recomputed, earlier=earlier)
    found.add(*compared)
    if found.checks["files"].faults:
        found.checks["page"].notes.append("it was made from other files than these")
        return
    # From results.json where it is right, so that another machine's last digits do not show in the text.
    trusted = not lacks_conclusions and not any(check.faults or check.notes for check in compared)
    with found.blaming("page", "it cannot be made from the results"):
        shown = replace(evidence, results=Results.model_validate(reported)) if trusted else evidence
        found.add(check_pages(report, shown))


def _without_later_keys(ours: Any, theirs: Any) -> Any:
    """Leaves out of recomputed results what a report of girm 0.3 cannot have. All else is still compared."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        kept = [key for key in ours if key in theirs or key not in SINCE_0_3]
        return {key: _without_later_keys(ours[key], theirs.get(key)) for key in kept}
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return list(map(_without_later_keys, ours, theirs))
    return ours
