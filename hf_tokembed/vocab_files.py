"""Readers for the vocabulary file forms. Each gives tokens in id order, or a token -> id dict."""

import json
import math
import os
import re
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from hf_tokembed.errors import Message, Option, about, check_choice
from hf_tokembed.text_files import NotText, decoded

ID_LIMIT = 2**24
FORMATS = ("lines", "ids", "scores", "json")

_EMPTY = "the file is empty. Give a file that lists the tokens."
_OR_LINES = about(", or pass {format} if each whole line is a token.", format="lines")
_JSON_START = re.compile(r'\s*\{\s*"[^\n]*"\s*:')
_SECOND_COLUMN = re.compile(r"\t\S")
_ENDS_IN_NUMBER = re.compile(r".[,; ]-?\d[\d.,e+-]{0,30}$")  # Bounded, so that a search is linear in the line.


class _Row(NamedTuple):
    line: int
    token: str
    value: float


def read_vocab_file(path: str | os.PathLike[str], format: str | None) -> list[str] | dict[str, int]:
    check_choice("format", format, (*FORMATS, None))
    file = Path(path)
    if file.is_dir():
        raise IsADirectoryError(f"{file} is a folder. Give the vocabulary file in it, such as vocab.txt.")
    try:
        text = _text_of(file.read_bytes())
        if not text.strip("\r\n"):
            raise ValueError(_EMPTY)
        if format == "json" or (format is None and (file.suffix.lower() == ".json" or _JSON_START.match(text))):
            return _read_json(text)
        if format in ("ids", "scores") or (format is None and _SECOND_COLUMN.search(text)):
            return _read_table(text, format)
        tokens = _read_lines(text)
        if format is None:
            _refuse_other_separators(tokens)
        return tokens
    except ValueError as error:
        raise ValueError(about("{0}: {1}", file, error.args[0])) from None


def _text_of(data: bytes) -> str:
    try:
        text = decoded(data)
    except NotText as error:
        raise ValueError(f"line {error.line} is not text, since {error}. Save the file as UTF-8.") from None
    # One NUL can be a token. More are UTF-16 without its byte-order mark, which also decodes as UTF-8.
    if text.count("\0") > 1:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} and later ones hold NUL bytes. Save the file as UTF-8.")
    return text


def _split_lines(text: str) -> list[str]:
    """Split at line ends only: `str.splitlines` also splits at U+0085 and U+2028, which are real tokens."""
    if "\r" in text:
        if "\n" not in text:
            text = text.replace("\r", "\n")
        elif text.count("\r\n") == text.count("\n"):
            text = text.replace("\r\n", "\n")
        else:
            # Among "\n" line ends, a "\r" alone on its line is a token.
            text = re.sub(r"(?<=[^\n])\r\n", "\n", text)
    return text.removesuffix("\n").split("\n")


def _read_lines(text: str) -> list[str]:
    lines = _split_lines(text)
    if not text.endswith((" ", "\t")) and not any(blank + end in text for blank in " \t" for end in "\r\n"):
        return lines
    # Stock drops trailing blanks, so "cat " matches "cat". They stay where that would empty a token or lose one.
    listed = set(lines)
    return [bare if (bare := line.rstrip(" \t")) and bare not in listed else line for line in lines]


def _refuse_other_separators(lines: list[str]) -> None:
    """A table saved with commas, semicolons or spaces would pass for tokens such as `the,7`."""
    rows = filter(str.strip, islice(lines, 1, None))  # The first line may be a header.
    first = next(rows, "")
    if _ENDS_IN_NUMBER.search(first) and all(map(_ENDS_IN_NUMBER.search, rows)):
        problem = f"line {lines.index(first) + 1} is {first!r:.80}, and the later lines end in a number too."
        raise ValueError(Message(f"{problem} Put a tab between each token and its number", _OR_LINES))


def _read_table(text: str, format: str | None) -> list[str] | dict[str, int]:
    lines = enumerate(_split_lines(text), 1)
    rows = [_parse_row(number, line) for number, line in lines if line.strip(" \t")]
    if not rows:
        raise ValueError(_EMPTY)
    if (format or _second_column(rows)) == "ids":
        return _ids_by_column(rows)
    for expected, row in enumerate(rows, 1):
        if row.line != expected:
            raise ValueError(
                f"line {expected} is blank, and in a file of scores each line gives an id. Remove the line."
            )
    return [row.token for row in rows]


def _parse_row(number: int, line: str) -> _Row:
    token, _, cell = line.rstrip(" \t").rpartition("\t")
    try:
        value = float(cell)
    except ValueError:
        value = math.nan
    if not token or math.isnan(value):
        problem = f"line {number} is {line!r:.80}, not a token, a tab and a number."
        raise ValueError(Message(f"{problem} Correct or remove it", _OR_LINES))
    if "\t" in token and token.strip():
        raise ValueError(
            f"line {number} is {line!r:.80}, which has more than two columns. Keep only the token and its number."
        )
    return _Row(number, token, value)


def _second_column(rows: list[_Row]) -> str:
    """Whether the numbers are ids or scores. Whole numbers could be ids or counts, so few patterns are sure."""
    values = [row.value for row in rows]
    if any(value < 0 or not value.is_integer() for value in values):
        return "scores"
    descending = len(values) > 1 and values == sorted(values, reverse=True)
    if descending and len(set(values)) < len(values):
        return "scores"
    if not descending and sorted(values) == list(range(len(values))):
        return "ids"
    row = next(row for index, row in enumerate(rows) if row.value != index)
    problem = f"line {row.line} gives {row.token!r} the number {row.value:.0f}, which could be an id or a score."
    remedy = "Pass ", Option("format", "ids"), " to use the numbers as ids, or ", Option("format", "scores")
    raise ValueError(Message(f"{problem} ", *remedy, " to number the tokens by line."))


def _ids_by_column(rows: list[_Row]) -> dict[str, int]:
    by_token: dict[str, _Row] = {}
    by_id: dict[float, _Row] = {}
    for row in rows:
        if not (0 <= row.value < ID_LIMIT and row.value.is_integer()):
            problem = f"line {row.line} gives {row.token!r} the id {row.value:.12g}."
            remedy = about("Use whole numbers from 0 to {0}, or pass {format}.", ID_LIMIT - 1, format="scores")
            raise ValueError(Message(f"{problem} ", remedy))
        for earlier in (by_token.setdefault(row.token, row), by_id.setdefault(row.value, row)):
            if (earlier.token, earlier.value) != (row.token, row.value):
                raise ValueError(
                    f"line {row.line} gives {row.token!r} id {row.value:.0f}, but line {earlier.line} gives "
                    f"{earlier.token!r} id {earlier.value:.0f}. Give each token one id of its own."
                )
    return {token: int(row.value) for token, row in by_token.items()}


def _read_json(text: str) -> list[str] | dict[str, int]:
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}, column {error.colno} is not JSON ({error.msg}). Correct it.") from None
    except RecursionError:
        raise ValueError("its JSON is nested too deeply. Give a vocab.json or a tokenizer.json.") from None
    if isinstance(data, dict) and isinstance(data.get("model"), dict):
        data = _tokenizer_vocab(data)
    if not data or not isinstance(data, dict | list):
        raise ValueError("it holds no tokens. Give a vocab.json (token -> id) or a tokenizer.json.")
    return data


def _tokenizer_vocab(data: dict[str, Any]) -> dict[str, int]:
    """The pieces of a tokenizer.json, and its added tokens."""
    try:
        pieces = data["model"]["vocab"]
        # Unigram lists [piece, score] pairs in id order.
        ids = {piece: index for index, (piece, _) in enumerate(pieces)} if isinstance(pieces, list) else {**pieces}
        for added in data.get("added_tokens") or ():
            ids.setdefault(added["content"], added["id"])
    except (KeyError, TypeError, ValueError):
        raise ValueError("its model.vocab or added_tokens is missing or malformed. Save the tokenizer again.") from None
    return ids
