"""One contestant's process. It reads a request per line, and answers with a time or with checksums of its ids.

Every timed run gets a newly loaded tokenizer and new strings, so neither a word cache nor Python's cached UTF-8 form
has seen the text. Only stock, which is slow to load, keeps its tokenizer between runs of bulk ids.
"""

import ctypes
import gc
import gzip
import json
import marshal
import os
import re
import sys
import sysconfig
import time
import zlib
from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import chats
import numpy as np
import spans
from contestants import CONTESTANTS, OURS, STOCK
from spans import Timed

DEFAULT_MODEL = "google-bert/bert-base-uncased"
BATCH = 1000
MAP_ROWS = 30_000
PACKED = 512
STOCK_MEGABYTES = 1  # stock is no quicker on more text, so a sample gives its rate
CODE = "code"  # in place of a file: the modules of Python's own library
WARM_UP = ["zq qz é 中 " * 50] * 40


def _records(path: str) -> list[dict[str, Any]]:
    if path == CODE:
        files = (
            file for file in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py")) if "-packages" not in str(file)
        )
        return [{"text": file.read_text("utf-8", "replace")} for file in files]
    text = (gzip.decompress if path.endswith(".gz") else bytes)(Path(path).read_bytes()).decode("utf-8-sig")
    if ".jsonl" not in Path(path).suffixes:
        return [{"text": line} for line in text.split("\n")]
    return json.loads("[" + ",".join(filter(str.strip, text.split("\n"))) + "]")


@cache
def _packed(path: str, column: str) -> bytes:
    return marshal.dumps([record[column] for record in _records(path)])


def read(path: str, column: str = "text") -> list[str]:
    """New strings on every call."""
    return marshal.loads(_packed(path, column))


def sample_step(path: str) -> int:
    return max(1, int(len(_packed(path, "text")) / 1e6 / STOCK_MEGABYTES))


def megabytes(texts: list[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def batched(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def each(function: Callable[..., Any], items: list[Any], **options: Any) -> Callable[[], None]:
    def run() -> None:
        for item in items:
            function(item, **options)

    return run


def resident_bytes() -> int:
    """After the heap has given back what is free."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def grouped(batch: dict[str, list[list[int]]]) -> dict[str, list[list[int]]]:
    """The usual step after tokenizing for pre-training. It drops what is left of each batch."""
    joined = {name: list(chain.from_iterable(rows)) for name, rows in batch.items()}
    return {name: batched(items[: len(items) - len(items) % PACKED], PACKED) for name, items in joined.items()}


class Worker:
    def __init__(self, name: str) -> None:
        self.name = name
        self.contestant: Any = CONTESTANTS[name]()
        self.kept = lru_cache(1)(self.contestant.load)

    def screen(self, path: str, folder: str, most_seconds: float) -> dict[str, Any] | str:
        """The time for all rows and their checksums, or the reason why a peer has none."""
        try:
            tokenizer = self.contestant.load(folder)
            self.contestant.bulk(tokenizer, WARM_UP)
        except Exception:
            if self.name == OURS:
                raise
            return "cannot load it"
        seconds, sums = 0.0, []
        for batch in batched(read(path), BATCH):
            start = time.perf_counter()
            result = self.contestant.bulk(tokenizer, batch)
            if (seconds := seconds + time.perf_counter() - start) > most_seconds:
                return "is far behind"
            sums += self.checksums(result)
        return {"seconds": seconds, "sums": sums}

    def check(self, path: str, folder: str, disputed: list[int]) -> list[tuple[int, int]]:
        """Stock's checksums for a sample of the rows and for those `disputed`, each after its row's number."""
        texts = read(path)
        rows = [*range(0, len(texts), sample_step(path)), *disputed]
        result = self.contestant.bulk(self.kept(folder), [texts[row] for row in rows])
        return list(zip(rows, self.checksums(result), strict=True))

    def checksums(self, result: Any) -> list[int]:
        return [zlib.crc32(np.asarray(row, np.uint32)) for row in self.contestant.rows(result)]

    def memory(self, path: str, folder: str) -> float:
        """The bytes that a tokenizer holds after five batches. It takes a new process, and Linux."""
        batches = batched(read(path), BATCH)[:5]
        self.contestant.bulk(self.contestant.load(DEFAULT_MODEL), batches[0])  # so that no import counts
        before = resident_bytes()
        tokenizer = self.contestant.load(folder)
        each(partial(self.contestant.bulk, tokenizer), batches)()
        return resident_bytes() - before

    def time(self, job: str, path: str, folder: str, variant: str = "") -> dict[str, float]:
        run, amount = self.prepare(job, path, folder, variant)
        gc.collect()
        start = time.perf_counter()
        run()
        return {"seconds": time.perf_counter() - start, "amount": amount}

    def prepare(self, job: str, path: str, folder: str, variant: str) -> Timed:
        contestant = self.contestant
        if job == "load":
            return lambda: contestant.bulk(contestant.load(folder), ["A first result."]), 1
        if job == "characters":
            text = "\n".join(read(path))
            encode = contestant.characters(alphabet := sorted(set(text)))
            assert [alphabet[id] for id in encode(text[:10_000])] == list(text[:10_000])
            parts = [text[start : start + 100_000] for start in range(0, len(text), 100_000)]
            return each(encode, parts), megabytes([text])
        tokenizer = self.kept(folder) if (self.name, job) == (STOCK, "bulk") else contestant.load(folder)
        contestant.bulk(tokenizer, WARM_UP)
        if job == "chats":
            return chats.chat_dataset(self.name == OURS, tokenizer, path)
        if job in spans.JOBS:
            return spans.JOBS[job](self.name == OURS, tokenizer, path)
        if job in ("bulk", "second pass", "huge", "tags", "offsets"):
            return self.prepare_ids(job, path, tokenizer, variant)
        return self.prepare_call(job, path, contestant.as_transformers(tokenizer))

    def prepare_ids(self, job: str, path: str, tokenizer: Any, variant: str) -> Timed:
        def encode(batch: list[str]) -> Any:
            return self.contestant.bulk(tokenizer, batch)

        texts = read(path)[:: sample_step(path) if self.name == STOCK else 1]
        if job == "second pass":
            each(encode, batched(read(path), BATCH))()
        if job == "offsets":
            bulk = partial(self.contestant.bulk, tokenizer, return_offsets_mapping=True)
            return each(bulk, batched(texts, BATCH)), megabytes(texts)
        if job == "huge":
            texts = ["\n".join(texts)]
        if job == "tags":  # the rate counts rows, so the markup earns nothing
            from hf_tokembed import find_tags

            tokenizer.add_tags(find_tags(texts))
            encode(WARM_UP)
            texts = [re.sub("<[^<>]*>", "", text) for text in texts] if variant == "untagged" else texts
            return each(tokenizer, batched(texts, BATCH), verbose=False), len(texts)
        return each(encode, batched(texts, BATCH)), megabytes(texts)

    def prepare_call(self, job: str, path: str, tokenizer: Any) -> Timed:
        if job == "squad":
            pairs = list(
                zip(batched(read(path, "question"), BATCH), batched(read(path, "context"), BATCH), strict=True)
            )
            options = {"truncation": "only_second", "max_length": 384, "stride": 128, "padding": "max_length"}
            options |= {"return_overflowing_tokens": True, "return_offsets_mapping": True, "return_tensors": "np"}
            return each(lambda pair: tokenizer(*pair, **options), pairs), sum(len(pair[0]) for pair in pairs)
        texts = read(path)
        short = [text for text in texts if 20 <= len(text) <= 120]
        if job == "one text":
            return each(tokenizer, short[:10_000]), len(short[:10_000])
        if job == "32 texts":
            tokenizer(WARM_UP, padding=True, return_tensors="pt")
            batches = batched(short[: 32 * 400], 32)
            return each(tokenizer, batches, padding=True, return_tensors="pt"), len(batches)
        if job == "decode":
            ids = list(tokenizer(texts[:5_000], truncation=True)["input_ids"])
            tokenizer.batch_decode(ids[:1])
            return each(tokenizer.batch_decode, batched(ids, BATCH), skip_special_tokens=True), sum(map(len, ids)) / 1e6

        import datasets

        datasets.disable_progress_bars()
        dataset = datasets.Dataset.from_dict({"text": texts[:MAP_ROWS]})
        size = megabytes(texts[:MAP_ROWS])
        if job == "map":
            return lambda: dataset.map(lambda batch: tokenizer(batch["text"], truncation=True), batched=True), size
        if job == "pack" and self.name == STOCK:
            tokens = partial(dataset.map, lambda batch: tokenizer(batch["text"]), batched=True, remove_columns="text")
            return lambda: tokens().map(grouped, batched=True), size
        from hf_tokembed import tokenize_dataset

        if job == "pack":
            return lambda: tokenize_dataset(dataset, tokenizer, pack=PACKED), size
        return lambda: tokenize_dataset(dataset, tokenizer, truncation=True), size


def main() -> None:
    worker = Worker(sys.argv[1])
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that a library that prints cannot garble an answer
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
