"""`embed`'s passes, padding and memory on a corpus, with all-MiniLM-L6-v2's tokenizer and limit on a tiny model.

    python scripts/checks/batches.py english.jsonl.gz

With `batch_size` it must take no more passes than `encode` does, plus one for each chunk, with at most 15% padding.
Memory must not grow with the corpus. It is read from /proc, without the file that holds the results.
"""

import argparse
import itertools
import math
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

import datasets
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoTokenizer, BertConfig, BertModel

from hf_tokembed.data.embed import EmbedJob

LIKE = "sentence-transformers/all-MiniLM-L6-v2"


class Counted(EmbedJob):
    def __init__(self, model: SentenceTransformer, batch_size: int | None) -> None:
        super().__init__(model, None, batch_size=batch_size)
        self.chunks = self.passes = self.places = self.tokens = 0
        self.megabytes: list[float] = []

    def count(self, _: Any, inputs: Any) -> None:
        self.passes += 1
        self.places += inputs[0].numel()
        self.tokens += int(inputs[0].count_nonzero())  # The padding token has id 0.

    def results(self, *args: Any) -> Any:
        with self.reader.model.get_input_embeddings().register_forward_pre_hook(self.count):
            found = super().results(*args)
        self.chunks += 1
        self.megabytes.append(int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024)
        return found


def tiny_model(folder: str) -> SentenceTransformer:
    """It has no layers, since only what it is given counts."""
    BertModel(BertConfig(hidden_size=24, num_hidden_layers=0)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(LIKE).save_pretrained(folder)
    parts = [modules.Transformer(folder, max_seq_length=256), modules.Pooling(24)]
    return SentenceTransformer(modules=parts, device="cpu")


def main(model: SentenceTransformer, texts: list[str]) -> None:
    print("| Texts | `batch_size` | Passes | `encode`'s | Chunks | Padding |\n|--:|--:|--:|--:|--:|--:|")
    for given, size in itertools.product((texts[:10_000], texts), (None, 32, 256, 1024)):
        (job := Counted(model, size)).run(given, "text")
        theirs, padding = size and math.ceil(len(given) / size), 1 - job.tokens / job.places
        print(f"| {len(given):,} | {size} | {job.passes:,} | {theirs or ''} | {job.chunks} | {padding:.1%} |")
        assert padding <= 0.15
        assert theirs is None or job.passes <= theirs + job.chunks

    (job := Counted(model, None)).run((text for _ in range(4) for text in texts), "text")
    first, last = (max(job.megabytes[:end]) for end in (job.chunks // 4, None))
    print(f"\nMemory between chunks peaks at {first:.0f} MB in one copy of the corpus, and {last:.0f} MB in four.")
    assert last - first < 16


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", help='JSON Lines with a "text" column')
    datasets.disable_progress_bars()
    warnings.filterwarnings("ignore", ".* cut to the limit")
    with tempfile.TemporaryDirectory() as temporary:
        main(tiny_model(temporary), datasets.Dataset.from_json(parser.parse_args().corpus)["text"][:])
