"""The pages in a real browser: from the disk, by keyboard, on a phone and on a desktop."""

import json
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from study.store.contents import Contents
from tests.report.conftest import HOSTILE

chromium = pytest.importorskip("tests.report.chromium", reason="it drives Chromium over a POSIX pipe")
pytestmark = pytest.mark.skipif(not chromium.EXECUTABLE, reason="Chromium is not on PATH")
WIDTHS = [390, 1440]
ROWS = """[...document.querySelectorAll('.tabulator-row')].map(row => Object.fromEntries(
  [...row.querySelectorAll('.tabulator-cell')].map((cell, at) =>
    [document.querySelectorAll('.tabulator-col-title')[at].textContent, cell.textContent])))"""


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    browser = chromium.Chromium(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture
def browser(started):
    """No page may raise an error, miss a file or ask for anything that is not on the disk."""
    started.events.clear()
    yield started
    for event in started.events:
        assert event["method"] != "Runtime.exceptionThrown", event
        if event["method"] == "Network.loadingFailed":
            assert event["params"].get("canceled"), event
        if event["method"] == "Network.requestWillBeSent":
            assert event["params"]["request"]["url"].startswith(("file:", "data:"))


def wait_for_runs(browser):
    browser.wait_for("document.querySelector('.tabulator-row')")
    return browser.value(ROWS)


@pytest.mark.parametrize("width", WIDTHS)
def test_every_page_fits_the_screen_and_shows_its_pictures(browser, planted, hostile, width):
    for path in [*planted.reports.glob("*.html"), *hostile.reports.glob("*.html")]:
        browser.open(path.as_uri(), width)
        if path.name == "runs.html":
            wait_for_runs(browser)
        assert browser.value("document.documentElement.scrollWidth") <= width, path.name
        assert browser.value("[...document.images].every(image => image.naturalWidth && image.width > 250)")
        assert browser.value("typeof hit") == "undefined"


@pytest.mark.parametrize("width", WIDTHS)
def test_the_keyboard_leads_from_a_verdict_to_a_run_its_file_and_its_replay(browser, planted, width):
    browser.open((planted.reports / "index.html").as_uri(), width)
    browser.tab_to(".scroll:has(.verdicts)")
    browser.press("ArrowDown")
    browser.press("Enter")
    browser.wait_for("document.querySelector('h2:target')")
    assert browser.tab_to(".scroll:has(a[href*='replicate='])") < 8
    for key in ("ArrowDown", "ArrowDown", "ArrowRight"):  # replicate 1, and A2 after the baseline
        browser.press(key)
    shown = float(browser.value("document.activeElement.textContent"))
    browser.press("Enter")
    (row,) = wait_for_runs(browser)

    chosen = planted.results["experiments"][0]["selections"]["S1"]["A2"][1]
    stored = Contents(planted.store).frame("run", "planted").set_index("id").loc[chosen["run_id"]]
    assert (row["id"], row["arm"], row["replicate"]) == (chosen["run_id"], "A2", "1")
    assert float(row["lr"]) == pytest.approx(json.loads(stored["hyperparameters"])["lr"], rel=1e-5)
    assert float(row["accuracy, worst over all"]) == pytest.approx(shown, abs=0.051)
    assert browser.value("replay.innerText") == f"girm replay {chosen['run_id']} --profile synthetic"
    assert (
        Path(unquote(urlparse(browser.value("file.href")).path))
        == planted.store.root / "shards" / stored["shard"]
    )
    assert planted.results["provenance"]["shards"][stored["shard"]] in browser.value("run.innerText")


def test_a_wide_table_keeps_its_first_column_on_a_phone_and_takes_two_tab_stops(browser, planted):
    browser.open((planted.reports / "hypothesis-1-h1.html").as_uri(), 390)
    browser.tab_to(".scroll:has(a[href*='replicate='])")
    scrolled, offset = browser.value(
        """(region => {
          region.scrollLeft = 1000;
          const left = element => element.getBoundingClientRect().left;
          return [region.scrollLeft, left(region.querySelector('tbody th')) - left(region)];
        })(document.activeElement)"""
    )
    assert scrolled > 50 and abs(offset) < 1
    assert browser.tab_to(".scroll") == 2


def test_the_runs_are_filtered_and_sorted_by_keyboard_and_the_address_keeps_the_filter(browser, planted):
    browser.open((planted.reports / "runs.html").as_uri(), 1440)
    wait_for_runs(browser)
    stored = Contents(planted.store).frame("run", "planted")
    assert browser.value("count.textContent") == str(len(stored))
    browser.tab_to("select[name=arm]")
    browser.press("ArrowDown")
    arm = browser.value("document.activeElement.value")
    own = stored[stored["arm"] == arm]
    browser.wait_for(f"count.textContent === '{len(own)}' && location.hash === '#arm={arm}'")
    browser.tab_to("#order")
    while not browser.value("order.selectedOptions[0].text").startswith("accuracy"):
        browser.press("ArrowDown")
    best = own.loc[own.filter(regex="^accuracy/test/").min(axis=1).idxmax(), "id"]
    assert wait_for_runs(browser)[0]["id"] == best
    browser.tab_to(".tabulator-tableholder")
    browser.press("ArrowDown")
    browser.press("Enter")
    browser.wait_for(f"!run.hidden && replay.textContent.includes('{best}')")


def test_hostile_names_stay_text_in_the_table_of_runs_and_survive_its_links(browser, hostile):
    browser.open(next(hostile.reports.glob("experiment-1-*")).as_uri(), 1440)
    links = dict(browser.value("[...document.querySelectorAll('th a')].map(a => [a.textContent, a.href])"))
    for name in HOSTILE:
        browser.open(links[name], 1440)
        rows = wait_for_runs(browser)
        assert [(row["experiment"], row["arm"]) for row in rows] == [(HOSTILE[4], name)] * 4
        assert name != HOSTILE[0] or rows[0][HOSTILE[7]] in HOSTILE
        assert browser.value("[typeof hit, document.images.length]") == ["undefined", 0]
