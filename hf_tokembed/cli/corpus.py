"""The user's files as one stream of Arrow tables, with the text column found and each row's origin known."""

import json
import re
import time
import zlib
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.cli import records, tables
from hf_tokembed.cli.sources import BLOCK_ROWS, Block, InputError, ReadOptions, Source, size_of
from hf_tokembed.cli.terminal import counted, note, progress_bar

_READERS: dict[str, Callable[[Source], Iterator[Block]]] = {
    "text": records.read_text,
    "csv": tables.read_csv,
    "tsv": tables.read_csv,
    "json": records.read_json,
    "jsonl": records.read_jsonl,
    "parquet": records.read_parquet,
    "arrow": records.read_arrow,
    "xlsx": tables.read_xlsx,
}
_SUFFIXES = {f".{name}": name for name in _READERS} | {
    ".txt": "text",
    ".tab": "tsv",
    ".ndjson": "jsonl",
    ".feather": "arrow",
    ".xlsm": "xlsx",
}
_SIGNATURES = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow", b"\xff\xff\xff\xff": "arrow", b"PK\x03\x04": "xlsx"}
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as .xlsx or CSV",
    b"%PDF-": "a PDF. Extract its text first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Pipe it in: zstd -dc FILE | hf-tokembed ... -",
    b"\xfd7zXZ\0": "compressed with xz. Pipe it in: xz -dc FILE | hf-tokembed ... -",
    b"BZh91AY": "compressed with bzip2. Pipe it in: bzip2 -dc FILE | hf-tokembed ... -",
}
_SPANS = pa.list_(pa.struct({"start": pa.int64(), "end": pa.int64(), "label": pa.string()}))
_SURROGATE = re.compile("[\ud800-\udfff]")
_NUMBER_OR_DATE = re.compile(r"[\W\d]*(\d[TZeE][\W\d]*)*")


@dataclass
class Batch:
    """`table` has the columns that were asked for. Its text columns hold no nulls."""

    table: pa.Table
    first_row: int  # in the whole corpus
    source: Source
    places: Sequence[int]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give the file and line to an error raised about these rows."""
        try:
            yield
        except InputError:
            raise
        except (ValueError, TypeError) as error:
            raise self.blame(error) from error

    def blame(self, error: Exception) -> InputError:
        row = getattr(error, "row", None)
        if row is None:
            return InputError(f"{self.source.where(self.places[0])} or below: {error}")
        # The library counts rows from 0 across all the files, which would only contradict the line.
        message = re.sub(rf"(?i)\brow {row}\b", "this row", str(error).removeprefix(f"Row {row}: "), count=1)
        return self.source.error(message, self.places[row - self.first_row])


class Corpus:
    """Read once, through `batches`. `column` is the text column's name, known from the first batch on.

    `keep` names the other columns to carry; None means all of them. Slow work sets `batch_rows`, so that the progress
    bar moves.
    """

    def __init__(
        self,
        files: Sequence[str],
        options: ReadOptions,
        *,
        pair_column: str | None = None,
        spans_column: str | None = None,
        keep: Sequence[str] | None = (),
        batch_rows: int = BLOCK_ROWS,
    ) -> None:
        self.paths = [path for file in files for path in _files_in(file)]
        self.options = options
        self.column = ""
        self.pair_column = pair_column
        self.spans_column = spans_column
        self.keep = keep
        self.batch_rows = batch_rows
        self.rows = 0

    def batches(self) -> Generator[Batch]:
        sizes = [size_of(Path(path)) for path in self.paths]
        started, done, text_bytes = time.perf_counter(), 0, 0
        with progress_bar() as bar:
            task = bar.add_task("", total=sum(sizes) if all(sizes) else None)
            for path, size in zip(self.paths, sizes, strict=True):
                for batch, position in self._read(path):
                    yield batch
                    text_bytes += batch.table[self.column].nbytes
                    seconds = time.perf_counter() - started
                    rate = f"{self.rows:,} rows, {self.rows / seconds:,.0f}/s, {text_bytes / seconds / 1e6:.1f} MB/s"
                    bar.update(task, completed=done + position, description=rate)
                done += size
        if not self.rows:
            name = "standard input" if self.paths == ["-"] else ", ".join(self.paths[:3])
            raise InputError(f"{name}: there are no rows. If a table's only line is data, pass --no-header.")

    def _read(self, path: str) -> Iterator[tuple[Batch, float]]:
        """Each batch, and about how far into the file it ends."""
        with Source(path, self.options) as source:
            try:
                names, after = None, 0
                for block in _reader(source)(source):
                    names = names or self._find_columns(source, block)
                    table = self._table(source, block, names)
                    before, after = after, source.bytes_read()
                    for start in range(0, len(table), self.batch_rows):
                        end = min(start + self.batch_rows, len(table))
                        batch = Batch(table[start:end], self.rows, source, block.places[start:end])
                        self.rows += end - start
                        yield batch, before + (after - before) * end / len(table)
            except InputError:
                raise
            except (OSError, EOFError, ValueError, KeyError, SyntaxError, RecursionError, zlib.error, BadZipFile) as e:
                raise source.error(f"cannot be read ({e}). It may be cut short, or need another --format.") from e
            source.finish()
            if names is None and len(self.paths) > 1:
                source.note("there are no rows in this file.")

    def _find_columns(self, source: Source, block: Block) -> dict[str, str]:
        """This file's name -> the corpus's name, for the text, pair and spans columns."""
        others = {_named(source, block, name): name for name in (self.pair_column, self.spans_column) if name}
        if self.options.column is not None:
            own = _named(source, block, self.options.column)
        else:
            own = _text_column(source, block, [name for name in block.columns if name not in others])
        if not self.column:  # the first file; later ones may lack a column, and have nulls for it
            self.column = own
            self.keep = self.keep and list(dict.fromkeys(_named(source, block, name) for name in self.keep))
        if own != self.column and self.column in block.columns:
            raise source.error(f"its text is in {own!r}, but earlier files have it in {self.column!r}. Pass --column.")
        if own in others:
            raise source.error(f"{own!r} is named twice. --column and --pair-column need different columns.")
        return {own: self.column} | others

    def _table(self, source: Source, block: Block, names: dict[str, str]) -> pa.Table:
        columns = {}
        absent = {own: [None] * len(block.places) for own in names if own not in block.columns}
        for own, values in (block.columns | absent).items():
            name = names.get(own, own)
            if name == self.spans_column:
                columns[name] = _span_array(source, block, name, values)
            elif own in names:
                columns[name] = _text_array(source, block, name, values)
            elif self.keep is None or name in self.keep:
                columns[name] = _array(source, block, name, values)
        return pa.table(columns, metadata=block.metadata)


def _is_dataset(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or all(
        (path / name).is_file() for name in ("state.json", "dataset_info.json")
    )


def _suffix_format(path: Path) -> str | None:
    return _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _files_in(name: str) -> list[str]:
    path = Path(name)
    if name == "-" or not path.is_dir() or _is_dataset(path):
        return [name]
    # Hidden files, and the "~$" lock that Excel keeps beside an open workbook, are nobody's data.
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith((".", "~$")))
    files = [entry for entry in entries if entry.is_file() and _suffix_format(entry)]
    if not files:
        raise InputError(f"{name}: this folder has no file ending in {', '.join(_SUFFIXES)}. Name the files to read.")
    if others := [entry.name for entry in entries if entry not in set(files)]:
        note(f"{name}: left out {counted(len(others), 'other item')}, such as {others[0]!r}. A glob can name them.")
    return [str(file) for file in files]


def _reader(source: Source) -> Callable[[Source], Iterator[Block]]:
    if not source.is_stdin and source.path.is_dir():
        return records.read_dataset
    if source.options.format:
        return _READERS[source.options.format]
    head = source.head()
    for signature, what in _UNREADABLE.items():
        if head.startswith(signature):
            raise source.error(f"this is {what}.")
    for signature, name in _SIGNATURES.items():
        if head.startswith(signature):
            return _READERS[name]
    by_name = _suffix_format(source.path)
    if by_name not in (None, "text"):
        return _READERS[by_name]
    # The name settles nothing: Excel saves its "Unicode text" tables as .txt, and a pipe has no name.
    start = head.decode(source.encoding(), "ignore").lstrip()
    header = re.split("[,;\t]", re.split("[\r\n]", start)[0].casefold().replace('"', ""))
    if re.match(r'(\[\s*)?\{\s*"[^"\n]*"\s*:', start):
        source.note("read as JSON. Pass --format text if it is plain text.")
        return records.read_json
    options = source.options
    if (len(header) > 1 and "text" in header) or options.delimiter or options.column not in (None, "text"):
        source.note("read as a table. Pass --format text if it is plain text.")
        return tables.read_csv
    return records.read_text


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + (", ..." if len(names) > 30 else "")


def _named(source: Source, block: Block, wanted: str) -> str:
    if wanted in block.columns:
        return wanted
    found = [name for name in block.columns if name.strip().casefold() == wanted.strip().casefold()]
    if len(found) != 1:
        raise source.error(f"there is no column {wanted!r}. Choose among {_listed(list(block.columns))}.")
    return found[0]


def _text_column(source: Source, block: Block, names: list[str]) -> str:
    named = [name for name in names if name.strip().casefold() == "text"]
    found = named or [name for name in names if _holds_text(block.columns[name])]
    if len(found) != 1:
        raise source.error(f"which column has the text? Pass --column with one of {_listed(names)}.")
    if not named:
        source.note(f"reading the text from column {found[0][:60]!r}.")
    return found[0]


def _holds_text(values: list[Any] | pa.Array) -> bool:
    values = values if isinstance(values, list) else values.to_pylist()
    return any(isinstance(value, str) and not _NUMBER_OR_DATE.fullmatch(value[:64]) for value in values)


def _array(source: Source, block: Block, name: str, values: list[Any] | pa.Array) -> pa.Array:
    if not isinstance(values, list):
        return values
    try:
        array = _exact_array(values)
        if array.type == pa.struct([]):  # Parquet has no such type
            source.tally("row", f"with an empty object in {name!r}, written as null", block.places[0], len(array))
            return pa.nulls(len(array))
        return array
    except UnicodeEncodeError:
        # JSON can spell half of a surrogate pair, as in a message cut inside an emoji. Arrow cannot hold one.
        mended = []
        for place, value in zip(block.places, values, strict=True):
            text, count = _SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
            if count:
                source.tally("broken character", "replaced with U+FFFD", place, count)
            mended.append(json.loads(text))
        return _array(source, block, name, mended)
    except (pa.ArrowException, OverflowError, TypeError):
        row = _first_misfit(values)
        raise source.error(
            f"{repr(values[row])[:40]} does not fit one type with the rest of column {name!r}. Make its values alike, "
            "or name the columns you need with --keep.",
            block.places[row],
        ) from None


def _exact_array(values: list[Any]) -> pa.Array:
    array = pa.array(values)
    if pa.types.is_floating(array.type) and any(type(value) is bool for value in values):
        raise TypeError("Arrow would turn true into 1.0")
    return array


def _first_misfit(values: list[Any]) -> int:
    def fails(last: int) -> bool:
        try:
            _exact_array(values[: last + 1])
        except (pa.ArrowException, OverflowError, TypeError, UnicodeEncodeError):
            return True
        return False

    return bisect_left(range(len(values) - 1), True, key=fails)


def _text_array(source: Source, block: Block, name: str, values: list[Any] | pa.Array) -> pa.Array:
    if isinstance(values, list):
        misfits = (row for row, value in enumerate(values) if type(value) is not str and value is not None)
    else:
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        is_text = values.type in (pa.string(), pa.large_string(), pa.string_view())
        misfits = (row for row in range(0 if is_text else len(values)) if values[row].is_valid)
    if (row := next(misfits, None)) is not None:
        raise source.error(
            f"column {name!r} holds {str(values[row])[:40]}, which is not a string. Make it one, or choose another "
            "column with --column.",
            block.places[row],
        )
    array = pc.fill_null(_array(source, block, name, values).cast(pa.string()), "")
    empty = pc.indices_nonzero(pc.equal(pc.binary_length(array), 0))
    if len(empty):
        source.tally("row", f"with nothing in {name!r}, kept as empty text", block.places[empty[0].as_py()], len(empty))
    return array


def _span_array(source: Source, block: Block, name: str, values: list[Any] | pa.Array) -> pa.Array:
    """Spans as objects or triples, also when a table's cell holds them as JSON text."""
    rows = []
    for place, value in zip(block.places, values if isinstance(values, list) else values.to_pylist(), strict=True):
        try:
            spans = (json.loads(value.strip() or "[]") if isinstance(value, str) else value) or []
            triples = [(s["start"], s["end"], s["label"]) if isinstance(s, dict) else tuple(s) for s in spans]
            is_valid = all(tuple(map(type, triple)) == (int, int, str) for triple in triples)
        except (ValueError, TypeError, KeyError):
            is_valid = False
        if not is_valid:
            raise source.error(
                f'column {name!r} holds {repr(value)[:60]}. Give spans as [[0, 3, "PER"]] or as '
                '[{"start": 0, "end": 3, "label": "PER"}].',
                place,
            )
        rows.append(triples)
    return pa.array(rows, _SPANS)
