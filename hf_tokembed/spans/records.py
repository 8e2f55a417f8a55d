"""The one reader of spans, however they are written."""

import json
import math
import operator
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.errors import RowTypeError, RowValueError
from hf_tokembed.inputs import is_list
from hf_tokembed.loaded import is_column

IGNORED = -100  # the label that losses leave out
_JSON = pa.json_().extension_name
_FAR = 2**62  # any farther position is out of range too
MAX_ID = 2**31 - 1
SPANS_TYPE = pa.list_(pa.struct({"start": pa.int64(), "end": pa.int64(), "label": pa.string()}))  # as we write them
_LAST = -1  # as a segment. An answer lies in the last text unless it names another.
_OWN_KEYS = ("label", "labels")
LABEL_KEYS = (*_OWN_KEYS, "type", "entity_group", "tag")
_SQUAD_START = "answer_start"  # SQuAD gives no end, since the text implies it
# Beside `start_char`, as in spaCy's spans, `start` counts tokens.
_STARTS, _ENDS = ("start_char", "start", "start_offset", _SQUAD_START), ("end_char", "end", "end_offset")
_FIELDS = (_STARTS, _ENDS, LABEL_KEYS, ("segment",))
_USUAL = ("start", "end", "label")
_RECORDS = ("entities", "ents")  # spaCy's training data, and its `Doc.to_json`
_NOT_SPANS = ("tokens", "sents")  # `Doc.to_json` gives these a start and an end too
LEFT_OUT = ("reject", "ignore")  # as Prodigy's `answer` for a span or a row
# What an error asks for, by the argument's name.
_FORMS = {
    "answer_spans": '(start, end) in its last text, or SQuAD\'s {"text": [...], "answer_start": [...]}',
    "words": "(start, end), the range of each word's characters",
}
_USUAL_FORM = (
    "(start, end, label), with integer positions, one label, and as a fourth item the number of the text if it is not "
    "the first"
)


class Ids(NamedTuple):
    """The ids of one label, by where in a span a token lies."""

    name: str
    first: int
    inside: int
    last: int
    only: int


class Spans(NamedTuple):
    """The spans of many rows. The core reads these fields by name."""

    ends: np.ndarray  # where each row's spans end in `table`
    table: np.ndarray  # [spans, 4] of int64: start, end, the index of the label, segment
    labels: list[Any]
    ids: Sequence[Ids] = ()  # beside `labels`
    outside: int = 0  # the id of the label "O", or for answers that of the classification token
    of_words: bool = False
    quotes: list[str | None] | None = None  # beside `table`: the text that each span says it covers
    bare_record: tuple[int, str] | None = None  # the row of the first mapping without a label, and that mapping

    def unlabelled(self) -> "Spans":
        return self._replace(labels=[None] * len(self.labels), bare_record=None)

    def refuse(self, label: int, problem: str) -> NoReturn:
        """Raise at the first span that has this label."""
        at = int(np.argmax(self.table[:, 2] == label))
        start, end = self.table[at, :2].tolist()
        what = f"word {end}" if self.of_words else f"the span ({start}, {end})"
        row = int(self.ends.searchsorted(at, "right"))
        raise RowValueError(row, f"the label {self.labels[label]!r:.60} of {what} {problem}")


def read_spans(name: str, rows: Any, label_names: Sequence[str] | None = None, *, labelled: bool = True) -> Spans:
    """Read the argument `name`, a list of spans for each row. The core checks that they lie in their texts.

    With `label_names`, those of a `ClassLabel`, a label that is a number stands for the name at that place.
    """
    if isinstance(rows, Spans):
        return rows
    rows = _as_column(name, rows)
    segment = _LAST if name == "answer_spans" else 0
    labelled = labelled and name not in ("target_spans", "answer_spans")
    spans = _from_arrow(rows, segment) if isinstance(rows, pa.Array) else None
    return _named(spans or _from_python(name, _as_python(rows), labelled, segment), label_names)


def read_word_labels(rows: Any, label_names: Sequence[str] | None = None) -> Spans:
    """A label for each word of each row, as spans that start at -1 and end at the word's number."""
    rows = _as_column("word_labels", rows)
    if isinstance(rows, pa.Array) and _is_list(rows.type) and _is_plain(rows.type.value_type):
        counts = pc.list_value_length(rows).fill_null(0).to_numpy()
        codes, labels = _encoded(rows.flatten())
    else:
        known: dict[Any, int] = {}
        counts, codes = array("q"), array("q")
        for row, given in enumerate(_as_python(rows)):
            try:
                given = _row_as_python(given)
                words = _items(given.tolist() if hasattr(given, "tolist") else given)
                codes.extend(known.setdefault(label, len(known)) for label in words)
                counts.append(len(words))
            except (RecursionError, TypeError, ValueError):
                raise RowTypeError(
                    row, f"word_labels holds {given!r:.80}. Give a name or an id for each word."
                ) from None
        labels = list(known)
    ends = np.cumsum(counts, dtype=np.int64)
    table = np.zeros((len(codes), 4), np.int64)
    table[:, 0], table[:, 1], table[:, 2] = -1, np.arange(len(codes)) - np.repeat(ends - counts, counts), codes
    return _named(Spans(ends, table, labels, of_words=True), label_names)


def _as_column(name: str, rows: Any) -> Any:
    if is_column(rows):
        rows = rows[:]
    if isinstance(rows, pa.ChunkedArray):
        return rows.combine_chunks()
    if not isinstance(rows, Iterable) or isinstance(rows, str | bytes | Mapping):
        raise TypeError(f"{name} is {rows!r:.60}. Give a list for one text, and in a batch such a list for each.")
    return rows


def _as_python(rows: Any) -> Any:
    """Rows that hold JSON stay in Arrow until each is read, so that a fault in one has its row."""
    return rows.to_pylist() if isinstance(rows, pa.Array) and _JSON not in str(rows.type) else rows


def _row_as_python(value: Any) -> Any:
    """One row as Python values, whether it is a cell of a column or an array of its own."""
    if isinstance(value, pa.Scalar):
        return _parsed(value.as_py(), value.type) if _JSON in str(value.type) else value.as_py()
    return list(map(_row_as_python, _as_python(value))) if isinstance(value, pa.Array | pa.ChunkedArray) else value


def _parsed(value: Any, kind: pa.DataType) -> Any:
    """`datasets` keeps values of mixed types, as in [0, 4, "PER"], as JSON strings at any depth."""
    if value is None or not (kind.num_fields or isinstance(kind, pa.JsonType)):
        return value
    if isinstance(kind, pa.JsonType):
        return json.loads(value)
    if pa.types.is_struct(kind):
        return {field.name: _parsed(value[field.name], field.type) for field in kind}
    return [_parsed(item, kind.field(0).type) for item in value]


def _from_python(name: str, rows: Iterable[Any], labelled: bool, usual_segment: int) -> Spans:
    ends, numbers = array("q"), array("q")
    labels: dict[Any, int] = {}
    quoted: dict[int, str] = {}
    bare_record = None
    for row, given in enumerate(rows):
        span = given
        try:
            for span in _listed(given):
                if type(span) is tuple and len(span) == 3 and type(span[2]) is str:
                    (start, end, label), segment = span, None
                elif not isinstance(span, Mapping):
                    start, end, label, segment = _fields(span)
                elif span.get("answer") in LEFT_OUT:
                    continue
                else:
                    record = span["value"] if isinstance(span.get("value"), Mapping) else span  # Label Studio's
                    start, end, label, segment = _fields([_first(record, keys) for keys in _FIELDS])
                    if end is None and record.get(_SQUAD_START) is not None:
                        if not isinstance(answer := record.get("text"), str):
                            raise TypeError
                        if not answer:  # how some sets write that there is no answer
                            continue
                        end = _position(start) + len(answer)
                    # Label Studio writes each line break as a backslash and an n, and that cannot be undone.
                    if isinstance(quote := record.get("text"), str) and (record is span or "\\n" not in quote):
                        quoted[len(numbers) // 4] = quote
                    if label is None and bare_record is None:
                        bare_record = row, f"{span!r:.80}"
                segment = usual_segment if segment is None else operator.index(segment)
                if not usual_segment <= segment < MAX_ID or (label is None and labelled):
                    raise ValueError
                numbers.extend((_position(start), _position(end), labels.setdefault(label, len(labels)), segment))
        except (AttributeError, RecursionError, TypeError, ValueError):
            wanted, span = _FORMS.get(name, _USUAL_FORM), span.as_py() if isinstance(span, pa.Scalar) else span
            raise RowTypeError(row, f"{name} holds {span!r:.80}. Give each text a list of {wanted}.") from None
        ends.append(len(numbers) // 4)
    table = np.frombuffer(numbers, np.int64).reshape(-1, 4)
    quotes = list(map(quoted.get, range(len(table)))) if quoted else None
    return Spans(np.frombuffer(ends, np.int64), table, list(labels), quotes=quotes, bare_record=bare_record)


def _listed(spans: Any) -> Iterable[Any]:
    if type(spans) is list:
        return spans
    spans = _row_as_python(spans)
    if isinstance(spans, str):  # a cell of a table
        spans = json.loads(spans.strip() or "[]")
    if not isinstance(spans, Mapping):
        return () if spans is None else _items(spans)
    spans = {key: _row_as_python(value) for key, value in spans.items() if key not in _NOT_SPANS}
    if spans.get(_SQUAD_START) is not None and isinstance(spans.get("text"), str):
        return [spans]
    # Arrow gives a record the keys of every other, as nulls. So a key says nothing until it holds a span.
    found = [list(_listed(spans[key])) for key in _RECORDS if key in spans]
    if not found or any(is_list(spans.get(key)) and len(spans[key]) for key in _STARTS):
        found.append(_transposed(spans))
    is_settled = any(found) or all(is_list(spans.get(key)) and not len(spans[key]) for key in _USUAL)
    if not is_settled and any(_may_hold_spans(*item) for item in spans.items() if item[0] not in _RECORDS):
        raise TypeError
    [listed] = [listed for listed in found if listed] or [[]]
    return listed


def _may_hold_spans(key: Any, value: Any) -> bool:
    value = _row_as_python(value)
    if isinstance(value, Mapping):
        return any(_may_hold_spans(*item) for item in value.items())
    is_position = key in _STARTS + _ENDS
    if is_list(value):
        return any(is_position or is_list(item) or isinstance(item, Mapping) for item in value)
    return is_position and value is not None


def _transposed(spans: Mapping[str, Any]) -> list[dict[str, Any]]:
    """How `datasets` may store a list of records: a list for each field."""
    if not any(key in spans for key in _STARTS):
        raise TypeError
    keys = [key for key in (*_STARTS, *_ENDS, *_OWN_KEYS, *_FIELDS[3]) if spans.get(key) is not None]
    # These may as well be about the whole row, as a string is.
    others = ("text", "answer", *(LABEL_KEYS if _first(spans, _OWN_KEYS) is None else ()))
    fields = {key: _items(spans[key]) for key in (*keys, *(key for key in others if is_list(spans.get(key))))}
    return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]


def _items(values: Any) -> Any:
    if isinstance(values, str | bytes | Mapping):  # these would give their letters or their keys
        raise TypeError
    return values


def _first(record: Mapping[str, Any], keys: Sequence[str]) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def _fields(span: Any) -> tuple[Any, Any, Any, Any]:
    span = span.tolist() if hasattr(span, "tolist") else _items(span)
    fields: list[Any] = [*span, *[None] * (4 - max(len(span), 2))]
    start, end, label, segment = fields
    if hasattr(label, "tolist"):
        label = label.tolist()
    if isinstance(label, list | tuple):
        (label,) = label
    if isinstance(label, float) and math.isnan(label):  # how pandas writes a missing one
        label = None
    return start, end, label, segment


def _position(value: Any) -> int:
    # Tables and annotation tools may keep a whole number as 3.0 or as "3".
    if type(value) is not int and isinstance(value, str | float | np.floating) and float(value).is_integer():
        value = int(float(value))
    return max(-_FAR, min(operator.index(value), _FAR))


def _from_arrow(rows: pa.Array, usual_segment: int) -> Spans | None:
    """A column of records with plain fields, read with no Python per span. Any other gives None."""
    if not _is_list(rows.type) or not pa.types.is_struct(rows.type.value_type):
        return None
    flat = rows.flatten()
    named = dict(zip((field.name for field in flat.type), flat.flatten(), strict=True))
    start, end, label, segment = (next((named[key] for key in keys if key in named), None) for keys in _FIELDS)
    if start is None or end is None or label is None or label.null_count or not _is_plain(label.type):
        return None
    quotes = named.get("text")
    if "answer" in named or "value" in named or (quotes is not None and not _is_string(quotes.type)):
        return None
    table = np.zeros((len(flat), 4), np.int64)
    for column, values in ((0, start), (1, end), (3, segment)):
        if values is not None and (values.null_count or not pa.types.is_signed_integer(values.type)):
            return None
        table[:, column] = usual_segment if values is None else values.to_numpy()
    if table[:, 3].min(initial=0) < usual_segment or table[:, 3].max(initial=0) >= MAX_ID:
        return None
    table[:, 2], labels = _encoded(label)
    ends = np.cumsum(pc.list_value_length(rows).fill_null(0).to_numpy(), dtype=np.int64)
    return Spans(ends, table, labels, quotes=None if quotes is None else quotes.to_pylist())


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)


def _is_string(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _is_plain(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or _is_string(kind)


def _encoded(labels: pa.Array) -> tuple[Any, list[Any]]:
    encoded = labels.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def _named(spans: Spans, names: Sequence[str] | None) -> Spans:
    if names is None:
        return spans
    for index, label in enumerate(spans.labels):
        if isinstance(label, int) and label >= len(names):
            spans.refuse(index, f"is past the {len(names)} names of its ClassLabel. Correct one or the other.")
    # A ClassLabel marks a missing label with a negative number.
    return spans._replace(labels=[(names[x] if x >= 0 else None) if isinstance(x, int) else x for x in spans.labels])
