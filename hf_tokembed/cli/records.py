"""Readers for files whose rows need no header: text, JSON, JSON Lines, Parquet, Arrow and saved datasets."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from hf_tokembed.cli.sources import BLOCK_BYTES, BLOCK_ROWS, Block, Chunk, Source, in_blocks, lines_of

# Not strict: a tab typed inside a string has only one meaning.
_JSON = json.JSONDecoder(strict=False)

_FLAT_TYPES = {
    frozenset(): pa.null(),
    frozenset([str]): pa.string(),
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
}


def read_text(source: Source) -> Iterator[Block]:
    def rows() -> Iterator[tuple[int, int, str]]:
        for number, line in source.lines():
            if not line.isspace() or source.keeps_blank(number):
                yield number, len(line), line.rstrip("\r\n")

    for places, texts in in_blocks(rows()):
        yield Block({"text": texts}, places)


def read_jsonl(source: Source) -> Iterator[Block]:
    return _json_line_blocks(source, source.chunks())


def _json_line_blocks(source: Source, chunks: Iterable[Chunk]) -> Iterator[Block]:
    """Python's parser decides what the rows mean. Pyarrow's is three times as fast, but left to itself it knows no
    lines and turns strings that look like dates into timestamps. So it only gets rows like those already seen.
    """
    schema = None
    for number, text in chunks:
        if schema is not None and (table := _rows_like(schema, text)) is not None:
            columns = {name: table[name].combine_chunks() for name in schema.names}
            yield Block(columns, range(number, number + len(table)))
            continue
        for block in _record_blocks(source, _json_lines(source, lines_of([(number, text)]))):
            schema = _flat_schema(block)
            yield block


def _flat_schema(block: Block) -> pa.Schema | None:
    fields = {}
    for name, values in block.columns.items():
        kinds = frozenset(map(type, values)) - {type(None)}
        if kinds not in _FLAT_TYPES:
            return None
        fields[name] = _FLAT_TYPES[kinds]
    return pa.schema(fields)


def _rows_like(schema: pa.Schema, text: str) -> pa.Table | None:
    """The rows, if every line is one object that fits `schema`."""
    data = text.encode()
    lines = data.count(b"\n") + (not data.endswith(b"\n"))
    if not data.startswith(b"{") or data.count(b"\n{") != lines - 1:
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except (pa.ArrowException, OverflowError):
        return None
    return table if len(table) == lines else None


def _json_lines(source: Source, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, int, Any]]:
    for number, line in lines:
        line = line.removeprefix("\ufeff").strip()  # files joined with `cat` keep their byte-order marks
        if not line:
            if source.keeps_blank(number):
                yield number, 0, {}
            continue
        try:
            record, end = _JSON.raw_decode(line)  # twice as fast as `decode`
            if end < len(line):
                raise json.JSONDecodeError("Extra data", line, end)
        except json.JSONDecodeError as error:
            remedy = "Each line must hold one JSON value."
            if line in ("[", "{") or error.msg == "Extra data":
                remedy += " If the file is one JSON document, pass --format json."
            elif not line.startswith(("{", '"')):
                remedy += f" If this is a title, pass --skip-lines {number}."
            raise source.error(f"not JSON ({error.msg}, column {error.pos + 1}). {remedy}", number) from None
        yield number, end, record


def read_json(source: Source) -> Iterator[Block]:
    chunks = source.chunks()
    start = list(islice(chunks, 2))
    filled = list(islice((line for _, line in lines_of(start) if not line.isspace()), 2))
    if not filled or (len(filled) == 2 and _is_json(filled[0])):  # `datasets` saves JSON Lines as .json too
        yield from _json_line_blocks(source, chain(start, chunks))
        return
    text = "".join(part for _, part in chain(start, chunks))
    try:
        records = _records_in(_JSON.decode(text))
    except json.JSONDecodeError as error:
        raise source.error(
            f"not JSON ({error.msg}, column {error.colno}). Mend it, or pass --skip-lines if it starts with a title.",
            error.lineno + start[0][0] - 1,
        ) from None
    source.unit = "record"
    done, size = 0, len(text) // max(len(records), 1)
    for block in _record_blocks(source, ((number, size, record) for number, record in enumerate(records, 1))):
        done += len(block.places)
        source.share_read = done / len(records)
        yield block


def _is_json(text: str) -> bool:
    try:
        _JSON.decode(text)
    except json.JSONDecodeError:
        return False
    return True


def _records_in(document: Any) -> list[Any]:
    """The rows of a list, of {"data": [rows]}, of {column: [values]} or of pandas' {column: {index: value}}."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if set(document) - {"index"} == {"columns", "data"}:
        return [dict(zip(map(str, document["columns"]), row, strict=True)) for row in document["data"]]
    values = list(document.values())
    lists = [value for value in values if isinstance(value, list)]
    has_text = any(key.strip().casefold() == "text" and isinstance(value, str) for key, value in document.items())
    if len(lists) == 1 and not has_text and all(isinstance(item, dict) for item in lists[0]):
        return lists[0]
    if lists and len(lists) == len(values) and len({len(column) for column in lists}) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if all(value.keys() == values[0].keys() for value in values) and all(key.isdigit() for key in values[0]):
            return [{name: column[index] for name, column in document.items()} for index in values[0]]
        return [{"key": key, **record} for key, record in document.items()]
    return [document]


def _record_blocks(source: Source, rows: Iterator[tuple[int, int, Any]]) -> Iterator[Block]:
    for places, records in in_blocks(rows):
        for index, record in enumerate(records):
            if record is None or type(record) is str:
                records[index] = {"text": record}
            elif type(record) is not dict:
                raise source.error(
                    f'{json.dumps(record)[:40]} is not a row. A row is an object such as {{"text": "..."}}, or a '
                    "string. If the file is one JSON list, pass --format json.",
                    places[index],
                )
        columns: dict[str, Any] = {}
        for key in dict.fromkeys(chain.from_iterable(records)):
            name = key.strip()
            columns[key if name in columns else name] = [record.get(key) for record in records]
        yield Block(columns, places)


def read_parquet(source: Source) -> Iterator[Block]:
    file = pq.ParquetFile(source.seekable(), buffer_size=1 << 20, pre_buffer=False)
    yield from _arrow_blocks(source, file.iter_batches(1024, use_threads=False), file.metadata.num_rows)


def read_arrow(source: Source) -> Iterator[Block]:
    if source.head().startswith(b"ARROW1"):
        file = pa.ipc.open_file(source.seekable())
        return _arrow_blocks(source, (file.get_batch(index) for index in range(file.num_record_batches)))
    return _arrow_blocks(source, pa.ipc.open_stream(source.stream))


def read_dataset(source: Source) -> Iterator[Block]:
    dataset = datasets.load_from_disk(source.path)
    if isinstance(dataset, datasets.DatasetDict):
        if len(dataset) != 1:
            splits = " or ".join(str(source.path / str(split)) for split in dataset)
            raise source.error(f"this dataset has several splits. Name the ones to read: {splits}.")
        [dataset] = dataset.values()
    tables = dataset.with_format("arrow").iter(1024)
    return _arrow_blocks(source, (batch for table in tables for batch in table.to_batches()), len(dataset))


def _arrow_blocks(source: Source, batches: Iterable[pa.RecordBatch], rows: int | None = None) -> Iterator[Block]:
    source.unit = "row"
    done = 0
    for batch in batches:
        if len(set(batch.schema.names)) < batch.num_columns:
            raise source.error(f"two columns have the same name, among {batch.schema.names}. Rename one.")
        # What `datasets` knows of the columns, such as the names of class labels, goes on to the output.
        metadata = {key: value for key, value in (batch.schema.metadata or {}).items() if key == b"huggingface"}
        step = min(BLOCK_ROWS, BLOCK_BYTES * len(batch) // max(batch.nbytes, 1)) or 1
        for start in range(0, len(batch), step):
            part = batch.slice(start, step)
            places = range(done + 1, done + 1 + len(part))
            done += len(part)
            if rows:
                source.share_read = done / rows
            yield Block(dict(zip(part.schema.names, part.columns, strict=True)), places, metadata)
