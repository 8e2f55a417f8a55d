"""The pool of helpers and the word cache that they share never change a result."""

import os
import random
import string
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from children import in_child

from hf_tokembed import _core

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests fork and count Linux's threads")

OPTIONS = {"return_offsets_mapping": True, "return_special_tokens_mask": True, "return_length": True, "verbose": False}


def made_up_texts(seed, rows, words=40):
    rng = random.Random(seed)
    letters = string.ascii_lowercase + "é"
    return [" ".join("".join(rng.choices(letters, k=rng.randint(1, 6))) for _ in range(words)) for _ in range(rows)]


def alone(monkeypatch, call):
    with monkeypatch.context() as patch:
        patch.setenv("TOKENIZERS_PARALLELISM", "false")
        return call()


def test_threads_write_the_columns_that_one_does(bert, monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    texts = made_up_texts(0, 1500)
    for options in ({}, {"padding": True, "padding_side": "left", "truncation": True, "max_length": 90}):
        table = bert.encode_arrow(texts, **OPTIONS | options)
        assert table == alone(monkeypatch, lambda: bert.encode_arrow(texts, **OPTIONS | options))  # noqa: B023


def test_threads_that_fill_and_replace_the_word_cache_give_stocks_rows(bert, stock_bert, monkeypatch):
    # Over four times as many new words as the cache holds, which has it replaced.
    rng, symbols = random.Random(0), string.ascii_lowercase + string.digits
    noise = [" ".join("".join(rng.choices(symbols, k=5)) for _ in range(1000)) for _ in range(100)]
    texts = made_up_texts(1, 40)
    # The thread sanitizer cannot see how stock's threads wait for each other.
    expected = alone(monkeypatch, lambda: stock_bert(texts, return_offsets_mapping=True).data)

    def work(shift):
        bert.encode_arrow([text.translate(str.maketrans(symbols, symbols[shift:] + symbols[:shift])) for text in noise])
        return bert(texts, return_offsets_mapping=True).data

    bert.model_max_length = 10**6
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(12))) == [expected] * 12


@pytest.mark.unsanitized
def test_a_forked_child_starts_helper_threads_of_its_own_which_end_when_idle(bert, monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    texts = made_up_texts(2, 1000)
    expected = bert(texts)["input_ids"]

    def in_fork():
        before = len(os.listdir("/proc/self/task"))
        same = all(bert(texts)["input_ids"] == expected for _ in range(5))
        helpers = len(os.listdir("/proc/self/task")) - before
        deadline = time.monotonic() + 60
        while len(os.listdir("/proc/self/task")) > before:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return same, helpers > 0

    assert in_child(in_fork) == (True, _core.available_threads() > 1)
