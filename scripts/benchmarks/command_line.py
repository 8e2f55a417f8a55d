"""The command against stock, as whole processes: `show`, and `encode` from JSON Lines to Parquet.

    python scripts/benchmarks/command_line.py CORPUS.jsonl.gz [--repeats 5]

The two sides alternate, after a run that compiles the bytecode and fills the hub's cache. No run asks the hub again.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

MODEL = "google-bert/bert-base-uncased"
PROGRAM = str(Path(sys.executable).with_name("hf-tokembed"))

STOCK = """
import sys
import datasets, transformers
model, corpus, output, cache = sys.argv[1:]
datasets.disable_progress_bars()
tokenizer = transformers.AutoTokenizer.from_pretrained(model)
rows = datasets.Dataset.from_json(corpus, cache_dir=cache)
rows.map(lambda batch: tokenizer(batch["text"]), batched=True).to_parquet(output)
"""

SAME = """
import sys, pyarrow.parquet as pq
ours, stock = (pq.ParquetFile(path) for path in sys.argv[1:])
assert ours.metadata.num_rows == stock.metadata.num_rows
assert all(a.equals(b) for a, b in zip(ours.iter_batches(1000), stock.iter_batches(1000), strict=True))
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def measure(command: list[str]) -> Run:
    """A child's peak starts at its parent's, so this file stays light."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed:\n{errors}")
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Run(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak)


def report(title: str, rival: str, pairs: list[tuple[Run, Run]]) -> None:
    ours, stock = (Run(*map(median, zip(*runs, strict=True))) for runs in zip(*pairs, strict=True))
    for name, run in ((f"hf-tokembed {title}", ours), (rival, stock)):
        print(f"{name:<26}{run.seconds:7.2f} s, {run.cpu_seconds:6.2f} s of CPU, peak {run.peak_mb:5,.0f} MB")
    ratios = [theirs.seconds / own.seconds for own, theirs in pairs]
    spread = f"{min(ratios):.2f}-{max(ratios):.2f} over {len(pairs)} pairs"
    print(f"{title}: {stock.seconds / ours.seconds:.2f} times as fast ({spread})\n", flush=True)


def main(corpus: str, repeats: int) -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    show = [PROGRAM, "show", MODEL, "Ada visited Paris."]
    measure(show)
    os.environ["HF_HUB_OFFLINE"] = "1"
    importing = [sys.executable, "-c", "from transformers import AutoTokenizer"]
    report("show", "importing AutoTokenizer", [(measure(show), measure(importing)) for _ in range(repeats)])

    pairs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            ours, stock = f"{folder}/ours.parquet", f"{folder}/stock.parquet"
            own = measure([PROGRAM, "encode", MODEL, corpus, "-o", ours])
            pairs.append((own, measure([sys.executable, "-c", STOCK, MODEL, corpus, stock, f"{folder}/cache"])))
            measure([sys.executable, "-c", SAME, ours, stock])
    report("encode", "stock's map", pairs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--repeats", type=int, default=5)
    main(**vars(parser.parse_args()))
