"""A job that writes shards survives SIGKILL and a full disk, and its memory does not grow with the input.

    python scripts/checks/shards.py CORPUS.jsonl.gz [--kills 20] [--only kills|memory]

The model is only a table, so that the time goes to reading and writing. Each run is a fork of this process, which
spares the imports: a kill at a random moment would otherwise nearly always fall before the work.
"""

import argparse
import gzip
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # OpenMP's threads do not survive a fork

import numpy as np
import pyarrow.parquet as pq

import hf_tokembed as te
import hf_tokembed.cli.embed
from hf_tokembed.cli._hf_tokembed_cli import app

KILLED_ROWS, SHARD_ROWS = 3000, 100


def start(work, *arguments) -> int:
    if pid := os.fork():
        return pid
    status = 1
    try:
        work(*arguments)
        status = 0
    except SystemExit as end:
        status = end.code
    finally:
        os._exit(status if isinstance(status, int) else 1)


def command(line: str, largest_file: int = resource.RLIM_INFINITY) -> None:
    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    app(line.split())


def finish(pid: int, *expected: int) -> int:
    _, status = os.waitpid(pid, 0)
    if (code := os.waitstatus_to_exitcode(status)) not in (expected or [0]):
        sys.exit(f"Status {code}: {Path('log').read_text()}")
    return code


def shards_in(folder: str) -> dict[str, Path]:
    return {path.name: path for place in (".", ".unfinished") for path in Path(folder, place).glob("*.parquet")}


def check_shards(complete: bool) -> None:
    """Every shard in `out` is that of the unbroken run, and `datasets` sees all of them or none."""
    found, expected = shards_in("out"), shards_in("whole")
    in_sight = {path.name for path in Path("out").glob("*.parquet")}
    assert in_sight == expected.keys() or (not complete and (not in_sight or Path("out/README.md").exists()))
    for name in found:
        ours, whole = (pq.ParquetFile(paths[name]).read(use_threads=False) for paths in (found, expected))
        assert ours.schema == whole.schema
        for column in whole.column_names:
            if column == "embedding":
                vectors = (table[column].combine_chunks().flatten().to_numpy() for table in (ours, whole))
                np.testing.assert_allclose(*vectors, rtol=0, atol=1e-5)
            else:
                assert ours[column] == whole[column]


def check_kills(job: str, kills: int) -> None:
    line, rng = f"{job} --shard-rows {SHARD_ROWS} --resume", random.Random(job)
    started = time.perf_counter()
    finish(start(command, f"{line} -o whole/"))
    seconds, left, jobs = time.perf_counter() - started, [], 0
    while len(left) < kills:
        # One job is killed until it ends, so a kill may also fall in a resumed run.
        while True:
            pid = start(command, f"{line} -o out/")
            if len(left) < kills:
                time.sleep(rng.uniform(0, seconds))
                os.kill(pid, signal.SIGKILL)
            if finish(pid, 0, -signal.SIGKILL) == 0:
                break
            check_shards(complete=False)
            left.append(len(shards_in("out")))
        check_shards(complete=True)
        shutil.rmtree("out")
        jobs += 1
    print(f"{job}: {kills} kills in {jobs} jobs gave the unbroken run's rows. Shards after each kill: {left}")

    largest = max(path.stat().st_size for path in Path("whole").glob("*.parquet"))
    finish(start(command, f"{line} -o out/", largest - 1), 2)
    check_shards(complete=False)
    message = Path("log").read_text().splitlines()[-1]
    finish(start(command, f"{line} -o out/"))
    check_shards(complete=True)
    print(f"{job}: resumed after a write failed ({message})")
    for folder in ("out", "whole"):
        shutil.rmtree(folder)


def check_memory(job: str, corpus: Path) -> bool:
    peaks = []
    for copies in (1, 10):
        with open("copies.jsonl.gz", "wb") as file:  # gzip files joined end to end are one gzip file
            file.writelines([corpus.read_bytes()] * copies)
        program = Path(sys.executable).with_name("hf-tokembed")
        script = f"import subprocess; subprocess.run([{str(program)!r}, *{job.split()}, '-o', 'out/'], check=True)"
        # Through a small process, since a child's peak starts at its parent's.
        script += "; import resource; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        peak = subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE).stdout
        peaks.append(int(peak) / (1e6 if sys.platform == "darwin" else 1e3))
        shutil.rmtree("out")
    print(f"{job}: peak {peaks[0]:,.0f} MB for one copy, {peaks[1]:,.0f} MB for ten ({peaks[1] / peaks[0] - 1:+.1%})")
    return peaks[1] <= 1.1 * peaks[0]


def save_model() -> None:
    tokenizer = te.load_tokenizer("google-bert/bert-base-uncased")
    tokenizer.save_pretrained("model")
    te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tokenizer, embedding_dim=16)).save_pretrained("model")


def main(corpus: Path, kills: int, only: str | None) -> bool:
    finish(start(save_model))
    if only != "memory":
        with gzip.open(corpus) as lines:
            Path("rows.jsonl").write_bytes(b"".join(islice(lines, KILLED_ROWS)))
        for job in ("embed model rows.jsonl --keep text", "encode model rows.jsonl --pack 128"):
            check_kills(job, kills)
    jobs = () if only == "kills" else ("encode model copies.jsonl.gz", "embed model copies.jsonl.gz")
    return all([check_memory(job, corpus) for job in jobs])  # noqa: C419


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=lambda name: Path(name).resolve())
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--only", choices=["kills", "memory"])
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.exit(not main(**options))
