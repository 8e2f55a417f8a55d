"""`embed` with models that are only a table."""

import random
import warnings

import numpy as np
import pytest
import tokenizers
import torch
from model2vec import StaticModel
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import hf_tokembed as te
from hf_tokembed.data import embed, model_job, static

pytestmark = pytest.mark.filterwarnings("ignore:.* cut to the limit")

WORDS = ["ada", "met", "bo", "in", "paris", "international"]
NOISE = ["🦉", "é", "Ada", "[UNK]", "[PAD]", "[CLS]", "[SEP]", " " * 9, "中文", ",", "adas"]


def random_texts():
    rng = random.Random(0)
    return ["", "🦉", *(" ".join(rng.choices(WORDS * 2 + NOISE, k=rng.randrange(16))) for _ in range(200))]


@pytest.fixture(scope="module", params=["pruned", "google-bert/bert-base-uncased", "google-t5/t5-small"])
def pieces(request):
    if request.param != "pruned":
        return tokenizers.Tokenizer.from_pretrained(request.param)
    # As model2vec leaves one: without BERT's other special tokens.
    vocab = {token: id for id, token in enumerate(["[PAD]", "[UNK]", *WORDS, "##s", "["])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    return tokenizer


def table(rows):
    return np.random.default_rng(0).standard_normal((rows, 6), np.float32)


def vectors(result):
    return result.with_format("numpy")[:]["embedding"]


def assert_close(result, expected, atol=1e-5):
    np.testing.assert_allclose(vectors(result), expected, atol=atol, rtol=0)


@pytest.mark.parametrize("cut", [None, "right", "left"])
def test_a_static_embedding_equals_encode(pieces, cut):
    first = modules.StaticEmbedding(tokenizers.Tokenizer.from_str(pieces.to_str()), table(pieces.get_vocab_size()))
    if cut:
        first.tokenizer.enable_truncation(5, direction=cut)
    torch.manual_seed(0)
    model = SentenceTransformer(modules=[first, modules.Dense(6, 4), modules.Normalize()], device="cpu")
    texts = [*random_texts(), " ".join(random_texts() * 3)]
    for prompt in (None, "in "):
        assert_close(te.embed(model, None, texts, prompt=prompt), model.encode(texts, prompt=prompt), 1e-4)


@pytest.mark.parametrize(
    ("kind", "max_length"), [("plain", 5), ("weighted", None), ("clustered", 5), ("int8", 512), ("float16", 5)]
)
def test_a_model2vec_folder_equals_each_librarys_own_reading_of_it(pieces, tmp_path, kind, max_length):
    size, rng = pieces.get_vocab_size(), np.random.default_rng(1)
    parts = {
        "plain": {"vectors": table(size)},
        "weighted": {"vectors": table(size), "weights": rng.random(size, np.float32)},
        "clustered": {"vectors": table(4), "weights": rng.random(size), "token_mapping": rng.integers(4, size=size)},
        "int8": {"vectors": (table(size) * 20).astype(np.int8)},
        "float16": {"vectors": table(size).astype(np.float16)},
    }[kind]
    StaticModel(tokenizer=pieces, normalize=kind != "plain", max_length=max_length, **parts).save_pretrained(tmp_path)
    texts, models = random_texts(), [StaticModel.from_pretrained(tmp_path)]
    if kind in ("plain", "clustered"):
        models.append(SentenceTransformer(str(tmp_path), device="cpu"))
    for model in models:
        assert_close(te.embed(model, None, texts), model.encode(texts), 1e-3 if kind == "float16" else 1e-5)


def test_model2vecs_two_cuts_are_counted_and_can_be_lifted(pieces):
    model = StaticModel(table(pieces.get_vocab_size()), pieces, max_length=8)
    texts = ["ada", "in " * 9, f"ada{' ' * 99}bo"]
    with pytest.warns(UserWarning, match="2 texts were cut to the limit of 8 tokens"):
        te.embed(model, None, texts)
    with warnings.catch_warnings(action="error"):
        assert_close(te.embed(model, None, texts, long_text="windows"), model.encode(texts, max_length=None))


def test_a_long_job_reads_a_copy_of_the_table_and_the_next_sees_its_changes(pieces, monkeypatch):
    monkeypatch.setattr(static, "_READS_PER_COPY", 0)
    monkeypatch.setattr(model_job, "_CHUNK_ROWS", 2)
    first = modules.StaticEmbedding(tokenizers.Tokenizer.from_str(pieces.to_str()), table(pieces.get_vocab_size()))
    model, texts = SentenceTransformer(modules=[first], device="cpu"), random_texts()
    for _ in range(2):
        result = te.embed(model, None, texts)
        assert_close(result, model.encode(texts))
        assert (list(result["row"]), list(result["end"])) == (list(range(len(texts))), list(map(len, texts)))
        first.embedding.weight.data *= 2
        first.tokenizer.normalizer = tokenizers.normalizers.Replace("bo", "in")


def test_spare_rows_of_a_static_table_are_not_taken_for_tags(pieces):
    first = modules.StaticEmbedding(tokenizers.Tokenizer.from_str(pieces.to_str()), table(pieces.get_vocab_size() + 8))
    model = SentenceTransformer(modules=[first], device="cpu")
    assert_close(te.embed(model, te.load_tokenizer(model.tokenizer, tags=["X"]), "<X>ada</X>"), model.encode(["ada"]))


def test_a_static_models_spans_equal_its_vectors_for_their_text(pieces):
    model, text = StaticModel(table(pieces.get_vocab_size()), pieces, normalize=True), "<X>ada 🦉 met</X> <X>bo</X>"
    tok = te.load_tokenizer(model.tokenizer, tags=["X"])
    assert_close(te.embed(model, tok, text, by="tag"), model.encode(["ada 🦉 met", "bo"]))
    assert_close(te.embed(model, tok, text), model.encode(["ada 🦉 met bo"]))
    assert_close(te.embed(model, None, "ada met", by="word"), model.encode(["ada", "met"]))


@pytest.mark.parametrize("settings", [{}, {"max_segments": 0, "scale": 3.0}, {"tags": ["X"]}])
@pytest.mark.parametrize("tag_tokens", [True, False])
@pytest.mark.parametrize("long_text", ["windows", "truncate"])
def test_our_table_is_pooled_flat_to_the_layers_own_mean(monkeypatch, settings, tag_tokens, long_text):
    tok = te.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS], tag_tokens=tag_tokens)
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=4, **settings))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)

    def check(texts):
        rows = (tok(text, truncation=long_text == "truncate", max_length=8, return_tensors="pt") for text in texts)
        expected = [model(**row).last_hidden_state[0].mean(0).detach() for row in rows]
        assert_close(te.embed(model, tok, texts, long_text=long_text, max_length=8), expected, 1e-4)

    check(["ada [SEP] bo"])
    check(["<X>ada</X> bo"])
    monkeypatch.setattr(embed, "pool", None)
    check([*(text for text in random_texts()[:40] if "[SEP]" not in text), "ada met bo " * 3000])
    assert len(te.embed(model, tok, [])) == 0
