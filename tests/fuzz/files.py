"""Fuzzes the command's readers of text, CSV, TSV, JSON and JSON Lines with atheris. scripts/fuzz runs it.

Any bytes are either refused by an error that names the file and the fault, or read with no word lost unannounced.
Compression, the encoding and the line ends change neither the rows, the notes nor the error.
"""

# ruff: noqa: E402
import gzip
import json
import re
import tempfile
from itertools import count
from pathlib import Path

import atheris
from guided import fuzz, without_models

without_models()

from hf_tokembed.cli.reading import Corpus, InputError, ReadOptions, source
from hf_tokembed.cli.values import values_of

FOLDER = tempfile.TemporaryDirectory()
NOTES = []
source.note = NOTES.append
WORD = object()  # stands for a word that occurs nowhere else in the file
FRAGMENTS = [*[WORD] * 8, *'\n\n\n\n\n,,,;\t\t|"""  {}[]:1é一я\ufeff\uffff\x85\0', "text", "Text", "sep=", "# ", "null"]
KEYS = ["text", "text", "Text", "id", "data", "columns", "index", "key", "0", "1", "", "\ud800"]
VALUES = [*[WORD] * 6, "text", "", "\ud83d", None, True, 1, 0.5, 2**63, float("nan")]
OPTIONS = [*[{}] * 6, {"column": "text"}, {"column": "data.text"}, {"delimiter": ";"}, {"skip_lines": 1}]
OPTIONS += [{flag: True} for flag in ("no_header", "no_quotes", "quotes", "keep_blank")]
ROLES = [*[{}] * 4, {"spans_columns": ["data"]}, {"segment_columns": ["data"]}, {"segment_columns": ["text", "id"]}]
# Bytes that claim to be something other than UTF-8 text.
FOREIGN = re.compile(rb"\x1f\x8b|BZh|PAR1|ARROW1|PK|%PDF|Rar!|\xef\xbb\xbf|(?s:.*\0)")


def json_value(choices, words, depth=3):
    kind, size = choices.ConsumeIntInRange(0, 2 * bool(depth)), choices.ConsumeIntInRange(0, 3)
    if kind == 0:
        return next(words) if (value := choices.PickValueInList(VALUES)) is WORD else value
    items = [json_value(choices, words, depth - 1) for _ in range(size)]
    return items if kind == 1 else {choices.PickValueInList(KEYS): item for item in items}


def file_contents(choices, suffix):
    """The bytes, and the words in them that must reach the rows."""
    kind, words = choices.ConsumeIntInRange(0, 3), (f"w{number}w" for number in count())
    if kind > 1 and "json" in suffix:
        values = [json_value(choices, words) for _ in range(choices.ConsumeIntInRange(1, 4))]
        text = "\n".join(json.dumps(value, indent=choices.PickValueInList([None, None, 0])) for value in values)
        return text.encode(), [] if '"index"' in text else re.findall(r"w\d+w", text)  # pandas' index is no column
    rest = choices.ConsumeBytes(choices.remaining_bytes())
    if kind == 0:
        return rest, []
    text = "".join(next(words) if (part := FRAGMENTS[byte % len(FRAGMENTS)]) is WORD else part for byte in rest[:80])
    return text.encode(), [] if "{" in text else re.findall(r"w\d+w", text)  # JSON keeps the last of a repeated key


def outcome(path, contents, options, roles):
    """The error, or each row with its place. Then the notes."""
    path.write_bytes(contents)
    NOTES.clear()
    rows = []
    try:
        for batch in Corpus([str(path)], ReadOptions(**options), keep=None, **roles).batches():
            batch.table.validate(full=True)
            for place, *values in zip(batch.places, *map(values_of, batch.table.columns), strict=True):
                rows.append((place, dict(zip(batch.table.column_names, values, strict=True))))
    except InputError as error:
        # "cannot be read" stands for any other exception, which only a damaged binary file may raise.
        is_damaged = FOREIGN.match(contents) or not contents[:4].isascii()
        if str(path) not in str(error) or ("cannot be read" in str(error) and not is_damaged):
            raise error from error.__context__
        return str(error), []
    return rows, list(NOTES)


def shown(result):
    """With one kind of line end, since a cell keeps its own."""
    return re.sub(r"(\\+)r(\\+n)?", r"\1n", repr(result))


def check(data):
    choices = atheris.FuzzedDataProvider(data)
    suffix, options = choices.PickValueInList(["txt", "csv", "tsv", "json", "jsonl"]), choices.PickValueInList(OPTIONS)
    change = choices.PickValueInList(["gzip", "\r\n", "\r", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
    source.BLOCK_ROWS, roles = choices.PickValueInList([1, 2, 1000]), choices.PickValueInList(ROLES)
    path, (contents, words) = Path(FOLDER.name, f"rows.{suffix}"), file_contents(choices, suffix)
    rows, notes = found = outcome(path, contents, options, roles)
    text = contents.decode(errors="ignore")
    if FOREIGN.match(contents) or text.encode() != contents:
        return
    if isinstance(rows, list) and "skip_lines" not in options and not re.search("above the|left out", str(notes)):
        assert set(words) <= set(re.findall(r"w\d+w", repr(rows))), (path, options, roles, contents, found)
    if change == "gzip":
        changed = gzip.compress(contents, 1)
    elif change.startswith("\r"):
        changed = contents if re.search(r"\r|\\", text) else text.replace("\n", change).encode()
    elif change in ("utf-8-sig", "utf-16"):
        changed = text.encode(change)
    elif text[:1].isascii() and "\u0a00" not in text:  # no mark, so it is refused until its encoding is named
        changed = text.encode(change)
        assert isinstance(outcome(path, changed, options, roles)[0], str), (path, options, contents, change)
        options = options | {"encoding": change}
    else:
        return
    again = outcome(path, changed, options, roles)
    assert shown(again) == shown(found), (path, options, roles, contents, change, found, again)


if __name__ == "__main__":
    fuzz(check, "hf_tokembed.cli")
