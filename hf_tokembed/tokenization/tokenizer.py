"""The base class of our tokenizers: transformers' interface over one `Spec`."""

import inspect
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from transformers import BatchEncoding, PreTrainedTokenizer, PreTrainedTokenizerBase

from hf_tokembed import _core
from hf_tokembed._compat import EXTRA_TOKENS, NAMED_TOKENS
from hf_tokembed.errors import check_choice
from hf_tokembed.saving import FORMAT_KEY, staged_folder
from hf_tokembed.tokenization import backend, files
from hf_tokembed.tokenization.call import (
    NOTHING_GIVEN,
    Given,
    call,
    call_in_full,
    keep_plan,
    run,
    sorted_options,
    with_short_way,
)
from hf_tokembed.tokenization.compiled import Compiled
from hf_tokembed.tokenization.decoding import flat_ids
from hf_tokembed.tokenization.files import SETTINGS, Folder
from hf_tokembed.tokenization.library import stock_token
from hf_tokembed.tokenization.options import ON_BAD_TAGS, Request
from hf_tokembed.tokenization.outputs import as_table
from hf_tokembed.tokenization.padding import pad
from hf_tokembed.tokenization.spec import CharacterModel, LibraryModel, Slot, Spec, Template
from hf_tokembed.tokenization.tags import with_tags
from hf_tokembed.vocab import Vocab

# The private hook that transformers' own version of each method calls, and ours skips.
_HOOKS = {
    "__call__": "_encode_plus",
    "encode": "_encode_plus",
    "pad": "_pad",
    "decode": "_decode",
    "convert_tokens_to_ids": "_convert_token_to_id_with_added_voc",
}


class Tokenizer(PreTrainedTokenizer):
    """All that decides the output is one immutable `Spec`, so a change is one assignment and calls need no lock."""

    can_save_slow_tokenizer = True
    tag_tokens: bool

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """A subclass that overrides a hook gets the slower method that calls it."""
        super().__init_subclass__(**kwargs)
        for method, hook in _HOOKS.items():
            ours = getattr(cls, method) is getattr(Tokenizer, method)
            if ours and getattr(cls, hook) is not getattr(Tokenizer, hook):
                setattr(cls, method, getattr(PreTrainedTokenizerBase, method))

    def __init__(self, spec: Spec, *, on_bad_tags: str, tag_tokens: bool, **kwargs: Any) -> None:
        self._compiled = Compiled(spec)
        self.on_bad_tags = check_choice("on_bad_tags", on_bad_tags, ON_BAD_TAGS)
        self.tag_tokens = bool(check_choice("tag_tokens", tag_tokens, (True, False)))
        listed = kwargs.pop("added_tokens_decoder", None) or {}
        tags = kwargs.pop("tokembed_tags", ())
        # PreTrainedTokenizer's own constructor only sets up matching in Python, which the core replaces.
        kwargs |= {"on_bad_tags": on_bad_tags, "tag_tokens": self.tag_tokens, "backend": "tokenizers"}
        PreTrainedTokenizerBase.__init__(self, **kwargs)

        named = [token for token in vars(self)[NAMED_TOKENS].values() if token is not None]
        contents = {str(token) for token in named}
        tokens = [backend.from_stock_token(t, str(t) in contents) for _, t in sorted(listed.items())]
        spec, _ = spec.with_tokens(tokens)
        missing = {}
        for token in [*named, *vars(self)[EXTRA_TOKENS]]:
            if str(token) not in spec.added_ids and str(token) not in missing:
                missing[str(token)] = backend.from_stock_token(token, isinstance(token, str) or str(token) in contents)
        spec, _ = spec.with_tokens(missing.values())
        self._spec = with_tags(spec, tags)

    @property
    def _current(self) -> Compiled:
        compiled = self._compiled
        if compiled.backend is not None and (current := compiled.current()) is not compiled:
            self._compiled = compiled = current
        return compiled

    @property
    def _spec(self) -> Spec:
        compiled = self._compiled
        return (compiled if compiled.backend is None else self._current).spec

    @_spec.setter
    def _spec(self, spec: Spec) -> None:
        stock = self._compiled.backend
        if stock is not None:
            stock.follow(spec)
        self._compiled = Compiled(spec, stock, self._compiled)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_compiled": self._current}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({"tag_tokens": True} | state)  # format 1 has no such setting

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _compiled=Compiled(self._spec))  # never one backend between two
        return twin

    @property
    def is_fast(self) -> bool:
        return True

    @property
    def backend_tokenizer(self) -> Any:
        """An equal `tokenizers.Tokenizer`. A change made through it takes effect, or raises at the next use.

        It is built on first use. From then on each call checks it for changes, which takes some tens of microseconds,
        and notices a swapped vocabulary of the same size by sampling 16 of its ids. The parts that you hold, and its
        `enable_truncation` and `enable_padding`, last through `add_tokens` and other changes. Only a part that the
        change replaces, such as the model after `merge_vocab`, must be read again.
        """
        compiled = self._compiled
        if compiled.backend is None:
            compiled.backend = backend.Backend(compiled.spec)
        return compiled.backend.tokenizer

    _tokenizer = backend_tokenizer

    @property
    def decoder(self) -> Any:
        return self.backend_tokenizer.decoder

    # Tokens and ids

    def __len__(self) -> int:
        compiled = self._compiled
        return (compiled if compiled.backend is None else self._current).spec.size

    @property
    def vocab_size(self) -> int:
        compiled = self._compiled
        return (compiled if compiled.backend is None else self._current).vocab_size

    @property
    def vocab(self) -> Mapping[str, int]:
        return self._current.vocab

    def get_vocab(self) -> dict[str, int]:
        spec = self._spec
        return dict(spec.pieces.items()) | spec.added_ids

    def get_added_vocab(self) -> dict[str, int]:
        return dict(self._spec.added_ids)

    @property
    def added_tokens_encoder(self) -> dict[str, int]:
        return self.get_added_vocab()

    @property  # type: ignore[misc]
    def added_tokens_decoder(self) -> dict[int, Any]:
        return {token.id: stock_token(token) for token in self._spec.added}

    _added_tokens_encoder = added_tokens_encoder
    _added_tokens_decoder = added_tokens_decoder

    def _convert_token_to_id(self, token: str) -> int | None:
        spec = self._spec
        found = spec.id_of(token)
        if found is None and not isinstance(token, str | None):
            raise TypeError(f"{token!r:.60} is not a token. Give strings, or for ids use convert_ids_to_tokens.")
        return spec.id_of(self.unk_token) if found is None else found

    _convert_token_to_id_with_added_voc = _convert_token_to_id

    def convert_tokens_to_ids(self, tokens: Any) -> Any:
        compiled = self._compiled
        known = (compiled if compiled.backend is None else self._current).ids
        if type(tokens) is str and (id := known[tokens]) is not None:
            return id
        try:
            if type(tokens) is list and None not in (ids := list(map(known.__getitem__, tokens))):
                return ids
        except TypeError:
            pass
        return super().convert_tokens_to_ids(tokens)

    def _convert_id_to_token(self, index: int) -> Any:
        return self._current.tokens[int(index)]

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        compiled = self._compiled
        known = (compiled if compiled.backend is None else self._current).tokens
        if type(ids) is int:
            return known[ids]
        if isinstance(ids, int) or getattr(ids, "ndim", None) == 0:
            return known[operator.index(ids)]
        ids = map(int, ids)
        if skip_special_tokens:
            ids = filterfalse((set(self.all_special_ids) - self._spec.tag_token_ids).__contains__, ids)
        return list(map(known.__getitem__, ids))

    def _add_tokens(self, new_tokens: Sequence[Any], special_tokens: bool = False) -> int:
        before = self._current
        spec, tokens = before.spec, [backend.from_stock_token(token, special_tokens) for token in new_tokens]
        # Adding a tag's token again must not change its flags.
        self._spec, count = spec.with_tokens(t for t in tokens if spec.id_of(t.content) not in spec.tag_token_ids)
        keep_plan(before, self._compiled)
        return count

    @property
    def _pieces(self) -> Vocab:
        return self._spec.pieces

    def _set_pieces(self, pieces: Vocab) -> None:
        self._spec = self._spec.with_pieces(pieces)

    # Tags

    @property
    def tag_ids(self) -> dict[str, tuple[int, int]]:
        """Each declared tag's name, with the ids of its opener and its closer."""
        return {tag.name: (tag.opener, tag.closer) for tag in self._spec.tags}

    def add_tags(self, names: str | Iterable[str], model: Any = None) -> int:
        """Declare `<X>` and `</X>` for each name, and return how many names were new.

        With `model`, its token table grows to hold them, and a TokEmbed model starts to use them.

        Ids that the vocabulary already has for those tokens are reused.
        """
        before = self._spec
        spec = with_tags(before, names)
        for id in spec.tag_token_ids.intersection(map(spec.id_of, self.special_tokens_map.values())):
            raise ValueError(f"{self._current.tokens[id]} is one of the tokenizer's special tokens. Rename the tag.")
        self._spec = spec
        try:
            if model is not None:
                self._teach_tags(model)
        except BaseException:
            self._spec = before
            raise
        return len(spec.tags) - len(before.tags)

    def _teach_tags(self, model: Any) -> None:
        from hf_tokembed.grow import grow_for_tags, unwrapped  # which loads torch

        model = unwrapped(model)
        if hasattr(model, "_adopt_tags"):
            model._adopt_tags(self)
        else:
            grow_for_tags(model, len(self), self.tag_ids)
            # Its size cannot tell `embed` that a stock model knows the tags, since tables are often padded.
            model.config.tag_ids = {name: list(pair) for name, pair in self.tag_ids.items()}

    # The special tokens around a text

    def _slots(self, pair: bool) -> tuple[Slot, ...]:
        return self._spec.template.pair if pair else self._spec.template.single

    def _frame(self, begin: bool, end: bool) -> Template:
        slot = self._spec.slot
        return Template.framed(slot(self.bos_token) if begin else None, slot(self.eos_token) if end else None)

    @property
    def add_bos_token(self) -> bool:
        return self._slots(False)[0].token == self.bos_token

    @add_bos_token.setter
    def add_bos_token(self, value: bool) -> None:
        self._spec = replace(self._spec, template=self._frame(value, self.add_eos_token))

    @property
    def add_eos_token(self) -> bool:
        return self._slots(False)[-1].token == self.eos_token

    @add_eos_token.setter
    def add_eos_token(self, value: bool) -> None:
        self._spec = replace(self._spec, template=self._frame(self.add_bos_token, value))

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        compiled = self._compiled
        return (compiled if compiled.backend is None else self._current).special_counts[1 if pair else 0]

    def _laid_out(self, first: Sequence[int], second: Sequence[int] | None) -> list[tuple[Slot, int]]:
        texts = {False: first, True: second or ()}
        slots = self._slots(second is not None)
        return [(slot, id) for slot in slots for id in ([slot.id] if slot.is_second is None else texts[slot.is_second])]

    def build_inputs_with_special_tokens(self, token_ids_0: list[int], token_ids_1: Any = None) -> list[int]:
        return [id for _, id in self._laid_out(token_ids_0, token_ids_1)]

    def create_token_type_ids_from_sequences(self, token_ids_0: list[int], token_ids_1: Any = None) -> list[int]:
        return [slot.type for slot, _ in self._laid_out(token_ids_0, token_ids_1)]

    def get_special_tokens_mask(
        self, token_ids_0: Any, token_ids_1: Any = None, already_has_special_tokens: bool = False
    ) -> list[int]:
        tags = self._spec.tag_token_ids
        if not already_has_special_tokens:
            return [int(slot.is_second is None or id in tags) for slot, id in self._laid_out(token_ids_0, token_ids_1)]
        if token_ids_1 is not None:
            raise ValueError("With already_has_special_tokens=True, pass the whole row as token_ids_0 alone.")
        special = tags.union(self.all_special_ids)
        return [1 if id in special else 0 for id in map(int, token_ids_0)]

    # Encoding, padding and decoding

    @with_short_way
    def __call__(
        self,
        text: Any = None,
        text_pair: Any = None,
        text_target: Any = None,
        text_pair_target: Any = None,
        add_special_tokens: bool = True,
        padding: Any = False,
        truncation: Any = None,
        max_length: int | None = None,
        stride: int = 0,
        is_split_into_words: bool = False,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_tensors: Any = None,
        return_token_type_ids: bool | None = None,
        return_attention_mask: bool | None = None,
        return_overflowing_tokens: bool = False,
        return_special_tokens_mask: bool = False,
        return_offsets_mapping: bool = False,
        return_length: bool = False,
        verbose: bool = True,
        tokenizer_kwargs: dict[str, Any] | None = None,
        *,
        split_special_tokens: bool | None = None,
        offset_unit: str = "char",
        on_bad_tags: str | None = None,
        tag_tokens: bool | None = None,
        char_spans: Any = None,
        segments: Any = None,
        cut_segment: int | None = None,
        return_segment_ids: bool | None = None,
        label_spans: Any = None,
        word_labels: Any = None,
        target_spans: Any = None,
        label2id: Mapping[Any, int] | None = None,
        label_all_tokens: bool = False,
        on_overlap: str = "error",
        **kwargs: Any,
    ) -> BatchEncoding:
        """Encode a text, a pair or a batch. The arguments are transformers', and these:

        offset_unit: "char", or "byte" for offsets into the UTF-8 form.
        on_bad_tags: "error", "repair" or "keep", for a stray closer or an opener never closed.
        tag_tokens: False leaves tags out of `input_ids` and lists them in a `tag_spans` column. Like
            `on_bad_tags`, it defaults to the tokenizer's attribute of that name.
        char_spans: (start, end, label) spans that tag the text in place of markup. A fourth item is the number of
            the text. Like the other spans, they are a list for one text, and a list for each text in a batch.
        segments: any number of texts, in place of `text` and `text_pair`. `cut_segment` names the one to truncate.
        return_segment_ids: adds `segment_ids`, the number of each token's text, as `segments` does.
        label_spans, word_labels: give `labels` by the names in `label2id`, on each word's first piece unless
            `label_all_tokens`. Spans may overlap only with `on_overlap="longest"`.
        target_spans: gives each span's tokens in `target_spans`, and with `label2id` its class in `span_labels`.

        `cut_segment` turns truncation on, and may count back from -1. With `char_spans`, the second text of a pair is
        still searched for markup unless a span lies in it. `word_labels` are for the first text's words. Where a word's
        first piece is its leading space alone, that piece carries the label. A row without tags or target spans holds
        one span of padding, so that Arrow can type the column. Even with `tag_tokens=False`, a tag written inside a
        special token, as in `[SE<X>P]`, breaks it up.
        """
        request = Request(
            add_special_tokens, padding, truncation, max_length, stride, is_split_into_words, pad_to_multiple_of,
            padding_side, return_tensors, return_token_type_ids, return_attention_mask, return_overflowing_tokens,
            return_special_tokens_mask, return_offsets_mapping, return_length, verbose, split_special_tokens,
            offset_unit, on_bad_tags, tag_tokens, cut_segment, return_segment_ids, label_all_tokens, on_overlap,
        )  # fmt: skip
        given = Given(char_spans, segments, label_spans, word_labels, target_spans, label2id)
        texts = (text, text_pair, text_target, text_pair_target)
        return call_in_full(self, texts, request, given, (tokenizer_kwargs or {}) | kwargs)

    def encode_arrow(self, text: Any = None, text_pair: Any = None, **options: Any) -> pa.Table:
        """Encode to an Arrow table with the column types that `datasets` gives stock's output.

        It takes the options of a call, but for `return_tensors` and the targets. No Python object is made per row.
        """
        _, plan, encoded, _ = run(self, text, text_pair, *sorted_options(Request(), NOTHING_GIVEN, options))
        if plan.tensors:
            raise ValueError(f"encode_arrow gives a table, so it cannot honour return_tensors={plan.tensors!r}.")
        return as_table(encoded, plan.columns)

    def _encode(self, text: Any = None, text_pair: Any = None, **options: Any) -> _core.Encoded:
        """The core's rows, which know where each token came from. `outputs.flat` reads their columns."""
        return run(self, text, text_pair, *sorted_options(Request(), NOTHING_GIVEN, options))[2]

    def encode(
        self,
        text: Any,
        text_pair: Any = None,
        add_special_tokens: bool = True,
        padding: Any = False,
        truncation: Any = None,
        max_length: int | None = None,
        stride: int = 0,
        padding_side: str | None = None,
        return_tensors: Any = None,
        **kwargs: Any,
    ) -> Any:
        """The `input_ids` of a call."""
        # As in stock, a subclass's `__call__` has no part in this, and so may call it.
        options = {
            "add_special_tokens": add_special_tokens, "padding": padding, "truncation": truncation,
            "max_length": max_length, "stride": stride, "padding_side": padding_side, "return_tensors": return_tensors,
        }  # fmt: skip
        if kwargs or text is None:
            return Tokenizer.__call__(self, text, text_pair, **options, **kwargs).data["input_ids"]
        return call(self, text, text_pair, options, None).data["input_ids"]

    def _encode_plus(  # type: ignore[override]
        self,
        text: Any,
        text_pair: Any = None,
        padding_strategy: Any = False,
        truncation_strategy: Any = False,
        **kwargs: Any,
    ) -> BatchEncoding:
        options = {"padding": padding_strategy, "truncation": truncation_strategy} | kwargs
        return Tokenizer.__call__(self, text, text_pair, **options)

    def tokenize(self, text: Any, pair: Any = None, add_special_tokens: bool = False, **kwargs: Any) -> list[str]:
        return self._encode_plus(text=text, text_pair=pair, add_special_tokens=add_special_tokens, **kwargs).tokens()

    def _spans(self, texts: list[str], on_bad_tags: str | None = None) -> list[list[tuple[int, int, str]]]:
        """Each text's tags as (start, end, name), in characters of the text as given, in the order that they open."""
        if self.split_special_tokens:
            return [[] for _ in texts]
        mode = check_choice("on_bad_tags", on_bad_tags or self.on_bad_tags, ON_BAD_TAGS)
        return [[span[2:] for span in spans] for _, spans in self._current.engine.read_markup(texts, mode)]

    def _plain(self, texts: list[str]) -> list[str]:
        """The texts without their declared tags, balanced or not."""
        return [plain for plain, _ in self._current.engine.read_markup(texts, "repair")] if self._spec.tags else texts

    def _joins_words(self, tag_tokens: bool) -> bool:
        """Whether the text on the two sides of a tag can end up in one token."""
        model = self._spec.model
        return isinstance(model, LibraryModel) or not (tag_tokens or isinstance(model, CharacterModel))

    def _cleans_up(self) -> bool:
        """Whether `clean_up_tokenization_spaces` is heeded. Stock ignores it for BPE."""
        return True

    def pad(
        self,
        encoded_inputs: Any,
        padding: Any = True,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_attention_mask: bool | None = None,
        return_tensors: Any = None,
        verbose: bool = True,
    ) -> BatchEncoding:
        """Pad as stock does, and also `offset_mapping`, `tag_spans` and any column with one value per token."""
        options: dict[str, Any] = {
            "padding": padding,
            "max_length": max_length,
            "pad_to_multiple_of": pad_to_multiple_of,
            "padding_side": padding_side,
            "return_attention_mask": return_attention_mask,
            "return_tensors": return_tensors,
            "verbose": verbose,
        }
        columns = encoded_inputs
        if isinstance(columns, list | tuple) and columns and isinstance(columns[0], Mapping):
            columns = {name: [row[name] for row in encoded_inputs] for name in encoded_inputs[0]}
        ids = columns.get(self.model_input_names[0]) if isinstance(columns, Mapping) else None
        masks = columns.get("attention_mask") if ids is not None else None
        # Stock's errors, its empty batch and its stacking of square masks need nothing from us.
        if ids is None or len(ids) == 0 or (isinstance(masks, list) and masks and getattr(masks[0], "ndim", 0) > 1):
            return super().pad(columns or {}, **options)
        return pad(self, columns, **options)

    def decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        *,
        skip_tags: bool = False,
        stop_at_eos: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The text of some ids, or a list of texts for a batch.

        Tags stay, even with `skip_special_tokens`, unless `skip_tags`. `stop_at_eos` ends a text at its first EOS.
        """
        for name in kwargs.keys() - {"use_source_tokenizer"}:  # a tokenizer with one vocabulary honours that one
            raise TypeError(f"{name}={kwargs[name]!r:.60} is not an option of decode. Remove or correct it.")
        if stop_at_eos and self.eos_token is None:
            raise ValueError("stop_at_eos=True needs an eos_token, and this tokenizer has none. Set one first.")
        starts, ids, batched = flat_ids(token_ids)
        stop_id = self.eos_token_id if stop_at_eos else None
        texts = self._current.decoder.decode(starts, ids, bool(skip_special_tokens), bool(skip_tags), stop_id)
        cleans = (
            self.clean_up_tokenization_spaces if clean_up_tokenization_spaces is None else clean_up_tokenization_spaces
        )
        if cleans and self._cleans_up():
            texts = [self.clean_up_tokenization(text) for text in texts]
        return texts if batched else texts[0]

    _decode = decode

    def batch_decode(
        self, sequences: Any, skip_special_tokens: bool = False, clean_up_tokenization_spaces: Any = None, **kwargs: Any
    ) -> list[str]:
        if not isinstance(sequences, int | np.integer) and len(sequences) == 0:
            return []
        kwargs["clean_up_tokenization_spaces"] = clean_up_tokenization_spaces
        texts = self.decode(token_ids=sequences, skip_special_tokens=skip_special_tokens, **kwargs)
        return [texts] if isinstance(texts, str) else texts

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return _core.join(list(tokens), self._spec.joining)

    # Loading and saving

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: Any,
        *init_inputs: Any,
        cache_dir: str | os.PathLike[str] | None = None,
        force_download: bool = False,
        local_files_only: bool = False,
        token: str | bool | None = None,
        revision: str = "main",
        trust_remote_code: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Load from a hub name, a folder, or a single vocabulary file or tokenizer.json."""
        kwargs |= {"cache_dir": cache_dir, "force_download": force_download, "local_files_only": local_files_only}
        kwargs |= {"token": token, "revision": revision, "trust_remote_code": trust_remote_code}
        tags = kwargs.pop("tags", ())
        tokenizer = cls._load(pretrained_model_name_or_path, init_inputs, kwargs)
        tokenizer.add_tags(tags)
        return tokenizer

    @classmethod
    def _load(cls, name: Any, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with files.loading(name, kwargs) as folder:
            return super().from_pretrained(name, *inputs, _folder=folder, **kwargs)

    @classmethod
    def _from_pretrained(cls, resolved_vocab_files: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        kwargs["_folder"].read(resolved_vocab_files, kwargs.pop("tokenizer_file", None))
        # Without the file's name, transformers does not parse it a second time.
        return super()._from_pretrained(resolved_vocab_files | {"tokenizer_file": None}, *args, **kwargs)

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        folder: Folder = kwargs.pop("_folder")
        stale = {"add_bos_token", "add_eos_token"} - folder.given  # tokenizer.json's template settles them
        for name in (*stale, "tokenizer_file", "auto_map", FORMAT_KEY, "tokembed_vocab_size"):
            kwargs.pop(name, None)
        return cls._arguments_for(folder, kwargs)

    @classmethod
    def _arguments_for(cls, folder: Folder, kwargs: dict[str, Any]) -> dict[str, Any]:
        """The constructor's arguments, given those read from the folder's tokenizer_config.json."""
        raise NotImplementedError

    @classmethod
    def _check_settings(cls, kwargs: dict[str, Any]) -> None:
        """The constructor must take any key of a tokenizer_config.json, so it cannot catch a wrong name itself."""
        own = (name for kind in cls.__mro__ for name in inspect.signature(kind.__init__).parameters)  # type: ignore[misc]
        for name in sorted(kwargs.keys() - {*own, *SETTINGS, "additional_special_tokens", "extra_special_tokens"}):
            if not name.endswith("_token"):
                remedy = "Name them extra_special_tokens=." if name == "special_tokens" else "Remove or correct it."
                raise TypeError(f"{name}={kwargs[name]!r:.60} is not an argument of {cls.__name__}.train. {remedy}")

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoTokenizer") -> None:
        """Does nothing: a saved folder points at the installed package, and never carries a copy of its source."""

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
        push_to_hub: bool = False,
        save_format: str | None = None,
        **kwargs: Any,
    ) -> tuple[str, ...]:
        """Save the tokenizer. No file of an earlier save is replaced until all the new ones are on disk.

        The folder gets tokenizer.json, tokenizer_config.json, the vocabulary, and a one-line module that imports this
        package. `AutoTokenizer` refuses a class name that it does not know, so `tokenizer_class` is an odd spelling of
        stock's, which importing the package points at our class. A subclass is saved under its own name only if it is
        registered with `AutoTokenizer`.
        """
        check_choice("on_bad_tags", self.on_bad_tags, ON_BAD_TAGS)  # or the folder would not load
        check_choice("save_format", save_format, (None, "hf"))
        jinja = {"save_jinja_files": kwargs.pop("save_jinja_files", True)}
        with staged_folder(save_directory) as stage:
            files = super().save_pretrained(stage, filename_prefix=filename_prefix, **jinja)
        if push_to_hub:
            self.push_to_hub(kwargs.pop("repo_id", Path(save_directory).name), **kwargs)
        return tuple(str(Path(save_directory, Path(file).relative_to(stage))) for file in files)

    def _save_pretrained(
        self, save_directory: Any, file_names: tuple[str, ...], legacy_format: Any = None, filename_prefix: Any = None
    ) -> tuple[str, ...]:
        written = files.complete(self, Path(file_names[0]), filename_prefix)
        return (*file_names, written, *self.save_vocabulary(save_directory, filename_prefix))
