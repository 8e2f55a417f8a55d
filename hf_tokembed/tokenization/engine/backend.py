"""The real `tokenizers.Tokenizer` that other libraries expect, made on demand. Our own calls never use it."""

from dataclasses import replace
from typing import Any

import tokenizers

from hf_tokembed.tokenization.engine.compiled import Compiled, Holder
from hf_tokembed.tokenization.engine.document import Document, Unsupported, document_of, flags_of, text_of
from hf_tokembed.tokenization.engine.pieces import LibraryPieces
from hf_tokembed.tokenization.engine.spec import Added, CharacterModel, LibraryModel, Spec

_MODEL_SETTINGS = (
    *("unk_token", "continuing_subword_prefix", "end_of_word_suffix", "max_input_chars_per_word"),
    *("dropout", "alpha", "fuse_unk", "byte_fallback", "ignore_merges"),
)


class Backend:
    """Takes the place of a tokenizer's `Holder` once `tokenizer` is handed out, and keeps the two in step."""

    def __init__(self, compiled: Compiled) -> None:
        self.tokenizer = library_tokenizer(compiled.spec)
        self._compiled, self._seen = compiled, summary(self.tokenizer)

    @property
    def current(self) -> Compiled:
        """With the changes made through `tokenizer`. Raises until an unsupported one is undone."""
        if (found := summary(self.tokenizer)) != self._seen:
            check_not_sampling(self.tokenizer)
            spec = self._compiled.spec
            document = Document(self.tokenizer.to_str(), "backend_tokenizer, as changed")
            changed = document.spec(type(spec.model))
            tags = tuple(tag for tag in spec.tags if changed.id_of(f"<{tag.name}>") == tag.opener)
            model = spec.model if isinstance(spec.model, CharacterModel) else changed.model
            self._compiled, self._seen = Compiled(replace(changed, model=model, tags=tags)), found
        return self._compiled

    def follow(self, spec: Spec) -> None:
        """Bring the same object up to date. Others may hold it or its parts, and may have set it to cut or pad."""
        stock, before = self.tokenizer, self._compiled.spec
        old, new = document_of(before), document_of(spec)
        kept = {name: getattr(stock, name) for name in ("model", *LibraryModel.STEPS) if old.get(name) == new.get(name)}
        if spec.pieces is not before.pieces:
            kept.pop("model", None)
        if isinstance(stock.normalizer, tokenizers.normalizers.BertNormalizer) and "normalizer" not in kept:
            kept["normalizer"] = stock.normalizer
            for switch in new["normalizer"].keys() - {"type"}:
                setattr(kept["normalizer"], switch, new["normalizer"][switch])
        kept["encode_special_tokens"] = stock.encode_special_tokens
        truncation, padding = stock.truncation, stock.padding
        stock.__setstate__(text_of(spec))
        if "model" not in kept:
            _mend_scores(stock, spec)
        for name, part in kept.items():
            setattr(stock, name, part)
        if truncation:
            stock.enable_truncation(**truncation)
        if padding:
            stock.enable_padding(**padding)
        self._compiled, self._seen = Compiled(spec, self._compiled), summary(stock)

    def __deepcopy__(self, memo: dict[int, Any]) -> Holder:
        return Holder(Compiled(self.current.spec))


def library_tokenizer(spec: Spec) -> tokenizers.Tokenizer:
    stock = tokenizers.Tokenizer.from_str(text_of(spec).decode())
    _mend_scores(stock, spec)
    return stock


def _mend_scores(stock: tokenizers.Tokenizer, spec: Spec) -> None:
    if isinstance(spec.pieces, LibraryPieces) and (model := spec.pieces.exact_unigram()):
        stock.model = model


def check_not_sampling(stock: tokenizers.Tokenizer) -> None:
    """The library leaves this setting out of what it saves, so a spec cannot hold it."""
    if alpha := getattr(stock.model, "alpha", None):
        raise Unsupported(
            f"The Unigram model samples its tokens (alpha={alpha}). Set its alpha to None, or use AutoTokenizer."
        )


def summary(stock: tokenizers.Tokenizer) -> tuple[Any, ...]:
    """What changes when the tokenizer does. Reading the whole vocabulary would cost milliseconds, so it is sampled."""
    model, size = stock.model, stock.get_vocab_size(with_added_tokens=False)
    return (
        [_state(getattr(stock, name)) for name in LibraryModel.STEPS],
        [type(model), size, *(getattr(model, name, None) for name in _MODEL_SETTINGS)],
        [model.id_to_token(id) for id in range(size - 1, -1, -1 - size // 16)],
        stock.get_added_tokens_decoder(),
    )


def _state(part: Any) -> Any:
    if isinstance(part, tokenizers.normalizers.Sequence):
        return [_state(step) for step in part]  # type: ignore[attr-defined]
    if isinstance(part, tokenizers.normalizers.Precompiled):  # a table of 300 KB, which cannot be edited
        return part.normalize_str("A\x01\t\u200b\ufb01\uff5e")
    return None if part is None else part.__getstate__()


def from_stock_token(token: str | tokenizers.AddedToken, special: bool) -> Added:
    if isinstance(token, str):
        return Added(str(token), normalized=not special, special=special)
    if not isinstance(token, tokenizers.AddedToken):
        raise TypeError(f"Cannot add {token!r:.60} as a token. Give a string or an AddedToken.")
    if special:
        token.special = True  # as stock does; it also turns an unset `normalized` off
    return Added(token.content, -1, **flags_of(token))
