"""One input file: its bytes, its lines, and the notes and errors that point into it."""

import io
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from hf_tokembed.cli.terminal import counted, note
from hf_tokembed.text_files import NotText, decompressed, read_lines

# A block ends at whichever comes first. Memory goes by these, never by the size of the file.
BLOCK_ROWS = 16_384
BLOCK_BYTES = 2 << 20

# The line or row number at which each row starts, and the rows, as a table or as JSON objects.
Block = tuple[Sequence[int], pa.Table | list[dict[str, Any]]]
Line = tuple[int, str]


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
    word_column: int | None = None
    label_column: int | None = None


class Source(ExitStack):
    """An open input. Use it in a `with` statement; `finish` then prints what the reader skipped or changed."""

    def __init__(self, path: str, options: ReadOptions, other_texts: Iterable[str] = ()) -> None:
        super().__init__()
        self.path, self.options = Path(path), options
        self.name = "standard input" if path == "-" else path
        self.is_folder = path != "-" and self.path.is_dir()
        self.unit = "line"
        self.has_header = False
        self.has_words = False  # a `words` column of ranges, as CoNLL gives
        self.share_read: float | None = None  # set by readers that count rows; the others go by bytes
        self.uncalculated: set[tuple[int, str]] = set()  # the row and text of formulas that have no real value
        self._text_names = set(map(folded, [options.column or "text", *other_texts]))
        self._size = size_of(path)
        self._tallies: dict[tuple[str, str], list[int]] = {}
        if not self.is_folder:
            file: Any = sys.stdin.buffer if path == "-" else self.enter_context(self.path.open("rb"))
            self._raw = io.BufferedReader(getattr(file, "raw", file), 1 << 16)  # to peek that far
            self.stream = decompressed(self._raw)

    def names_text(self, name: str) -> bool:
        return folded(name) in self._text_names

    def bytes_read(self) -> float:
        if self.share_read is not None:
            return self._size * self.share_read
        return self._size and (self._size if self._raw.closed else self._raw.tell())

    def seekable(self) -> BinaryIO:
        """The bytes in a file that can be read in any order, as Parquet and workbooks need."""
        if self.stream is self._raw and self.stream.seekable():
            return self.stream
        copy = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(self.stream, copy)
        copy.seek(0)
        return copy

    def lines(self) -> Iterator[Line]:
        """The number and the text of each line below --skip-lines, its end included."""
        numbered = enumerate(read_lines(self.stream, self.options.encoding), 1)
        try:
            yield from islice(numbered, self.options.skip_lines, None)
        except NotText as error:
            example = "windows-1252 for Western text from Excel or Notepad"
            if error.like_utf16:
                example = "utf-16-le or utf-16-be for UTF-16 with no byte-order mark, or utf-8 to keep zero characters"
            raise self.error(f"{error}. Name the file's encoding: --encoding {example}.", error.line) from None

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
