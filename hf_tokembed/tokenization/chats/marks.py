"""Marks that pass through a chat template, and so tell where in its output each part of a message went.

A mark is all digits, which no change of case, `tojson` or `repr` alters. It starts with a secret, which no text has.
"""

import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate

# Only its first digit is a 9, so the text before a mark cannot make it seem to start earlier.
_SECRET = "9" + "".join(secrets.choice("012345678") for _ in range(19))
_WIDTH = 9  # after the secret: the kind, a loop's depth, and a number
_MARK = re.compile(f"{_SECRET}(.{{0,{_WIDTH}}})", re.DOTALL)
NO_MESSAGE = 10**7 - 1

# A piece is a stretch of a message's text. A pass is one round of one of the template's loops.
PIECE, PIECE_END, PASS, LOOP_END, GENERATION, GENERATION_END, TAG, TAG_END, BREAK = "012345678"


@lru_cache(maxsize=1024)
def mark(kind: str, number: int = 0, depth: int = 0) -> str:
    return f"{_SECRET}{kind}{min(depth, 9)}{number:07}"


@lru_cache(maxsize=1024)
def _read_mark(digits: str) -> tuple[str, int, int]:
    return digits[0], int(digits[1]), int(digits[2:])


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
    whole = f"{mark(PIECE, number)}{piece}{mark(PIECE_END, number)}"
    return text if not piece else whole if piece is text else text.replace(piece, whole, 1)


def without_marks(text: str) -> str:
    """For an error that may quote a message, and must not give the secret away."""
    return re.sub(rf"{_SECRET}\d{{0,{_WIDTH}}}", "", text)


@dataclass(slots=True)
class Trace:
    """A template's output without its marks, and where they stood."""

    text: str = ""
    pieces: list[tuple[int, int, int]] = field(default_factory=list)  # start, end, message
    passes: list[list[int]] = field(default_factory=list)  # start, end, message or NO_MESSAGE, depth
    generated: list[list[int]] = field(default_factory=list)  # the start and end of each `{% generation %}`
    tag_edges: list[tuple[int, str, int]] = field(default_factory=list)  # position, TAG or TAG_END, the tag's number
    breaks: list[int] = field(default_factory=list)  # positions inside special tokens that must stay text


def read_marks(marked: str) -> Trace:
    """A piece of which the template kept only one end is empty."""
    parts = _MARK.split(marked)
    texts = parts[::2]
    trace = Trace("".join(texts))
    pieces, open_passes, open_piece = trace.pieces, [], None  # type: ignore[var-annotated]
    for (kind, depth, number), at in zip(map(_read_mark, parts[1::2]), accumulate(map(len, texts)), strict=False):
        if kind == PIECE_END and number == open_piece:
            pieces[-1], open_piece = (pieces[-1][0], at, number), None
        elif kind <= PIECE_END:
            pieces.append((at, at, number))
            open_piece = number if kind == PIECE else None
        elif kind <= LOOP_END:
            while open_passes and open_passes[-1][3] >= depth:
                open_passes.pop()[1] = at
            if kind == PASS:
                open_passes.append([at, at, number, depth])
                trace.passes.append(open_passes[-1])
        elif kind == GENERATION:
            trace.generated.append([at, at])
        elif kind == GENERATION_END:
            trace.generated[-1][1] = at
        elif kind == BREAK:
            trace.breaks.append(at)
        else:
            trace.tag_edges.append((at, kind, number))
    return trace
