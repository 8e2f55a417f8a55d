"""One input file: its bytes, its lines, and the notes and errors that point into it."""

import bz2
import gzip
import io
import json
import lzma
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from hf_tokembed.cli.terminal import counted, note

# A block ends at whichever comes first. Memory goes by these, never by the size of the file.
BLOCK_ROWS = 16_384
BLOCK_BYTES = 2 << 20

_HEAD_BYTES = 1 << 16
_OTHER_ORDER = {"utf-16-le": "utf-16-be", "utf-16-be": "utf-16-le"}
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}

# The line or row number at which each row starts, and the rows, as a table or as JSON objects.
Block = tuple[Sequence[int], pa.Table | list[dict[str, Any]]]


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
    quotes: bool = False
    keep_blank: bool = False

    def names_text(self, name: str) -> bool:
        return folded(name) == folded(self.column or "text")


class Source(ExitStack):
    """An open input. Use it in a `with` statement; `finish` then prints what the reader skipped or changed."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__()
        self.path, self.options = Path(path), options
        self.name = "standard input" if path == "-" else path
        self.is_folder = path != "-" and self.path.is_dir()
        self.unit = "line"
        self.share_read: float | None = None  # set by readers that count rows; the others go by bytes
        self._size = size_of(path)
        self._tallies: dict[tuple[str, str], list[int]] = {}
        if not self.is_folder:
            file: Any = sys.stdin.buffer if path == "-" else self.enter_context(self.path.open("rb"))
            self.stream = self._raw = io.BufferedReader(getattr(file, "raw", file), _HEAD_BYTES)  # to peek that far
            for signature, decompress in _DECOMPRESSORS.items():
                if re.match(signature, self._raw.peek()):
                    self.stream = io.BufferedReader(decompress(self._raw), _HEAD_BYTES)

    def bytes_read(self) -> float:
        return self._size and (self._raw.tell() if self.share_read is None else self._size * self.share_read)

    def seekable(self) -> BinaryIO:
        """The bytes in a file that can be read in any order, as Parquet and workbooks need."""
        if self.stream is self._raw and self.stream.seekable():
            return self.stream
        copy = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(self.stream, copy)
        copy.seek(0)
        return copy

    @cached_property
    def encoding(self) -> str:
        # Despite its home this knows nothing of JSON: it reads a byte-order mark, or the zero bytes of UTF-16.
        marked, named = json.detect_encoding(head := self.stream.peek()), self.options.encoding or "utf-8"
        if marked == "utf-8" and named in ("utf-16", "utf-32") and head[1:]:
            raise self.error(f"it has no byte-order mark. Name the order: --encoding {named}-le or {named}-be.")
        # "一" in one byte order is "N" in the other, but a line feed turned round is U+0A00, which is no character.
        if marked == _OTHER_ORDER.get(named):
            text = head.decode(named, "ignore")
            if "\n" in text:
                return named
            if "\u0a00" not in text:
                self.note(f"no line end shows its byte order. If {named} garbles it, pass --encoding {marked}.")
                return named
        return named if marked == "utf-8" else marked

    def lines(self) -> Iterator[tuple[int, str]]:
        """The number and the text of each line below --skip-lines, its end included. Only CR and LF end a line."""
        encoding, number, skipped = self.encoding, 0, self.options.skip_lines or 0
        if (other := _OTHER_ORDER.get(encoding)) and self.options.encoding not in (None, encoding):
            self.note(f"it has no byte-order mark, and starts like {encoding}. If that garbles it, save it as UTF-8.")
        advice = ". For UTF-16, pass --encoding utf-16-le or utf-16-be" * (encoding[:6] not in ("utf-16", "utf-32"))
        self._text = io.TextIOWrapper(self.stream, encoding, newline="")  # held, since it would close the stream
        try:
            for number, line in enumerate(self._text, 1):
                if other and "\u0a00" in line and not line.endswith("\n"):
                    raise self.error(f"its line ends are in the other byte order. Pass --encoding {other}.")
                if number > skipped:
                    if "\0" in line:
                        self.tally("line", f"with a zero byte{advice}", number)
                    yield number, line
        except UnicodeDecodeError as error:
            unread = error.object[: error.start].decode(error.encoding, "replace")
            raise self.error(
                f"byte 0x{error.object[error.start]:02X} is not {encoding}. Name the file's encoding, such as "
                f"--encoding {other or 'windows-1252 for Western text from Excel or Notepad'}.",
                number + len(re.split("\r\n?|\n", unread)),
            ) from None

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

    def distinct(self, titles: Iterable[str]) -> list[str]:
        """A name for each column, so that none takes another's place."""
        names: dict[str, None] = {}
        for number, title in enumerate(titles, 1):
            name = title
            while name in names:
                name = f"{name}_{number}"
            if name != title:
                self.note(f"two columns are named {title!r}; the later one is read as {name!r}.")
            names[name] = None
        return list(names)

    def finish(self) -> None:
        for (noun, what), (count, first) in self._tallies.items():
            self.note(f"{counted(count, noun)} {what} (first at {self.unit} {first}).")


def folded(name: str) -> str:
    return name.strip().casefold()


def size_of(name: str) -> int:
    """Bytes on disk, or 0 for a pipe."""
    files = [] if name == "-" else Path(name).glob("*.arrow") if Path(name).is_dir() else [Path(name)]
    return sum(file.stat().st_size for file in files if file.is_file())


def in_blocks(rows: Iterator[tuple[int, Any]], size: Callable[[Any], int] = len) -> Iterator[tuple[list[int], list]]:
    """Group (place, row) into each block's (places, rows)."""
    places, block, total = [], [], 0
    for place, row in rows:
        places.append(place)
        block.append(row)
        if (total := total + size(row)) >= BLOCK_BYTES or len(block) == BLOCK_ROWS:
            yield places, block
            places, block, total = [], [], 0
    if block:
        yield places, block
