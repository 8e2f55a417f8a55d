"""Opening a file as text. Vocabulary files and the command's input all come through here."""

import bz2
import gzip
import io
import json
import lzma
import re
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

_HEAD_BYTES = 1 << 16
# A line feed read in the wrong byte order is U+0A00, which is no character.
_NEVER_IN = {None: "\0", "utf-16-le": "\u0a00", "utf-16-be": "\u0a00"}


class NotText(ValueError):
    """The message names no remedy, since only the caller knows how its user names an encoding."""

    def __init__(self, problem: str, line: int, like_utf16: bool) -> None:
        super().__init__(problem)
        self.line, self.like_utf16 = line, like_utf16


_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}


def decompressed(file: io.BufferedReader) -> io.BufferedReader:
    """The file itself, unless its first bytes are those of gzip, bzip2, xz or zstd."""
    for signature, decompress in _DECOMPRESSORS.items():
        if re.match(signature, file.peek()):
            return io.BufferedReader(decompress(file), _HEAD_BYTES)
    return file


def encoding_of(head: bytes, named: str | None = None) -> str:
    """What a byte-order mark says, else the named encoding, else UTF-8."""
    # Despite its home, this knows nothing of JSON. Without a mark it guesses, and takes "一" in UTF-16 for "N".
    found = json.detect_encoding(head)
    return found if found in ("utf-8-sig", "utf-16", "utf-32") else named or "utf-8"


def _undecodable(error: UnicodeDecodeError, encoding: str, lines_read: int) -> NotText:
    unread = error.object[: error.start].decode(error.encoding, "replace")
    line = lines_read + len(re.split("\r\n?|\n", unread))
    return NotText(f"byte 0x{error.object[error.start]:02X} is not {encoding}", line, b"\0" in error.object)


def decoded(data: bytes) -> str:
    """A whole file, with any zero characters that it holds."""
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        raise _undecodable(error, encoding_of(data), 0) from None


def read_lines(file: io.BufferedReader, encoding: str | None = None) -> Iterator[str]:
    """Each line with its end, which is CR, LF or both. The file is closed afterwards.

    UTF-16 without a mark can pass for UTF-8, so a zero character raises `NotText` unless an encoding is named.
    """
    used, never, number = encoding_of(file.peek(), encoding), _NEVER_IN.get(encoding), 0
    with io.TextIOWrapper(file, used, newline="") as text:
        try:
            for number, line in enumerate(text, 1):
                if never and never in line:
                    problem = "a zero character" if never == "\0" else "a line end in the other byte order"
                    raise NotText(f"it holds {problem}", number, True)
                yield line
        except UnicodeDecodeError as error:
            raise _undecodable(error, used, number) from None
        except UnicodeError as error:  # "utf-16" was named, and no mark gives its byte order
            raise NotText(str(error), number + 1, True) from None
