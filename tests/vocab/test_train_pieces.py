import json
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tokenizers
from datasets import Dataset
from transformers import BertTokenizer

import hf_tokembed as te
from hf_tokembed.tokenization.vocabularies import training
from hf_tokembed.tokenization.vocabularies.training import train_pieces

SPECIALS = ["[PAD]", "[UNK]"]


def bert_backend():
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece())
    backend.normalizer = tokenizers.normalizers.BertNormalizer()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    return backend


def train(texts, **options):
    return train_pieces(
        bert_backend(), texts, **{"vocab_size": 200, "special_tokens": SPECIALS, "prefix": "##"} | options
    )


def stock_train(texts, vocab_size):
    backend = bert_backend()
    trainer = tokenizers.trainers.WordPieceTrainer(vocab_size=vocab_size, special_tokens=SPECIALS, show_progress=False)
    backend.train_from_iterator(texts, trainer)
    return backend.get_vocab()


@pytest.fixture(scope="module")
def tied_texts():
    """Random words, most of them used once, so that nearly every merge is a tie."""
    rng = random.Random(0)
    return ["".join(rng.choices("abcdefghijklmnopÉ中,\x0b\n    ", k=60)) for _ in range(60)]


def test_ids_are_specials_then_characters_then_merges():
    assert list(train("Cab cab, ab", vocab_size=10)) == [*SPECIALS, ",", "a", "b", "c", "##a", "##b", "ca", "cab"]


def test_learns_what_the_trainer_learns_when_no_merges_tie():
    texts = ["Ab, " * 9 + "cD\n" * 7, "éf " * 5 + "中文 gh " * 3, "i\x0bj"]
    for size in range(20, 26):
        assert set(train(texts, vocab_size=size)) == set(stock_train(texts, size))


@pytest.mark.parametrize("options", [{}, {"limit_alphabet": 9}, {"prefix": ""}, {"min_frequency": 2}])
def test_ties_fall_the_same_way_whatever_the_order_of_the_texts(tied_texts, options):
    first = train(tied_texts, **options)
    assert len(first) > 50
    assert all(train(random.Random(seed).sample(tied_texts, 60), **options) == first for seed in range(5))


def test_five_processes_give_one_vocabulary(tied_texts):
    assert len({json.dumps(stock_train(tied_texts, 200), sort_keys=True) for _ in range(5)}) > 1
    # Bare packages in place of ours spare each process the import of torch.
    packages = {name: list(sys.modules[name].__path__) for name in ("hf_tokembed", "hf_tokembed.tokenization")}
    code = f"""
import json, sys, types, tokenizers
for name, path in {packages!r}.items():
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = path
from hf_tokembed.tokenization.vocabularies.training import train_pieces
backend = tokenizers.Tokenizer.from_str({bert_backend().to_str()!r})
vocab = train_pieces(backend, json.load(sys.stdin), vocab_size=200, special_tokens={SPECIALS!r}, prefix="##")
print(json.dumps(list(vocab)))
"""
    runs = [
        subprocess.check_output([sys.executable, "-c", code], input=json.dumps(tied_texts), text=True) for _ in range(5)
    ]
    assert [json.loads(run) for run in runs] == [list(train(tied_texts))] * 5


@pytest.mark.parametrize(
    "wrap",
    [
        " ".join,
        iter,
        np.array,
        pd.Series,
        pa.array,
        lambda texts: pa.chunked_array([texts[:7], texts[7:]]),
        lambda texts: (texts[start : start + 7] for start in range(0, 60, 7)),
        lambda texts: Dataset.from_dict({"text": texts})["text"],
    ],
)
def test_every_container_of_the_texts_gives_the_same_pieces(tied_texts, wrap):
    assert train(wrap(tied_texts)) == train(tied_texts)


def test_counting_in_several_rounds_changes_nothing(tied_texts, monkeypatch):
    expected = train(tied_texts)
    monkeypatch.setattr(training, "_PENDING_CHARS", 100)
    assert train(tied_texts) == expected


def test_alphabet_keeps_the_required_then_the_commonest_characters():
    assert list(train("c c b a", limit_alphabet=3, initial_alphabet=["z"])) == [*SPECIALS, "a", "c", "z"]


def test_half_a_surrogate_pair_is_cleaned_away():
    assert train("a\ud83d b") == train("a b")


def test_a_size_below_the_alphabet_warns():
    with pytest.warns(UserWarning, match="take 7 ids"):
        assert len(train("abc", vocab_size=4)) == 7


@pytest.mark.parametrize(
    ("texts", "options", "error", "message"),
    [
        (["a", None], {}, TypeError, "Row 1 .* None"),
        ([["a", "b"], ["c", b"d"]], {}, TypeError, "Row 3 .* b'd'"),
        ([{"text": "a"}], {}, TypeError, "Row 0 .* text column"),
        (pd.DataFrame({"text": ["a"]}), {}, TypeError, "DataFrame"),
        (None, {}, TypeError, "NoneType"),
        ([" "], {}, ValueError, "no words"),
        ("a", {"vocab_size": 0}, ValueError, "vocab_size=0"),
        ("a", {"vocab_size": 10**12}, ValueError, "vocab_size=1000"),
        ("a", {"min_frequency": 0.5}, TypeError, "min_frequency=0.5"),
    ],
)
def test_bad_input_is_named(texts, options, error, message):
    with pytest.raises(error, match=message):
        train(texts, **options)


def test_a_trained_tokenizer_follows_its_settings_and_loads_in_stock(tied_texts, tmp_path):
    tokenizer = te.WordPieceTokenizer.train(iter(tied_texts), vocab_size=200, do_lower_case=False)
    assert (len(tokenizer), tokenizer.pad_token_id, tokenizer.tokenize("É")) == (200, 0, ["É"])
    assert tokenizer.train_new_from_iterator(tied_texts[::-1], 200).get_vocab() == tokenizer.get_vocab()
    tokenizer.save_pretrained(tmp_path)
    assert BertTokenizer.from_pretrained(tmp_path)(tied_texts) == tokenizer(tied_texts)


def test_retraining_keeps_special_tokens_and_tags(tiny):
    tiny.add_tags(["A"])
    new = tiny.train_new_from_iterator([["tea tea"], ["eat"]], 30, special_tokens_map={"[CLS]": "<s>"})
    assert new("<A>Tea</A> [MASK] cafe").tokens() == ["<s>", "<A>", "tea", "</A>", "[MASK]", "[UNK]", "[SEP]"]


@pytest.mark.parametrize("batch_chars", [1, 30, 1000])
def test_retraining_learns_nothing_from_declared_markup(tiny, batch_chars, monkeypatch):
    monkeypatch.setattr(training, "_PENDING_CHARS", batch_chars)
    tiny.add_tags(["PER"])
    tagged = ['<PER id="x">Ada</PER> met <b>Bo</b>', ["stray</PER> <PER>open", "<PER>tea</PER>s"]]
    plain = ["Ada met <b>Bo</b>", "stray open", "teas"]
    new = tiny.train_new_from_iterator(iter(tagged), 100)
    assert new.get_vocab() == tiny.train_new_from_iterator(plain, 100).get_vocab()
    assert ("x" in new.vocab, "<" in new.vocab, list(new.tag_ids)) == (False, True, ["PER"])
