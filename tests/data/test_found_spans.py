"""`predict_spans` with the span finder."""

import pickle
import random
import tracemalloc

import pyarrow as pa
import pytest
import torch
from transformers import BertConfig, LlamaTokenizer
from transformers.modeling_outputs import TokenClassifierOutput

import hf_tokembed as te
from hf_tokembed.data.predict import PredictJob
from hf_tokembed.models.heads import span_finding

WORDS = [f"w{number}" for number in range(100, 196)]
VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", *WORDS]
SLOW = [*range(20, 32), *range(52, 64)]  # the places in a vector that rotary positions hardly turn


@pytest.fixture
def tok():
    return te.WordPieceTokenizer(VOCAB)


def finder(tok, **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = BertConfig(id2label={0: "a", 1: "b"}, initializer_range=0.5, **sizes)
    return te.TokEmbedForSpanFinding(te.TokEmbedConfig.for_tokenizer(tok, text_config=config, **settings)).eval()


def scripted(tok, ranges):
    """Sure of these ranges of `WORDS`, in windows of up to 24 tokens. The last word's number gives the label."""
    model, table = finder(tok), torch.zeros(len(tok), 138)
    table[:, 128], table[:, 130], table[:, 134:136] = -25, 20, -20
    for at, id in enumerate(tok.convert_tokens_to_ids(WORDS)):
        table[id, SLOW[at % 24]], table[id, 134 + at % 2] = 20, 20
    for start, end in ranges:
        table[tok.convert_tokens_to_ids(WORDS[end - 1]), 64 + SLOW[start % 24]] = 20
    model.forward = lambda input_ids, **_: TokenClassifierOutput(logits=table[input_ids])
    return model


def in_characters(ranges, row=0):
    return [(row, 5 * a, 5 * b - 1, "ba"[b % 2]) for a, b in sorted(ranges, key=lambda r: (r[0], -r[1]))]


def spans_of(result):
    return [(span["row"], span["start"], span["end"], span["label"]) for span in result]


@pytest.mark.parametrize("max_length", [3, 6, 13, 22])
def test_every_span_up_to_a_windows_length_is_found_once_wherever_it_lies(tok, max_length, monkeypatch):
    monkeypatch.setattr(span_finding, "_BLOCK", 100)
    rng = random.Random(max_length)
    ranges = {(a, min(96, a + rng.randint(1, max_length - 2))) for a in rng.choices(range(96), k=200)}
    texts = [" ".join(WORDS), "", " ".join(WORDS[:5])]
    found = te.predict_spans(scripted(tok, ranges), tok, texts, max_length=max_length, batch_size=3)
    assert spans_of(found) == in_characters(ranges) + in_characters([r for r in ranges if r[1] <= 5], row=2)
    assert found["score"] == pytest.approx([1] * len(found), abs=1e-4)


def test_windows_that_reopen_tags_and_share_their_room_among_segments_lose_no_span(tok):
    tok.add_tags(["X"])
    ranges, tags = (
        [(a, a + size) for a in range(40) for size in (1, 4)],
        [(10, 149, "X"), (40, 79, "X"), (5, 99, "X", 1)],
    )
    table = pa.table({"parts": [[" ".join(WORDS[:43])] * 2]})
    found = te.predict_spans(
        scripted(tok, ranges), tok, table, segment_columns="parts", char_spans=[tags], max_length=23
    )
    assert spans_of(found) == in_characters(ranges) * 2
    assert found["segment"] == [0] * 80 + [1] * 80


def test_memory_is_linear_in_a_documents_length(tok):
    ranges, peaks = [(0, 20), (3, 9), (7, 12), (50, 51)], []
    for copies in (1, 10, 100):
        model, text = scripted(tok, ranges), " ".join(WORDS * copies)
        tracemalloc.start()
        found = te.predict_spans(model, tok, text, max_length=24)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert spans_of(found) == in_characters([(a + 96 * n, b + 96 * n) for n in range(copies) for a, b in ranges])
    assert peaks[2] < 11 * peaks[1]


def test_a_span_has_its_score_from_the_window_that_shows_most_around_it(tok):
    model = finder(tok)
    found = te.predict_spans(model, tok, " ".join(WORDS[:14]), max_length=10, threshold=0)
    scores = {(span["start"] // 5, (span["end"] + 1) // 5, span["label"]): span["score"] for span in found}
    assert len(scores) == len(found)
    for first, ranges in ((0, [(0, 8), (5, 7), (6, 7), (5, 8)]), (6, [(6, 14), (7, 8), (6, 9)])):
        alone = te.predict_spans(model, tok, " ".join(WORDS[first : first + 8]), threshold=0)
        own = {(first + s["start"] // 5, first + (s["end"] + 1) // 5, s["label"]): s["score"] for s in alone}
        assert [scores[*each, "a"] for each in ranges] == pytest.approx([own[*each, "a"] for each in ranges], rel=1e-3)


def test_spans_lie_on_the_edges_of_words_within_one_segment(tok):
    model = finder(tok, tags=["X"])
    table = pa.table({"parts": [["w100s <X>w101</X>", "", "w102"]]})
    found = te.predict_spans(model, tok, table, segment_columns="parts", threshold=0)
    expected = [(0, 0, 13), (0, 0, 5), (0, 9, 13), (2, 0, 4)]
    assert [(span["segment"], span["start"], span["end"]) for span in found if span["label"] == "a"] == expected


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([(0, 10)], [(0, 10)]),
        ([(0, 4), (4, 5)], [(0, 5), (0, 4), (4, 5)]),
        ([(0, 2), (2, 4), (5, 6)], [(0, 4)]),  # the first two share their token, and the last has none
        ([], []),
    ],
)
def test_given_words_are_the_only_edges(tok, words, expected):
    found = te.predict_spans(finder(tok), tok, "w100s w101", words=words, threshold=0)
    assert [(span["start"], span["end"]) for span in found if span["label"] == "a"] == expected


def test_a_words_edges_are_the_tokens_that_training_marks():
    vocab = {piece: id for id, piece in enumerate(["<unk>", "<s>", "</s>", *"▁toaZyx"])}
    tok, text = te.load_tokenizer(LlamaTokenizer(vocab=vocab, merges=[])), "to a Zyx"
    row = tok(text, target_spans=[(3, 8)])
    [[start, end]] = row["target_spans"]
    assert row.tokens()[start - 1 : start + 1] == ["▁", "a"]  # The word starts with this lone space, and the span not.
    model, logits = finder(tok), torch.zeros(1, len(row["input_ids"]), 138)
    logits[..., 128:130], logits[..., 132] = -30, 20
    logits[0, start, 128], logits[0, end - 1, 129] = 10, 10
    model.forward = lambda **_: TokenClassifierOutput(logits=logits)
    assert spans_of(te.predict_spans(model, tok, text)) == [(0, 3, 8, "a")]


def test_the_threshold_only_filters_and_travels_with_the_job(tok):
    model, table = finder(tok), pa.table({"text": [" ".join(WORDS[:30]), "w100"]})
    every = te.predict_spans(model, tok, table, threshold=0).to_list()
    assert len(every) == 2 * (30 * 31 // 2 + 1)
    for threshold in (None, 0.01):
        [found] = pickle.loads(pickle.dumps(PredictJob(model, tok, threshold=threshold)))(table)
        expected = [pytest.approx(span, abs=1e-6) for span in every if span["score"] >= (threshold or 0.5)]
        assert found.to_pylist() == expected
    assert 0 < len(expected) < len(every)


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"words": ["w100"]}, "the range of each word's characters"), ({"threshold": True}, "is not a probability")],
)
def test_words_as_strings_and_a_threshold_of_true_are_refused(tok, options, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        te.predict_spans(finder(tok), tok, "w100", **options)


def test_no_texts_still_give_the_columns_and_targets_are_refused(tok):
    model = finder(tok)
    for texts in ([], [""], [" "]):
        assert (
            te.predict_spans(model, tok, texts).features == te.predict_spans(model, tok, "w100", threshold=0).features
        )
    with pytest.raises(ValueError, match="finds its own spans"):
        te.predict_spans(model, tok, "w100", target_spans=[(0, 4)])
