"""Tokenizes columns of a dataset, Arrow to Arrow."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict
from datasets.fingerprint import Hasher, get_temporary_cache_files_directory
from transformers import PreTrainedTokenizerBase

from hf_tokembed.data.columns import ColumnReader, as_names, as_values, check_column, segments_of
from hf_tokembed.data.ray import is_ray_dataset, no_rows, run_on_ray
from hf_tokembed.data.repeats import Repeats, repeated, shared
from hf_tokembed.errors import rows_counted_from
from hf_tokembed.tokenization.document import Unsupported
from hf_tokembed.tokenization.loading import load_tokenizer
from hf_tokembed.tokenization.tagged import as_ours
from hf_tokembed.tokenization.tokenizer import Tokenizer

_SAMPLE = "overflow_to_sample_mapping"
_LABELLED = ("char_spans", "label_spans", "word_labels", "target_spans")
# Each argument of a call that has a value per row, and the argument here that names its column.
_COLUMN_ARGUMENTS = {"text_pair": "pair_column", "segments": "segment_columns"} | {
    name: f"{name}_column" for name in _LABELLED
}
_MAP_OPTIONS = (
    "batch_size",
    "cache_file_name",
    "desc",
    "keep_in_memory",
    "load_from_cache_file",
    "num_proc",
    "writer_batch_size",
)
_REMOVE = "Leave it out with remove_columns=[{name!r}]."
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
    **options: Any,
) -> Any:
    """Add token columns to a `Dataset`, a `DatasetDict`, a streaming set or a Ray dataset.

    Each `*_column` names the column for that argument of a call. `segment_columns` take the place of `column`, and one
    that holds lists gives several texts. A `ClassLabel` supplies the labels' names, and `label2id` if none is given.

    The other columns stay, repeated for each window, and so does the set's format. `options` are those of a call
    to the tokenizer, or these of `Dataset.map`: batch_size, cache_file_name, desc, keep_in_memory,
    load_from_cache_file, num_proc, remove_columns and writer_batch_size. Of those, a streaming set takes
    batch_size and remove_columns.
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
        **options,
    )
    if isinstance(dataset, DatasetDict | IterableDatasetDict):
        if "cache_file_name" in map_options:
            raise ValueError("One cache_file_name cannot serve every split. Tokenize the splits one at a time.")
        return type(dataset)({name: _tokenized(split, job, map_options) for name, split in dataset.items()})
    return _tokenized(dataset, job, map_options)


def tokenize_job(
    tokenizer: Tokenizer, column: str, removed: str | Iterable[str] | None = (), remedy: str = _REMOVE, **options: Any
) -> "TokenizeJob":
    """`options` are those of `tokenize_dataset`, but for `map`'s. `remedy` says how to leave out the column `name`."""
    for argument in _COLUMN_ARGUMENTS.keys() & options.keys():
        raise TypeError(
            f"tokenize_dataset reads {argument} from a column. Name that with {_COLUMN_ARGUMENTS[argument]}=."
        )
    given = {argument: options.pop(name, None) for argument, name in _COLUMN_ARGUMENTS.items()}
    segment_columns = as_names("segment_columns", given.pop("segments"))
    inputs = {} if segment_columns else {"text": column}
    inputs |= {argument: name for argument, name in given.items() if name is not None}
    names = [removed] if isinstance(removed, str) else list(removed or ())
    return TokenizeJob(tokenizer, inputs, segment_columns, names, options, Repeats("window", remedy))


@dataclass(frozen=True)
class TokenizeJob:
    """A table to the same table with token columns. Rows count from `first_row`, in errors and the windows' mapping."""

    tokenizer: Tokenizer
    inputs: dict[str, str]  # a call's argument -> its column
    segment_columns: list[str]
    removed: list[str]
    options: dict[str, Any]
    repeats: Repeats
    reader: ColumnReader = field(default_factory=ColumnReader)

    def __call__(self, table: pa.Table, first_row: int) -> Iterator[pa.Table]:
        tokens = self.tokens(table, len(table), first_row)
        carried = table.select(self.carried(table.column_names, tokens.column_names))
        rows = _source_rows(tokens, first_row)
        with rows_counted_from(first_row):
            pieces = self.repeats.pieces(carried, rows)
        for piece in pieces:
            joined = self.joined(table.column_names, repeated(carried, rows[piece]), _columns(tokens[piece]))
            yield pa.table(joined, metadata=table.schema.metadata)

    @property
    def has_windows(self) -> bool:
        return bool(self.options.get("return_overflowing_tokens"))

    @property
    def reads(self) -> list[str]:
        return [*self.segment_columns, *self.inputs.values()]

    def tokens(self, batch: pa.Table | Mapping[str, Any], count: int, first_row: int) -> pa.Table:
        columns = self.reader.read(batch, self.reads)
        if not count:
            return self.no_tokens(batch)
        arguments = {argument: columns[name] for argument, name in self.inputs.items()}
        words = bool(self.options.get("is_split_into_words"))
        for name in self.segment_columns or [self.inputs["text"]]:
            if words and isinstance(
                as_values(columns[name][:1])[0], str
            ):  # A call would take them for one text's words.
                raise TypeError(
                    f"The column {name!r} holds strings, not lists of words. Remove is_split_into_words=True."
                )
        if self.segment_columns:
            arguments["segments"] = segments_of([columns[name] for name in self.segment_columns], words=words)
        with rows_counted_from(first_row):
            tokens = self._encode(batch, arguments)
        if self.has_windows:
            tokens = pa.table(_columns(tokens) | {_SAMPLE: pc.add(tokens[_SAMPLE], first_row)})
        return tokens

    def no_tokens(self, batch: object = None) -> pa.Table:
        """The new columns with no rows. This checks the options."""
        # Among split words, an empty list is one text.
        rows: list[Any] = [[]] if self.options.get("is_split_into_words") and not self.segment_columns else []
        arguments = dict.fromkeys([*self.inputs, "segments"] if self.segment_columns else self.inputs, rows)
        return self._encode(batch, arguments).slice(0, 0)

    def _encode(self, batch: object, arguments: dict[str, Any]) -> pa.Table:
        found = {name: self.reader.label_names(batch, self.inputs[name]) for name in self.inputs.keys() & _LABELLED}
        options = {"label_names": found} | self.options if any(found.values()) else self.options
        return self.tokenizer.encode_arrow(**arguments, **options)

    def carried(self, names: Iterable[str], new: Iterable[str]) -> list[str]:
        """Which of the input's columns stay as they are."""
        gone = {*(check_column(name, names) for name in self.removed), *new}
        return [name for name in names if name not in gone]

    def joined(self, names: Iterable[str], carried: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
        """As in `map`, a new column that replaces one of the input's `names` takes its place."""
        return {name: carried.get(name) for name in names if name not in self.removed} | dict(new)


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
        job.no_tokens(no_rows(dataset, job.reads) if job.inputs.keys() & _LABELLED else None)
        return run_on_ray(dataset, job, job.reads, numbered=job.has_windows)
    if not isinstance(dataset, Dataset | IterableDataset):
        raise TypeError(f"Got a {type(dataset).__name__}. Give a Dataset, or for a list of texts use encode_arrow.")
    job = replace(job, reader=ColumnReader.of(dataset))
    features, new = None, Features.from_arrow_schema(job.no_tokens().schema)
    if (old := dataset.features) is not None:
        for name in job.reads if job.reader.transform is None else ():
            check_column(name, old)
        features = Features(job.joined(old, {name: old[name] for name in job.carried(old, new)}, new))
    if isinstance(dataset, IterableDataset):
        batch_size = map_options.get("batch_size", 1000)
        _refuse(map_options | {"batch_size": None}, "a streaming set, which is tokenized as read")
        mapped = _map_stream(dataset, job, features, batch_size)
        return mapped.with_format(dataset._formatting and dataset._formatting.format_type)
    mapped = _map_stored(dataset.with_format("arrow"), job, features, map_options)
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
        return dataset.with_format("arrow").map(_sharing_values, fn_kwargs={"job": job}, **options)
    # Rows that are made in Python stay so, since they may hold what Arrow cannot.
    return dataset.with_format(None).map(_as_lists, fn_kwargs={"job": job}, remove_columns=job.removed, **options)


def _sharing_values(table: pa.Table, indices: list[int], job: TokenizeJob) -> pa.Table:
    """A stream writes nothing, so its windows can point at their row's values and need no copies."""
    tokens = job.tokens(table, len(table), indices[0])
    carried = table.select(job.carried(table.column_names, tokens.column_names))
    return pa.table(job.joined(table.column_names, shared(carried, _source_rows(tokens, indices[0])), _columns(tokens)))


def _as_lists(batch: dict[str, list[Any]], indices: list[int], job: TokenizeJob) -> dict[str, list[Any]]:
    tokens = job.tokens(batch, len(indices), indices[0])
    rows = _source_rows(tokens, indices[0]).tolist()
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


def _map_stored(dataset: Dataset, job: TokenizeJob, features: Any, map_options: dict[str, Any]) -> Dataset:
    if len(dataset) == 0:  # `map` would skip the function, and add no columns
        return Dataset.from_dict({name: [] for name in features}, features, split=dataset.split)
    options = {"batched": True, "with_indices": True} | map_options
    try:
        return dataset.map(_in_one_piece, fn_kwargs={"job": job}, features=features, **options)
    except _ManyPiecesError:
        pass

    # The tokens alone first, and then each piece of them with its copies. Only on request does that stay in memory.
    placed = dataset.cache_files or options.get("keep_in_memory")
    scratch = None if placed else os.path.join(get_temporary_cache_files_directory(), f"{uuid.uuid4().hex}.arrow")
    tokens = dataset.map(_tokens_alone, fn_kwargs={"job": job}, **options | {"cache_file_name": scratch})
    carried = dataset.select_columns(job.carried(dataset.column_names, tokens.column_names))
    rows = tokens.data[_SAMPLE].to_numpy()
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
        return pa.table(job.joined(dataset.column_names, copies, _columns(tokens[piece])))

    options |= {"batch_size": 1, "num_proc": None, "new_fingerprint": Hasher.hash([tokens._fingerprint, "repeats"])}
    return tokens.select(range(len(pieces))).map(write, features=features, **options)


def _tokens_alone(table: pa.Table, indices: list[int], job: TokenizeJob) -> pa.Table:
    return job.tokens(table, len(table), indices[0])


def _source_rows(tokens: pa.Table, first_row: int) -> np.ndarray:
    return tokens[_SAMPLE].to_numpy() - first_row if _SAMPLE in tokens.column_names else np.arange(len(tokens))


def _columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))
