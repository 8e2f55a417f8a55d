"""The one reader of CoNLL files, for `read_conll` and for the commands."""

import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, tee
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_tokembed.errors import Message, RowError, RowValueError, check_choice
from hf_tokembed.inputs import without_surrogates
from hf_tokembed.spans.conll.layout import DOCUMENT_START, METADATA, Layout, find_layout
from hf_tokembed.spans.records import SPANS_TYPE
from hf_tokembed.spans.schemes import OUTSIDE, Label, find_entities, read_label
from hf_tokembed.text_files import NotText, decompressed, read_lines

_SAMPLE_LINES = 20_000
_SCHEMA = pa.schema({"text": pa.string(), "spans": SPANS_TYPE, "words": pa.list_(pa.list_(pa.int64()))})
# Thai, Lao, Myanmar, Khmer, kana and Han, with their punctuation. Korean has spaces.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003ffff]{2}"
)
_CONTRACTION = re.compile(r"(\d+)-(\d+)")
_EMPTY_NODE = re.compile(r"\d+\.\d+")

Range = tuple[int, int]


class Sentence(NamedTuple):
    line: int  # that of its first word
    document: int
    text: str
    spans: list[tuple[int, int, str]]
    words: list[Range]


@dataclass
class _Token:
    """As it stands in the text. CoNLL-U gives a contraction, such as "del", a line and then one for each part."""

    form: str
    is_spaced: bool
    size: int = 1
    parts: list[tuple[str, str]] = field(default_factory=list)  # each word, with its label


def read_conll(
    source: str | os.PathLike[str] | io.TextIOBase,
    *,
    by: str = "sentence",
    word_column: int | None = None,
    label_column: int | None = None,
) -> Any:
    """Read a CoNLL file, which has a word and its label on each line, and a blank line after each sentence.

    Args:
        source: The path of the file, which may be compressed, or a file that is open as text. Its labels may be in
            IOB1, IOB2, BIOES, BILOU or BMES. A CoNLL-U file has no such labels, and gives no spans.
        by: "sentence" gives a row for each sentence. "document" gives one for each document, whose text has a line for
            each sentence.
        word_column, label_column: The numbers of those columns, counted from 0. By default they are found from the
            values in the file.

    Returns:
        A `Dataset` with the columns `text`, `spans` and `words`. The text comes from the `# text =` comment if the
        words spell that, and otherwise it is the words joined. `words` has the `[start, end]` of each word in the text.
    """
    from datasets import Dataset  # which the tokenizers alone do not need

    check_choice("by", by, ("sentence", "document"))
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            name, lines = os.fspath(source), read_lines(decompressed(stack.enter_context(Path(source).open("rb"))))
        elif isinstance(source, io.TextIOBase):
            name, lines = getattr(source, "name", "The file"), map(without_surrogates, source)
        else:
            raise TypeError(f"source is {source!r:.60}. Give the path of one file, or a file that is open as text.")
        try:
            rows = list(read_sentences(enumerate(lines, 1), word_column, label_column))
        except RowError as error:
            raise ValueError(Message(f"{name}, line {error.row}: ", error.problem)) from None
        except NotText as error:
            example = "utf-16-le" if error.like_utf16 else "windows-1252"
            remedy = f'Name the encoding, as in read_conll(open(path, encoding="{example}"))'
            raise ValueError(f"{name}, line {error.line}: {error}. {remedy}.") from None
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error):
            raise ValueError(f"{name} is cut short or damaged. Save or download it again.") from None
    if not rows:
        raise ValueError(f"{name} holds no words. Give a file with a word and its label on each line.")
    if by == "document":
        rows = [_document(list(sentences)) for _, sentences in groupby(rows, lambda row: row.document)]
    return Dataset(as_table(rows))


def as_table(rows: Sequence[Sentence]) -> pa.Table:
    return pa.table({name: [getattr(row, name) for row in rows] for name in _SCHEMA.names}, _SCHEMA)


def read_sentences(lines: Iterable[tuple[int, str]], word: int | None, label: int | None) -> Iterator[Sentence]:
    """From each line's number and text. An error's `row` is such a number."""
    # Files that were joined keep their byte-order marks.
    plain = ((number, re.sub("^\ufeff(?![\t ])", "", line.rstrip("\r\n"))) for number, line in lines)
    body, ahead = tee(plain)
    layout = None
    while layout is None and (sample := list(islice(ahead, _SAMPLE_LINES))):
        layout = find_layout(sample, word, label)
    del ahead  # or it would hold every line
    return iter(()) if layout is None else _sentences(body, layout)


def _sentences(lines: Iterator[tuple[int, str]], layout: Layout) -> Iterator[Sentence]:
    rows: list[tuple[int, list[str]]] = []
    document, text = 0, None
    for number, line in chain(lines, [(0, "")]):
        cells = layout.cells(line)
        is_comment = layout.is_comment(line, cells, bool(rows))
        is_new = line.startswith("# newdoc") if is_comment else DOCUMENT_START in cells[: layout.word + 1]
        if rows and (is_new or not cells):
            yield _sentence(rows, layout, document, text)
            rows, text = [], None
        if is_new:
            document += 1
        elif is_comment:
            text = found[2] if (found := METADATA.match(line)) and found[1] == "text" else text
        elif cells and len(cells) != layout.width:
            is_short = len(cells) < layout.width
            remedy = (
                "Add what it lacks, or write _ there"
                if is_short
                else "If the word holds a space, separate the columns with tabs"
            )
            raise RowValueError(
                number,
                f"a word's line has {layout.width} columns in this file, but {line!r:.80} has {len(cells)}. {remedy}. "
                "If the line is not a word, delete it, or put it above its sentence after '# '.",
            )
        elif cells:
            rows.append((number, cells))


def _sentence(rows: list[tuple[int, list[str]]], layout: Layout, document: int, text: str | None) -> Sentence:
    tokens = _tokens(rows, layout)
    if text is None or (starts := _found_in(text := text.strip(" \t"), tokens)) is None:
        text, starts = joined([token.form for token in tokens], [token.is_spaced for token in tokens])
    words: list[Range] = []
    for token, start in zip(tokens, starts, strict=True):
        if "".join(word for word, _ in token.parts) == token.form:
            words += [(start, start := start + len(word)) for word, _ in token.parts]
        else:  # "del" has no place for "de" and "el", so it is one word
            words += [(start, start + len(token.form))] * len(token.parts)
    labels = [label for token in tokens for _, label in token.parts]
    spans = []
    if set(labels) - {OUTSIDE}:
        read = [Label(label) if label in layout.types else read_label(label) for label in labels]
        ranges, kinds = find_entities(read, np.arange(len(labels)), np.zeros(len(labels)))
        spans = [(words[a][0], words[b - 1][1], kind) for (a, b), kind in zip(ranges.tolist(), kinds, strict=True)]
    return Sentence(rows[0][0], document, text, spans, list(dict.fromkeys(words)))


def _tokens(rows: list[tuple[int, list[str]]], layout: Layout) -> list[_Token]:
    tokens: list[_Token] = []
    has_words = False
    for line, cells in rows:
        word, is_spaced = cells[layout.word], "SpaceAfter=No" not in cells[-1]
        if layout.first_number:
            if contraction := _CONTRACTION.fullmatch(cells[0]):
                tokens.append(_Token(word, is_spaced, int(contraction[2]) - int(contraction[1]) + 1))
            if contraction or _EMPTY_NODE.fullmatch(cells[0]):
                continue
            if (cells[0] == layout.first_number) == has_words:
                remedy = "Put a blank line above it" if has_words else "Delete the blank line above it"
                place = "inside" if has_words else "at the start of"
                raise RowValueError(
                    line, f"word {cells[0]!r:.20} stands {place} a sentence. {remedy}, or correct its number."
                )
        if not tokens or len(tokens[-1].parts) >= tokens[-1].size:
            tokens.append(_Token(word, is_spaced))
        tokens[-1].parts.append((word, layout.label_in(cells, line)))
        has_words = True
    return tokens


def _found_in(text: str, tokens: list[_Token]) -> list[int] | None:
    """Where each token starts, if they and whitespace are the whole text."""
    starts, end = [], 0
    for token in tokens:
        start = text.find(token.form, end)
        if start < 0 or text[end:start].strip():
            return None
        starts.append(start)
        end = start + len(token.form)
    return None if text[end:].strip() else starts


def joined(words: Sequence[str], are_spaced: Sequence[bool]) -> tuple[str, list[int]]:
    """The text of a sentence that does not state one, and where each word starts."""
    pieces, starts, end = [], [], 0
    for word, following, is_spaced in zip(words, [*words[1:], ""], are_spaced, strict=False):
        pieces.append(word + " " * bool(is_spaced and following and not _UNSPACED.match(word[-1] + following[0])))
        starts.append(end)
        end += len(pieces[-1])
    return "".join(pieces), starts


def _document(sentences: list[Sentence]) -> Sentence:
    spans, words, shift = [], [], 0
    for sentence in sentences:
        spans += [(start + shift, end + shift, label) for start, end, label in sentence.spans]
        words += [(start + shift, end + shift) for start, end in sentence.words]
        shift += len(sentence.text) + 1
    return sentences[0]._replace(text="\n".join(sentence.text for sentence in sentences), spans=spans, words=words)
