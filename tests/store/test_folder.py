"""An open store reads each file once, and still sees what is added or replaced."""

import json
import shutil
from collections import Counter
from pathlib import Path

from study.store.contents import Contents
from study.store.folder import Store


def test_each_lock_and_index_is_read_once(finished, monkeypatch):
    opened = Counter()
    path_open = Path.open

    def counted(path, *arguments, **settings):
        opened[path] += 1
        return path_open(path, *arguments, **settings)

    monkeypatch.setattr(Path, "open", counted)
    store = Store(finished)
    for _ in range(3):
        assert Contents(store).finished
    assert opened == dict.fromkeys([finished / "lock.json", *store.shard_paths()], 1)


def test_a_new_shard_and_a_replaced_lock_are_seen(finished, tmp_path):
    store = Store(finished)
    shard = store.shard_paths()[0]
    shutil.move(shard, tmp_path / "away")
    assert not Contents(store).finished
    shutil.move(tmp_path / "away", shard)
    assert Contents(store).finished

    lock = json.loads((finished / "lock.json").read_text())
    (finished / "lock.json").write_text(json.dumps(lock | {"frozen_at": "yesterday"}))
    assert store.lock().frozen_at == "yesterday"
