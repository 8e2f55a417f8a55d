"""How many passes a job takes, what they hold, and when the host waits for them."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from models.tiny_models import needs_later_torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from torch.overrides import TorchFunctionMode
from transformers import AutoModel, BertConfig, BertForTokenClassification, BertTokenizer, LlamaConfig

import hf_tokembed as te
from hf_tokembed.data import model_job, reader
from hf_tokembed.data.batches import Batcher

VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
SIZES |= {"vocab_size": len(VOCAB), "initializer_range": 0.5}
_rng = random.Random(0)
TEXTS = [" ".join(_rng.choices("abcdefgh", k=min(60, 1 + int(_rng.expovariate(1 / 15))))) for _ in range(300)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    path, labels = tmp_path_factory.mktemp("bert"), {0: "O", 1: "B-X", 2: "I-X"}
    BertForTokenClassification(BertConfig(id2label=labels, **SIZES)).save_pretrained(path)
    BertTokenizer({token: id for id, token in enumerate(VOCAB)}).save_pretrained(path)
    return path


@pytest.fixture
def tagger(folder):
    return BertForTokenClassification.from_pretrained(folder)


@pytest.fixture(scope="module")
def tok(folder):
    return te.load_tokenizer(folder)


def library(folder, **settings):
    return SentenceTransformer(modules=[modules.Transformer(str(folder), **settings), modules.Pooling(8)], device="cpu")


@pytest.fixture(params=["embed", "words", "library", "predict"])
def job(request, folder, tagger, tok):
    """The token table that it reads, and a call that gives numbers."""
    if request.param == "predict":
        return tagger.get_input_embeddings(), lambda **options: te.predict_spans(tagger, tok, TEXTS, **options)["score"]
    model, by = (
        library(folder) if request.param == "library" else tagger,
        "word" if request.param == "words" else "text",
    )
    table = (model[0].model if request.param == "library" else model).get_input_embeddings()
    return table, lambda **options: vectors(te.embed(model, tok, TEXTS, by=by, **options))


def vectors(result):
    return result.with_format("numpy")[:]["embedding"]


def passes_of(table):
    seen = []
    table.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    return seen


def test_batch_size_is_the_number_of_windows_in_a_pass_and_changes_no_result(job, monkeypatch):
    table, run = job
    expected, seen = list(run()), passes_of(table)
    monkeypatch.setattr(model_job, "_CHUNK_ROWS", 2)  # A chunk grows to fill its passes.
    np.testing.assert_allclose(list(run(batch_size=128)), expected, atol=1e-5)
    assert [len(ids) for ids in seen] == [44, 128, 128]


@pytest.mark.parametrize("batch_size", [None, 8])
def test_passes_hold_little_padding(tagger, tok, batch_size):
    seen = passes_of(tagger.get_input_embeddings())
    te.embed(tagger, tok, TEXTS, batch_size=batch_size)
    ids = torch.cat([each.flatten() for each in seen])
    assert len(seen) <= 38
    assert (ids == 0).float().mean() < 0.15


def test_an_accelerators_pass_holds_more_tokens_the_narrower_the_model():
    def sizes(width, device):
        passes = Batcher(None, width).passes(np.arange(2000), np.full(2000, 128), torch.device(device), len)
        return max(size for _, size in passes)

    assert (sizes(384, "cuda"), sizes(4096, "cuda")) == (682, 64)
    assert sizes(384, "cpu") <= 128


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("full"), RuntimeError("MPS backend out of memory")])
def test_a_pass_halves_when_memory_runs_out_unless_its_size_was_given(job, error):
    table, run = job
    expected, refused, room = list(run()), [], 300

    def fit(_, inputs):
        if inputs[0].numel() > room:
            refused.append(inputs[0].numel())
            raise error

    table.register_forward_pre_hook(fit)
    np.testing.assert_allclose(list(run()), expected, atol=1e-5)
    assert 1 <= len(refused) <= 6  # It remembers what fits.
    with pytest.raises(type(error)):
        run(batch_size=100)
    room = 10  # not even for one window
    with pytest.raises(type(error)):
        run()


class Waits(TorchFunctionMode):
    """The calls that would make the host wait for an accelerator, by the number of passes before each."""

    CALLS = ("cpu", "item", "numpy", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__array__")

    def __init__(self, seen):
        super().__init__()
        self.seen, self.after = seen, Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        # transformers itself asks, as a pass starts, whether the mask has any padding.
        if function.__name__ in self.CALLS and args[0].is_floating_point():
            self.after[len(self.seen)] += 1
        return function(*args, **(kwargs or {}))


def test_the_host_waits_for_results_only_at_the_end_of_a_chunk(job):
    table, run = job
    seen = passes_of(table)
    with Waits(seen) as waits:
        run(batch_size=75)
    assert len(seen) == 4
    assert list(waits.after) == [4]


def test_very_large_logits_are_fetched_in_parts(tagger, tok, monkeypatch):
    expected = te.predict_spans(tagger, tok, TEXTS, batch_size=75)[:]
    monkeypatch.setattr(reader, "_HELD_BYTES", 1)
    with Waits(passes_of(tagger.get_input_embeddings())) as waits:
        assert te.predict_spans(tagger, tok, TEXTS, batch_size=75)[:] == expected
    assert list(waits.after) == [1, 2, 3, 4]


@needs_later_torch
@pytest.mark.parametrize(("use", "in_place"), [("embed", True), ("predict", False), ("library", False)])
def test_a_compiled_model_runs_compiled(folder, tagger, tok, use, in_place):
    model, ran = library(folder) if use == "library" else tagger, []

    def backend(graph, _):
        return lambda *inputs: ran.append(1) or graph(*inputs)

    def run(model):
        if use == "predict":
            return list(te.predict_spans(model, tok, "a b c")["score"])
        return vectors(te.embed(model, tok, "a b c"))

    expected = run(model)
    torch.compiler.reset()
    compiled = (model.compile(backend=backend) or model) if in_place else torch.compile(model, backend=backend)
    np.testing.assert_allclose(run(compiled), expected, atol=1e-6)
    assert ran


def test_a_task_chooses_the_route_of_a_router(folder, tagger, tok):
    def router(route):
        return modules.Router.for_query_document(route(), route())

    first = [router(lambda: [*library(folder), modules.Dense(8, 4)])]
    last = [*library(folder), router(lambda: [modules.Dense(8, 4)])]
    for model in (SentenceTransformer(modules=parts, device="cpu") for parts in (first, last)):
        query, document = (
            vectors(te.embed(model, None, TEXTS[:3], task=task, normalize=True)) for task in ("query", None)
        )
        np.testing.assert_allclose(query, model.encode_query(TEXTS[:3], normalize_embeddings=True), atol=1e-5)
        np.testing.assert_allclose(document, model.encode(TEXTS[:3], normalize_embeddings=True), atol=1e-5)
        assert not np.allclose(query, document)
    with pytest.raises(ValueError, match="task='query' is for a SentenceTransformer"):
        te.embed(tagger, tok, "a", task="query")


def test_a_limit_above_the_configs_is_kept_where_positions_need_no_table(folder, tok, tmp_path):
    AutoModel.from_config(LlamaConfig(max_position_embeddings=8, **SIZES)).save_pretrained(tmp_path)
    BertTokenizer.from_pretrained(folder, model_input_names=["input_ids", "attention_mask"]).save_pretrained(tmp_path)
    model, text = library(tmp_path, max_seq_length=16), " ".join("abcdefghabcd")
    np.testing.assert_allclose(vectors(te.embed(model, None, text))[0], model.encode(text), atol=1e-5)
    with pytest.warns(UserWarning, match="limit of 512 tokens"):
        te.embed(library(folder, max_seq_length=600), None, "a " * 550)
