"""The report against what the records give: results.json number by number, then the pages made from it."""

import json
import math
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from analysis import manifest
from analysis.audit.outcome import Check
from analysis.evidence.models import Json
from analysis.evidence.results import RESULTS_VERSION, Evidence, analyse
from analysis.report.folder import pictures, texts
from analysis.report.pages import Site
from analysis.wording import listed
from study.files.outputs import sha256
from study.store.contents import Contents
from study.store.folder import Store

# results.json has twelve digits, and another machine's sums can differ in the last of them.
RELATIVE = 1e-9
ABSOLUTE = 1e-11
LABELS = ("hypothesis", "experiment", "name", "replicate")
ABSENT = object()


class Report:
    """A report's folder, and which of its files are as some release of girm wrote them."""

    def __init__(self, folder: Path, results: Json) -> None:
        self.folder = folder
        self.listed = manifest.read(folder)
        self.version = results.get("results_version")

    def present(self) -> list[str]:
        """The files that have the name of a report's, whoever wrote them."""
        paths = [*self.folder.glob("*"), *self.folder.glob("*/*")]
        names = (path.relative_to(self.folder).as_posix() for path in paths if path.is_file())
        return sorted(name for name in names if re.fullmatch(manifest.FILES, name))

    def untouched(self, name: str) -> bool:
        return self.listed.get(name) == sha256((self.folder / name).read_bytes())

    def may_differ(self, name: str) -> bool:
        """Whether a difference from what this release writes can be another release's doing."""
        return self.untouched(name) or (not self.listed and self.version != RESULTS_VERSION)

    def is_foreign(self, name: str) -> bool:
        """Whether there is a manifest, and it does not count this file as the report's."""
        return bool(self.listed) and name not in self.listed


def check_results(reported: Json, recomputed: Json, *, earlier: bool = False) -> list[Check]:
    """`earlier` says that an earlier release may have written `reported`, which is then not compared."""
    if earlier and reported.get("results_version") != RESULTS_VERSION:
        note = "results.json is an earlier release's; `girm report` writes it anew, and can then be audited"
        return [Check("selection", notes=[note]), Check("statistics", notes=[note])]
    selection = Check("selection", "recomputed, it equals the report's")
    statistics = Check("statistics", "recomputed, they equal the report's")
    for path, theirs, ours in _differences(reported, recomputed, ()):
        # The files have a check of their own.
        if path[:2] not in (("provenance", "locks"), ("provenance", "shards")):
            (selection if "selections" in path else statistics).faults.append(
                f"results.json has {_brief(theirs)} at {' > '.join(path)}; the records give {_brief(ours)}"
            )
    return [selection, statistics]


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
    """Makes every text file again and compares it. Pictures and the PDF are held to the manifest's hashes."""
    present = [name for name in report.present() if name != "results.json"]
    formats = manifest.formats_of(present)
    made = texts(Site(evidence), evidence, formats) if formats else {}
    check = Check("page")
    check.faults += [f"{name} was deleted" for name in report.listed if not (report.folder / name).is_file()]
    reworded = []
    foreign = []
    for name in present:
        content = (report.folder / name).read_bytes()
        if name.endswith((".svg", ".pdf")):
            if name in report.listed and not report.untouched(name):
                check.faults.append(f"{name} was edited")
        elif content == made.get(name):
            continue
        elif report.is_foreign(name):
            foreign.append(name)
        elif report.may_differ(name):
            reworded.append(name)
        elif formats:
            change = _first_change(content, made.get(name, b""))
            check.faults.append(f"{name} was edited, or is left from another report: {change}")
    if reworded:
        check.notes.append(
            f"the text of {listed(reworded, 3)} is not this release's, so only results.json is audited; "
            "`girm report` writes it anew"
        )
    if foreign:
        check.notes.append(f"the manifest does not list {listed(foreign, 3)}, which this report did not give")
    if formats and not check.notes:
        check.claim = "every page, table and figure's data is what the results give"
    if "html" not in formats:
        check.notes.append(f"{report.folder} has no index.html")
    if "pdf" in formats:
        check.notes.append("the text of report.pdf is not checked; `girm report --format pdf` writes it anew")
    return check


def _first_change(found: bytes, expected: bytes) -> str:
    lines = (text.decode(errors="replace").splitlines() for text in (found, expected))
    for number, (theirs, ours) in enumerate(zip_longest(*lines, fillvalue="(the end of the file)"), 1):
        if theirs != ours:
            same = next(at for at, (a, b) in enumerate(zip_longest(theirs, ours)) if a != b)
            start = max(0, same - 20)
            return f"line {number} has {theirs[start : start + 70]!r}, not {ours[start : start + 70]!r}"
    return "its lines end differently"


def check_figures(store: Store, report: Report) -> Check:
    """Draws every figure again. Bytes are equal only with the same matplotlib, so this is on request."""
    drawn = pictures(Site(analyse(Contents(store))), ["svg"])
    differing = [
        name
        for name in report.present()
        if name.endswith(".svg") and (report.folder / name).read_bytes() != drawn.get(name)
    ]
    edited = [name for name in differing if not (report.may_differ(name) or report.is_foreign(name))]
    if differing and not edited:
        return Check("figures", notes=["they are not as this release and this matplotlib draw them"])
    check = Check("figures", "drawn again, they equal the report's")
    check.faults += [f"{name} was edited" for name in edited]
    return check
