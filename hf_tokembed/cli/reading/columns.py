"""A block's columns: which one a name means, which one has the text, and their values for the tokenizer."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, compress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.cli.reading.source import Source, folded
from hf_tokembed.cli.terminal import listed
from hf_tokembed.cli.values import array_of, values_of
from hf_tokembed.tokenization.inputs import SURROGATE

_NUMBER_OR_DATE = re.compile(r"[\W\d]*(\d[TZeE][\W\d]*)*")
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_ITEM = "[]"
_SPAN_KEYS = ("start", "end", "label", "segment")


def is_text(cell: str) -> bool:
    """Whether it holds more than a number or a date."""
    return not _NUMBER_OR_DATE.fullmatch(cell[:64])


def longest_texts(rows: Iterable[Any]) -> dict[tuple[str, ...], int]:
    """The length of the longest text at each path of keys."""
    found: dict[tuple[str, ...], int] = {}
    pending: list[tuple[tuple[str, ...], Any]] = [((), row) for row in rows]
    while pending:
        path, value = pending.pop()
        if isinstance(value, dict):
            pending += [((*path, key), item) for key, item in value.items()]
        elif isinstance(value, list):
            pending += [((*path, _ITEM), item) for item in value if isinstance(item, str | dict | list)]
        elif isinstance(value, str) and len(value) > found.get(path, 0) and is_text(value):
            found[path] = len(value)
    return found


def nested(value: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _as_records(cell: Any) -> Any:
    with suppress(json.JSONDecodeError):
        cell = json.loads(cell.strip() or "[]") if isinstance(cell, str) else cell
    if not isinstance(cell, list):
        return [] if cell in (None, "", {}) else cell
    return [dict(zip(_SPAN_KEYS, s, strict=False)) if isinstance(s, list) and 2 <= len(s) <= 4 else s for s in cell]


class Columns:
    """One block. A JSON key becomes a column only when asked for, since each row may have keys of its own."""

    def __init__(self, source: Source, places: Sequence[int], rows: Any, typed: bool) -> None:
        self.source, self.places, self.rows, self.typed = source, places, rows, typed
        self.is_json = isinstance(rows, list)
        self.names = dict.fromkeys(chain.from_iterable(rows) if self.is_json else rows.column_names)

    def values(self, name: str) -> list[Any] | pa.ChunkedArray:
        """Of a column, or of a key inside one, as in `data.text`. Nulls where there is neither."""
        if name in self.names:
            return [row.get(name) for row in self.rows] if self.is_json else self.rows[name]
        column, *keys = name.split(".")
        outer = values_of(self.values(column)) if column in self.names else [None] * len(self.places)
        return [nested(value, keys) for value in outer]

    def named(self, wanted: str) -> str:
        found = [wanted] if wanted in self.names else [name for name in self.names if folded(name) == folded(wanted)]
        found = found or [wanted] * any(value is not None for value in self.values(wanted))
        if len(found) != 1:
            raise self.source.error(f"there is no column {wanted!r}. Choose among {listed(list(self.names))}.")
        return found[0]

    def text_column(self, taken: Iterable[str]) -> str:
        names = [name for name in self.names if name not in taken]
        named = [name for name in names if folded(name) == "text"]
        if len(named) == 1:
            return named[0]
        rows = self.rows if self.is_json else values_of(self.rows.to_struct_array())
        texts = {path: length for path, length in longest_texts(rows).items() if path[0] not in taken}
        found = named or [name for name in names if (name,) in texts]
        inner = sorted((path for path in texts if len(path) > 1), key=lambda path: -texts[path])
        if len(found) != 1:
            choices = names + [".".join(path) for path in inner if _ITEM not in path]
            raise self.source.error(f"which column has the text? Pass --column with one of {listed(choices)}.")
        for path in inner:
            if texts[path] > texts[found[0],] or (folded(path[-1]) == "text" and _ITEM not in path):
                other = ".".join(path).replace(f".{_ITEM}", _ITEM)
                remedy = "the first, or save each item of that list as a row" if _ITEM in path else "either name"
                raise self.source.error(f"is the text in {found[0]!r} or in {other!r}? Pass --column with {remedy}.")
        self.source.note(f"reading the text from column {found[0][:60]!r}.")
        return found[0]

    def texts(self, name: str) -> pa.ChunkedArray:
        """Strings, with no nulls."""
        values = self.values(name)
        if isinstance(values, list) or values.type not in _STRINGS:
            values = values_of(values)
            for place, value in zip(self.places, values, strict=True):
                if type(value) is not str and value is not None:
                    problem = f"column {name!r} holds {value!s:.40}, which is not a string."
                    raise self.source.error(f"{problem} Make it one, or choose another column with --column.", place)
            try:
                values = pa.array(values, pa.string())
            except UnicodeEncodeError:  # JSON can spell half of a surrogate pair, as in a message cut inside an emoji
                values, counts = zip(*(SURROGATE.subn("\ufffd", text or "") for text in values), strict=True)
                first = next(compress(self.places, counts))
                self.source.tally("broken character", "replaced with U+FFFD", first, sum(counts))
                values = pa.array(values, pa.string())
        texts = pc.fill_null(values.cast(pa.string()), "")
        if len(empty := pc.indices_nonzero(pc.equal(pc.binary_length(texts), 0))):
            first = self.places[empty[0].as_py()]
            self.source.tally("row", f"with nothing in {name!r}, kept as empty text", first, len(empty))
        return texts

    def segments(self, name: str, has_had_lists: set[str]) -> pa.ChunkedArray:
        """As `texts`, or lists of texts for the library to judge. A block of nulls goes by the blocks before it."""
        values = self.values(name)
        rows = values_of(values) if isinstance(values, list) or values.type not in _STRINGS else []
        is_listed = folded(name) in has_had_lists or (not isinstance(values, list) and values.type.num_fields)
        if not (any(isinstance(row, list) for row in rows) or (is_listed and rows and rows.count(None) == len(rows))):
            return self.texts(name)
        has_had_lists.add(folded(name))
        return array_of([[] if row is None else row for row in rows], self.typed)

    def spans(self, name: str) -> pa.ChunkedArray:
        """For the library to judge. A table's cell holds them as JSON text. A span in a list is carried as a record."""
        values: Any = self.values(name)
        if not isinstance(values, list) and values.type.num_fields:
            if pa.types.is_struct(values.type) or not values.null_count:
                return values
            with suppress(pa.ArrowException):  # as for lists of a fixed size, which cannot be empty
                return pc.fill_null(values, pa.scalar([], values.type))
        return array_of(list(map(_as_records, values_of(values))), self.typed)
