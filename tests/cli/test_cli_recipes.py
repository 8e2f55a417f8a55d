"""`hf-tokembed embed` on the folders of sentence-transformers and model2vec."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from huggingface_hub import constants
from model2vec import StaticModel
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModel, AutoModelForTokenClassification, T5Config, T5EncoderModel

import hf_tokembed as te
from hf_tokembed.cli.embed import device_for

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
    result = cli("embed own in.txt -o out.parquet --sentence-transformer --by tag --tags X")
    [row] = pq.read_table("out.parquet").to_pylist()
    assert (row["start"], row["end"], row["label"], np.count_nonzero(row["embedding"])) == (163, 166, "X", 5)
    assert "cut" not in result.stderr
    assert "--tags" in cli("embed own in.txt -o out.npy --sentence-transformer --by tag", status=2).stderr


def test_without_the_flag_a_text_that_fits_gets_the_same_vector_and_none_is_cut(cli, saved):
    for flags, options in (("", {}), ("--prompt-name query", {"prompt_name": "query"})):
        assert "warning" not in cli(f"embed own in.txt -o out.npy {flags}").stderr
        apart = np.abs(np.load("out.npy") - saved.encode(TEXTS, **options)).max(1)
        assert (apart < 1e-6).tolist() == [True, False, True]
    cli("embed own in.txt -o out.npy --pooling mean")
    cli("embed MODEL in.txt -o plain.npy --max-length 12")
    np.testing.assert_allclose(np.load("out.npy"), np.load("plain.npy"), atol=1e-5)
    assert "--prompt-name x" in cli("embed own in.txt -o out.npy --prompt-name x", status=2).stderr


def test_a_merged_model_keeps_its_checkpoints_recipe(cli, saved):
    Path("more.txt").write_text("[UNK]\nzebra\n")
    cli("merge own more.txt -o merged --with-model")
    found = SentenceTransformer("merged", device="cpu").encode(TEXTS, prompt_name="query")
    np.testing.assert_allclose(found, saved.encode(TEXTS, prompt_name="query"), atol=1e-5)


def test_a_checkpoint_that_needs_the_library_names_the_flags(cli, saved):
    saved[1].pooling_mode = "weightedmean"
    saved.save("own", create_model_card=False)
    message = cli("embed own in.txt -o out.npy", status=2).stderr
    assert "--sentence-transformer" in message
    assert "--pooling mean" in message


@pytest.mark.parametrize(
    ("command", "lost"),
    [
        ("predict own in.txt -o out.jsonl", "classifier.weight"),
        ("embed own in.txt -o out.npy", "bert.encoder.layer.0.output.dense.weight"),
        ("embed own in.txt -o out.npy --sentence-transformer", "bert.encoder.layer.0.output.dense.weight"),
        ("merge own own -o out --with-model", "classifier.weight"),
    ],
)
def test_no_command_goes_on_with_weights_that_the_folder_lacks(cli, saved, tiny_bert, command, lost):
    AutoModelForTokenClassification.from_pretrained(tiny_bert).save_pretrained("own")
    weights = load_file("own/model.safetensors")
    save_file({name: weights[name].clone() for name in weights.keys() - {lost}}, "own/model.safetensors")
    assert re.search(r"lacks 1 weight .*random", cli(command, status=2).stderr)
    assert not list(Path().glob("out*"))


def test_an_encoder_that_was_saved_without_its_decoder_lacks_nothing(cli, saved, tiny_stock):
    T5EncoderModel(T5Config(vocab_size=len(tiny_stock), d_model=8, d_ff=8, num_layers=1)).save_pretrained("encoder")
    tiny_stock.save_pretrained("encoder")
    cli("embed encoder in.txt -o out.npy")
    np.testing.assert_allclose(np.load("out.npy")[0], SentenceTransformer("encoder").encode(TEXTS[0]), atol=1e-5)


def test_tags_from_the_flag_only_mark_spans_where_a_table_has_spare_rows(cli, tiny_bert, tiny_stock):
    model = AutoModel.from_pretrained(tiny_bert)
    model.resize_token_embeddings(len(tiny_stock) + 8, mean_resizing=False)
    model.save_pretrained("padded")
    tiny_stock.save_pretrained("padded")
    Path("in.txt").write_text("the <X>cat</X> sat")
    for name in ("padded", "MODEL"):
        cli(f"embed {name} in.txt -o {name}.npy --by tag --tags X")
    np.testing.assert_allclose(np.load("padded.npy"), np.load("MODEL.npy"), atol=1e-6)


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


@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2", "own"])
def test_four_routes_give_the_vectors_of_encode_with_no_option_set(cli, saved, name):
    texts, model, tok = ["ada met bo", "Paris!"], SentenceTransformer(name, device="cpu"), te.load_tokenizer(name)
    Path("in.txt").write_text("\n".join(texts))
    cli(f"embed {name} in.txt -o out.npy")
    te.TokEmbedModel.from_backbone(name, tok).save_pretrained("ours")
    tok.save_pretrained("ours")
    for found in (
        np.load("out.npy"),
        te.embed(AutoModel.from_pretrained(name), tok, texts)[:]["embedding"],
        te.embed(model, None, texts)[:]["embedding"],
        SentenceTransformer("ours", device="cpu").encode(texts),
    ):
        np.testing.assert_allclose(found, model.encode(texts), atol=1e-5)


@pytest.fixture
def passes():
    """The shape and the type of what each pass looks up in the token table."""
    seen = []

    def note(module, _, output):
        if isinstance(module, torch.nn.Embedding) and module.padding_idx is not None:
            seen.append((len(output), output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield seen


@pytest.mark.parametrize(
    "line",
    [
        "embed MODEL in.jsonl -o out.npy",
        "embed own in.jsonl -o out.npy --sentence-transformer",
        "predict tagger in.jsonl -o out.jsonl",
        "evaluate tagger in.jsonl --spans-column spans",
    ],
)
def test_the_batch_size_and_the_dtype_reach_the_model(cli, saved, tiny_bert, tiny_stock, passes, line):
    AutoModelForTokenClassification.from_pretrained(tiny_bert).save_pretrained("tagger")
    tiny_stock.save_pretrained("tagger")
    Path("in.jsonl").write_text('{"text": "ada", "spans": [[0, 3, "PER"]]}\n' * 600)
    cli(f"{line} --batch-size 300 --model-dtype bfloat16")
    assert [each for each in passes if each[0] > 1] == [(300, torch.bfloat16)] * 2


def test_the_default_device_is_this_machines_accelerator_but_not_on_a_cluster(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("cuda"))
    assert [device_for(None, here=True), device_for(None, here=False), device_for("cpu", here=True)] == [
        "cuda",
        "cpu",
        "cpu",
    ]


def test_a_task_chooses_a_route(cli, saved):
    router = modules.Router.for_query_document([modules.Dense(5, 3)], [modules.Dense(5, 3)])
    model = SentenceTransformer(modules=[*saved, router], device="cpu")
    model.save("routed", create_model_card=False)
    cli("embed routed in.txt -o out.npy --sentence-transformer --task query")
    np.testing.assert_allclose(np.load("out.npy"), model.encode(TEXTS, task="query"), atol=1e-5)
    assert "--task query" in cli("embed MODEL in.txt -o out.npy --task query", status=2).stderr


def test_shards_find_a_model_in_the_librarys_own_cache(cli, saved, monkeypatch):
    repository, commit = Path("home/models--some--model").resolve(), "0" * 40
    shutil.copytree("own", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    cli("embed some/model in.txt -o out/ --sentence-transformer")
    found = pq.read_table(next(Path("out").glob("*.parquet")))["embedding"].to_pylist()
    np.testing.assert_allclose(found, saved.encode(TEXTS), atol=1e-5)
    cli("embed some/model in.txt -o out/ --sentence-transformer --resume --batch-size 2")
