"""Run a job over a corpus and write what it gives, in this process or on the user's Ray cluster."""

import logging
import time
from array import array
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import Any

import pyarrow as pa

from hf_tokembed.cli.reading import Batch, Corpus
from hf_tokembed.cli.shards import Output, shard_folder
from hf_tokembed.cli.terminal import counted, note, progress_bar
from hf_tokembed.cli.writing import new_file, table_writer
from hf_tokembed.data.ray import Job, map_job, with_row_numbers

# Each table that a job gives, with the batch that it came from, in the order of the input.
Results = Generator[tuple[Batch, pa.Table]]


def run_job(
    corpus: Corpus,
    make_job: Callable[[Batch], Job],
    output: Output,
    *,
    noun: str,
    ray: str | None,
    gpus: int = 0,
    across: Callable[[Results], Results] | None = None,
) -> None:
    """`make_job` gets the first batch, since the columns are not known before it. `noun` names an output row.

    `across` is a step that carries something from one batch to the next, and so must see those of finished shards too.
    """
    with ExitStack() as stack:
        started, spans = time.perf_counter(), set(filter(None, corpus.spans_columns))
        if output.shard_rows:
            shards = stack.enter_context(shard_folder(output, output.shard_rows, corpus.paths, spans))
        else:
            write = stack.enter_context(table_writer(stack.enter_context(new_file(output.path, corpus.paths)), spans))
        reader = stack.enter_context(closing(corpus.batches()))
        first = next(reader)
        job = make_job(first)
        batches: Iterator[Batch] = chain([first], reader)
        del first
        if output.shard_rows:
            batches = (part for batch in batches for part in _cut(batch, shards.rows))
            batches = (batch for batch in batches if across or not shards.has(batch.first_row))
        results = _here(job, batches) if ray is None else _on_ray(job, batches, ray, gpus)
        stack.callback(results.close)
        results = across(results) if across else results
        if output.shard_rows:
            written = _write((result for result in results if not shards.has(result[0].first_row)), shards.write)
        else:
            written = _write(results, lambda table, row: write(table))
    seconds = time.perf_counter() - started
    note(f"Read {counted(corpus.rows, 'row')} and wrote {counted(written, noun)} to {output.path} in {seconds:.2f} s.")


def _cut(batch: Batch, shard_rows: int) -> Iterator[Batch]:
    """Its parts, each within one shard."""
    edges = range(shard_rows - batch.first_row % shard_rows, len(batch.table), shard_rows)
    for start, end in pairwise([0, *edges, len(batch.table)]):
        yield Batch(batch.table[start:end], batch.first_row + start, batch.source, batch.places[start:end])


def _write(results: Iterator[tuple[Batch, pa.Table]], write: Callable[[pa.Table, int], None]) -> int:
    def write_blamed(batch: Batch, table: pa.Table) -> None:
        with batch.blamed():
            write(table, batch.first_row)

    written = 0
    # Writing takes as long as reading and tokenizing together, and needs no GIL: it runs one batch behind.
    with ThreadPoolExecutor(1) as thread:
        pending: Future[None] = thread.submit(lambda: None)
        for batch, table in results:
            pending.result()
            pending = thread.submit(write_blamed, batch, table)
            written += len(table)
        pending.result()
    return written


def _here(job: Job, batches: Iterator[Batch]) -> Results:
    for batch in batches:
        with batch.blamed():
            yield from ((batch, table) for table in job(batch.table, batch.first_row))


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


def _sealed(job: Job, table: pa.Table, first_row: int) -> Iterator[pa.Table]:
    """Each result as one value, since Ray joins and splits tables, and drops those of no rows."""
    for result in job(table, first_row):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, result.schema) as writer:
            writer.write_table(result)
        yield pa.table({"first_row": [first_row], "table": pa.array([sink.getvalue().to_pybytes()], pa.large_binary())})


def _on_ray(job: Job, batches: Iterator[Batch], address: str, gpus: int) -> Results:
    """The files are read here and put in the cluster's object store, so the workers need no shared disk."""
    with _joined(address):
        import ray.data

        blocks: list[Any] = []
        origins = []
        for batch in batches:
            blocks.append(ray.put(with_row_numbers(batch.table, batch.first_row)))
            # Only enough is kept to give a worker's error its line.
            origins.append(replace(batch, table=pa.table({}), places=array("q", batch.places)))
        if not blocks:  # every shard is finished
            return

        def index_of(row: int) -> int:
            return bisect_right(origins, row, key=lambda batch: batch.first_row) - 1

        results: Any = map_job(ray.data.from_arrow_refs(blocks), partial(_sealed, job), gpus=gpus)
        written, started = 0, time.perf_counter()
        try:
            with progress_bar() as bar:
                task = bar.add_task("starting workers", total=len(blocks))
                for block in results.iter_batches(batch_size=None, batch_format="pyarrow"):
                    for first_row, sealed in zip(block["first_row"].to_pylist(), block["table"], strict=True):
                        table, index = pa.ipc.open_stream(sealed.as_py()).read_all(), index_of(first_row)
                        yield origins[index], table
                        written += len(table)
                        rate = written / (time.perf_counter() - started)
                        bar.update(task, completed=index + 1, description=f"{written:,} rows written, {rate:,.0f}/s")
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if (row := getattr(cause, "row", None)) is not None:
                raise origins[index_of(row)].blame(cause) from error
            raise OSError(f"The cluster failed: {str(cause).strip().splitlines()[-1]}") from error
