"""The one door: whatever tokenizer comes in, one of our three classes comes out."""

import copy
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import tokenizers
from transformers import PreTrainedTokenizerBase

from hf_tokembed._compat import SAVED_CLASS_NAMES, own_encoding_rules, to_input_mode
from hf_tokembed.errors import check_choice
from hf_tokembed.saving import FORMAT_KEY
from hf_tokembed.tokenization.base import OUR_SETTINGS, SETTINGS
from hf_tokembed.tokenization.classes.character import CharacterTokenizer
from hf_tokembed.tokenization.classes.tagged import TaggedTokenizer
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer
from hf_tokembed.tokenization.classes.wordpiece import WordPieceTokenizer
from hf_tokembed.tokenization.engine.backend import summary
from hf_tokembed.tokenization.engine.document import Unsupported
from hf_tokembed.tokenization.folders import files
from hf_tokembed.tokenization.folders.stock_objects import (
    check_fast,
    check_wrappable,
    refuse_rules,
    settings_of,
    spec_from,
)

CLASSES: tuple[type[Tokenizer], ...] = (WordPieceTokenizer, CharacterTokenizer, TaggedTokenizer)
_CHOICES = OUR_SETTINGS | dict.fromkeys(("padding_side", "truncation_side"), ("right", "left"))
# For each stock tokenizer that `admit` has loaded and that is still in use: how it was then, and ours.
_admitted: WeakKeyDictionary[Any, tuple[Any, Tokenizer]] = WeakKeyDictionary()


def load_tokenizer(
    source: str | os.PathLike[str] | PreTrainedTokenizerBase | tokenizers.Tokenizer,
    *,
    tags: str | Iterable[str] = (),
    **settings: Any,
) -> Tokenizer:
    """Load a model's tokenizer, in place of `AutoTokenizer.from_pretrained`. It gives the same output, faster.

    Args:
        source: A name on the Hub, a folder, a file, or a tokenizer that is loaded already. A loaded one is copied with
            its settings, and is not changed.
        tags: The names of the tags to recognise in texts. With "PER", `<PER>` and `</PER>` mark a span.
        settings: The arguments of `from_pretrained`, such as `padding_side="left"` or `add_prefix_space=True`. You can
            also give `tag_tokens`, `on_bad_tags` and `return_segment_ids`. Each is then the default for every call, and
            is saved with the tokenizer.

    Returns:
        A `WordPieceTokenizer` if the tokenizer is built like BERT's, and otherwise a `TaggedTokenizer`. A folder that
        this package saved gives the class that saved it. `help(tokenizer.__call__)` describes what a call can do.
    """
    if isinstance(source, str | os.PathLike):
        tokenizer = _from_files(files.whole_folder(source), settings)
    else:
        tokenizer = _from_loaded(source, settings.pop("add_prefix_space", None))
        for name, value in settings.items():
            _set(tokenizer, name, value)
    tokenizer.add_tags(tags)
    return tokenizer


def admit(tokenizer: object, tags: Iterable[str] = ()) -> Tokenizer:
    """The tokenizer that a job or a model encodes with. It may be the one given or be shared, so leave it unchanged.

    A stock one is loaded once, and again only after it has changed. Since nothing decodes with the result or gives it
    targets, a class whose own rules are only for those passes too.

    `tags` are those of a model, which a stock tokenizer may hold as plain added tokens. It must go on giving the ids
    that the model was trained on, so they are declared only on WordPiece, where a tag parts words as such a token does.
    """
    if isinstance(tokenizer, Tokenizer):
        if rules := own_encoding_rules(tokenizer):
            raise Unsupported(
                f"{type(tokenizer).__name__} overrides {' and '.join(rules)}, which would be skipped here. Make its "
                "change to the texts beforehand, and pass a tokenizer that does not override them."
            )
        return tokenizer
    stock = check_fast(tokenizer)
    refuse_rules(stock, own_encoding_rules(stock))
    to_input_mode(stock)
    library, names = stock.backend_tokenizer, list(tags)
    # The summary only samples the vocabulary, and would miss a model that was swapped to rename a few pieces.
    state = (summary(library), library.model.__getstate__(), settings_of(stock), names)
    seen, ours = _admitted.get(stock, (None, None))
    if ours is None or seen != state:
        try:
            ours = load_tokenizer(stock)
        except Unsupported:
            ours = TaggedTokenizer(_spec=spec_from(library), **settings_of(stock))
        if isinstance(ours, WordPieceTokenizer):
            ours.add_tags([name for name in names if f"<{name}>" in ours.vocab])
        _admitted[stock] = state, ours
    return ours


def admit_folder(name: str) -> Tokenizer:
    """As `admit`, for a hub name, a folder or a file."""
    try:
        return load_tokenizer(name)
    except Unsupported:
        if os.path.isfile(name):
            raise
    return admit(files.load_stock(name))


def refusal(tokenizer: PreTrainedTokenizerBase) -> Exception | None:
    """Why `load_tokenizer` does not take a tokenizer, or None if it does."""
    try:
        admit(check_wrappable(tokenizer))
    except (TypeError, Unsupported) as error:
        return error
    return None


def _from_files(name: str, settings: dict[str, Any]) -> Tokenizer:
    saved = {} if os.path.isfile(name) else files.saved_settings(name, settings)
    if FORMAT_KEY in saved:
        # Stock writes its own class name when it saves our folder again, and keeps the shim's.
        names = f"{saved.get('tokenizer_class')!r} {saved.get('auto_map')}"
        found = (k for k in CLASSES if repr(SAVED_CLASS_NAMES[k.__name__]) in names or f".{k.__name__}'" in names)
        return next(found, WordPieceTokenizer).from_pretrained(name, **settings)
    if files.has_subwords(name, settings):
        with suppress(Exception):  # the longer way names a damaged file
            return TaggedTokenizer.from_pretrained(name, **settings)
    try:
        return WordPieceTokenizer.from_pretrained(name, **settings)
    except Unsupported:
        return TaggedTokenizer.from_pretrained(name, **settings)
    except OSError as error:  # perhaps it has only files of another kind, such as SentencePiece's
        try:
            return TaggedTokenizer.from_pretrained(name, **settings)
        except (OSError, ValueError):
            raise error from None


def _from_loaded(source: Any, add_prefix_space: bool | None) -> Tokenizer:
    """Only a `TaggedTokenizer` has spaces in its tokens, so `add_prefix_space` changes no other."""
    if isinstance(source, Tokenizer) and (add_prefix_space is None or not isinstance(source, TaggedTokenizer)):
        return copy.deepcopy(source)
    is_bare = isinstance(source, tokenizers.Tokenizer)
    library = source if is_bare else check_wrappable(source).backend_tokenizer
    if isinstance(library.model, tokenizers.models.WordPiece):
        with suppress(Unsupported):
            if is_bare:
                return _bare_word_piece(library)
            return WordPieceTokenizer(tokenizer_object=library, **settings_of(source))
    return TaggedTokenizer(source, add_prefix_space=add_prefix_space)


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
    elif name in (*SETTINGS, *tokenizer.SPECIAL_TOKENS_ATTRIBUTES) or getattr(
        getattr(type(tokenizer), name, None), "fset", None
    ):
        setattr(tokenizer, name, value)
    else:
        raise TypeError(
            f"{name}={value!r:.60} cannot be set on a tokenizer that is loaded already. "
            "Correct it, or give load_tokenizer the name or the folder."
        )
