"""What `embed` and `predict_spans` share: rows from any source, read a chunk at a time, into a `Dataset` or a job."""

import itertools
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple

import datasets
import numpy as np
import pyarrow as pa
from datasets.fingerprint import get_temporary_cache_files_directory
from transformers import PreTrainedTokenizerBase

from hf_tokembed.data.columns import ColumnReader, as_names, as_values, check_column, segments_of
from hf_tokembed.data.ray import Job, is_ray_dataset, run_on_ray
from hf_tokembed.data.repeats import Repeats, repeated
from hf_tokembed.data.windows import Chunk, Reader
from hf_tokembed.errors import RowTypeError, rows_counted_from
from hf_tokembed.tokenization.spans import read_spans

# Windows are sorted by length within a chunk, and only one chunk is in memory.
_CHUNK_ROWS = 4096
_CHUNK_CHARS = 2**18
_READ_ROWS = 256
_MISSING = object()
_SURROGATE = re.compile("[\ud800-\udfff]")


class Listener(NamedTuple):
    on_progress: Callable[[int], object]  # gets each count of rows finished
    on_plan: Callable[[np.ndarray], object]  # gets each result's row, if those are known before the model runs


class Task:
    """Turns each chunk into a table with a `row` column. Building one checks its options.

    `spans` maps each argument that gives spans to a list for each row, a column's name, or None.
    """

    head: ClassVar[bool]
    doing: ClassVar[str]
    noun: str  # what a row of the result is for

    def __init__(
        self,
        model: Any,
        tokenizer: PreTrainedTokenizerBase,
        spans: Mapping[str, Any],
        segment_columns: str | Sequence[str] | None,
        **options: Any,
    ) -> None:
        self.spans = {argument: given for argument, given in spans.items() if given is not None}
        self.segment_columns = as_names("segment_columns", segment_columns)
        self.reader = Reader(model, tokenizer, head=self.head, segments=len(self.segment_columns), **options)

    def results(self, chunk: Chunk, listener: Listener) -> tuple[np.ndarray, dict[str, pa.Array]]:
        """The text that each result lies in, and the columns from `start` on."""
        raise NotImplementedError

    def run(self, source: Any, column: str) -> Any:
        """The results for the `texts` argument of `embed`, with a progress bar."""
        if is_ray_dataset(source):
            job, reads = self.job(column), self._reads(column)
            gpus = int(self.reader.device.type == "cuda")
            return run_on_ray(source.select_columns(reads), job, reads, numbered=True, gpus=gpus)
        total = 1 if isinstance(source, str) else len(source) if isinstance(source, Sized) else None
        # datasets' bar, so that datasets.disable_progress_bars() covers it.
        with datasets.utils.tqdm(total=total, desc=self.doing, unit=" texts") as bar:
            return _collect(self.tables(source, column, on_progress=bar.update))

    def job(self, column: str, keep: Sequence[str] = ()) -> Job:
        """The task on a table. Those of the columns `keep` that it has are copied beside each result."""
        for argument, given in self.spans.items():
            if not isinstance(given, str):
                raise TypeError(f"With a Ray dataset, {argument} must be the name of one of its columns.")
        return lambda table, first_row: self.tables(table, column, keep=keep, first_row=first_row)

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
        for rows in _runs(texts, spans):
            own, kept = kept[: len(rows)], kept[len(rows) :]
            with rows_counted_from(first_row):
                chunk = self._chunk(rows, label_names)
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
        else:
            texts = _checked_iterable("texts", source, "strings, or one split of a dataset")
        for argument, given in spans.items():
            _checked_iterable(argument, given, "lists of (start, end, label). A column's name needs a dataset")
        return texts, spans, label_names

    def _chunk(self, rows: list[list[Any]], label_names: dict[str, Any]) -> Chunk:
        given = (row[0] if self.segment_columns else row[:1] for row in rows)
        texts = [[_checked_text(text, row) for text in texts] for row, texts in enumerate(given)]
        spans = {
            argument: read_spans(argument, [row[at] for row in rows], label_names.get(argument), labelled=False)
            for at, argument in enumerate(self.spans, 1)
        }
        return Chunk(texts, spans)


def stripped(chunk: Chunk, texts: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """[stretches, 2]: the characters of each stretch of a text, without the white space at its ends."""
    found = []
    for text, start, end in zip(texts.tolist(), starts.tolist(), ends.tolist(), strict=True):
        rest = chunk.texts[text][start:end].lstrip()
        found.append((end - len(rest), end - len(rest) + len(rest.rstrip())))
    return np.array(found, np.int64).reshape(-1, 2)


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


def _runs(texts: Iterable[Any], spans: dict[str, Iterable[Any]]) -> Iterator[list[list[Any]]]:
    """Runs of rows, each its text and then its spans. Empty input gives one empty run, which carries the schema."""
    run: list[list[Any]] = []
    size = 0
    for count, values in enumerate(itertools.zip_longest(texts, *spans.values(), fillvalue=_MISSING)):
        row = [value.as_py() if isinstance(value, pa.Scalar) else value for value in values]
        for argument, given in zip(spans, row[1:], strict=True):
            if (row[0] is _MISSING) != (given is _MISSING):
                short = "texts" if row[0] is _MISSING else argument
                raise ValueError(f"{short} ends first, after {count} rows. Give {argument} one list for each text.")
        if len(run) == _CHUNK_ROWS or size >= _CHUNK_CHARS:
            yield run
            run, size = [], 0
        run.append(row)
        size += sum(len(text) for text in (row[0] if isinstance(row[0], list) else row[:1]) if isinstance(text, str))
    yield run


def _beside(results: pa.Table, columns: dict[str, pa.ChunkedArray]) -> pa.Table:
    for name, values in columns.items():
        while name in results.column_names:
            name = f"source_{name}"
        results = results.append_column(name, values)
    return results


def _collect(tables: Iterator[pa.Table]) -> datasets.Dataset:
    """One table stays in memory. More go to a file that is mapped, and that datasets deletes when Python exits."""
    first, second = next(tables), next(tables, None)
    if second is None:
        # Without a fingerprint, datasets would hash every vector to make one.
        return datasets.Dataset(first, fingerprint=uuid.uuid4().hex)
    handle, path = tempfile.mkstemp(".arrow", "results-", get_temporary_cache_files_directory())
    try:
        with open(handle, "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
            for table in itertools.chain([first, second], tables):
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


def _checked_text(text: object, row: int) -> str:
    if not isinstance(text, str):
        raise RowTypeError(row, f"the text is {text!r:.80}, not a string. Drop it, or use an empty string.")
    # Arrow takes no lone surrogate in a word's label. Its replacement keeps the offsets.
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
