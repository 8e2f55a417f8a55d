"""JSON Lines, and the rows of a JSON document."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, tee
from typing import Any

from hf_tokembed.cli.reading.columns import nested
from hf_tokembed.cli.reading.source import Block, Line, Source, in_blocks

# Not strict: a tab typed inside a string has only one meaning.
_JSON = json.JSONDecoder(strict=False)


def read_jsonl(source: Source, lines: Iterator[Line] | None = None) -> Iterator[Block]:
    for places, texts in in_blocks(lines or source.lines()):
        rows: dict[int, dict[str, Any]] = {}
        for place, line in zip(places, texts, strict=True):
            line = line.removeprefix("\ufeff").strip()  # files joined with `cat` keep their byte-order marks
            try:
                row, end = _JSON.raw_decode(line or "{}")  # much faster than `decode`
                if end < len(line):
                    raise json.JSONDecodeError("Extra data", line, end)
            except json.JSONDecodeError as error:
                remedy = "Correct or delete this line. If the file is one JSON document, pass --format json."
                remedy += " If this is a title, pass --skip-lines 1." * (place == 1)
                raise source.error(f"this is not JSON ({error.msg}, column {error.pos + 1}). {remedy}", place) from None
            if line or source.keeps_blank(place):
                rows[place] = row if type(row) is dict else _object(source, place, row)
        if rows:
            yield list(rows), list(rows.values())


def _object(source: Source, place: int, row: Any) -> dict[str, Any]:
    if isinstance(row, dict | str | None):
        return row if isinstance(row, dict) else {"text": row}
    problem = f'{json.dumps(row)[:40]} is not a row. A row is an object such as {{"text": "..."}}, or a string.'
    raise source.error(problem + " If the file is one JSON list, pass --format json." * (source.unit == "line"), place)


def read_json(source: Source) -> Iterator[Block]:
    lines, ahead = tee(source.lines())
    start = list(islice((line for _, line in ahead if not line.isspace()), 2))
    del ahead  # or it would hold every line
    with suppress(json.JSONDecodeError):  # `datasets` saves JSON Lines as .json too
        if not start or (len(start) == 2 and [_JSON.decode(start[0])]):
            yield from read_jsonl(source, lines)
            return
    text = "".join(line for _, line in lines)
    try:
        rows = _rows_of(source, _JSON.decode(text))
    except json.JSONDecodeError as error:
        *above, line = re.split("\r\n?|\n", text[: error.pos])  # the error's own count knows only LF
        raise source.error(
            f"this is not JSON ({error.msg}, column {len(line) + 1}). Correct it, or pass --skip-lines if it starts "
            "with a title.",
            len(above) + 1 + (source.options.skip_lines or 0),
        ) from None
    source.unit = "record"
    for places, block in in_blocks(enumerate(rows, 1), lambda _: len(text) // len(rows)):
        source.share_read = places[-1] / len(rows)
        yield places, [_object(source, place, row) for place, row in zip(places, block, strict=True)]


def _rows_of(source: Source, document: Any) -> list[Any]:
    """The rows of a list, of {"data": [rows]}, of {column: [values]}, of {key: row} or of pandas' layouts."""

    def has_text(row: dict[str, Any]) -> bool:
        named = [value for key, value in row.items() if source.names_text(key)]
        return str in map(type, [*named, nested(row, (source.options.column or "text").split("."))])

    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if set(document) - {"index"} == set(lists) - {"index"} == {"columns", "data"}:
        names = source.distinct(map(str, document["columns"]))
        if odd := [row for row in document["data"] if not isinstance(row, list) or len(row) != len(names)]:
            problem = f"in 'data', {json.dumps(odd[0])[:40]} is not a list with a cell for each name in 'columns'."
            raise source.error(f"{problem} Correct it, or save only the rows, in a list.")
        return [dict(zip(names, row, strict=True)) for row in document["data"]]
    if len(lists) == 1 and all(isinstance(item, dict) for item in next(iter(lists.values()))):
        [(key, items)] = lists.items()
        outside, inside = has_text(document), any(map(has_text, items))
        # A text's own tokens or spans often repeat its key, so only "data" makes that a doubt.
        if outside and (not inside or (key != "data" and source.names_text("text"))):
            return [document]
        if outside or not (inside or key == "data" or len(document) == 1):
            remedy = "Save the row or the rows in a list" if outside else "Name the key of the text with --column"
            raise source.error(f"this object could be one row, or hold its rows in {key!r}. {remedy}.")
        if len(document) > 1:
            source.note(f"the rows are the items of {key!r}, and the keys beside it are left out.")
        return items
    if lists and len(lists) == len(values) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if not values or has_text(document) or not all(isinstance(value, dict) for value in values):
        return [document]
    is_named = any(map(source.names_text, document)) and not any(map(has_text, values))
    if all(value.keys() == values[0].keys() for value in values) and (is_named or all(map(str.isdigit, values[0]))):
        return [{name: column[index] for name, column in document.items()} for index in values[0]]
    name = source.distinct([*dict.fromkeys(chain.from_iterable(values)), "key"])[-1]
    return [{name: key, **row} for key, row in document.items()]
