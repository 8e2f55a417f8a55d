"""`hf-tokembed encode` against the same job with AutoTokenizer and `datasets.map`: JSON Lines in, Parquet out.

    python scripts/benchmarks/command_line.py CORPUS.jsonl.gz [--copies 10] [--repeats 3]

Every run is a new process with empty caches. Start-up (imports, and loading the tokenizer) is timed apart.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "google-bert/bert-base-uncased"
PROGRAM = str(Path(sys.executable).with_name("hf-tokembed"))

STOCK = """
import sys, time
import datasets, transformers
model, corpus, output, cache = sys.argv[1:]
datasets.disable_progress_bars()
tokenizer = transformers.AutoTokenizer.from_pretrained(model)
started = time.perf_counter()
rows = datasets.Dataset.from_json(corpus, cache_dir=cache)
rows.map(lambda batch: tokenizer(batch["text"]), batched=True).to_parquet(output)
print(f"in {time.perf_counter() - started} s.", file=sys.stderr)
"""

SAME = """
import sys, pyarrow.parquet as pq
ours, stock = (pq.ParquetFile(path) for path in sys.argv[1:])
assert ours.metadata.num_rows == stock.metadata.num_rows
assert all(a.equals(b) for a, b in zip(ours.iter_batches(1000), stock.iter_batches(1000), strict=True))
"""


def measure(command: list[str]) -> tuple[float, float, str]:
    """Seconds, peak megabytes and standard error. A child's peak starts at its parent's, so this file stays light."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed:\n{errors}")
    return time.perf_counter() - started, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), errors


def run(corpus: str | Path | None = None, copies: int = 10, repeats: int = 3, quick: bool = False) -> list[dict]:
    """Without a corpus, only `--help` is timed. With `quick`, stock encodes one copy only."""
    results: dict[tuple[str, str], dict] = {}

    def record(workload: str, contestant: str, seconds: float, peak: float) -> None:
        empty = {"workload": workload, "contestant": contestant, "seconds": [], "peak_mb": []}
        result = results.setdefault((workload, contestant), empty)
        result["seconds"].append(seconds)
        result["peak_mb"].append(peak)

    for _ in range(5):
        record("command: --help", "hf_tokembed", *measure([PROGRAM, "encode", "--help"])[:2])
    for count in (1, copies) * repeats if corpus else ():
        with tempfile.TemporaryDirectory() as folder:
            source, ours, stock = (f"{folder}/{name}" for name in (Path(corpus).name, "ours.parquet", "stock.parquet"))
            with open(source, "wb") as file:  # gzip files joined end to end are one gzip file
                file.writelines([Path(corpus).read_bytes()] * count)
            commands = {"hf_tokembed": [PROGRAM, "encode", MODEL, source, "-o", ours]}
            if count == 1 or not quick:
                commands["stock"] = [sys.executable, "-c", STOCK, MODEL, source, stock, f"{folder}/cache"]
            for contestant, command in commands.items():
                total, peak, errors = measure(command)
                work = float(re.findall(r"in ([\d.]+) s\.", errors)[-1])
                record(f"command: encode, corpus x{count}", contestant, work, peak)
                record("command: start-up and exit", contestant, total - work, 0)
            if "stock" in commands:
                measure([sys.executable, "-c", SAME, ours, stock])
    return list(results.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", nargs="?")
    parser.add_argument("--copies", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="time stock on one copy only")
    for row in run(**vars(parser.parse_args())):
        seconds = row["seconds"]
        peak = f"peak {max(row['peak_mb']):,.0f} MB" if any(row["peak_mb"]) else ""
        spread = f"({min(seconds):.2f}-{max(seconds):.2f})"
        print(f"{row['workload']:<30} {row['contestant']:<12} {statistics.median(seconds):7.2f} s {spread:<16} {peak}")
