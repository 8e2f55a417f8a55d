"""Runs a table job over a `ray.data.Dataset`. The job says what a worker does; Ray schedules and retries."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hf_tokembed.loaded import is_instance

if TYPE_CHECKING:
    import ray.data

# Takes a table and the number of its first row, and gives one table or more, even for no rows.
# It is pickled to each worker, with its tokenizer or model, once.
Job = Callable[[pa.Table, int], Iterator[pa.Table]]

# A dataset with this column has its rows numbered, consecutively within each block.
_ROW_COLUMN = "__tokembed_row__"

_NUMBERED_BLOCK_ROWS = 1024


def is_ray_dataset(value: object) -> bool:
    return is_instance(value, "ray.data", "Dataset")


def run_on_ray(
    dataset: "ray.data.Dataset", job: Job, reads: list[str], *, numbered: bool, gpus: int = 0
) -> "ray.data.Dataset":
    """`reads` are the job's input columns. With `numbered`, the job is told where in the dataset each block starts."""
    import ray.data

    blocks = _numbered(dataset) if numbered else dataset if dataset.limit(1).count() else None
    if blocks is not None:
        return map_job(blocks, job, gpus=gpus)
    # Ray calls no function on an empty block, so the result would lack the job's columns.
    return ray.data.from_arrow(pa.concat_tables(job(no_rows(dataset, reads), 0)))


def no_rows(dataset: "ray.data.Dataset", reads: list[str]) -> pa.Table:
    """An empty table with the dataset's columns, or where Ray has no Arrow schema for it, with `reads`."""
    schema = getattr(dataset.schema(), "base_schema", None)
    if not isinstance(schema, pa.Schema) or not schema.names:
        schema = pa.schema(dict.fromkeys(reads, pa.null()))
    return pa.Table.from_batches([], schema)


def with_label_names(job: Job, dataset: "ray.data.Dataset") -> Job:
    """`job`, given the metadata of the dataset's schema. A `ClassLabel`'s names are there, and Ray's blocks lose it."""
    metadata = no_rows(dataset, []).schema.metadata
    return partial(_with_metadata, job, metadata) if metadata else job


def _with_metadata(job: Job, metadata: dict[bytes, bytes], table: pa.Table, first_row: int) -> Iterator[pa.Table]:
    return job(table.replace_schema_metadata(metadata), first_row)


def map_job(dataset: "ray.data.Dataset", job: Job, *, gpus: int = 0) -> "ray.data.Dataset":
    """Run `job` on each block, in a pool of actors that grows to fill the cluster."""
    import ray.data

    return dataset.map_batches(
        _Worker,
        fn_constructor_args=(ray.put(_OnOwnGpu(job) if gpus else job),),
        batch_format="pyarrow",
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_tasks_in_flight_per_actor=2),
        num_cpus=1,
        num_gpus=gpus,
    )


def with_row_numbers(table: pa.Table, first_row: int) -> pa.Table:
    return table.append_column(_ROW_COLUMN, pa.arange(first_row, first_row + len(table)))


class _Worker:
    def __init__(self, job: "ray.ObjectRef") -> None:
        import ray

        self.job: Job = ray.get(job)

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        if _ROW_COLUMN in table.column_names:
            yield from self.job(table.drop_columns(_ROW_COLUMN), table[_ROW_COLUMN][0].as_py())
            return
        try:
            yield from self.job(table, 0)
        except (ValueError, TypeError) as error:
            if (row := getattr(error, "row", None)) is not None:
                error.add_note(f"Rows are counted within one block. It is {table[row : row + 1].to_pylist()!r:.300}")
            raise


class _OnOwnGpu:
    """Unpickles as `job`, with its CUDA tensors on cuda:0. An actor sees only the GPU that Ray gave it, as that one."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def __reduce__(self) -> tuple[Any, ...]:
        import torch
        from ray import cloudpickle

        saved = io.BytesIO()
        torch.save(self.job, saved, pickle_module=cloudpickle)
        return _load_on_own_gpu, (saved.getvalue(),)


def _load_on_own_gpu(saved: bytes) -> Job:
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
    number: Any = ray.remote(with_row_numbers)
    counts = ray.get([length.remote(block) for block in blocks])
    if not any(counts):
        return None
    starts = zip(blocks, counts, accumulate(counts, initial=0), strict=False)
    numbered = ray.data.from_arrow_refs([number.remote(block, start) for block, count, start in starts if count])
    numbered.context.execution_options.preserve_order = True
    # Small blocks, or a dataset that was one table would keep one worker busy.
    return numbered.repartition(-(-sum(counts) // _NUMBERED_BLOCK_ROWS))
