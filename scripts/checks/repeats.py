"""Time and memory of columns that are copied for each window or word, under a 2 GB cap (Linux).

python scripts/checks/repeats.py TEXT_FILE [SCALE...]

TEXT_FILE holds about 1 MB of text. The largest case writes 2.7 GB under TMPDIR for each unit of scale.
The status is 1 if any case neither ends nor is refused with the stated limit.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import hf_tokembed as te

BERT = "google-bert/bert-base-uncased"
CAP = 2 * 10**9
DATASET = """
import datasets, hf_tokembed as te
datasets.disable_progress_bars()
rows = datasets.Dataset.from_parquet("in.parquet", cache_dir=".")
tokenizer = te.WordPieceTokenizer.from_pretrained("model")
te.tokenize_dataset(rows, tokenizer, truncation=True, max_length=512, return_overflowing_tokens=True)
"""
COMMAND = str(Path(sys.executable).with_name("hf-tokembed"))
ROUTES = {
    "`tokenize_dataset`": [sys.executable, "-c", DATASET],
    "`encode --windows`": [COMMAND, *["encode", "model", "in.parquet", "-o", "out.parquet", "--windows"]],
    "`embed --by word --keep text`": [
        COMMAND,
        *["embed", "model", "in.parquet", "-o", "out.parquet", "--by", "word", "--keep", "text"],
    ],
}


def measure(command: list[str], texts: list[str], model: te.TokEmbedModel, tokenizer: te.WordPieceTokenizer) -> str:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(Path(folder, "model"))
        tokenizer.save_pretrained(Path(folder, "model"))
        pq.write_table(pa.table({"text": texts}), Path(folder, "in.parquet"), row_group_size=100)
        with Path(folder, "log").open("w") as log:
            # Mapped files do not count towards this limit, as they would towards that of the address space.
            run = subprocess.Popen(command, cwd=folder, stderr=log, env=os.environ | {"OMP_NUM_THREADS": "1"})
            resource.prlimit(run.pid, resource.RLIMIT_DATA, (CAP, CAP))
            peak = 0
            while not (ended := os.wait4(run.pid, os.WNOHANG))[0]:
                status = Path(f"/proc/{run.pid}/status").read_text().partition("RssAnon:")[2].split()
                peak = max(peak, int(status[0]) if status else 0)
                time.sleep(0.02)
        said = Path(folder, "log").read_text()
    outcome = "done" if ended[1] == 0 else "refused" if "limit for one row" in said else f"FAILED: {said[-300:]!r}"
    return f"{outcome} | {ended[2].ru_utime + ended[2].ru_stime:.0f} | {peak / 1000:.0f}"


def main() -> bool:
    text = Path(sys.argv[1]).read_text()
    tokenizer = te.WordPieceTokenizer.from_pretrained(BERT)
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tokenizer, embedding_dim=4))
    print("| Route | Texts | Characters in each | Outcome | CPU seconds | MB |\n|---|--:|--:|---|--:|--:|")
    failed = False
    for name, command in ROUTES.items():
        for scale in map(int, sys.argv[2:] or (1, 10)):
            # A text has 400 times as many words as windows.
            count = scale * (1 if "word" in command else 500)
            for texts in ([text[row : row + 100_000] for row in range(count)], [text * scale]):
                outcome = measure(command, texts, model, tokenizer)
                print(f"| {name} | {len(texts):,} | {len(texts[0]):,} | {outcome} |", flush=True)
                failed |= outcome.startswith("FAILED")
    return failed


if __name__ == "__main__":
    sys.exit(main())
