"""Runs the pipelines that the core lacks through the `tokenizers` library."""

import json
import re
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import tokenizers

from hf_tokembed.tokenization.engine.document import library_steps, steps_in
from hf_tokembed.tokenization.engine.piece_text import tag_marks
from hf_tokembed.tokenization.engine.pieces import LibraryPieces, without_model
from hf_tokembed.tokenization.engine.spec import Added, Spec

_CONTROLS = "".join(map(chr, (*range(0x20), *range(0x7F, 0xA0))))


class Library:
    """Splits plain text for one spec. No call changes what another gives, so threads may share it."""

    def __init__(self, spec: Spec) -> None:
        assert isinstance(spec.pieces, LibraryPieces)
        self._spec, self._steps, self._model = spec, _untrimmed(library_steps(spec)), spec.pieces.model
        self._marks = tag_marks(spec)
        # With dropout or sampling, a second look at the same text would give other pieces.
        self._is_random = bool(getattr(self._model, "dropout", None) or getattr(self._model, "alpha", None))
        # A second look doubles the work, so once a result is asked for its words, all come with offsets, as stock's do.
        self.keeps_offsets = False
        self._built: dict[tuple[bool, bool], tokenizers.Tokenizer] = {}
        self._usual = self._tokenizer(split_special=False)

    def _tokenizer(self, split_special: bool, mended: bool = False) -> tokenizers.Tokenizer:
        if (split_special, mended) not in self._built:
            steps = self._steps | ({"normalizer": self._mended(self._steps["normalizer"])} if mended else {})
            self._built[split_special, mended] = self._build(steps, split_special)
        return self._built[split_special, mended]

    def _build(self, steps: dict[str, Any], split_special: bool) -> tokenizers.Tokenizer:
        spec = self._spec
        tokenizer = without_model(steps)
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
    def _dropped_controls(self) -> str:
        """A pattern for what SentencePiece's normaliser removes, or nothing.

        At the start of a text, or just after an added token, the library does not count what it removes, so the
        offsets that follow are too low.
        """
        if '"Precompiled"' not in json.dumps(self._steps["normalizer"]):
            return ""
        normalized = self._usual.normalizer.normalize_str
        dropped = "".join(c for c in _CONTROLS if normalized(f"a{c}a") == normalized("aa"))
        return dropped and f"[{dropped}]"

    def _mended(self, normalizer: dict[str, Any]) -> dict[str, Any]:
        """The same normaliser, with those characters removed beforehand by a step that counts them."""
        if normalizer["type"] == "Sequence":
            return normalizer | {"normalizers": list(map(self._mended, normalizer["normalizers"]))}
        removal = {"type": "Replace", "pattern": {"Regex": rf"\A{self._dropped_controls}+"}, "content": ""}
        is_at_fault = normalizer["type"] == "Precompiled"
        return {"type": "Sequence", "normalizers": [removal, normalizer]} if is_at_fault else normalizer

    def split(
        self, texts: list[Any], words: bool, split_special: bool, offsets: bool, resumed: list[int]
    ) -> tuple[list[Any], bool]:
        """The core calls this between its two doors. It gives the encodings, and whether they have offsets.

        `resumed` are the numbers of the texts that start inside a word.
        """
        offsets = offsets or words or self._is_random or self.keeps_offsets or bool(resumed)
        dropped = self._dropped_controls if offsets else ""
        mended = bool(dropped) and any(re.search(dropped, "".join(text) if words else text) for text in texts)
        tokenizer = self._tokenizer(split_special, mended)
        encode = tokenizer.encode_batch if offsets else tokenizer.encode_batch_fast
        encodings = encode(texts, is_pretokenized=words, add_special_tokens=False)
        for at in resumed:
            encodings[at] = self._resumed(texts[at], encodings[at])
        return encodings, offsets

    def _resumed(self, text: str, encoding: Any) -> Any:
        """With its first word split again, without the space that a text's start may get."""
        words = encoding.word_ids
        if not words or text[0].isspace() or encoding.ids[0] in self._spec.added_contents:
            return encoding
        count = words.count(words[0])
        word = self._spaceless.encode(text[: encoding.offsets[count - 1][1]], add_special_tokens=False)
        fields = {name: getattr(word, name) + getattr(encoding, name)[count:] for name in ("ids", "offsets", "tokens")}
        return SimpleNamespace(**fields, word_ids=words[:1] * len(word) + words[count:])

    @cached_property
    def _spaceless(self) -> tokenizers.Tokenizer:
        tokenizer = without_model(json.loads(json.dumps(self._steps), object_hook=_without_prefix))
        tokenizer.model = self._model
        return tokenizer


def _without_prefix(step: dict[str, Any]) -> dict[str, Any]:
    if step.get("type") == "Prepend":
        return {"type": "Sequence", "normalizers": []}
    return step | {
        name: off for name, off in (("prepend_scheme", "never"), ("add_prefix_space", False)) if name in step
    }


def _untrimmed(steps: dict[str, Any]) -> dict[str, Any]:
    """Switch off the trimming that the spec's template stands for, since the core does that."""
    processors = steps_in(steps["post_processor"], "processors")
    trimming = [
        step
        for kind in ("RobertaProcessing", "ByteLevel")
        for step in processors
        if step["type"] == kind and step.get("trim_offsets", True)
    ]
    if trimming:
        trimming[-1]["trim_offsets"] = False
    return steps


def stock_token(token: Added) -> tokenizers.AddedToken:
    content, _, single_word, lstrip, rstrip, normalized, special = token
    return tokenizers.AddedToken(
        content, single_word=single_word, lstrip=lstrip, rstrip=rstrip, normalized=normalized, special=special
    )
