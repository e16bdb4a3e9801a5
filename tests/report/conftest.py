from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from analysis.report import write_report
from study.protocol.schema import Hypothesis
from study.protocol.settings import Range
from study.store.folder import Store
from tests import synthetic_store as synthetic
from tests.synthetic_store import arm, experiment, protocol, write_store

HOSTILE = [
    *("<script>", "=1+1", "a_b%#", "$x^$ \\b", "../../up", "*a* | [b](c)", "#panic() '\""),
    "<img src=x onerror=hit=1>&a=b",
]
PDF = ["pdf"] if find_spec("typst") else []


@dataclass
class Written:
    store: Store
    reports: Path
    results: dict


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """Read-only. The paper's three hypotheses in one experiment."""
    root = tmp_path_factory.mktemp("planted")
    store, reports = write_store(root / "runs/synthetic"), root / "reports/synthetic"
    return Written(store, reports, write_report(store, reports, ["html", "tables"]))


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """Read-only. Every name that a user or a plugin chooses is hostile, and so is every free text."""
    root = tmp_path_factory.mktemp("hostile")
    erm = arm("erm", "erm", "baseline")
    arms = [arm(name, mechanism="A2") for name in HOSTILE]
    arms[0] = arms[0].model_copy(
        update={"search": arms[0].search | {HOSTILE[7]: Range.of({"choice": HOSTILE})}}
    )
    named = experiment(HOSTILE[4], 2, 2, arms=[erm, *arms], unseen_environments=[HOSTILE[0]])
    others = [experiment(name, 2, 1, arms=[erm, arm("A1")]) for name in HOSTILE[:3]]
    asked = Hypothesis(name=HOSTILE[0], test="paired", strategy="S2", baseline="erm", question=HOSTILE[5])

    def edit(record):
        if record.experiment != named.name:  # one experiment with figures is enough, and quicker
            return replace(synthetic.failed(record), message="out of memory \x1b[2J")
        return record

    store = write_store(
        root / "runs",
        protocol(named, *others, title=HOSTILE[0], deviations=HOSTILE, hypotheses=[asked]),
        lock_fields={"data": {HOSTILE[1]: {"files": {"x": "00"}, "unofficial": ["x.gz"], "left_out": ["y"]}}},
        edit=edit,
    )
    synthetic.amend(store, store.lock().protocol.model_copy(update={"description": "```\n# x"}), HOSTILE[6])
    reports = root / "deep/down/report"
    return Written(store, reports, write_report(store, reports, ["html", "markdown", "tables", *PDF]))


@pytest.fixture
def undrawn(monkeypatch):
    """For tests of words and numbers, which need not wait for the pictures."""
    monkeypatch.setattr("analysis.report.folder.pictures", lambda site, formats: {})
