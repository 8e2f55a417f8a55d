"""`embed` with a `SentenceTransformer`, and its prompts, cuts and widths with any model."""

import warnings

import cloudpickle
import numpy as np
import pyarrow as pa
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel, BertTokenizer, GPT2Config, GPT2Model

import hf_tokembed as te
from hf_tokembed.data import model_job
from hf_tokembed.data.embed import EmbedJob

pytestmark = pytest.mark.filterwarnings("ignore:.* cut to the limit")

VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh:", "query", "un", "##able"]
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
LONG = "a b c d e f g h " * 4
TEXTS = ["a b", "", "  Unable é\n", LONG, "c [SEP] d", "h g f e d c b a b c"]
LIMIT = 12


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    torch.manual_seed(0)
    root = tmp_path_factory.mktemp("bodies")
    BertModel(BertConfig(vocab_size=len(VOCAB), initializer_range=0.5, **SIZES)).save_pretrained(root / "bert")
    BertTokenizer(vocab={token: id for id, token in enumerate(VOCAB)}).save_pretrained(root / "bert")
    GPT2Model(GPT2Config(n_embd=8, n_layer=1, n_head=2, initializer_range=0.5)).save_pretrained(root / "gpt2")
    AutoTokenizer.from_pretrained("openai-community/gpt2", pad_token="<|endoftext|>").save_pretrained(root / "gpt2")
    return root


@pytest.fixture
def build(folders):
    def built(mode="mean", *later, body="bert", include_prompt=True, **settings):
        first = modules.Transformer(str(folders / body), max_seq_length=LIMIT)
        pooling = modules.Pooling(8, mode, include_prompt=include_prompt)
        return SentenceTransformer(modules=[first, pooling, *later], device="cpu", **settings)

    return built


def vectors(result):
    return result.with_format("numpy")[:]["embedding"]


def assert_close(result, expected):
    np.testing.assert_allclose(vectors(result), expected, atol=1e-5, rtol=0)


def places(result):
    return result.remove_columns("embedding").to_list()


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize(
    ("body", "mode"),
    [("gpt2", "lasttoken"), *(("bert", mode) for mode in ("mean", "cls", "lasttoken", "max", "mean_sqrt_len_tokens"))],
)
def test_text_vectors_equal_encode(build, body, mode, include_prompt):
    later = modules.Dense(8, 5), modules.Dropout(0.5), modules.Normalize()
    model = build(mode, *later, body=body, include_prompt=include_prompt)
    for prompt in (None, "query: ", "un"):
        assert_close(te.embed(model, None, TEXTS, prompt=prompt), model.encode(TEXTS, prompt=prompt))
        model.train()
        short = ["a b", "c d e"]
        windows = te.embed(model, None, short, prompt=prompt, long_text="windows")
        assert model.training
        assert_close(windows, model.encode(short, prompt=prompt))


def test_a_real_checkpoint_equals_encode_on_our_tokenizer():
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    texts = ["Ada visited Paris.", "", "It rained on Zoë's 🦉. " * 40]
    assert_close(te.embed(model, None, texts), model.encode(texts))
    assert type(EmbedJob(model, None).reader.cutter.tokenizer) is te.WordPieceTokenizer


def test_named_and_default_prompts_and_the_models_own_width_apply(build):
    model = build(prompts={"q": "query: ", "d": "d "}, default_prompt_name="d", truncate_dim=6)
    for options in ({}, {"prompt_name": "q"}, {"prompt": ""}, {"truncate_dim": 7}):
        assert_close(te.embed(model, None, TEXTS, **options), model.encode(TEXTS, **options))
    expected = model.encode(TEXTS, truncate_dim=3, normalize_embeddings=True)
    assert_close(te.embed(model, None, TEXTS, truncate_dim=3, normalize=True), expected)


def test_the_librarys_lower_casing_and_the_tokenizers_side_apply(folders):
    first = modules.Transformer(str(folders / "gpt2"), max_seq_length=LIMIT, do_lower_case=True)
    first.tokenizer.truncation_side = "left"
    model, texts = SentenceTransformer(modules=[first, modules.Pooling(8)], device="cpu"), ["Ada", LONG + "End"]
    assert_close(te.embed(model, None, texts, prompt="Q: "), model.encode(texts, prompt="Q: "))


def test_cut_texts_are_counted_in_one_warning(build, monkeypatch):
    monkeypatch.setattr(model_job, "_CHUNK_ROWS", 2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        te.embed(build(), None, [LONG, "a " * 10, "a " * 11, "", LONG])
        te.embed(build(), None, [LONG], long_text="windows")
    assert [str(warning.message) for warning in caught] == [
        "3 texts were cut to the limit of 12 tokens. To read all of a text, pass long_text='windows'."
    ]


@pytest.mark.parametrize("body", ["bert", "gpt2"])
def test_a_prompt_is_seen_but_shifts_no_offset_and_gets_no_row(build, body):
    model, text = build("mean", modules.Dense(8, 5), body=body), "a unable c"
    tagged = te.load_tokenizer(model.tokenizer, tags=["X"])
    tokens = model.encode(text, prompt="query: ", output_value="token_embeddings")
    chars = model.tokenizer(f"query: {text}", return_offsets_mapping=True)["offset_mapping"]

    def expected(start, end):
        inside = [at for at, (a, b) in enumerate(chars) if a < end + 7 and b > start + 7]
        return model[2]({"sentence_embedding": tokens[inside].mean(0).clone()})["sentence_embedding"].detach()

    for tokenizer, given, options, spans in (
        (None, text, {"by": "word"}, [(0, 1), (2, 8), (9, 10)]),
        (None, text, {"by": "segment"}, [(0, 10)]),
        (None, text, {"by": "tag", "char_spans": [(2, 10), (0, 1)]}, [(2, 10), (0, 1)]),
        (tagged, text, {"by": "tag", "char_spans": [(2, 8, "X")]}, [(2, 8)]),
    ):
        result = te.embed(model, tokenizer, given, prompt="query: ", **options)
        assert list(zip(result["start"], result["end"], strict=True)) == spans
        assert_close(result, [expected(*span) for span in spans])
    written = te.embed(model, tagged, "a <X>unable</X> c", by="tag", prompt="query: ")
    assert places(written) == [{"row": 0, "start": 5, "end": 11, "label": "X"}]
    assert_close(written, [expected(2, 8)])


@pytest.mark.parametrize("span", [(-2, 1), (0, 4)])
def test_under_a_prompt_a_bad_span_is_named_by_its_own_positions(build, span):
    with pytest.raises(ValueError, match=rf"Row 0: .*\({span[0]}, {span[1]}\)"):
        te.embed(build(), None, "a b", by="tag", char_spans=[span], prompt="query: ")


@pytest.mark.parametrize("tag_tokens", [True, False])
@pytest.mark.parametrize("segments", [None, ["title", "text"]])
def test_every_window_starts_with_the_prompt_and_keeps_its_tags_and_segments(tag_tokens, segments):
    """The model sees no context, so windows and a prompt change no word's vector."""
    tok = te.WordPieceTokenizer(VOCAB, tag_tokens=tag_tokens)
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=4, tags=["X"]))
    rows = pa.table({"title": ["a", LONG], "text": [f"a <X>{LONG}</X> [SEP] {LONG}", "<X>b</X>"]})
    expected, seen = te.embed(model, tok, rows, by="word", segment_columns=segments), []
    model.register_forward_pre_hook(lambda _, args, kwargs: seen.extend(kwargs["input_ids"]), with_kwargs=True)
    result = te.embed(model, tok, rows, by="word", segment_columns=segments, prompt="query: ", max_length=16)
    assert places(result) == places(expected)
    assert_close(result, vectors(expected))
    assert len(seen) > 5
    assert {(tok.decode(ids[:3]), len(ids) <= 16, tok.decode(ids).count("query")) for ids in seen} == {
        (tok.decode(tok.encode("query:")[:3]), True, 1)
    }


@pytest.mark.parametrize("by", ["word", "tag", "segment"])
def test_no_unit_is_zeros_for_lying_past_the_limit(build, by):
    model, text = build("mean", modules.Dense(8, 5)), f"{LONG}[SEP] {LONG}"
    spans = [(start, start + 1) for start in range(0, len(LONG), 2)] if by == "tag" else None
    with warnings.catch_warnings(action="error"):
        result = te.embed(model, None, text, by=by, char_spans=spans)
    assert len(result) == {"word": 64, "tag": 32, "segment": 2}[by]
    assert vectors(result).all()


def test_a_unit_past_a_cut_that_was_asked_for_keeps_its_row_with_zeros(build):
    model = build("mean", modules.Dense(8, 5))
    with pytest.warns(UserWarning, match="1 text was cut.*A word past the cut has a vector of zeros"):
        result = te.embed(model, None, LONG, by="word", long_text="truncate")
    assert len(result) == 32
    assert_close(result.select(range(10)), vectors(te.embed(model, None, LONG[:20], by="word")))
    assert not vectors(result)[10:].any()


def test_a_plain_model_truncates_as_its_tokenizer_does(folders):
    model, tok = AutoModel.from_pretrained(folders / "bert"), te.load_tokenizer(folders / "bert")
    rows = pa.table({"text": [LONG, "a"], "pair": [LONG[2:], LONG]})
    for columns in (["text"], ["text", "pair"]):
        inputs = tok(*(rows[name].to_pylist() for name in columns), truncation=True, max_length=LIMIT)
        alone = [{name: torch.tensor([values[row]]) for name, values in inputs.items()} for row in (0, 1)]
        expected = [model(**row).last_hidden_state[0].mean(0)[:5].detach() for row in alone]
        options = {"segment_columns": columns if len(columns) > 1 else None, "truncate_dim": 5}
        assert_close(te.embed(model, tok, rows, long_text="truncate", max_length=LIMIT, **options), expected)


@pytest.mark.parametrize("tag_tokens", [True, False])
def test_our_own_model_inside_a_sentence_transformer_sees_its_tags(folders, tmp_path, tag_tokens):
    tok = te.load_tokenizer(folders / "bert", tags=["X"], tag_tokens=tag_tokens)
    te.TokEmbedModel.from_backbone(folders / "bert", tok).save_pretrained(tmp_path)
    tok.save_pretrained(tmp_path)
    model, texts = SentenceTransformer(str(tmp_path), device="cpu"), ["<X>a b</X> c", "d [SEP] e", ""]
    assert_close(te.embed(model, None, texts), model.encode(texts))
    assert te.embed(model, None, texts, by="tag")["label"] == ["X"]


class Doubled(torch.nn.Module):
    def forward(self, features):
        return features | {"sentence_embedding": 2 * features["sentence_embedding"]}


def with_own_settings(build):
    model = build()
    model[0].processing_kwargs = {"text": {"add_special_tokens": False}}
    return model


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda build: build("weightedmean", include_prompt=False), "Pooling module, set to 'weightedmean'"),
        (lambda build: build(("cls", "mean")), "Pooling module, set to"),
        (lambda build: build("mean", Doubled()), "Doubled module"),
        (lambda build: SentenceTransformer(modules=[build()[0], modules.CNN(8, 2), modules.Pooling(6)]), "CNN module"),
        (lambda build: SentenceTransformer(modules=[modules.BoW(VOCAB[5:13])]), "BoW module"),
        (with_own_settings, "Transformer module"),
    ],
)
def test_other_modules_give_text_vectors_and_are_refused_by_name_for_the_rest(build, make, name):
    model, texts = make(build).to("cpu"), ["a b"] if "CNN" in name else ["a b", LONG]  # A CNN sees the padding.
    assert_close(te.embed(model, None, texts, prompt="c "), model.encode(texts, prompt="c "))
    assert te.embed(model, None, []).features == te.embed(model, None, texts).features
    for options in ({"by": "tag", "char_spans": [[], []]}, {"by": "word"}, {"long_text": "windows"}):
        with pytest.raises(ValueError, match=f"{name}.*Leave out {next(iter(options))}="):
            te.embed(model, None, texts, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt_name": "x"}, "'x' is not among.*'query'"),
        ({"prompt": "a", "prompt_name": "query"}, "Leave out one"),
        ({"prompt": LONG}, "32 tokens leave too little room"),
        ({"prompt": "a [SEP] ", "by": "segment"}, "prompt holds a separator"),
        ({"long_text": "cut"}, "'cut'.*'truncate'"),
        ({"truncate_dim": 9}, "more than the model's 8"),
        ({"truncate_dim": 0}, "at least 1"),
        ({"by": "tag"}, r"load_tokenizer\(model.tokenizer"),
        ({"tokenizer": te.WordPieceTokenizer(VOCAB[::-1])}, "other ids than the model's own"),
    ],
)
def test_options_that_cannot_be_met_are_refused(build, options, message):
    with pytest.raises(ValueError, match=message):
        te.embed(build(prompts={"query": "query: "}), texts=["a"], **{"tokenizer": None} | options)


def test_a_job_survives_the_trip_to_a_worker_and_reports_there(build):
    model = build("cls", modules.Dense(8, 5))
    job = cloudpickle.loads(cloudpickle.dumps(EmbedJob(model, None)))
    [table] = job(pa.table({"text": TEXTS}))
    with pytest.warns(UserWarning, match="1 text was cut"):
        job.report()
    np.testing.assert_allclose(table["embedding"].to_pylist(), model.encode(TEXTS), atol=1e-5)
