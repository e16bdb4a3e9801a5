"""The report's files, as a user gets them."""

import csv
import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from analysis.report import folder, write_report
from analysis.report.charts import Chart, Figure
from analysis.report.drawing import draw
from analysis.report.formats.tables import as_latex
from study.errors import InputError
from study.store.folder import Store
from tests.report.conftest import HOSTILE, PDF
from tests.report.page import Page, page_of, sheet
from tests.synthetic_store import HYPOTHESES, arm, experiment, protocol, write_store

SVG = "{http://www.w3.org/2000/svg}"


def files_of(reports):
    return {path.relative_to(reports): path.read_bytes() for path in reports.rglob("*") if path.is_file()}


def small_store(root, name="planted", **fields):
    own = experiment(name, 2, 1, arms=[arm("erm", "erm", "baseline"), arm("A1")])
    return write_store(root, protocol(own, hypotheses=HYPOTHESES[1:2], **fields))


def texts_of(path):
    return [text.text for text in ElementTree.parse(path).iter(f"{SVG}text")]


def test_the_command_imports_no_torch_and_a_copied_store_gives_the_same_bytes(planted, tmp_path):
    shutil.copytree(planted.store.root, tmp_path / "runs" / "other")
    (tmp_path / "matplotlibrc").write_text("font.size: 20\nlines.markersize: 20\ntext.usetex: True\n")
    command = [sys.executable, "-X", "importtime", "-m", "girm", "report", "--profile", "other", "--json"]
    command += ["--format", "HTML", "--format", "tables"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert json.loads(done.stdout) == planted.results
    assert "pandas" in done.stderr and not re.search(r"\| +torch\b", done.stderr)
    assert files_of(tmp_path / "reports" / "synthetic") == files_of(planted.reports)


def test_workers_give_the_same_bytes(hostile, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "FIGURES_FOR_WORKERS", 0)
    write_report(hostile.store, tmp_path, ["markdown", *PDF])
    (tmp_path / "manifest.json").unlink()  # it lists the formats
    again = files_of(tmp_path)
    assert len(again) > 10 and again.items() <= files_of(hostile.reports).items()


def test_every_link_leads_to_a_file_of_the_report(planted, hostile):
    for reports in (planted.reports, hostile.reports):
        pages = {path.name: page_of(reports, path.name) for path in reports.glob("*.html")}
        for name, page in pages.items():
            assert len(page.ids) == len(set(page.ids))
            for link in page.links + page.images:
                file, _, anchor = link.partition("#")
                assert (reports / (file or name)).is_file()
                assert not anchor or file == "runs.html" or anchor in pages[file].ids


def test_every_figure_has_its_data_and_its_file_keeps_its_caption(planted):
    words = " ".join(page_of(planted.reports, path.name).words for path in planted.reports.glob("*.html"))
    pictures = sorted(planted.reports.glob("figures/*.svg"))
    assert len(pictures) > 8
    for number, path in enumerate(pictures, 1):
        caption = re.search(rf"Figure {number}\. .*?(?= SVG CSV)", words)[0]
        assert caption.replace(" ", "") in "".join(texts_of(path)).replace(" ", "")
        assert len(path.with_suffix(".csv").read_text("utf-8").splitlines()) > 1


def test_the_curves_over_the_penalty_weight_name_every_arm_in_the_colour_that_it_has_elsewhere(planted):
    penalised = {one["name"] for one in planted.results["experiments"][0]["arms"] if one["mechanism"]}
    assert {mark["label"] for mark in sheet(planted.reports, "penalty-weight-planted")} == penalised

    def legend(pattern):
        (path,) = planted.reports.glob(pattern)
        svg = path.read_text("utf-8")
        colours = dict(re.findall(r"\.(c\d+)\{fill: (#\w+)", svg))
        found = re.findall(r'<use [^>]*class="(c\d+)"/>(?:</?g>)*<text[^>]*>([^<]+)', svg)
        return {name: colours[style] for style, name in found if name in penalised}

    curves, rankings = legend("figures/*-penalty-weight-*.svg"), legend("figures/*-rankings-*.svg")
    assert set(curves) == penalised and len(set(curves.values())) == len(penalised)
    assert len(rankings) == 6 and rankings.items() <= curves.items()


def test_a_mark_and_its_interval_stand_where_the_axis_says():
    chart = Chart("dots", "name")
    chart.panel("title", "axis").add("arm", 20.0, interval=(0.0, 40.0))
    drawn = draw(Figure("stem", chart, "caption"), {}, ["svg", "pdf"])
    svg = drawn["svg"].decode()
    ticks = {label: float(x) for x, label in re.findall(r'<text[^>]* x="([\d.]+)"[^>]*>(\d+)<', svg)}
    dot = re.search(r'<use [^>]* x="([\d.]+)"', svg)[1]
    style = re.search(r"\.(c\d+)\{fill: none; stroke: #222222", svg)[1]
    bar = re.search(rf'd="M ([\d.]+) [\d.]+ L ([\d.]+) [^>]*class="{style}"', svg).groups()
    assert [float(x) for x in (dot, *bar)] == pytest.approx([ticks[x] for x in ("20", "0", "40")], abs=0.11)
    assert drawn["pdf"].startswith(b"%PDF")


def test_csv_holds_the_unrounded_numbers(planted):
    row, entry = sheet(planted.reports, "h1-planted-other-analyses")[0], planted.results["hypotheses"][0]
    found = [float(row[column]) for column in ("Effect", "Effect lower", "Effect upper", "p")]
    assert found == [entry["estimate"], *entry["interval"], entry["p_two_sided"]]


def test_names_stay_text_on_the_pages_and_in_their_figures(hostile):
    for pattern in ("record.html", "hypothesis-*", "experiment-1-*"):
        page = page_of(hostile.reports, pattern)
        assert page.tags.count("script") == 1 and all(name in page.words for name in HOSTILE)
    assert set(HOSTILE) <= {text for path in hostile.reports.glob("figures/*.svg") for text in texts_of(path)}


def test_names_stay_text_in_markdown(hostile):
    source = (hostile.reports / "report.md").read_text(encoding="utf-8")
    page = Page(MarkdownIt().enable("table").render(source))
    assert "script" not in page.tags and "table" in page.tags and not page.links
    assert all(f" {name} " in page.words for name in HOSTILE)
    assert page.images and all((hostile.reports / image).exists() for image in page.images)


def test_names_stay_text_in_tables(hostile):
    sheets = [path.read_text(encoding="utf-8-sig") for path in hostile.reports.glob("*/*.csv")]
    cells = {cell for text in sheets for row in csv.reader(text.splitlines()) for cell in row}
    assert {"'=1+1", "a_b%#", "<script>"} <= cells
    assert not any(cell.startswith(("=", "+", "@")) for cell in cells)
    latex = "".join(path.read_text(encoding="utf-8") for path in hostile.reports.glob("tables/*.tex"))
    assert r"a\_b\%\#" in latex and r"\$x\textasciicircum{}\$ \textbackslash{}b" in latex
    assert latex.isascii() and not re.search(r"(?<!\\)[%#_]|[<>|]", re.sub(r"\\resizebox.*", "", latex))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_a_wide_long_table_with_hostile_names_fits_latex_pages(tmp_path):
    table = ElementTree.Element("table")
    for count in range(50):
        row = ElementTree.SubElement(table, "tr")
        for text in (f"β{count}", *HOSTILE, "some words " * (count % 9)):
            ElementTree.SubElement(row, "td").text = text
    (tmp_path / "t.tex").write_bytes(as_latex(table, " ".join(HOSTILE)))
    source = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{t}\end{document}"
    command = ["pdflatex", "-halt-on-error", source]
    log = subprocess.check_output(command, cwd=tmp_path, stdin=subprocess.DEVNULL, text=True)
    assert "Overfull" not in log and "too large" not in log
    assert (tmp_path / "t.tex").read_text().count(r"$\beta$") > len(table)


@pytest.mark.skipif(not (PDF and shutil.which("pdftotext")), reason="needs typst and pdftotext")
def test_names_stay_text_in_the_pdf(hostile):
    text = subprocess.check_output(["pdftotext", hostile.reports / "report.pdf", "-"], text=True)
    assert all(name in text for name in HOSTILE)


def test_names_never_become_paths(hostile):
    root = hostile.store.root.parent
    written = [root / path for path in files_of(root) if path.parts[0] != "runs"]
    names = [path.relative_to(hostile.reports).as_posix() for path in written]
    assert len(names) > 50
    assert all(re.fullmatch(r"((assets|figures|tables)/)?[a-z0-9-]+(\.[a-z]+)+", name) for name in names)


def test_stale_pages_go_but_a_users_files_and_edits_stay(tmp_path, undrawn):
    first, second = (small_store(tmp_path / name, name) for name in ("first", "second"))
    reports = tmp_path / "report"
    write_report(first, reports)
    (reports / "experiment-9-mine.html").write_text("mine")
    write_report(second, reports)
    pages = {path.name for path in reports.glob("experiment-*")}
    assert pages == {"experiment-1-second.html", "experiment-9-mine.html"}
    (reports / "experiment-1-second.html").write_text("edited")
    before = files_of(reports)
    with pytest.raises(InputError, match="experiment-1-second"):
        write_report(first, reports)
    assert files_of(reports) == before


def test_bad_input_is_named_and_writes_nothing(tmp_path, girm, monkeypatch):
    store = small_store(tmp_path / "runs", profile="../outside")
    with pytest.raises(InputError, match="did you mean 'markdown'"):
        write_report(store, tmp_path / "report", ["markdwon"])
    with pytest.raises(InputError, match="not a run store"):
        write_report(Store(tmp_path / "nowhere"), tmp_path / "report")
    monkeypatch.chdir(tmp_path)
    done = girm("report", "--runs", "runs")
    assert done.status == 2 and "--reports" in done.err
    with pytest.raises(InputError, match="is a file"):
        write_report(store, tmp_path / "runs" / "lock.json")
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
