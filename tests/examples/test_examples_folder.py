"""The starter and the studies in examples/, at a tiny size, through to an audited report."""

import os
import re
import runpy
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import girm as api
from study import plugins
from study.registry import REGISTRIES
from tests.data.test_features import RESNET, random_weights
from tests.data.test_text import made_up_reviews, tiny_encoder

EXAMPLES = Path(__file__).parents[2] / "examples"
DATA = Path(os.environ.get("GIRM_DATA", "no data"))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    before = [(registry, registry.names()) for registry in REGISTRIES]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugins, "_files", [])
    yield
    for registry, names in before:
        registry.keep(names)


def tiny_run(girm, *arguments):
    """Returns the one hypothesis's entry, and the study."""
    text = Path("protocol.yaml").read_text()
    for field, value in {"replicates": 1, "trials": 1, "steps": 4, "images": 80}.items():
        text = re.sub(rf"\b{field}: \d+", f"{field}: {value}", text)
    Path("protocol.yaml").write_text(text)
    answer = girm("run", "--workers", "1", "--json", *arguments)
    assert answer.status == 0, answer.err
    audit = girm("audit", "--replay", "1", "--json", *arguments).json
    assert audit["ok"] and audit["replays"][0]["exact"], audit["faults"]
    page = re.sub(r"<style>.*?</style>", "", Path(answer.json["report"]).read_text(), flags=re.DOTALL)
    assert not re.findall(r"G-IRM|\bSDA\b|\bA1\b", page)
    (entry,) = answer.json["hypotheses"]
    return entry, api.Study(answer.json["runs"])


def test_the_starter_runs_with_its_own_method_and_is_never_written_over(girm):
    assert girm("new").status == girm("new").status == 0
    protocol = Path("protocol.yaml")
    assert len(protocol.read_text().splitlines()) < 45
    assert girm("plan", "--json").json["runs"] == 180
    protocol.write_text(
        protocol.read_text().replace("vrex]", "vrex, mine]").replace("- erm", "- erm\n          - mine")
    )
    Path("data.csv").rename("kept.csv")
    assert girm("new").status == 2 and not Path("data.csv").exists()
    Path("kept.csv").rename("data.csv")
    entry, study = tiny_run(girm, "--plugin", "method.py")
    assert entry["arms"] == ["vrex", "mine"] and len(study.runs()) == 9


@pytest.mark.parametrize(
    ("name", "needs", "plugin", "runs", "column"),
    [
        ("groups", None, None, 2, "accuracy/test/group:y=0, place=1"),
        ("heart", "heart", "boosting.py", 8, "auroc/test/switzerland"),
        ("pacs", "PACS64.tar.gz", "algorithm.py", 12, "accuracy/test/sketch"),
        ("bikes", "bike_sharing_hour.csv.gz", None, 8, "risk/test/4"),
    ],
)
def test_an_example_runs(girm, monkeypatch, name, needs, plugin, runs, column):
    if needs and not (DATA / needs).exists():
        pytest.skip(f"needs {needs} in GIRM_DATA")
    shutil.copytree(
        EXAMPLES / name, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("runs", "reports")
    )
    if name == "pacs":  # a tiny backbone with random weights, since nothing may be downloaded
        random_weights(RESNET, "weights.safetensors")
        tiny = f"{RESNET}, feature_weights: weights.safetensors, size: 32, images: 80"
        Path("protocol.yaml").write_text(Path("protocol.yaml").read_text().replace("resnet18.a1_in1k", tiny))
    if Path("prepare.py").exists():
        monkeypatch.setattr(sys, "argv", ["prepare.py", str(DATA / "heart")])
        runpy.run_path("prepare.py")
    entry, study = tiny_run(girm, *(["--plugin", plugin] if plugin else []))
    assert entry["estimate"] is not None
    assert study.runs()[column].notna().tolist() == [True] * runs


def test_the_reviews_example_keeps_each_revision_with_its_original_and_predicts_new_text(girm, monkeypatch):
    shutil.copy(EXAMPLES / "reviews/protocol.yaml", ".")
    paired = Path("sentiment/combined/paired")
    paired.mkdir(parents=True)
    originals = made_up_reviews(240)["review"]
    rows = []
    for number, text in enumerate(originals):
        first, second = ("Negative", "Positive") if number % 2 else ("Positive", "Negative")
        rows += [(first, text, number), (second, f"not {text}", number)]
    table = pd.DataFrame(rows, columns=["Sentiment", "Text", "batch_id"])
    for split, start in {"train": 0, "dev": 160, "test": 320}.items():
        table[start : start + 160].to_csv(paired / f"{split}_paired.tsv", sep="\t", index=False)
    monkeypatch.setattr(sys, "argv", ["prepare.py", "."])
    runpy.run_path(str(EXAMPLES / "reviews/prepare.py"))
    reviews = pd.read_csv("reviews.csv")
    assert reviews["review"].str.startswith("not ").equals(reviews["domain"] == "revised")
    assert (reviews.groupby("pair")["sentiment"].nunique() == 2).all()
    tiny_encoder(Path("encoder"))
    protocol = Path("protocol.yaml")
    protocol.write_text(protocol.read_text().replace("sentence-transformers/all-MiniLM-L6-v2", "encoder"))
    entry, study = tiny_run(girm)
    assert entry["estimate"] is not None
    model = study.model(study.runs()["run_id"].iloc[0])
    from_frame = model.predict(reviews[:3])
    assert from_frame.equals(model.predict(reviews["review"][:3].tolist())) and len(from_frame) == 3
