"""What is worked out from a spec on first use. None of it is pickled, so using a tokenizer keeps its fingerprint."""

import json
from collections.abc import Callable
from dataclasses import fields
from functools import cached_property
from typing import Any, ClassVar, NoReturn

from hf_tokembed import _core
from hf_tokembed.tokenization import backend
from hf_tokembed.tokenization.document import library_steps
from hf_tokembed.tokenization.library import Library, LibraryPieces
from hf_tokembed.tokenization.spec import LibraryModel, Spec, WordPieceModel
from hf_tokembed.vocab import Vocab

# Raise it when a corrected result should miss the caches that `datasets` made before.
BEHAVIOUR_VERSION = 1


class ReadOnlyDict(dict[str, int]):
    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("tokenizer.vocab cannot be changed. Use get_vocab() for a copy, or merge_vocab to add pieces.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Memo(dict[Any, Any]):
    """A function as a mapping, which `map` reads without running Python. None is not kept, so the size is bounded."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> Any:
        value = self._function(key)
        return value if value is None else self.setdefault(key, value)


class Compiled:
    # Vector code or plain, the units read at a time, and the units that a thread takes at a time. Tests vary them.
    tuning: ClassVar[tuple[bool, int, int]] = (True, 4096, 16384)

    def __init__(self, spec: Spec, stock: backend.Backend | None = None, earlier: "Compiled | None" = None) -> None:
        self.spec = spec
        self.backend = stock
        self._lender = earlier._engine_for(spec) if earlier else None
        self.has_warned_of_joined_words = False
        self.plans: dict[tuple[Any, ...], Any] = {}
        self.latest_plan: tuple[Any, Any] = (None, None)  # with its key, which is quicker to compare than to hash

    def current(self) -> "Compiled":
        """Itself, or its successor if the backend has been changed."""
        changed = self.backend and self.backend.changed_spec(self.spec)
        return Compiled(changed, self.backend, self) if changed else self

    @cached_property
    def engine(self) -> _core.Engine:
        lender, self._lender = self._lender, None
        pieces = () if isinstance(self.spec.model, LibraryModel) else self.spec.pieces.items()
        return _core.Engine(self.spec, lender or pieces, self.tuning)

    def _engine_for(self, spec: Spec) -> _core.Engine | None:
        """An engine whose word pieces serve `spec` too, so that adding a token does not index them again."""
        old = self.spec
        same = old.pieces is spec.pieces and old.model == spec.model and old.unknown_id == spec.unknown_id
        # Trimming offsets reads the vocabulary.
        usable = same and isinstance(spec.model, WordPieceModel) and not spec.template.trim_offsets
        return vars(self).get("engine", self._lender) if usable else None

    @cached_property
    def library(self) -> Library | None:
        model = self.spec.model
        return (
            Library(self.spec, library_steps(self.spec), model.tags_are_added)
            if isinstance(model, LibraryModel)
            else None
        )

    @cached_property
    def decoder(self) -> _core.Decoder | Library:
        if self.library is not None:
            return self.library
        spec = self.spec
        special = [id for id, token in self.added_forms.items() if token in spec.special_contents]
        entries = [*spec.pieces.items(), *((token, id) for id, token in self.added_forms.items())]
        return _core.Decoder(entries, spec.size, special, list(spec.tag_token_ids), spec.joining)

    @cached_property
    def added_forms(self) -> dict[int, str]:
        """What each added id turns back into: for a normalised token, stock gives its normalised text."""
        model = self.spec.model
        return {
            token.id: backend.normalizer(model)(token.content)
            if token.normalized and isinstance(model, WordPieceModel)
            else token.content
            for token in self.spec.added
        }

    @cached_property
    def contents(self) -> Memo:
        """Each id's text as a result's `tokens()` shows it."""
        spec = self.spec
        return Memo(lambda id: spec.added_contents.get(id) or spec.pieces.token(id))

    @cached_property
    def tokens(self) -> Memo:
        """Each id's text as `convert_ids_to_tokens` gives it."""
        if self.library is not None:
            return Memo(self.library.token)
        forms, pieces = self.added_forms, self.spec.pieces
        return Memo(lambda id: forms[id] if id in forms else pieces.token(id))

    @cached_property
    def ids(self) -> Memo:
        return Memo(self.spec.id_of)

    @cached_property
    def vocab_size(self) -> int:
        return self.spec.pieces.size

    @cached_property
    def special_counts(self) -> tuple[int, int]:
        """How many tokens the template adds to one text, and to a pair."""
        return len(self.spec.template.single) - 1, len(self.spec.template.pair) - 2

    @cached_property
    def vocab(self) -> ReadOnlyDict:
        return ReadOnlyDict([*self.spec.pieces.items(), *self.spec.added_ids.items()])

    def __deepcopy__(self, memo: dict[int, Any]) -> "Compiled":
        return Compiled(self.spec)

    def __reduce__(self) -> tuple[Any, ...]:
        rest = [getattr(self.spec, field.name) for field in fields(Spec)[1:]]
        pieces = self.spec.pieces
        # One string hashes a hundred times faster than the dictionary it holds. A list is dumped without a tuple for
        # each token, which would set off a full garbage collection.
        if isinstance(pieces, LibraryPieces):
            text = pieces.json
        else:
            text = json.dumps(list(pieces) if len(pieces) == pieces.size else dict(pieces.items()))
        return _restore, (BEHAVIOUR_VERSION, text, *rest)


def _restore(behaviour_version: int, pieces: str, *rest: Any) -> Compiled:
    is_library = isinstance(rest[0], LibraryModel)
    return Compiled(Spec(LibraryPieces.from_json(pieces) if is_library else Vocab(json.loads(pieces)), *rest))
