"""Pieces that the `tokenizers` library makes: BPE, Unigram and whatever else is not ours."""

import json
import re
import uuid
import warnings
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import tokenizers

from hf_tokembed.errors import RowValueError
from hf_tokembed.tokenization.spec import Added, Spec
from hf_tokembed.vocab import Vocab

_NO_MODEL = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
# What the library is told a tag is. It must hold the tag's id, and never find it in a text.
_MARK = uuid.uuid4().hex
_OPENER, _CLOSER = f"\ufdd0{_MARK}", f"\ufdd1{_MARK}"
_MARKED_TAG = re.compile(rf"[\ufdd0\ufdd1]{_MARK}(\d+);")
_OPENERS_THEN_SPACE = re.compile(rf"((?:{_OPENER}\d+;)++)(\s*)")
# How byte-level tokens spell 0x80 to 0xBF, the bytes that continue a character.
_CONTINUING = "".join(map(chr, (*range(0x122, 0x144), *range(0xA1, 0xC0))))
_CONTROLS = "".join(map(chr, (*range(0x20), *range(0x7F, 0xA0))))


class LibraryPieces(Vocab):
    """The vocabulary of one of the library's models, which is asked for single tokens so that loading lists none."""

    def __init__(self, model: tokenizers.models.Model) -> None:
        self.model = model
        self._bare = tokenizers.Tokenizer(model)

    @classmethod
    def from_json(cls, model: str) -> "LibraryPieces":
        return cls(_parse(f'{{"model": {model}}}').model)

    @cached_property
    def json(self) -> str:
        return self.model.__getstate__().decode()

    @cached_property
    def _ids(self) -> dict[str, int]:  # type: ignore[override]
        return dict(sorted(self._bare.get_vocab().items(), key=lambda item: item[1]))

    @cached_property
    def size(self) -> int:
        return self._bare.get_vocab_size()

    def token(self, id: int) -> str | None:
        return self.model.id_to_token(id) if 0 <= id < 2**32 else None

    def get(self, token: str, default: Any = None) -> Any:
        found = self.model.token_to_id(token) if isinstance(token, str) else None
        return default if found is None else found

    def __contains__(self, token: Any) -> bool:
        return self.get(token) is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return LibraryPieces.from_json, (self.json,)


class Library:
    """Splits plain text and decodes for one spec. No call changes what another gives, so threads may share it."""

    def __init__(self, spec: Spec, steps: dict[str, Any], tags_are_added: bool) -> None:
        assert isinstance(spec.pieces, LibraryPieces)
        self._spec, self._steps, self._model = spec, steps, spec.pieces.model
        self._marks: dict[int, str] = {}
        for tag in () if tags_are_added else spec.tags:
            self._marks |= {tag.opener: f"{_OPENER}{tag.opener};", tag.closer: f"{_CLOSER}{tag.closer};"}
        # With dropout or sampling, a second look at the same text would give other pieces.
        self._is_random = bool(getattr(self._model, "dropout", None) or getattr(self._model, "alpha", None))
        # A second look doubles the work, so once a result is asked for its words, all come with offsets, as stock's do.
        self.keeps_offsets = False
        self._usual = self._build(split_special=False)

    def _build(self, split_special: bool) -> tokenizers.Tokenizer:
        spec = self._spec
        tokenizer = _parse(json.dumps(self._steps | {"model": _NO_MODEL}))
        tokenizer.model = self._model
        listed = [
            Added(self._marks[token.id], token.id) if token.id in self._marks else token
            for token in spec.added
            if token.id not in self._marks or token.id >= spec.pieces.size
        ]
        tokenizer.add_tokens([stock_token(spec.as_matched(token)) for token in listed])
        for token in listed:
            if tokenizer.token_to_id(token.content) != token.id:
                raise ValueError(
                    f"The added token {spec.added_contents[token.id]!r} cannot have the id {token.id}, since the "
                    "vocabulary has gaps. Save the tokenizer with transformers, and load that folder."
                )
        tokenizer.encode_special_tokens = split_special
        return tokenizer

    @cached_property
    def _splitting_special(self) -> tokenizers.Tokenizer:
        return self._build(split_special=True)

    @cached_property
    def _dropped_controls(self) -> tuple[str, ...]:
        """What SentencePiece's normaliser removes. At the start of a text it does not count them."""
        normalizer = self._usual.normalizer
        if '"Precompiled"' not in json.dumps(self._steps["normalizer"]):
            return ()
        return tuple(c for c in _CONTROLS if normalizer.normalize_str(f"a{c}a") == normalizer.normalize_str("aa"))

    def split(self, texts: list[Any], words: bool, split_special: bool, offsets: bool) -> tuple[list[Any], bool]:
        """The core calls this between its two doors. It gives the encodings, and whether they have offsets."""
        tokenizer = self._splitting_special if split_special else self._usual
        dropped = self._dropped_controls if (offsets or self.keeps_offsets) and not words else ()
        shifted = next((text for text in texts if text.startswith(dropped)), None) if dropped else None
        if shifted and offsets:
            warnings.warn(
                f"The text {shifted[:40]!r} starts with a control character, after which the tokenizers library gives "
                "offsets that are too low. Tags and spans may land on the wrong tokens. Replace it with a space.",
                stacklevel=2,
            )
        # Offsets that need that warning wait until they are asked for.
        offsets = offsets or words or self._is_random or (self.keeps_offsets and not shifted)
        encode = tokenizer.encode_batch if offsets else tokenizer.encode_batch_fast
        return encode(texts, is_pretokenized=words, add_special_tokens=False), offsets

    def token(self, id: int) -> str | None:
        if id in self._marks:
            return self._spec.added_contents[id]
        return self._usual.id_to_token(id) if 0 <= id < 2**32 else None

    def join(self, tokens: list[str]) -> str:
        marks = self._marks_by_content
        if marks.keys().isdisjoint(tokens):
            return self._join(tokens)
        return self._join_marked([marks.get(token, token) for token in tokens])

    @cached_property
    def _marks_by_content(self) -> dict[str, str]:
        return {self._spec.added_contents[id]: mark for id, mark in self._marks.items()}

    def _join(self, tokens: list[str]) -> str:
        decoder = self._usual.decoder
        return " ".join(tokens) if decoder is None else decoder.decode(tokens)

    def decode(self, starts: Any, ids: Any, skip_special: bool, skip_tags: bool, stop_id: int | None) -> list[str]:
        """As the core's decoder, but like stock it passes over ids past the vocabulary, which padded tables give."""
        flat, tags = _numbers(ids), self._spec.tag_token_ids
        texts = []
        for number, (start, end) in enumerate(pairwise(_numbers(starts))):
            row = flat[start:end]
            if stop_id is not None and stop_id in row:
                row = row[: row.index(stop_id)]
            kept = [id for id in row if id not in tags] if skip_tags else row
            try:
                if not self._marks or self._marks.keys().isdisjoint(kept):
                    texts.append(self._usual.decode(kept, skip_special))
                else:
                    texts.append(self._decode_tagged(kept, self._spec.special_contents if skip_special else ()))
            except OverflowError:  # the library's ids are unsigned, of 32 bits
                wrong = min(row) if min(row) < 0 else max(row)
                remedy = ", and replace the -100 of ignored labels with the pad id" if wrong == -100 else ""
                raise RowValueError(
                    number,
                    f"the id {wrong} at position {row.index(wrong)} is outside the vocabulary. "
                    f"Give ids from 0 to {self._spec.size - 1}{remedy}.",
                ) from None
        return texts

    def _decode_tagged(self, ids: list[int], skipped: Iterable[str]) -> str:
        found = (self._marks.get(id) or self._usual.id_to_token(id) for id in ids)
        return self._join_marked([token for token in found if token is not None and token not in skipped])

    def _join_marked(self, tokens: list[str]) -> str:
        if isinstance(self._usual.decoder, tokenizers.decoders.ByteLevel):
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


def _parse(document: str) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_str(document)
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"the tokenizers library cannot read it ({error}). Restore the file.") from None


def stock_token(token: Added) -> tokenizers.AddedToken:
    content, _, single_word, lstrip, rstrip, normalized, special = token
    return tokenizers.AddedToken(
        content, single_word=single_word, lstrip=lstrip, rstrip=rstrip, normalized=normalized, special=special
    )
