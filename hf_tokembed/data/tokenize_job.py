"""The job that adds token columns to a table."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hf_tokembed.data.columns import Batch, as_values, check_column
from hf_tokembed.data.job import Inputs, Job
from hf_tokembed.data.packing import Packer, check_packing, missing_end_token, with_end_token
from hf_tokembed.errors import Message, about
from hf_tokembed.tokenization.calls.call import encode_table
from hf_tokembed.tokenization.calls.options import LABELLED, boundary_of
from hf_tokembed.tokenization.chats.messages import Shown
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer

# Each argument of a call that has a value per row, and the argument here that names its column.
_COLUMN_ARGUMENTS = {"text_pair": "pair_column", "segments": "segment_columns"} | {
    name: f"{name}_column" for name in (*LABELLED, "messages")
}


class TokenizeJob(Job):
    """`options` are those of `tokenize_dataset`, but for `map`'s."""

    noun = "window"
    types: dict[str, pa.DataType] | None = None  # of the columns that do not have their usual one
    reports_each_batch = False  # for a stream, which has no end to report at

    def __init__(
        self, tokenizer: Tokenizer, column: str, remove_columns: str | Iterable[str] | None = None, **options: Any
    ) -> None:
        for argument in _COLUMN_ARGUMENTS.keys() & options.keys():
            raise TypeError(
                f"tokenize_dataset reads {argument} from a column. Name that with {_COLUMN_ARGUMENTS[argument]}=."
            )
        columns = {argument: options.pop(name, None) for argument, name in _COLUMN_ARGUMENTS.items()}
        chats, columns["tools"] = columns.pop("messages"), options.pop("tools_column", None)
        if chats is not None and columns["segments"] is not None:
            raise ValueError(
                about(
                    "Give {messages_column} or {segment_columns}, but not both.",
                    messages_column=...,
                    segment_columns=...,
                )
            )
        if chats is None and options.get("train_on"):
            problem = "{train_on} is for chats. Name their column with {messages_column}."
            raise ValueError(about(problem, train_on=..., messages_column=...))
        if columns["tools"] is not None and "tools" in options:
            raise ValueError("Give tools_column, or the same tools for every chat, but not both.")
        self.reads_chats = chats is not None
        super().__init__(column if chats is None else chats, columns.pop("segments"), columns)
        self.tokenizer, self.options, self.keep = tokenizer, options, None
        self.removed = [remove_columns] if isinstance(remove_columns, str) else list(remove_columns or ())
        self.splits_words = bool(options.get("is_split_into_words"))
        self.row_column = "overflow_to_sample_mapping" if options.get("return_overflowing_tokens") else None

    @property
    def text_argument(self) -> str:
        return "messages" if self.reads_chats else super().text_argument

    def read(self, batch: Batch, first_row: int = 0) -> dict[str, Any]:
        if self.reads_chats:
            return self._read_chats(batch)
        texts = self.source.read(batch, self.segment_columns or [self.column]) if self.splits_words else {}
        for name, column in texts.items():
            if any(isinstance(value, str) for value in as_values(column[:1])):  # a call would take one text's words
                raise TypeError(
                    f"The column {name!r} holds strings, not lists of words. Remove is_split_into_words=True."
                )
        return super().read(batch, first_row)

    def _read_chats(self, batch: Batch) -> dict[str, Any]:
        names, features = {"messages": self.column} | self.columns, self.source.features
        if isinstance(batch, pa.Table) and self.source.transform is None:  # `datasets` reads JSON's 0.3 as 0.300…04.
            return {argument: batch[check_column(name, batch.column_names)] for argument, name in names.items()}
        columns = self.source.read(batch, self.reads)
        stored = {field.name: field.type for field in features.type} if features else {}
        return {argument: Shown(as_values(columns[name]), stored.get(name)) for argument, name in names.items()}

    def compute(self, inputs: Inputs) -> pa.Table:
        arguments, is_empty = inputs.arguments, not len(inputs.arguments[self.text_argument])
        if is_empty:  # Among split words, an empty list is one text.
            arguments = dict.fromkeys(arguments, [[]] if self.splits_words and not self.segment_columns else [])
        tokens = encode_table(
            self.tokenizer, **arguments, label_names=inputs.label_names, types=self.types, **self.options
        )
        self.count_unlabelled(tokens)
        if self.reports_each_batch:
            self.report()
        return tokens[:0] if is_empty else tokens

    def count_unlabelled(self, table: pa.Table) -> None:
        for rows in table["labels"].chunks if self.options.get("train_on") else ():
            starts = rows.offsets.to_numpy()
            filled = starts[:-1][np.diff(starts) > 0] - starts[0]
            labelled = np.maximum.reduceat(rows.flatten().to_numpy(), filled) >= 0
            self.counts["unlabelled"] += len(rows) - int(labelled.sum())

    def report(self) -> None:
        if count := self.counts.pop("unlabelled", 0):
            problem = "{0} no label, for lack of an answer within {max_length}. Raise that, or filter such rows out."
            warnings.warn(
                about(problem, "1 row has" if count == 1 else f"{count:,} rows have", max_length=...), stacklevel=2
            )

    def carried(self, names: Sequence[str], new: Sequence[str]) -> list[str]:
        return [name for name in super().carried(names, new) if name not in new]

    def joined(self, names: Sequence[str], carried: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
        """As in `map`, a new column that replaces one of the input's takes its place."""
        both = {**carried, **new}
        return {name: both[name] for name in names if name in both and name not in self.removed} | both

    def leave_out(self, name: str) -> Message:
        return about("Leave it out with {remove_columns}.", remove_columns=[name])


class PackJob(TokenizeJob):
    """Gives each text's tokens ready to be joined, for whoever runs it to pass through one `Packer`."""

    def __init__(self, tokenizer: Tokenizer, column: str, length: Any, **options: Any) -> None:
        self.length = check_packing(length, tokenizer, options)
        options["verbose"] = False  # no text is too long for the model now
        if options.get("return_segment_ids") is None and boundary_of(tokenizer).id is not None:
            options["return_segment_ids"] = True  # or the layer would count each text of a row as a further segment
        super().__init__(tokenizer, column, **options)
        self.keep = ()
        self.types = {"segment_ids": pa.int16()}  # In 64 bits they would outweigh all the other columns.
        self.end = missing_end_token(tokenizer) if options.get("add_special_tokens", True) else None

    def compute(self, inputs: Inputs) -> pa.Table:
        tokens = super().compute(inputs)
        return tokens if self.end is None else with_end_token(tokens, self.end)


class PackAloneJob(PackJob):
    """Packs each table alone, for Ray, where no process sees them all."""

    def __call__(self, table: pa.Table, first_row: int = 0) -> Iterator[pa.Table]:
        return (Packer(self.length).add(tokens, last=True) for tokens in super().__call__(table, first_row))
