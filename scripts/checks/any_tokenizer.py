"""Checks `TaggedTokenizer` against six stock tokenizers, and against the native class, on a tagged corpus.

python scripts/checks/any_tokenizer.py tagged_gum_nested.jsonl
"""

import os
import sys
from pathlib import Path

from datasets import Dataset
from transformers import AutoTokenizer

import hf_tokembed as te
from hf_tokembed.tokenization.engine.compiled import Compiled

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
import differential
from tag_oracle import LIBRARY_MODELS, WINDOW_SETTINGS, as_spans, is_nested

CASES = 2000


def check_model(name: str, texts: list[str], tags: list[str]) -> None:
    stock = AutoTokenizer.from_pretrained(name)
    tokenizer = te.load_tokenizer(stock, tags=tags)
    outcomes = differential.run_on(tokenizer, stock, CASES, seed=1)
    closers = dict(tokenizer.tag_ids.values())
    tag_ids = {*closers, *closers.values()}
    expected = stock([as_spans(text)[0] for text in texts])["input_ids"]
    assert [[id for id in row if id not in tag_ids] for row in tokenizer(texts)["input_ids"]] == expected
    assert tokenizer(texts, tag_tokens=False)["input_ids"] == expected
    windows = 0
    for tokenizer.truncation_side, max_length, stride in WINDOW_SETTINGS:
        rows = tokenizer(texts, truncation=True, max_length=max_length, stride=stride, return_overflowing_tokens=True)
        assert all(len(row) <= max_length and is_nested(row, closers) for row in rows["input_ids"])
        windows += len(rows["input_ids"])
    print(f"{name}: untagged {dict(outcomes)}; {len(texts):,} rows keep their ids; {windows:,} windows fit and nest")


def check_one_engine(texts: list[str], tags: list[str]) -> None:
    stock = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    wrapped, native = te.TaggedTokenizer(stock, tags=tags), te.load_tokenizer(stock, tags=tags)
    whole = zip(texts, wrapped(texts)["input_ids"], native(texts)["input_ids"], strict=True)
    on_word_edges = [text for text, ours, theirs in whole if ours == theirs]
    for tag_tokens, chosen in ((True, on_word_edges), (False, texts)):
        for side, max_length, stride in WINDOW_SETTINGS:
            wrapped.truncation_side = native.truncation_side = side
            options = {"truncation": True, "max_length": max_length, "stride": stride, "tag_tokens": tag_tokens}
            options |= {f"return_{name}": True for name in ("overflowing_tokens", "offsets_mapping", "segment_ids")}
            assert dict(wrapped(chosen, **options)) == dict(native(chosen, **options))
        print(f"BERT, {wrapped.is_native=}, {tag_tokens=}: equal rows for {len(chosen):,} of {len(texts):,} texts")
    for text in set(texts) - set(on_word_edges):
        plain, spans = as_spans(text)
        edges = [at for start, end, _ in spans for at in (start, end) if 0 < at < len(plain)]
        assert any(plain[at - 1 : at + 1].isalnum() for at in edges), f"no tag falls inside a word of {text!r}"


def main(path: str) -> None:
    os.environ["RUST_BACKTRACE"] = "0"
    texts = Dataset.from_json(path)["text"][:]
    tags = te.find_tags(texts)
    for name in LIBRARY_MODELS:
        check_model(name, texts, tags)
    for Compiled.runs_pipelines in (True, False):
        check_one_engine(texts, tags)


if __name__ == "__main__":
    main(sys.argv[1])
