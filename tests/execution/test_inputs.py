"""A record names all that made it, and records that differ in any of it are never pooled."""

import json
import sys
from dataclasses import replace

import pytest

from analysis.audit.files import check_protocol
from analysis.audit.records import check_records
from analysis.evidence import gather
from analysis.evidence.choices import require_strategies
from girm import Study
from study import plugins
from study.errors import InputError, RunError
from study.execution.freeze import freeze
from study.execution.queue import WorkQueue
from study.execution.worker import Worker
from study.protocol.resolution.resolve import load_protocol
from study.registry import REGISTRIES
from study.store.claims import Claims
from study.store.contents import Contents
from study.store.folder import Store
from study.store.lock import difference
from study.store.merge import merge
from study.store.shards import encode, read_records
from tests.execution.harness import CPU, edited, files

TEACHER = "teacher_anticausal\n      train: [0.95, 0.8]\n      test: [0.1]\n      samples: 120"
SMALL = [("replicates: 3", "replicates: 2"), ("trials: 2", "trials: 1"), ("  H1: {", "  # H1: {")]
SMALL += [("hypotheses:", "hypotheses: {}"), ("[erm, A1, A2]", "[erm]")]
TABLE = (TEACHER, "table\n      path: t.csv\n      train: [a, b]\n      test: [c]")
MINE = ("[erm]", "[erm, mine]")
PLUGIN = """
from girm.extend import Method, register
from weighting import FACTOR

@register("mine")
class Mine(Method):
    def risk(self, step):
        return step.risks[:, 0] + FACTOR * step.risks[:, 1]
"""


class Lab:
    """A folder in which studies are frozen and worked on, all in this process."""

    def __init__(self, folder):
        self.folder = folder
        self.store = Store(folder / "runs")
        self.registered = [registry.names() for registry in REGISTRIES]

    def table(self, shift):
        rows = [f"{i % 7 + shift * (i % 2)},{i % 5},{i % 2},{'abc'[i % 3]}" for i in range(240)]
        (self.folder / "t.csv").write_text("\n".join(["u,v,label,environment", *rows]))

    def unload(self):
        for registry, names in zip(REGISTRIES, self.registered, strict=True):
            registry.keep(names)
        sys.modules.pop("weighting", None)
        plugins._files.clear()

    def plugin(self, factor=1.0, text=PLUGIN):
        """As a new process would load it."""
        self.unload()
        (self.folder / "weighting.py").write_text(f"FACTOR = {factor}\n")
        (self.folder / "mine.py").write_text(text, newline="")
        plugins.load([self.folder / "mine.py"])

    def freeze(self, *changes, store=None, **declared):
        protocol = load_protocol(edited(self.folder / "p.yaml", *SMALL, *changes), "tiny", self.folder)
        return freeze(store or self.store, protocol, self.folder, CPU, **declared)

    def work(self, tasks=99, worker=None):
        worker = worker or Worker(self.store.lock(), self.store, self.folder, CPU)
        queue = WorkQueue(Contents(self.store), self.folder)
        with Claims(self.store) as claims:
            while tasks and (task := queue.take(claims)):
                assert "failed" not in {r.status for r in worker.run(task, lambda: False, lambda _: None)}
                queue.finish(task)
                tasks -= 1
        return worker

    def runs(self, arm):
        contents = Contents(self.store)
        return {r.id: r for r in contents.records(contents.index["kind"] == "run") if r.arm == arm}

    def faults(self):
        checks = [check_protocol(self.store, self.store.locks()), *check_records(Contents(self.store))]
        return [fault for check in checks for fault in check.faults]

    def as_format_1(self):
        path = self.store.root / "lock.json"
        lock = {k: v for k, v in json.loads(path.read_text()).items() if k not in ("options", "plugins")}
        for arm in lock["protocol"]["experiments"][0]["arms"]:
            del arm["source"]
        path.write_text(json.dumps(lock | {"format_version": 1}))


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(plugins, "_files", [])
    monkeypatch.setattr("study.execution.worker.tune_process", lambda *_: None)
    yield (made := Lab(tmp_path))
    made.unload()


def test_data_replaced_under_a_running_command_makes_no_record(lab):
    lab.table(0)
    lab.freeze(TABLE)
    worker = lab.work(tasks=2)
    before = files(lab.store.root / "shards")
    lab.table(50)
    with pytest.raises(InputError, match=r"t\.csv/a"):
        lab.freeze(TABLE)
    with pytest.raises(RunError, match=r"t\.csv/a"):
        lab.work(worker=worker)
    assert files(lab.store.root / "shards") == before

    lab.table(0)
    lock = lab.freeze(TABLE)
    lab.work()
    assert [r.details["inputs"] for r in lab.runs("erm").values()] == [lock.inputs("teacher")] * 2
    assert set(lock.inputs("teacher")) == {"data", "options"} and not lab.faults()

    shard = next(path for path in lab.store.shard_paths() if read_records(path)[0].kind == "run")
    (record,) = read_records(shard)
    shard.write_bytes(encode([replace(record, details=record.details | {"inputs": {"data": "0" * 16}})]))
    (fault,) = lab.faults()
    assert record.id in fault


def test_an_amendment_there_and_back_cannot_change_the_data(lab):
    other = ("test: [c]", "test: [c]\n      test_share: 0.3")
    lab.table(0)
    first = lab.freeze(TABLE)
    lab.table(50)
    second = lab.freeze(TABLE, other, amend="there")
    with pytest.raises(InputError, match=r"t\.csv/a"):
        lab.freeze(TABLE, amend="back")
    assert len(lab.store.locks()) == 2
    lab.table(0)
    third = lab.freeze(TABLE, amend="back")
    assert third.protocol == first.protocol
    assert not check_protocol(lab.store, [first, second, third]).faults
    mixed = third.model_copy(update={"data": second.data})
    assert len(check_protocol(lab.store, [first, second, mixed]).faults) == 1


@pytest.mark.parametrize("edit", [{"factor": 3.25}, {"text": PLUGIN.replace("+ FACTOR", "+ 3 * FACTOR")}])
def test_an_edited_plugin_is_refused_or_retrained(lab, edit):
    lab.plugin()
    lock = lab.freeze(MINE)
    lab.work()
    erm = lab.runs("erm")
    old = lab.runs("mine")
    assert set(lock.plugin_files()) == {"mine.py", "weighting.py"}
    assert all("method mine" not in run.details["inputs"] for run in erm.values())

    lab.plugin(**edit)
    with pytest.raises(RunError, match="method mine"):  # a worker that starts after the edit
        lab.work()
    with pytest.raises(InputError, match=r"--amend.*--same-results"):
        lab.freeze(MINE)
    amended = lab.freeze(MINE, amend="stronger")
    assert amended.amendment.after_runs and lab.freeze(MINE) == amended
    lab.work()
    new = lab.runs("mine")
    assert lab.runs("erm") == erm and len(new) == 2 and not set(new) & set(old) and not lab.faults()
    assert all(a.metrics != b.metrics for a in old.values() for b in new.values())

    lab.plugin()
    lab.freeze(MINE, amend="undone")
    assert lab.runs("mine") == old and not lab.faults()


def test_a_statement_keeps_the_runs_and_is_recorded(lab):
    lab.plugin()
    lab.freeze(MINE)
    lab.work(tasks=2)
    lab.plugin(text=PLUGIN.replace("\n", "\r\n"))
    assert lab.freeze(MINE).amendment is None
    lab.plugin(text=f"# A remark.\n{PLUGIN}")
    with pytest.raises(InputError, match="--amend"):  # it excuses no change of the protocol
        lab.freeze(MINE, ("steps: 12", "steps: 13"), same_results="a remark")
    amendment = lab.freeze(MINE, same_results="a remark").amendment
    assert (amendment.same_results, amendment.diff) == ("a remark", "")
    lab.work()
    assert len({run.details["inputs"]["method mine"] for run in lab.runs("mine").values()}) == 2
    assert not lab.faults()


STRATEGY = """
from girm.extend import Metric, Strategy, register

@register("least")
class Least(Strategy):
    def score(self, candidate):
        return min(candidate.scores)

@register("broken")
class Broken(Metric):
    higher_is_better = True

    def score(self, labels, outputs):
        return labels.sqr()
"""


def test_nothing_is_selected_again_by_an_edited_strategy(lab):
    lab.plugin(text=STRATEGY)
    lab.freeze(("hypotheses: {}", "hypotheses: {H: {arms: [erm], baseline: constant, strategy: least}}"))
    require_strategies(lab.store.locks())
    lab.plugin(text=STRATEGY.replace("min(", "max("))
    for make in (lambda: gather(Contents(lab.store)), Study(lab.store.root).selections):
        with pytest.raises(InputError, match=r"'least'.*mine\.py"):
            make()


def test_a_metrics_error_names_its_line(lab):
    lab.plugin(text=STRATEGY)
    with pytest.raises(InputError, match=r"mine\.py, line 14: AttributeError"):
        lab.freeze(("hypotheses: {}", "hypotheses: {H: {arms: [erm], baseline: constant, outcome: broken}}"))


def test_shards_of_two_sources_are_not_merged(lab):
    stores = [Store(lab.folder / name) for name in "ab"]
    for factor, store in zip((1.0, 2.25), stores, strict=True):
        lab.plugin(factor)
        lab.freeze(MINE, store=store)
    with pytest.raises(InputError, match="method mine"):
        merge(stores, lab.store)


def test_a_store_that_recorded_no_plugin_resumes_without_an_amendment(lab):
    lab.plugin()
    lab.freeze(MINE)
    lab.as_format_1()
    lab.freeze(MINE)
    lab.work()
    assert len(lab.store.locks()) == 1 and len(lab.runs("mine")) == 2 and not lab.faults()


def test_options_that_are_left_out_are_frozen_too(lab):
    lock = lab.freeze()
    assert lock.options["teacher"]["data"]["test_share"] == 0.2
    assert lock.options["teacher"]["network"]["activation"] == "relu"
    with pytest.raises(InputError, match=r"test_share: 0\.25"):
        lab.freeze(("samples: 120", "samples: 120\n      test_share: 0.25"))


def test_an_older_amendments_diff_ignores_settings_added_since(lab):
    one = lab.freeze().protocol
    two = lab.freeze(("[erm]", "[erm, A1]"), amend="more").protocol
    older = [
        type(one).model_validate_json(p.model_dump_json().replace(',"source":""', "")) for p in (one, two)
    ]
    changed = [line for line in difference(one, two).splitlines() if line[0] == "+"]
    then = [line for line in difference(*older, as_stored=True).splitlines() if line[0] == "+"]
    assert then == [line for line in changed if "source:" not in line] != changed
