"""Which files of a report's folder are girm's. It imports little, so that `girm run` can ask at once.

manifest.json has the SHA-256 of each file as it was written. With it girm replaces only its own files, and
the audit names a deleted file and tells an edited page from one that another release worded.
"""

import codecs
import json
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from study.errors import InputError
from study.files import outputs
from study.store.folder import Store

NAME = "manifest.json"
PAGES = {"html": "index.html", "markdown": "report.md", "pdf": "report.pdf"}
RUNS = "assets/runs.js"
ASSETS = (
    *("assets/report.css", "assets/report.js", "assets/runs-table.js"),
    *("assets/tabulator.min.js", "assets/tabulator.min.css", "assets/tabulator-license.txt"),
)
WEB_FILES = ("runs.html", "record.html", "glossary.html", RUNS, *ASSETS)  # of every study, beside index.html
FILES = "|".join(
    [
        *map(re.escape, ["results.json", *PAGES.values(), *WEB_FILES]),
        r"(hypothesis|experiment)-\d+-[a-z0-9-]*\.html",
        r"figures/figure-\d{3,}[a-z0-9-]*\.(svg|pdf|csv)",
        r"tables/table-\d{3,}[a-z0-9-]*\.(csv|tex)",
    ]
)


def read(reports: Path) -> dict[str, str]:
    """File -> hash. Empty if the manifest is absent or damaged, so that it then vouches for nothing."""
    try:
        return dict(json.loads((reports / NAME).read_bytes()).items())
    except (OSError, ValueError, AttributeError):
        return {}


def folder(reports: Path) -> outputs.Folder:
    return outputs.Folder(reports, "--reports", NAME, FILES, _unlisted(reports))


def formats_to_write(store: Store, reports: Path, asked: Iterable[str]) -> set[str]:
    """Returns the formats asked for and those that the folder has. Refuses if a file would be lost."""
    if any(reports.resolve().is_relative_to(own.resolve()) for own in store.folders()):
        raise InputError(f"--reports: {reports} is inside the store, which only takes records. Name another.")
    formats = set(asked)
    needed = ["results.json", *(PAGES[name] for name in formats & PAGES.keys())]
    if "html" in formats:
        needed += WEB_FILES
    formats |= formats_of(folder(reports).check(needed))
    if "pdf" in formats:
        try:
            require_typst()
        except InputError as error:
            raise InputError(f"{reports / PAGES['pdf']} must be written again or deleted: {error}") from error
    return formats


def formats_of(names: Collection[str]) -> set[str]:
    """The formats that these files belong to. Pages bring their own SVG and CSV files, which tell nothing."""
    formats = {name for name, page in PAGES.items() if page in names}
    if any(name.endswith(".tex") for name in names):
        formats.add("tables")
    if any(name.startswith("figures/") and name.endswith(".pdf") for name in names):
        formats.add("figures")
    return formats


def require_typst() -> None:
    if find_spec("typst") is None:
        raise InputError("a PDF needs the typst package: pip install typst")


def _unlisted(reports: Path) -> tuple[str, ...]:
    """What girm 0.1 wrote, which had no manifest, and the formats that 0.2 dropped from its own."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        results = json.loads((reports / "results.json").read_bytes())
        if results["results_version"] == 1:
            provenance = results["provenance"]
            protocols = [provenance["first_protocol_hash"]]
            protocols += [amendment["protocol_hash"] for amendment in provenance["amendments"]]
            tables = _numbered(reports, "tables/table", "csv", lambda text: text.startswith(codecs.BOM_UTF8))
            found = {
                "results.json",
                *_pages(reports, [protocol[:12].encode() for protocol in protocols]),
                *_numbered(reports, "figures/figure", "svg", lambda text: text.startswith(b"<svg")),
                *_numbered(reports, "figures/figure", "pdf", lambda text: b"/Producer" not in text),
                *tables,
                *(name.replace(".csv", ".tex") for name in tables),
            }
            present = (name for name in found - read(reports).keys() if (reports / name).is_file())
            return tuple(sorted(name for name in present if re.fullmatch(FILES, name)))
    return ()


def _pages(reports: Path, protocols: list[bytes]) -> list[str]:
    """Finds the pages that name one of the study's protocols. A PDF is known by its typesetter's name."""
    marks = {"index.html": protocols, "report.md": protocols, "report.pdf": [b"Typst"]}
    present = {name: (reports / name).read_bytes() for name in marks if (reports / name).is_file()}
    return [name for name, content in present.items() if any(mark in content for mark in marks[name])]


def _numbered(reports: Path, prefix: str, suffix: str, is_ours: Callable[[bytes], bool]) -> list[str]:
    """The files in girm's form whose numbers run from 1 without a gap."""
    found: list[str] = []
    for number in count(1):
        paths = reports.glob(f"{prefix}-{number:03}[a-z-]*.{suffix}")
        if not (own := [path for path in paths if path.is_file() and is_ours(path.read_bytes())]):
            break
        found += [path.relative_to(reports).as_posix() for path in own]
    return found
