"""Loading plugins, and what a user is told when one is wrong."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

from girm.extend import ArrayData, Signature
from study import plugins
from study.errors import InputError
from study.methods import METHODS
from study.protocol.resolution.resolve import load_protocol

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
HEAD = "from girm.extend import *\n"
METHOD = HEAD + '@register("mine")\nclass Mine(Method): pass\n'


def written(text, name="plugin.py"):
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def install(folder, entry, module, text):
    """What pip leaves behind for a package with an entry point."""
    (folder / "lab-1.dist-info").mkdir()
    (folder / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    (folder / "lab-1.dist-info/entry_points.txt").write_text(entry)
    path = folder / f"{module.replace('.', '/')}.py"
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def test_a_file_runs_once_however_it_is_named(tmp_path):
    file = written(METHOD, "torch.py")
    plugins.load([file, tmp_path / "torch.py"])
    plugins.load([file])
    assert METHODS["MINE"].__name__ == "Mine"
    assert plugins.loaded_files() == [(tmp_path / "torch.py").resolve()]


def test_a_file_saved_on_windows_loads():
    Path("plugin.py").write_bytes(("# λ\n" + METHOD).replace("\n", "\r\n").encode("utf-8-sig"))
    plugins.load([Path("plugin.py")])
    assert METHODS.find("mine")


def test_the_documented_entry_point_is_loaded_once(tmp_path, monkeypatch):
    declared = tomllib.loads(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])["project"]["entry-points"]
    ((group, entries),) = declared.items()
    ((name, module),) = entries.items()
    install(tmp_path, f"[{group}]\n{name} = {module}\n", module, METHOD)
    monkeypatch.syspath_prepend(tmp_path)
    plugins.load()
    plugins.load()
    assert METHODS["mine"].__module__ == module and not plugins.loaded_files()


def test_a_broken_package_is_named(tmp_path, monkeypatch):
    install(tmp_path, "[girm.plugins]\nlab = broken_lab\n", "broken_lab", "\nimport not_installed\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"plugin 'lab'.*broken_lab.py, line 2: ModuleNotFoundError"):
        plugins.load()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def broken(:\n", "line 2: SyntaxError"),
        ("import json\ndef read():\n    json.loads('{')\nread()\n", "line 4: JSONDecodeError"),
        ("raise SystemExit('stop')\n", "line 2: SystemExit: stop"),
        ('@register("VREX")\nclass A(Method): pass\n', "line 2: there is already a method named 'VREX'"),
        ('@register("a2")\nclass A(Method): pass\n', "already a mechanism named 'a2'"),
        ('@register("a+b")\nclass A(Method): pass\n', "letters, digits"),
        ("@register\nclass A(Method): pass\n", r'expected @register\("name"\)'),
        ('@register("a")\nclass A: pass\n', "expected a subclass of"),
        ('@register("a")\nclass A(Mechanism): pass\n', "must define shapes and adapt"),
        ('@register("a")\nclass A(Metric):\n def score(s, y, o): ...\n', "must define higher_is_better"),
        ('@register("Size")\nclass A(Metric):\n higher_is_better = score = 1\n', "records use the name"),
        ('@register("a")\nclass A(Stage): pass\n', "must define measure or"),
        ('@register("a")\nclass A(Strategy): pass\n', "must define score"),
        ('@register("a")\nclass A(ModuleArchitecture): pass\n', "must define module"),
        ('@register("a")\nclass A(Method):\n def penalty(self, step): ...\n', "needs `penalty_weight`"),
        ('@register("a")\nclass A(Method):\n search = {"rate": (1, 2)}\n', "a range such as .* for `rate`"),
    ],
)
def test_a_mistake_names_its_file_and_line(text, message):
    with pytest.raises(InputError, match=f"--plugin plugin.py: plugin.py, .*{message}"):
        plugins.load([written(HEAD + text)])


def test_a_missing_file_or_a_folder_is_refused():
    for path in (Path("absent.py"), Path()):
        with pytest.raises(InputError, match="expected a Python file"):
            plugins.load([path])


def test_a_failed_plugin_leaves_nothing_behind_and_can_be_mended():
    with pytest.raises(InputError, match="line 4: ZeroDivisionError"):
        plugins.load([written(METHOD + "1 / 0\n")])
    assert not METHODS.find("mine") and not plugins.loaded_files()
    plugins.load([written(METHOD)])
    assert METHODS.find("mine")


@pytest.mark.parametrize("left_out", re.findall(r"```python\n# (\S+)", PAGE))
def test_a_protocol_loads_no_code_and_says_how_to(tmp_path, left_out):
    files = [written(text, name) for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL)]
    plugins.load([file for file in files if file.suffix == ".py" and file.name != left_out])
    with pytest.raises(InputError, match=r"protocol.yaml:\d+: .*unknown .*--plugin"):
        load_protocol(Path("protocol.yaml"), "trial", tmp_path)


def arrays(x, y):
    class Mine(ArrayData):
        def environments(self):
            return ["a"], ["b"]

        def signature(self, root):
            return Signature((1,), 2)

        def rows(self, root, environment, rng):
            return x, y

    return Mine()


def test_sorted_rows_are_shuffled_with_their_labels_into_disjoint_parts():
    data = arrays(np.arange(100.0)[:, None], np.arange(100) >= 50)
    parts = data.draw(Path(), (1,)).training[0].parts().values()
    assert sorted(torch.cat([part.x[:, 0] for part in parts]).tolist()) == list(range(100))
    assert all(
        torch.equal(part.x[:, 0] >= 50, part.y.bool()) and 0 < part.y.sum() < len(part) for part in parts
    )
    first, again, other = (data.draw(Path(), (key,)).training[0].fit.x for key in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros((10, 2)), np.zeros(10), r"shape \(1,\)"),
        (np.zeros((10, 1)), np.zeros((10, 1)), "n labels"),
        (np.zeros((10, 1)), -np.ones(10), "from 0 to 1"),
        (np.zeros((10, 1)), ["cat"] * 10, "from 0 to 1"),
        (np.full((10, 1), np.nan), np.zeros(10), "finite"),
    ],
)
def test_wrong_rows_are_refused(x, y, message):
    with pytest.raises(InputError, match=f"Mine.rows for 'a': .*{message}"):
        arrays(x, y).draw(Path(), (1,))


def test_a_plugins_rows_have_checksums_that_follow_their_values():
    x, y = np.arange(10.0)[:, None], np.arange(10) % 2
    first, again, other = (arrays(each, y).prepare(Path())["files"] for each in (x, x.copy(), x + 1))
    assert first == again and first.keys() == {"a", "b"} and first["a"] != other["a"]
