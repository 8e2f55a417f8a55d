"""Run a job over a corpus and write what it gives, in this process or on the user's Ray cluster."""

import logging
import time
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_tokembed.cli.reading import Batch, Corpus
from hf_tokembed.cli.terminal import counted, note, progress_bar
from hf_tokembed.cli.writing import Write, new_file, table_writer
from hf_tokembed.data.ray import Job, map_job, with_row_numbers


def run_job(
    corpus: Corpus, make_job: Callable[[Batch], Job], output: Path, *, noun: str, ray: str | None, gpus: int = 0
) -> None:
    """`make_job` gets the first batch, since the columns are not known before it. `noun` names an output row."""
    with new_file(output, corpus.paths) as path, table_writer(path) as write, closing(corpus.batches()) as reader:
        started = time.perf_counter()
        first = next(reader)
        job, batches = make_job(first), chain([first], reader)
        del first
        written = _run_here(job, batches, write) if ray is None else _run_on_ray(job, batches, write, ray, gpus)
    seconds = time.perf_counter() - started
    note(f"Read {counted(corpus.rows, 'row')} and wrote {counted(written, noun)} to {output} in {seconds:.2f} s.")


def _run_here(job: Job, batches: Iterator[Batch], write: Write) -> int:
    def tables_of(batch: Batch) -> Iterator[pa.Table]:
        with batch.blamed():
            yield from job(batch.table, batch.first_row)

    def write_batch(batch: Batch, table: pa.Table) -> None:
        with batch.blamed():
            write(table)

    written = 0
    # Writing takes as long as reading and tokenizing together, and needs no GIL: it runs one batch behind.
    with ThreadPoolExecutor(1) as thread:
        pending: Future[None] = thread.submit(lambda: None)
        for batch in batches:
            for table in tables_of(batch):
                pending.result()
                pending = thread.submit(write_batch, batch, table)
                written += len(table)
        pending.result()
    return written


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        import ray.data
    except ImportError:
        raise ImportError("--ray needs Ray. Install this package's `ray` extra, or: pip install 'ray[data]'") from None
    try:
        # Given an address, this only connects: it fails when no cluster is there.
        ray.init(address=address, logging_level=logging.CRITICAL, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise ConnectionError(
            f"No Ray cluster answers at {address!r} ({error}). Run this on one of the cluster's machines."
        ) from None
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.raise_original_map_exception = True
    context.execution_options.preserve_order = True
    try:
        yield
    finally:
        ray.shutdown()


def _run_on_ray(job: Job, batches: Iterator[Batch], write: Write, address: str, gpus: int) -> int:
    """The files are read here and put in the cluster's object store, so the workers need no shared disk."""
    with _joined(address):
        import ray.data

        blocks: list[Any] = []
        origins = []
        for batch in batches:
            blocks.append(ray.put(with_row_numbers(batch.table, batch.first_row)))
            # Only enough is kept to give a worker's error its line.
            origins.append(replace(batch, table=pa.table({}), places=array("q", batch.places)))
        results = map_job(ray.data.from_arrow_refs(blocks), job, gpus=gpus)
        written, started = 0, time.perf_counter()
        try:
            with progress_bar() as bar:
                task = bar.add_task("starting workers", total=len(blocks))
                for table in results.iter_batches(batch_size=None, batch_format="pyarrow"):
                    write(table)
                    written += len(table)
                    rate = written / (time.perf_counter() - started)
                    bar.update(task, advance=1, description=f"{written:,} rows written, {rate:,.0f}/s")
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if (row := getattr(cause, "row", None)) is not None:
                origin = origins[bisect_right(origins, row, key=lambda batch: batch.first_row) - 1]
                raise origin.blame(cause) from error
            raise OSError(f"The cluster failed: {str(cause).strip().splitlines()[-1]}") from error
        return written
