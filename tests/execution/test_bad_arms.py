"""An arm that crashes its worker fails alone, and one that hangs is named."""

import pytest

from study import plugins
from study.execution import local
from study.methods import METHODS
from study.store.contents import Contents
from tests.execution.harness import edited, records, run

PLUGIN = """
import os, signal, time
from pathlib import Path

from sklearn.linear_model import LogisticRegression

from girm.extend import Method, estimator, register

def crash(*_):
    os.kill(os.getpid(), signal.SIGKILL)  # as sudden as a segmentation fault, and it leaves no core file

@register("in-penalty")
class InPenalty(Method):
    search = {"penalty_weight": None, "warmup_fraction": None}
    starts_as_erm = True
    penalty = crash

@register("in-constructor")
class InConstructor(Method):
    __init__ = crash

class Crashing(LogisticRegression):
    fit = crash

register("in-fit")(estimator(Crashing()))

@register("waits")
class Waits(Method):
    def risk(self, step):
        for _ in range(3000):
            if Path(__file__).with_name("named").exists():
                return super().risk(step)
            time.sleep(0.02)
        raise TimeoutError
"""
ONE_REPLICATE = ("replicates: 3", "replicates: 1")


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "_files", [])
    monkeypatch.setattr(METHODS, "_entries", dict(METHODS._entries))
    (tmp_path / "bad.py").write_text(PLUGIN)
    plugins.load([tmp_path / "bad.py"])


def test_a_crash_fails_only_its_own_arm_and_changes_no_bit_of_the_others(
    tmp_path, runs, unbroken, monkeypatch
):
    monkeypatch.setattr(local, "ATTEMPTS", 1)
    arms = ("[erm, A1, A2]", "[in-fit, erm, A1, in-penalty, A2, in-constructor]")
    store = run(runs, edited(tmp_path / "p.yaml", ONE_REPLICATE, arms), workers=1)
    found = records(runs)
    assert len(found) == 12 and Contents(store).finished
    for record in found.values():
        if record.arm.startswith("in-"):
            assert record.status == "failed" and f"'{record.arm}'" in record.message
        else:
            assert (record.status, record.metrics) == ("done", unbroken[record.id].metrics)


def test_an_arm_that_hangs_is_named_and_left_to_finish(tmp_path, runs, monkeypatch):
    def hear(note):
        if "'waits'" in note:
            (tmp_path / "named").touch()

    monkeypatch.setattr(local, "SILENT_SECONDS", 0.3)
    monkeypatch.setattr(local, "say", hear)
    run(runs, edited(tmp_path / "p.yaml", ONE_REPLICATE, ("A2]", "A2, waits]")), workers=1)
    assert {record.status for record in records(runs).values()} == {"done"}


def test_slow_data_is_waited_for_and_not_called_stuck(tmp_path, runs, orders, monkeypatch):
    notes = []
    waits = []

    def show(bar, work, remark="", **_):
        if "the data of teacher" in remark and any(orders.glob("worker-*")):
            waits.append(remark)
            if len(waits) == 10:
                assert notes == []
                (orders / "slow-data").unlink()

    (orders / "slow-data").touch()
    monkeypatch.setattr(local, "SILENT_SECONDS", 0.3)
    monkeypatch.setattr(local, "say", notes.append)
    monkeypatch.setattr(local.ProgressBar, "show", show)
    store = run(runs, edited(tmp_path / "p.yaml", ONE_REPLICATE), workers=1)
    assert Contents(store).finished
