"""Measures memory on Linux, each figure in a forked process of its own.

python scripts/checks/memory.py english.jsonl.gz
"""

import ctypes
import gc
import multiprocessing
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import datasets
import pyarrow as pa
from transformers import AutoTokenizer

import hf_tokembed as te

MODELS = ["google-bert/bert-base-uncased", "google-bert/bert-base-multilingual-cased"]


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def settled() -> float:
    """Memory in use, without files that are mapped and without what the allocators hold spare."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    return megabytes("RssAnon")


def peak_of(work: Callable[[], object]) -> tuple[float, object]:
    before, samples, done = settled(), [], threading.Event()

    def watch() -> None:
        while not done.wait(0.001):
            samples.append(megabytes("RssAnon"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    result = work()
    done.set()
    watcher.join()
    return max([*samples, megabytes("RssAnon")]) - before, result


def loaded(loader: type, name: str, texts: list[str]) -> str:
    before = settled()
    tokenizer = loader.from_pretrained(name)
    for start in range(0, 5000, 1000):
        tokenizer(texts[start : start + 1000], truncation=True)
    return f"{loader.__name__}, {name}, after five batches: {settled() - before:.1f} MB"


def bulk(texts: list[str]) -> str:
    tokenizer = te.WordPieceTokenizer.from_pretrained(MODELS[0])
    tokenizer(texts[:1000], truncation=True)
    peak, table = peak_of(lambda: tokenizer.encode_arrow(texts, verbose=False))
    size = sum(len(text.encode()) for text in texts)
    return f"One call on {size / 1e6:.0f} MB, giving {table.nbytes / 1e6:.0f} MB: peak {peak:.0f} MB"


def on_disk(dataset: datasets.Dataset, copies: int) -> str:
    tokenizer = te.WordPieceTokenizer.from_pretrained(MODELS[0])
    with tempfile.TemporaryDirectory() as folder:
        datasets.concatenate_datasets([dataset] * copies).save_to_disk(folder)
        stored = datasets.load_from_disk(folder)
        peak, _ = peak_of(lambda: te.tokenize_dataset(stored, tokenizer, truncation=True))
    return f"tokenize_dataset on {len(stored):,} rows on disk: peak {peak:.0f} MB"


def long_pair() -> str:
    tokenizer = te.WordPieceTokenizer.from_pretrained(MODELS[0])
    texts = ["word " * 2000, "other " * 2000]
    calls = {"apart": partial(tokenizer, texts, verbose=False)}
    calls |= {f"as a pair at {n}": partial(tokenizer, *texts, truncation=True, max_length=n) for n in (32, 33)}
    lines = []
    for title, call in calls.items():
        call()
        peak, _ = peak_of(lambda call=call: [call() for _ in range(1000)])
        before = time.thread_time()
        for _ in range(1000):
            call()
        lines.append(
            f"2,000 + 2,000 words {title}: {(time.thread_time() - before) * 1e3:.0f} µs, {peak:.0f} kB a result"
        )
    return "\n".join(lines)


def main(path: str) -> None:
    datasets.disable_progress_bars()
    dataset = datasets.Dataset.from_json(path)
    texts = dataset["text"][:]
    jobs = [
        partial(loaded, loader, name, texts) for name in MODELS for loader in (te.WordPieceTokenizer, AutoTokenizer)
    ]
    jobs += [partial(bulk, texts), partial(on_disk, dataset, 1), partial(on_disk, dataset, 8), long_pair]
    for job in jobs:
        process = multiprocessing.get_context("fork").Process(target=lambda job=job: print(job(), flush=True))
        process.start()
        process.join()


if __name__ == "__main__":
    main(sys.argv[1])
