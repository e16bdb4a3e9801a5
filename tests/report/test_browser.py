"""The page in real browsers: by keyboard, on a phone, in print, and through axe's accessibility rules."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from analysis.report import write_report
from tests.report.page import page_of
from tests.synthetic_store import arm, experiment, protocol, write_store

DRIVER = Path(__file__).parent / "browser"
BROWSERS = {
    "chrome": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox", "firefox-esr"),
}
CHROMIUM = next(filter(None, map(shutil.which, BROWSERS["chrome"])), None)


def write_page(folder):
    arms = [arm("erm", "erm", "baseline"), arm("A1"), arm("A2")]
    write_report(write_store(folder / "runs", protocol(experiment("x", 10, 2, arms=arms))), folder)
    return page_of(folder)


# The report runs no script, so a page of the test's own measures it through a frame of a phone's width.
MEASURE = """<iframe src="index.html" width="375" height="700" onload="
  const page = this.contentDocument;
  const run = page.querySelector('tr[id^=run-]');
  const hidden = !run.checkVisibility();
  page.querySelector(`a[href='#${run.id}']`).click();
  const revealed = run.checkVisibility();
  page.querySelectorAll('details').forEach(part => part.open = true);
  const overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  const drawn = [...page.images].filter(image => image.naturalWidth && image.width > 280).length;
  document.title = JSON.stringify({hidden, revealed, overflow, drawn})"></iframe>"""


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
def test_the_page_works_in_chromium_at_a_phones_width(tmp_path):
    page = write_page(tmp_path)
    (tmp_path / "measure.html").write_text(MEASURE)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--allow-file-access-from-files"),
        f"--user-data-dir={tmp_path / 'profile'}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    command = [CHROMIUM, *flags, "--dump-dom", (tmp_path / "measure.html").as_uri()]
    dump = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    measured = json.loads(re.search("<title>(.*)</title>", dump)[1])
    drawn = len(page.images)
    assert measured == {"hidden": True, "revealed": True, "overflow": 0, "drawn": drawn} and drawn > 30


@pytest.mark.slow
@pytest.mark.parametrize("browser", BROWSERS)
def test_a_reader_gets_from_a_verdict_to_its_file_and_can_save_and_print(tmp_path, browser):
    if not (executable := next(filter(None, map(shutil.which, BROWSERS[browser])), None)):
        pytest.skip(f"{BROWSERS[browser][0]} is not on PATH")
    if not (shutil.which("node") and (DRIVER / "node_modules").exists()):
        pytest.skip("needs node, and npm install --prefix tests/report/browser")
    page = write_page(tmp_path)
    command = ["node", DRIVER / "measure.js", browser, executable, tmp_path / "index.html", tmp_path]
    found = json.loads(subprocess.check_output(command, timeout=1200))
    assert found.pop("firstFigureEnds") < 800
    assert found == {
        "scripts": 0,
        "trail": {"desktop": [True] * 4, "phone": [True] * 4},
        "overflow": {"desktop": 0, "phone": 0},
        "violations": {"desktop": [], "phone": []},
        "drawn": len(page.images),
    }
    for name in ("figure-001-answer.svg", "table-001-experiments.csv"):
        assert (tmp_path / name).read_text("utf-8") == page.downloads[name]
    if shutil.which("pdftotext"):  # a folded section is printed, but not the long trail
        printed = subprocess.check_output(["pdftotext", tmp_path / "print.pdf", "-"], text=True)
        assert "Median gain" in printed and "SHA-256" not in printed
