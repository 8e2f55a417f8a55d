"""Tokenizes columns of a dataset, Arrow to Arrow."""

import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict, Split
from datasets.fingerprint import Hasher, get_temporary_cache_files_directory
from transformers import PreTrainedTokenizerBase

from hf_tokembed.data.columns import ColumnReader, check_column, columns_of
from hf_tokembed.data.packing import Packer, packed
from hf_tokembed.data.ray import is_ray_dataset, no_rows, run_on_ray, with_label_names
from hf_tokembed.data.repeats import repeated, shared
from hf_tokembed.data.tokenize_job import SAMPLE, TokenizeJob, source_rows, tokenize_job
from hf_tokembed.errors import rows_counted_from
from hf_tokembed.tokenization.call import LABELLED
from hf_tokembed.tokenization.document import Unsupported
from hf_tokembed.tokenization.loading import load_tokenizer
from hf_tokembed.tokenization.tagged import as_ours
from hf_tokembed.tokenization.tokenizer import Tokenizer

_MAP_OPTIONS = (
    "batch_size",
    "cache_file_name",
    "desc",
    "keep_in_memory",
    "load_from_cache_file",
    "num_proc",
    "writer_batch_size",
)
_BATCH_ROWS = 1000
_BATCH_BYTES = 4 << 20
_MOST_BATCH_ROWS = 10_000
_MEASURED_ROWS = 1000


def tokenize_dataset(
    dataset: Any,
    tokenizer: PreTrainedTokenizerBase,
    column: str = "text",
    *,
    pair_column: str | None = None,
    segment_columns: str | Sequence[str] | None = None,
    char_spans_column: str | None = None,
    label_spans_column: str | None = None,
    word_labels_column: str | None = None,
    target_spans_column: str | None = None,
    pack: int | None = None,
    **options: Any,
) -> Any:
    """Add token columns to a `Dataset`, a `DatasetDict`, a streaming set or a Ray dataset.

    Each `*_column` names the column for that argument of a call. `segment_columns` take the place of `column`, and one
    that holds lists gives several texts. A `ClassLabel` supplies the labels' names, and `label2id` if none is given.

    The other columns stay, repeated for each window, and so does the set's format. `options` are those of a call
    to the tokenizer, or these of `Dataset.map`: batch_size, cache_file_name, desc, keep_in_memory,
    load_from_cache_file, num_proc, remove_columns and writer_batch_size. Of those, a streaming set takes
    batch_size and remove_columns.

    `pack=N` joins the texts in order, each with its special tokens, and cuts rows of exactly N tokens. Only the last
    row is shorter, or on Ray the last of each block. Nothing is dropped, but the other columns go.

    Under `with_transform` it reads the text that a row shows, and packing then drops the transform. `remove_columns`
    drops columns of the input, never new ones of the same name.
    """
    map_options = {name: options.pop(name) for name in _MAP_OPTIONS if name in options}
    job = tokenize_job(
        _fastest(tokenizer),
        column,
        options.pop("remove_columns", None),
        pair_column=pair_column,
        segment_columns=segment_columns,
        char_spans_column=char_spans_column,
        label_spans_column=label_spans_column,
        word_labels_column=word_labels_column,
        target_spans_column=target_spans_column,
        pack=pack,
        **options,
    )
    if isinstance(dataset, DatasetDict | IterableDatasetDict):
        if "cache_file_name" in map_options:
            raise ValueError("One cache_file_name cannot serve every split. Tokenize the splits one at a time.")
        return type(dataset)({name: _tokenized(split, job, map_options) for name, split in dataset.items()})
    return _tokenized(dataset, job, map_options)


def _fastest(tokenizer: PreTrainedTokenizerBase) -> Tokenizer:
    if isinstance(tokenizer, Tokenizer) or not isinstance(tokenizer, PreTrainedTokenizerBase):
        return as_ours(tokenizer)
    try:
        return load_tokenizer(tokenizer)
    except Unsupported:  # It has rules of its own, as for decoding. `as_ours` warns of any that encoding would need.
        return as_ours(tokenizer)


def _tokenized(dataset: Any, job: TokenizeJob, map_options: dict[str, Any]) -> Any:
    if is_ray_dataset(dataset):
        _refuse(map_options, "a Ray dataset, whose work Ray schedules")
        # A fault in the options shows here, and not first in a worker. Labels may have their names in the schema.
        labelled = job.inputs.keys() & LABELLED
        job.no_tokens(no_rows(dataset, job.reads) if labelled else None)
        work = with_label_names(job, dataset) if labelled else job
        return run_on_ray(dataset, work, job.reads, numbered=job.has_windows)
    if not isinstance(dataset, Dataset | IterableDataset):
        raise TypeError(f"Got a {type(dataset).__name__}. Give a Dataset, or for a list of texts use encode_arrow.")
    job = replace(job, reader=ColumnReader.of(dataset))
    features, new = None, Features.from_arrow_schema(job.no_tokens().schema)
    if (old := dataset.features) is not None:
        for name in job.reads if job.reader.transform is None else ():
            check_column(name, old)
        features = Features(job.joined(old, {name: old[name] for name in job.carried(old, new)}, new))
    features = new if job.pack else features
    if isinstance(dataset, IterableDataset):
        batch_size = map_options.get("batch_size", _BATCH_ROWS)
        _refuse(map_options | {"batch_size": None}, "a streaming set, which is tokenized as read")
        mapped = (_pack_stream if job.pack else _map_stream)(dataset, job, features, batch_size)
        return mapped.with_format(dataset._formatting and dataset._formatting.format_type)
    mapped = _map_stored(dataset.with_format("arrow"), job, features, map_options)
    if job.pack and job.reader.transform is not None:  # the columns that it reads are gone
        return mapped.with_format(None)
    format = dataset.format
    hidden = set(dataset.column_names) - set(format["columns"])
    shown = [name for name in mapped.column_names if name not in hidden] if hidden else None
    return mapped.with_format(format["type"], shown, format["output_all_columns"], **format["format_kwargs"])


def _refuse(map_options: dict[str, Any], kind: str) -> None:
    for name, value in map_options.items():
        if value is not None:
            raise TypeError(f"{name}= does not apply to {kind}. Remove it.")


def _map_stream(dataset: IterableDataset, job: TokenizeJob, features: Features | None, batch_size: int) -> Any:
    options = {"batched": True, "batch_size": batch_size, "with_indices": True, "features": features}
    if dataset._ex_iterable.iter_arrow is not None:
        mapped = dataset.with_format("arrow").map(_sharing_values, fn_kwargs={"job": job}, **options)
        # When a later step reads this `map` a row at a time, its indices count the rows it gives, not those it takes.
        # So another `map` stands between them, which reads it by batches.
        return mapped.map(_unchanged, **options | {"with_indices": False}) if job.has_windows else mapped
    # Rows that are made in Python stay so, since they may hold what Arrow cannot.
    return dataset.with_format(None).map(_as_lists, fn_kwargs={"job": job}, remove_columns=job.removed, **options)


def _pack_stream(dataset: IterableDataset, job: TokenizeJob, features: Features | None, batch_size: int) -> Any:
    """A stream's `map` cannot tell its last batch, so this is a new stream, of one shard, that reads the old."""
    source = dataset.with_format(None if dataset._ex_iterable.iter_arrow is None else "arrow")
    # To `map`, None or a size below 1 means all rows at once. `iter` has no such value, and the rows come out the same.
    arguments = {"source": source, "job": job, "batch_size": batch_size if (batch_size or 0) > 0 else _BATCH_ROWS}
    return IterableDataset.from_generator(_packed_rows, features, arguments, split=dataset.split or Split.TRAIN)


def _packed_rows(source: IterableDataset, job: TokenizeJob, batch_size: int) -> Iterator[dict[str, Any]]:
    def tables() -> Iterator[pa.Table]:
        for index, batch in enumerate(source.iter(batch_size)):
            count = len(batch if isinstance(batch, pa.Table) else next(iter(batch.values())))
            yield job.tokens(batch, count, index * batch_size)

    for table in packed(tables(), job.pack or 0):
        yield from table.to_pylist()


def _sharing_values(table: pa.Table, indices: list[int], job: TokenizeJob) -> pa.Table:
    """A stream writes nothing, so its windows can point at their row's values and need no copies."""
    tokens = job.tokens(table, len(table), indices[0])
    carried = table.select(job.carried(table.column_names, tokens.column_names))
    return pa.table(
        job.joined(table.column_names, shared(carried, source_rows(tokens, indices[0])), columns_of(tokens))
    )


def _unchanged(table: pa.Table) -> pa.Table:
    return table


def _as_lists(batch: dict[str, list[Any]], indices: list[int], job: TokenizeJob) -> dict[str, list[Any]]:
    tokens = job.tokens(batch, len(indices), indices[0])
    rows = source_rows(tokens, indices[0]).tolist()
    carried = {name: [batch[name][row] for row in rows] for name in job.carried(batch, tokens.column_names)}
    return job.joined(batch, carried, tokens.to_pydict())


class _ManyPiecesError(Exception):
    """`map` takes one table for each batch, and this batch's would be too large."""


def _in_one_piece(table: pa.Table, indices: list[int], job: TokenizeJob) -> pa.Table:
    pieces = job(table, indices[0])
    first = next(pieces)
    if next(pieces, None) is not None:
        raise _ManyPiecesError
    return first


def _batch_rows(dataset: Dataset, job: TokenizeJob) -> int:
    """Each batch costs a fixed time, so short rows go more at once than in `map`, where no result depends on that."""
    may_depend = job.options.get("padding") or job.reader.transform is not None
    may_be_large = job.has_windows or dataset._indices is not None  # sorting can bring all long rows together
    if may_depend or may_be_large:
        return _BATCH_ROWS
    row_bytes = max(batch.nbytes // len(batch) for batch in dataset.data.to_batches(_BATCH_ROWS) if len(batch))
    return max(_BATCH_ROWS, min(_BATCH_BYTES // (row_bytes + 1), _MOST_BATCH_ROWS))


def _map_stored(dataset: Dataset, job: TokenizeJob, features: Any, map_options: dict[str, Any]) -> Dataset:
    if len(dataset) == 0:  # `map` would skip the function, and add no columns
        return Dataset.from_dict({name: [] for name in features}, features, split=dataset.split)
    options = {"batched": True, "with_indices": True, "batch_size": _batch_rows(dataset, job)} | map_options
    if job.pack:
        return _pack_stored(dataset, job, job.pack, options | {"features": features})
    try:
        return dataset.map(_in_one_piece, fn_kwargs={"job": job}, features=features, **options)
    except _ManyPiecesError:
        pass

    # The tokens alone first, and then each piece of them with its copies.
    tokens = _map_tokens(dataset, job, options)
    carried = dataset.select_columns(job.carried(dataset.column_names, tokens.column_names))
    rows = tokens.data[SAMPLE].to_numpy()
    pieces = []
    for first_row in range(0, len(carried), _MEASURED_ROWS):
        start, stop = rows.searchsorted([first_row, first_row + _MEASURED_ROWS]).tolist()
        with rows_counted_from(first_row):
            found = job.repeats.pieces(carried[first_row : first_row + _MEASURED_ROWS], rows[start:stop] - first_row)
        pieces += [slice(start + piece.start, start + piece.stop) for piece in found]

    def write(_: pa.Table, indices: list[int]) -> pa.Table:
        piece = pieces[indices[0]]
        first, last = rows[piece][[0, -1]].tolist()
        copies = repeated(carried[first : last + 1], rows[piece] - first)
        return pa.table(job.joined(dataset.column_names, copies, columns_of(tokens[piece])))

    options |= {"batch_size": 1, "num_proc": None, "new_fingerprint": Hasher.hash([tokens._fingerprint, "repeats"])}
    return tokens.select(range(len(pieces))).map(write, features=features, **options)


def _pack_stored(dataset: Dataset, job: TokenizeJob, length: int, options: dict[str, Any]) -> Dataset:
    arguments: dict[str, Any] = {"job": job, "packer": Packer(length), "rows": len(dataset)}
    if (options.get("num_proc") or 1) > 1:  # Each process would end with a short row, so they only tokenize.
        dataset, arguments["job"] = _map_tokens(dataset, job, options), None
    return dataset.map(_pack_batch, fn_kwargs=arguments, **options | {"num_proc": None})


def _pack_batch(table: pa.Table, indices: list[int], job: TokenizeJob | None, packer: Packer, rows: int) -> pa.Table:
    return packer.add(_tokens_alone(table, indices, job) if job else table, last=indices[-1] == rows - 1)


def _map_tokens(dataset: Dataset, job: TokenizeJob, options: dict[str, Any]) -> Dataset:
    """The first of two passes. Only on request does its result stay in memory."""
    placed = dataset.cache_files or options.get("keep_in_memory")
    scratch = None if placed else os.path.join(get_temporary_cache_files_directory(), f"{uuid.uuid4().hex}.arrow")
    return dataset.map(_tokens_alone, fn_kwargs={"job": job}, **options | {"cache_file_name": scratch})


def _tokens_alone(table: pa.Table, indices: list[int], job: TokenizeJob) -> pa.Table:
    return job.tokens(table, len(table), indices[0])
