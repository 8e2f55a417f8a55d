"""Turns whatever holds a call's texts into what the core reads."""

import re
from collections.abc import Iterable, Iterator, Mapping, Set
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
    if _is_text(first, words):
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
    batched = not (len(rows) and _is_text(rows[0], words))
    rows = rows if batched else [rows]
    for row, texts in enumerate(rows):
        if not is_list(texts):
            raise RowTypeError(row, f"segments holds {texts!r:.60}. Give a list of texts for each row.")
    return [text for texts in rows for text in texts], np.cumsum([len(t) for t in rows], dtype=np.int64), batched


def _is_text(value: Any, words: bool) -> bool:
    """Whether this is one text, and not several. With `words`, a list of strings is one, and so is an empty list."""
    return isinstance(value, str) or (words and is_list(value) and (len(value) == 0 or isinstance(value[0], str)))


def is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0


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
    if _is_batch(texts) and not isinstance(texts, Set):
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


def iter_texts(texts: Any) -> Iterator[str]:
    """Each text of a string, or of an iterable of strings or of batches. Anything else is an error naming its row."""
    if not isinstance(texts, str) and not _is_batch(texts):
        raise TypeError(
            f"Cannot read texts from a {type(texts).__name__}. Give a string, or an iterable of strings such as "
            'dataset["text"] or an open file.'
        )
    entries = [texts] if isinstance(texts, str) else _as_python(texts)
    flat = (text for entry in entries for text in (_as_python(entry) if _is_batch(entry) else [entry]))
    for row, text in enumerate(flat):
        if not isinstance(text, str):
            remedy = (
                'Pass the text column, as in dataset["text"].' if isinstance(text, Mapping) else "Drop or correct it."
            )
            raise TypeError(f"Row {row} of the texts is {text!r:.80}, not a string. {remedy}")
        yield text


def _is_batch(value: object) -> bool:
    # Iterating a mapping or a table would give its column names.
    return (
        isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) and not hasattr(value, "columns")
    )


def _as_python(values: Iterable[Any]) -> Iterator[Any]:
    return (value.as_py() if isinstance(value, pa.Scalar) else value for value in values)
