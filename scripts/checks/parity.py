"""Compares our ids with stock's on every code point, and on every row of the given JSON Lines files.

python scripts/checks/parity.py english.jsonl.gz multilingual.jsonl.gz chinese.jsonl.gz
"""

import sys
from pathlib import Path

from datasets import Dataset
from transformers import AutoTokenizer

import hf_tokembed as te

MODELS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "google-bert/bert-base-chinese",
    "sentence-transformers/all-mpnet-base-v2",
]
BATCH = 5000


def differing(ours, stock, texts: list[str]) -> int:
    count = 0
    for start in range(0, len(texts), BATCH):
        batch = texts[start : start + BATCH]
        expected = [encoding.ids for encoding in stock.backend_tokenizer.encode_batch_fast(batch)]
        count += sum(a != b for a, b in zip(ours(batch, verbose=False)["input_ids"], expected, strict=True))
    return count


def main(paths: list[str]) -> int:
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    corpora = {Path(path).name: Dataset.from_json(path)["text"][:] for path in paths}
    total = 0
    for name in MODELS:
        ours, stock = te.WordPieceTokenizer.from_pretrained(name), AutoTokenizer.from_pretrained(name)
        stock.backend_tokenizer.no_truncation()
        stock.backend_tokenizer.no_padding()
        cases = dict(corpora)
        if name in MODELS[:2]:  # one uncased and one cased
            cases |= {"code points alone": characters, "code points in a word": [f"a{c}b" for c in characters]}
        for title, texts in cases.items():
            total += (count := differing(ours, stock, texts))
            print(f"{name}, {title}: {count:,} of {len(texts):,} differ", flush=True)
    return int(total > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
