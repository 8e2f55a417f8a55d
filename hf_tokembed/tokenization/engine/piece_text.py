"""From the tokens of a `LibraryModel` back to text, with its tags."""

import re
import uuid
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import tokenizers

from hf_tokembed import _core
from hf_tokembed.errors import RowValueError
from hf_tokembed.tokenization.engine.spec import Spec

# What stands for a tag while the library has it. The library must never find that in a text.
_MARK = uuid.uuid4().hex
_OPENER, _CLOSER = f"\ufdd0{_MARK}", f"\ufdd1{_MARK}"
_MARKED_TAG = re.compile(rf"[\ufdd0\ufdd1]{_MARK}(\d+);")
_OPENERS_THEN_SPACE = re.compile(rf"((?:{_OPENER}\d+;)++)(\s*)")
# How byte-level tokens spell 0x80 to 0xBF, the bytes that continue a character.
_CONTINUING = "".join(map(chr, (*range(0x122, 0x144), *range(0xA1, 0xC0))))


def tag_marks(spec: Spec) -> dict[int, str]:
    return {id: f"{mark}{id};" for tag in spec.tags for id, mark in ((tag.opener, _OPENER), (tag.closer, _CLOSER))}


class PieceText:
    """The core decodes the rows without tags if it knows the decoder. The library's decoder joins the others."""

    def __init__(
        self, spec: Spec, token: Callable[[int], str | None], decoder: Any, native: _core.Decoder | None
    ) -> None:
        self._spec, self._token, self._decoder, self._native = spec, token, decoder, native
        self._marks = tag_marks(spec)
        self._marks_by_content = {spec.added_contents[id]: mark for id, mark in self._marks.items()}

    def decode(self, starts: Any, ids: Any, skip_special: bool, skip_tags: bool, stop_id: int | None) -> list[str]:
        """As the core's decoder. Like stock, it passes over ids past the vocabulary, which padded tables give."""
        texts: list[Any] = (
            [None] * (len(_numbers(starts)) - 1)
            if self._native is None
            else self._native.decode(starts, ids, skip_special, skip_tags, stop_id)
        )
        if None in texts:
            bounds, flat = _numbers(starts), _numbers(ids)
            skipped = {
                *(self._spec.special_contents if skip_special else ()),
                *(self._marks.values() if skip_tags else ()),
            }
            for number in (number for number, text in enumerate(texts) if text is None):
                row = flat[bounds[number] : bounds[number + 1]]
                texts[number] = self._decode_row(number, row[: row.index(stop_id)] if stop_id in row else row, skipped)
        return texts

    def _decode_row(self, number: int, ids: list[int], skipped: Iterable[str]) -> str:
        if ids and not 0 <= min(ids) <= max(ids) < 2**32:
            wrong = min(ids) if min(ids) < 0 else max(ids)
            remedy = ", and replace the -100 of ignored labels with the pad id" if wrong == -100 else ""
            raise RowValueError(
                number,
                f"the id {wrong} at position {ids.index(wrong)} is outside the vocabulary. "
                f"Give ids from 0 to {self._spec.size - 1}{remedy}.",
            )
        found = map(self._marks.get, ids, map(self._token, ids))
        tokens = [token for token in found if token is not None and token not in skipped]
        return self._join(tokens) if set(self._marks.values()).isdisjoint(tokens) else self._join_marked(tokens)

    def join(self, tokens: list[str]) -> str:
        marks = self._marks_by_content
        if marks.keys().isdisjoint(tokens):
            return self._join(tokens)
        return self._join_marked([marks.get(token, token) for token in tokens])

    def _join(self, tokens: list[str]) -> str:
        return " ".join(tokens) if self._decoder is None else self._decoder.decode(tokens)

    def _join_marked(self, tokens: list[str]) -> str:
        if isinstance(self._decoder, tokenizers.decoders.ByteLevel):
            tokens = _with_whole_characters(tokens)
        if self._spaces_tokens:
            text = self._join(tokens)
        else:
            # Some decoders drop the space before the first token, which a tag must not keep from them.
            first = next((at for at, token in enumerate(tokens) if not _MARKED_TAG.match(token)), len(tokens))
            text = _OPENERS_THEN_SPACE.sub(r"\2\1", "".join(tokens[:first]) + self._join(tokens[first:]))
        return _MARKED_TAG.sub(lambda match: self._spec.added_contents[int(match[1])], text)

    @cached_property
    def _spaces_tokens(self) -> bool:
        """Whether the decoder puts the spaces between tokens, as WordPiece's does, and so takes a tag for a word."""
        return " " in self._join(["a", "b"])


def _with_whole_characters(tokens: list[str]) -> list[str]:
    """A byte-level token may end within a character. A tag there is written after the rest of its bytes."""
    moved: list[str] = []
    tags: list[str] = []
    for token in tokens:
        if _MARKED_TAG.match(token):
            tags.append(token)
        elif tags and (rest := token.lstrip(_CONTINUING)):
            moved += [token.removesuffix(rest), *tags, rest] if rest != token else [*tags, token]
            tags = []
        else:
            moved.append(token)
    return moved + tags


def _numbers(buffer: Any) -> list[int]:
    return buffer.ravel().tolist() if isinstance(buffer, np.ndarray) else memoryview(buffer).cast("q").tolist()
