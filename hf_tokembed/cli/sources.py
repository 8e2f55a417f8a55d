"""One input file: its bytes, its lines, and the notes and errors that point into it."""

import codecs
import gzip
import io
import json
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from hf_tokembed.cli.terminal import counted, note

# A block ends at whichever comes first. Memory goes by these, never by the size of the file.
BLOCK_ROWS = 16_384
BLOCK_BYTES = 2 << 20

_HEAD_BYTES = 1 << 16

Chunk = tuple[int, str]  # the number of its first line, and its text


class InputError(ValueError):
    """A fault whose message already names the file."""


@dataclass(frozen=True)
class ReadOptions:
    column: str | None = None
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    skip_lines: int | None = None
    no_header: bool = False
    no_quotes: bool = False
    keep_blank: bool = False


@dataclass
class Block:
    """Some rows of one file. `places` has the line, or the row number, at which each starts."""

    columns: dict[str, list[Any] | pa.Array]
    places: Sequence[int]
    metadata: dict[bytes, bytes] | None = None


class Source:
    """An open input. Use it in a `with` statement; `finish` then prints what the reader skipped or changed."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        self.path = Path(path)
        self.is_stdin = path == "-"
        self.name = "standard input" if self.is_stdin else path
        self.options = options
        self.unit = "line"
        self.share_read: float | None = None  # set by readers that count rows; the others go by bytes
        self._tallies: dict[tuple[str, str], list[int]] = {}
        self._files = ExitStack()

    def __enter__(self) -> "Source":
        self.size = size_of(self.path)
        if self.is_stdin or not self.path.is_dir():
            file: Any = sys.stdin.buffer if self.is_stdin else self._files.enter_context(self.path.open("rb"))
            self._raw = io.BufferedReader(getattr(file, "raw", file), _HEAD_BYTES)  # to peek that far
            self._files.callback(self._raw.detach)
            self.stream: Any = self._raw
            self._zipped = self._raw.peek(2).startswith(b"\x1f\x8b")
            if self._zipped:
                self.stream = io.BufferedReader(gzip.GzipFile(fileobj=self._raw), _HEAD_BYTES)
        return self

    def __exit__(self, *error: object) -> None:
        self._files.close()

    def bytes_read(self) -> int:
        if self.share_read is not None:
            return int(self.size * self.share_read)
        return self._raw.tell() if self.size else 0

    def head(self) -> bytes:
        return self.stream.peek(_HEAD_BYTES)

    def seekable(self) -> BinaryIO:
        """The bytes in a file that can be read in any order, as Parquet and workbooks need."""
        if self.stream.seekable() and not self._zipped:
            return self.stream
        copy = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(self.stream, copy)
        copy.seek(0)
        return copy

    def encoding(self) -> str:
        # Despite its home this knows nothing of JSON: it reads a byte-order mark, or the zero bytes of UTF-16.
        marked = json.detect_encoding(self.head())
        return self.options.encoding or marked if marked == "utf-8" else marked

    def chunks(self) -> Iterator[Chunk]:
        """The text in runs of whole lines, after the lines that --skip-lines names."""
        encoding = self.encoding()
        decode = codecs.getincrementaldecoder(encoding)().decode
        first = (self.options.skip_lines or 0) + 1
        number, rest, more = 1, "", True
        while more:
            data = self._read_block()
            more = len(data) == BLOCK_BYTES
            try:
                text = rest + decode(data, not more)
            except UnicodeDecodeError as error:
                raise self.error(
                    f"byte 0x{error.object[error.start]:02X} is not {encoding}. Name the file's encoding, such as "
                    "--encoding windows-1252 for Western text from Excel or Notepad.",
                    number + _line_ends(rest + error.object[: error.start].decode(error.encoding, "replace")),
                ) from None
            # A last CR may be half of a CRLF.
            end = (text.rfind("\n") + 1 or text.rfind("\r", 0, -1) + 1) if more else len(text)
            text, rest = text[:end], text[end:]
            if text and number >= first:
                yield number, text
            elif kept := "".join(line for place, line in lines_of([(number, text)]) if place >= first):
                yield first, kept
            number += _line_ends(text)

    def _read_block(self) -> bytes:
        # One `read` would miss a Ctrl-C that came just before a pipe went quiet.
        data = bytearray()
        while len(data) < BLOCK_BYTES and (part := self.stream.read1(BLOCK_BYTES - len(data))):
            data += part
        return bytes(data)

    def lines(self) -> Iterator[tuple[int, str]]:
        return lines_of(self.chunks())

    def where(self, place: int | None = None) -> str:
        return self.name if place is None else f"{self.name}, {self.unit} {place}"

    def error(self, message: str, place: int | None = None) -> InputError:
        return InputError(f"{self.where(place)}: {message}")

    def note(self, message: str) -> None:
        note(f"{self.name}: {message}")

    def tally(self, noun: str, what: str, place: int, count: int = 1) -> None:
        """Count something that can happen on any number of rows, to be reported once."""
        self._tallies.setdefault((noun, what), [0, place])[0] += count

    def keeps_blank(self, place: int) -> bool:
        """Whether the blank line at `place` is a row."""
        if not self.options.keep_blank:
            self.tally(f"blank {self.unit}", "skipped, which --keep-blank would keep", place)
        return self.options.keep_blank

    def finish(self) -> None:
        for (noun, what), (count, first) in self._tallies.items():
            self.note(f"{counted(count, noun)} {what} (first at {self.unit} {first}).")


def lines_of(chunks: Iterable[Chunk]) -> Iterator[tuple[int, str]]:
    """The number and the text of each line, its end included. Only CR and LF end a line."""
    for number, text in chunks:
        yield from enumerate(io.StringIO(text, newline=""), number)


def _line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def size_of(path: Path) -> int:
    """Bytes on disk, or 0 for a pipe."""
    if path.is_dir():
        return sum(file.stat().st_size for file in path.glob("*.arrow"))
    return path.stat().st_size if path.is_file() and str(path) != "-" else 0


def in_blocks(rows: Iterator[tuple[int, int, Any]]) -> Iterator[tuple[list[int], list[Any]]]:
    """Group (place, size, row) into each block's (places, rows)."""
    places: list[int] = []
    block: list[Any] = []
    total = 0
    for place, size, row in rows:
        places.append(place)
        block.append(row)
        total += size
        if total >= BLOCK_BYTES or len(block) >= BLOCK_ROWS:
            yield places, block
            places, block, total = [], [], 0
    if block:
        yield places, block
