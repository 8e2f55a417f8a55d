"""Fuzzes the reader of spans with atheris. scripts/fuzz runs it.

Spans in any form give what their plain tuples give. What has no plain form is refused by an error that names its row.
A row that holds a span, under whichever key, never reads as empty unless its start, end and label are all [].
"""

import json
from contextlib import suppress

import atheris
import numpy as np
import pyarrow as pa
from guided import fuzz, places_in

import hf_tokembed as te
from hf_tokembed.errors import RowError
from hf_tokembed.spans.records import read_spans, read_word_labels

TOKENIZER = te.WordPieceTokenizer(
    ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "##b", "é", "中"], strip_accents=False
)
TOKENIZER.add_tags(["A", "B"])
TEXT = "ab é中 a a"
LABEL2ID = {"O": 0, "B-A": 1, "I-A": 2, "A": 3, "B": 4}
FIELDS = [("start", "start_offset"), ("end", "end_offset"), ("label", "labels"), ("segment",)]
RECORDS = ["entities", "ents"]
KEYS = [*RECORDS, *(key for keys in FIELDS for key in keys), "id", "json", "spans"]
VALUES = [None, None, None, -1, 0, 1, 3, 99, 2**31, 2**63 - 1, -(2**63), 2**64, 0.0, 1.5, float("nan")]
VALUES += ["", "A", "AB", "a", "0", "\ud800", [], {}, ["A"], ["A", "B"], [None], [0, 2], [[0, 2, "A"]]]


def written_rows(choices):
    """Rows of spans in one of the documented forms, as JSON values, with a few edits. Then each span as written."""
    pick, number = choices.PickValueInList, choices.ConsumeIntInRange
    keys, form, record = [pick(list(keys)) for keys in FIELDS[: number(2, 4)]], number(0, 2), pick([None, *RECORDS])
    rows, written = [], []
    for _ in range(number(1, 3)):
        spans = [[at := number(0, 7), at + number(0, 2), pick(["A", "B"]), number(0, 1)] for _ in range(number(0, 3))]
        spans = [{k: [v] if k == "labels" else v for k, v in zip(keys, span, strict=False)} for span in spans]
        row = [[list(span.values()) for span in spans], spans, {key: [s[key] for s in spans] for key in keys}][form]
        written += json.loads(json.dumps([*spans, *(list(span.values()) for span in spans)]))
        rows.append({record: row} if record else row)
        if number(0, 7) == 7:
            rows[-1] = {"spans": row, pick(KEYS[:-1]): pick([None, []])}
    for _ in range(number(0, 3)):
        places = list(places_in(rows))
        (node, key), (other, other_key), edit = pick(places), pick(places), number(0, 2)
        value = json.loads(json.dumps(pick([*VALUES, *[other[other_key]] * 8])))
        if edit == 0 and node is not rows:
            del node[key]
        else:
            node[pick(KEYS) if edit == 1 and isinstance(node, dict) else key] = value
    return rows, written


def says_empty(record):
    return all(record.get(key) == [] for key in ("start", "end", "label"))


def holds_a_span(row, written):
    """Knows nothing of how a row is read: a span as written, or a list of starts beside a list of ends."""
    nodes = [row, *(node[key] for node, key in places_in(row))]
    records = [node for node in nodes if isinstance(node, dict)]
    if any(map(says_empty, records)):
        return False
    return any(item in written for node in nodes if isinstance(node, list) for item in node) or any(
        all(any(isinstance(record.get(key), list) and record[key] for key in keys) for keys in FIELDS[:2])
        for record in records
    )


def only(values, kind):
    [value] = values
    if not isinstance(value, kind):
        raise ValueError
    return value


def plain_span(span):
    if isinstance(span, dict):
        span = [next((span[key] for key in keys if span.get(key) is not None), None) for keys in FIELDS]
    start, end, label, segment = only([span], list) + [None] * (4 - len(span))
    start, end = (int(at) if at == "0" or (isinstance(at, float) and at.is_integer()) else at for at in (start, end))
    label = only(label if isinstance(label, list) else [label], str | int | float | None)
    return only([start], int), only([end], int), label, only([segment], int | None) or 0


def is_doubtful(key, value):
    if isinstance(value, dict):
        return any(map(is_doubtful, value, value.values()))
    if key in FIELDS[0] + FIELDS[1]:
        return value not in (None, [])
    return isinstance(value, list) and any(isinstance(item, list | dict) for item in value)


def plain_row(row):
    """What docs/reference/spans.md says that a row means, or a ValueError."""
    if isinstance(row, str):
        row = only([json.loads(row or "[]")], list | dict | None)
    if not isinstance(row, dict):
        return [plain_span(span) for span in only([row], list | None) or ()]
    found = [plain_row(row[key]) for key in RECORDS if key in row]
    if not found or any(isinstance(row.get(key), list) and row[key] for key in FIELDS[0]):
        if all(key not in row for key in FIELDS[0]):
            raise ValueError
        fields = {key: only([row[key]], list) for keys in FIELDS for key in keys if row.get(key) is not None}
        found.append([plain_span(dict(zip(fields, span, strict=True))) for span in zip(*fields.values(), strict=True)])
    if not (any(found) or says_empty(row)) and any(is_doubtful(key, row[key]) for key in row if key not in RECORDS):
        raise ValueError
    return only([spans for spans in found if spans] or [[]], list)


def with_leaves(node, change, depth):
    if depth and isinstance(node, list):
        return [with_leaves(item, change, depth - 1) for item in node]
    if depth and isinstance(node, dict):
        return {key: with_leaves(item, change, depth - 1) for key, item in node.items()}
    return None if node is None else change(node)


def as_json(kind):
    if pa.types.is_struct(kind):
        return pa.struct({field.name: as_json(field.type) for field in kind})
    return pa.large_list(as_json(kind.value_type)) if pa.types.is_list(kind) else pa.json_()


def as_numpy(node):
    """As pandas gives a column of Parquet."""
    if isinstance(node, dict):
        return {key: as_numpy(item) for key, item in node.items()}
    return np.fromiter(map(as_numpy, node), object) if isinstance(node, list) else node


def contained(choices, rows):
    """The rows in some container, and the values that it holds: Arrow fills in keys, and widens numbers."""
    kind = choices.ConsumeIntInRange(0, 7)
    with suppress(pa.ArrowException, OverflowError, UnicodeError, TypeError):
        if kind < 3:
            column = pa.array([*rows[-1:], *rows])[1:]
            return [column, pa.chunked_array([column[:1], column[1:]]), list(column)][kind], column.to_pylist()
        if kind == 3:
            column = pa.array(with_leaves(rows, json.dumps, choices.ConsumeIntInRange(1, 5)))
            return column.cast(as_json(column.type)), with_leaves(column.to_pylist(), json.loads, 99)
    if kind == 4:
        cells = [json.dumps(row) for row in rows]
        return cells, cells
    return as_numpy(rows) if kind == 5 else rows, rows


def outcome(texts, argument, spans):
    try:
        return dict(TOKENIZER(**texts, **{argument: spans}, label2id=LABEL2ID, on_overlap="longest"))
    except RowError as error:
        return error.row


def check_word_labels(choices):
    pick, number = choices.PickValueInList, choices.ConsumeIntInRange
    labels = pick([["A", "B", None], [0, 1, -100, None], VALUES])
    rows = [[pick(labels) for _ in range(number(0, 3))] for _ in range(number(1, 3))]
    given, rows = contained(choices, rows)
    is_plain = [isinstance(row, list) and not any(isinstance(label, list | dict) for label in row) for row in rows]
    try:
        words = read_word_labels(given)
    except RowError as error:
        words = error.row
    if isinstance(words, int):
        assert words == is_plain.index(False), given
        return
    found = [(word, words.labels[label]) for _, word, label, _ in words.table.tolist()]
    expected = [placed for row in rows for placed in enumerate(row)]
    assert np.diff(words.ends, prepend=0).tolist() == list(map(len, rows)), given
    assert all(a == b or str(a) == str(b) for a, b in zip(found, expected, strict=True)), given  # NaN equals nothing


def check(data):
    choices = atheris.FuzzedDataProvider(data)
    if choices.ConsumeIntInRange(0, 7) == 7:
        check_word_labels(choices)
        return
    argument = choices.PickValueInList(["char_spans", "label_spans", "target_spans"])
    layout = choices.PickValueInList([{"text": TEXT}, {"text": TEXT, "text_pair": TEXT}, {"segments": [TEXT] * 3}])
    edited, written = written_rows(choices)
    given, rows = contained(choices, edited)
    with suppress(RowError):
        for row, count in zip(edited, np.diff(read_spans(argument, given).ends, prepend=0), strict=True):
            assert count or not holds_a_span(row, written), (argument, given, row)
    texts = {name: [text] * len(rows) for name, text in layout.items()}
    found, plain = outcome(texts, argument, given), []
    try:
        plain.extend(map(plain_row, rows))
    except ValueError:
        assert found in range(len(plain) + 1), (argument, given, found)
        return
    if any(span[2] is None for row in plain for span in row) and isinstance(found, int):
        return  # a tuple may leave out its label, and a record may not
    expected = outcome(texts, argument, plain)
    assert found == expected, (argument, given, plain, found, expected)
    if argument == "target_spans" and isinstance(found, dict):
        assert list(map(len, found["target_spans"])) == [len(row) or 1 for row in plain]
    alone = given[0].values if isinstance(given[0], pa.ListScalar) else given[0]
    if alone is not None:
        assert outcome(layout, argument, alone) == outcome(layout, argument, plain[0]), (argument, alone)


if __name__ == "__main__":
    fuzz(check, "hf_tokembed.spans")
