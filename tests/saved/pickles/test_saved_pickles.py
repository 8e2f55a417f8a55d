"""Pickles made by released versions. Every later version must open them whole, so never regenerate them."""

import copy
import json
import pickle
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import hf_tokembed as te

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "expected.json").read_bytes())


def opened(name):
    return pickle.loads((HERE / f"{name}.pickle").read_bytes())


def assert_whole(tok, expected):
    assert type(tok) is getattr(te, expected["kind"])
    assert tok.get_vocab() == tok.backend_tokenizer.get_vocab() == expected["vocab"]
    assert tok.special_tokens_map == expected["special_tokens"]
    assert {name: list(ids) for name, ids in tok.tag_ids.items()} == expected["tag_ids"]
    result = tok(expected["texts"], padding=True, truncation=True)
    assert dict(result) == expected["encoded"]
    assert tok.encode_arrow(expected["texts"], padding=True, truncation=True).to_pydict() == expected["encoded"]
    assert tok.batch_decode(result["input_ids"], skip_special_tokens=True) == expected["decoded"]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickled_tokenizer_opens_whole(name):
    assert_whole(opened(name), EXPECTED[name])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickled_tokenizer_can_be_copied_and_saved(name, tmp_path):
    tok = opened(name)
    tok.save_pretrained(tmp_path)
    for twin in (AutoTokenizer.from_pretrained(tmp_path), pickle.loads(pickle.dumps(tok)), copy.deepcopy(tok)):
        assert_whole(twin, EXPECTED[name])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickled_tokenizer_can_be_changed(name):
    tok = opened(name)
    size = len(tok)
    assert (tok.add_tags(["LOC"]), tok.add_tokens(["owl"])) == (1, 1)
    assert tok.encode("<LOC>owl</LOC>", add_special_tokens=False) == [size, size + 2, size + 1]
    assert tok("<LOC>owl</LOC>", tag_tokens=False)["tag_spans"] == [[1, 2, size]]
    tok.on_bad_tags = "error"
    with pytest.raises(ValueError, match="LOC"):
        tok("<LOC>owl")


def test_a_pickled_tagged_tokenizer_opens_whole():
    expected = json.loads((HERE.parent / "tokenizers" / "byte_pairs.json").read_bytes())
    tok = opened("byte_pairs")
    assert type(tok) is te.TaggedTokenizer
    assert (tok.get_vocab(), tok.special_tokens_map) == (expected["vocab"], expected["special_tokens"])
    assert dict(tok(expected["texts"], padding=True, truncation=True)) == expected["encoded"]


def test_a_pickled_result_keeps_its_alignment():
    result = opened("result")
    assert result["input_ids"] == [[2, 12, 5, 6, 7, 13, 8, 3]]
    assert result.tokens(0) == ["[CLS]", "<PER>", "un", "##aff", "##able", "</PER>", "cafe", "[SEP]"]
    assert result.word_ids(0) == [None, None, 0, 0, 0, None, 1, None]
    assert result.token_to_chars(0, 3) == (7, 10)
    assert result.char_to_token(0, 21) == 6


def test_a_pickled_vocab_opens_whole():
    vocab = opened("vocab")
    assert type(vocab) is te.Vocab
    assert (dict(vocab), vocab.token(2)) == ({"a": 0, "中": 2}, "中")
