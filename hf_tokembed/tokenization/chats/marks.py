"""Marks that pass through a chat template, and so tell where in its output each part of a message went.

A mark is all digits, which no change of case, `tojson` or `repr` alters. It starts with a secret, which no text has.
The core's `Trace` reads them.
"""

import re
import secrets
from collections.abc import Iterable
from functools import lru_cache

from hf_tokembed._core import Trace

# Only its first digit is a 9, so the text before a mark cannot make it seem to start earlier.
_SECRET = "9" + "".join(secrets.choice("012345678") for _ in range(19))
_WIDTH = 9  # after the secret: the kind, a loop's depth, and a number
NO_MESSAGE = 10**7 - 1

# A piece is a stretch of a message's text. A pass is one round of one of the template's loops.
PIECE, PIECE_END, PASS, LOOP_END, GENERATION, GENERATION_END, TAG, TAG_END, BREAK = "012345678"


@lru_cache(maxsize=1024)
def mark(kind: str, number: int = 0, depth: int = 0) -> str:
    return f"{_SECRET}{kind}{min(depth, 9)}{number:07}"


def with_marks(text: str, marks: Iterable[tuple[int, str]]) -> str:
    """`marks` are positions, which ascend, each with its mark."""
    parts: list[str] = []
    taken = 0
    for at, each in marks:
        parts += text[taken:at], each
        taken = at
    return "".join([*parts, text[taken:]]) if parts else text


def as_piece(text: str, number: int) -> str:
    """With marks inside its outer whitespace, which the template may trim."""
    piece = text.strip()
    return replacing(text, piece, f"{mark(PIECE, number)}{piece}{mark(PIECE_END, number)}")


def replacing(text: str, piece: str, new: str) -> str:
    """`piece` is `text.strip()`. A text of whitespace alone stays as it is."""
    return text if not piece else new if piece is text else text.replace(piece, new, 1)


def without_marks(text: str) -> str:
    """For an error that may quote a message, and must not give the secret away."""
    return re.sub(rf"{_SECRET}\d{{0,{_WIDTH}}}", "", text)


def read_marks(marked: str) -> Trace:
    return Trace(marked, _SECRET)
