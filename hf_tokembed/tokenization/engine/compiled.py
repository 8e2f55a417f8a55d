"""What is worked out from a spec on first use. None of it is pickled, so using a tokenizer keeps its fingerprint."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NoReturn

from hf_tokembed import _core
from hf_tokembed.tokenization.engine.document import library_steps, normalizer, read_joining, read_word_piece
from hf_tokembed.tokenization.engine.library import Library
from hf_tokembed.tokenization.engine.piece_text import PieceText
from hf_tokembed.tokenization.engine.pieces import LibraryPieces, without_model
from hf_tokembed.tokenization.engine.pipeline import Foreign, Json, check_offsets, read_decoder, read_pipeline
from hf_tokembed.tokenization.engine.prefix_space import lacks_prefix_space
from hf_tokembed.tokenization.engine.spec import CharacterModel, Spec, WordPieceModel


class ReadOnlyDict(dict[str, int]):
    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("tokenizer.vocab cannot be changed. Use get_vocab() for a copy, or merge_vocab to add tokens.")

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
    tuning: ClassVar[tuple[bool, int, int]] = (True, 16384, 16384)
    # Tests switch it off, to compare the two routes.
    runs_pipelines: ClassVar[bool] = True

    def __init__(self, spec: Spec, earlier: "Compiled | None" = None) -> None:
        self.spec = spec
        self._lender = earlier._engine_for(spec) if earlier else None
        self.plans: tuple[tuple[Any, Any], ...] = ()  # of recent calls, each after its key

    @cached_property
    def engine(self) -> _core.Engine:
        spec, lender, self._lender = self.spec, self._lender, None
        if not isinstance(spec.pieces, LibraryPieces):
            return _core.Engine(spec, lender or spec.pieces.items(), self.tuning, True)
        if isinstance(self._pipeline, WordPieceModel):
            return _core.Engine(replace(spec, model=self._pipeline), lender or spec.pieces.items(), self.tuning, False)
        return _core.Engine(spec, () if isinstance(self._pipeline, str) else self._pipeline, self.tuning, False)

    def _engine_for(self, spec: Spec) -> _core.Engine | None:
        """An engine whose word pieces serve `spec` too, so that adding a token does not index them again."""
        old = self.spec
        same = old.pieces is spec.pieces and old.model == spec.model and old.unknown_id == spec.unknown_id
        has_none = isinstance(spec.model, CharacterModel) or isinstance(
            vars(self).get("_pipeline"), _core.Pipeline | str
        )
        # Trimming offsets reads the vocabulary.
        usable = same and not has_none and not spec.template.trim_offsets
        return vars(self).get("engine", self._lender) if usable else None

    @cached_property
    def _steps(self) -> Any:
        """The library's tokenizer without its model, which is what takes time and memory."""
        return without_model(library_steps(self.spec))

    @cached_property
    def _written_steps(self) -> Json:
        """With the defaults filled in, and older spellings brought up to date."""
        return json.loads(self._steps.to_str())

    @cached_property
    def _pipeline(self) -> _core.Pipeline | WordPieceModel | str:
        """The core's form of the library's pipeline, or the reason why there is none."""
        spec = self.spec
        assert isinstance(spec.pieces, LibraryPieces)
        if not self.runs_pipelines:
            return "the core's pipelines are switched off"
        later = [token.id for token in spec.added if token.id >= spec.pieces.size]
        if spec.size != spec.pieces.size + len(later):
            return "its added tokens' ids have gaps"
        steps = self._written_steps
        try:
            check_offsets(steps)
            if spec.pieces.kind == "WordPiece":
                return read_word_piece(steps | {"model": spec.pieces.word_piece_settings})
            return spec.pieces.compiled(read_pipeline(steps, spec.pieces.vocabulary), self.tuning[0])
        except Foreign as obstacle:
            return str(obstacle)

    @property
    def obstacle(self) -> str | None:
        """The part that keeps the tokenizer out of the core, if any."""
        found = self._pipeline if isinstance(self.spec.pieces, LibraryPieces) else None
        return found if isinstance(found, str) else None

    @cached_property
    def library(self) -> Library | None:
        return Library(self.spec) if self.obstacle else None

    @cached_property
    def decoder(self) -> _core.Decoder | PieceText:
        spec = self.spec
        special = [id for id, token in self.added_forms.items() if token in spec.special_contents]
        added, tags = [(token, id) for id, token in self.added_forms.items()], list(spec.tag_token_ids)
        if not isinstance(spec.pieces, LibraryPieces):
            return _core.Decoder([*spec.pieces.items(), *added], spec.size, special, tags, spec.joining, False)
        native = None
        if isinstance(self._pipeline, WordPieceModel):
            with suppress(Foreign):
                joining = read_joining(self._written_steps["decoder"])
                native = _core.Decoder([*spec.pieces.items(), *added], spec.size, special, tags, joining, True)
        elif not self.obstacle and (reading := read_decoder(self._written_steps["decoder"])):
            native = _core.Decoder.of_pieces(spec.pieces.vocabulary, added, spec.size, special, tags, reading)
        return PieceText(spec, self.tokens.__getitem__, self._steps.decoder, native)

    @cached_property
    def added_forms(self) -> dict[int, str]:
        """What each added id turns back into: for a normalised token, stock gives its normalised text."""
        spec = self.spec
        normalized: Callable[[str], str] = str
        if isinstance(spec.model, WordPieceModel):
            normalized = normalizer(spec.model)
        elif isinstance(spec.pieces, LibraryPieces) and self._steps.normalizer is not None:
            normalized = self._steps.normalizer.normalize_str
        return {token.id: normalized(token.content) if token.normalized else token.content for token in spec.added}

    @cached_property
    def contents(self) -> Memo:
        """Each id's text as a result's `tokens()` shows it."""
        spec = self.spec
        return Memo(lambda id: spec.added_contents.get(id) or spec.pieces.token(id))

    @cached_property
    def tokens(self) -> Memo:
        """Each id's text as `convert_ids_to_tokens` gives it."""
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

    @cached_property
    def lacks_prefix_space(self) -> bool:
        return lacks_prefix_space(self.spec)


class Holder:
    """Where a tokenizer keeps its current spec, compiled."""

    def __init__(self, compiled: Compiled) -> None:
        self.current = compiled

    def follow(self, spec: Spec) -> None:
        self.current = Compiled(spec, self.current)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Holder":
        return Holder(Compiled(self.current.spec))
