"""The first layer of both tokenizers: their state, and everything about tokens and ids."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from transformers import PreTrainedTokenizer, PreTrainedTokenizerBase

from hf_tokembed.errors import check_choice
from hf_tokembed.grow import grow_for_tags, unwrapped
from hf_tokembed.tokenization import backend
from hf_tokembed.tokenization.compiled import Compiled
from hf_tokembed.tokenization.options import ON_BAD_TAGS
from hf_tokembed.tokenization.spec import Slot, Spec, Template
from hf_tokembed.tokenization.tags import with_tags
from hf_tokembed.vocab import Vocab


class VocabularyMethods(PreTrainedTokenizer):
    """All that decides the output is one immutable `Spec`, so a change is one assignment and calls need no lock."""

    tag_tokens: bool = True

    def __init__(self, spec: Spec, *, on_bad_tags: str, **kwargs: Any) -> None:
        self._compiled = Compiled(spec)
        self.on_bad_tags = check_choice("on_bad_tags", on_bad_tags, ON_BAD_TAGS)
        listed = kwargs.pop("added_tokens_decoder", None) or {}
        tags = kwargs.pop("tokembed_tags", ())
        # PreTrainedTokenizer's own constructor only sets up matching in Python, which the core replaces.
        PreTrainedTokenizerBase.__init__(self, on_bad_tags=on_bad_tags, **kwargs | {"backend": "tokenizers"})

        named = [token for token in self._special_tokens_map.values() if token is not None]
        contents = {str(token) for token in named}
        tokens = [backend.from_stock_token(t, str(t) in contents) for _, t in sorted(listed.items())]
        spec, _ = spec.with_tokens(tokens)
        missing = {}
        for token in [*named, *self._extra_special_tokens]:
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
        return self._current.spec

    @_spec.setter
    def _spec(self, spec: Spec) -> None:
        stock = self._compiled.backend
        if stock is not None:
            stock.follow(spec)
        self._compiled = Compiled(spec, stock)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_compiled": self._current}

    def __copy__(self) -> "VocabularyMethods":
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _compiled=Compiled(self._spec))  # never one backend between two
        return twin

    @property
    def is_fast(self) -> bool:
        return True

    @property
    def backend_tokenizer(self) -> Any:
        """An equal `tokenizers.Tokenizer`. A change made through it takes effect, or raises at the next use."""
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
        return self._spec.size

    @property
    def vocab_size(self) -> int:
        return self._spec.pieces.size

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
        return {token.id: backend.to_stock_token(token) for token in self._spec.added}

    _added_tokens_encoder = added_tokens_encoder
    _added_tokens_decoder = added_tokens_decoder

    def _convert_token_to_id(self, token: str) -> int | None:
        spec = self._spec
        found = spec.id_of(token)
        if found is None and not isinstance(token, str | None):
            raise TypeError(f"{token!r:.60} is not a token. Give strings, or for ids use convert_ids_to_tokens.")
        return spec.id_of(self.unk_token) if found is None else found

    _convert_token_to_id_with_added_voc = _convert_token_to_id

    def _convert_id_to_token(self, index: int) -> Any:
        return self._current.token(int(index))

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        token = self._current.token
        if isinstance(ids, int) or getattr(ids, "ndim", None) == 0:
            return token(operator.index(ids))
        skipped = set(self.all_special_ids) - self._spec.tag_token_ids if skip_special_tokens else ()
        return [token(id) for id in map(int, ids) if id not in skipped]

    def _add_tokens(self, new_tokens: Sequence[Any], special_tokens: bool = False) -> int:
        spec, tokens = self._spec, [backend.from_stock_token(token, special_tokens) for token in new_tokens]
        # Adding a tag's token again must not change its flags.
        self._spec, count = spec.with_tokens(t for t in tokens if spec.id_of(t.content) not in spec.tag_token_ids)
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
        """
        before = self._spec
        spec = with_tags(before, names)
        for id in spec.tag_token_ids.intersection(map(spec.id_of, self.special_tokens_map.values())):
            raise ValueError(f"{self._current.token(id)} is one of the tokenizer's special tokens. Rename the tag.")
        self._spec = spec
        try:
            model = None if model is None else unwrapped(model)
            if hasattr(model, "_adopt_tags"):
                model._adopt_tags(self)
            elif model is not None:
                grow_for_tags(model, len(self), [(tag.opener, tag.closer) for tag in spec.tags])
        except BaseException:
            self._spec = before
            raise
        return len(spec.tags) - len(before.tags)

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
        return sum(slot.is_second is None for slot in self._slots(pair))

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
        return [int(int(id) in special) for id in token_ids_0]
