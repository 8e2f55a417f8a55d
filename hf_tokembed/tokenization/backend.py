"""The stock `tokenizers` objects that other libraries expect, made on demand. Encoding and decoding never use them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import tokenizers

from hf_tokembed.tokenization.document import Document, document_of, flags_of, normalizer_switches, text_of
from hf_tokembed.tokenization.spec import Added, CharacterModel, Spec, WordPieceModel

_PARTS = ("model", "normalizer", "pre_tokenizer", "post_processor", "decoder")


class Backend:
    """A real `tokenizers.Tokenizer` for a spec, watched for changes made through it."""

    def __init__(self, spec: Spec) -> None:
        self.tokenizer = tokenizers.Tokenizer.from_str(text_of(spec))
        self._spec, self._seen = spec, self._summary()

    def follow(self, spec: Spec) -> None:
        """Bring the same object up to date. Others may hold it or its parts, and may have set it to cut or pad."""
        stock, old, new = self.tokenizer, document_of(self._spec), document_of(spec)
        kept = {name: getattr(stock, name) for name in _PARTS if old.get(name) == new.get(name)}
        if spec.pieces is not self._spec.pieces:
            kept.pop("model", None)
        if isinstance(stock.normalizer, tokenizers.normalizers.BertNormalizer) and "normalizer" not in kept:
            kept["normalizer"] = stock.normalizer
            for switch in new["normalizer"].keys() - {"type"}:
                setattr(kept["normalizer"], switch, new["normalizer"][switch])
        kept["encode_special_tokens"] = stock.encode_special_tokens
        truncation, padding = stock.truncation, stock.padding
        stock.__setstate__(text_of(spec).encode())
        for name, part in kept.items():
            setattr(stock, name, part)
        if truncation:
            stock.enable_truncation(**truncation)
        if padding:
            stock.enable_padding(**padding)
        self._spec, self._seen = spec, self._summary()

    def changed_spec(self, spec: Spec) -> Spec | None:
        """`spec` with the changes made since the last look, if any. Raises until an unsupported one is undone."""
        summary = self._summary()
        if summary == self._seen:
            return None
        changed = Document(self.tokenizer.to_str(), "backend_tokenizer, as changed").spec(type(spec.model))
        tags = tuple(t for t in spec.tags if changed.id_of(f"<{t.name}>") == t.opener)
        model = spec.model if isinstance(spec.model, CharacterModel) else changed.model
        self._spec, self._seen = replace(changed, model=model, tags=tags), summary
        return self._spec

    def _summary(self) -> tuple[Any, ...]:
        # Reading the whole vocabulary on each call would cost milliseconds, so it is sampled.
        stock = self.tokenizer
        model, size = stock.model, stock.get_vocab_size(with_added_tokens=False)
        parts = (stock.normalizer, stock.pre_tokenizer, stock.post_processor, stock.decoder)
        settings = ("unk_token", "continuing_subword_prefix", "max_input_chars_per_word", "dropout")
        return (
            list(map(_state, parts)),
            [type(model), size, *(getattr(model, name, None) for name in settings)],
            [model.id_to_token(id) for id in range(size - 1, -1, -1 - size // 16)],
            stock.get_added_tokens_decoder(),
        )


def _state(part: Any) -> Any:
    if isinstance(part, tokenizers.normalizers.Sequence):
        return [_state(step) for step in part]  # type: ignore[attr-defined]
    if isinstance(part, tokenizers.normalizers.Precompiled):  # a table of 300 KB, which cannot be edited
        return part.normalize_str("A\x01\t\u200b\ufb01\uff5e")
    return None if part is None else part.__getstate__()


@cache
def normalizer(model: WordPieceModel) -> Callable[[str], str]:
    return tokenizers.normalizers.BertNormalizer(**normalizer_switches(model)).normalize_str


def split_words(normalized: str) -> list[str]:
    return [word for word, _ in tokenizers.pre_tokenizers.BertPreTokenizer().pre_tokenize_str(normalized)]


def from_stock_token(token: str | tokenizers.AddedToken, special: bool) -> Added:
    if isinstance(token, str):
        return Added(str(token), normalized=not special, special=special)
    if not isinstance(token, tokenizers.AddedToken):
        raise TypeError(f"Cannot add {token!r:.60} as a token. Give a string or an AddedToken.")
    if special:
        token.special = True  # as stock does; it also turns an unset `normalized` off
    return Added(token.content, -1, **flags_of(token))
