"""Tags, segments and spans on the pieces of any fast tokenizer."""

import copy
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import tokenizers
from transformers import PreTrainedTokenizerBase, TokenizersBackend

from hf_tokembed._compat import EXTRA_TOKENS, NAMED_TOKENS, PAD_TYPE, own_rules
from hf_tokembed.saving import FORMAT_KEY
from hf_tokembed.tokenization import backend, files
from hf_tokembed.tokenization.document import Document, Unsupported, library_spec, library_steps
from hf_tokembed.tokenization.library import LibraryPieces
from hf_tokembed.tokenization.spec import LibraryModel, Spec, Tag
from hf_tokembed.tokenization.tokenizer import Tokenizer
from hf_tokembed.tokenization.training import without_markup
from hf_tokembed.tokenization.vocab_checks import warn_of_lost_tags

_FORCES_CLEAN_UP = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
_OPTIONAL_SETTINGS = (_FORCES_CLEAN_UP, "response_template", "chat_control_tokens", "sanitize_control_tokens")
_TAG_SETTINGS = ("tokembed_tags", "on_bad_tags", "tag_tokens")
_PROBE = "A plain  test, 1 and 2."


class TaggedTokenizer(Tokenizer):
    """Our calls, tags and spans on pieces from the `tokenizers` library. `load_tokenizer` is the usual way to get one.

    `tokenizer` is a loaded fast tokenizer, whose settings it keeps, or a `tokenizers.Tokenizer`. It is left unchanged.
    Without tags the output is that tokenizer's, and tags never change the text's own tokens.

    Leading whitespace is no part of a token, so a tag around whitespace alone is empty. Offsets count the text as it
    was given, markup included. The whole text is read even under truncation, so a bad tag past the cut is reported.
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
        on_bad_tags: str | None = None,
        tag_tokens: bool | None = None,
        **kwargs: Any,
    ) -> None:
        spec: Spec | None = kwargs.pop("_spec", None)
        source = kwargs.pop("tokenizer_object", tokenizer)
        if isinstance(source, tokenizers.Tokenizer):
            spec = _spec_of(source)
            kwargs = _over({}, kwargs, spec)
        elif source is not None:
            spec = _spec_of(check_wrappable(source).backend_tokenizer)
            kwargs = _over(settings_of(source), kwargs, spec)
        elif tokenizer_file is not None:
            spec = Document.from_file(tokenizer_file).spec(LibraryModel)
            kwargs = _over({}, kwargs, spec)
            warn_of_lost_tags(spec)
        if spec is None:
            raise ValueError("There is no tokenizer to take the pieces from. Give one, or use load_tokenizer.")
        modes: dict[str, Any] = {"on_bad_tags": on_bad_tags, "tag_tokens": tag_tokens}
        for name, default in (("on_bad_tags", "error"), ("tag_tokens", True)):
            kwargs[name] = kwargs.get(name, default) if modes[name] is None else modes[name]
        self.add_prefix_space = kwargs.get("add_prefix_space", False)  # for callers that read it back
        frame = {name: kwargs.pop(name) for name in ("add_bos_token", "add_eos_token") if name in kwargs}
        super().__init__(spec, **kwargs)
        for name, value in frame.items():
            if bool(value) != getattr(self, name):
                setattr(self, name, value)
        if isinstance(source, PreTrainedTokenizerBase):
            vars(self)[PAD_TYPE] = source.pad_token_type_id
        self.add_tags(tags)

    @classmethod
    def _load(cls, name: Any, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Load a folder that we saved, a tokenizer.json, or whatever `AutoTokenizer` loads."""
        name = os.fspath(name)
        if os.path.isfile(name) or FORMAT_KEY in files.saved_settings(name, kwargs):
            return super()._load(name, inputs, kwargs)
        ours = {key: kwargs.pop(key) for key in ("on_bad_tags", "tag_tokens") if key in kwargs}
        return cls(files.load_stock(name, *inputs, **kwargs), **ours)

    @classmethod
    def _arguments_for(cls, folder: files.Folder, kwargs: dict[str, Any]) -> dict[str, Any]:
        if FORMAT_KEY in folder.settings:
            spec = folder.own_spec(LibraryModel)
        else:
            spec = (folder.document or Document.from_file(folder.name)).spec(LibraryModel)
            warn_of_lost_tags(spec)
        saved = {name: value for name, value in folder.settings.items() if name == "add_prefix_space"}
        return _over(saved, kwargs, spec) | {"_spec": spec}

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str, ...]:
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
        """A tokenizer with this one's settings and tags, whose pieces the library learns from the plain texts."""
        spec, settings = self._spec, settings_of(self)
        ours = {name: settings.pop(name) for name in _TAG_SETTINGS}
        untagged = replace(spec, added=tuple(t for t in spec.added if t.id not in spec.tag_token_ids), tags=())
        stock = TokenizersBackend(tokenizer_object=backend.Backend(untagged).tokenizer, **settings)
        texts = without_markup(self._plain, text_iterator)
        trained = stock.train_new_from_iterator(
            texts, vocab_size, length, new_special_tokens, special_tokens_map, **kwargs
        )
        return type(self)(trained, **ours)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        library = self._current.library
        assert library is not None
        return library.join(list(tokens))

    def _cleans_up(self) -> bool:
        pieces = self._spec.pieces
        assert isinstance(pieces, LibraryPieces)
        return not isinstance(pieces.model, tokenizers.models.BPE) or getattr(self, _FORCES_CLEAN_UP, False)


def as_ours(tokenizer: object, tag_ids: Mapping[str, Sequence[int]] | None = None) -> Tokenizer:
    """The door for code that only encodes: ours as it is, and a stock one wrapped for the length of a job.

    `tag_ids` are the tags of a stock tokenizer that has them as plain added tokens. It goes on giving its own ids.
    """
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    stock = _check_fast(tokenizer)
    if skipped := {"__call__", "_encode_plus"}.intersection(own_rules(stock)):
        warnings.warn(f"{type(stock).__name__} has its own {min(skipped)}, which is not used here.", stacklevel=3)
    spec = _spec_of(stock.backend_tokenizer, shared=True)
    if tag_ids:
        tags = tuple(Tag(name, opener, closer) for name, (opener, closer) in tag_ids.items())
        assert isinstance(spec.model, LibraryModel)
        spec = replace(spec, model=replace(spec.model, tags_are_added=True), tags=tags)
    settings = {name: value for name, value in settings_of(stock).items() if name not in _TAG_SETTINGS}
    return TaggedTokenizer(_spec=spec, **settings)


def check_wrappable(tokenizer: object) -> Any:
    """Refuse a tokenizer whose output does not follow from its `backend_tokenizer` alone."""
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    stock = _check_fast(tokenizer)
    rules = own_rules(stock)
    ids = [] if rules else stock.backend_tokenizer.encode(_PROBE).ids
    if rules or stock.decode(ids, clean_up_tokenization_spaces=False) != stock.backend_tokenizer.decode(ids, False):
        raise Unsupported(
            f"{type(stock).__name__} has rules of its own ({', '.join(rules) or 'decode'}), which would be lost. "
            "Use it as it is, or pass its backend_tokenizer to TaggedTokenizer if you can do without them."
        )
    return stock


def settings_of(tokenizer: PreTrainedTokenizerBase) -> dict[str, Any]:
    """The constructor's arguments that make one of ours answer as this one does."""
    state = vars(tokenizer)
    names = ("name_or_path", "add_prefix_space", "on_bad_tags", *files.SETTINGS)
    # A stock tokenizer that came from a folder of ours still holds what that says of tags.
    settings = {name: value for name, value in tokenizer.init_kwargs.items() if name in _TAG_SETTINGS}
    settings |= {name: getattr(tokenizer, name) for name in names if hasattr(tokenizer, name)}
    settings |= {name: state[name] for name in _OPTIONAL_SETTINGS if state.get(name)}
    for name, token in state[NAMED_TOKENS].items():
        if name in PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES:
            settings[name] = token
        elif token is not None:
            settings.setdefault("model_specific_special_tokens", {})[name] = token
    settings["extra_special_tokens"] = state[EXTRA_TOKENS]
    if isinstance(tokenizer, Tokenizer):
        settings["tokembed_tags"] = list(tokenizer.tag_ids)
    return copy.deepcopy(settings)


def _over(settings: dict[str, Any], given: dict[str, Any], spec: Spec) -> dict[str, Any]:
    """Lay `given` over a source's settings. Only a stock class knows which steps `add_prefix_space` changes."""
    splitter = library_steps(spec)["pre_tokenizer"] or {}
    settings = {"add_prefix_space": splitter.get("add_prefix_space", False)} | settings
    asked = given.get("add_prefix_space")
    if asked is not None and bool(asked) != bool(settings["add_prefix_space"]):
        raise ValueError(
            f"add_prefix_space={asked!r} cannot be changed in this tokenizer. Pass it where the original is first "
            f"loaded, as in load_tokenizer('FacebookAI/roberta-base', add_prefix_space={asked!r})."
        )
    return settings | given


def _check_fast(tokenizer: object) -> Any:
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise TypeError(f"Got a {type(tokenizer).__name__}, not a tokenizer. Load one with hf_tokembed.load_tokenizer.")
    if not isinstance(getattr(tokenizer, "backend_tokenizer", None), tokenizers.Tokenizer):
        raise TypeError(
            f"{type(tokenizer).__name__} gives no offsets, which tags and spans need. "
            "Use a fast tokenizer, one that has a tokenizer.json."
        )
    return tokenizer


def _spec_of(stock: tokenizers.Tokenizer, *, shared: bool = False) -> Spec:
    """With `shared` the model is not copied, which for a large one takes a second."""
    parts = {name: getattr(stock, name) for name in LibraryModel.STEPS}
    steps = {name: None if part is None else json.loads(part.__getstate__()) for name, part in parts.items()}
    pieces = LibraryPieces(stock.model)
    if not shared:
        pieces = LibraryPieces.from_json(pieces.json)
    added = sorted(stock.get_added_tokens_decoder().items())
    tokens = tuple(backend.from_stock_token(token, False)._replace(id=id) for id, token in added)
    return replace(library_spec(pieces, steps), added=tokens)
