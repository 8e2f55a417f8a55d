"""Times every workload for every contestant, in alternating runs, on one CPU and on two."""

import argparse
import importlib
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from chats import MARKED, UNMARKED
from contestants import CONTESTANTS, COPY, OURS, STOCK, SUBWORDS, WORD_PIECE
from methods import print_methods
from report import Result, draw_chart, print_table
from spans import NER
from worker import CODE, DEFAULT_MODEL

ROBERTA = "FacebookAI/roberta-base"
SUBWORD_MODELS = [
    "GPT-2=openai-community/gpt2",
    "Llama 3=HuggingFaceTB/SmolLM3-3B",
    "XLM-R=FacebookAI/xlm-roberta-base",
    "T5=google-t5/t5-small",
]
FAR_BEHIND = 2  # a contestant that takes this many times as long as the best peer is not timed again
HICCUP = 0.1  # seconds, by which a short run may be late by chance
OTHER_BENCHMARKS = ("layer", "softmax", "embed")


class Workload(NamedTuple):
    title: str
    unit: str  # a rate, or the time for one item
    jobs: tuple[str, ...]  # a contestant does the first of these that it can
    path: str
    model: str = DEFAULT_MODEL
    family: str = WORD_PIECE
    # The folder: "stock", "own", or "bare", without the template and the decoder that some peers cannot read.
    form: str = "stock"


def workloads(arguments: argparse.Namespace) -> Iterator[Workload]:
    corpora = [(path, model or DEFAULT_MODEL) for path, _, model in (c.partition("=") for c in arguments.corpus)]
    for job, title in (("bulk", "Bulk ids"), ("second pass", "Second pass")):
        for path, model in corpora:
            yield Workload(f"{title}, {Path(path).name.split('.')[0]}", "MB/s", (job,), path, model)
    first = corpora[0]
    yield Workload("Bulk ids, code", "MB/s", ("bulk",), CODE, first[1])
    yield Workload("Ids with offsets", "MB/s", ("offsets",), *first)
    yield Workload("One huge text", "MB/s", ("huge",), *first)
    yield Workload("`datasets.map`", "MB/s", ("map",), *first)
    yield Workload("`tokenize_dataset`", "MB/s", ("tokenize_dataset", "map"), *first)
    yield Workload("Packing to rows of 512", "MB/s", ("pack",), *first)
    yield Workload("One short text", "µs", ("one text",), *first)
    yield Workload("32 texts to torch", "µs", ("32 texts",), *first)
    if arguments.pairs:
        yield Workload("Pairs, windows, offsets", "rows/s", ("squad",), arguments.pairs, first[1])
    yield Workload("`batch_decode`", "M tokens/s", ("decode",), *first)
    yield Workload("Load to first result", "ms", ("load",), *first)
    for name, _, model in (named.partition("=") for named in arguments.subwords):
        for path in [*(path for path, _ in corpora), CODE]:
            yield Workload(
                f"{name}: bulk ids, {Path(path).name.split('.')[0]}", "MB/s", ("bulk",), path, model, SUBWORDS, "bare"
            )
        yield Workload(f"{name}: ids with offsets", "MB/s", ("offsets",), first[0], model, SUBWORDS)
        for form in ("own", "stock"):
            yield Workload(f"{name}: load, {form} folder", "ms", ("load",), first[0], model, SUBWORDS, form)
            yield Workload(f"{name}: memory, {form} folder", "MB", ("memory",), first[0], model, SUBWORDS, form)
    yield Workload("RoBERTa: `datasets.map`", "MB/s", ("map",), first[0], ROBERTA, SUBWORDS)
    yield Workload("RoBERTa: `tokenize_dataset`", "MB/s", ("tokenize_dataset", "map"), first[0], ROBERTA, SUBWORDS)
    yield Workload("RoBERTa: one short text", "µs", ("one text",), first[0], ROBERTA, SUBWORDS)
    yield Workload("RoBERTa: `batch_decode`", "M tokens/s", ("decode",), first[0], ROBERTA, SUBWORDS)
    if arguments.tagged:
        yield Workload("Tagged text to lists", "rows/s", ("tags",), arguments.tagged, first[1])
        yield Workload("RoBERTa, tagged dataset", "rows/s", ("tagged dataset",), arguments.tagged, ROBERTA)
        yield Workload("Label spans to windows", "MB/s", ("labelled dataset",), arguments.tagged, first[1])
        yield Workload("`predict_spans`", "rows/s", ("predictions",), arguments.tagged, NER)
    for title, model in {"SmolLM3": MARKED, "SmolLM2": UNMARKED}.items() if arguments.chats else ():
        yield Workload(f"{title}: chats with labels", "rows/s", ("chats",), arguments.chats, model, SUBWORDS)
    for path in arguments.characters:
        yield Workload(f"Characters, {Path(path).name.split('.')[0]}", "MB/s", ("characters",), path, first[1])


class Process:
    """A contestant's own process, so that no two share a thread pool, a heap or a string."""

    def __init__(self, name: str, threads: int, tokenizers_1: str | None) -> None:
        environment = os.environ | {"RAYON_NUM_THREADS": str(threads), "TRANSFORMERS_VERBOSITY": "error"}
        environment["TOKENIZERS_PARALLELISM"] = "true"
        if name == "tokenizers 1.0":
            environment["PYTHONPATH"] = str(tokenizers_1)
        command = [sys.executable, str(Path(__file__).with_name("worker.py")), name]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True
        )
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(self.process.pid, sorted(os.sched_getaffinity(0))[:threads])

    def ask(self, *request: Any) -> Any:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"A contestant failed on {request}; its error is above.")
        return json.loads(answer)


def save(model: str, form: str, folder: str) -> None:
    from transformers import AutoTokenizer, TokenizersBackend

    from hf_tokembed import load_tokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    if form == "bare":
        TokenizersBackend(tokenizer_object=tokenizer.backend_tokenizer).save_pretrained(folder)
        file = Path(folder, "tokenizer.json")
        file.write_text(json.dumps(json.loads(file.read_bytes()) | {"post_processor": None, "decoder": None}))
    else:
        (load_tokenizer(tokenizer) if form == "own" else tokenizer).save_pretrained(folder)


def entrants(processes: dict[str, Process], workload: Workload) -> dict[str, Process]:
    """With BPE and Unigram the peers enter for ids alone."""
    if workload.family == SUBWORDS and workload.jobs != ("bulk",):
        return {name: process for name, process in processes.items() if name in (OURS, STOCK)}
    return {name: process for name, process in processes.items() if workload.family in CONTESTANTS[name].families}


def screened_out(processes: dict[str, Process], workload: Workload, folder: str) -> set[str]:
    """The peers that do not take the tokenizer, are far behind an exact one, or give other ids than stock.

    Each is compared with us on every row. Stock settles a sample of the rows, and the first few in each dispute.
    """
    ours = processes[OURS].ask("screen", workload.path, folder, math.inf)["sums"]
    faults, disputed, best = {}, [], math.inf
    for name, process in processes.items():
        if name in (OURS, STOCK, COPY) or "bulk" not in CONTESTANTS[name].jobs:
            continue
        answer = process.ask("screen", workload.path, folder, FAR_BEHIND * best + HICCUP)
        if isinstance(answer, str):
            faults[name] = answer
        elif rows := [row for row, (a, b) in enumerate(zip(answer["sums"], ours, strict=True)) if a != b]:
            faults[name] = f"differs on {len(rows):,} of {len(ours):,} rows"
            disputed += rows[:5]
        else:
            best = min(best, answer["seconds"])
    print(f"{workload.title}: {'; '.join(map(' '.join, faults.items())) or 'every peer enters'}", flush=True)
    if any(ours[row] != wanted for row, wanted in processes[STOCK].ask("check", workload.path, folder, disputed)):
        sys.exit("Our ids differ from stock's, so no time would mean anything.")
    return set(faults)


def measure(
    processes: dict[str, Process], workload: Workload, folders: dict[str, str], repeats: int
) -> dict[str, list[float]]:
    requests = {}
    for name, process in processes.items():
        folder = folders[name]
        if job := next((job for job in workload.jobs if job in CONTESTANTS[name].jobs), None):
            requests[name] = process, ("time", job, workload.path, folder)
        if job == "tags":
            requests["untagged"] = process, ("time", job, workload.path, folder, "untagged")
        if job == "offsets":
            requests["ids alone"] = process, ("time", "bulk", workload.path, folder)
    rates: dict[str, list[float]] = {name: [] for name in requests}
    for _ in range(repeats):
        for name, (process, request) in requests.items():
            answer = process.ask(*request)
            rates[name].append(answer["amount"] / answer["seconds"])
        if workload.jobs == ("bulk",):
            best = max((max(runs) for name, runs in rates.items() if name not in (OURS, COPY)), default=0)
            requests = {n: r for n, r in requests.items() if n == OURS or max(rates[n]) * FAR_BEHIND > best}
    return rates


def measure_memory(workload: Workload, folders: dict[str, str], threads: int) -> dict[str, list[float]]:
    """As tokenizers to the byte, so that more is better, as in a rate."""

    def rate(name: str) -> list[float]:
        process = Process(name, threads, None)
        with process.process:
            return [1 / process.ask("memory", workload.path, folders[name])]

    with ThreadPoolExecutor() as pool:
        return dict(zip(folders, pool.map(rate, folders), strict=True))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    add = parser.add_argument
    add(
        "corpus",
        nargs="+",
        metavar="FILE[=MODEL]",
        help="text lines or JSON Lines with `text`; the first serves all calls",
    )
    add("--subwords", metavar="NAME=MODEL", nargs="*", default=SUBWORD_MODELS, help="BPE and Unigram tokenizers")
    add("--pairs", metavar="FILE", help="JSON Lines with `question` and `context`")
    add("--tagged", metavar="FILE", help="JSON Lines with tagged `text`, and the `doc` that each row is from")
    add("--chats", metavar="FILE", help="JSON Lines with `messages`")
    add("--characters", metavar="FILE", nargs="*", default=[], help="corpora for the character tokenizer")
    add("--models", action="store_true", help="also time the layer, the sparse softmax and embed")
    add("--only", metavar="REGEX", default="", help="only the workloads whose titles match")
    add(
        "--without",
        metavar="NAME",
        nargs="*",
        default=[],
        choices=list(CONTESTANTS)[1:],
        help="contestants to leave out",
    )
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--repeats", type=int, default=5)
    add("--chart", metavar="FILE", help="draw the bulk rates to this image")
    add("--tokenizers-1", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    chosen = [workload for workload in workloads(arguments) if re.search(arguments.only, workload.title)]
    left_out = {*arguments.without, *([] if arguments.tokenizers_1 else ["tokenizers 1.0"])}
    results = []
    with tempfile.TemporaryDirectory() as root:
        kinds = {(workload.model, workload.form) for workload in chosen}
        kinds |= {(model, "stock") for model, form in kinds if form == "own"}
        saved = {kind: f"{root}/{number}" for number, kind in enumerate(kinds)}
        for kind, folder in saved.items():
            save(*kind, folder)
        barred: dict[tuple[str, int], set[str]] = {}
        for threads in arguments.threads:
            with ExitStack() as stack:
                processes = {n: Process(n, threads, arguments.tokenizers_1) for n in CONTESTANTS if n not in left_out}
                for process in processes.values():
                    stack.enter_context(process.process)
                for workload in chosen:
                    print(f"{workload.title}, {threads} thread(s)...", file=sys.stderr)
                    entered, folder = entrants(processes, workload), saved[workload.model, workload.form]
                    # A peer that is far behind may catch up with more threads than that factor, so those screen anew.
                    heat = workload.title, max(threads, FAR_BEHIND)
                    if workload.jobs == ("bulk",) and heat not in barred and STOCK in processes:
                        barred[heat] = screened_out(entered, workload, folder)
                    entered = {n: process for n, process in entered.items() if n not in barred.get(heat, ())}
                    folders = dict.fromkeys(entered, folder)
                    if workload.form == "own" and STOCK in folders:
                        folders[STOCK] = saved[workload.model, "stock"]
                    if workload.jobs == ("memory",):
                        rates = measure_memory(workload, folders, threads)
                    else:
                        rates = measure(entered, workload, folders, arguments.repeats)
                    results.append(Result(workload.title, workload.unit, threads, rates))
    print_table(results)
    if re.search(arguments.only, "Methods"):
        print_methods(arguments.corpus[0].partition("=")[0], [DEFAULT_MODEL, ROBERTA], arguments.repeats)
    if arguments.chart:
        draw_chart(results, arguments.chart)
    for name in OTHER_BENCHMARKS if arguments.models else ():
        for row in importlib.import_module(name).run():
            print(f"{row['workload']:70} {row['contestant']:24} {1000 * statistics.median(row['seconds']):9.2f} ms")


if __name__ == "__main__":
    main()
