"""The report's files, as a user gets them."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from urllib.parse import unquote
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from analysis.evidence import results as evidence
from analysis.report import folder, write_report
from analysis.report.charts import FAINT, Dot, DotPlot, LinePlot
from analysis.report.compose import compose
from analysis.report.document import Document, Figure, Section, Table
from analysis.report.drawing import draw
from analysis.report.formats.tables import as_latex
from study.data.base import provenance
from study.errors import InputError
from study.protocol.schema import Hypothesis
from study.protocol.streams import stream
from study.store.contents import Contents
from study.store.folder import Store
from tests import synthetic_store as synthetic
from tests.report.page import Page, page_of
from tests.synthetic_store import arm, experiment, protocol, write_store

AWKWARD = ["<script>", "=1+1", "a_b%#", "$x^$ \\b", "../../up", "*a* | [b](c)", "#panic() '\""]
PDF = ["pdf"] if find_spec("typst") else []


def files_of(reports):
    return {path.relative_to(reports): path.read_bytes() for path in reports.rglob("*") if path.is_file()}


def launch(*arguments, cwd=None):
    command = [sys.executable, "-X", "importtime", "-m", "girm", "report", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)


def two_arms(name="planted", replicates=2, **fields):
    return experiment(name, replicates, 1, arms=[arm("erm", "erm", "baseline"), arm("A1")], **fields)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    root = tmp_path_factory.mktemp("planted")
    store = write_store(root / "runs")
    return store, root / "report", write_report(store, root / "report", ["html", "tables"])


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Every name that a user chooses is awkward, and so is every free text."""
    root = tmp_path_factory.mktemp("awkward")
    arms = [arm("erm", "erm", "baseline"), *(arm(name, mechanism="A2") for name in AWKWARD)]
    named = experiment(AWKWARD[4], 2, 1, arms=arms, unseen_environments=[AWKWARD[0]])
    hypothesis = Hypothesis(
        name=AWKWARD[0], test="paired", strategy="S2", baseline="erm", question=AWKWARD[5]
    )
    others = [two_arms(name) for name in AWKWARD[:3]]
    fields = {"title": AWKWARD[0], "interpretations": AWKWARD, "hypotheses": [hypothesis]}
    store = write_store(
        root / "runs",
        protocol(named, *others, **fields),
        lock_fields={"data": {AWKWARD[1]: {"files": {"x": "00"}, "unofficial": ["x.gz"], "left_out": ["y"]}}},
        # One experiment with figures is enough, and quicker.
        edit=lambda record: record if record.experiment == named.name else synthetic.failed(record),
    )
    synthetic.amend(store, store.lock().protocol.model_copy(update={"description": "```\n# x"}), AWKWARD[6])
    reports = root / "deep" / "down" / "report"
    write_report(store, reports, ["html", "markdown", "tables", *PDF])
    return root, reports


def test_the_command_imports_no_torch_and_a_copied_store_gives_the_same_bytes(planted, tmp_path):
    store, reports, results = planted
    shutil.copytree(store.root, tmp_path / "runs" / "other")
    (tmp_path / "matplotlibrc").write_text("font.size: 20\nlines.markersize: 20\ntext.usetex: True\n")
    done = launch("--profile", "other", "--json", "--format", "HTML", "--format", "tables", cwd=tmp_path)
    assert done.returncode == 0 and json.loads(done.stdout) == results
    assert "pandas" in done.stderr and not re.search(r"\| +(torch|matplotlib)\b", done.stderr)
    assert files_of(tmp_path / "reports" / "synthetic") == files_of(reports)


def test_workers_give_the_same_bytes(awkward, tmp_path, monkeypatch):
    root, reports = awkward
    monkeypatch.setattr(evidence, "REPLICATES_FOR_WORKERS", 0)
    monkeypatch.setattr(folder, "PANELS_FOR_WORKERS", 0)
    write_report(Store(root / "runs"), tmp_path, ["markdown", *PDF])
    (tmp_path / "manifest.json").unlink()  # it lists the formats
    again = files_of(tmp_path)
    assert len(again) > 20 and again.items() <= files_of(reports).items()


def test_links_lead_from_a_verdict_to_a_run_its_hyperparameters_and_the_hash_of_its_file(planted):
    store, reports, results = planted
    page = page_of(reports)
    assert len(page.ids) == len(set(page.ids))
    assert {link for links in page.links.values() for link in links} <= {f"#{name}" for name in page.ids}

    def follow(start, kind, place=0):
        return [link[1:] for link in page.links[start] if link.startswith(f"#{kind}-")][place]

    replicates = follow(follow("", "test"), "replicates")
    run = follow(replicates, "run", 1)  # after the baseline's: A2 in replicate 0
    choice = results["experiments"][0]["selections"]["S1"]["A2"][0]
    assert f"{results['hypotheses'][0]['matrices']['differences'][0][0]:+.2f}" in page.text[replicates]
    runs = Contents(store).frame("run", "planted").set_index("id")
    drawn = json.loads(runs.loc[choice["run_id"], "hyperparameters"])
    facts = choice["run_id"], runs.loc[choice["run_id"], "shard"], f"{drawn['lr']:.3g}", str(drawn["width"])
    assert all(fact in page.text[run] for fact in (*facts, f"{max(choice['shortlist']['accuracy']):.2f}"))
    assert choice["hyperparameters"] == pytest.approx(drawn)
    assert results["provenance"]["shards"][choice["shard"]] in page.text[follow(run, "shard")]


def test_the_first_screen_gives_every_effect_with_its_interval_and_selection(planted):
    _, reports, results = planted
    first = page_of(reports).text[""].replace("−", "-")
    for entry, digits in zip(results["hypotheses"][:2], (1, 1), strict=True):
        value, lower, upper = (f"{x:+.{digits}f}" for x in (entry["estimate"], *entry["interval"]))
        assert f"{value} ({lower} to {upper})" in first
    assert first.count("(S1), which practice cannot do") == 1 and "Schneider" in first
    # It beats A1, and only ties with the scalar penalty.
    assert re.search(r"scalar IRMv1: [+-]0\.\d, equivalent", first)


def test_every_figure_and_table_is_numbered_in_order_and_can_be_downloaded(planted):
    _, reports, _ = planted
    page = page_of(reports)
    for kind in ("Figure", "Table"):
        numbers = [int(n) for n in re.findall(rf"{kind} (\d+)\.", page.words)]
        saved = {int(name.split("-")[1][:3]) for name in page.downloads if name.startswith(kind.lower())}
        assert numbers == sorted(saved) == list(range(1, len(numbers) + 1)) and len(numbers) > 10
    assert {unquote(image.partition(",")[2]) for image in page.images} <= set(page.downloads.values())
    for path in reports.glob("tables/*.csv"):
        theirs, ours = (pd.read_csv(source) for source in (path, io.StringIO(page.downloads[path.name])))
        pd.testing.assert_frame_equal(theirs, ours, check_dtype=False, rtol=1e-5)


def test_a_win_that_ends_below_a_constant_shows_its_levels_and_carries_no_reading(tmp_path):
    def edit(record):
        if record.kind != "run":
            return record
        # Every mechanism gains about 20 points; their order is unrelated to SDA's, and changes each time.
        level = 10.0 if record.arm == "erm" else 30 + stream(record.id).uniform(-0.01, 0.01)
        return replace(record, metrics=record.metrics | {"accuracy/test/reversed": level})

    frozen = protocol(experiment("planted", 14, 1), deviations=["Narrow.", "Short."])
    results = write_report(write_store(tmp_path / "runs", frozen, edit=edit), tmp_path / "report")
    page = page_of(tmp_path / "report")
    assert "That is 30.0% against 10.0%; a constant prediction scores 50.0%." in page.text[""]
    assert "2 declared deviations" in page.text[""] and "#deviations" in page.links[""]
    assert [row["verdict"] for row in results["hypotheses"][1:]] == ["inconclusive", "inconclusive"]
    assert "constant prediction" in page.text["reading"].rpartition("H1′")[2]


def test_a_win_over_irm_that_ends_below_erm_shows_erms_level(tmp_path):
    def edit(record):
        if record.kind != "run":
            return record
        level = {"erm": 62.0, "A1": 54.0}.get(record.arm, 58.0)
        return replace(record, metrics=record.metrics | {"accuracy/test/reversed": level})

    write_report(write_store(tmp_path / "runs", protocol(experiment("planted", 2, 1)), edit=edit), tmp_path)
    page = page_of(tmp_path)
    assert re.search(r"58.0% against 54.0%; ERM\D+62.0%\..*58.0% against 62.0%\.", page.text[""], re.S)
    assert re.search(r"58.0% against 54.0%; ERM\D+62.0% and a constant\D+50.0%", page.words)


@pytest.mark.parametrize(
    ("erm", "limit"),
    [
        (55, None),
        (80, "no mechanism scores above ERM"),
        (66.5, "none of these penalties is shown to beat both"),
    ],
)
def test_support_among_the_penalties_is_qualified_when_none_of_them_is_good(tmp_path, erm, limit):
    gains = synthetic.GAINS | {"erm": erm - synthetic.BASE}
    store = write_store(
        tmp_path / "runs", protocol(experiment("planted", 14, 1)), gains=gains, sda_gains=synthetic.GAINS
    )
    gain, _, link = write_report(store, tmp_path / "report")["hypotheses"]
    assert gain["verdict"] == link["verdict"] == "supported"
    page = page_of(tmp_path / "report")
    assert page.text["reading"].count(" But ") == (1 if limit else 0)
    assert not limit or limit in page.text["reading"]
    found = re.search(r"As penalties they score (.+?)% to (.+?)%; ERM\D+(.+?)%", page.words)
    assert [float(level) for level in found.groups()] == pytest.approx([52, 67, erm], abs=1.5)
    # Six mechanisms in the same order: one of 6! orders.
    assert link["across_mechanisms"]["p_greater"] == pytest.approx(1 / 720)
    assert "τ = +1.00" in page.words and "p = 0.0028" in page.words


def test_a_verdict_that_rests_on_another_arm_than_the_best_says_so(tmp_path):
    def edit(record):
        if record.kind != "run":
            return record
        # A2 gains 1 point each time; A3-in gains 30 in three replicates of 14, and loses 1 in the rest.
        gain = {"A2": 1, "A3-in": 30 if record.replicate < 3 else -1}.get(record.arm, 0)
        return replace(record, metrics=record.metrics | {"accuracy/test/reversed": 52.0 + gain})

    write_report(write_store(tmp_path / "runs", protocol(experiment("planted", 14, 1)), edit=edit), tmp_path)
    text = " ".join(page_of(tmp_path).text.values())
    assert (
        "A3-in is not significant by itself. The verdict and its labels rest on A2, which gains +1.0" in text
    )


def test_a_secondary_arm_is_no_baseline_and_does_not_hide_its_mechanisms_adaptation(tmp_path):
    arms = [arm("erm", "erm", "baseline"), arm("A1 ramp", role="secondary", mechanism="A1"), arm("A1")]
    contents = Contents(write_store(tmp_path, protocol(experiment("planted", 2, 1, arms=arms))))
    document = compose(evidence.analyse(contents))
    panels = {
        panel.title.removeprefix("planted: ")[:4]: panel
        for figure in document.find(Figure)
        for panel in figure.panels
    }
    assert [dot.label for dot in panels["Base"].dots] == ["erm", "A1"]
    assert [series.label for series in panels["SDA:"].series] == ["erm", "A1"]


def test_an_arm_has_one_colour_and_every_panel_names_its_lines(planted):
    document = compose(evidence.analyse(Contents(planted[0])))
    plots = [p for figure in document.find(Figure) for p in figure.panels if isinstance(p, LinePlot)]
    colours = set()
    for plot in plots:
        named = [series for series in plot.series if series.look != FAINT]
        texts = set(ElementTree.fromstring(draw([plot], ["svg"])[0]["svg"]).itertext())
        assert {series.label for series in named} <= texts and len(named) <= 8
        colours |= {(series.look.colour, series.label) for series in named}
    assert len(colours) == len(dict(colours)) == len({name for _, name in colours}) == 10


def test_csv_holds_the_unrounded_numbers(planted):
    _, reports, results = planted
    (path,) = reports.glob("tables/*-h1-verdicts.csv")
    (row,) = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
    found = [float(row[column]) for column in ("Interval lower", "Interval upper", "p")]
    assert found == [*results["hypotheses"][0]["interval"], results["hypotheses"][0]["p_two_sided"]]


def test_names_stay_text_on_the_page_and_in_its_figures(awkward):
    page = page_of(awkward[1])
    assert "script" not in page.tags and all(name in page.words for name in AWKWARD)
    pictures = [ElementTree.fromstring(unquote(image.partition(",")[2])) for image in page.images]
    assert set(AWKWARD) <= {text for picture in pictures for text in picture.itertext()}


def test_names_stay_text_in_markdown(awkward):
    source = (awkward[1] / "report.md").read_text(encoding="utf-8")
    page = Page(MarkdownIt().enable("table").render(source))
    assert "script" not in page.tags and all(f"\n{name}\n" in page.words for name in AWKWARD)
    assert all(link.startswith("#") for links in page.links.values() for link in links)
    assert page.images and all((awkward[1] / image).exists() for image in page.images)


def test_names_stay_text_in_tables(awkward):
    sheets = [path.read_text(encoding="utf-8-sig") for path in awkward[1].glob("tables/*.csv")]
    cells = {cell for sheet in sheets for row in csv.reader(sheet.splitlines()) for cell in row}
    assert {"'=1+1", "a_b%#", "<script>"} <= cells and not any(
        cell.startswith(("=", "+", "@")) for cell in cells
    )
    latex = "".join(path.read_text(encoding="utf-8") for path in awkward[1].glob("tables/*.tex"))
    assert r"a\_b\%\#" in latex and r"\$x\textasciicircum{}\$ \textbackslash{}b" in latex
    assert latex.isascii() and not re.search(r"(?<!\\)[%#_]|[<>|]", re.sub(r"\\resizebox.*", "", latex))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_a_wide_long_table_with_awkward_names_fits_latex_pages(tmp_path):
    rows = [[f"β{n}", *AWKWARD, "some words " * (n % 9)] for n in range(50)]
    (tmp_path / "t.tex").write_bytes(as_latex(Table("t", " ".join(AWKWARD), rows[8], rows)))
    source = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{t}\end{document}"
    command = ["pdflatex", "-halt-on-error", source]
    log = subprocess.check_output(command, cwd=tmp_path, stdin=subprocess.DEVNULL, text=True)
    assert "Overfull" not in log and "too large" not in log
    assert (tmp_path / "t.tex").read_text().count(r"$\beta$") > len(rows)


@pytest.mark.skipif(not (PDF and shutil.which("pdftotext")), reason="needs typst and pdftotext")
def test_names_stay_text_in_the_pdf(awkward):
    text = subprocess.check_output(["pdftotext", awkward[1] / "report.pdf", "-"], text=True)
    assert all(name in text for name in AWKWARD)


def test_figures_are_written_as_svg_and_pdf_under_safe_names():
    panel = DotPlot(AWKWARD[3], "x", [Dot(AWKWARD[4], 1.0, interval=(-float("inf"), 2.0))])
    section = Section("s", "s", [Figure(AWKWARD[4], "caption", [panel], 1)])
    files = folder._render(Document("t", "", [], [section]), {"figures"})
    starts = {name: content[:4] for name, content in files.items()}
    assert starts == {"figures/figure-001-up.svg": b"<svg", "figures/figure-001-up.pdf": b"%PDF"}


def test_resolved_options_and_plugin_hashes_are_shown(tmp_path):
    options = {"data": {"label_noise": 0.125}, "network": {"depth": 7}, "arms": {"A1": {"balanced": False}}}
    fields = {"options": {"planted": options}, "plugins": {"method mine": {"files": {"mine.py": "ab12"}}}}
    write_report(write_store(tmp_path / "runs", protocol(two_arms()), lock_fields=fields), tmp_path)
    text = page_of(tmp_path).text["checksums"]
    assert all(fact in text for fact in ("label_noise: 0.125", "depth: 7", "balanced: false", "mine.pyab12"))


def test_names_never_become_paths(awkward):
    root, reports = awkward
    written = [path for path in files_of(root) if path.parts[0] != "runs"]
    names = [(root / path).relative_to(reports).as_posix() for path in written]
    assert len(names) > 50 and all(re.fullmatch(r"((figures|tables)/)?[a-z0-9-]+\.[a-z]+", n) for n in names)


def test_failures_amendments_and_unofficial_data_are_disclosed(awkward):
    page = page_of(awkward[1])
    assert all(notice in page.text[""] for notice in ("6 replicates", "1 made after runs", "Unofficial"))
    assert "out of memory" in page.text["completeness"]
    assert "official ones: x.gz" in page.text["provenance"] and "data: y" in page.text["provenance"]


def test_records_that_were_made_with_a_fallback_are_counted(tmp_path):
    def edit(record):
        moved = record.kind == "run" and record.replicate == 0 and record.arm == "erm" and record.trial == 0
        return replace(record, details={"fallbacks": ["ran on <cuda>"]}) if moved else record

    write_report(write_store(tmp_path / "runs", protocol(two_arms("moved")), edit=edit), tmp_path)
    assert "moved, 1 record: ran on <cuda>." in page_of(tmp_path).text["provenance"]


def test_each_model_of_gpu_that_made_records_is_shown(tmp_path):
    def edit(record):
        if (record.kind, record.arm, record.trial) == ("run", "erm", 0):
            return replace(record, details={"gpu": "H100" if record.replicate else "A100"})
        return record

    write_report(write_store(tmp_path / "runs", protocol(two_arms("mixed")), edit=edit), tmp_path)
    (experiment,) = json.loads((tmp_path / "results.json").read_bytes())["experiments"]
    assert experiment["gpus"] == {"A100": 1, "H100": 1}
    assert all(model in page_of(tmp_path).text["provenance"] for model in ("A100", "H100"))


def test_what_a_data_set_records_is_disclosed_once_and_only_if_there_is_any(tmp_path):
    stray = {f"{n:02}.txt": "hidden" for n in range(12)}
    faulty = provenance({}, left_out=stray) | {
        "truncated": {"count": 1, "first": ["cut.jpg"]},
        "missing_classes": {"zoo": ["cat"]},
    }
    fields = {
        "data": {"clean": provenance({}), "b": faulty, "c": faulty},
        "networks": {"c": {"source": "torchvision", "unofficial": True}},
    }
    frozen = protocol(*map(two_arms, fields["data"]))
    write_report(write_store(tmp_path / "runs", frozen, lock_fields=fields, edit=lambda _: None), tmp_path)
    page = page_of(tmp_path)
    shown = page.text["provenance"]
    assert "clean" not in shown and "Files of c differ" in page.text[""]
    assert "b and c: left out of the data: 00.txt (hidden), " in shown and "(hidden) and 2 more." in shown
    assert "kept: cut.jpg" in shown and "lacks: zoo: cat" in shown and "c: the pretrained weights" in shown


@pytest.mark.parametrize(
    "edit",
    [
        lambda record: None,
        lambda record: record if record.kind == "run" and record.replicate == 0 else None,
        lambda record: synthetic.diverged(record) if record.kind == "run" else None,
    ],
    ids=["no record", "one replicate without its follow-up", "all diverged"],
)
def test_an_unfinished_study_is_provisional_and_shows_no_verdict(tmp_path, edit):
    store = write_store(tmp_path / "runs", protocol(experiment(replicates=2, trials=1)), edit=edit)
    write_report(store, tmp_path / "report")
    page = page_of(tmp_path / "report")
    shown = page.words.rpartition("Glossary")[0]
    assert "Provisional." in page.text[""] and page.text[""].count("No verdict yet") == 3
    assert not re.search(r"supported|contradicted|inconclusive|confirmed|\bNone\b|\bnan\b", shown)


def test_bad_input_is_named_and_writes_nothing(tmp_path, girm, monkeypatch):
    store = write_store(tmp_path / "runs", protocol(two_arms(), profile="../outside"))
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
