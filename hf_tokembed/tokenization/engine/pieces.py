"""A model as the `tokenizers` library saves it: BPE, Unigram, or whatever else is not ours."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import tokenizers

from hf_tokembed import _core
from hf_tokembed.tokenization.engine.pipeline import Foreign, Json, Pipeline, read_vocabulary
from hf_tokembed.vocab import Vocab

_NO_MODEL = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
_WORD_PIECE_SETTINGS = ("unk_token", "continuing_subword_prefix", "max_input_chars_per_word")


class LibraryPieces(Vocab):
    """The model's vocabulary. It is asked for single tokens, so that loading lists none.

    The core holds BPE and Unigram if it can, and the library then reads them only for a pipeline that the core lacks.
    """

    def __init__(self, model: Json, text: bytes | None = None) -> None:
        # As UTF-8, since one emoji would make a string of it four times as large.
        self.utf8 = text or json.dumps(model, ensure_ascii=False, separators=(",", ":")).encode()
        self._latest: tuple[Any, _core.Pipeline] | None = None
        self._held: _core.Vocabulary | tokenizers.Tokenizer
        self._is_unigram = False
        try:
            self._held, self._obstacle = read_vocabulary(model), ()
            self.kind, self._is_unigram = model["type"], self._held.is_unigram
        except Foreign as obstacle:
            self._held, self._obstacle = tokenizers.Tokenizer(self.model), obstacle.args
            self.kind = type(self.model).__name__

    @classmethod
    def from_json(cls, text: str | bytes) -> "LibraryPieces":
        with collector_paused():
            return cls(json.loads(text), text.encode() if isinstance(text, str) else text)

    @property
    def json(self) -> str:
        return self.utf8.decode()

    @cached_property
    def model(self) -> tokenizers.models.Model:
        return self.exact_unigram() or _parse(f'{{"model": {self.json}}}').model

    def exact_unigram(self) -> tokenizers.models.Unigram | None:
        """A new model, if this is Unigram. The library's JSON parser rounds some scores wrongly, which flips ties."""
        if not self._is_unigram:
            return None
        with collector_paused():
            model = json.loads(self.utf8)
            pieces = list(map(tuple, model["vocab"]))
        return tokenizers.models.Unigram(pieces, model["unk_id"], model.get("byte_fallback", False))

    @property
    def vocabulary(self) -> _core.Vocabulary:
        """Raises `Foreign` if the core does not have this model."""
        if not isinstance(self._held, _core.Vocabulary):
            raise Foreign(*self._obstacle)
        return self._held

    @cached_property
    def word_piece_settings(self) -> Json:
        """Raises `Foreign` unless the core can index this WordPiece model's pieces."""
        settings = {name: getattr(self.model, name) for name in _WORD_PIECE_SETTINGS}
        if list(self.values()) != list(range(self.size)):
            raise Foreign("model", "WordPiece whose ids have gaps or repeats")
        if settings["unk_token"] not in self:
            raise Foreign("model", f"WordPiece that lacks its unknown token {settings['unk_token']!r}")
        return settings

    def compiled(self, pipeline: Pipeline, vectorized: bool) -> _core.Pipeline:
        """The latest is kept, so that adding a token or a tag does not build its tables again."""
        latest = self._latest
        if latest is None or latest[0] != (pipeline, vectorized):
            latest = self._latest = (pipeline, vectorized), _core.Pipeline(pipeline, self.vocabulary, vectorized)
        return latest[1]

    @cached_property
    def _ids(self) -> dict[str, int]:  # type: ignore[override]
        if isinstance(self._held, _core.Vocabulary):
            return _sorted({self._held.id_to_token(id): id for id in range(self.size)})
        return _sorted(self._held.get_vocab())

    @cached_property
    def size(self) -> int:
        return self._held.get_vocab_size()

    def token(self, id: int) -> str | None:
        return self._held.id_to_token(id) if 0 <= id < 2**32 else None

    def get(self, token: str, default: Any = None) -> Any:
        found = self._held.token_to_id(token) if isinstance(token, str) else None
        return default if found is None else found

    def __contains__(self, token: Any) -> bool:
        return self.get(token) is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return LibraryPieces.from_json, (self.utf8,)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A model's JSON has a list for each merge. Making those would set off several full garbage collections."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _sorted(ids: dict[Any, int]) -> dict[str, int]:
    return dict(sorted(ids.items(), key=lambda item: item[1]))


def _parse(document: str) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_str(document)
    except BaseException as error:
        # The library raises nothing narrower than Exception, and panics at a damaged character map.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise ValueError(f"the tokenizers library cannot read it ({error}). Restore the file.") from None


def without_model(steps: Json) -> tokenizers.Tokenizer:
    return _parse(json.dumps(steps | {"model": _NO_MODEL}))
