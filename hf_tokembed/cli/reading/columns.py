"""A block's columns: which one a name means, which one has the text, and their values for the tokenizer."""

import json
import re
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, compress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.cli.reading.source import Source, folded
from hf_tokembed.cli.terminal import listed
from hf_tokembed.cli.values import array_of, json_array, values_of
from hf_tokembed.data.columns import VERDICT_COLUMNS, check_accepted
from hf_tokembed.errors import RowError
from hf_tokembed.inputs import SURROGATE

_NUMBER_OR_DATE = re.compile(r"[\W\d]*(\d[TZeE][\W\d]*)*")
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_ITEM = "[]"
_SPAN_KEYS = ("start", "end", "label", "segment")


def is_text(cell: str) -> bool:
    """Whether it holds more than a number or a date."""
    return not _NUMBER_OR_DATE.fullmatch(cell[:64])


def is_number(cell: str) -> bool:
    """Whether it is a number or a date."""
    return not is_text(cell) and any(map(str.isdigit, cell))


def _paths_to_text(rows: Iterable[Any]) -> dict[tuple[str, ...], None]:
    """Each path of keys at which some row holds text, the shortest first."""
    found: dict[tuple[str, ...], None] = {}
    pending: deque[tuple[tuple[str, ...], Any]] = deque(((), row) for row in rows)
    while pending:
        path, value = pending.popleft()
        if isinstance(value, dict):
            pending += [((*path, key), item) for key, item in value.items()]
        elif isinstance(value, list):
            pending += [((*path, _ITEM), item) for item in value if isinstance(item, str | dict | list)]
        elif isinstance(value, str) and path not in found and is_text(value):
            found[path] = None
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

    def spelling(self, wanted: str) -> str:
        """The one column that differs from `wanted` only in letter case or surrounding spaces, or else `wanted`."""
        alike = [] if wanted in self.names else [name for name in self.names if folded(name) == folded(wanted)]
        return alike[0] if len(alike) == 1 else wanted

    def named(self, wanted: str, flag: str = "") -> str:
        name = self.spelling(wanted)
        if name not in self.names and all(value is None for value in self.values(name)):
            choices = listed(list(self.names)) + (flag and f" with {flag}")
            raise self.source.error(f"there is no column {wanted!r}. Choose among {choices}.")
        return name

    def text_column(self, taken: Iterable[str]) -> str:
        """The column named "text", or else the only place that holds more than numbers and dates."""
        names = [name for name in self.names if name not in taken]
        if len(named := [name for name in names if folded(name) == "text"]) == 1:
            return named[0]
        rows = self.rows if self.is_json else values_of(self.rows.to_struct_array())
        paths = [path for path in _paths_to_text(rows) if path[0] not in taken]
        if len(paths) == 1 and len(paths[0]) == 1:
            self.source.note(f"reading the text from column {paths[0][0][:60]!r}.")
            return paths[0][0]
        choices = listed(names + [".".join(path) for path in paths if len(path) > 1 and _ITEM not in path])
        remedy = f"Pass --column with one of {choices}."
        if chats := [path[0] for path in paths if path[1:] == (_ITEM, "role")]:
            remedy += f" To encode the chats in {chats[0][:60]!r}, name it with --messages-column."
        elif items := [".".join(path).replace(f".{_ITEM}", _ITEM) for path in paths if _ITEM in path]:
            remedy += f" For text in a list, such as {items[0][:60]!r}, save each item as a row."
        raise self.source.error(f"which column has the text? {remedy}")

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
        for place, text in zip(self.places, texts.to_pylist(), strict=True) if self.source.uncalculated else ():
            if (place, text) in self.source.uncalculated:
                raise self.source.error(
                    f"column {name!r} holds a formula for which no text was saved. Open and save the workbook in a "
                    "spreadsheet program, or put text in its place. For text that starts with =, save as CSV.",
                    place,
                )
        if len(empty := pc.indices_nonzero(pc.equal(pc.binary_length(texts), 0))):
            if self.is_json and not self.source.options.keep_blank:
                self._check_text_is_not_elsewhere(name)
            first = self.places[empty[0].as_py()]
            self.source.tally("row", f"with nothing in {name!r}, kept as empty text", first, len(empty))
        return texts

    def _check_text_is_not_elsewhere(self, name: str) -> None:
        """As in files that were joined, of which one says "content" for "text"."""
        key = name if name in self.names else name.partition(".")[0]
        usual = set(chain.from_iterable(row for row in self.rows if key in row))
        for place, row in zip(self.places, self.rows, strict=True):
            if key not in row and (others := [path[0] for path in _paths_to_text([row]) if path[0] not in usual]):
                problem = f"this row has no {name!r}, and holds text in {others[0][:60]!r}."
                raise self.source.error(f"{problem} Rename that key, or pass --keep-blank for an empty text.", place)

    def segments(self, name: str, has_had_lists: set[str]) -> pa.ChunkedArray:
        """As `texts`, or lists of texts for the library to judge. A block of nulls goes by the blocks before it."""
        values = self.values(name)
        rows = values_of(values) if isinstance(values, list) or values.type not in _STRINGS else []
        is_listed = folded(name) in has_had_lists or (not isinstance(values, list) and values.type.num_fields)
        if not (any(isinstance(row, list) for row in rows) or (is_listed and rows and rows.count(None) == len(rows))):
            return self.texts(name)
        has_had_lists.add(folded(name))
        return array_of([[] if row is None else row for row in rows], self.typed)

    def chats(self, name: str) -> pa.ChunkedArray:
        """For the library to judge. They stay JSON, since Arrow gives all records the same keys in one order."""
        values = self.values(name)
        return json_array(values) if isinstance(values, list) else values

    def spans(self, name: str) -> pa.ChunkedArray:
        """For the library to judge. A table's cell holds them as JSON text. A span in a list is carried as a record."""
        try:
            check_accepted({column: self.values(column) for column in VERDICT_COLUMNS if column in self.names})
        except RowError as error:
            raise self.source.error(error.problem, self.places[error.row]) from None
        values: Any = self.values(name)
        if not isinstance(values, list) and values.type.num_fields:
            if pa.types.is_struct(values.type) or not values.null_count:
                return values
            with suppress(pa.ArrowException):  # as for lists of a fixed size, which cannot be empty
                return pc.fill_null(values, pa.scalar([], values.type))
        return array_of(list(map(_as_records, values_of(values))), self.typed)
