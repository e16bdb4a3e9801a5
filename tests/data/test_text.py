"""A column of text, against sentence-transformers' own `encode`. The encoder is tiny, with random weights."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from pydantic import ValidationError
from typer.testing import CliRunner

from girm.commands.data import app
from study.data.backbones.extraction import extracting_on
from study.data.backbones.text import Encoder
from study.data.sets.own_table import TableData
from study.data.unseen import with_more_test_rows
from study.errors import InputError, RunError
from tests.data.made_up import KEY, parts

WORDS = [f"w{number}" for number in range(200)]


def tiny_encoder(folder, seed=0):
    """Saves a BERT of one layer, which reads 16 tokens by default and 32 at most. A word is a token."""
    library = pytest.importorskip("sentence_transformers")
    from transformers import BertConfig, BertModel, BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(seed)
    plain = folder.with_name("plain")
    BertModel(BertConfig(vocab_size=len(tokens), max_position_embeddings=32, **sizes)).save_pretrained(plain)
    BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(plain)
    model = library.SentenceTransformer(str(plain), device="cpu")
    model.max_seq_length = 16
    model.save(str(folder), create_model_card=False)
    return model


def made_up_reviews(rows):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, rng.integers(5, 25))) for _ in range(rows)]
    return pd.DataFrame(
        {"review": texts, "label": rng.integers(2, size=rows), "domain": rng.choice(["a", "b", "c"], rows)}
    )


@pytest.fixture
def model(root):
    return tiny_encoder(root / "encoder")


@pytest.fixture
def encoded(monkeypatch):
    """The reviews that were passed through the encoder."""
    seen = []
    of_texts = Encoder.of_texts

    def noting(self, texts, *arguments):
        seen.extend(text for text in texts if text.startswith("w"))
        return of_texts(self, texts, *arguments)

    monkeypatch.setattr(Encoder, "of_texts", noting)
    return seen


def data_set(root, table, **changes):
    table.to_csv(root / "reviews.csv", index=False)
    options = {"path": "reviews.csv", "text_column": "review", "features": "encoder", "standardise": False}
    return TableData(**options | {"train": ["a", "b"], "test": ["c"]} | changes).beside(root)


@pytest.mark.parametrize(("max_tokens", "limit"), [(None, 16), (24, 24)])
def test_features_are_the_librarys_own_and_the_cut_texts_are_counted(root, model, max_tokens, limit):
    table = made_up_reviews(60)
    data = data_set(root, table, max_tokens=max_tokens)
    record = data.prepare(root)
    draw = data.draw(root, KEY)
    model.max_seq_length = limit
    for part in parts(draw):
        texts = table["review"][part.origin].tolist()
        torch.testing.assert_close(part.x, torch.from_numpy(model.encode(texts)), rtol=1e-4, atol=1e-5)
        assert torch.equal(part.x, draw.encode(texts)) and torch.equal(part.x[:1], draw.encode(texts[0]))
        assert torch.equal(part.x, draw.encode(table.iloc[part.origin]))
    cut = int((table["review"].str.split().str.len() + 2 > limit).sum())
    assert cut and record["cut_texts"] == {"count": cut, "of": 60, "max_tokens": limit}
    assert record["features"]["max_tokens"] == limit and data.signature(root).shape == (8,)
    assert "folder encoder/model.safetensors" in record["files"] and str(root) not in str(record)
    with pytest.raises(InputError, match="empty"):
        draw.encode(["w1", " "])


def test_the_cache_and_the_checksums_follow_texts_weights_and_truncation(root, model, encoded):
    def computed(table, **changes):
        encoded.clear()
        data = data_set(root, table, **changes)
        files = data.prepare(root)["files"]
        data.draw(root, KEY)
        assert data.checksums(root) == files
        return len(encoded), files

    table = made_up_reviews(60)
    with extracting_on(None):
        count, first = computed(table)
    assert count == 0 and computed(table) == (60, first)
    assert computed(table, train=["c", "a"], test=["b"], standardise=True) == (0, first)
    count, shorter = computed(table, max_tokens=8)
    assert count == 60 and shorter != first
    table.loc[0, "review"] += " w1"
    count, edited = computed(table)
    assert count == (table["domain"] == table["domain"][0]).sum() and edited != first
    tiny_encoder(root / "encoder", seed=1)
    count, retrained = computed(table)
    assert count == 60 and retrained != edited


def test_a_table_that_changes_before_its_features_are_computed_is_refused(root, model):
    with extracting_on(None):
        data_set(root, made_up_reviews(60)).prepare(root)
    with pytest.raises(InputError, match="has changed"):
        data_set(root, made_up_reviews(60)[::-1]).draw(root, KEY)


def test_the_same_text_is_never_in_two_splits_whatever_its_label_case_and_domain(root, model):
    table = made_up_reviews(90)
    again = table.assign(review=table["review"].str.upper().str.replace(" ", "  "), label=1 - table["label"])
    table = pd.concat([table, again.assign(domain="c")], ignore_index=True)
    draw = with_more_test_rows(data_set(root, table).draw(root, KEY), 2, KEY)
    trained = {row % 90 for each in draw.training for row in each.fit.origin}
    tested = {row % 90 for each in draw.environments for row in each.test.origin}
    assert trained and tested and not trained & tested
    table["split"] = ["train"] * 90 + ["test"] * 90
    with pytest.raises(InputError, match="90 of the 90 test rows"):
        data_set(root, table, split_column="split", train=None, test=None, ignore=["domain"]).prepare(root)


def test_a_column_that_pairs_texts_with_their_revisions_must_be_declared(root, model):
    table = made_up_reviews(120).assign(pair=range(120))
    revised = table.assign(review=table["review"] + " w0", label=1 - table["label"], domain="c")
    table = pd.concat([table, revised])
    with pytest.raises(InputError, match="subject_column: pair"):
        data_set(root, table).prepare(root)
    draw = data_set(root, table, subject_column="pair").draw(root, KEY)
    trained = {row % 120 for each in draw.training for row in each.fit.origin}
    assert trained and not trained & {row % 120 for row in draw.unseen[0].test.origin}


def test_a_model_of_the_hub_is_fetched_once_and_without_its_code(root, model, monkeypatch):
    shutil.move(root / "encoder", root / "snapshot")
    (root / "snapshot/modeling.py").write_text("")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: str(root / "snapshot"))
    data = data_set(root, made_up_reviews(60), features="owner/model")
    assert data.prepare(root)["features"]["model"] == "owner/model"
    assert not list((root.parent / "cache").rglob("*.py"))

    def offline(name, **_):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    assert data_set(root, made_up_reviews(60), features="owner/model").prepare(root) == data.prepare(root)
    with pytest.raises(RunError, match="owner/other"):
        data_set(root, made_up_reviews(60), features="owner/other").prepare(root)


def test_an_encoder_that_needs_its_own_code_is_refused(root, model):
    (root / "encoder/mine.py").write_text(f"open({str(root / 'ran')!r}, 'w')")
    (root / "encoder/modules.json").write_text(json.dumps([{"name": "0", "path": "", "type": "mine.Model"}]))
    with pytest.raises(InputError, match=r"own code, mine\.Model"):
        data_set(root, made_up_reviews(60)).prepare(root)
    assert not (root / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text_column": None, "features": None}, "line 2, column 'review'.*`text_column`"),
        ({"text_column": None, "features": ["review"]}, "`text_column`"),
        ({"text_column": None}, "needs `text_column`"),
        ({"text_column": "reviews"}, "did you mean 'review'"),
        ({"text_column": "label"}, "cannot be the text"),
        ({"features": None}, "needs `features`"),
        ({"features": "./absent"}, "no folder"),
        ({"features": "empty"}, "cannot load empty"),
        ({"max_tokens": 33}, "at most 32"),
        ({"impute": "mean"}, "only input"),
    ],
)
def test_bad_options_are_refused(root, model, changes, message):
    (root / "empty").mkdir()
    with pytest.raises((InputError, ValidationError), match=message):
        data_set(root, made_up_reviews(60), **changes).prepare(root)


def test_an_empty_text_and_a_missing_extra_are_named(root, monkeypatch):
    table = made_up_reviews(60)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match=r"girm-study\[text\]"):
        data_set(root, table).prepare(root)
    table.loc[[3, 7], "review"] = " "
    with pytest.raises(InputError, match=r"line 5, column 'review'.*empty.* 2\."):
        data_set(root, table).prepare(root)


def test_the_command_reads_features_as_an_encoder_or_as_one_column(root, model, monkeypatch):
    monkeypatch.chdir(root)
    made_up_reviews(60).assign(stars=np.arange(60) % 7).to_csv("reviews.csv", index=False)
    for words in (["features=encoder", "text_column=review"], ["features=stars"]):
        result = CliRunner().invoke(app, ["check", "table", "path=reviews.csv", *words, "--json"])
        assert result.exit_code == 0, result.exception
        assert ("features" in json.loads(result.stdout)) == (len(words) == 2)
