"""`embed`: texts of any length to one vector per text, segment, word or tagged span."""

import itertools
import os
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from operator import itemgetter
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import torch
from datasets.fingerprint import get_temporary_cache_files_directory

from hf_tokembed.data.columns import ColumnReader, check_column
from hf_tokembed.data.embed_documents import Document, DocumentReader
from hf_tokembed.data.embed_encoder import Encoder
from hf_tokembed.data.embed_units import UNITS
from hf_tokembed.data.embed_windows import cut_windows
from hf_tokembed.data.ray import Job, is_ray_dataset, run_on_ray
from hf_tokembed.data.repeats import Repeats, repeated
from hf_tokembed.errors import check_choice

POOLINGS = ("mean", "max", "first")

# Texts are sorted by length within a chunk, and only one chunk is in memory.
_CHUNK_TEXTS = 4096
_CHUNK_CHARS = 2**18
_MISSING = object()


def embed(
    model: Any,
    tokenizer: Any,
    texts: Any,
    *,
    by: str = "text",
    pooling: str = "mean",
    normalize: bool = False,
    batch_size: int = 32,
    max_length: int | None = None,
    column: str = "text",
    char_spans: Any = None,
    tag_tokens: bool | None = None,
    on_bad_tags: str | None = None,
) -> Any:
    """A `datasets.Dataset` with a row per unit, in input order: `row`, `start`, `end`, `label` and `embedding`.

    `by` is "text", "segment", "word" or "tag", and `pooling` is "mean", "max" or "first". `texts` is an iterable of
    strings, or a table with the text in `column`; `char_spans` is then a list per text, or the name of a column.
    Text past `max_length` tokens, by default the model's limit, is read in overlapping windows. The model sees tag
    tokens if it has rows for them, unless `tag_tokens=False`. A `ray.data.Dataset` gives a `ray.data.Dataset`.
    """
    options: dict[str, Any] = {
        "by": by,
        "pooling": pooling,
        "normalize": normalize,
        "batch_size": batch_size,
        "max_length": max_length,
        "tag_tokens": tag_tokens,
        "on_bad_tags": on_bad_tags,
    }
    if is_ray_dataset(texts):
        if not isinstance(char_spans, str | None):
            raise TypeError("With a Ray dataset, char_spans must be the name of one of its columns.")
        # Checks the options here, where an error is plain, and not first in a worker.
        embed_tables(model, tokenizer, [], char_spans=None if char_spans is None else [], **options)
        reads = [column] if char_spans is None else [column, char_spans]
        job = embed_job(model, tokenizer, column, char_spans, **options)
        return run_on_ray(texts.select_columns(reads), job, reads, numbered=True, gpus=int(model.device.type == "cuda"))
    if isinstance(texts, str):
        texts, char_spans = [texts], None if char_spans is None else [char_spans]
    total = len(texts) if isinstance(texts, Sized) else None
    if isinstance(texts, datasets.Dataset | datasets.IterableDataset) or hasattr(texts, "columns"):
        if isinstance(char_spans, str):
            texts, char_spans = _columns(texts, [column, char_spans])
        else:
            (texts,) = _columns(texts, [column])
    # datasets' bar, so that datasets.disable_progress_bars() covers it.
    with datasets.utils.tqdm(total=total, desc="Embedding", unit=" texts") as bar:
        return _collect(embed_tables(model, tokenizer, texts, char_spans=char_spans, on_progress=bar.update, **options))


def embed_tables(
    model: Any,
    tokenizer: Any,
    texts: Iterable[str],
    *,
    by: str = "text",
    pooling: str = "mean",
    normalize: bool = False,
    batch_size: int = 32,
    max_length: int | None = None,
    char_spans: Iterable[Any] | None = None,
    tag_tokens: bool | None = None,
    on_bad_tags: str | None = None,
    first_row: int = 0,
    on_progress: Callable[[int], object] | None = None,
) -> Iterator[pa.Table]:
    """`embed`'s rows as one table or more, reading `texts` lazily. `on_progress` gets each count of texts finished."""
    check_choice("by", by, tuple(UNITS))
    check_choice("pooling", pooling, POOLINGS)
    _check_count("batch_size", batch_size, 1)
    _check_iterable("texts", texts, "strings, or one split of a dataset")
    if char_spans is not None:
        _check_iterable("char_spans", char_spans, "lists of (start, end, label). A column's name needs a dataset")
    encoder = Encoder(model)
    reader = DocumentReader(tokenizer, encoder.our_config, encoder.rows, tag_tokens=tag_tokens, on_bad_tags=on_bad_tags)
    if by == "tag" and char_spans is None and not reader.tag_ids:
        raise ValueError("by='tag' needs tags. Declare them with tokenizer.add_tags(names), or give char_spans=.")
    limit = encoder.positions()
    if max_length is None:
        max_length = int(min(tokenizer.model_max_length, limit or tokenizer.model_max_length))
    _check_count("max_length", max_length, tokenizer.num_special_tokens_to_add() + 1)
    if limit is not None and max_length > limit:
        raise ValueError(f"max_length is {max_length}, but the model takes {limit} tokens. Lower it or leave it out.")
    job = _Job(encoder, reader, by, pooling, normalize, batch_size, max_length, on_progress or (lambda count: None))
    return job.tables(_chunks(texts, char_spans), first_row)


def embed_job(
    model: Any, tokenizer: Any, column: str, char_spans_column: str | None, keep: Sequence[str] = (), **options: Any
) -> Job:
    """`embed` on a table. Those of the columns `keep` that it has are copied beside each vector."""
    return partial(_embed_table, model, tokenizer, column, char_spans_column, keep, options)


def _embed_table(
    model: Any,
    tokenizer: Any,
    column: str,
    char_spans_column: str | None,
    keep: Sequence[str],
    options: dict[str, Any],
    table: pa.Table,
    first_row: int,
) -> Iterator[pa.Table]:
    columns = ColumnReader().read(table, filter(None, [column, char_spans_column]))
    spans = None if char_spans_column is None else columns[char_spans_column]
    kept = table.select([name for name in keep if name in table.column_names])
    repeats = Repeats(
        options.get("by", "text"), "Leave it out of --keep: `row`, `start` and `end` point into the input."
    )
    for vectors in embed_tables(model, tokenizer, columns[column], char_spans=spans, first_row=first_row, **options):
        rows = vectors["row"].to_numpy() - first_row
        for piece in repeats.pieces(kept, rows, first_row):
            joined = vectors[piece]
            for name, values in repeated(kept, rows[piece]).items():
                while name in joined.column_names:
                    name = f"source_{name}"
                joined = joined.append_column(name, values)
            yield joined


@dataclass
class _Job:
    encoder: Encoder
    reader: DocumentReader
    by: str
    pooling: str
    normalize: bool
    batch_size: int
    max_length: int
    on_progress: Callable[[int], object]

    def tables(self, chunks: Iterator[tuple[list[Any], list[Any] | None]], row: int) -> Iterator[pa.Table]:
        for texts, char_spans in chunks:
            yield self._table(self.reader.read(texts, char_spans, row, words=self.by == "word") if texts else [])
            row += len(texts)

    def _table(self, documents: list[Document]) -> pa.Table:
        windows, positions, window_rows = [], [], []
        ranges = [np.empty((0, 2), dtype=np.int64)]
        rows, chars, labels = [], [], []
        pooled_so_far = 0
        for document in documents:
            units = UNITS[self.by](document, self.reader.sep_id)
            for window in cut_windows(document, self.reader, self.max_length):
                first, last = units.pooled.searchsorted([window.owned.start, window.owned.stop])
                if first < last:
                    windows.append(window)
                    positions.append(units.pooled[first:last] + window.shift)
                    window_rows.append(document.row)
            ranges.append(units.ranges + pooled_so_far)
            pooled_so_far += len(units.pooled)
            rows += [document.row] * len(units.labels)
            chars += units.chars
            labels += units.labels

        windows_left = Counter(window_rows)
        finished = 0

        def on_batch(batch: list[int]) -> None:
            nonlocal finished
            batch_rows = [window_rows[index] for index in batch]
            windows_left.subtract(batch_rows)
            count = sum(not windows_left[row] for row in set(batch_rows))
            finished += count
            self.on_progress(count)

        vectors = self.encoder.pool(
            windows,
            positions,
            np.concatenate(ranges),
            pooling=self.pooling,
            batch_size=self.batch_size,
            on_batch=on_batch,
        )
        self.on_progress(len(documents) - finished)
        if self.normalize:
            vectors = torch.nn.functional.normalize(vectors, dim=1)
        return pa.table(
            {
                "row": pa.array(rows, pa.int64()),
                "start": pa.array([start for start, _ in chars], pa.int64()),
                "end": pa.array([end for _, end in chars], pa.int64()),
                "label": pa.array(labels, pa.string()),
                "embedding": pa.FixedSizeListArray.from_arrays(vectors.float().numpy().ravel(), vectors.shape[1]),
            }
        )


def _chunks(texts: Iterable[Any], char_spans: Iterable[Any] | None) -> Iterator[tuple[list[Any], list[Any] | None]]:
    """Runs of texts with their spans. Empty input gives one empty run, which carries the schema."""
    chunk: list[Any] = []
    spans: list[Any] = []
    size = 0
    others = () if char_spans is None else char_spans
    for row, pair in enumerate(itertools.zip_longest(texts, others, fillvalue=_MISSING)):
        text, text_spans = (value.as_py() if isinstance(value, pa.Scalar) else value for value in pair)
        if char_spans is not None and (text is _MISSING or text_spans is _MISSING):
            short = "texts" if text is _MISSING else "char_spans"
            raise ValueError(f"{short} ends first, after {row} rows. Give char_spans one list for each text.")
        if len(chunk) == _CHUNK_TEXTS or size >= _CHUNK_CHARS:
            yield chunk, None if char_spans is None else spans
            chunk, spans, size = [], [], 0
        chunk.append(text)
        spans.append(text_spans)
        size += len(text) if isinstance(text, str) else 0
    yield chunk, None if char_spans is None else spans


def _collect(tables: Iterator[pa.Table]) -> datasets.Dataset:
    """One table stays in memory. More go to a file that is mapped, and that datasets deletes when Python exits."""
    first, second = next(tables), next(tables, None)
    if second is None:
        # Without a fingerprint, datasets would hash every vector to make one.
        return datasets.Dataset(first, fingerprint=uuid.uuid4().hex)
    handle, path = tempfile.mkstemp(".arrow", "embed-", get_temporary_cache_files_directory())
    try:
        with open(handle, "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
            for table in itertools.chain([first, second], tables):
                writer.write_table(table)
    except BaseException:
        os.unlink(path)
        raise
    return datasets.Dataset.from_file(path)


def _columns(table: Any, names: list[str]) -> list[Iterable[Any]]:
    """The columns of one pass over the table, since a stream or a transform may give other rows in the next."""
    if not isinstance(table, datasets.Dataset | datasets.IterableDataset):
        return [table[check_column(name, getattr(table, "column_names", table.columns))] for name in names]
    reader = ColumnReader.of(table)
    if reader.transform is None and table.column_names is not None:
        table = table.select_columns([check_column(name, table.column_names) for name in dict.fromkeys(names)])
    batches = table.with_format("arrow" if isinstance(table, datasets.Dataset) else None).iter(256)
    copies = itertools.tee((reader.read(batch, names) for batch in batches), len(names))
    return [
        itertools.chain.from_iterable(map(itemgetter(name), copy)) for name, copy in zip(names, copies, strict=True)
    ]


def _check_count(name: str, value: Any, lowest: int) -> None:
    if not isinstance(value, Integral) or int(value) < lowest:
        raise ValueError(f"{name} is {value!r}. Give a whole number, at least {lowest}.")


def _check_iterable(name: str, value: object, wanted: str) -> None:
    # Iterating a mapping, such as a DatasetDict, would embed its keys.
    if isinstance(value, str | bytes | Mapping) or not (isinstance(value, Iterable) or hasattr(value, "__getitem__")):
        raise TypeError(f"{name} is a {type(value).__name__}. Give an iterable of {wanted}.")
