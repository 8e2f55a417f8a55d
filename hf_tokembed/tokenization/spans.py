"""The one reader of spans, however they are written, and the ids that their labels stand for."""

import json
import operator
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_tokembed.errors import RowTypeError, RowValueError
from hf_tokembed.loaded import is_column
from hf_tokembed.tokenization.inputs import is_list

IGNORED = -100  # the label that losses leave out
_MISSING = -1
_JSON = pa.json_().extension_name
_FAR = 2**62  # any farther position is out of range too
_MAX_ID = 2**31 - 1
_FIELDS = (("start", "start_offset"), ("end", "end_offset"), ("label", "labels"), ("segment",))
_RECORDS = ("entities", "ents")  # spaCy's training data, and its `Doc.to_json`
_NOT_SPANS = ("tokens", "sents")  # `Doc.to_json` gives these a start and an end too
_PREFIXES = ("B-", "I-", "E-", "S-", "L-", "U-")


class Ids(NamedTuple):
    """The ids of one label, by where in a span a token lies."""

    name: str
    first: int
    inside: int
    last: int
    only: int

    @classmethod
    def same(cls, label: Any, id: int) -> "Ids":
        return cls(_shown(label), id, id, id, id)


class Spans(NamedTuple):
    """The spans of many rows. The core reads these fields by name."""

    ends: np.ndarray  # where each row's spans end in `table`
    table: np.ndarray  # [spans, 4] of int64: start, end, the index of the label, segment
    labels: list[Any]
    ids: Sequence[Ids] = ()  # beside `labels`
    outside: int = 0
    of_words: bool = False

    def unlabelled(self) -> "Spans":
        return self._replace(labels=[None] * len(self.labels))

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
    spans = _from_arrow(rows) if isinstance(rows, pa.Array) else None
    return _named(spans or _from_python(name, _as_python(rows), labelled and name != "target_spans"), label_names)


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


def _from_python(name: str, rows: Iterable[Any], labelled: bool) -> Spans:
    ends, numbers = array("q"), array("q")
    labels: dict[Any, int] = {}
    for row, given in enumerate(rows):
        span = given
        try:
            for span in _listed(given):
                start, end, label, segment = _fields(span)
                if not 0 <= operator.index(segment) < _MAX_ID or (label is None and labelled):
                    raise ValueError
                numbers.extend((_position(start), _position(end), labels.setdefault(label, len(labels)), segment))
        except (AttributeError, RecursionError, TypeError, ValueError):
            raise RowTypeError(
                row,
                f"{name} holds {span!r:.80}. Give each text a list of (start, end, label), with integer positions, "
                "one label, and as a fourth item the number of the text if it is not the first.",
            ) from None
        ends.append(len(numbers) // 4)
    return Spans(np.frombuffer(ends, np.int64), np.frombuffer(numbers, np.int64).reshape(-1, 4), list(labels))


def _listed(spans: Any) -> Iterable[Any]:
    if type(spans) is list:
        return spans
    spans = _row_as_python(spans)
    if isinstance(spans, str):  # a cell of a table
        spans = json.loads(spans.strip() or "[]")
    if not isinstance(spans, Mapping):
        return () if spans is None else _items(spans)
    spans = {key: _row_as_python(value) for key, value in spans.items() if key not in _NOT_SPANS}
    # Arrow gives a record the keys of every other, as nulls. So a key says nothing until it holds a span.
    found = [list(_listed(spans[key])) for key in _RECORDS if key in spans]
    if not found or any(is_list(spans.get(key)) and len(spans[key]) for key in _FIELDS[0]):
        found.append(_transposed(spans))
    is_settled = any(found) or all(is_list(spans.get(key)) and not len(spans[key]) for key, *_ in _FIELDS[:3])
    if not is_settled and any(_may_hold_spans(*item) for item in spans.items() if item[0] not in _RECORDS):
        raise TypeError
    [listed] = [listed for listed in found if listed] or [[]]
    return listed


def _may_hold_spans(key: Any, value: Any) -> bool:
    value = _row_as_python(value)
    if isinstance(value, Mapping):
        return any(_may_hold_spans(*item) for item in value.items())
    is_position = key in _FIELDS[0] + _FIELDS[1]
    if is_list(value):
        return any(is_position or is_list(item) or isinstance(item, Mapping) for item in value)
    return is_position and value is not None


def _transposed(spans: Mapping[str, Any]) -> list[dict[str, Any]]:
    """How `datasets` may store a list of records: a list for each field."""
    if not any(key in spans for key in _FIELDS[0]):
        raise TypeError
    fields = {key: _items(spans[key]) for keys in _FIELDS for key in keys if spans.get(key) is not None}
    return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]


def _items(values: Any) -> Any:
    if isinstance(values, str | bytes | Mapping):  # these would give their letters or their keys
        raise TypeError
    return values


def _fields(span: Any) -> tuple[Any, Any, Any, Any]:
    if type(span) is tuple and len(span) == 3 and type(span[2]) is str:
        return *span, 0
    if isinstance(span, Mapping):
        span = [next((span[key] for key in keys if span.get(key) is not None), None) for keys in _FIELDS]
    elif hasattr(span, "tolist"):
        span = span.tolist()
    fields: list[Any] = [*span, *[None] * (4 - max(len(span), 2))]
    start, end, label, segment = fields
    if hasattr(label, "tolist"):
        label = label.tolist()
    if isinstance(label, list | tuple):
        (label,) = label
    return start, end, label, 0 if segment is None else segment


def _position(value: Any) -> int:
    return max(-_FAR, min(operator.index(value), _FAR))


def _from_arrow(rows: pa.Array) -> Spans | None:
    """A column of records with plain fields, read with no Python per span. Any other gives None."""
    if not _is_list(rows.type) or not pa.types.is_struct(rows.type.value_type):
        return None
    flat = rows.flatten()
    named = dict(zip((field.name for field in flat.type), flat.flatten(), strict=True))
    start, end, label, segment = (next((named[key] for key in keys if key in named), None) for keys in _FIELDS)
    if start is None or end is None or label is None or label.null_count or not _is_plain(label.type):
        return None
    table = np.zeros((len(flat), 4), np.int64)
    for column, values in ((0, start), (1, end), (3, segment)):
        if values is not None and (values.null_count or not pa.types.is_signed_integer(values.type)):
            return None
        table[:, column] = 0 if values is None else values.to_numpy()
    if table[:, 3].min(initial=0) < 0 or table[:, 3].max(initial=0) >= _MAX_ID:
        return None
    table[:, 2], labels = _encoded(label)
    return Spans(np.cumsum(pc.list_value_length(rows).fill_null(0).to_numpy(), dtype=np.int64), table, labels)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)


def _is_plain(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_large_string(kind)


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


# From labels to ids, for each use of spans


def as_tags(spans: Spans, declared: Sequence[str]) -> Spans:
    """As in written tags, a label is the exact name, or else the only one that differs in case.

    A tag's name holds no space or slash, so in a label those stand for `_`.
    """
    indices = {name: index for index, name in enumerate(declared)}
    by_lower_case: dict[str, list[int]] = {}
    for name, index in indices.items() if any(label not in indices for label in spans.labels) else ():
        by_lower_case.setdefault(name.lower(), []).append(index)
    ids = []
    for index, label in enumerate(spans.labels):
        wanted = re.sub(r"[\s/]", "_", label) if isinstance(label, str) else ""
        found = [indices[wanted]] if wanted in indices else by_lower_case.get(wanted.lower(), [])
        if len(found) != 1:
            spans.refuse(
                index,
                f"is not a declared tag. Declare it with add_tags({wanted!r:.60})."
                if wanted
                else "is not a declared tag. Give a name, and declare it with add_tags.",
            )
        ids.append(Ids.same(label, found[0]))
    return spans._replace(ids=ids)


def as_token_labels(spans: Spans, label2id: Mapping[Any, int] | None, names: Sequence[str] | None) -> Spans:
    if label2id is None and names is not None:
        label2id = _numbered(["O", *(f"{prefix}{name}" for name in names if name != "O" for prefix in ("B-", "I-"))])
    if label2id is None or "O" not in label2id:
        raise ValueError('label_spans needs label2id with an "O" in it, as in {"O": 0, "B-PER": 1, "I-PER": 2}.')
    ids = []
    for index, label in enumerate(spans.labels):

        def find(*prefixes: str, label: Any = label) -> int:
            return next((label2id[key] for prefix in prefixes if (key := f"{prefix}{label}") in label2id), _MISSING)

        # Schemes without B-, and those with bare names, mark every token of a span alike.
        first, inside = find("B-", "I-", ""), find("I-", "")
        if first == _MISSING:
            spans.refuse(index, f"is not in label2id. Add B-{label!s:.60} and I-{label!s:.60}, or drop such spans.")
        ids.append(Ids(_shown(label), first, inside, find("E-", "L-", "I-", ""), find("S-", "U-", "B-", "I-", "")))
    return spans._replace(ids=ids, outside=label2id["O"])


def as_word_labels(words: Spans, label2id: Mapping[Any, int] | None, all_tokens: bool) -> Spans:
    if label2id is None and all_tokens:
        raise ValueError("label_all_tokens=True needs label2id, to tell which label follows a B- one. Pass it too.")
    names = {id: name for name, id in (label2id or {}).items()}
    ids = []
    for index, label in enumerate(words.labels):
        id = inside = _class_id(words, index, label2id, numbers_pass=True)
        name = names.get(id)
        if label2id and isinstance(name, str) and name.startswith(_PREFIXES):
            inside = label2id.get(f"I-{name[2:]}", _MISSING)
        ids.append(Ids(_shown(label), id, inside, inside, id))
    return words._replace(ids=ids, outside=(label2id or {}).get("O", 0))


def as_targets(spans: Spans, label2id: Mapping[Any, int] | None) -> Spans:
    ids = [Ids.same(label, _class_id(spans, at, label2id, numbers_pass=False)) for at, label in enumerate(spans.labels)]
    return spans._replace(ids=ids)


def classes(label2id: Any, names: Sequence[str] | None) -> Mapping[Any, int] | None:
    """`label2id` once it is checked, or without one the numbers of a ClassLabel's names."""
    if label2id is None:
        return None if names is None else _numbered(names)
    if not isinstance(label2id, Mapping):
        raise TypeError(f'label2id is {label2id!r:.60}. Give a mapping such as {{"O": 0, "B-PER": 1, "I-PER": 2}}.')
    for name, id in label2id.items():
        if not isinstance(id, int | np.integer) or not (0 <= int(id) <= _MAX_ID or id == IGNORED):
            raise ValueError(f"label2id gives {name!r:.60} the id {id!r:.60}. Map each name to a number from 0 up.")
    return {name: int(id) for name, id in label2id.items()}


def _class_id(spans: Spans, index: int, label2id: Mapping[Any, int] | None, *, numbers_pass: bool) -> int:
    label = spans.labels[index]
    if label2id is not None and label in label2id:
        return label2id[label]
    if label is None or label == IGNORED:
        return IGNORED
    is_id = isinstance(label, int | np.integer) and 0 <= int(label) <= _MAX_ID
    if is_id and (numbers_pass if label2id is None else label in label2id.values()):
        return int(label)
    spans.refuse(index, "needs an id. Pass label2id=." if label2id is None else "is not in label2id. Add it there.")


def _numbered(names: Sequence[str]) -> dict[str, int]:
    return {name: id for id, name in enumerate(names)}


def _shown(label: Any) -> str:
    """For the core's messages."""
    return "" if label is None else repr(str(label)[:60])[1:-1]
