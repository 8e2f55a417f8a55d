"""Runs a job under `datasets`' `map`, so that a stored set gives a cached one, and a stream another stream."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from datasets import Dataset, Features, IterableDataset, Split
from datasets.fingerprint import Hasher

from hf_tokembed.data.columns import ColumnReader, check_column, columns_of, take
from hf_tokembed.data.job import Job, are_small
from hf_tokembed.data.packing import Packer, packed

BATCH_ROWS = 1000  # map's


def map_job(job: Job, dataset: Dataset | IterableDataset, pack: int | None = None, **options: Any) -> Any:
    """The set keeps its format. `pack` joins the job's rows and cuts them to that length. `options` are `map`'s."""
    job = job.reading(ColumnReader.of(dataset))
    new = Features.from_arrow_schema(job.no_results().schema)
    features = new if job.keep == () else None
    if (old := dataset.features) is not None:
        for name in job.reads if job.source.transform is None else ():
            check_column(name, old)
        features = Features(job.joined([*old], {name: old[name] for name in job.carried([*old], [*new])}, new))
    options = {"batched": True, "with_indices": True, "batch_size": BATCH_ROWS, "features": features} | options
    if isinstance(dataset, IterableDataset):
        mapped = _pack_stream(job, dataset, pack, options) if pack else _map_stream(job, dataset, options)
        return mapped.with_format(dataset._formatting and dataset._formatting.format_type)
    if len(dataset) == 0:  # `map` would skip the function, and add no columns
        mapped = Dataset.from_dict({name: [] for name in options["features"]}, features, split=dataset.split)
    elif pack:
        mapped = _pack_stored(job, dataset.with_format("arrow"), pack, options)
    else:
        mapped = _map_stored(job, dataset.with_format("arrow"), options)
    if job.keep == () and job.source.transform is not None:  # the columns that it reads are gone
        return mapped.with_format(None)
    format = dataset.format
    hidden = set(dataset.column_names) - set(format["columns"])
    shown = [name for name in mapped.column_names if name not in hidden] if hidden else None
    return mapped.with_format(format["type"], shown, format["output_all_columns"], **format["format_kwargs"])


def _results(batch: Any, indices: list[int], job: Job) -> pa.Table:
    return pa.concat_tables(job.results_of(batch, indices[0]))


# Stored sets


class _ManyPiecesError(Exception):
    """`map` takes one table for each batch, and this batch's would be too large."""


def _map_stored(job: Job, dataset: Dataset, options: dict[str, Any]) -> Dataset:
    try:
        return dataset.map(_in_one_piece, fn_kwargs={"job": job}, **options)
    except _ManyPiecesError:
        pass
    return _in_two_passes(job, dataset, options, partial(_add_copies, job, dataset))


def _in_one_piece(table: pa.Table, indices: list[int], job: Job) -> pa.Table:
    pieces = job(table, indices[0])
    first = next(pieces)
    if next(pieces, None) is not None:
        raise _ManyPiecesError
    return first


def _in_two_passes(
    job: Job, dataset: Dataset, options: dict[str, Any], second: Callable[[Dataset, dict[str, Any]], Dataset]
) -> Dataset:
    """The job's results alone, and then `second` on those. Only on request do they stay in memory."""

    def run(file: str | None) -> Dataset:
        first = options | {"features": None, "cache_file_name": file}
        return second(dataset.map(_results, fn_kwargs={"job": job}, **first), options | {"num_proc": None})

    if dataset.cache_files or options.get("keep_in_memory"):
        return run(None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        result = run(os.path.join(folder, "results.arrow"))
    if options.get("cache_file_name"):
        return result
    # Its file stays mapped without a name, so a pickle must hold the values and not the path.
    return Dataset(result.data.table, result.info, result.split, fingerprint=result._fingerprint)


def _add_copies(job: Job, dataset: Dataset, results: Dataset, options: dict[str, Any]) -> Dataset:
    carried = dataset.select_columns(job.carried(dataset.column_names, results.column_names))
    rows, pieces = job.rows_of(results.data.table, 0), []
    for first_row in range(0, len(carried), BATCH_ROWS):
        start, stop = rows.searchsorted([first_row, first_row + BATCH_ROWS]).tolist()
        found = job.pieces(carried[first_row : first_row + BATCH_ROWS], rows[start:stop] - first_row, first_row)
        pieces += [slice(start + piece.start, start + piece.stop) for piece in found if stop > start]

    def write(_: pa.Table, indices: list[int]) -> pa.Table:
        piece = pieces[indices[0]]
        first, last = rows[piece][[0, -1]].tolist()
        copies = take(carried[first : last + 1], rows[piece] - first)
        return pa.table(job.joined(dataset.column_names, copies, columns_of(results[piece])))

    options = options | {"batch_size": 1, "new_fingerprint": Hasher.hash([results._fingerprint, "copies"])}
    return results.select(range(len(pieces))).map(write, **options)


def _pack_stored(job: Job, dataset: Dataset, length: int, options: dict[str, Any]) -> Dataset:
    def pack(source: Dataset, options: dict[str, Any], job: Job | None = None) -> Dataset:
        return source.map(_pack_batch, fn_kwargs={"job": job, "packer": Packer(length), "rows": len(source)}, **options)

    if (options.get("num_proc") or 1) > 1:  # Each process would end with a short row, so they only tokenize.
        return _in_two_passes(job, dataset, options, pack)
    return pack(dataset, options | {"num_proc": None}, job)


def _pack_batch(table: pa.Table, indices: list[int], job: Job | None, packer: Packer, rows: int) -> pa.Table:
    return packer.add(_results(table, indices, job) if job else table, last=indices[-1] == rows - 1)


# Streams


def _is_arrow(stream: IterableDataset) -> bool:
    return stream._ex_iterable.iter_arrow is not None


def _map_stream(job: Job, stream: IterableDataset, options: dict[str, Any]) -> IterableDataset:
    if not _is_arrow(stream):
        removed = job.removed if job.keep is None else stream.column_names
        return stream.with_format(None).map(_as_lists, fn_kwargs={"job": job}, remove_columns=removed, **options)
    mapped = stream.with_format("arrow").map(_sharing_values, fn_kwargs={"job": job}, **options)
    # When a later step reads this `map` a row at a time, its indices count the rows it gives, not those it takes.
    # So another `map` stands between them, which reads it by batches.
    return mapped.map(_unchanged, **options | {"with_indices": False}) if job.row_column else mapped


def _sharing_values(table: pa.Table, indices: list[int], job: Job) -> pa.Table:
    """A stream writes nothing, so where copies could be large, each is a view of its row."""
    results = _results(table, indices, job)
    carried, rows = (
        table.select(job.carried(table.column_names, results.column_names)),
        job.rows_of(results, indices[0]),
    )
    if are_small(carried, rows):
        copies = take(carried, rows)
    else:
        views = [carried.slice(row, 1) for row in range(len(carried))]
        copies = columns_of(pa.concat_tables([views[row] for row in rows.tolist()]))
    return pa.table(job.joined(table.column_names, copies, columns_of(results)))


def _unchanged(table: pa.Table) -> pa.Table:
    return table


def _as_lists(batch: dict[str, list[Any]], indices: list[int], job: Job) -> dict[str, list[Any]]:
    results, names = _results(batch, indices, job), [*batch]
    rows = job.rows_of(results, indices[0]).tolist()
    carried = {name: [batch[name][row] for row in rows] for name in job.carried(names, results.column_names)}
    return job.joined(names, carried, results.to_pydict())


def _pack_stream(job: Job, stream: IterableDataset, length: int, options: dict[str, Any]) -> IterableDataset:
    """A stream's `map` cannot tell its last batch, so this is a new stream, of one shard, that reads the old."""
    # To `map`, None or a size below 1 means all rows at once. `iter` has no such value, and the rows come out the same.
    size = options["batch_size"] if (options["batch_size"] or 0) > 0 else BATCH_ROWS
    source = stream.with_format("arrow" if _is_arrow(stream) else None)
    arguments = {"job": job, "source": source, "length": length, "batch_size": size}
    return IterableDataset.from_generator(
        _packed_rows, options["features"], arguments, split=stream.split or Split.TRAIN
    )


def _packed_rows(job: Job, source: IterableDataset, length: int, batch_size: int) -> Iterator[dict[str, Any]]:
    batches = enumerate(source.iter(batch_size))
    for table in packed((table for at, batch in batches for table in job.results_of(batch, at * batch_size)), length):
        yield from table.to_pylist()
