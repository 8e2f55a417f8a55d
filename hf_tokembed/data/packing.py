"""Joins tokenized texts in order, and cuts them into rows of one length."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.errors import check_whole
from hf_tokembed.tokenization.tokenizer import Tokenizer

_SPANS = "tag_spans"
_MAX_LENGTH = 2**30
# These cut, pad or describe single texts, which a packed row no longer has.
_PER_TEXT = (
    "truncation",
    "max_length",
    "cut_segment",
    "stride",
    "padding",
    "pad_to_multiple_of",
    "return_overflowing_tokens",
    "return_length",
    "target_spans_column",
)


def check_packing(length: Any, tokenizer: Tokenizer, options: Mapping[str, Any]) -> int:
    """`length` as a number. `options` are those of `tokenize_dataset`."""
    length = check_whole("pack", length, 1, _MAX_LENGTH)
    for name in _PER_TEXT:
        value = options.get(name)
        if value not in (None, False, "do_not_truncate", "do_not_pad") or (name == "cut_segment" and value is not None):
            raise ValueError(f"pack={length} sets the rows' length and drops nothing. Leave out {name}={value!r}.")
    tag_tokens = options.get("tag_tokens")
    if tokenizer.tag_ids and (tokenizer.tag_tokens if tag_tokens is None else tag_tokens):
        raise ValueError(
            f"pack={length} would part openers from their closers. Pass tag_tokens=False, and the tags go in "
            "tag_spans, clipped to each row."
        )
    return length


def packed(tables: Iterable[pa.Table], length: int) -> Iterator[pa.Table]:
    """A table for each one given, and then one with the last row, if there are any tokens."""
    packer, table = Packer(length), None
    for table in tables:
        yield packer.add(table)
    if table is not None and len(rest := packer.add(table.slice(0, 0), last=True)):
        yield rest


class Packer:
    """Takes tables of token columns in turn. What does not fill a row waits for the next, or for the `last`."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._waiting: dict[str, pa.Array] = {}
        self._spans = np.empty((0, 3), np.int64)  # their positions count from the first waiting token

    def add(self, tokens: pa.Table, last: bool = False) -> pa.Table:
        if _SPANS in tokens.column_names:
            self._add_spans(tokens)
        values = {name: self._joined(name, tokens[name]) for name in tokens.column_names if name != _SPANS}
        total = len(values["input_ids"])
        # A full row also waits until a token follows it, since the last row takes the empty spans at the very end.
        taken = total if last else max(total - 1, 0) // self._length * self._length
        starts = np.append(np.arange(0, taken, self._length), taken)
        self._waiting = {name: column[taken:] for name, column in values.items()}
        columns = {name: _lists(starts, column[:taken]) for name, column in values.items()}
        if _SPANS in tokens.column_names:
            columns[_SPANS] = self._take_spans(starts, last)
        return pa.table([columns[name] for name in tokens.column_names], tokens.column_names)

    def _joined(self, name: str, column: pa.ChunkedArray) -> pa.Array:
        waiting = self._waiting.get(name, pa.array([], column.type.value_type))
        return pa.concat_arrays([waiting, *(chunk.flatten() for chunk in column.chunks)])

    def _add_spans(self, tokens: pa.Table) -> None:
        lengths = pc.list_value_length(tokens["input_ids"]).to_numpy().astype(np.int64)
        shifts = lengths.cumsum() - lengths + len(self._waiting.get("input_ids", ()))
        spans = pc.list_flatten(tokens[_SPANS], recursive=True).to_numpy().reshape(-1, 3).astype(np.int64)
        real = spans[:, 0] >= 0
        spans[:, :2] += np.repeat(shifts, pc.list_value_length(tokens[_SPANS]).to_numpy())[:, None]
        self._spans = np.concatenate([self._spans, spans[real]])

    def _take_spans(self, starts: np.ndarray, last: bool) -> pa.Array:
        """Each row's spans, clipped to it. As in a window, an empty one goes with the token after it."""
        spans, rows, taken = self._spans, len(starts) - 1, starts[-1]
        first = np.minimum(spans[:, 0] // self._length, rows - 1 if last and rows else rows)
        counts = np.minimum(np.maximum((spans[:, 1] - 1) // self._length, first) + 1, rows) - first
        row = np.arange(counts.sum()) + np.repeat(first - counts.cumsum() + counts, counts)
        parts = np.repeat(spans, counts, axis=0)
        parts[:, :2] = (parts[:, :2] - starts[row, None]).clip(0, self._length)

        self._spans = spans[(spans[:, 1] > taken) | (spans[:, 0] >= taken)]
        self._spans[:, :2] = (self._spans[:, :2] - taken).clip(0)

        bare = np.setdiff1d(np.arange(rows), row)  # these hold one span of padding, as after a call
        row, parts = np.append(row, bare), np.concatenate([parts, np.full((len(bare), 3), -1)])
        order = row.argsort(kind="stable")
        triples = _lists(np.arange(0, parts.size + 1, 3), pa.array(parts[order].ravel()))
        return _lists(row[order].searchsorted(np.arange(rows + 1)), triples)


def _lists(starts: np.ndarray, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(starts, pa.int32()), values)
