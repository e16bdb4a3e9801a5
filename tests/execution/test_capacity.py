"""How many workers start, and on which devices."""

import pytest
import torch

from study.execution import capacity
from study.execution.share import Share
from tests.execution.harness import CPU, run


@pytest.mark.parametrize(
    ("device", "workers", "expected"),
    [
        ("cuda", None, [0, 1, 2, 3]),
        ("cuda", 2, [0, 1]),
        ("cuda", 6, [0, 1, 2, 3, 0, 1]),
        ("cuda:2", None, [2]),
    ],
)
def test_each_gpu_gets_a_worker(monkeypatch, device, workers, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert capacity.worker_devices(torch.device(device), workers) == [
        torch.device("cuda", i) for i in expected
    ]
    assert capacity.worker_devices(CPU, 3) == [CPU] * 3


def test_no_more_workers_start_than_there_is_work_for(runs, orders):
    run(runs, workers=16, share=Share(1, 3))
    assert len(list(orders.glob("worker-*"))) == 1


def test_no_more_workers_start_than_there_is_memory_for(runs, orders, monkeypatch, capsys):
    monkeypatch.setattr(capacity, "free_memory", lambda: 100 * 2**20)
    run(runs, workers=3)
    assert "memory for 1 of 3 workers" in capsys.readouterr().err
    assert len(list(orders.glob("worker-*"))) == 1


@pytest.mark.parametrize(
    ("line", "limit"),
    [("0::/slurm/job", "slurm/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_job_s_memory_limit_counts(tmp_path, monkeypatch, line, limit):
    for name, text in {"meminfo": "MemTotal: 99999999 kB\nMemAvailable: 8000000 kB", "own": line}.items():
        (tmp_path / name).write_text(text)
    for name, path in {"MEMINFO": "meminfo", "OWN_CGROUP": "own", "CGROUPS": "."}.items():
        monkeypatch.setattr(capacity, name, tmp_path / path)
    monkeypatch.setattr(capacity, "_peak_memory", lambda: 10**9)
    assert capacity.workers_in_memory(10**9) == 4
    (tmp_path / limit).parent.mkdir(parents=True)
    (tmp_path / limit).write_text(f"{5 * 10**9}\n")
    assert capacity.workers_in_memory(10**9) == 2
