"""`load_tokenizer`: the one door to whichever of our classes suits a tokenizer."""

import copy
import os
from collections.abc import Iterable
from typing import Any

import tokenizers
from transformers import PreTrainedTokenizerBase

from hf_tokembed._compat import SAVED_CLASS_NAMES
from hf_tokembed.errors import check_choice
from hf_tokembed.saving import FORMAT_KEY
from hf_tokembed.tokenization import files
from hf_tokembed.tokenization.character import CharacterTokenizer
from hf_tokembed.tokenization.document import Unsupported
from hf_tokembed.tokenization.options import ON_BAD_TAGS
from hf_tokembed.tokenization.tagged import TaggedTokenizer, check_wrappable, settings_of
from hf_tokembed.tokenization.tokenizer import Tokenizer
from hf_tokembed.tokenization.wordpiece import WordPieceTokenizer

CLASSES: tuple[type[Tokenizer], ...] = (WordPieceTokenizer, CharacterTokenizer, TaggedTokenizer)
_CHOICES = {
    "on_bad_tags": ON_BAD_TAGS,
    "tag_tokens": (True, False),
    "padding_side": ("right", "left"),
    "truncation_side": ("right", "left"),
}


def load_tokenizer(
    source: str | os.PathLike[str] | PreTrainedTokenizerBase | tokenizers.Tokenizer,
    *,
    tags: str | Iterable[str] = (),
    **settings: Any,
) -> Tokenizer:
    """Our calls and tags for any model: the native class where that is exact, and else a `TaggedTokenizer`.

    `source` is a hub name, a folder or file, or a loaded tokenizer, whose settings are kept and which is not changed.
    `settings` are those of `from_pretrained`, such as `tag_tokens=False` or `padding_side="left"`.
    """
    if isinstance(source, str | os.PathLike):
        tokenizer = _from_files(os.fspath(source), settings)
    else:
        tokenizer = _from_loaded(source)
        for name, value in settings.items():
            _set(tokenizer, name, value)
    tokenizer.add_tags(tags)
    return tokenizer


def _from_files(name: str, settings: dict[str, Any]) -> Tokenizer:
    saved = {} if os.path.isfile(name) else files.saved_settings(name, settings)
    if FORMAT_KEY in saved:
        # Stock writes its own class name when it saves our folder again, and keeps the shim's.
        names = f"{saved.get('tokenizer_class')!r} {saved.get('auto_map')}"
        found = (k for k in CLASSES if repr(SAVED_CLASS_NAMES[k.__name__]) in names or f".{k.__name__}'" in names)
        return next(found, WordPieceTokenizer).from_pretrained(name, **settings)
    try:
        return WordPieceTokenizer.from_pretrained(name, **settings)
    except Unsupported:
        return TaggedTokenizer.from_pretrained(name, **settings)
    except OSError as error:  # perhaps it has only files of another kind, such as SentencePiece's
        try:
            stock = files.load_stock(
                name, **{k: v for k, v in settings.items() if k not in ("on_bad_tags", "tag_tokens")}
            )
        except (OSError, ValueError):
            raise error from None
        return TaggedTokenizer(stock, on_bad_tags=settings.get("on_bad_tags"), tag_tokens=settings.get("tag_tokens"))


def _from_loaded(source: Any) -> Tokenizer:
    if isinstance(source, Tokenizer):
        return copy.deepcopy(source)
    is_bare = isinstance(source, tokenizers.Tokenizer)
    library = source if is_bare else check_wrappable(source).backend_tokenizer
    if isinstance(library.model, tokenizers.models.WordPiece) and (is_bare or not source.pad_token_type_id):
        try:
            return (
                _bare_word_piece(library)
                if is_bare
                else WordPieceTokenizer(tokenizer_object=library, **settings_of(source))
            )
        except Unsupported:
            pass
    return TaggedTokenizer(source)


def _bare_word_piece(library: tokenizers.Tokenizer) -> WordPieceTokenizer:
    """Naming a special token would have it matched in texts, which `library` does only for its added tokens."""
    tokenizer = WordPieceTokenizer(tokenizer_object=library)
    added = {token.content for token in library.get_added_tokens_decoder().values()}
    unnamed: dict[str, Any] = {role: None for role, token in tokenizer.special_tokens_map.items() if token not in added}
    return WordPieceTokenizer(tokenizer_object=library, **unnamed) if unnamed else tokenizer


def _set(tokenizer: Tokenizer, name: str, value: Any) -> None:
    if name in tokenizer.SPECIAL_TOKENS_ATTRIBUTES and value is not None:
        tokenizer.add_special_tokens({name: value})
    elif name in _CHOICES:
        setattr(tokenizer, name, check_choice(name, value, _CHOICES[name]))
    elif name in (*files.SETTINGS, *tokenizer.SPECIAL_TOKENS_ATTRIBUTES) or getattr(
        getattr(type(tokenizer), name, None), "fset", None
    ):
        setattr(tokenizer, name, value)
    else:
        raise TypeError(
            f"{name}={value!r:.60} cannot be set on a tokenizer that is loaded already. "
            "Correct it, or give load_tokenizer the name or the folder."
        )
