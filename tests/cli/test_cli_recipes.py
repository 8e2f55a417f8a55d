"""`hf-tokembed embed` on the folders of sentence-transformers and model2vec."""

import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from model2vec import StaticModel
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

TEXTS = ["ada met bo", "the 🦉 sat " * 9, "paris"]


@pytest.fixture
def saved(cli, tiny_bert):
    Path("in.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    parts = [modules.Transformer(str(tiny_bert), max_seq_length=12), modules.Pooling(8, "cls"), modules.Dense(8, 5)]
    model = SentenceTransformer(modules=parts, prompts={"query": "in "}, device="cpu")
    model.save("own", create_model_card=False)
    return model


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--prompt-name query", {"prompt_name": "query"}),
        ("--prompt un --truncate-dim 3 --normalize", {"prompt": "un", "truncate_dim": 3, "normalize_embeddings": True}),
    ],
)
def test_the_flag_gives_the_vectors_of_encode_and_counts_the_cut(cli, saved, flags, options):
    result = cli(f"embed own in.txt -o out.npy --sentence-transformer {flags}")
    np.testing.assert_allclose(np.load("out.npy"), saved.encode(TEXTS, **options), atol=1e-5)
    assert "1 text was cut to the limit of 12 tokens" in result.stderr
    assert "--long-text windows" in result.stderr


def test_tags_are_pooled_in_windows_with_the_checkpoints_modules(cli, saved):
    Path("in.txt").write_text("the cat " * 20 + "<X>sat</X>")
    result = cli("embed own in.txt -o out.parquet --sentence-transformer --by tag --tags X --long-text windows")
    [row] = pq.read_table("out.parquet").to_pylist()
    assert (row["start"], row["end"], row["label"], np.count_nonzero(row["embedding"])) == (163, 166, "X", 5)
    assert "cut" not in result.stderr
    assert "--tags" in cli("embed own in.txt -o out.npy --sentence-transformer --by tag", status=2).stderr


def test_without_the_flag_the_vectors_stay_and_a_warning_names_it(cli, saved):
    result = cli("embed", str(Path("own").absolute()), "in.txt", "-o", "out.npy")
    assert "pools by cls, has a Dense module" in result.stderr
    assert "--sentence-transformer" in result.stderr
    assert "warning" not in cli("embed MODEL in.txt -o plain.npy --max-length 12").stderr
    np.testing.assert_allclose(np.load("out.npy"), np.load("plain.npy"), atol=1e-5)
    assert "--prompt-name" in cli("embed own in.txt -o out.npy --prompt-name query", status=2).stderr


def test_a_static_folder_is_read_as_the_library_named_reads_it(cli, saved, tiny_stock):
    table = np.random.default_rng(0).standard_normal((len(tiny_stock), 4), np.float32)
    StaticModel(table, tiny_stock.backend_tokenizer).save_pretrained("static")
    other = SentenceTransformer("static", device="cpu")
    other.save("modules", create_model_card=False)
    for given, model in (("static", StaticModel.from_pretrained("static")), ("static --sentence-transformer", other)):
        cli(f"embed {given} in.txt -o out.npy")
        np.testing.assert_allclose(np.load("out.npy"), model.encode(TEXTS), atol=1e-5)
    assert "--sentence-transformer" in cli("embed modules in.txt -o out.npy", status=2).stderr


def test_a_missing_library_is_named_with_its_remedy(cli, saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    result = cli("embed own in.txt -o out.npy --sentence-transformer", status=2)
    assert "pip install sentence-transformers" in result.stderr
