"""The package as users get it: from a wheel and from a git URL, outside the checkout."""

import ast
import json
import os
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from importlib import metadata

import pytest

from tests.execution.harness import ROOT, RUNS, TINY, records

PACKAGES = ("girm", "study", "analysis")
HEAVY = {"torch", "numpy", "pandas", "pyarrow", "matplotlib", "scipy", "sklearn", "pydantic", "submitit"}


def call(*words, cwd=None):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))
    }
    answer = subprocess.run(words, capture_output=True, text=True, cwd=cwd, env=environment)
    assert answer.returncode == 0, answer.stderr
    return answer.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's package as a repository, so that what is not yet committed is tested too."""
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("repository")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "protocol.yaml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Package"]):
        call("git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words, cwd=folder)
    return folder


def installed(folder, requirement):
    """A new environment that borrows this one's dependencies. Returns its `girm`.

    A folder named in a .pth file has its own .pth files ignored, so the editable checkout stays unseen.
    """
    venv.create(folder / "env", symlinks=True)
    (packages,) = (folder / "env").glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python, flags = (
        folder / "env/bin/python",
        ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile"],
    )
    call(python, "-m", "pip", "install", *flags, "--ignore-installed", requirement, cwd=folder)
    where = f"import {', '.join(PACKAGES)}; print({', '.join(f'{name}.__file__' for name in PACKAGES)})"
    assert all(path.startswith(str(packages)) for path in call(python, "-c", where, cwd=folder).split())
    return folder / "env/bin/girm"


def test_from_a_wheel(repository, tmp_path, unbroken):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=repository)
    girm = installed(tmp_path, next(tmp_path.glob("girm_study-*.whl")))
    call(girm, "init", "study", cwd=tmp_path)
    assert (tmp_path / "study/protocol.yaml").read_bytes() == (repository / "protocol.yaml").read_bytes()

    home = tmp_path / "study"
    shutil.copy(TINY, home / "protocol.yaml")
    (home / "study.py").write_text("open('imported', 'w')")  # a user's own file must shadow nothing
    outcome = json.loads(call(girm, "run", "--profile", "tiny", "--json", cwd=home))
    assert (outcome["finished"], outcome["done"], outcome["report"]) == (
        True,
        RUNS,
        "reports/tiny/index.html",
    )
    assert outcome["hypotheses"][0]["hypothesis"] == "H1"
    assert "A tiny study" in (home / outcome["report"]).read_text()
    assert records(home / "runs/tiny") == unbroken
    assert not (home / "imported").exists()


@pytest.mark.slow  # pip builds the same wheel from it
def test_from_a_git_url(repository, tmp_path):
    girm = installed(tmp_path, f"git+{repository.as_uri()}")
    # With no protocol.yaml here, the packaged one is run.
    outcome = json.loads(call(girm, "run", "--profile", "smoke", "--shard", "1/99", "--json", cwd=tmp_path))
    assert outcome["finished"]
    assert outcome["done"] > 0
    call(girm, "init", cwd=tmp_path)
    assert (tmp_path / "protocol.yaml").read_bytes() == (repository / "protocol.yaml").read_bytes()


def test_init_never_overwrites(girm, tmp_path):
    assert girm("init", tmp_path).status == girm("init", tmp_path).status == 0
    (tmp_path / "protocol.yaml").write_text("mine")
    assert girm("init", tmp_path).status == girm("init", tmp_path / "protocol.yaml").status == 2
    assert (tmp_path / "protocol.yaml").read_text() == "mine"


def test_help_imports_nothing_heavy():
    script = "import sys, girm.cli; girm.cli.app(['--help'], standalone_mode=False); print(*sys.modules)"
    shown = call(sys.executable, "-c", script, cwd=ROOT)
    assert {"init", "run", "merge"} <= set(shown.split())
    assert not HEAVY & set(shown.splitlines()[-1].split())


def test_every_import_is_a_declared_dependency():
    def canonical(requirement):
        return re.sub(r"[._]", "-", re.match(r"[\w.-]+", requirement)[0]).lower()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = set(map(canonical, project["dependencies"]))
    extras = {
        canonical(each)
        for name, group in project["optional-dependencies"].items()
        if name != "dev"
        for each in group
    }
    owners = metadata.packages_distributions()
    undeclared = set()
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        tree = ast.parse(path.read_bytes())
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
            for name in {module.split(".")[0] for module in modules} - {*sys.stdlib_module_names, *PACKAGES}:
                allowed = required if node in tree.body else required | extras  # extras only when used
                if not allowed & set(map(canonical, owners.get(name, [name]))):
                    undeclared.add(f"{path.relative_to(ROOT)}: {name}")
    assert not undeclared
