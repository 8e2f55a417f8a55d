"""`embed` on text longer than the model."""

import random
from itertools import product

import pyarrow as pa
import pytest
import torch
from transformers import AutoConfig, AutoModel, BertConfig, BertModel, BertTokenizer

import hf_tokembed as te

WORDS = [f"w{number}" for number in range(100)]
VOCAB = {piece: id_ for id_, piece in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", *WORDS])}
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


@pytest.fixture
def tok():
    return te.WordPieceTokenizer(vocab=VOCAB)


def layer_alone(tok):
    """Its vectors depend on a token's id, segment and open tags only, so cutting the text must change nothing."""
    torch.manual_seed(0)
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=4, tags=["X", "Y"]))
    torch.nn.init.normal_(model.embedding.segment_embeddings.weight[1:])
    return model


def random_document(rng, words):
    """Marked-up text with nested and overlapping tags, its spans, and the same for the text without the markup."""
    texts, spans, open_tags = ["", ""], ([], []), []
    while words or open_tags:
        action = rng.random()
        if words and action < 0.15 and len(open_tags) < 3:
            name = rng.choice("XY")
            texts[0] += f"<{name}>"
            open_tags.append((name, len(spans[0])))
            for text, found in zip(texts, spans, strict=True):
                found.append([len(text), None, name])
        elif open_tags and (action < 0.25 or not words):
            name = rng.choice(open_tags)[0]
            latest = max(tag for tag in open_tags if tag[0] == name)
            open_tags.remove(latest)
            for text, found in zip(texts, spans, strict=True):
                found[latest[1]][1] = len(text)
            texts[0] += f"</{name}>"
        else:
            word = "[SEP]" if action > 0.95 else rng.choice(WORDS[10:]) + "s" * rng.randrange(3)
            texts, words = [f"{text}{word} " for text in texts], words - 1
    return texts[0], spans[0], texts[1], spans[1]


def assert_same(windowed, whole):
    assert windowed.remove_columns("embedding")[:] == whole.remove_columns("embedding")[:]
    torch.testing.assert_close(*(torch.tensor(result[:]["embedding"]) for result in (windowed, whole)))


@pytest.mark.parametrize(
    ("by", "pooling"),
    # A text's first-token vector is the mean of its windows', so there the cuts do show.
    sorted(set(product(["text", "segment", "word", "tag"], ["mean", "max", "first"])) - {("text", "first")}),
)
def test_every_token_keeps_its_tags_and_segment_and_counts_once(tok, by, pooling):
    model, rng = layer_alone(tok), random.Random(0)
    marked, _, plain, spans = zip(*(random_document(rng, words) for words in [0, 3, 20, 120]), strict=True)
    ways = [{"texts": marked}, {"texts": plain, "char_spans": spans}, {"texts": marked, "tag_tokens": False}]
    for way in ways:
        whole = te.embed(model, tok, by=by, pooling=pooling, max_length=10_000, **way)
        for max_length in (9, 30):
            assert_same(te.embed(model, tok, by=by, pooling=pooling, max_length=max_length, **way), whole)


def test_a_separator_of_the_models_own_ends_the_segments(tok):
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=4, sep_token_id=VOCAB["w0"]))
    text = "w1 w2 w0 w3 w4 w5 w6 w0 w7 w8 w9"
    windowed, whole = (te.embed(model, tok, text, by="segment", max_length=n) for n in (6, 99))
    assert_same(windowed, whole)
    assert [text[unit["start"] : unit["end"]] for unit in whole] == text.split(" w0 ")


def test_kept_bad_tags_act_across_windows_as_in_one(tok):
    model, text = layer_alone(tok), "w1 </Y> w2 <X>" + "w3 " * 20
    windowed, whole = (te.embed(model, tok, text, by="tag", on_bad_tags="keep", max_length=n) for n in (8, 99))
    assert_same(windowed, whole)
    assert text[whole[0]["start"] : whole[0]["end"]] == "w3 " * 20


@pytest.mark.parametrize("length", [9, 15, 16, 33])
def test_each_token_comes_from_the_window_where_it_is_farthest_from_an_edge(tok, length):
    model, seen = BertModel(BertConfig(vocab_size=len(VOCAB), max_position_embeddings=10, **SIZES)).eval(), []

    def record(module, args, kwargs, output):
        for ids, states in zip(kwargs["input_ids"].tolist(), output.last_hidden_state, strict=True):
            assert ids[0] == tok.cls_token_id
            seen.append((ids[1 : ids.index(tok.sep_token_id)], states[1:]))

    model.register_forward_hook(record, with_kwargs=True)
    result = te.embed(model, tok, " ".join(WORDS[:length]), by="word")
    assert result["label"] == WORDS[:length]
    for word, vector in zip(WORDS, result["embedding"], strict=False):
        places = [(ids.index(VOCAB[word]), ids, states) for ids, states in seen if VOCAB[word] in ids]
        margins = [min(at, len(ids) - 1 - at) for at, ids, _ in places]
        best = [states[at].tolist() for (at, _, states), m in zip(places, margins, strict=True) if m == max(margins)]
        assert vector in best


def test_a_document_of_twenty_thousand_words_gives_one_row_per_tag(tok):
    text, spans, _, _ = random_document(random.Random(1), 20_000)
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, text_config=BertConfig(**SIZES), tags=["X", "Y"]))
    result = te.embed(model, tok, [text], by="tag")
    assert len(spans) > 1000
    assert [[unit["start"], unit["end"], unit["label"]] for unit in result] == spans
    has_words = [any(mark in text[start:end] for mark in ("w", "[SEP]")) for start, end, _ in spans]
    assert torch.tensor(result[:]["embedding"]).any(1).tolist() == has_words


@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_windows_fit_models_that_count_positions_from_the_pad_id(family):
    config = AutoConfig.for_model(family, vocab_size=len(VOCAB), max_position_embeddings=12, **SIZES)
    result = te.embed(AutoModel.from_config(config), BertTokenizer(vocab=VOCAB), " ".join(WORDS), by="word")
    assert result["label"] == WORDS


def test_tags_that_fill_a_window_are_an_error(tok):
    with pytest.raises(ValueError, match=r"Row 1: no text token fits.*Raise max_length"):
        te.embed(layer_alone(tok), tok, ["w1", "<X><Y><X>w1 w2 w3</X></Y></X>"], max_length=8)


def test_the_model_sees_the_tokenizers_own_windows():
    tok, seen = te.WordPieceTokenizer(vocab=VOCAB), []
    model, text = layer_alone(tok), "w1 w2 w3 w4 w5 w6 <X>w7 w8</X> w9 <Y>w10 w11 w12</Y> w13"
    model.register_forward_pre_hook(lambda _, args, kwargs: seen.extend(kwargs["input_ids"].tolist()), with_kwargs=True)
    te.embed(model, tok, text, max_length=10, batch_size=1)
    windows = tok(text, truncation=True, max_length=10, stride=2, return_overflowing_tokens=True).input_ids
    assert sorted(seen) == sorted(windows)


def test_the_side_on_which_the_tokenizer_cuts_and_pads_changes_nothing(tok):
    model, texts = BertModel(BertConfig(vocab_size=len(VOCAB), **SIZES)), [" ".join(WORDS[:21]), " ".join(WORDS[:20])]
    expected = te.embed(model, tok, texts, by="word", max_length=12)
    tok.truncation_side = tok.padding_side = "left"
    assert_same(te.embed(model, tok, texts, by="word", max_length=12), expected)
    assert tok.truncation_side == "left"


@pytest.mark.parametrize("by", ["text", "segment", "word", "tag"])
def test_each_token_of_several_long_texts_counts_once(by):
    tok, rng = te.WordPieceTokenizer(vocab=VOCAB, tag_tokens=False), random.Random(2)
    sizes = [[3, 50, 2], [40, 40], [0, 30, 0, 20, 9, 1], [60]]
    table = pa.table({"parts": [[random_document(rng, words)[0] for words in row] for row in sizes]})
    model, options = layer_alone(tok), {"by": by, "segment_columns": ["parts"]}
    assert_same(te.embed(model, tok, table, max_length=30, **options), te.embed(model, tok, table, **options))


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_spans_at_any_depth_pool_exactly_their_tokens(tok, pooling):
    model, rng = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=4)), random.Random(3)
    text = " ".join(rng.choices(WORDS[10:], k=1500))
    ranges = [sorted(rng.sample(range(1501), 2)) for _ in range(300)]
    spans = [(4 * start, 4 * end - 1, "any") for start, end in ranges]
    result = te.embed(model, tok, text, by="tag", pooling=pooling, char_spans=spans, max_length=50)
    states = model(**tok(text, return_tensors="pt")).last_hidden_state[0, 1:]
    pool = torch.mean if pooling == "mean" else torch.amax
    expected = torch.stack([pool(states[start:end], 0) for start, end in ranges])
    torch.testing.assert_close(torch.tensor(result[:]["embedding"]), expected)
