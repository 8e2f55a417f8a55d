"""`embed` against the `encode` of sentence-transformers and model2vec, on all-MiniLM-L6-v2 and on a static table.

    python scripts/benchmarks/embed.py [CORPUS] [--repeats N] [--cpu-time] [--no-static]
    python scripts/benchmarks/embed.py [CORPUS] --device cuda [--dtype float16] [--texts N]

CORPUS is JSON Lines with a "text" column, gzipped or not. Without it the texts are random words. With --device, it
times MiniLM alone there, and also `embed`'s own forward passes with their inputs already on the device.
"""

import argparse
import random
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import datasets
import numpy as np
import tokenizers
import torch
from model2vec import StaticModel
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding

import hf_tokembed as te

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PIECES = "google-bert/bert-base-uncased"
WIDTH = 256
OURS = "hf_tokembed"

Encode = Callable[[list[str]], Any]
Workload = tuple[str, list[str], Any, str, Encode]  # a title, the texts, the model, and its library's name and call


def read(corpus: str | None) -> list[str]:
    if corpus is not None:
        return datasets.Dataset.from_json(corpus)["text"][:]
    vocab = tokenizers.Tokenizer.from_pretrained(PIECES).get_vocab()
    rng, words = random.Random(0), sorted(word for word in vocab if word.isascii() and word.isalpha())
    return [" ".join(rng.choices(words, k=int(rng.lognormvariate(3.5, 0.8)))) for _ in range(50_000)]


def seconds_for(encode: Encode, texts: list[str], clock: Callable[[], float]) -> float:
    start = clock()
    encode(texts)
    return clock() - start


def at_its_best(
    model: SentenceTransformer, sizes: tuple[int, ...], trial: list[str], clock: Callable[[], float]
) -> tuple[str, Encode]:
    encoders = {size: partial(model.encode, batch_size=size, show_progress_bar=False) for size in sizes}
    best = min(sizes, key=lambda size: seconds_for(encoders[size], trial, clock))
    return f"sentence-transformers, batch {best}", encoders[best]


def static_workloads(texts: list[str], clock: Callable[[], float]) -> Iterator[Workload]:
    table = np.random.default_rng(0).standard_normal((30522, WIDTH), np.float32)
    first = StaticEmbedding(tokenizers.Tokenizer.from_pretrained(PIECES), table)
    static = SentenceTransformer(modules=[first], device="cpu")
    yield "StaticEmbedding", texts, static, *at_its_best(static, (256, 1024, 4096), texts[:4096], clock)
    model2vec = StaticModel(table, tokenizers.Tokenizer.from_pretrained(PIECES), normalize=True)
    yield "StaticModel", texts, model2vec, "model2vec", model2vec.encode  # which takes no batch size


def minilm_workloads(texts: list[str], clock: Callable[[], float]) -> Iterator[Workload]:
    minilm, paragraphs = SentenceTransformer(MODEL, device="cpu"), texts[:256]
    for kind, given in (("paragraphs", paragraphs), ("short", [" ".join(text.split()[:10]) for text in texts[:1024]])):
        minilm.encode(given[:8])
        yield f"MiniLM, {kind}", given, minilm, *at_its_best(minilm, (8, 32, 128), given[: len(given) // 2], clock)


def run(
    corpus: str | None = None, repeats: int = 3, clock: Callable[[], float] = time.perf_counter, static: bool = True
) -> list[dict]:
    datasets.disable_progress_bars()
    warnings.filterwarnings("ignore", ".* cut to the limit")
    results, everything = [], read(corpus)
    workloads = chain(static_workloads(everything, clock) if static else (), minilm_workloads(everything, clock))
    for title, texts, model, rival, encode in workloads:
        contestants = {OURS: partial(te.embed, model, None), rival: encode}
        sample = texts[:: max(4, len(texts) // 2000)]
        ours = contestants[OURS](sample).with_format("numpy")[:]["embedding"]
        np.testing.assert_allclose(ours, encode(sample), atol=1e-5, rtol=0)
        runs = [[seconds_for(call, texts, clock) for call in contestants.values()] for _ in range(repeats)]
        for name, seconds in zip(contestants, zip(*runs, strict=True), strict=True):
            results.append(
                {"workload": f"embed, {title}, {len(texts):,} texts", "contestant": name, "seconds": seconds}
            )
    return results


def on_device(texts: list[str], device: str, dtype: str, repeats: int) -> None:
    """The aim is 80% of the rate of the forward passes alone, and twice that of `encode`."""
    datasets.disable_progress_bars()
    warnings.filterwarnings("ignore", ".* cut to the limit")
    model = SentenceTransformer(MODEL, device=device, model_kwargs={"dtype": dtype})
    body, passes = model.transformers_model, []

    def clock() -> float:
        torch.get_device_module(model.device).synchronize()
        return time.perf_counter()

    @torch.no_grad()
    def forward_alone(_: list[str]) -> None:
        for inputs in passes:
            body(**inputs)

    def keep(_: Any, inputs: Any) -> None:
        passes.append({"input_ids": inputs[0], "attention_mask": inputs[0] != model.tokenizer.pad_token_id})

    with body.get_input_embeddings().register_forward_pre_hook(keep):
        ours = te.embed(model, None, texts).with_format("numpy")[:256]["embedding"]
    np.testing.assert_allclose(ours, model.encode(texts[:256]), atol=1e-2, rtol=0)
    rival, encode = at_its_best(model, (32, 128, 512, 1024, 2048), texts[:16384], clock)
    contestants = {
        OURS: partial(te.embed, model, None),
        f"its {len(passes):,} passes alone": forward_alone,
        rival: encode,
    }
    runs = [[seconds_for(call, texts, clock) for call in contestants.values()] for _ in range(repeats)]
    medians = [statistics.median(seconds) for seconds in zip(*runs, strict=True)]
    print(
        f"| MiniLM in {dtype} on {device}, {len(texts):,} texts | Texts/s | `embed`'s rate against it |\n|---|--:|--:|"
    )
    for name, seconds in zip(contestants, medians, strict=True):
        print(f"| {name} | {len(texts) / seconds:,.0f} | {seconds / medians[0]:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", nargs="?")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; use one thread with it")
    parser.add_argument("--no-static", action="store_true", help="time only MiniLM")
    parser.add_argument("--device")
    parser.add_argument("--dtype", default="float16", help="with --device")
    parser.add_argument("--texts", type=int, help="with --device, how many to read")
    arguments = parser.parse_args()
    if arguments.device:
        on_device(read(arguments.corpus)[: arguments.texts], arguments.device, arguments.dtype, arguments.repeats)
        return
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    rows = run(arguments.corpus, arguments.repeats, clock, static=not arguments.no_static)
    print("| Workload | Seconds | Against | Its seconds | Times as fast |\n|---|--:|---|--:|--:|")
    for mine, theirs in zip(rows[::2], rows[1::2], strict=True):
        ours, other = (statistics.median(row["seconds"]) for row in (mine, theirs))
        print(f"| {mine['workload']} | {ours:.2f} | {theirs['contestant']} | {other:.2f} | {other / ours:.1f} |")


if __name__ == "__main__":
    main()
