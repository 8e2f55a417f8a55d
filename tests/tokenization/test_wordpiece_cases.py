"""Worked values, and the ways in which stock fails and we must not."""

import json
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from datasets import Dataset

import hf_tokembed as te


def test_padding_fills_ids_mask_and_types(tiny):
    assert dict(tiny("unaffable", padding="max_length", max_length=6)) == {
        "input_ids": [2, 5, 6, 7, 3, 0],
        "token_type_ids": [0] * 6,
        "attention_mask": [1, 1, 1, 1, 1, 0],
    }


def test_truncation_keeps_the_special_tokens(tiny):
    assert tiny.encode("unaffable", truncation=True, max_length=4) == [2, 5, 6, 3]


def test_a_word_with_an_unmatched_part_is_one_unknown(tiny):
    result = tiny("unaffz", return_offsets_mapping=True)
    assert result["input_ids"] == [2, 1, 3]
    assert result["offset_mapping"][1] == (0, 6)


@pytest.mark.parametrize("container", [list, pa.array])
@pytest.mark.parametrize(
    ("unit", "offsets"),
    [("char", [(0, 4), (5, 6), (7, 9), (9, 12), (12, 16)]), ("byte", [(0, 5), (6, 9), (10, 12), (12, 15), (15, 19)])],
)
def test_offsets_count_characters_or_bytes(tiny, container, unit, offsets):
    result = tiny(container(["Café 中 unaffable"]), return_offsets_mapping=True, offset_unit=unit)
    assert result["input_ids"] == [[2, 8, 9, 5, 6, 7, 3]]
    assert result["offset_mapping"][0][1:-1] == offsets


def test_the_word_limit_counts_characters(bert):
    assert len(bert.tokenize("я" * 51)) == 51
    assert bert.tokenize("я" * 101) == ["[UNK]"]


def test_an_empty_second_text_counts_only_in_a_batch(bert):
    assert bert("cat", "")["input_ids"].count(bert.sep_token_id) == 1
    assert bert(["cat"], [""])["input_ids"][0].count(bert.sep_token_id) == 2


@pytest.mark.parametrize(
    ("words", "max_length", "kept"), [((4, 4), 8, (2, 3)), ((2001, 2000), 32, (15, 14)), ((2000, 2000), 32, (14, 15))]
)
def test_the_longer_text_gets_the_odd_token(bert, words, max_length, kept):
    sequences = bert("a " * words[0], "b " * words[1], truncation=True, max_length=max_length).sequence_ids()
    assert (sequences.count(0), sequences.count(1)) == kept


def test_threads_with_different_options_each_get_their_own(bert):
    lengths = {}

    def work(length):
        lengths[length] = {len(bert("word " * 5000, truncation=True, max_length=length).input_ids) for _ in range(300)}

    threads = [threading.Thread(target=work, args=(length,)) for length in (8, 16, 24, 32)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert lengths == {length: {length} for length in (8, 16, 24, 32)}


def test_a_stride_that_fills_the_window_names_the_row(bert):
    with pytest.raises(ValueError, match=r"Row 1: stride=4 .* 4 tokens"):
        bert(["a", "a " * 12], truncation=True, max_length=6, stride=4, return_overflowing_tokens=True)


def test_max_length_below_the_special_tokens_is_refused(bert):
    with pytest.raises(ValueError, match="max_length=1"):
        bert("a b c", truncation=True, max_length=1)


@pytest.mark.parametrize("container", [list, pa.array, pd.Series, lambda x: pa.array(x).dictionary_encode()])
def test_a_missing_text_names_its_row(bert, container):
    with pytest.raises(TypeError, match=r"Row 1: .*(None|nan).*Replace") as caught:
        bert(container(["ok", None]))
    assert caught.value.row == 1


def test_half_a_surrogate_pair_reads_as_the_replacement_character(bert, stock_bert):
    expected = stock_bert("a\ufffd b", return_offsets_mapping=True)
    assert dict(bert("a\ud83d b", return_offsets_mapping=True)) == dict(expected)


TEXTS = ["The first.", "", "Ünd 中文 😀", "The first."]
CONTAINERS = {
    "tuple": tuple,
    "generator": iter,
    "datasets column": lambda texts: Dataset.from_dict({"text": texts})["text"],
    "formatted column": lambda texts: Dataset.from_dict({"text": texts}).with_format("numpy")["text"],
    "numpy": np.array,
    "numpy objects": lambda texts: np.array(texts, object),
    "pandas": lambda texts: pd.Series(texts, index=[9, 8, 7, 6]),
    "pandas categories": lambda texts: pd.Series(texts, dtype="category"),
    "arrow": pa.array,
    "arrow sliced": lambda texts: pa.array([None, *texts, "x"])[1:-1],
    "arrow chunked": lambda texts: pa.chunked_array([texts[:1], [], texts[1:]], pa.string()),
    "arrow large": lambda texts: pa.array(texts, pa.large_string()),
    "arrow view": lambda texts: pa.array(texts, pa.string_view()),
    "arrow dictionary": lambda texts: pa.array(texts).dictionary_encode(),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_reads_as_a_list(bert, stock_bert, container):
    expected = stock_bert(TEXTS, TEXTS[::-1], return_offsets_mapping=True)
    assert dict(bert(container(TEXTS), container(TEXTS[::-1]), return_offsets_mapping=True)) == dict(expected)


@pytest.mark.parametrize("container", [pa.array, pd.Series, lambda rows: [np.array(row) for row in rows]])
def test_split_words_come_in_any_container(bert, stock_bert, container):
    rows = [["Hello", "wörld"], ["a", "b", "c"]]
    assert dict(bert(container(rows), is_split_into_words=True)) == dict(stock_bert(rows, is_split_into_words=True))


@pytest.mark.parametrize("texts", [b"bytes", 3, {"text": "a"}, {"a", "b"}, pd.DataFrame({"text": ["a"]})], ids=type)
def test_what_is_not_text_is_refused(bert, texts):
    with pytest.raises(TypeError, match="Give a string"):
        bert(texts)


def test_an_empty_batch_is_empty(bert):
    assert dict(bert([])) == {"input_ids": [], "token_type_ids": [], "attention_mask": []}
    assert bert([], padding=True, return_tensors="pt")["input_ids"].shape == (0, 0)
    assert bert.encode_arrow([]).schema == bert.encode_arrow(["a"]).schema


def test_a_call_leaves_nothing_in_what_is_saved(bert, tmp_path):
    bert.save_pretrained(tmp_path / "before")
    bert("a b c", truncation=True, max_length=8, padding="max_length", padding_side="left")
    bert.save_pretrained(tmp_path / "after")
    for file in (tmp_path / "before").iterdir():
        assert (tmp_path / "after" / file.name).read_bytes() == file.read_bytes()
    assert json.loads((tmp_path / "after" / "tokenizer.json").read_bytes())["truncation"] is None


@pytest.mark.parametrize("odd_line", ["a", ""])
def test_a_new_token_follows_the_last_line_of_the_file(tmp_path, odd_line):
    lines = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", odd_line, "b", odd_line, "c"]
    (tmp_path / "vocab.txt").write_text("\n".join(lines) + "\n")
    tokenizer = te.WordPieceTokenizer.from_pretrained(tmp_path)
    tokenizer.add_tokens(["new"])
    tokenizer.save_pretrained(tmp_path / "saved")
    for loaded in (tokenizer, te.WordPieceTokenizer.from_pretrained(tmp_path / "saved")):
        assert loaded.encode("b c new", add_special_tokens=False) == [6, 8, 9]
        assert (loaded.vocab_size, len(loaded)) == (9, 10)


def test_a_byte_order_mark_does_not_move_the_pad_token(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ncat\n", encoding="utf-8-sig")
    tokenizer = te.WordPieceTokenizer(vocab_file=tmp_path / "vocab.txt")
    assert tokenizer.pad_token_id == 0
    assert tokenizer.encode("cat") == [2, 5, 3]


def test_never_split_keeps_a_word_whole():
    tokenizer = te.WordPieceTokenizer.from_pretrained("google-bert/bert-base-uncased", never_split=["[unused1]", "cat"])
    assert tokenizer.tokenize("a[unused1] cats cat") == ["a", "[unused1]", "cats", "cat"]
    assert tokenizer.encode("[unused1]") == [101, 2, 102]


def test_the_vocab_attribute_is_built_once_and_cannot_drift(bert):
    assert bert.vocab is bert.vocab
    assert bert.vocab["cat"] == 4937
    with pytest.raises(TypeError, match="get_vocab"):
        bert.vocab["cat"] = 0
    bert.add_tokens(["brandnew"])
    assert bert.vocab == bert.get_vocab()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_lenght": 3}, "max_lenght=3"),
        ({"offset_unit": "word"}, "offset_unit='word'"),
        ({"padding_side": "up", "padding": True}, "padding_side='up'"),
        ({"return_tensors": "tf"}, "return_tensors='tf'"),
        ({"max_length": -1}, "max_length=-1"),
        ({"max_length": 8.5}, "max_length=8.5"),
        ({"stride": [1]}, r"stride=\[1\]"),
        ({"sanitize_control_tokens": True}, "sanitize_control_tokens"),
    ],
)
def test_an_option_that_is_not_honoured_raises(bert, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bert("text", **options)


def test_a_changed_attribute_applies_to_the_next_call(bert):
    def call():
        return dict(bert(["a b c", "a"], padding=True, truncation=True))

    call()
    bert.model_input_names.remove("token_type_ids")
    assert list(call()) == ["input_ids", "attention_mask"]
    bert.padding_side, bert.truncation_side, bert.model_max_length, bert.pad_token = "left", "left", 4, "[MASK]"
    assert call()["input_ids"] == [[101, 1038, 1039, 102], [103, 101, 1037, 102]]


@pytest.mark.parametrize("container", [list, np.array, torch.tensor, lambda ids: np.array(ids, np.uint16)])
def test_decoding_takes_lists_arrays_and_tensors(bert, stock_bert, container):
    ids = stock_bert(["Don't stop, unaffable!", "ok"], padding=True)["input_ids"]
    assert bert.batch_decode(container(ids), skip_special_tokens=True) == stock_bert.batch_decode(ids, True)
    assert bert.decode(container(ids[0])) == stock_bert.decode(ids[0])
    assert bert.decode(container(ids[0])[1]) == stock_bert.decode(ids[0][1])


@pytest.mark.parametrize("id", [30522, -100, 1.5, 2**70])
def test_decoding_an_id_outside_the_table_names_it_and_its_row(bert, id):
    with pytest.raises(ValueError, match=rf"Row 1: .*{id}"):
        bert.batch_decode([[101], [101, id]])
