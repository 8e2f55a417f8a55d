"""Tags, segments and spans on the pieces of any fast tokenizer."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import tokenizers
from transformers import PreTrainedTokenizerBase, TokenizersBackend

from hf_tokembed.saving import FORMAT_KEY
from hf_tokembed.tokenization.base import OUR_SETTINGS
from hf_tokembed.tokenization.classes.tokenizer import Tokenizer
from hf_tokembed.tokenization.engine.backend import library_tokenizer
from hf_tokembed.tokenization.engine.document import Document, library_steps
from hf_tokembed.tokenization.engine.languages import in_language, language_of
from hf_tokembed.tokenization.engine.piece_text import PieceText
from hf_tokembed.tokenization.engine.pieces import LibraryPieces
from hf_tokembed.tokenization.engine.prefix_space import with_prefix_space
from hf_tokembed.tokenization.engine.spec import LibraryModel, Spec
from hf_tokembed.tokenization.folders import files
from hf_tokembed.tokenization.folders.stock_objects import FORCES_CLEAN_UP, check_wrappable, settings_of, spec_from
from hf_tokembed.tokenization.vocabularies.training import without_markup
from hf_tokembed.tokenization.vocabularies.vocab_checks import warn_of_lost_tags

_NONE_IS_UNSET = (*OUR_SETTINGS, "add_prefix_space")


class TaggedTokenizer(Tokenizer):
    """Any of transformers' fast tokenizers, with this package's speed, tags and spans. `load_tokenizer` makes one.

    Without tags, the output is that of the original tokenizer. With tags, the plain text is tokenized as usual and the
    tags are placed among its tokens. The whitespace at the start of a token does not count as part of it, so a tag
    around whitespace alone is empty. Offsets count the text as you gave it, with its markup.

    The usual WordPiece, BPE and Unigram tokenizers run in our C++ core, and any other in the `tokenizers` library.
    `is_native` says which.

    Args:
        tokenizer: A loaded fast tokenizer, or a `tokenizers.Tokenizer`. It is copied with its settings.
        add_prefix_space: Whether to put a space before each text, and before each word that is already split.
        src_lang, tgt_lang: The language codes for a translation model, such as NLLB.
        on_bad_tags, tag_tokens, return_segment_ids: The defaults for those arguments of a call.
    """

    vocab_files_names = {"tokenizer_file": "tokenizer.json"}  # noqa: RUF012
    model_input_names = ["input_ids", "attention_mask"]  # noqa: RUF012
    can_save_slow_tokenizer = False

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase | tokenizers.Tokenizer | None = None,
        *,
        tags: str | Iterable[str] = (),
        tokenizer_file: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> None:
        spec: Spec | None = kwargs.pop("_spec", None)
        source = kwargs.pop("tokenizer_object", tokenizer)
        settings = {}
        if isinstance(source, tokenizers.Tokenizer):
            spec = _with_asked_space(spec_from(source), kwargs)
        elif source is not None:
            spec = _with_asked_space(spec_from(check_wrappable(source).backend_tokenizer), kwargs)
            settings = settings_of(source)
        elif tokenizer_file is not None:
            spec = _with_asked_space(Document.from_file(tokenizer_file).spec(LibraryModel), kwargs)
            warn_of_lost_tags(spec)
        if spec is None:
            raise ValueError("There is no tokenizer to wrap. Give one, or use load_tokenizer.")
        settings |= {name: value for name, value in kwargs.items() if value is not None or name not in _NONE_IS_UNSET}
        splitter = library_steps(spec)["pre_tokenizer"] or {}
        # For callers that read it back.
        self.add_prefix_space = settings.setdefault("add_prefix_space", splitter.get("add_prefix_space", False))
        frame, source_language = self._frame_in(settings), settings.pop("src_lang", None)
        target_language = settings.pop("tgt_lang", None)
        super().__init__(spec, **settings)
        self._reframe(frame)
        self.src_lang, self.tgt_lang = source_language, target_language
        self.add_tags(tags)

    @property
    def src_lang(self) -> str | None:
        """The language code that texts get, if the tokenizer has such codes. A call may name another."""
        return language_of(self._spec)

    @src_lang.setter
    def src_lang(self, code: str | None) -> None:
        if (spec := in_language(self._spec, code)) is not self._spec:
            self._spec = spec

    @property
    def tgt_lang(self) -> str | None:
        """The code that `text_target` gets, if that is not `src_lang`. A call may name another."""
        return vars(self).get("tgt_lang")

    @tgt_lang.setter
    def tgt_lang(self, code: str | None) -> None:
        in_language(self._spec, code)  # which refuses a code that is unknown
        vars(self)["tgt_lang"] = code

    def _own_config(self) -> dict[str, Any]:
        """The source language is in tokenizer.json."""
        return super()._own_config() | ({"tgt_lang": self.tgt_lang} if self.tgt_lang else {})

    @classmethod
    def _load(cls, name: Any, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Load a folder that we saved, a tokenizer.json, or whatever `AutoTokenizer` loads."""
        name = os.fspath(name)
        if os.path.isfile(name) or FORMAT_KEY in files.saved_settings(name, kwargs):
            return super()._load(name, inputs, kwargs)
        ours = {key: kwargs.pop(key) for key in OUR_SETTINGS if key in kwargs}
        ours |= {key: kwargs[key] for key in ("add_prefix_space",) if key in kwargs}  # which some stock classes ignore
        return cls(files.load_stock(name, *inputs, **kwargs), **ours)

    @classmethod
    def _arguments_for(cls, folder: files.Folder, kwargs: dict[str, Any]) -> dict[str, Any]:
        if FORMAT_KEY in folder.settings:
            spec = folder.own_spec(LibraryModel)
        else:
            spec = (folder.document or Document.from_file(folder.name)).spec(LibraryModel)
            warn_of_lost_tags(spec)
        return kwargs | {"_spec": _with_asked_space(spec, kwargs) if "add_prefix_space" in folder.given else spec}

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> Any:
        """Writes nothing: tokenizer.json holds the whole model."""
        return ()

    def train_new_from_iterator(
        self,
        text_iterator: Any,
        vocab_size: int,
        length: int | None = None,
        new_special_tokens: Any = None,
        special_tokens_map: Any = None,
        **kwargs: Any,
    ) -> Self:
        """A tokenizer with this one's settings and tags, and a vocabulary learned from the texts without their tags."""
        spec, settings = self._spec, settings_of(self)
        ours = {name: settings.pop(name) for name in (*OUR_SETTINGS, "tokembed_tags", "tokembed_pad_type", "tgt_lang")}
        untagged = replace(spec, added=tuple(t for t in spec.added if t.id not in spec.tag_token_ids), tags=())
        stock = TokenizersBackend(tokenizer_object=library_tokenizer(untagged), **settings)
        texts = without_markup(self, text_iterator)
        trained = stock.train_new_from_iterator(
            texts, vocab_size, length, new_special_tokens, special_tokens_map, **kwargs
        )
        return type(self)(trained, **ours)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        decoder = self._compiled.current.decoder
        assert isinstance(decoder, PieceText)
        return decoder.join(list(tokens))

    def _cleans_up(self) -> bool:
        pieces = self._spec.pieces
        assert isinstance(pieces, LibraryPieces)
        return pieces.kind != "BPE" or getattr(self, FORCES_CLEAN_UP, False)


def _with_asked_space(spec: Spec, given: dict[str, Any]) -> Spec:
    """Only a caller's `add_prefix_space` is obeyed. A checkpoint's may never have had an effect on its model's ids."""
    return spec if (asked := given.get("add_prefix_space")) is None else with_prefix_space(spec, bool(asked))
