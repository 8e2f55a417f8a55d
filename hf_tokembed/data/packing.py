"""Joins tokenized texts in order, and cuts them into rows of one length."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.errors import Message, Option, about, check_whole
from hf_tokembed.tokenization.calls.columns import COLUMNS
from hf_tokembed.tokenization.calls.outputs import list_array
from hf_tokembed.tokenization.calls.padding import shifted
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer

_SPANS = COLUMNS["tag_spans"]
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
    "answer_spans_column",
)


def check_packing(length: Any, tokenizer: Tokenizer, options: Mapping[str, Any]) -> int:
    """`length` as a number. `options` are those of `tokenize_dataset`."""
    length = check_whole("pack", length, 1, _MAX_LENGTH)
    for name in _PER_TEXT:
        value = options.get(name)
        if value not in (None, False, "do_not_truncate", "do_not_pad") or (name == "cut_segment" and value is not None):
            problem = about("{pack} sets the rows' length and drops nothing.", pack=length)
            raise ValueError(Message(problem, " Leave out ", Option(name, value), "."))
    tag_tokens = options.get("tag_tokens")
    if tokenizer.tag_ids and (tokenizer.tag_tokens if tag_tokens is None else tag_tokens):
        raise ValueError(
            about(
                "{pack} could end a row between a tag and its closing tag. Pass {tag_tokens}, which lists each row's "
                "tags in a tag_spans column.",
                pack=length,
                tag_tokens=False,
            )
        )
    return length


def missing_end_token(tokenizer: Tokenizer) -> int | None:
    """The id that must follow a text and its special tokens, unless those end it already."""
    ids = tokenizer.build_inputs_with_special_tokens([-1])
    closing, end = ids[ids.index(-1) + 1 :], tokenizer.eos_token_id
    if end in closing or (end is None and closing):  # BERT has no end token but its [SEP]
        return None
    if end is None and (end := tokenizer.sep_token_id) is None:
        raise ValueError(
            about(
                "{pack} would run the texts together, since this tokenizer has no end token. Give it an eos_token, "
                "or pass {add_special_tokens} to put nothing between them.",
                pack=...,
                add_special_tokens=False,
            )
        )
    return end


def with_end_token(tokens: pa.Table, end: int) -> pa.Table:
    """Each row ends with `end`. Where it is added, every column has what a tokenizer gives its own special tokens."""
    lengths = pc.list_value_length(tokens["input_ids"]).to_numpy()
    stops = lengths.cumsum()

    def last(values: np.ndarray, if_empty: int) -> np.ndarray:
        found = np.full(len(stops), if_empty, values.dtype)
        found[lengths > 0] = values[stops[lengths > 0] - 1]
        return found

    lacks = last(_flat(tokens, "input_ids"), -1) != end
    starts = np.append(0, stops + lacks.cumsum())
    for index, name in enumerate(tokens.column_names):
        if COLUMNS[name].per == "token":
            values = _flat(tokens, name)
            added: Any = {"input_ids": end, "attention_mask": 1}.get(name, COLUMNS[name].padding)
            if name in ("token_type_ids", "segment_ids"):  # it belongs to the text before it
                added = last(values, 0)[lacks]
            tokens = tokens.set_column(index, name, list_array(starts, np.insert(values, stops[lacks], added, axis=0)))
    return tokens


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
        self._waiting: dict[str, np.ndarray] = {}
        self._spans = np.empty((0, *_SPANS.shape), np.int64)  # their positions count from the first waiting token

    def add(self, tokens: pa.Table, last: bool = False) -> pa.Table:
        if has_spans := _SPANS.name in tokens.column_names:
            self._add_spans(tokens)
        values = {name: self._joined(tokens, name) for name in tokens.column_names if COLUMNS[name].per == "token"}
        total = len(values["input_ids"])
        # A full row also waits until a token follows it, since the last row takes the empty spans at the very end.
        taken = total if last else max(total - 1, 0) // self._length * self._length
        starts = np.append(np.arange(0, taken, self._length), taken)
        self._waiting = {name: column[taken:] for name, column in values.items()}
        columns = {name: list_array(starts, column[:taken]) for name, column in values.items()}
        if has_spans:
            columns[_SPANS.name] = self._take_spans(starts, last)
        return pa.table([columns[name] for name in tokens.column_names], tokens.column_names)

    def _joined(self, tokens: pa.Table, name: str) -> np.ndarray:
        values = _flat(tokens, name)
        return np.concatenate([self._waiting[name], values]) if name in self._waiting else values

    def _add_spans(self, tokens: pa.Table) -> None:
        lengths = pc.list_value_length(tokens["input_ids"]).to_numpy().astype(np.int64)
        shifts = lengths.cumsum() - lengths + len(self._waiting.get("input_ids", ()))
        spans = shifted(_flat(tokens, _SPANS.name), shifts.repeat(pc.list_value_length(tokens[_SPANS.name]).to_numpy()))
        self._spans = np.concatenate([self._spans, spans[spans[:, 0] != _SPANS.padding]])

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
        row = np.append(row, bare)
        parts = np.concatenate([parts, np.full((len(bare), *_SPANS.shape), _SPANS.padding)])
        order = row.argsort(kind="stable")
        return list_array(row[order].searchsorted(np.arange(rows + 1)), parts[order])


def _flat(tokens: pa.Table, name: str) -> np.ndarray:
    """A column's items end to end."""
    return pc.list_flatten(tokens[name], recursive=True).to_numpy().reshape(-1, *COLUMNS[name].shape)
