"""Writing a report's folder."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

from analysis import manifest
from analysis.evidence.models import Json
from analysis.evidence.results import Evidence, analyse
from analysis.evidence.run_table import run_table
from analysis.report.charts import looks
from analysis.report.formats.markdown import markdown
from analysis.report.formats.pdf import pdf
from analysis.report.formats.tables import as_csv, as_latex, rows_of
from analysis.report.pages import Site
from study.errors import InputError, expected_one_of
from study.store.contents import Contents
from study.store.folder import Store

FORMATS = ("html", "markdown", "pdf", "figures", "tables", "all")
FIGURES_FOR_WORKERS = 25  # fewer are drawn sooner than workers start
MOST_WORKERS = 4  # each holds its own copy of pandas and matplotlib
FEW_VALUES = 1900  # so that a letter takes at most two bytes
INDENTED = 4  # levels of results.json


def write_report(store: Store, reports: Path, formats: Iterable[str] = ("html",)) -> Json:
    """Write results.json, the given formats and those that `reports` has, and return the results.

    Everything is made before anything is written, so a failure leaves the last report as it was.
    """
    wanted = manifest.formats_to_write(store, Path(reports), chosen_formats(formats))
    evidence = analyse(Contents(store))
    site = Site(evidence)
    with ThreadPoolExecutor(1) as beside:  # the texts are made while the workers draw
        being_made = beside.submit(texts, site, evidence, wanted)
        drawn = {}
        if wanted - {"tables"}:
            drawn = pictures(site, ["svg", "pdf"] if "figures" in wanted else ["svg"])
        made = being_made.result()
    if wanted & {"html", "markdown", "figures"}:
        made |= drawn
    if "pdf" in wanted:
        svgs = {name: content for name, content in drawn.items() if name.endswith(".svg")}
        made["report.pdf"] = pdf(evidence.results.title, site.printed, svgs)
    made["results.json"] = f"{_json(evidence.json)}\n".encode()
    manifest.folder(Path(reports)).write(made)
    return evidence.json


def chosen_formats(formats: Iterable[str]) -> set[str]:
    """Refuses an unknown format, or one that cannot be written here, before any work is done."""
    wanted = {name.strip().casefold() for given in formats for name in given.split(",")}
    for name in sorted(wanted - set(FORMATS)):
        raise InputError(f"unknown format '{name}': {expected_one_of(name, FORMATS)}")
    if "all" in wanted:
        wanted = set(FORMATS) - {"all"}
    if "pdf" in wanted:
        manifest.require_typst()
    return wanted


def texts(site: Site, evidence: Evidence, formats: set[str]) -> dict[str, bytes]:
    """The files of these formats that need no drawing, by their names in the folder."""
    made: dict[str, bytes] = {}
    if "html" in formats:
        made |= {name: site.html(name) for name in site.pages}
        made |= {name: files("analysis.report").joinpath(name).read_bytes() for name in manifest.ASSETS}
        made[manifest.RUNS] = _runs_script(evidence)
    if "markdown" in formats:
        made["report.md"] = markdown(site.printed)
    if formats & {"html", "markdown", "figures"}:
        made |= {f"{figure.stem}.csv": as_csv(figure.chart.data(), digits=6) for figure in site.figures}
    if formats & {"html", "tables"}:
        made |= {f"{table.stem}.csv": as_csv(rows_of(table.element)) for table in site.tables}
    if "tables" in formats:
        made |= {f"{table.stem}.tex": as_latex(table.element, table.caption) for table in site.tables}
    return made


def pictures(site: Site, formats: list[str]) -> dict[str, bytes]:
    """Every figure in each of these formats. The result is the same with any number of workers."""
    # These take seconds to import, and an audit or a summary needs neither.
    from joblib import Parallel, cpu_count, delayed

    from analysis.report.drawing import draw

    figures = site.figures
    arms = looks(site.results)
    workers = min(MOST_WORKERS, cpu_count()) if len(figures) >= FIGURES_FOR_WORKERS else 1
    drawn = Parallel(n_jobs=workers)(delayed(draw)(figure, arms, formats) for figure in figures)
    pairs = zip(figures, drawn, strict=True)
    return {f"{figure.stem}.{kind}": own[kind] for figure, own in pairs for kind in formats}


def _runs_script(evidence: Evidence) -> bytes:
    """The runs as a script, since a page on the disk may not read a JSON file.

    A column with few distinct values holds each once, and one letter for each run's place among them.
    """
    columns = []
    for (kind, name), column in run_table(evidence).items():
        packed: Json = {"kind": kind, "name": name, "values": column}
        places = {value: place for place, value in enumerate(dict.fromkeys(column))}
        if len(places) <= FEW_VALUES:
            letters = "".join(chr(ord("0") + places[value]) for value in column)
            packed |= {"values": list(places), "places": letters}
        columns.append(packed)
    pools = {entry.experiment: entry.pooled for entry in evidence.results.every_entry if entry.pooled}
    content = {"columns": columns, "pools": list(pools.items()), "hashes": evidence.results.provenance.shards}
    return f"const RUNS = {json.dumps(content, ensure_ascii=False, separators=(',', ':'))};\n".encode()


def _json(value: object, depth: int = 0) -> str:
    """Only the upper levels are indented, which saves two fifths of the bytes."""
    if not (value and isinstance(value, dict | list)) or depth == INDENTED:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    if isinstance(value, dict):
        opening, closing = "{", "}"
        items = [f"{_json(key)}: {_json(item, depth + 1)}" for key, item in value.items()]
    else:
        opening, closing = "[", "]"
        items = [_json(item, depth + 1) for item in value]
    indent = "\n" + " " * depth
    return f"{opening}{indent} {f',{indent} '.join(items)}{indent}{closing}"
