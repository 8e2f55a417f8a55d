"""What `embed` and `predict_spans` share: rows from any source, read a chunk at a time, into a `Dataset` or a job."""

import itertools
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from operator import itemgetter, length_hint
from typing import Any, ClassVar, NamedTuple

import datasets
import numpy as np
import pyarrow as pa
import torch
from datasets.fingerprint import get_temporary_cache_files_directory
from torch import nn

from hf_tokembed.data.columns import ColumnReader, as_names, as_values, check_column, segments_of
from hf_tokembed.data.ray import Job, is_ray_dataset, run_on_ray, with_label_names
from hf_tokembed.data.repeats import Repeats, repeated
from hf_tokembed.data.windows import Chunk
from hf_tokembed.errors import RowTypeError, rows_counted_from
from hf_tokembed.tokenization.spans import read_spans

# Windows are sorted by length within a chunk, and only one chunk is in memory.
_CHUNK_ROWS = 4096
_CHUNK_CHARS = 2**18
_READ_ROWS = 256


class Listener(NamedTuple):
    on_progress: Callable[[int], object]  # gets each count of rows finished
    on_plan: Callable[[np.ndarray], object]  # gets each result's row, if those are known before the model runs


class Task:
    """Turns each chunk into a table with a `row` column. Building one checks its options.

    `spans` maps each argument that gives spans to a list for each row, a column's name, or None.
    """

    doing: ClassVar[str]
    noun: str  # what a row of the result is for
    weights: nn.Module  # all that it runs
    device: torch.device
    chunk_scale = 1
    bytes_in_memory = 0  # how large a result of several chunks may be, and still not go to a file

    def __init__(self, spans: Mapping[str, Any], segment_columns: str | Sequence[str] | None) -> None:
        self.spans = {argument: given for argument, given in spans.items() if given is not None}
        self.segment_columns = as_names("segment_columns", segment_columns)

    def results(self, chunk: Chunk, listener: Listener) -> tuple[np.ndarray, dict[str, pa.Array]]:
        """The text that each result lies in, and the columns from `start` on."""
        raise NotImplementedError

    def report(self) -> None:
        """Warn of what was counted since the last report."""

    def run(self, source: Any, column: str) -> Any:
        """The results for the `texts` argument of `embed`, with a progress bar."""
        if is_ray_dataset(source):
            job, reads = self.job(column, reports=True), self._reads(column)
            job = with_label_names(job, source) if self.spans else job
            gpus = int(self.device.type == "cuda")
            return run_on_ray(source.select_columns(reads), job, reads, numbered=True, gpus=gpus)
        total = 1 if isinstance(source, str) else len(source) if isinstance(source, Sized) else None
        # datasets' bar, so that datasets.disable_progress_bars() covers it.
        with datasets.utils.tqdm(total=total, desc=self.doing, unit=" texts") as bar:
            results = _collect(self.tables(source, column, on_progress=bar.update), self.bytes_in_memory)
        self.report()
        return results

    def job(self, column: str, keep: Sequence[str] = (), *, reports: bool = False) -> Job:
        """The task on a table. Those of the columns `keep` that it has are copied beside each result."""
        for argument, given in self.spans.items():
            if not isinstance(given, str):
                raise TypeError(f"With a Ray dataset, {argument} must be the name of one of its columns.")

        def job(table: pa.Table, first_row: int) -> Iterator[pa.Table]:
            yield from self.tables(table, column, keep=keep, first_row=first_row)
            if reports:
                self.report()

        return job

    def tables(
        self,
        source: Any,
        column: str = "text",
        *,
        keep: Sequence[str] = (),
        first_row: int = 0,
        on_progress: Callable[[int], object] = lambda count: None,
    ) -> Iterator[pa.Table]:
        """The results as one table or more, reading `source` lazily. Its rows count from `first_row`."""
        texts, spans, label_names = self._inputs(source, column)
        kept = source.select([name for name in keep if name in source.column_names]) if keep else pa.table({})
        repeats = Repeats(self.noun, "Leave it out of --keep: row, start and end point into the input.")
        for rows, row_spans in _runs(texts, spans, self.chunk_scale, bool(self.segment_columns)):
            own, kept = kept[: len(rows)], kept[len(rows) :]
            with rows_counted_from(first_row):
                chunk = self._chunk(rows, row_spans, label_names)
                found, columns = self.results(chunk, Listener(on_progress, partial(repeats.pieces, own)))
                found_rows = chunk.text_rows[found]
                pieces = repeats.pieces(own, found_rows)
            where = {"row": found_rows + first_row}
            if self.segment_columns:
                in_none = columns["start"].is_null().to_numpy(zero_copy_only=False)
                where["segment"] = pa.array(found - chunk.first_texts[found_rows], mask=in_none)
            results = pa.table(where | columns)
            for piece in pieces:
                yield _beside(results[piece], repeated(own, found_rows[piece]))
            first_row += len(rows)

    def _reads(self, column: str) -> list[str]:
        named = (given for given in self.spans.values() if isinstance(given, str))
        return list(dict.fromkeys([*(self.segment_columns or [column]), *named]))

    def _inputs(self, source: Any, column: str) -> tuple[Iterable[Any], dict[str, Any], dict[str, Any]]:
        """An iterable of texts, one of spans for each argument, and the names of those spans' `ClassLabel`."""
        texts: Iterable[Any]
        spans, label_names = dict(self.spans), {}
        if isinstance(source, datasets.Dataset | datasets.IterableDataset) or hasattr(source, "columns"):
            reader = ColumnReader.of(source)
            named = {argument: name for argument, name in spans.items() if isinstance(name, str)}
            wanted = [None if self.segment_columns else column, *named.values()]
            texts, *columns = _columns(source, reader, self._reads(column), self.segment_columns, wanted)
            spans |= zip(named, columns, strict=True)
            label_names = {argument: reader.label_names(source, name) for argument, name in named.items()}
        elif self.segment_columns:
            raise TypeError(f"segment_columns needs a dataset or a table, but texts is a {type(source).__name__}.")
        elif isinstance(source, str):
            texts, spans = [source], {argument: [given] for argument, given in spans.items()}
        elif isinstance(source, pa.Array | pa.ChunkedArray):
            batches = (source[start : start + _READ_ROWS].to_pylist() for start in range(0, len(source), _READ_ROWS))
            texts = itertools.chain.from_iterable(batches)
        else:
            texts = _checked_iterable("texts", source, "strings, or one split of a dataset")
        for argument, given in spans.items():
            _checked_iterable(argument, given, "lists of (start, end, label). A column's name needs a dataset")
        return texts, spans, label_names

    def _chunk(self, rows: list[Any], given: dict[str, list[Any]], label_names: dict[str, Any]) -> Chunk:
        if self.segment_columns:
            texts = [_checked_text(text, row) for row, texts in enumerate(rows) for text in texts]
        else:
            texts = rows if set(map(type, rows)) == {str} else list(map(_checked_text, rows, itertools.count()))
        spans = {
            argument: read_spans(argument, values, label_names.get(argument), labelled=False)
            for argument, values in given.items()
        }
        return Chunk(texts, spans, list(map(len, rows)) if self.segment_columns else None)


def _columns(
    table: Any, reader: ColumnReader, names: list[str], segment_columns: list[str], wanted: list[str | None]
) -> list[Iterator[Any]]:
    """An iterator for each of `wanted`, which is one of `names`, or None for each row's segments.

    They share one pass over the table, since a stream or a transform may give other rows in the next.
    """
    if isinstance(table, datasets.Dataset | datasets.IterableDataset):
        if reader.transform is None and table.column_names is not None:
            table = table.select_columns([check_column(name, table.column_names) for name in names])
        batches = table.with_format("arrow" if isinstance(table, datasets.Dataset) else None).iter(_READ_ROWS)
    elif isinstance(table, pa.Table):
        batches = (table[start : start + _READ_ROWS] for start in range(0, max(len(table), 1), _READ_ROWS))
    else:
        known = getattr(table, "column_names", table.columns)
        batches = [{name: table[check_column(name, known)] for name in names}]

    def read(batch: Any) -> dict[Any, Any]:
        columns = reader.read(batch, names)
        found = columns | {None: segments_of([columns[name] for name in segment_columns]) if segment_columns else ()}
        return {key: as_values(found[key]) for key in wanted}

    copies = zip(wanted, itertools.tee(map(read, batches), len(wanted)), strict=True)
    return [itertools.chain.from_iterable(map(itemgetter(key), copy)) for key, copy in copies]


def _runs(
    texts: Iterable[Any], spans: dict[str, Iterable[Any]], scale: int, has_segments: bool
) -> Iterator[tuple[list[Any], dict[str, list[Any]]]]:
    """Runs of rows, as their texts and each argument's spans. Empty input gives one empty run, for the schema.

    Iterators do the work for each row, since a table's vectors take less time than a loop in Python would.
    """
    texts, spans = iter(texts), {argument: iter(given) for argument, given in spans.items()}
    size: Any = (lambda row: sum(map(length_hint, row))) if has_segments else length_hint
    most_chars, done = scale * _CHUNK_CHARS, 0
    while True:
        measured, kept = itertools.tee(itertools.islice(texts, scale * _CHUNK_ROWS))
        within = list(itertools.takewhile(most_chars.__gt__, itertools.accumulate(map(size, measured))))
        run = list(itertools.islice(kept, len(within) + 1))
        is_last = len(run) == len(within) < scale * _CHUNK_ROWS
        given = {argument: list(itertools.islice(values, len(run) + is_last)) for argument, values in spans.items()}
        for argument, values in given.items():
            if len(values) != len(run):
                short, count = ("texts", len(run)) if len(values) > len(run) else (argument, len(values))
                raise ValueError(
                    f"{short} ends first, after {done + count} rows. Give {argument} one list for each text."
                )
        if run or not done:
            yield run, given
        if is_last:
            return
        done += len(run)


def _beside(results: pa.Table, columns: dict[str, pa.ChunkedArray]) -> pa.Table:
    for name, values in columns.items():
        while name in results.column_names:
            name = f"source_{name}"
        results = results.append_column(name, values)
    return results


def _collect(tables: Iterator[pa.Table], most_bytes: int) -> datasets.Dataset:
    """One table, or `most_bytes`, stays in memory. More go to a file that is mapped, and deleted when Python exits."""
    held = [next(tables)]
    for table in tables:
        held.append(table)
        if sum(table.nbytes for table in held) > most_bytes:
            break
    else:
        # Without a fingerprint, datasets would hash every vector to make one.
        return datasets.Dataset(pa.concat_tables(held), fingerprint=uuid.uuid4().hex)
    handle, path = tempfile.mkstemp(".arrow", "results-", get_temporary_cache_files_directory())
    try:
        with open(handle, "wb") as file, pa.ipc.new_stream(file, held[0].schema) as writer:
            for table in itertools.chain(held, tables):
                writer.write_table(table)
    except BaseException:
        os.unlink(path)
        raise
    return datasets.Dataset.from_file(path)


def _checked_iterable(name: str, value: Any, wanted: str) -> Any:
    # Iterating a mapping, such as a DatasetDict, would give its keys.
    if isinstance(value, str | bytes | Mapping) or not (isinstance(value, Iterable) or hasattr(value, "__getitem__")):
        raise TypeError(f"{name} is a {type(value).__name__}. Give an iterable of {wanted}.")
    return value


def _as_python(value: object) -> object:
    return value.as_py() if isinstance(value, pa.Scalar) else value


def _checked_text(given: object, row: int) -> str:
    if not isinstance(text := _as_python(given), str):
        raise RowTypeError(row, f"the text is {text!r:.80}, not a string. Drop it, or use an empty string.")
    return text
