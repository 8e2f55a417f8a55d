"""Compares BPE and Unigram in our core with stock, on every code point and on every row of the given JSON Lines files.

python scripts/checks/subword_parity.py english.jsonl.gz multilingual.jsonl.gz chinese.jsonl.gz [--models NAME ...]

It compares ids, offsets, word ids and decoded text, and stops if a tokenizer does not run in the core. A model is a hub
name, a folder, or a class of transformers' to train on the first rows.
"""

import argparse
import gc
import sys
import time
from pathlib import Path
from typing import Any

from datasets import Dataset

import hf_tokembed as te

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from pipelines import HUB, TRAINED, known_tokenizer

BATCH = 500


def code_points() -> list[str]:
    """Each between letters and beside a space and a digit. None starts a text, where stock's offsets can be wrong."""
    cases = [f"a{chr(code)}b {chr(code)}1" for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    return [" ".join(cases[start : start + 32]) for start in range(0, len(cases), 32)]


def differing(ours: Any, stock: Any, texts: list[str]) -> int:
    count = 0
    for start in range(0, len(texts), BATCH):
        batch = texts[start : start + BATCH]
        expected = stock.encode_batch(batch)
        # Ids alone and ids with offsets take different ways through the core.
        ids = ours(batch, return_attention_mask=False, verbose=False)["input_ids"]
        found = ours(batch, return_attention_mask=False, return_offsets_mapping=True, verbose=False)
        decoded = ours.batch_decode(ids, clean_up_tokenization_spaces=False)
        texts_of_stock = stock.decode_batch(ids, skip_special_tokens=False)
        for row, wanted in enumerate(expected):
            count += not (
                ids[row] == found["input_ids"][row] == wanted.ids
                and found["offset_mapping"][row] == wanted.offsets
                and found.word_ids(row) == wanted.word_ids
                and decoded[row] == texts_of_stock[row]
            )
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="+")
    parser.add_argument("--models", nargs="+", default=HUB + TRAINED)
    arguments = parser.parse_args()
    corpora = {Path(path).name: Dataset.from_json(path)["text"][:] for path in arguments.corpus}
    sample = [text for texts in corpora.values() for text in texts[:100]]
    corpora["code points"] = code_points()
    gc.disable()  # which millions of offsets would keep setting off
    total = 0
    for name in arguments.models:
        stock = known_tokenizer(name, sample, 6000)
        ours = te.load_tokenizer(stock)
        if not ours.is_native:
            sys.exit(f"{name} does not run in the core. `hf-tokembed verify` says why.")
        stock.backend_tokenizer.no_truncation()
        stock.backend_tokenizer.no_padding()
        for title, texts in corpora.items():
            start = time.process_time()
            total += (count := differing(ours, stock.backend_tokenizer, texts))
            seconds = time.process_time() - start
            print(f"{name}, {title}: {count:,} of {len(texts):,} differ ({seconds:.0f} CPU seconds)", flush=True)
        gc.collect()
    return int(total > 0)


if __name__ == "__main__":
    sys.exit(main())
