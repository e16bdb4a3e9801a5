"""Writing a report's folder."""

import json
from collections.abc import Iterable
from pathlib import Path

from analysis import manifest
from analysis.evidence.models import Json
from analysis.evidence.results import analyse
from analysis.evidence.workers import spread_over_workers
from analysis.report.charts import Kind
from analysis.report.compose import compose
from analysis.report.document import Document, Figure, Table
from analysis.report.drawing import draw
from analysis.report.formats import html, markdown, names, pdf, tables
from study.errors import InputError, expected_one_of
from study.store.contents import Contents
from study.store.folder import Store

# Each format, and the drawings that it needs.
DRAWINGS: dict[str, tuple[Kind, ...]] = {
    "html": ("svg",),
    "markdown": ("svg",),
    "pdf": ("svg",),
    "figures": ("svg", "pdf"),
    "tables": (),
}
FORMATS = (*DRAWINGS, "all")
PANELS_A_BATCH = 12
PANELS_FOR_WORKERS = 60  # as PDF; fewer are drawn sooner than workers start
INDENTED = 4  # levels of results.json


def write_report(store: Store, reports: Path, formats: Iterable[str] = ("html",)) -> Json:
    """Write results.json, the given formats and those that `reports` has, and return the results.

    Everything is made before anything is written, so a failure leaves the last report as it was.
    """
    wanted = manifest.formats_to_write(store, Path(reports), chosen_formats(formats))
    evidence = analyse(Contents(store))
    results, files = evidence.json, _render(compose(evidence), wanted)
    files["results.json"] = f"{_json(results)}\n".encode()
    manifest.folder(Path(reports)).write(files)
    return results


def chosen_formats(formats: Iterable[str]) -> set[str]:
    """Checked before any work is done."""
    wanted = {name.strip().casefold() for given in formats for name in given.split(",")}
    for name in sorted(wanted - set(FORMATS)):
        raise InputError(f"unknown format '{name}': {expected_one_of(name, FORMATS)}")
    wanted = set(DRAWINGS) if "all" in wanted else wanted
    if "pdf" in wanted:
        pdf.require_typst()
    return wanted


def _json(value: object, depth: int = 0) -> str:
    """Only the upper levels are indented, which saves two fifths of the bytes."""
    if not (value and isinstance(value, dict | list)) or depth == INDENTED:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    if isinstance(value, dict):
        ends, items = "{}", [f"{_json(key)}: {_json(item, depth + 1)}" for key, item in value.items()]
    else:
        ends, items = "[]", [_json(item, depth + 1) for item in value]
    indent = "\n" + " " * depth
    return f"{ends[0]}{indent} {f',{indent} '.join(items)}{indent}{ends[1]}"


def _render(document: Document, wanted: set[str]) -> dict[str, bytes]:
    drawn = _drawings(document, sorted({kind for name in wanted for kind in DRAWINGS[name]}))
    files: dict[str, bytes] = {}
    if wanted & {"markdown", "figures"}:
        files |= {f"figures/{stem}.svg": content for stem, content in drawn["svg"].items()}
    if "figures" in wanted:
        files |= {f"figures/{stem}.pdf": content for stem, content in drawn["pdf"].items()}
    if "tables" in wanted:
        for table in document.find(Table):
            stem = f"tables/{names.table_stem(table)}"
            files |= {f"{stem}.csv": tables.as_csv(table), f"{stem}.tex": tables.as_latex(table)}
    if "markdown" in wanted:
        files["report.md"] = markdown.markdown(document)
    if "pdf" in wanted:
        files["report.pdf"] = pdf.pdf(document, drawn["svg"])
    if "html" in wanted:
        files["index.html"] = html.page(document, drawn["svg"])
    return files


def _drawings(document: Document, kinds: list[Kind]) -> dict[Kind, dict[str, bytes]]:
    """kind -> file stem -> content."""
    if not kinds:
        return {}
    figures = list(document.find(Figure))
    stems = [stem for figure in figures for stem in names.panel_stems(figure)]
    panels = [panel for figure in figures for panel in figure.panels]
    batches = [(panels[at : at + PANELS_A_BATCH], kinds) for at in range(0, len(panels), PANELS_A_BATCH)]
    worthwhile = "pdf" in kinds and len(panels) >= PANELS_FOR_WORKERS
    drawn = [one for batch in spread_over_workers(draw, batches, worthwhile) for one in batch]
    return {kind: {stem: one[kind] for stem, one in zip(stems, drawn, strict=True)} for kind in kinds}
