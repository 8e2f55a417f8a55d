"""Our output equals stock's."""

import copy
import itertools
import pickle
import random
import sys

import differential
import numpy as np
import pytest
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, normalizers
from transformers import AutoTokenizer

import hf_tokembed as te

HUB_MODELS = [
    "google-bert/bert-base-cased",
    "google-bert/bert-base-chinese",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased",
    "dslim/bert-base-NER",
]
SAMPLE = ["Héllo,  <mask> [MASK] wörld! 中文 한국어 don't", "“Quoted” — текст\u200b हिन्दी 😀 [SEP]</s>"]
EVERYTHING = {"return_offsets_mapping": True, "return_special_tokens_mask": True, "return_length": True}


def test_random_tokenizers_texts_and_options():
    outcomes = differential.run(3000)
    assert outcomes["equal"] > 2000


@pytest.mark.parametrize("lower_case", [True, False])
def test_code_points_alone_and_inside_a_word(lower_case):
    """scripts/checks/parity.py tries them all. This takes the whole first plane and a sample of the rest."""
    codes = [*range(0xD800), *range(0xE000, 0x10000), *range(0x10000, sys.maxunicode, 61)]
    name = "google-bert/bert-base-multilingual-cased"
    ours = te.WordPieceTokenizer.from_pretrained(name, do_lower_case=lower_case)
    stock = AutoTokenizer.from_pretrained(name, do_lower_case=lower_case)
    texts = [" ".join(f"{chr(code)} a{chr(code)}b" for code in codes[at : at + 50]) for at in range(0, len(codes), 50)]
    assert ours(texts, verbose=False)["input_ids"] == stock(texts, verbose=False)["input_ids"]


def test_runs_of_chinese_characters_among_other_words():
    name, rng = "google-bert/bert-base-chinese", random.Random(0)
    ours, stock = te.WordPieceTokenizer.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    others = ["abc", "12", "a1.", " é ", " かな ", " か ", "“", "[SEP]", "\U00020000", "\u9fff", " a" * 70]
    texts = ["".join(rng.choices([*"中文分词很难。" * 8, *others], k=rng.randint(1, 150))) for _ in range(200)]
    found, expected = (tokenizer(texts, verbose=False, **EVERYTHING) for tokenizer in (ours, stock))
    assert dict(found) == dict(expected)
    assert [row.word_ids for row in found.encodings] == [row.word_ids for row in expected.encodings]
    assert ours(texts, verbose=False)["input_ids"] == expected["input_ids"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text())
def test_any_unicode_text(shared_bert, stock_bert, text):
    assert dict(shared_bert(text, **EVERYTHING)) == dict(stock_bert(text, **EVERYTHING))


@pytest.mark.parametrize("name", HUB_MODELS)
def test_a_hub_checkpoint_loads_as_stock_loads_it(name):
    ours, stock = te.WordPieceTokenizer.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    for attribute in ("model_input_names", "model_max_length", "special_tokens_map", "all_special_ids", "vocab_size"):
        assert getattr(ours, attribute) == getattr(stock, attribute), attribute
    assert ours.added_tokens_decoder == stock.added_tokens_decoder
    assert ours.get_vocab() == stock.get_vocab()
    result, expected = (tokenizer(SAMPLE, SAMPLE[::-1], padding=True, **EVERYTHING) for tokenizer in (ours, stock))
    differential.assert_same_result(result, expected)
    differential.assert_same_alignment(result[1], expected[1])
    assert ours.batch_decode(result["input_ids"]) == stock.batch_decode(result["input_ids"])


def test_the_vector_path_equals_the_plain_one(bert, tune):
    rng = random.Random(0)
    phrases = ["plain ASCII, long enough to fill a few vectors: Mixed CASE (and) [punctuation]!", "[SEP]", "x" * 70]
    texts = [differential.random_text(rng, phrases, 30) for _ in range(2000)]
    options = {"return_offsets_mapping": True, "verbose": False}
    expected = dict(bert(texts, **options))
    tune(vectorized=False)
    plain = copy.deepcopy(bert)
    assert dict(plain(texts, **options)) == expected
    assert plain._compiled.current.engine.kernels == "plain"


def test_a_cold_a_warm_and_an_overfull_word_cache_agree(bert, stock_bert):
    rng = random.Random(0)
    words = ["".join(rng.choices("aeinorst", k=rng.randint(3, 9))) for _ in range(400_000)]  # thrice its capacity
    texts = [" ".join(words[at : at + 400]) for at in range(0, len(words), 400)]
    expected = stock_bert(texts[::20], verbose=False)["input_ids"]
    for _ in range(2):
        assert bert(texts[::20], verbose=False)["input_ids"] == expected
    assert [bert.encode(text, verbose=False) for text in texts][::20] == expected
    assert bert(texts[::20], verbose=False)["input_ids"] == expected


def test_one_long_text_on_several_threads(bert, stock_bert):
    text = "Ünaffable [SEP] words, 中文 and more\n" * 8000
    result, expected = (tokenizer(text, return_offsets_mapping=True, verbose=False) for tokenizer in (bert, stock_bert))
    assert dict(result) == dict(expected)
    assert result.word_ids() == expected.word_ids()


@pytest.mark.parametrize("options", [{}, {"truncation": True, "max_length": 6, "max_target_length": 4}])
def test_targets_become_labels(bert, stock_bert, options):
    arguments = {"text": SAMPLE, "text_target": SAMPLE[::-1], **options}
    assert dict(bert(**arguments)) == dict(stock_bert(**arguments))
    assert dict(bert(text_target="a b")) == dict(stock_bert(text_target="a b"))


@pytest.mark.parametrize("overflow", [False, True])
def test_a_row_knows_its_later_windows(bert, stock_bert, overflow):
    options = {"truncation": True, "max_length": 6, "stride": 1, "return_overflowing_tokens": overflow}
    result, expected = bert(SAMPLE, **options), stock_bert(SAMPLE, **options)
    for row, expected_row in zip(result.encodings, expected.encodings, strict=True):
        assert [window.offsets for window in row.overflowing] == [window.offsets for window in expected_row.overflowing]


def test_alignment_survives_pickling_and_changes_to_the_input(bert, stock_bert):
    texts = list(SAMPLE)
    result = bert(texts)
    texts.clear()
    bert.add_tokens(["hello"])
    for copied in (result, pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert type(copied["input_ids"][0]) is list
        differential.assert_same_alignment(copied[0], stock_bert(SAMPLE)[0])


@pytest.mark.parametrize(
    "options", [{}, {"max_length": 12, "truncation": "only_first", "return_overflowing_tokens": True}]
)
def test_a_result_and_its_pickles_answer_every_lookup_as_stock_does(bert, stock_bert, options):
    texts, options = (["Unaffable cafés, again and again and again", "a"], ["", "b 中文"]), options | {"padding": True}
    result, expected = bert(*texts, **options), stock_bert(*texts, **options)
    twin = pickle.loads(pickle.dumps(result))
    for rows in (twin.encodings, pickle.loads(pickle.dumps(twin)).encodings, pickle.loads(pickle.dumps(list(twin[:])))):
        for row, expected_row in zip(rows, expected.encodings, strict=True):
            differential.assert_same_alignment(row, expected_row)
        assert [window.ids for window in rows[0].overflowing] == [window.ids for window in result[0].overflowing]

    def answer(batch, method, arguments):
        found = differential.attempt(getattr(batch, method), arguments, {}, Exception)
        return type(found), None if isinstance(found, Exception) else found

    plain = [(2,), (np.int64(2),), (99,), ("a",), (9, 0), *itertools.product(range(len(expected.encodings)), range(14))]
    for method in ("token_to_sequence", "token_to_word", "token_to_chars"):
        for batch, arguments in itertools.product((result, twin), plain):
            assert answer(batch, method, arguments) == answer(expected, method, arguments), (method, arguments)
    for method in ("word_to_tokens", "word_to_chars", "char_to_token", "char_to_word"):
        for batch, arguments in itertools.product((result, twin), [*plain, (0, 0, 1), (1, 2, 1), (0, 3, 2)]):
            assert answer(batch, method, arguments) == answer(expected, method, arguments), (method, arguments)
    assert result.char_to_token(batch_or_char_index=-1, char_index=2, sequence_index=1) == 4
    result.encodings.reverse()
    assert result.char_to_token(0, 2, 1) == 4


@pytest.mark.parametrize("name", ["char_to_token", "token_to_chars", "word_to_tokens"])
def test_a_results_lookups_have_stocks_help(tiny, stock_bert, name):
    assert getattr(stock_bert("a"), name).__doc__.strip() in getattr(tiny("a"), name).__doc__


def test_a_negative_sequence_index_finds_nothing(tiny):
    result = tiny("cafe cafe", "cafe")
    assert result.char_to_token(0) == 1
    assert result.char_to_token(0, sequence_index=-1) is result.word_to_tokens(0, sequence_index=-1) is None


def test_a_pad_token_that_was_unknown_pads_with_its_own_id_once_added(tiny):
    tiny.pad_token = "<pad>"
    tiny(["", "cafe"], padding=True)
    tiny.pad_token = "[PAD]"
    tiny.add_tokens("<pad>")
    tiny.pad_token = "<pad>"
    assert tiny(["", "cafe"], padding=True)["input_ids"][0][-1] == len(tiny) - 1


def test_special_tokens_changed_after_loading(bert, stock_bert):
    stock = copy.deepcopy(stock_bert)
    for tokenizer in (bert, stock):
        tokenizer.add_special_tokens(
            {"pad_token": "<p>", "extra_special_tokens": ["<E>", AddedToken("<F>", lstrip=True)]}
        )
        tokenizer.add_tokens(["[MASK]", "NewWord"])
        tokenizer.cls_token = "<E>"
    result, expected = (
        tokenizer(["a <E> <F> newword [mask]", "<p>"], padding=True, **EVERYTHING) for tokenizer in (bert, stock)
    )
    differential.assert_same_result(result, expected)
    for skip in (False, True):
        assert bert.batch_decode(result["input_ids"], skip) == stock.batch_decode(result["input_ids"], skip)
    assert bert.all_special_ids == stock.all_special_ids
    assert len(bert) == len(stock)


def test_a_change_through_the_backend_takes_effect():
    name = "google-bert/bert-base-cased"
    ours, stock = te.WordPieceTokenizer.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    backend = ours.backend_tokenizer
    assert isinstance(backend, Tokenizer)
    ours.add_tokens(["wörld"])
    stock.add_tokens(["wörld"])
    for changed in (backend, stock.backend_tokenizer):
        changed.normalizer = normalizers.Sequence([normalizers.Lowercase(), changed.normalizer])
        changed.add_tokens(["quoted"])
    assert dict(ours(SAMPLE, **EVERYTHING)) == dict(stock(SAMPLE, **EVERYTHING))


def test_an_unsupported_change_through_the_backend_raises_until_it_is_undone(bert):
    backend = bert.backend_tokenizer
    normalizer, backend.normalizer = backend.normalizer, normalizers.NFKC()
    with pytest.raises(ValueError, match="normalizer is NFKC"):
        bert("a")
    backend.normalizer = normalizer
    assert bert.encode("A") == [101, 1037, 102]


PADDINGS = [{}, {"padding": "max_length", "max_length": 40, "padding_side": "left"}, {"pad_to_multiple_of": 16}]


@pytest.mark.parametrize("options", PADDINGS)
@pytest.mark.parametrize("tensors", [None, "np", "pt"])
@pytest.mark.parametrize("format", [None, "numpy", "torch"])
def test_pad_equals_stock(bert, stock_bert, options, tensors, format):
    columns = stock_bert([*SAMPLE, ""], return_special_tokens_mask=True, return_attention_mask=format is None)
    rows = list(Dataset.from_dict({**columns, "label": [0, 1, 0]}).with_format(format))
    for inputs in (rows, {name: values[0] for name, values in columns.items()}):
        result, expected = (t.pad(copy.deepcopy(inputs), return_tensors=tensors, **options) for t in (bert, stock_bert))
        assert list(result) == list(expected)
        for key, value in expected.items():
            assert isinstance(result[key], type(value))
            assert differential.plain(result[key]) == differential.plain(value)


@pytest.mark.parametrize("tensors", [None, "pt"])
def test_pad_also_pads_every_per_token_column(bert, tensors):
    rows = [bert(text, return_offsets_mapping=True) for text in ("a b", "")]
    for row in rows:
        count = len(row["input_ids"])
        row.update(segment_ids=[7] * count, labels=[1] * count, weights=[0.5] * count, scores=[1, 2, 3])
    short = {key: differential.plain(value[1]) for key, value in bert.pad(rows, return_tensors=tensors).items()}
    assert short["segment_ids"] == [7, 7, 0, 0]
    assert short["labels"] == [1, 1, -100, -100]
    assert short["weights"] == [0.5, 0.5, 0, 0]
    assert short["scores"] == [1, 2, 3]
    assert [list(offsets) for offsets in short["offset_mapping"]] == [[0, 0]] * 4


def test_pad_leaves_class_labels_that_happen_to_be_as_many_as_the_tokens(bert):
    padded = bert.pad([{"input_ids": [101, 1037, 102], "labels": [0.0, 1.0, 0.0]}], pad_to_multiple_of=8)
    assert padded["labels"] == [[0.0, 1.0, 0.0]]
