"""Run a job over a corpus and write what it gives, in this process or on the user's Ray cluster."""

import logging
import time
from array import array
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from hf_tokembed.cli.parquet import features_in
from hf_tokembed.cli.reading import Batch, Corpus
from hf_tokembed.cli.shards import Output, shard_folder
from hf_tokembed.cli.terminal import counted, note, progress_bar
from hf_tokembed.cli.writing import new_file, table_writer
from hf_tokembed.data.job import Job
from hf_tokembed.data.packing import Packer
from hf_tokembed.data.ray import results_from_ray

# Each table that a job gives, with the batch that it came from, in the order of the input.
Results = Generator[tuple[Batch, pa.Table]]


def run_job(
    job: Job,
    corpus: Corpus,
    output: Output,
    *,
    noun: str,
    ray: str | None,
    pack: int | None = None,
    shaped: Callable[[pa.Table], pa.Table] | None = None,
) -> None:
    """`noun` names an output row. With `pack`, the job's rows are joined and cut to that length.

    `shaped` changes each table just before it is written.
    """
    with ExitStack() as stack:
        started, shards = time.perf_counter(), None
        if output.shard_rows:
            shards = stack.enter_context(shard_folder(output, output.shard_rows, corpus, packs=bool(pack)))
        else:
            path = stack.enter_context(new_file(output.path, corpus.paths))
            write = stack.enter_context(table_writer(path, set(filter(None, corpus.spans_columns))))
        batches = _for_job(job, corpus, stack.enter_context(closing(corpus.batches())))
        if shards is not None:  # Packing carries tokens from one shard to the next, so it needs the finished ones too.
            batches = (batch for batch in shards.cut(corpus, batches) if pack or not shards.has(batch.first_row))
        results = stack.enter_context(closing(_here(job, batches) if ray is None else _on_ray(job, batches, ray)))
        results = _packed(results, pack) if pack else results
        if shards is not None:
            written = _write((each for each in results if not shards.has(each[0].first_row)), shaped, shards.write)
        else:
            written = _write(results, shaped, lambda table, row: write(table))
    job.report()
    seconds = time.perf_counter() - started
    note(f"Read {counted(corpus.rows, 'row')} and wrote {counted(written, noun)} to {output.path} in {seconds:.2f} s.")


def _for_job(job: Job, corpus: Corpus, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Tells `job` its columns, which only the first rows show, and checks those that it copies."""
    classes: dict[str, list[Any]] = {}
    for batch in batches:
        names = batch.table.column_names
        if not batch.first_row:
            job.column, job.keep = corpus.column, job.keep and corpus.keep
            job.removed = [name for name in names if name in corpus.drop]
            for name in sorted(set(job.no_results().column_names) & set(names)) if job.keep is None else ():
                batch.source.note(f"its column {name!r} is replaced by the tokenizer's column of that name.")
        features = features_in(batch.table.schema) or {}
        for name in job.carried(names, ()):
            if (own := _class_names(features.get(name))) and classes.setdefault(name, own) != own:
                raise batch.source.error(
                    f"its numbers in {name!r} stand for the classes {own!s:.80}, and an earlier file's for "
                    f"{classes[name]!s:.80}. Give each file an output of its own, or leave that column out."
                )
        yield batch


def _class_names(feature: Any) -> list[Any]:
    """Those of each `ClassLabel` in a feature, as `datasets` saves it."""
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        return feature["names"]
    inner = feature.values() if isinstance(feature, dict) else feature if isinstance(feature, list) else ()
    return [name for each in inner for name in _class_names(each)]


def _packed(results: Results, length: int) -> Results:
    """Cut here and not by the workers, so that no seam has a short row."""
    packer = Packer(length)
    for batch, tokens in results:
        yield batch, packer.add(tokens)
    yield batch, packer.add(tokens[:0], last=True)


def _write(
    results: Iterator[tuple[Batch, pa.Table]],
    shaped: Callable[[pa.Table], pa.Table] | None,
    write: Callable[[pa.Table, int], None],
) -> int:
    def write_blamed(batch: Batch, table: pa.Table) -> None:
        with batch.blamed():
            write(shaped(table) if shaped else table, batch.first_row)
        pa.default_memory_pool().release_unused()  # which Arrow would keep for a while, and so raise the peak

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
    try:
        yield
    finally:
        ray.shutdown()


def _on_ray(job: Job, batches: Iterator[Batch], address: str) -> Results:
    origins: list[Batch] = []

    def tables() -> Iterator[tuple[int, pa.Table]]:
        for batch in batches:
            # Only enough is kept to give a worker's error its line.
            origins.append(replace(batch, table=pa.table({}), places=array("q", batch.places)))
            yield batch.first_row, batch.table

    def index_of(row: int) -> int:
        return bisect_right(origins, row, key=lambda batch: batch.first_row) - 1

    with _joined(address):
        import ray

        results = results_from_ray(job, tables())
        written, started = 0, time.perf_counter()
        try:
            with progress_bar() as bar:
                task = bar.add_task("starting workers", total=len(origins))
                for first_row, table in results:
                    yield origins[index := index_of(first_row)], table
                    written += len(table)
                    rate = written / (time.perf_counter() - started)
                    bar.update(task, completed=index + 1, description=f"{written:,} rows written, {rate:,.0f}/s")
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if (row := getattr(cause, "row", None)) is not None:
                raise origins[index_of(row)].blame(cause) from error
            raise OSError(f"The cluster failed: {str(cause).strip().splitlines()[-1]}") from error
