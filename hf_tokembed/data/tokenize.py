"""Tokenizes a column of a dataset, Arrow to Arrow."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict

from hf_tokembed.errors import rows_counted_from

_SAMPLE = "overflow_to_sample_mapping"
_MAP_OPTIONS = (
    "batch_size",
    "cache_file_name",
    "desc",
    "keep_in_memory",
    "load_from_cache_file",
    "num_proc",
    "writer_batch_size",
)


def tokenize_dataset(
    dataset: Any,
    tokenizer: Any,
    column: str = "text",
    *,
    pair_column: str | None = None,
    char_spans_column: str | None = None,
    **options: Any,
) -> Any:
    """Add token columns to a `Dataset`, a `DatasetDict`, a streaming set or a Ray dataset.

    The other columns stay, repeated for each window, and so does the set's format. `options` are those of a call
    to the tokenizer, or these of `Dataset.map`: batch_size, cache_file_name, desc, keep_in_memory,
    load_from_cache_file, num_proc, remove_columns and writer_batch_size. Of those, a streaming set takes
    batch_size and remove_columns.
    """
    from hf_tokembed.data import ray_data  # which builds on this module

    if not hasattr(tokenizer, "encode_arrow"):
        kind = type(tokenizer).__name__
        raise TypeError(f"tokenize_dataset cannot use a {kind}. Load it with hf_tokembed.WordPieceTokenizer instead.")
    columns = {"pair_column": pair_column, "char_spans_column": char_spans_column}
    for name, remedy in (("text_pair", "pair_column"), ("char_spans", "char_spans_column")):
        if name in options:
            raise TypeError(f"tokenize_dataset reads {name} from a column. Name that with {remedy}=.")
    if ray_data.is_ray_dataset(dataset):
        return ray_data.tokenize_ray(dataset, tokenizer, column, **columns, **options)
    if isinstance(dataset, DatasetDict | IterableDatasetDict):
        if "cache_file_name" in options:
            raise ValueError("One cache_file_name cannot serve every split. Tokenize the splits one at a time.")
        return type(dataset)(
            {k: tokenize_dataset(v, tokenizer, column, **columns, **options) for k, v in dataset.items()}
        )
    if not isinstance(dataset, Dataset | IterableDataset):
        raise TypeError(f"Got a {type(dataset).__name__}. Give a Dataset, or for a list of texts use encode_arrow.")

    removed = options.pop("remove_columns", None)
    map_options = {name: options.pop(name) for name in _MAP_OPTIONS if name in options}
    if isinstance(dataset, IterableDataset):
        for name in map_options.keys() - {"batch_size"}:
            if map_options.pop(name) is not None:
                raise TypeError(f"{name}= does not apply to a streaming set, which is tokenized as read. Remove it.")
    whole_options = columns | options | {"remove_columns": removed}
    tokenize = partial(_map_batch, tokenizer=tokenizer, column=column, options=whole_options)
    features = None
    if dataset.features is not None:
        # An empty batch checks the columns and the options before any work, and gives the new columns' types.
        empty = tokenize(dataset.features.arrow_schema.empty_table(), [])
        new = Features.from_arrow_schema(_no_tokens(tokenizer, options).schema)
        features = Features({name: new[name] if name in new else dataset.features[name] for name in empty.column_names})
    if isinstance(dataset, Dataset) and len(dataset) == 0:  # `map` would skip the function, and add no columns
        mapped = Dataset.from_dict({name: [] for name in empty.column_names}, features, split=dataset.split)
    else:
        mapped = dataset.with_format("arrow").map(
            tokenize, batched=True, with_indices=True, features=features, **map_options
        )
    return _in_format_of(dataset, mapped)


def tokenize_table(
    table: pa.Table,
    tokenizer: Any,
    column: str,
    *,
    pair_column: str | None = None,
    char_spans_column: str | None = None,
    remove_columns: str | Iterable[str] | None = None,
    first_row: int = 0,
    **options: Any,
) -> pa.Table:
    """The table with token columns. Its rows count from `first_row`, in errors and in the windows' mapping."""
    texts, pairs, spans = (
        None if name is None else _column(table, name) for name in (column, pair_column, char_spans_column)
    )
    removed = [remove_columns] if isinstance(remove_columns, str) else list(remove_columns or ())
    for name in removed:
        _column(table, name)
    # A call would read a column of strings as the words of one text.
    if options.get("is_split_into_words") and table.num_rows and isinstance(table[column][0].as_py(), str):
        raise TypeError(f"The column {column!r} holds strings, not lists of words. Remove is_split_into_words=True.")
    with rows_counted_from(first_row):
        if table.num_rows:
            tokens = tokenizer.encode_arrow(texts, pairs, char_spans=spans, **options)
        else:
            tokens = _no_tokens(tokenizer, options)
    columns = {name: table[name] for name in table.column_names if name not in removed}
    if tokens.num_rows != table.num_rows:
        columns = {name: _repeated(values, tokens[_SAMPLE]) for name, values in columns.items()}
    columns |= zip(tokens.column_names, tokens.columns, strict=True)
    if _SAMPLE in tokens.column_names:
        columns[_SAMPLE] = pc.add(tokens[_SAMPLE], first_row)
    return pa.table(columns)


def _no_tokens(tokenizer: Any, options: dict[str, Any]) -> pa.Table:
    # Among split words, an empty list is one text.
    return tokenizer.encode_arrow([[]] if options.get("is_split_into_words") else [], **options).slice(0, 0)


def _repeated(values: pa.ChunkedArray, rows: pa.ChunkedArray) -> Any:
    try:
        return values.take(rows)
    except pa.ArrowNotImplementedError:  # view types, at any depth
        return pa.concat_arrays([chunk for row in rows.to_pylist() for chunk in values.slice(row, 1).chunks])


def _column(table: pa.Table, name: str) -> pa.ChunkedArray:
    if name not in table.column_names:
        raise ValueError(f"There is no column {name!r}. Choose one of {table.column_names}.")
    return table[name]


def _map_batch(table: pa.Table, rows: list[int], *, tokenizer: Any, column: str, options: dict[str, Any]) -> pa.Table:
    return tokenize_table(table, tokenizer, column, first_row=rows[0] if rows else 0, **options)


def _in_format_of(original: Dataset | IterableDataset, mapped: Any) -> Any:
    if isinstance(original, IterableDataset):
        return mapped.with_format(original._formatting and original._formatting.format_type)
    format = original.format
    hidden = set(original.column_names) - set(format["columns"])
    shown = [name for name in mapped.column_names if name not in hidden] if hidden else None
    return mapped.with_format(format["type"], shown, format["output_all_columns"], **format["format_kwargs"])
