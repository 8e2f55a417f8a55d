"""Compares BPE and Unigram in our core with stock, on every code point and on every row of the given JSON Lines files.

python scripts/checks/subword_parity.py english.jsonl.gz multilingual.jsonl.gz chinese.jsonl.gz [--models NAME ...]

It compares ids, offsets, word ids and decoded text. A model is a hub name, a folder, or a class of transformers' to
train on the first rows.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import transformers
from datasets import Dataset
from transformers import AutoTokenizer

import hf_tokembed as te

MODELS = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM3-3B",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
    "albert/albert-base-v2",
    "LlamaTokenizer",
    "GemmaTokenizer",
    "Qwen2Tokenizer",
]
BATCH = 2000


def code_points() -> list[str]:
    """Each between letters and beside a space and a digit. None starts a text, where stock's offsets can be wrong."""
    cases = [f"a{chr(code)}b {chr(code)}1" for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    return [" ".join(cases[start : start + 32]) for start in range(0, len(cases), 32)]


def differing(ours: Any, stock: Any, texts: list[str]) -> int:
    count = 0
    for start in range(0, len(texts), BATCH):
        batch = texts[start : start + BATCH]
        expected = stock.encode_batch(batch)
        ids = ours(batch, verbose=False)["input_ids"]
        found = ours(batch, return_offsets_mapping=True, verbose=False)
        decoded = ours.batch_decode(ids, clean_up_tokenization_spaces=False)
        for row, wanted in enumerate(expected):
            count += not (
                ids[row] == found["input_ids"][row] == wanted.ids
                and found["offset_mapping"][row] == wanted.offsets
                and found.word_ids(row) == wanted.word_ids
                and decoded[row] == stock.decode(ids[row], skip_special_tokens=False)
            )
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="+")
    parser.add_argument("--models", nargs="+", default=MODELS)
    arguments = parser.parse_args()
    corpora = {Path(path).name: Dataset.from_json(path)["text"][:] for path in arguments.corpus}
    total = 0
    for name in arguments.models:
        if hasattr(transformers, name):
            sample = [text for texts in corpora.values() for text in texts[:100]]
            stock = getattr(transformers, name)().train_new_from_iterator(sample, 6000, show_progress=False)
        else:
            stock = AutoTokenizer.from_pretrained(name)
        ours = te.load_tokenizer(stock)
        if not ours.is_native:
            sys.exit(f"{name} does not run in the core. `hf-tokembed verify` says why.")
        stock.backend_tokenizer.no_truncation()
        stock.backend_tokenizer.no_padding()
        for title, texts in (corpora | {"code points": code_points()}).items():
            total += (count := differing(ours, stock.backend_tokenizer, texts))
            print(f"{name}, {title}: {count:,} of {len(texts):,} differ", flush=True)
    return int(total > 0)


if __name__ == "__main__":
    sys.exit(main())
