"""`embed` as a user calls it: units, inputs, models and errors."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from accelerate import cpu_offload
from models.tiny_models import needs_later_torch
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertConfig, BertModel, BertTokenizer

import hf_tokembed as te
from hf_tokembed.data import model_job
from hf_tokembed.data.embed import EmbedJob
from hf_tokembed.data.job import Inputs

PIECES = "[PAD] [UNK] [CLS] [SEP] [MASK] a b c un ##able ,".split()  # noqa: SIM905
VOCAB = {piece: id_ for id_, piece in enumerate(PIECES)}
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(params=["stock", "ours"])
def tok(request):
    return (BertTokenizer if request.param == "stock" else te.WordPieceTokenizer)(vocab=VOCAB)


@pytest.fixture
def bert():
    torch.manual_seed(0)
    return BertModel(BertConfig(vocab_size=len(VOCAB), max_position_embeddings=32, **SIZES)).eval()


def tagged_model(tok, model_class=te.TokEmbedModel):
    """A stock tokenizer gets the tags as plain added tokens, as it has them in an earlier folder."""
    torch.manual_seed(0)
    if isinstance(tok, BertTokenizer):
        tok, stock = te.load_tokenizer(tok), tok
        stock.add_tokens(["<X>", "</X>", "<Y>", "</Y>"])
    return model_class(te.TokEmbedConfig.for_tokenizer(tok, text_config=BertConfig(**SIZES), tags=["X", "Y"])).eval()


def hidden(model, tok, text, **options):
    with torch.no_grad():
        return model(**tok(text, return_tensors="pt", **options)).last_hidden_state[0]


def vectors(result):
    return result.with_format("torch")[:]["embedding"]


def units(result, texts):
    return [(unit["row"], texts[unit["row"]][unit["start"] : unit["end"]], unit["label"]) for unit in result]


@pytest.mark.parametrize(
    ("pooling", "pool"), [("mean", lambda h: h.mean(0)), ("max", lambda h: h.amax(0)), ("first", lambda h: h[0])]
)
def test_texts_come_back_in_order_pooled_with_their_special_tokens(bert, tok, pooling, pool):
    texts = ["a", "b " * 20, "", "unable, c", "c " * 19]
    result = te.embed(bert, tok, texts, pooling=pooling, batch_size=2)
    assert result.column_names == ["row", "start", "end", "label", "embedding"]
    assert units(result, texts) == [(row, text, None) for row, text in enumerate(texts)]
    torch.testing.assert_close(vectors(result), torch.stack([pool(hidden(bert, tok, text)) for text in texts]))


def test_words_join_their_pieces(bert, tok):
    texts = ["", " Unable,é [SEP] b"]
    result, states = te.embed(bert, tok, texts, by="word"), hidden(bert, tok, texts[1])
    assert units(result, texts) == [(1, word, word) for word in ["Unable", ",", "é", "b"]]
    torch.testing.assert_close(vectors(result), torch.stack([states[1:3].mean(0), states[3], states[4], states[6]]))


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_segments_lie_between_separators_and_an_empty_one_is_zeros(bert, tok, pooling):
    texts = ["a [SEP][SEP] c ", ""]
    result, states = te.embed(bert, tok, texts, by="segment", pooling=pooling), hidden(bert, tok, texts[0])
    assert units(result, texts) == [(0, "a", "0"), (0, "", "1"), (0, "c", "2"), (1, "", "0")]
    torch.testing.assert_close(vectors(result), torch.stack([states[1], torch.zeros(8), states[4], torch.zeros(8)]))


def test_tags_pool_their_text_tokens_whether_nested_overlapping_or_empty(tok):
    model, texts = tagged_model(tok), ["a", "<X>a <Y>unable</X> c</Y><X></X>"]
    result, states = te.embed(model, tok, texts, by="tag"), hidden(model, tok, texts[1])
    assert units(result, texts) == [(1, "a <Y>unable", "X"), (1, "unable</X> c", "Y"), (1, "", "X")]
    expected = [states[[2, 4, 5]].mean(0), states[[4, 5, 7]].mean(0), torch.zeros(8)]
    torch.testing.assert_close(vectors(result), torch.stack(expected))


@pytest.mark.parametrize("tag_tokens", [True, False])
def test_char_spans_give_the_vectors_of_written_tags(tag_tokens):
    tok = te.WordPieceTokenizer(vocab=VOCAB)
    model, text = tagged_model(tok), "a <X>unable</X> c"
    given = te.embed(model, tok, ["a unable c"], by="tag", char_spans=[[(2, 8, "X")]], tag_tokens=tag_tokens)
    written = te.embed(model, tok, [text], by="tag", tag_tokens=tag_tokens)
    states = hidden(model, tok, text, tag_tokens=tag_tokens)
    assert units(given, ["a unable c"]) == units(written, [text]) == [(0, "unable", "X")]
    for result in (given, written):
        torch.testing.assert_close(vectors(result)[0], states[[3, 4] if tag_tokens else [2, 3]].mean(0))


def test_a_stock_model_reads_tagged_text_without_its_tags(bert):
    tok = te.WordPieceTokenizer(vocab=VOCAB)
    tok.add_tags(["X"])
    result = te.embed(bert, tok, ['a <X id="1">unable</X> c'], by="tag")
    torch.testing.assert_close(vectors(result)[0], hidden(bert, tok, "a unable c")[2:4].mean(0))
    with pytest.raises(ValueError, match="no embeddings for the tag tokens"):
        te.embed(bert, tok, ["a"], tag_tokens=True)


def test_char_spans_need_no_declared_tags_and_may_be_a_column(bert, tok):
    spans = [[{"start": 3, "end": 5, "label": "any"}], None]
    result = te.embed(
        bert, tok, datasets.Dataset.from_dict({"text": ["a unable", "b"], "at": spans}), by="tag", char_spans="at"
    )
    assert units(result, ["a unable"]) == [(0, "na", "any")]
    torch.testing.assert_close(vectors(result)[0], hidden(bert, tok, "a unable")[2:4].mean(0))


def test_characters_are_embedded_too():
    tok = te.CharacterTokenizer.train(["ab c"])
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=4, tags=["X"]))
    result = te.embed(model, tok, ["a<X>b c</X>"], by="tag", max_length=4)
    torch.testing.assert_close(vectors(result)[0], hidden(model, tok, "a<X>b c</X>")[3:6].mean(0))


TABLE = {"body": ["a b", "c"]}


@pytest.mark.parametrize(
    "make",
    [
        lambda: iter(TABLE["body"]),
        lambda: np.array(TABLE["body"]),
        lambda: pa.chunked_array([TABLE["body"]]),
        lambda: pa.table(TABLE),
        lambda: pd.DataFrame(TABLE, index=[7, 3]),
        lambda: datasets.Dataset.from_dict(TABLE)["body"],
        lambda: datasets.Dataset.from_dict(TABLE).with_format("arrow"),
        lambda: datasets.Dataset.from_dict(TABLE).to_iterable_dataset(),
    ],
)
def test_every_container_reads_as_a_list(bert, make):
    tok = BertTokenizer(vocab=VOCAB)
    assert te.embed(bert, tok, make(), column="body")[:] == te.embed(bert, tok, TABLE["body"])[:]


def test_one_string_is_one_text_and_a_lone_surrogate_keeps_its_place(bert, tok):
    assert units(te.embed(bert, tok, "a\ud83d b", by="word"), ["a\ud83d b"]) == [(0, "a", "a"), (0, "b", "b")]


def test_a_lone_surrogate_in_a_spans_label_is_read_as_in_a_text(bert):
    tok = te.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a"])
    assert te.embed(bert, tok, ["a"], by="tag", char_spans=[[(0, 1, "x\ud83d")]])[0]["label"] == "x\ufffd"


@pytest.mark.parametrize("texts", [[], [""]])
def test_no_units_still_give_the_columns_and_the_width(bert, tok, texts):
    result = te.embed(bert, tok, texts, by="word")
    assert len(result) == 0
    assert result.features == te.embed(bert, tok, ["a"], by="word").features


def test_a_large_corpus_is_read_lazily_and_kept_on_disk(bert, tok, monkeypatch):
    texts = [" ".join("abc"[: 1 + row % 3]) for row in range(10)]
    expected = te.embed(bert, tok, texts, by="word")
    monkeypatch.setattr(model_job, "_CHUNK_ROWS", 3)
    result = te.embed(bert, tok, texts, by="word")
    assert not result.data["embedding"].chunks[0].values.buffers()[1].is_mutable  # as a mapped file's is
    assert result.features == expected.features
    assert units(result, texts) == units(expected, texts)
    torch.testing.assert_close(vectors(result), vectors(expected))

    stream, progress = iter(texts), []
    table = next(EmbedJob(bert, tok).tables(Inputs({"text": stream}, {}, progress.append), first_row=100))
    assert table["row"].to_pylist() == [100, 101, 102]
    assert sum(progress) == 3
    assert len(list(stream)) >= 6
    assert torch.is_grad_enabled()


def test_a_head_in_training_mode_embeds_as_its_body_and_keeps_its_modes(tok):
    model = tagged_model(tok, te.TokEmbedForSequenceClassification)
    expected = hidden(model.base_model, tok, "<X>a</X> b").mean(0)
    model.train().embedding.eval()
    modes = [module.training for module in model.modules()]
    torch.testing.assert_close(vectors(te.embed(model, tok, ["<X>a</X> b"]))[0], expected)
    assert [module.training for module in model.modules()] == modes


@needs_later_torch
def test_a_compiled_model_embeds_as_the_plain_one(bert, tok):
    assert te.embed(torch.compile(bert, backend="eager"), tok, ["a b"])[:] == te.embed(bert, tok, ["a b"])[:]


def test_bfloat16_gives_float32_unit_vectors(bert, tok):
    result = te.embed(bert.bfloat16(), tok, ["a b"], normalize=True)
    assert result.features["embedding"] == datasets.List(datasets.Value("float32"), length=8)
    assert vectors(result).norm().item() == pytest.approx(1)


def test_a_decoder_with_byte_level_pieces_and_no_pad_token():
    tok = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    config = {"model_type": "gpt2", "n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 8}
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, text_config=config))
    texts = ["", "Héllo   big 😀 " * 3]
    assert [label for _, _, label in units(te.embed(model, tok, texts, by="word"), texts)] == texts[1].split()
    assert vectors(te.embed(model, tok, texts)).any(1).tolist() == [False, True]


def test_equals_sentence_transformers_on_minilm():
    from sentence_transformers import SentenceTransformer

    texts = ["Ada visited Paris.", "", " Ünïcode 中文 and a [SEP] ", "a rather longer sentence, " * 40]
    expected = SentenceTransformer(MINILM, device="cpu").encode(texts, convert_to_tensor=True)
    ours = te.WordPieceTokenizer.from_pretrained(MINILM)
    for model, tok in [
        (AutoModel.from_pretrained(MINILM), AutoTokenizer.from_pretrained(MINILM)),
        (te.TokEmbedModel.from_backbone(MINILM, ours, tags=["PER"]), ours),
    ]:
        torch.testing.assert_close(vectors(te.embed(model, tok, texts, normalize=True)), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("text", "spans", "error", "message"),
    [
        (None, None, TypeError, "None, not a string"),
        ("a </X>", None, ValueError, "</X>"),
        ("a <X>b", None, ValueError, "<X>"),
        ("a", [(0, 2, "X")], ValueError, r"\(0, 2.*end <= 1"),
        ("a", [(0, 1, "Z")], ValueError, "'Z'"),
        ("a", (0, 1, "X"), TypeError, r"list of \(start, end, label\)"),
    ],
)
def test_a_bad_row_is_named_by_its_place_in_the_whole_input(tok, monkeypatch, text, spans, error, message):
    monkeypatch.setattr(model_job, "_CHUNK_ROWS", 3)
    with pytest.raises(error, match=message) as caught:
        te.embed(tagged_model(tok), tok, ["a"] * 7 + [text], char_spans=spans and [[]] * 7 + [spans])
    assert caught.value.row == 7
    assert "row 7" in str(caught.value).lower()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"by": "line"}, ValueError, "'line'.*'segment'"),
        ({"by": "tag"}, ValueError, "add_tags.*char_spans"),
        ({"pooling": "attention"}, ValueError, "'attention'.*'mean'"),
        ({"batch_size": 0}, ValueError, "at least 1"),
        ({"max_length": 2}, ValueError, "at least 3"),
        ({"max_length": 33}, ValueError, "takes 32 tokens"),
        ({"on_bad_tags": "skip"}, ValueError, "'skip'"),
        ({"char_spans": [[(0, 1)]]}, ValueError, "no effect.*pass by='tag'"),
        ({"by": "tag", "char_spans": []}, ValueError, "char_spans has fewer items than there are texts.*row 0"),
        ({"by": "tag", "char_spans": [[], []]}, ValueError, "char_spans has more items than there are texts.*row 1"),
        ({"by": "tag", "char_spans": "spans"}, TypeError, "needs a dataset"),
        ({"texts": datasets.DatasetDict(train=datasets.Dataset.from_dict(TABLE))}, TypeError, "one split"),
        ({"texts": pa.table(TABLE)}, ValueError, r"no column 'text'.*\['body'\]"),
        ({"model": "bert-base-uncased"}, TypeError, "AutoModel"),
        ({"segment_columns": ["a"]}, TypeError, "needs a dataset"),
        ({"tokenizer": None}, TypeError, "load_tokenizer"),
        ({"tokenizer": BertTokenizer(vocab={**VOCAB, "d": 11}), "texts": ["d"]}, ValueError, "'d' has id 11"),
    ],
)
def test_bad_arguments_name_the_remedy(bert, options, error, message):
    with pytest.raises(error, match=message):
        te.embed(**{"model": bert, "tokenizer": BertTokenizer(vocab=VOCAB), "texts": ["a"], **options})


def test_a_config_that_writes_no_pad_id_as_minus_one_is_padded_too(bert, tok):
    texts = ["a " * 20, "b " * 19]
    expected = vectors(te.embed(bert, tok, texts))
    bert.config.pad_token_id = -1
    torch.testing.assert_close(vectors(te.embed(bert, tok, texts)), expected)


def test_a_tokenizer_without_the_models_tags_is_refused(tok):
    with pytest.raises(ValueError, match="the model was built with"):
        te.embed(tagged_model(BertTokenizer(vocab=VOCAB)), tok, ["a"])


def test_a_padded_table_is_not_taken_for_trained_tag_rows(tmp_path):
    tok, text = te.WordPieceTokenizer(vocab=VOCAB), "a <X>b</X>"
    model = BertModel(BertConfig(vocab_size=len(VOCAB) + 2, **SIZES)).eval()
    tok.add_tags(["X"])
    without, with_tags = (hidden(model, tok, given).mean(0) for given in ("a b", text))
    with pytest.raises(
        ValueError, match=r"does not record that it knows these tags.*tag_tokens=True.*tag_tokens=False"
    ):
        te.embed(model, tok, text)
    torch.testing.assert_close(vectors(te.embed(model, tok, text, tag_tokens=False))[0], without)
    torch.testing.assert_close(vectors(te.embed(model, tok, text, tag_tokens=True))[0], with_tags)

    # Version 0.1.0 recorded a stock model's tags only in the tokenizer beside it.
    model.save_pretrained(tmp_path)
    tok.save_pretrained(tmp_path)
    torch.testing.assert_close(vectors(te.embed(AutoModel.from_pretrained(tmp_path), tok, text))[0], with_tags)


def test_a_stock_model_that_was_given_tags_sees_their_tokens_also_after_a_save(bert, tmp_path):
    tok, text = te.WordPieceTokenizer(vocab=VOCAB), "a <X>b</X>"
    tok.add_tags(["X"], model=bert)
    bert.save_pretrained(tmp_path)
    for model in (bert, AutoModel.from_pretrained(tmp_path)):
        torch.testing.assert_close(vectors(te.embed(model, tok, text))[0], hidden(bert, tok, text).mean(0))


def test_the_default_mode_is_the_tokenizers():
    tok, text = te.WordPieceTokenizer(vocab=VOCAB, tag_tokens=False), "a <X>b</X>"
    model = tagged_model(tok)
    assert len(hidden(model, tok, text)) == 4
    torch.testing.assert_close(vectors(te.embed(model, tok, text))[0], hidden(model, tok, text).mean(0))


def test_spans_may_have_a_class_label_or_none(bert, tok):
    span = {"start": datasets.Value("int32"), "end": datasets.Value("int32")}
    features = {"text": datasets.Value("string"), "at": [span | {"label": datasets.ClassLabel(names=["p", "q r"])}]}
    rows = {"text": ["a b"], "at": [[{"start": 2, "end": 3, "label": 1}]]}
    dataset = datasets.Dataset.from_dict(rows, datasets.Features(features))
    assert te.embed(bert, tok, dataset, by="tag", char_spans="at")["label"] == ["q r"]
    assert te.embed(bert, tok, "a b", by="tag", char_spans=[(2, 3)])["label"] == [None]


@pytest.mark.parametrize("family", ["t5", "bart"])
@pytest.mark.parametrize("ours", [False, True])
def test_an_encoder_decoder_embeds_as_its_encoder(tok, family, ours):
    sizes = {"t5": {"d_ff": 8, "num_layers": 1}, "bart": {"encoder_layers": 1, "decoder_layers": 1}}[family]
    config = AutoConfig.for_model(family, vocab_size=len(VOCAB), d_model=16, **sizes)
    if ours:
        tok = te.load_tokenizer(tok)
        model = te.TokEmbedForSeq2SeqLM(te.TokEmbedConfig.for_tokenizer(tok, text_config=config, tags=["X"])).eval()
    else:
        model = AutoModel.from_config(config).eval()
    text = "a <X>b</X>" if ours else "a b"
    expected = hidden(model.get_encoder(), tok, text, return_token_type_ids=False).mean(0)
    for given in (model, model.get_encoder()):
        torch.testing.assert_close(vectors(te.embed(given, tok, text))[0], expected)


@pytest.mark.parametrize("ours", [False, True])
def test_a_model_whose_table_is_offloaded_embeds_the_same(bert, tok, ours):
    model = tagged_model(tok) if ours else bert
    expected = vectors(te.embed(model, tok, ["a b", "unable"], by="word"))
    offloaded = cpu_offload(copy.deepcopy(model), torch.device("cpu"))
    assert offloaded.get_input_embeddings().weight.is_meta
    torch.testing.assert_close(vectors(te.embed(offloaded, tok, ["a b", "unable"], by="word")), expected)


@pytest.mark.parametrize("ours", [False, True])
def test_a_rows_several_texts_are_read_together(bert, tok, ours):
    model = tagged_model(tok) if ours else bert
    table = pd.DataFrame({"title": ["a ", "c"], "parts": [["unable b", ""], []]})
    states = hidden(model, te.load_tokenizer(tok), None, segments=["a ", "unable b", ""], return_segment_ids=ours)

    def embedded(by, **options):
        result = te.embed(model, tok, table, segment_columns=["title", "parts"], by=by, **options)
        return [tuple(unit.values()) for unit in result.remove_columns("embedding")], vectors(result)

    found, pooled = embedded("text")
    assert found == [(0, None, None, None, None), (1, None, None, None, None)]
    torch.testing.assert_close(pooled[0], states.mean(0))
    found, pooled = embedded("segment")
    assert found == [(0, 0, 0, 1, "0"), (0, 1, 0, 8, "1"), (0, 2, 0, 0, "2"), (1, 0, 0, 1, "0")]
    torch.testing.assert_close(pooled[:3], torch.stack([states[1], states[3:6].mean(0), torch.zeros(8)]))
    found, pooled = embedded("word")
    assert found == [(0, 0, 0, 1, "a"), (0, 1, 0, 6, "unable"), (0, 1, 7, 8, "b"), (1, 0, 0, 1, "c")]
    torch.testing.assert_close(pooled[2], states[5])
    assert embedded("tag", char_spans=[[(7, 8, "X", 1)], []])[0] == [(0, 1, 7, 8, "X")]


def test_tags_written_in_a_later_text_name_their_row_and_segment():
    tok = te.WordPieceTokenizer(vocab=VOCAB)
    model, options = tagged_model(tok), {"by": "tag", "segment_columns": "parts"}
    [unit] = te.embed(model, tok, pa.table({"parts": [["a", "b"], ["c", "a <Y>b</Y>"]]}), **options)
    assert (unit["row"], unit["segment"], unit["start"], unit["end"], unit["label"]) == (1, 1, 5, 6, "Y")
    with pytest.raises(ValueError, match=r"Row 1: .*<Y>"):
        te.embed(model, tok, pa.table({"parts": [["a", "b"], ["c", "a <Y>b"]]}), **options)


@pytest.mark.parametrize("ours", [False, True])
def test_a_thread_that_finishes_first_leaves_dropout_off_for_the_other(bert, ours):
    tok = te.WordPieceTokenizer(vocab=VOCAB)
    model, texts = tagged_model(tok) if ours else bert, ["a <X>b</X> c", "<Y>c</Y> unable"]
    expected = [vectors(te.embed(model, tok, text)) for text in texts]
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    def hold(*_):
        mine, awaited = (second_is_in, first_is_out) if first_is_in.is_set() else (first_is_in, second_is_in)
        mine.set()
        assert awaited.wait(60)

    next(each for each in model.train().modules() if type(each) is torch.nn.Dropout).register_forward_pre_hook(hold)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(te.embed, model, tok, texts[0])
        first.add_done_callback(lambda _: first_is_out.set())
        assert first_is_in.wait(60)
        second = pool.submit(te.embed, model, tok, texts[1])
    torch.testing.assert_close([vectors(each.result()) for each in (first, second)], expected)
    assert all(module.training for module in model.modules())


def test_tags_that_are_plain_added_tokens_keep_their_ids_and_are_never_parted():
    stock = AutoTokenizer.from_pretrained("openai-community/gpt2")
    config = {"model_type": "gpt2", "n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 8}
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(te.load_tokenizer(stock, tags=["X"]), text_config=config))
    stock.add_tokens(["<X>", "</X>"])
    text, long = "a <X>b</X>", "a b c " * 9
    torch.testing.assert_close(
        vectors(te.embed(model, stock, [text, long]))[0], hidden(model.eval(), stock, text).mean(0)
    )
    with pytest.raises(ValueError, match=r"Row 1: .*several windows.*load_tokenizer"):
        te.embed(model, stock, [text, text + long])
    with pytest.raises(ValueError, match=r"char_spans cannot reach the model.*load_tokenizer"):
        te.embed(model, stock, "a", char_spans=[(0, 1, "X")])
