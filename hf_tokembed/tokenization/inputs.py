"""Turns whatever holds a call's texts and spans into what the core reads."""

import json
import operator
from collections.abc import Iterable, Mapping, Set
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from datasets import Column

from hf_tokembed.errors import RowTypeError, RowValueError
from hf_tokembed.tokenization.spec import Tag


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


def _as_sequence(texts: Any, name: str, words: bool) -> Any:
    if isinstance(texts, str | list | tuple):
        return texts
    if isinstance(texts, Column):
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


def read_char_spans(char_spans: Any, batched: bool, words: bool, tags: tuple[Tag, ...]) -> list[list[tuple[int, ...]]]:
    """Each row's spans as (start, end, index of the tag). The core checks that they lie in their text."""
    if words:
        raise ValueError("char_spans counts characters of whole texts, so it cannot go with is_split_into_words=True.")
    labels = Labels(tag.name for tag in tags)
    rows = char_spans.to_pylist() if hasattr(char_spans, "to_pylist") else char_spans
    if not isinstance(rows, Iterable):
        raise TypeError(f"char_spans is {rows!r:.60}. Give a list of (start, end, label), and in a batch one per text.")
    return [
        [(start, end, labels.index(label, row)) for start, end, label in span_fields(spans, row)]
        for row, spans in enumerate(rows if batched else [rows])
    ]


class Labels:
    def __init__(self, names: Iterable[str]) -> None:
        self.indices = {name: index for index, name in enumerate(names)}

    @cached_property
    def _by_lower_case(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for name, index in self.indices.items():
            found.setdefault(name.lower(), []).append(index)
        return found

    def index(self, label: Any, row: int) -> int:
        """As in written tags: the exact name, or else the only one that differs in case."""
        if isinstance(label, str):
            if label in self.indices:
                return self.indices[label]
            similar = self._by_lower_case.get(label.lower(), [])
            if len(similar) == 1:
                return similar[0]
        raise RowValueError(row, f"the span label {label!r:.60} is not a declared tag. Declare it with add_tags.")


def span_fields(spans: Any, row: int) -> list[tuple[int, int, Any]]:
    """One row's spans as (start, end, label), whichever way they were written."""
    try:
        spans = json.loads(spans) if isinstance(spans, str) else spans  # a cell of a JSON column
        if isinstance(spans, Mapping):  # how `datasets` may store a list of records: a list for each field
            spans = list(zip(spans["start"], spans["end"], spans["label"], strict=True))
        fields = [(s["start"], s["end"], s["label"]) if isinstance(s, Mapping) else s for s in _or_empty(spans)]
        return [(_position(start), _position(end), label) for start, end, label in fields]
    except (KeyError, TypeError, ValueError):
        problem = (
            f"char_spans holds {spans!r:.80}. Give each text a list of (start, end, label), with integer positions."
        )
        raise RowTypeError(row, problem) from None


def _or_empty(spans: Any) -> Any:
    return () if spans is None else spans


def _position(value: Any) -> int:
    return max(-(2**62), min(operator.index(value), 2**62))
