"""`predict_spans` with token classifiers and the span classifier."""

import random
import re
import string
import tracemalloc
import unicodedata
from functools import lru_cache

import peft
import pyarrow as pa
import pytest
import torch
from scripted import ScriptedForTokenClassification, perfect_model
from transformers import AutoTokenizer, BertConfig, BertModel, LlamaTokenizer, pipeline

import hf_tokembed as te

SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
WORDS = [f"w{number}" for number in range(10, 100)]
VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", *WORDS]


@pytest.fixture
def tok():
    return te.WordPieceTokenizer(VOCAB)


@pytest.fixture(
    scope="module", params=["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "google-t5/t5-small"]
)
def real(request):
    return te.load_tokenizer(request.param)


def spans_of(result):
    return [(span["row"], span["start"], span["end"], span["label"]) for span in result]


def random_entities(rng, words):
    """A text, and spans on its words' edges. No stretch of it comes twice, so a window's ids tell which it is."""
    text, spans = "", []
    for number in range(words):
        start = len(text)
        text += " ".join(
            f"{rng.choice(['Ünal', 'Lovelace', 'the'])}{rng.randrange(10**6)}" for _ in range(1 + number % 3)
        )
        if rng.random() < 0.6:
            spans.append((start, len(text), rng.choice(["PER", "a place"])))
        text += rng.choice([" ", " ", "  ", "\n", " , "])
    return text, spans


@pytest.mark.parametrize("prefixes", ["BI", "BIES", "BILU", "BMES"])
@pytest.mark.parametrize("max_length", [14, 33, 512])
def test_perfect_logits_give_back_the_spans_that_were_labelled(real, prefixes, max_length):
    rng = random.Random(0)
    texts, spans = zip(*(random_entities(rng, words) for words in (25, 0, 1, 6)), strict=True)
    names = ["O", *(f"{prefix}-{name}" for name in ("PER", "a place") for prefix in prefixes)]
    rows = real(
        list(texts),
        label_spans=spans,
        label2id={name: id for id, name in enumerate(names)},
        truncation=True,
        max_length=max_length,
        stride=(max_length - real.num_special_tokens_to_add()) // 4,
        return_overflowing_tokens=True,
    )
    labels = dict(zip(map(tuple, rows["input_ids"]), rows["labels"], strict=True))
    result = te.predict_spans(
        ScriptedForTokenClassification(real, names, labels.get), real, texts, max_length=max_length
    )
    assert spans_of(result) == [(row, *span) for row, found in enumerate(spans) for span in found]
    assert result["score"] == pytest.approx([1] * len(result))


def llama(*tokens):
    """Llama's pipeline, to which a whole text is one word, with merges that make these tokens."""
    merges = [(token[:at], token[at]) for token in tokens for at in range(1, len(token))]
    pieces = dict.fromkeys(["<unk>", "<s>", "</s>", "▁", *string.printable, *map("".join, merges)])
    return LlamaTokenizer(vocab={piece: id for id, piece in enumerate(pieces)}, merges=list(dict.fromkeys(merges)))


loaded = lru_cache(1)(te.load_tokenizer)


@pytest.mark.parametrize(
    ("name", "markup"),
    [
        ("FacebookAI/xlm-roberta-base", "Mira flew to <LOC>Lisbon</LOC>, then (<LOC>Porto</LOC>)."),
        ("FacebookAI/xlm-roberta-base", "<PER>李华</PER>访问<LOC>上海</LOC>。"),
        ("FacebookAI/xlm-roberta-base", "\x1b\x1bThe <ORG>firm</ORG> is in <LOC>Oslo</LOC>'s port"),
        ("answerdotai/ModernBERT-base", unicodedata.normalize("NFD", "<PER>Chloé</PER> visited <LOC>서울</LOC> today")),
        (llama("▁moved", "▁Lis"), "<PER>Mira</PER> moved to <LOC>Lisbon</LOC>, in <DATE>1843</DATE>"),
    ],
    ids=["punctuation", "Chinese", "controls", "NFD", "one word"],
)
def test_a_perfect_model_finds_the_entities_whatever_the_tokenizer_takes_for_a_word(name, markup):
    tok, (text, spans) = loaded(name), te.read_tags(markup)
    assert spans_of(te.predict_spans(perfect_model(tok, [text], [spans]), tok, text)) == [(0, *span) for span in spans]


@pytest.mark.parametrize("token", ["▁moved", "a▁moved▁to▁", "ed▁to▁", "▁moved▁to"])
@pytest.mark.parametrize("spans", [[(0, 4, "A"), (14, 20, "B")], [(0, 13, "A")]])
def test_a_token_may_reach_across_whitespace(token, spans):
    tok, text = te.load_tokenizer(llama(token)), "Mira moved to Lisbon"
    model = perfect_model(tok, [text], [spans])
    assert token in tok.tokenize(text)
    assert spans_of(te.predict_spans(model, tok, text)) == [(0, *span) for span in spans]
    assert te.embed(model, tok, text, by="word")["label"] == text.split()


@pytest.mark.parametrize(
    ("labels", "entities"),
    [
        ("I-A I-A O I-A", [(0, 2, "A"), (3, 4, "A")]),
        ("B-A I-B I-B B-B", [(0, 1, "A"), (1, 3, "B"), (3, 4, "B")]),
        ("E-A I-A S-A E-A", [(0, 1, "A"), (1, 2, "A"), (2, 3, "A"), (3, 4, "A")]),
        ("B-A M-A E-A M-A", [(0, 3, "A"), (3, 4, "A")]),
        ("A A B O", [(0, 2, "A"), (2, 3, "B")]),
        ("E-MAIL E-MAIL O E-MAIL", [(0, 2, "E-MAIL"), (3, 4, "E-MAIL")]),
        ("B-A I-A E-MAIL E-MAIL", [(0, 2, "A"), (2, 4, "E-MAIL")]),
        ("U-BAHN U-BAHN A O", [(0, 2, "U-BAHN"), (2, 3, "A")]),
        ("U-BAHN U-BAHN B-A I-A", [(0, 2, "U-BAHN"), (2, 4, "A")]),
        ("U-BAHN U-BAHN S-BAHN O", [(0, 2, "U-BAHN"), (2, 3, "S-BAHN")]),
        ("B-CELL B-CELL T-CELL O", [(0, 2, "B-CELL"), (2, 3, "T-CELL")]),
        ("B-CELL B-CELL DNA O", [(0, 2, "B-CELL"), (2, 3, "DNA")]),
        ("B-A B-A B-B X", [(0, 1, "A"), (1, 2, "A"), (2, 3, "B"), (3, 4, "X")]),
        ("B-A L-A U-B U-B", [(0, 2, "A"), (2, 3, "B"), (3, 4, "B")]),
        ("S-A S-A O S-B", [(0, 1, "A"), (1, 2, "A"), (3, 4, "B")]),
        ("I-A E-A E-B S-C", [(0, 2, "A"), (2, 3, "B"), (3, 4, "C")]),
        ("O O O O", []),
        ("O B-O I-O O", [(1, 3, "O")]),
    ],
)
def test_labels_out_of_turn_start_an_entity_and_none_runs_into_the_next_text(tok, labels, entities):
    model = ScriptedForTokenClassification(tok, labels.split(), lambda ids: [0, 0, 1, 2, 3, 0])
    result = te.predict_spans(model, tok, ["w10 w11 w12 w13"] * 2)
    assert result.column_names == ["row", "start", "end", "label", "score"]
    assert spans_of(result) == [(row, 4 * a, 4 * b - 1, name) for row in (0, 1) for a, b, name in entities]


def test_it_agrees_with_the_stock_pipeline_and_reads_past_the_models_limit():
    name = "dslim/bert-base-NER"
    stock = pipeline("token-classification", name, aggregation_strategy="first", device="cpu")
    text = "Ada Lovelace wrote to Charles Babbage of the Royal Society, from Kirkby Mallory."
    expected = [(0, span["start"], span["end"], span["entity_group"]) for span in stock(text)]
    result = te.predict_spans(stock.model, AutoTokenizer.from_pretrained(name), text)
    assert spans_of(result) == expected
    assert result["score"] == pytest.approx([span["score"] for span in stock(text)], abs=1e-5)
    long = "It rained all day. " * 110 + text
    found = [long[span["start"] : span["end"]] for span in te.predict_spans(stock.model, stock.tokenizer, long)]
    assert found[:3] == ["Ada Lovelace", "Charles Babbage", "Royal Society"]


def our_model(kind, tok, **settings):
    torch.manual_seed(0)
    config = BertConfig(id2label=dict(enumerate("abc")), initializer_range=1.0, **SIZES)
    return kind(te.TokEmbedConfig.for_tokenizer(tok, text_config=config, **settings)).eval()


@pytest.mark.parametrize("tag_tokens", [True, False])
def test_our_token_classifier_sees_tags_and_segments(tok, tag_tokens):
    tok.tag_tokens = tag_tokens
    model, segments = our_model(te.TokEmbedForTokenClassification, tok, tags=["X"]), ["w10", "w11", "<X>w12s</X>"]
    inputs = tok(segments=segments, return_tensors="pt")
    score, label = model(**inputs).logits[0, inputs.tokens().index("w12")].softmax(-1).max(-1)
    *_, last = te.predict_spans(model, tok, pa.table({"parts": [segments]}), segment_columns=["parts"])
    assert last == pytest.approx(
        {"row": 0, "segment": 2, "start": 3, "end": 7, "label": "abc"[label], "score": score.item()}
    )


def test_target_spans_are_labelled_in_the_order_given(tok):
    model, texts = our_model(te.TokEmbedForSpanClassification, tok), ["w10 w11s w12", "w13", "w14 w15"]
    targets = [[(9, 12), (0, 8, "ignored"), (0, 3)], [], [(4, 7)]]
    result = te.predict_spans(model, tok, texts, target_spans=targets)
    unlabelled = [[span[:2] for span in spans] for spans in targets]
    inputs = tok(texts, target_spans=unlabelled, padding=True, return_tensors="pt")
    scores, labels = model(**inputs).logits[inputs["target_spans"][..., 0] >= 0].softmax(-1).max(-1)
    assert spans_of(result) == [
        (*span, "abc"[label]) for span, label in zip([(0, 9, 12), (0, 0, 8), (0, 0, 3), (2, 4, 7)], labels, strict=True)
    ]
    assert result["score"] == pytest.approx(scores.tolist(), abs=1e-5)


@pytest.mark.parametrize("max_length", [10, 13])
def test_a_target_is_read_whole_if_a_window_has_room_and_otherwise_refused(tok, max_length):
    model, text = our_model(te.TokEmbedForSpanClassification, tok), " ".join(WORDS[:19])
    options = {"truncation": True, "max_length": max_length, "return_overflowing_tokens": True, "padding": True}
    for target in [(4 * start, 4 * (start + size) - 1) for size in range(1, 11, 3) for start in range(20 - size)]:
        if target[1] - target[0] > 4 * (max_length - 2):
            with pytest.raises(ValueError, match=r"Row 0: the target span .* has 10 tokens.*raise max_length") as error:
                te.predict_spans(model, tok, text, target_spans=[target], max_length=max_length)
            with pytest.raises(ValueError, match=re.escape(str(error.value))):  # training says the same
                tok(text, target_spans=[target], **options)
            continue
        inputs = tok(text, target_spans=[target], stride=(max_length - 2) // 4, return_tensors="pt", **options)
        del inputs["overflow_to_sample_mapping"]
        possible = model(**inputs).logits[inputs["target_spans"][..., 0] >= 0].softmax(-1).amax(-1).tolist()
        [span] = te.predict_spans(model, tok, text, target_spans=[target], max_length=max_length)
        assert span["score"] in [pytest.approx(score, abs=1e-5) for score in possible]


def test_predicting_takes_more_targets_than_every_window_could_list(tok):
    model, count = our_model(te.TokEmbedForSpanClassification, tok), 2**16
    text, targets = "w10 " * count, [(4 * at, 4 * at + 3) for at in range(count)]
    with pytest.raises(ValueError, match="Every window lists all the target spans"):
        tok(text, target_spans=targets, max_length=66, return_overflowing_tokens=True)
    tracemalloc.start()
    found = te.predict_spans(model, tok, text, target_spans=targets, max_length=66)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(found), found.data["label"].null_count) == (count, 0)
    assert peak < 1000 * count


def test_a_target_that_covers_no_token_keeps_its_row_without_a_label(tok):
    model = our_model(te.TokEmbedForSpanClassification, tok)
    result = te.predict_spans(model, tok, ["w10", "w10 w11"], target_spans=[[], [(3, 4), (0, 3)]])
    assert result[0] == {"row": 1, "start": 3, "end": 4, "label": None, "score": None}
    assert result[1]["label"] in "abc"


def test_one_column_may_give_both_the_tags_and_the_targets(tok):
    model = our_model(te.TokEmbedForSpanClassification, tok, tags=["X"])
    texts, spans = ["w10 w11", "w12 w13"], [[{"start": at, "end": at + 3, "label": "X"}] for at in (0, 4)]
    result = te.predict_spans(model, tok, pa.table({"text": texts, "e": spans}), char_spans="e", target_spans="e")
    assert result.to_list() == te.predict_spans(model, tok, texts, char_spans=spans, target_spans=spans).to_list()


def test_a_learnt_prompt_is_refused_since_it_would_be_left_out(tok):
    stock = ScriptedForTokenClassification(tok, ["O"], list)
    model = peft.get_peft_model(stock, peft.PromptTuningConfig(task_type="TOKEN_CLS", num_virtual_tokens=2))
    for run in (te.predict_spans, te.embed):
        with pytest.raises(TypeError, match=r"prompt tuning.*get_base_model"):
            run(model, tok, "w10")


def test_no_texts_still_give_the_columns(tok):
    spans, tokens = our_model(te.TokEmbedForSpanClassification, tok), our_model(te.TokEmbedForTokenClassification, tok)
    features = te.predict_spans(tokens, tok, "w10").features
    for texts in ([], [""]):
        assert te.predict_spans(tokens, tok, texts).features == features
        assert te.predict_spans(spans, tok, texts, target_spans=[[] for _ in texts]).features == features


def test_char_spans_that_no_tag_would_carry_are_refused(tiny):
    with pytest.raises(ValueError, match="char_spans marks tags, and the tokenizer has none"):
        te.predict_spans(our_model(te.TokEmbedForTokenClassification, tiny), tiny, "cafe", char_spans=[(0, 4, "A")])


def test_a_model_that_does_not_fit_the_call_is_refused_with_the_remedy(tok):
    with pytest.raises(TypeError, match=r"BertModel labels neither.*AutoModelForTokenClassification"):
        te.predict_spans(BertModel(BertConfig(**SIZES)), tok, "w10")
    with pytest.raises(ValueError, match="Give them with target_spans"):
        te.predict_spans(our_model(te.TokEmbedForSpanClassification, tok), tok, "w10")
    with pytest.raises(ValueError, match="finds its own spans"):
        te.predict_spans(our_model(te.TokEmbedForTokenClassification, tok), tok, "w10", target_spans=[(0, 3)])
    with pytest.raises(ValueError, match=r"Row 1: .*\(0, 9\)"):
        te.predict_spans(
            our_model(te.TokEmbedForSpanClassification, tok), tok, ["", "w10"], target_spans=[[], [(0, 9)]]
        )


def test_given_words_take_the_place_of_the_rule(real):
    text, words = (
        "Ada met @bo_k! in (New) Lisbon's port",
        [(0, 3), (4, 7), (8, 14), (15, 17), (18, 23), (24, 32), (33, 37)],
    )
    model = perfect_model(real, [text], [[(8, 9, "A"), (18, 30, "B")]])
    assert spans_of(te.predict_spans(model, real, text)) == [(0, 8, 9, "A"), (0, 18, 30, "B")]
    table = pa.table({"text": [text, text], "own": [words[::-1], words[:3]]})
    expected = [(0, 8, 14, "A"), (0, 18, 32, "B"), (1, 8, 14, "A")]
    assert spans_of(te.predict_spans(model, real, table, words="own")) == expected
    assert spans_of(te.predict_spans(model, real, text, words=words)) == expected[:2]


def test_a_given_word_is_read_where_its_label_was_taught():
    tok, text = te.load_tokenizer(llama("▁do", "▁don")), "Mira don't go"
    assert tok.tokenize(text)[0] == "▁"
    spans, words = [(0, 4, "A"), (5, 7, "B"), (7, 10, "C")], [(0, 4), (5, 7), (7, 10), (11, 13)]
    found = te.predict_spans(perfect_model(tok, [text], [spans]), tok, text, words=words)
    assert spans_of(found) == [(0, *span) for span in spans]


def test_a_given_word_without_tokens_parts_no_entity_and_bad_words_are_named(tok):
    model, text = ScriptedForTokenClassification(tok, ["A"], lambda ids: [0]), "w10 \u200b w11"
    assert spans_of(te.predict_spans(model, tok, text, words=[(0, 3), (4, 5), (6, 9)])) == [(0, 0, 9, "A")]
    with pytest.raises(ValueError, match=r"Row 1: the words \(0, 3\) and \(2, 9\) overlap"):
        te.predict_spans(model, tok, ["", text], words=[[], [(0, 3), (2, 9)]])
    with pytest.raises(ValueError, match=r"Row 0: .*\(6, 10\)"):
        te.predict_spans(model, tok, text, words=[(6, 10)])
    with pytest.raises(TypeError, match=r"Row 0: words holds 'w10'.*\(start, end"):
        te.predict_spans(model, tok, text, words=text.split())
    with pytest.raises(ValueError, match="Leave out words"):
        te.predict_spans(our_model(te.TokEmbedForSpanClassification, tok), tok, text, target_spans=[], words=[])


def test_a_threshold_drops_the_entities_that_score_less(tok):
    model, text = our_model(te.TokEmbedForTokenClassification, tok), WORDS
    found = te.predict_spans(model, tok, text).to_list()
    least = sorted(span["score"] for span in found)[len(found) // 2]
    kept = te.predict_spans(model, tok, text, threshold=least).to_list()
    assert kept == [span for span in found if span["score"] >= least] != found
    for threshold in (50, -0.1, float("nan"), "0.5"):
        with pytest.raises(ValueError, match="is not a probability"):
            te.predict_spans(model, tok, text, threshold=threshold)
