"""The user's files as one stream of Arrow tables, with the text column found and each row's origin known."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import pyarrow as pa

from hf_tokembed.cli.reading.columns import Columns
from hf_tokembed.cli.reading.formats import blocks_of, files_in
from hf_tokembed.cli.reading.source import BLOCK_ROWS, InputError, ReadOptions, Source, size_of
from hf_tokembed.cli.terminal import in_flags, listed, progress_bar
from hf_tokembed.cli.values import array_of, arrow_name
from hf_tokembed.errors import RowError

# Every row gets every column, so rows with keys of their own would make the output quadratic.
_MOST_LATE_KEYS = 2048

# For each column that the tokenizer reads: one file's name for it -> the corpus's name, and how it is read.
Inputs = dict[str, tuple[str, Callable[[Columns, str], pa.Array]]]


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
        except (ValueError, TypeError) as error:
            raise self.blame(error) from error

    def blame(self, error: Exception) -> InputError:
        if isinstance(error, RowError):
            return self.source.error(in_flags(error.problem), self.places[error.row - self.first_row])
        return InputError(f"{self.source.where(self.places[0])} or below: {in_flags(error)}")


@dataclass
class Corpus:
    """Read once, through `batches`. `column` is the text column's name, known from the first batch on."""

    files: Sequence[str]
    options: ReadOptions
    _: KW_ONLY
    other_texts: Sequence[str] = ()
    segment_columns: Sequence[str] = ()  # the first takes the place of the text column
    spans_columns: Sequence[str | None] = ()
    spans_flag: str = ""  # which names that column, where it has a default that the user did not type
    chat_columns: Sequence[str] = ()  # of messages, in the place of the text column, and of tools
    keep: Sequence[str] | None = ()  # the other columns to carry; None means all of them
    drop: Sequence[str] = ()  # columns not to carry; those that the tokenizer reads still come
    typed: bool = True  # False for JSON output, to which nested JSON values can go as they came
    batch_rows: int = BLOCK_ROWS  # slow work lowers it, so that the progress bar moves

    def __post_init__(self) -> None:
        self.paths = [path for file in self.files for path in files_in(file)]
        self.column, self.rows, self._widest, self._had_header = "", 0, 0, False
        self._names: dict[str, None] = {}  # of the columns so far, with those dropped
        self._segments = partial(Columns.segments, has_had_lists=set())

    def batches(self) -> Generator[Batch]:
        sizes = [size_of(path) for path in self.paths]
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
        self._check_all_found(self.rows)

    def _check_all_found(self, rows: int) -> None:
        name = "standard input" if self.paths == ["-"] else ", ".join(self.paths[:3])
        if not rows:
            remedy = "If its only line is data, pass --no-header" if self._had_header else "Give a file with text"
            raise InputError(f"{name}: there are no rows. {remedy}.")
        if unknown := [column for column in self.drop if column not in self._names]:
            raise InputError(f"{name}: there is no column {unknown[0]!r}. Choose among {listed([*self._names])}.")

    @property
    def _in_place_of_text(self) -> str | None:
        return next(iter([*self.chat_columns, *self.segment_columns]), None)

    def _read(self, path: str) -> Iterator[tuple[Batch, float]]:
        """Each batch, and about how far into the file it ends."""
        options = replace(self.options, column=self._in_place_of_text) if self._in_place_of_text else self.options
        with Source(path, options, self.other_texts) as source:
            try:
                inputs, after = None, 0.0
                for places, rows in blocks_of(source):
                    block = Columns(source, places, rows, self.typed)
                    inputs = inputs or self._inputs(block)
                    table = self._table(block, inputs)
                    before, after = after, source.bytes_read()
                    for start in range(0, len(table), self.batch_rows):
                        end = min(start + self.batch_rows, len(table))
                        batch = Batch(table[start:end], self.rows, source, places[start:end])
                        self.rows += end - start
                        yield batch, before + (after - before) * end / len(table)
            except (InputError, MemoryError):
                raise
            except Exception as why:  # each library has its own errors for a damaged file
                raise source.error(
                    f"it cannot be read ({why}). It may be cut short, or need another --format."
                ) from None
            source.finish()
            self._had_header |= source.has_header
            if inputs is None and len(self.paths) > 1:
                source.note("there are no rows in this file.")

    def _inputs(self, block: Columns) -> Inputs:
        others: Inputs = {block.named(name): (name, Columns.texts) for name in self.other_texts}
        others |= {block.named(name, self.spans_flag): (name, Columns.spans) for name in self.spans_columns if name}
        others |= {block.named(name): (name, Columns.chats) for name in self.chat_columns}
        others = {block.named(name): (name, self._segments) for name in self.segment_columns} | others
        if self.keep and not self.column:  # the first file; later ones may lack a column, and have nulls for it
            kept = (others[own][0] if own in others else own for own in map(block.named, self.keep))
            self.keep = list(dict.fromkeys(kept))
        if self._in_place_of_text:
            self.column = self._in_place_of_text
            return others
        own = block.text_column(others) if self.options.column is None else block.named(self.options.column)
        if own in others:
            raise block.source.error(f"{own!r} is named twice. Give --column a column that no other flag names.")
        self.column = self.column or arrow_name(own)
        if own != self.column and self.column in block.names:
            problem = f"its text is in {own!r}, but earlier files have it in {self.column!r}. Pass --column."
            raise block.source.error(problem)
        return {own: (self.column, Columns.texts), **others}

    def _table(self, block: Columns, inputs: Inputs) -> pa.Table:
        carried = block.names if self.keep is None else dict.fromkeys(self.keep)
        self._names |= {inputs[own][0] if own in inputs else own: None for own in carried | inputs}
        self._widest = max(self._widest, len(block.rows[0] if block.is_json else block.names))
        if block.is_json and self.keep is None and len(self._names) > self._widest + _MOST_LATE_KEYS:
            raise block.source.error(
                f"later rows add more than {_MOST_LATE_KEYS:,} new keys, and each would become a column. Name those "
                "you need with --keep, or move them into one object."
            )
        if not (block.is_json or self.rows) and len(self.paths) == 1:  # no other column can come
            self._check_all_found(len(block.places))
        columns = {}
        for own in block.names | inputs | carried:
            if own in inputs:
                columns[inputs[own][0]] = inputs[own][1](block, own)
            elif own in carried and own not in self.drop and own not in columns:
                columns[arrow_name(own)] = array_of(block.values(block.spelling(own)), self.typed)
        return pa.table(columns, metadata=None if block.is_json else block.rows.schema.metadata)
