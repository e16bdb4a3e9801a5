"""No output replaces or removes a file that is not girm's own and unedited."""

import hashlib
import json
import os
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from analysis.report import write_report
from girm.protected import protect_inputs
from girm.reproductions.folder import check_folder, folder
from study.errors import InputError
from study.execution.scratch import sweep
from study.files import outputs
from study.store.claims import Claims
from study.store.folder import Store
from tests import synthetic_store as synthetic
from tests.audit.conftest import lenient, small

TESTS = Path(__file__).parents[1]


def files(root):
    return {p.relative_to(root).as_posix(): p.read_bytes() for p in Path(root).rglob("*") if p.is_file()}


def put(root, contents):
    for name, content in contents.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_bytes(content)


def hashes(contents):
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.fsync", lambda _: None)


@pytest.fixture
def store():
    return synthetic.write_store(Path("runs"), lenient(small("a", replicates=2, trials=1), hypotheses=[0]))


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", range(20))
def test_no_history_of_writes_edits_and_kills_loses_work_or_blocks_a_folder(seed, monkeypatch):
    rng = random.Random(seed)
    names = ["a", "b", "c", "sub/d", "sub/e"]
    out = outputs.Folder(Path("out"), "--out", "list.json", r"(sub/)?\w")
    theirs = {}
    left = [0]
    write_whole = outputs.write_whole

    def mortal(*arguments, **keywords):
        left[0] -= 1
        if not left[0]:
            raise Killed
        write_whole(*arguments, **keywords)

    monkeypatch.setattr(outputs, "write_whole", mortal)
    for _ in range(40):
        name = rng.choice(names)
        choice = rng.random()
        if choice < 0.1:
            theirs[name] = rng.randbytes(8)
            put("out", theirs)
        elif choice < 0.4:
            Path("out", name).unlink(missing_ok=True)
            theirs.pop(name, None)
        else:
            new = {name: rng.randbytes(8) for name in rng.sample(names, 3)}
            before = files("out")
            left[0] = rng.randint(1, 9)
            try:
                with suppress(Killed):
                    out.write(new)
                    assert files("out").keys() == {*new, *theirs, "list.json"}
                    assert new.items() <= files("out").items()
                    assert json.loads(Path("out/list.json").read_bytes()) == hashes(new)
            except InputError:
                assert theirs and files("out") == before
        assert theirs.items() <= files("out").items()


@pytest.mark.parametrize("command", [["export", "--out"], ["audit", "H1", "--reports", "r", "--bundle"]])
def test_a_file_is_replaced_only_while_it_is_girms_own(store, girm, command, monkeypatch):
    def status(target):
        return girm(*command, target, "--runs", "runs").status

    write_report(store, Path("r"), [])
    assert [status(name) for name in ("own", "own", "edited", "adopted")] == [0] * 4
    put(".", {"mine": b"1", "edited": b"2", "protocol.yaml": b"data: {path: adopted}"})
    Path("link").symlink_to("own")
    Path("dangling").symlink_to("nothing")
    before = files(".")
    for name in ("mine", "edited", "protocol.yaml", "adopted", "link", "dangling", "r/results.json"):
        assert status(name) == 2, name
    monkeypatch.setenv("GIRM_CACHE", "another")
    assert status("own") == 2
    assert before.items() <= files(".").items() and Path("link").is_symlink()


def test_an_output_that_another_study_reads_stays():
    outputs.write_file(Path("study/rows.csv"), b"1", "--out")
    put("study", {"p.yaml": b"data: {path: rows.csv}"})
    protect_inputs(Path("study/p.yaml"), Path("data"))
    with pytest.raises(InputError, match="input"):
        outputs.write_file(Path("study/rows.csv"), b"2", "--out")


def test_a_plot_is_drawn_twice_but_not_over_a_users_picture(girm):
    put(".", {"s.csv": b"seed,a,b\n0,61,62\n1,60,64\n2,63,66\n3,62,62.5\n", "mine.svg": b"1"})
    found = [
        girm("test", "s.csv", "--baseline", "a", "--plot", f"{n}.svg").status for n in ("g", "g", "mine")
    ]
    assert found == [0, 0, 2] and Path("mine.svg").read_bytes() == b"1"


def test_a_report_leaves_a_papers_files_and_passes_the_audit(store, girm):
    mine = {"figures/figure-2024-net.pdf": b"1", "tables/table-100-seeds.tex": b"2", "index.html": b"3"}
    put("paper", mine)
    for _ in range(2):
        write_report(store, Path("paper"), ["tables"])
    before = files("paper")
    assert girm("report", "--runs", "runs", "--reports", "paper").status == 2
    assert mine.items() <= before.items() and files("paper") == before
    assert girm("audit", "--runs", "runs", "--reports", "paper").status == 0


def test_every_format_follows_the_store(store):
    write_report(store, Path("report"), ["markdown", "tables"])
    other = synthetic.write_store(Path("other"), lenient(small("b", replicates=2, trials=1), hypotheses=[0]))
    write_report(other, Path("report"), [])
    write_report(other, Path("fresh"), ["markdown", "tables"])
    assert files("report") == files("fresh")


@pytest.mark.parametrize("name", ["../mine", "data.csv", "tables/table-001-a.csv", "figures/figure-001.svg"])
def test_a_foreign_manifest_deletes_nothing(store, name):
    put(".", {"mine": b"1", "r/data.csv": b"1", "r/tables/table-001-a.csv": b"2", "far/figure-001.svg": b"1"})
    Path("r/figures").symlink_to("../far")
    Path("r/manifest.json").write_text(json.dumps(hashes({name: b"1"})))
    before = files(".")
    with pytest.raises(InputError, match="--reports"):
        write_report(store, Path("r"), [])
    assert files(".") == before


@pytest.mark.parametrize("archive", ["stores.zip", "format2.zip"])
def test_an_earlier_releases_report_is_written_again(store, archive):
    with zipfile.ZipFile(TESTS / "released" / archive) as packed:
        packed.extractall("old")
    protocol = json.loads(Path("old/report/results.json").read_bytes())["protocol_hash"]
    put("old/report", {"report.md": protocol.encode(), "tables/table-100-seeds.tex": b"mine"})
    before = files("old/report")
    write_report(store, Path("old/report"), [])
    (saved,) = Path("old/report").glob("*.zip")
    with zipfile.ZipFile(saved) as packed:
        unhashed = before.keys() - {*json.loads(before.get("manifest.json", "{}")), "manifest.json"}
        assert {name: packed.read(name) for name in packed.namelist()} == {
            name: before[name] for name in unhashed - {"tables/table-100-seeds.tex"}
        }
    now = files("old/report")
    assert now["tables/table-100-seeds.tex"] == b"mine" and now["report.md"] != before["report.md"]
    listed = json.loads(now["manifest.json"])
    assert now.keys() - listed.keys() == {"manifest.json", saved.name, "tables/table-100-seeds.tex"}


def test_a_committed_reproduction_is_written_again():
    put("r", files(TESTS.parent / "reports/mri-cmnist-one-seed"))
    check_folder(Path("r"))
    folder(Path("r")).write({"cells.txt": b"new", "reproduction.json": b"{}"})
    assert files("r")["cells.txt"] == b"new" and "authors.jsonl" in files("r")


@pytest.mark.parametrize(
    ("command", "mine"), [(["run"], "index.html"), (["reproduce", "mri-analytic"], "cells.txt")]
)
def test_a_clash_is_found_before_the_study_is_frozen(girm, command, mine):
    girm("new")
    put("site", {mine: b"mine"})
    refused = girm(*command, "--reports", "site")
    assert refused.status == 2 and mine in refused.err and not Path("runs").exists()


def test_a_store_is_cleared_of_girms_litter_alone(store):
    names = ["weights/best.safetensors", "model.checkpoint", "claims/a.txt", "commands/go", ".notes.tmp"]
    mine = dict.fromkeys(names, b"mine")
    put(store.scratch, mine | {f"weights/{'0' * 16}.2.safetensors": b"", f".{'0' * 32}.tmp": b""})
    os.utime(store.scratch / "commands/go", (0, 0))  # a fresh file there passes for a command at work
    with Claims(store) as claims:
        sweep(Store(store.root), claims)
    assert files(store.scratch) == mine
