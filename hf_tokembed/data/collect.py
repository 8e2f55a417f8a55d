"""Runs a job in this process, on texts from any source, and gathers its results in one `Dataset`."""

import errno
import itertools
import mmap
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sized
from operator import itemgetter
from typing import Any

import datasets
import pyarrow as pa

from hf_tokembed.data.columns import READ_ROWS, Batch, ColumnReader, check_column, each_value, row_count
from hf_tokembed.data.job import Inputs, Job
from hf_tokembed.spans.by_row import is_result


def collect(job: Job, source: Any, listed: Mapping[str, Any], *, doing: str, bytes_in_memory: int) -> datasets.Dataset:
    """`source` is a string, an iterable of them or a table. `listed` has the arguments that are not among its columns.

    It is read lazily. Results of several runs go to a file once they pass `bytes_in_memory`.
    """
    if isinstance(source, datasets.Dataset | datasets.IterableDataset) or hasattr(source, "columns"):
        job = job.reading(ColumnReader.of(source))
        arguments = _columns(job, source)
    elif job.segment_columns:
        raise TypeError(f"segment_columns needs a dataset or a table, but texts is a {type(source).__name__}.")
    elif job.columns:
        argument, name = next(iter(job.columns.items()))
        raise TypeError(f"{argument} is {name!r:.60}. A column's name needs a dataset, so give a list for each text.")
    elif isinstance(source, str):
        source, listed = [source], {argument: [given] for argument, given in listed.items()}
        arguments = {"text": source}
    else:
        arguments = {"text": _iterable("texts", source, "strings, or one split of a dataset")}
    for argument, given in listed.items():
        arguments[argument] = _iterable(argument, given, "lists of spans, with one list for each text")
    total = len(source) if isinstance(source, Sized) else None
    # datasets' bar, so that datasets.disable_progress_bars() covers it.
    with datasets.utils.tqdm(total=total, desc=doing, unit=" texts") as bar:
        table = _gathered(job.tables(Inputs(arguments, job.label_names(source), bar.update)), bytes_in_memory)
    job.report()
    # Without a fingerprint, datasets would hash every vector to make one.
    return datasets.Dataset(table, fingerprint=uuid.uuid4().hex)


def _iterable(name: str, value: Any, wanted: str) -> Any:
    # Iterating a mapping, such as a DatasetDict, would give its keys, and a table of spans has no row for each text.
    if (
        isinstance(value, bytes)
        or is_result(value)
        or not (isinstance(value, Iterable) or hasattr(value, "__getitem__"))
    ):
        raise TypeError(f"{name} is a {type(value).__name__}. Give an iterable of {wanted}.")
    return value


def _columns(job: Job, table: Any) -> dict[str, Any]:
    """An iterator for each argument. They share one pass, as a stream or a transform may differ in the next."""

    def read() -> Iterator[dict[str, Any]]:
        first_row = 0
        for batch in _batches(job, table):
            yield job.read(batch, first_row)
            first_row += row_count(batch)

    arguments = [job.text_argument, *job.columns]
    copies = zip(arguments, itertools.tee(read(), len(arguments)), strict=True)
    return {name: itertools.chain.from_iterable(map(each_value, map(itemgetter(name), copy))) for name, copy in copies}


def _batches(job: Job, table: Any) -> Iterable[Batch]:
    if isinstance(table, pa.Table):
        return (table[start : start + READ_ROWS] for start in range(0, max(len(table), 1), READ_ROWS))
    names = table.column_names if hasattr(table, "column_names") else table.columns
    if not isinstance(table, datasets.Dataset | datasets.IterableDataset):
        return [{name: table[check_column(name, names)] for name in job.needs(names)}]
    if job.source.transform is None and names is not None:
        table = table.select_columns([check_column(name, names) for name in job.needs(names)])
    return table.with_format("arrow" if isinstance(table, datasets.Dataset) else None).iter(READ_ROWS)


def _gathered(tables: Iterator[pa.Table], most_bytes: int) -> pa.Table:
    """The file has no name: it goes when the table does, and a pickle holds the values and not a path."""
    held = [next(tables)]
    for table in tables:
        held.append(table)
        if sum(table.nbytes for table in held) > most_bytes:
            break
    else:
        return pa.concat_tables(held)
    try:
        with tempfile.TemporaryFile() as file:
            with pa.ipc.new_stream(file, held[0].schema) as writer:
                for table in itertools.chain(held, tables):
                    writer.write_table(table)
            file.flush()
            return pa.ipc.open_stream(pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))).read_all()
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        folder = tempfile.gettempdir()
        problem = f"{folder} has no room for the results. Make room there, or set TMPDIR to a larger disk."
        raise OSError(error.errno, problem) from error
