"""`tokenize_dataset` and `embed` for a `ray.data.Dataset`. We say what a worker does; Ray schedules and retries."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hf_tokembed.data.tokenize import tokenize_table

if TYPE_CHECKING:
    import ray.data

# Takes a table and the number of its first row. It is pickled to each worker, with its tokenizer or model, once.
Job = Callable[[pa.Table, int], pa.Table]

# A dataset with this column has its rows numbered, consecutively within each block.
_ROW_COLUMN = "__tokembed_row__"

_NUMBERED_BLOCK_ROWS = 1024


def is_ray_dataset(value: object) -> bool:
    # Whoever holds a Ray dataset has imported Ray, and nobody else should have to.
    module = sys.modules.get("ray.data")
    return module is not None and isinstance(value, module.Dataset)


class _Worker:
    def __init__(self, job: "ray.ObjectRef") -> None:
        import ray

        self.job: Job = ray.get(job)

    def __call__(self, table: pa.Table) -> pa.Table:
        if _ROW_COLUMN in table.column_names:
            return self.job(table.drop_columns(_ROW_COLUMN), table[_ROW_COLUMN][0].as_py())
        try:
            return self.job(table, 0)
        except (ValueError, TypeError) as error:
            if (row := getattr(error, "row", None)) is not None:
                error.add_note(f"Rows are counted within one block. It is {table[row : row + 1].to_pylist()!r:.300}")
            raise


def map_job(dataset: "ray.data.Dataset", job: Job, *, gpus: int = 0) -> "ray.data.Dataset":
    """Run `job` on each block, in a pool of actors that grows to fill the cluster."""
    import ray.data

    return dataset.map_batches(
        _Worker,
        fn_constructor_args=(ray.put(job),),
        batch_format="pyarrow",
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_tasks_in_flight_per_actor=2),
        num_cpus=1,
        num_gpus=gpus,
    )


def with_row_numbers(table: pa.Table, first_row: int) -> pa.Table:
    return table.append_column(_ROW_COLUMN, pa.arange(first_row, first_row + len(table)))


def _numbered(dataset: "ray.data.Dataset") -> "ray.data.Dataset":
    """Ray knows a row's number only once all the rows before it are read, so this reads the dataset."""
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
        return dataset
    starts = zip(blocks, counts, accumulate(counts, initial=0), strict=False)
    numbered = ray.data.from_arrow_refs([number.remote(block, start) for block, count, start in starts if count])
    numbered.context.execution_options.preserve_order = True
    # Small blocks, or a dataset that was one table would keep one worker busy.
    return numbered.repartition(-(-sum(counts) // _NUMBERED_BLOCK_ROWS))


def tokenize_job(tokenizer: Any, column: str, removed: Sequence[str] = (), **options: Any) -> Job:
    return partial(_tokenize, tokenizer, column, list(removed), options)


def _tokenize(
    tokenizer: Any, column: str, removed: list[str], options: dict[str, Any], table: pa.Table, first_row: int
) -> pa.Table:
    tokens = tokenize_table(table, tokenizer, column, remove_columns=removed, first_row=first_row, **options)
    return tokens.replace_schema_metadata(table.schema.metadata)


def tokenize_ray(
    dataset: "ray.data.Dataset",
    tokenizer: Any,
    column: str,
    *,
    pair_column: str | None,
    char_spans_column: str | None,
    remove_columns: str | Sequence[str] | None = None,
    **options: Any,
) -> "ray.data.Dataset":
    # Checks the options here, where an error is plain, and not first in a worker.
    tokenize_table(pa.table({column: pa.array([], pa.string())}), tokenizer, column, **options)
    removed = [remove_columns] if isinstance(remove_columns, str) else remove_columns or ()
    job = tokenize_job(
        tokenizer, column, removed, pair_column=pair_column, char_spans_column=char_spans_column, **options
    )
    # Each window names the row that it comes from.
    return map_job(_numbered(dataset) if options.get("return_overflowing_tokens") else dataset, job)


def embed_ray(
    model: Any,
    tokenizer: Any,
    dataset: "ray.data.Dataset",
    *,
    column: str,
    char_spans_column: str | None,
    **options: Any,
) -> "ray.data.Dataset":
    columns = [column] if char_spans_column is None else [column, char_spans_column]
    job = embed_job(model, tokenizer, column, char_spans_column, **options)
    return map_job(_numbered(dataset.select_columns(columns)), job, gpus=int(model.device.type == "cuda"))


def embed_job(model: Any, tokenizer: Any, column: str, char_spans_column: str | None, **options: Any) -> Job:
    return partial(_embed, model, tokenizer, column, char_spans_column, options)


def _embed(
    model: Any,
    tokenizer: Any,
    column: str,
    char_spans_column: str | None,
    options: dict[str, Any],
    table: pa.Table,
    first_row: int,
) -> pa.Table:
    from hf_tokembed.data.embed import embed_tables  # which imports this module

    spans = None if char_spans_column is None else table[char_spans_column].to_pylist()
    texts = table[column].to_pylist()
    return pa.concat_tables(embed_tables(model, tokenizer, texts, char_spans=spans, first_row=first_row, **options))
