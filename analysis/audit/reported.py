"""The report against what the records give: results.json number by number, then the pages made from it."""

import json
import math
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from analysis import manifest
from analysis.audit.outcome import Check
from analysis.evidence.models import Json
from analysis.evidence.results import Evidence
from analysis.report import write_report
from analysis.report.compose import compose
from analysis.report.document import Document, Table
from analysis.report.formats import html, markdown, names, tables
from analysis.report.wording import listed
from study.files.outputs import sha256
from study.store.folder import Store

# results.json has twelve digits, and another machine's sums can differ in the last of them.
RELATIVE, ABSOLUTE = 1e-9, 1e-11
PICTURE = re.compile(r"(?<=='data:image/svg\+xml,)[^']*")
LABELS = ("hypothesis", "experiment", "name", "replicate")
ABSENT = object()
# What results of version 1 share with today's. The rest follows from the rules for verdicts, which differ.
LASTING = ("hypothesis", "experiment", "arms", "replicates", "estimate", "p_two_sided", "matrices")
PAGES: dict[str, Callable[[Document], bytes]] = {
    "index.html": lambda document: html.page(document, defaultdict(bytes)),
    "report.md": markdown.markdown,
}


class Report:
    """A report's folder, and which of its files are as some release of girm wrote them."""

    def __init__(self, folder: Path, results: Json) -> None:
        self.folder, self.listed = folder, manifest.read(folder)
        self.predates_manifests = not self.listed and "notes" not in results  # the two came together

    def untouched(self, name: str) -> bool:
        return self.listed.get(name) == sha256((self.folder / name).read_bytes())

    def is_foreign(self, name: str) -> bool:
        """Whether there is a manifest, and it does not count this file as the report's."""
        return bool(self.listed) and name not in self.listed

    def may_differ(self, name: str) -> bool:
        """Whether a difference from what this release writes can be another release's doing."""
        return self.predates_manifests or self.untouched(name)

    def missing(self) -> list[str]:
        """Without a manifest, only the gaps among the numbered tables can be seen."""
        tables = {
            (int(path.name[6:9]), path.suffix) for path in self.folder.glob("tables/table-[0-9][0-9][0-9]*")
        }
        numbers = range(1, max(tables)[0] + 1) if tables and not self.listed else ()
        gaps = [
            f"tables/table-{n:03}-*{end}"
            for n in numbers
            for end in (".csv", ".tex")
            if (n, end) not in tables
        ]
        return [name for name in self.listed if not (self.folder / name).is_file()] + gaps


def check_results(reported: Json, recomputed: Json, *, earlier: bool = False) -> list[Check]:
    """`earlier`: `reported` may be an earlier release's."""
    selection = Check("selection", "recomputed, it equals the report's")
    statistics = Check("statistics", "recomputed, they equal the report's")
    if earlier and reported.get("results_version") == 1:
        statistics.claim = "recomputed, the estimates and p-values equal the report's"
        statistics.notes += _changed_verdicts(reported, recomputed)
        reported, recomputed = _lasting(reported, reported), _lasting(recomputed, reported)
    for path, theirs, ours in _differences(reported, recomputed, ()):
        # The files have a check of their own.
        if path[:2] not in (("provenance", "locks"), ("provenance", "shards")):
            (selection if "selections" in path else statistics).faults.append(
                f"results.json has {_brief(theirs)} at {' > '.join(path)}; the records give {_brief(ours)}"
            )
    return [selection, statistics]


def _in_force(results: Json) -> dict[str, Json]:
    """The entries of the last protocol, which are all that version 1 has."""
    entries = (entry.get("amended") or entry for entry in results["hypotheses"])
    return {f"{entry['hypothesis']} in {entry['experiment']}": entry for entry in entries}


def _lasting(results: Json, reported: Json) -> Json:
    """The estimates, p-values and selected runs of the tests that `reported` has."""
    entries, experiments = _in_force(results), {one["name"]: one for one in results["experiments"]}

    def selected(experiment: Json, theirs: Json) -> Json:
        return {
            name: {arm: [[c["run_id"], c["outcome"]] for c in choices] for arm, choices in arms.items()}
            for name, arms in experiment["selections"].items()
            if name in theirs["selections"]
        }

    return {
        "hypotheses": {
            name: {key: entries[name].get(key) for key in LASTING} for name in _in_force(reported)
        },
        "selections": {
            one["name"]: selected(experiments[one["name"]], one) for one in reported["experiments"]
        },
    }


def _changed_verdicts(reported: Json, recomputed: Json) -> list[str]:
    notes = ["results.json is an earlier release's, whose verdicts followed other rules and are not checked"]
    today = {f"{e['hypothesis']} in {e['experiment']}": e for e in recomputed["hypotheses"]}
    for name, entry in _in_force(reported).items():
        if entry["verdict"] != today[name]["verdict"]:
            notes.append(f"{name} is {entry['verdict']} there, and {today[name]['verdict']} by today's rules")
    return notes


def _differences(theirs: Any, ours: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in ours | theirs:
            yield from _differences(theirs.get(key, ABSENT), ours.get(key, ABSENT), (*path, key))
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for place, (their, our) in enumerate(zip(theirs, ours, strict=True)):
            label = " ".join(str(our[key]) for key in LABELS if key in our) if isinstance(our, dict) else ""
            yield from _differences(their, our, (*path, label or str(place)))
    elif isinstance(theirs, float) and isinstance(ours, float):
        is_p = any(key.startswith("p_") for key in path[-2:])  # however small, its digits count
        if not math.isclose(theirs, ours, rel_tol=RELATIVE, abs_tol=0 if is_p else ABSOLUTE):
            yield path, theirs, ours
    elif theirs != ours:
        yield path, theirs, ours


def _brief(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"{len(value)} entries"
    return "nothing" if value is ABSENT else json.dumps(value, ensure_ascii=False)[:80]


def check_pages(report: Report, evidence: Evidence) -> Check:
    """Every word and number of the text formats. Pictures are left to `check_figures`."""
    reports = report.folder
    pages = [name for name in PAGES if (reports / name).is_file()]
    extra = sorted(path.relative_to(reports).as_posix() for path in reports.glob("tables/table-*"))
    shown = [*pages, "the tables"] if extra else pages
    check = Check("page", f"the text of {listed(shown)} is what the results give" if shown else "")
    check.faults += [f"{name} was deleted" for name in report.missing()]
    made = _texts(compose(evidence), pages, bool(extra)) if shown else {}
    reworded, foreign = [], []
    for name in (*pages, *extra):
        if change := _first_change((reports / name).read_bytes(), made.get(name, b"")):
            if report.is_foreign(name):
                foreign.append(name)
            elif report.may_differ(name):
                reworded.append(name)
            else:
                check.faults.append(f"{name} was edited, or is left from another report: {change}")
    if reworded:
        check.claim = ""
        check.notes.append(
            f"the text of {listed(reworded, 3)} is not this release's, so only results.json is audited; "
            "`girm report` writes it anew"
        )
    if foreign:
        check.claim = ""
        check.notes.append(f"the manifest does not list {listed(foreign, 3)}, which this report did not give")
    if "index.html" not in pages:
        check.notes.append(f"{reports} has no index.html")
    if (reports / "report.pdf").exists():
        check.notes.append("report.pdf is not checked; `girm report --format pdf` writes it anew")
    return check


def _texts(document: Document, pages: list[str], with_tables: bool) -> dict[str, bytes]:
    made = {name: PAGES[name](document) for name in pages}
    for table in document.find(Table) if with_tables else ():
        stem = f"tables/{names.table_stem(table)}"
        made |= {f"{stem}.csv": tables.as_csv(table), f"{stem}.tex": tables.as_latex(table)}
    return made


def _first_change(found: bytes, expected: bytes) -> str | None:
    lines = (PICTURE.sub("", text.decode(errors="replace")).splitlines() for text in (found, expected))
    for number, (theirs, ours) in enumerate(zip_longest(*lines, fillvalue="(the end of the file)"), 1):
        if theirs != ours:
            same = next(at for at, (a, b) in enumerate(zip_longest(theirs, ours)) if a != b)
            start = max(0, same - 20)
            return f"line {number} has {theirs[start : start + 70]!r}, not {ours[start : start + 70]!r}"
    return None


def check_figures(store: Store, report: Report) -> Check:
    """Draws every figure again. Bytes are equal only with the same matplotlib, so this is on request."""
    check, reports = Check("figures", "drawn again, they equal the report's"), report.folder
    files = sorted(path.relative_to(reports).as_posix() for path in reports.glob("figures/figure-*.svg"))
    differing: list[tuple[str, str]] = []  # the file, and the picture
    with tempfile.TemporaryDirectory() as scratch:
        write_report(store, Path(scratch), ["html", "markdown"] if files else ["html"])
        if (reports / "index.html").is_file():
            texts = (Path(at, "index.html").read_text("utf-8", "replace") for at in (reports, scratch))
            for number, (theirs, ours) in enumerate(zip_longest(*map(PICTURE.findall, texts)), 1):
                if theirs != ours:
                    differing.append(("index.html", f"picture {number} of index.html"))
        for name in files:
            fresh = Path(scratch, name)
            if not fresh.exists() or fresh.read_bytes() != (reports / name).read_bytes():
                differing.append((name, name))
    for name, picture in differing:
        if not (report.may_differ(name) or report.is_foreign(name)):
            check.faults.append(f"{picture} was edited")
    if differing and not check.faults:
        return Check("figures", notes=["they are not as this release and this matplotlib draw them"])
    return check
