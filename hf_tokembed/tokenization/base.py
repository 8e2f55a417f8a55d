"""The base of our tokenizers: one `Spec`, a few settings, and transformers' interface to tokens and ids.

The functions at the end are how the rest of the package reaches the spec, which is no part of the public interface.
"""

import operator
from abc import ABCMeta
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any, Self

from transformers import PreTrainedTokenizer, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from hf_tokembed._compat import EXTRA_TOKENS, NAMED_TOKENS, PAD_TYPE
from hf_tokembed.errors import check_choice, check_whole
from hf_tokembed.spans.names import ON_BAD_TAGS
from hf_tokembed.tokenization.engine.backend import Backend, from_stock_token
from hf_tokembed.tokenization.engine.compiled import Compiled, Holder
from hf_tokembed.tokenization.engine.library import stock_token
from hf_tokembed.tokenization.engine.spec import Slot, Spec, Template
from hf_tokembed.tokenization.engine.tags import with_tags

# The settings that we add, each the default of the call's option of that name. The first choice is its own default.
OUR_SETTINGS: dict[str, tuple[Any, ...]] = {
    "on_bad_tags": ON_BAD_TAGS,
    "tag_tokens": (True, False),
    "return_segment_ids": (False, True),
}
# The arguments of a constructor that are also attributes, which users may set later.
SETTINGS = (
    *OUR_SETTINGS,
    "model_input_names",
    "model_max_length",
    "padding_side",
    "truncation_side",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
    "chat_template",
)


class _Described(ABCMeta):
    def __str__(cls) -> str:
        """chonkie tells tokenizers apart by the library that this names."""
        return f"<class '{cls.__module__}.{cls.__qualname__}', a transformers tokenizer>"


class BaseTokenizer(PreTrainedTokenizer, PreTrainedTokenizerFast, metaclass=_Described):  # type: ignore[misc]
    """All that decides the tokens is one immutable `Spec`, so a change is one assignment and calls need no lock.

    Other libraries test for either of its bases.
    """

    on_bad_tags: str
    tag_tokens: bool
    return_segment_ids: bool

    def __init__(self, spec: Spec, **kwargs: Any) -> None:
        self._compiled: Holder | Backend = Holder(Compiled(spec))
        for name, choices in OUR_SETTINGS.items():
            value = choices[0] if kwargs.get(name) is None else check_choice(name, kwargs[name], choices)
            vars(self)[name] = kwargs[name] = choices[choices.index(value)]
        listed = kwargs.pop("added_tokens_decoder", None) or {}
        tags = kwargs.pop("tokembed_tags", ())
        pad_type = check_whole("tokembed_pad_type", kwargs.pop("tokembed_pad_type", 0), 0, 127)
        # The constructors of our two bases only set up their own ways to match tokens, which the core replaces.
        PreTrainedTokenizerBase.__init__(self, **kwargs | {"backend": "tokenizers"})
        vars(self)[PAD_TYPE] = pad_type

        named = [token for token in vars(self)[NAMED_TOKENS].values() if token is not None]
        contents = {str(token) for token in named}
        spec, _ = spec.with_tokens(from_stock_token(t, str(t) in contents) for _, t in sorted(listed.items()))
        missing = {}
        for token in [*named, *vars(self)[EXTRA_TOKENS]]:
            if str(token) not in spec.added_ids and str(token) not in missing:
                missing[str(token)] = from_stock_token(token, isinstance(token, str) or str(token) in contents)
        spec, _ = spec.with_tokens(missing.values())
        self._spec = with_tags(spec, tags)

    @property
    def _spec(self) -> Spec:
        return self._compiled.current.spec

    @_spec.setter
    def _spec(self, spec: Spec) -> None:
        self._compiled.follow(spec)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A setting that is newer than a pickle has its default."""
        vars(self).update({name: choices[0] for name, choices in OUR_SETTINGS.items()} | state)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _compiled=Holder(self._compiled.current))  # never one backend between two
        return twin

    @property
    def is_fast(self) -> bool:
        return True

    @property
    def is_native(self) -> bool:
        """Whether our C++ core tokenizes the text. If not, the `tokenizers` library does, with the same results."""
        return compiled_of(self).obstacle is None

    @property
    def backend_tokenizer(self) -> Any:
        """A `tokenizers.Tokenizer` that equals this one. A change to it takes effect here, or raises at the next use.

        It is built when you first ask for it. From then on each call checks it for changes, which takes some tens of
        microseconds. A vocabulary that you swap for one of the same size is noticed by sampling 16 of its ids.

        You can hold on to its parts through `add_tokens` and other changes, and its `enable_truncation` and
        `enable_padding` last too. Ask again only for a part that a change replaces, such as the model after
        `merge_vocab`.
        """
        if not isinstance(self._compiled, Backend):
            self._compiled = Backend(self._compiled.current)
        return self._compiled.tokenizer

    _tokenizer = backend_tokenizer

    @property
    def decoder(self) -> Any:
        return self.backend_tokenizer.decoder

    # Tokens and ids

    def __len__(self) -> int:
        return self._compiled.current.spec.size

    @property
    def vocab_size(self) -> int:
        return self._compiled.current.vocab_size

    @property
    def vocab(self) -> dict[str, int]:
        return self._compiled.current.vocab

    def get_vocab(self) -> dict[str, int]:
        spec = self._spec
        return dict(spec.pieces.items()) | spec.added_ids

    def get_added_vocab(self) -> dict[str, int]:
        return dict(self._spec.added_ids)

    @property  # type: ignore[misc]
    def added_tokens_decoder(self) -> dict[int, Any]:
        return {token.id: stock_token(token) for token in self._spec.added}

    added_tokens_encoder = _added_tokens_encoder = property(get_added_vocab)
    _added_tokens_decoder = added_tokens_decoder

    @property
    def tag_ids(self) -> dict[str, tuple[int, int]]:
        """Each declared tag's name, with the ids of its opener and its closer."""
        return {tag.name: (tag.opener, tag.closer) for tag in self._spec.tags}

    def _convert_token_to_id(self, token: str) -> int | None:
        spec = self._spec
        found = spec.id_of(token)
        if found is None and not isinstance(token, str | None):
            raise TypeError(f"{token!r:.60} is not a token. Give strings, or for ids use convert_ids_to_tokens.")
        return spec.id_of(self.unk_token) if found is None else found

    _convert_token_to_id_with_added_voc: Any = _convert_token_to_id

    def convert_tokens_to_ids(self, tokens: Any) -> Any:
        known = self._compiled.current.ids
        if type(tokens) is str and (id := known[tokens]) is not None:
            return id
        try:
            if type(tokens) is list and None not in (ids := list(map(known.__getitem__, tokens))):
                return ids
        except TypeError:  # an item that cannot be a key, such as a list
            pass
        return super().convert_tokens_to_ids(tokens)

    def _convert_id_to_token(self, index: int) -> Any:
        return self._compiled.current.tokens[int(index)]

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        known = self._compiled.current.tokens
        if type(ids) is int:
            return known[ids]
        if isinstance(ids, int) or getattr(ids, "ndim", None) == 0:
            return known[operator.index(ids)]
        ids = map(int, ids)
        if skip_special_tokens:
            ids = filterfalse((set(self.all_special_ids) - self._spec.tag_token_ids).__contains__, ids)
        return list(map(known.__getitem__, ids))

    def _add_tokens(self, new_tokens: Sequence[Any], special_tokens: bool = False) -> int:
        before = self._compiled.current
        spec, tokens = before.spec, [from_stock_token(token, special_tokens) for token in new_tokens]
        # Adding a tag's token again must not change its flags.
        self._spec, count = spec.with_tokens(t for t in tokens if spec.id_of(t.content) not in spec.tag_token_ids)
        self._compiled.current.plans = tuple((key, plan) for key, plan in before.plans if plan.outlasts_new_tokens)
        return count

    # The special tokens around a text

    def _frame(self, begin: bool, end: bool) -> Template:
        slot = self._spec.slot
        return Template.framed(slot(self.bos_token) if begin else None, slot(self.eos_token) if end else None)

    @property
    def add_bos_token(self) -> bool:
        return self._spec.template.single[0].token == self.bos_token

    @add_bos_token.setter
    def add_bos_token(self, value: bool) -> None:
        self._spec = replace(self._spec, template=self._frame(value, self.add_eos_token))

    @property
    def add_eos_token(self) -> bool:
        return self._spec.template.single[-1].token == self.eos_token

    @add_eos_token.setter
    def add_eos_token(self, value: bool) -> None:
        self._spec = replace(self._spec, template=self._frame(self.add_bos_token, value))

    def update_post_processor(self) -> None:
        """Have rows start and end with a `bos_token` and an `eos_token` that have been set since."""
        single = self._spec.template.single
        first, last = single[0].token, single[-1].token
        if (first and self.bos_token not in (None, first)) or (last and self.eos_token not in (None, last)):
            self._spec = replace(self._spec, template=self._frame(bool(first), bool(last)))

    @staticmethod
    def _frame_in(kwargs: dict[str, Any]) -> dict[str, Any]:
        """Take the arguments for `_reframe` out of a constructor's."""
        return {name: kwargs.pop(name) for name in ("add_bos_token", "add_eos_token") if name in kwargs}

    def _reframe(self, wanted: Mapping[str, Any]) -> None:
        """Obey `add_bos_token` and `add_eos_token`, but keep a template that does as they ask already."""
        for name, value in wanted.items():
            if bool(value) != getattr(self, name):
                setattr(self, name, value)

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        return self._compiled.current.special_counts[1 if pair else 0]

    def _laid_out(self, first: Sequence[int], second: Sequence[int] | None) -> list[tuple[Slot, int]]:
        texts = {False: first, True: second or ()}
        slots = self._spec.template.single if second is None else self._spec.template.pair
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


def compiled_of(tokenizer: BaseTokenizer) -> Compiled:
    return tokenizer._compiled.current


def plan_key(tokenizer: BaseTokenizer, named: dict[str, Any], boundary: Any) -> tuple[Compiled, tuple[Any, ...]]:
    """The compiled spec, and all else that the plan of a call reads, so that no change can leave a stale one."""
    state = tokenizer.__dict__  # transformers' `__getattr__` slows every attribute
    tokens = state[NAMED_TOKENS]
    return state["_compiled"].current, (
        named, boundary, state["on_bad_tags"], state["tag_tokens"], state["return_segment_ids"],
        state["model_max_length"], state["padding_side"], state["truncation_side"], state["split_special_tokens"],
        tokens["pad_token"], tokens["sep_token"], tokens["eos_token"], state[PAD_TYPE], state["model_input_names"],
    )  # fmt: skip


def spec_of(tokenizer: BaseTokenizer) -> Spec:
    return tokenizer._spec


def set_spec(tokenizer: BaseTokenizer, spec: Spec) -> None:
    tokenizer._spec = spec


def tags_in(
    tokenizer: BaseTokenizer, texts: list[str], on_bad_tags: str | None = None
) -> list[list[tuple[int, int, str]]]:
    """Each text's tags as (start, end, name), in characters of the text as given, in the order that they open."""
    if tokenizer.split_special_tokens:
        return [[] for _ in texts]
    mode = check_choice("on_bad_tags", on_bad_tags or tokenizer.on_bad_tags, ON_BAD_TAGS)
    return [[span[2:] for span in spans] for _, spans in compiled_of(tokenizer).engine.read_markup(texts, mode)]


def without_tags(tokenizer: BaseTokenizer, texts: list[str]) -> list[str]:
    """The texts without their declared tags, balanced or not."""
    compiled = compiled_of(tokenizer)
    return [plain for plain, _ in compiled.engine.read_markup(texts, "repair")] if compiled.spec.tags else texts
