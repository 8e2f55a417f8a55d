"""Turns whatever holds a call's texts into what the core reads."""

import re
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.errors import RowTypeError
from hf_tokembed.loaded import is_column

SURROGATE = re.compile("[\ud800-\udfff]")


def without_surrogates(text: str) -> str:
    """The text as the core reads it, with the same offsets."""
    return text if text.isascii() else SURROGATE.sub("\ufffd", text)


class ArrowStrings:
    """An Arrow column of strings, as buffers that the core reads in place."""

    def __init__(self, column: pa.Array | pa.ChunkedArray) -> None:
        if column.null_count:
            row = pc.index(column.is_null(), True).as_py()
            raise RowTypeError(row, 'expected a string, got None. Replace missing values with "", or drop them.')
        arrays = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        wide = pa.types.is_large_string(column.type)
        self.chunks = [(a.buffers()[1], a.buffers()[2] or b"", a.offset, len(a), wide) for a in arrays if len(a)]


def as_batch(text: Any, text_pair: Any, words: bool) -> tuple[Any, Any, bool]:
    """Both sides as batches, and whether they were ones already."""
    first = _as_sequence(text, "text", words)
    second = None if text_pair is None else _as_sequence(text_pair, "text_pair", words)
    lone = isinstance(first, str) or (words and (len(first) == 0 or isinstance(first[0], str)))
    if lone:
        # Stock takes an empty second text as none here, but not in a batch.
        return (first,), (second,) if second else None, False
    if isinstance(second, str):
        raise TypeError("text is a batch but text_pair is one string. Give a second text for each row.")
    return first, second, True


def as_segments(segments: Any, words: bool) -> tuple[Any, np.ndarray, bool]:
    """All the texts in turn, where each row's end, and whether they were a batch."""
    if isinstance(segments, pa.ChunkedArray):
        segments = segments.combine_chunks()
    if isinstance(segments, pa.ListArray | pa.LargeListArray) and not segments.null_count and not words:
        texts = segments.flatten()
        if not texts.null_count:
            return _from_arrow(texts, False), np.cumsum(pc.list_value_length(segments).to_numpy(), dtype=np.int64), True
    if isinstance(segments, str):
        raise TypeError(f"segments is the string {segments!r:.60}. Give a list of texts, or pass it as text.")
    rows = as_list(segments, "segments")
    first = rows[0][0] if words and len(rows) and is_list(rows[0]) and len(rows[0]) else rows[0] if len(rows) else []
    batched = not isinstance(first, str) and not (words and len(rows) and is_list(rows[0]) and not len(rows[0]))
    rows = rows if batched else [rows]
    for row, texts in enumerate(rows):
        if not is_list(texts):
            raise RowTypeError(row, f"segments holds {texts!r:.60}. Give a list of texts for each row.")
    return [text for texts in rows for text in texts], np.cumsum([len(t) for t in rows], dtype=np.int64), batched


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def as_list(texts: Any, name: str) -> Any:
    return texts.to_pylist() if hasattr(texts, "to_pylist") else _as_sequence(texts, name, False)


def _as_sequence(texts: Any, name: str, words: bool) -> Any:
    if isinstance(texts, str | list | tuple):
        return texts
    if is_column(texts):
        texts = texts[:]
    if isinstance(texts, pa.Array | pa.ChunkedArray):
        return _from_arrow(texts, words)
    if hasattr(texts, "tolist") and getattr(texts, "ndim", None) in (0, 1, 2):
        return texts.tolist()
    if isinstance(texts, Iterable) and not isinstance(texts, bytes | Mapping | Set) and not hasattr(texts, "columns"):
        return list(texts)
    raise TypeError(
        f"{name} is {texts!r:.60}, a {type(texts).__name__}. Give a string, or a list or column of strings."
    )


def _from_arrow(column: pa.Array | pa.ChunkedArray, words: bool) -> Any:
    if pa.types.is_dictionary(column.type):
        values = column.type.value_type
        if pa.types.is_string_view(values):
            return column.to_pylist()
        column = column.cast(pa.large_string() if pa.types.is_string(values) else values)
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    if not words and (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return ArrowStrings(column)
    return column.to_pylist()
