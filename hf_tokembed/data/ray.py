"""Runs a table job over a `ray.data.Dataset`. The job says what a worker does; Ray schedules and retries."""

import io
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hf_tokembed.data.columns import ColumnReader
from hf_tokembed.data.job import Job
from hf_tokembed.loaded import is_instance

if TYPE_CHECKING:
    import ray.data

# What a worker does with a block and the number of its first row. It is pickled to each worker once.
Work = Callable[[pa.Table, int], Iterator[pa.Table]]

# A dataset with this column has its rows numbered, consecutively within each block.
_ROW_COLUMN = "__tokembed_row__"

_NUMBERED_BLOCK_ROWS = 1024


def is_ray_dataset(value: object) -> bool:
    return is_instance(value, "ray.data", "Dataset")


def run_on_ray(job: Job, dataset: "ray.data.Dataset") -> "ray.data.Dataset":
    import ray.data
    from datasets import Features

    schema = _schema(dataset, job.reads) if job.columns else pa.schema([])
    if schema.metadata:  # A `ClassLabel`'s names are there, and Ray's blocks lose it.
        read = [schema.field(name) for name in job.reads if name in schema.names]
        job = job.reading(ColumnReader(Features.from_arrow_schema(pa.schema(read, schema.metadata))))
    job.no_results()  # A fault in the options shows here, and not first in a worker.
    if job.keep == ():
        dataset = dataset.select_columns(job.needs(schema.names))
    blocks = _numbered(dataset) if job.row_column else dataset if dataset.limit(1).count() else None
    if blocks is not None:
        return _map(blocks, partial(_reporting, job), job.gpus)
    # Ray calls no function on an empty block, so the result would lack the job's columns.
    return ray.data.from_arrow(pa.concat_tables(job(pa.Table.from_batches([], _schema(dataset, job.reads)))))


def results_from_ray(job: Job, tables: Iterable[tuple[int, pa.Table]]) -> Iterator[tuple[int, pa.Table]]:
    """What `job` gives for each first row and table, in order, as if it ran here: warnings and counts arrive too.

    The tables are put in the cluster's object store at once, so the workers need no shared disk.
    """
    import ray

    blocks = [ray.put(_with_row_numbers(table, first_row)) for first_row, table in tables]
    return _unsealed(job, blocks) if blocks else iter(())


def _unsealed(job: Job, blocks: list[Any]) -> Iterator[tuple[int, pa.Table]]:
    import ray.data

    dataset = ray.data.from_arrow_refs(blocks)
    dataset.context.execution_options.preserve_order = True
    results: Any = _map(dataset, partial(_sealed, job), job.gpus)
    for block in results.iter_batches(batch_size=None, batch_format="pyarrow"):
        for sealed in block["sealed"]:
            first_row, stream, warned, counts = pickle.loads(sealed.as_buffer())
            for message in warned:
                warnings.warn(message, stacklevel=1)
            job.counts.update(counts)
            yield first_row, pa.ipc.open_stream(stream).read_all()


def _reporting(job: Job, table: pa.Table, first_row: int) -> Iterator[pa.Table]:
    yield from job(table, first_row)
    job.report()


def _sealed(job: Job, table: pa.Table, first_row: int) -> Iterator[pa.Table]:
    """Each result as one value, since Ray joins and splits tables, and drops those of no rows."""
    results = job(table, first_row)
    while True:
        with warnings.catch_warnings(record=True) as caught:
            if (result := next(results, None)) is None:
                return
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, result.schema) as writer:
            writer.write_table(result)
        # Other libraries' own classes may not unpickle.
        warned = [each.message if each.category is UserWarning else str(each.message) for each in caught]
        sealed = pickle.dumps((first_row, sink.getvalue(), warned, job.counts), protocol=5)
        job.counts.clear()
        yield pa.table({"sealed": pa.array([sealed], pa.large_binary())})


def _schema(dataset: "ray.data.Dataset", reads: list[str]) -> pa.Schema:
    """Ray may know the columns without their Arrow types, or not at all. They are then `reads`."""
    schema = dataset.schema()
    names = getattr(schema, "names", None)
    is_arrow = names and isinstance(schema.base_schema, pa.Schema)
    return schema.base_schema if is_arrow else pa.schema(dict.fromkeys(names or reads, pa.null()))


def _map(dataset: "ray.data.Dataset", work: Work, gpus: int) -> "ray.data.Dataset":
    """In a pool of actors that grows to fill the cluster."""
    import ray.data

    return dataset.map_batches(
        _Worker,
        fn_constructor_args=(ray.put(_OnOwnGpu(work) if gpus else work),),
        batch_format="pyarrow",
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_tasks_in_flight_per_actor=2),
        num_cpus=1,
        num_gpus=gpus,
    )


def _with_row_numbers(table: pa.Table, first_row: int) -> pa.Table:
    return table.append_column(_ROW_COLUMN, pa.arange(first_row, first_row + len(table)))


class _Worker:
    def __init__(self, work: "ray.ObjectRef") -> None:
        import ray

        self.work: Work = ray.get(work)

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        if _ROW_COLUMN in table.column_names:
            yield from self.work(table.drop_columns(_ROW_COLUMN), table[_ROW_COLUMN][0].as_py())
            return
        try:
            yield from self.work(table, 0)
        except (ValueError, TypeError) as error:
            if (row := getattr(error, "row", None)) is not None:
                error.add_note(
                    "That number counts within one of Ray's blocks. The row is "
                    f"{table[row : row + 1].to_pylist()!r:.300}"
                )
            raise


class _OnOwnGpu:
    """Unpickles as `work`, with its CUDA tensors on cuda:0. An actor sees only its own GPU, as that one."""

    def __init__(self, work: Work) -> None:
        self.work = work

    def __reduce__(self) -> tuple[Any, ...]:
        import torch
        from ray import cloudpickle

        saved = io.BytesIO()
        torch.save(self.work, saved, pickle_module=cloudpickle)
        return _load_on_own_gpu, (saved.getvalue(),)


def _load_on_own_gpu(saved: bytes) -> Work:
    import torch

    def place(storage: Any, location: str) -> Any:
        return storage.cuda(0) if location.startswith("cuda") else storage

    return torch.load(io.BytesIO(saved), map_location=place, weights_only=False)


def _numbered(dataset: "ray.data.Dataset") -> "ray.data.Dataset | None":
    """None for no rows. Ray knows a row's number only once all the rows before it are read, so this reads them."""
    import ray.data

    options = dataset.context.execution_options
    theirs, options.preserve_order = options.preserve_order, True
    try:
        blocks = dataset.to_arrow_refs()
    finally:
        options.preserve_order = theirs
    length: Any = ray.remote(lambda table: len(table))
    number: Any = ray.remote(_with_row_numbers)
    counts = ray.get([length.remote(block) for block in blocks])
    if not any(counts):
        return None
    starts = zip(blocks, counts, accumulate(counts, initial=0), strict=False)
    numbered = ray.data.from_arrow_refs([number.remote(block, start) for block, count, start in starts if count])
    numbered.context.execution_options.preserve_order = True
    # Small blocks, or a dataset that was one table would keep one worker busy.
    return numbered.repartition(-(-sum(counts) // _NUMBERED_BLOCK_ROWS))
