"""Tokenizes one Arrow table after another. It needs neither `datasets` nor torch."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.data.columns import ColumnReader, as_names, as_values, check_column, columns_of, segments_of
from hf_tokembed.data.packing import Packer, check_packing
from hf_tokembed.data.repeats import Repeats, repeated
from hf_tokembed.errors import rows_counted_from
from hf_tokembed.tokenization.call import LABELLED
from hf_tokembed.tokenization.tokenizer import Tokenizer

SAMPLE = "overflow_to_sample_mapping"
# Each argument of a call that has a value per row, and the argument here that names its column.
_COLUMN_ARGUMENTS = {"text_pair": "pair_column", "segments": "segment_columns"} | {
    name: f"{name}_column" for name in LABELLED
}
_REMOVE = "Leave it out with remove_columns=[{name!r}]."


def tokenize_job(
    tokenizer: Tokenizer, column: str, removed: str | Iterable[str] | None = (), remedy: str = _REMOVE, **options: Any
) -> "TokenizeJob":
    """`options` are those of `tokenize_dataset`, but for `map`'s. `remedy` says how to leave out the column `name`."""
    for argument in _COLUMN_ARGUMENTS.keys() & options.keys():
        raise TypeError(
            f"tokenize_dataset reads {argument} from a column. Name that with {_COLUMN_ARGUMENTS[argument]}=."
        )
    if (pack := options.pop("pack", None)) is not None:
        pack = check_packing(pack, tokenizer, options)
        options["verbose"] = False  # no text is too long for the model now
    given = {argument: options.pop(name, None) for argument, name in _COLUMN_ARGUMENTS.items()}
    segment_columns = as_names("segment_columns", given.pop("segments"))
    inputs = {} if segment_columns else {"text": column}
    inputs |= {argument: name for argument, name in given.items() if name is not None}
    names = [removed] if isinstance(removed, str) else list(removed or ())
    return TokenizeJob(tokenizer, inputs, segment_columns, names, options, Repeats("window", remedy), pack)


@dataclass(frozen=True)
class TokenizeJob:
    """A table to the same table with token columns. Rows count from `first_row`, in errors and the windows' mapping."""

    tokenizer: Tokenizer
    inputs: dict[str, str]  # a call's argument -> its column
    segment_columns: list[str]
    removed: list[str]
    options: dict[str, Any]
    repeats: Repeats
    pack: int | None  # the length of packed rows. A call packs its table alone, so it may end with a shorter row.
    reader: ColumnReader = field(default_factory=ColumnReader)

    def __call__(self, table: pa.Table, first_row: int) -> Iterator[pa.Table]:
        tokens = self.tokens(table, len(table), first_row)
        if self.pack:
            yield Packer(self.pack).add(tokens, last=True)
            return
        carried = table.select(self.carried(table.column_names, tokens.column_names))
        rows = source_rows(tokens, first_row)
        with rows_counted_from(first_row):
            pieces = self.repeats.pieces(carried, rows)
        for piece in pieces:
            joined = self.joined(table.column_names, repeated(carried, rows[piece]), columns_of(tokens[piece]))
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
            # A call would take them for one text's words.
            if words and isinstance(as_values(columns[name][:1])[0], str):
                raise TypeError(
                    f"The column {name!r} holds strings, not lists of words. Remove is_split_into_words=True."
                )
        if self.segment_columns:
            arguments["segments"] = segments_of([columns[name] for name in self.segment_columns], words=words)
        with rows_counted_from(first_row):
            tokens = self._encode(batch, arguments)
        if self.has_windows:
            tokens = pa.table(columns_of(tokens) | {SAMPLE: pc.add(tokens[SAMPLE], first_row)})
        return tokens

    def no_tokens(self, batch: object = None) -> pa.Table:
        """The new columns with no rows. This checks the options."""
        # Among split words, an empty list is one text.
        rows: list[Any] = [[]] if self.options.get("is_split_into_words") and not self.segment_columns else []
        arguments = dict.fromkeys([*self.inputs, "segments"] if self.segment_columns else self.inputs, rows)
        return self._encode(batch, arguments).slice(0, 0)

    def _encode(self, batch: object, arguments: dict[str, Any]) -> pa.Table:
        found = {name: self.reader.label_names(batch, self.inputs[name]) for name in self.inputs.keys() & LABELLED}
        options = {"label_names": found} | self.options if any(found.values()) else self.options
        return self.tokenizer.encode_arrow(**arguments, **options)

    def carried(self, names: Iterable[str], new: Iterable[str]) -> list[str]:
        """Which of the input's columns stay as they are."""
        gone = {*(check_column(name, names) for name in self.removed), *new}
        return [name for name in names if name not in gone]

    def joined(self, names: Iterable[str], carried: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
        """As in `map`, a new column that replaces one of the input's `names` takes its place."""
        return {name: carried.get(name) for name in names if name not in self.removed} | dict(new)


def source_rows(tokens: pa.Table, first_row: int) -> np.ndarray:
    return tokens[SAMPLE].to_numpy() - first_row if SAMPLE in tokens.column_names else np.arange(len(tokens))
