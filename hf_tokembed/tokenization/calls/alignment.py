"""The rows behind `word_ids()`, `char_to_token()` and the rest, worked out only when someone asks."""

from collections.abc import Iterable, MutableSequence
from copy import copy
from functools import cached_property
from typing import Any

import transformers
from transformers.tokenization_utils_base import CharSpan, TokenSpan

from hf_tokembed import _core
from hf_tokembed._compat import ENCODINGS
from hf_tokembed.tokenization.base import BaseTokenizer
from hf_tokembed.tokenization.calls.picture import Picture, page
from hf_tokembed.tokenization.calls.stored import STORED, Stored, lookups_of, lookups_of_lists, tokens_of
from hf_tokembed.tokenization.engine.compiled import Compiled

_ALIGNED = ("offset_mapping", "word_ids")
_SAMPLE = "overflow_to_sample_mapping"


class BatchEncoding(transformers.BatchEncoding):
    """transformers' class, with `char_to_token` and its kin answered by the core."""

    def tokens(self, batch_index: int = 0) -> list[str]:
        rows = getattr(self, ENCODINGS)
        return rows.value("tokens", batch_index) if _is_direct(rows, batch_index) else super().tokens(batch_index)

    def word_ids(self, batch_index: int = 0) -> list[int | None]:
        rows = getattr(self, ENCODINGS)
        if _is_direct(rows, batch_index):
            return rows.aligned().row("word_ids", batch_index)
        return super().word_ids(batch_index)

    def sequence_ids(self, batch_index: int = 0) -> list[int | None]:
        rows = getattr(self, ENCODINGS)
        if _is_direct(rows, batch_index):
            return rows.encoded.row("sequence_ids", batch_index)
        return super().sequence_ids(batch_index)


def _is_direct(rows: Any, index: Any) -> bool:
    return type(rows) is Rows and rows._edited is None and type(index) is int and index >= 0


_core.add_shortcuts(BatchEncoding, ENCODINGS, CharSpan, TokenSpan)


class Rows(MutableSequence["Row"]):
    """What `BatchEncoding.encodings` gives: a list whose rows are made on demand."""

    # Most results are never asked, so these cost a call nothing until they are set.
    lookups: _core.Lookups | None = None  # for the shortcuts of `BatchEncoding`, while the list is not edited
    _lookups: _core.Lookups | None = None
    _edited: "list[Row] | None" = None
    _windows: "tuple[Rows, dict[int, list[int]]] | None" = None

    def __init__(self, tokenizer: BaseTokenizer, compiled: Compiled, encoded: _core.Encoded) -> None:
        self.tokenizer = tokenizer
        self.compiled = compiled
        self.encoded = encoded

    def __len__(self) -> int:
        return len(self.encoded if self._edited is None else self._edited)

    def __getitem__(self, index: Any) -> Any:
        if self._edited is not None:
            return self._edited[index]
        found = range(len(self.encoded))[index]
        return [Row(self, i) for i in found] if isinstance(found, range) else Row(self, found)

    def _editable(self) -> list["Row"]:
        if self._edited is None:
            self._edited = list(self)
            self.lookups = None
        return self._edited

    def __setitem__(self, index: Any, value: Any) -> None:
        self._editable()[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._editable()[index]

    def insert(self, index: int, value: "Row") -> None:
        self._editable().insert(index, value)

    def sort(self, **options: Any) -> None:
        self._editable().sort(**options)

    def copy(self) -> list["Row"]:
        return list(self)

    def __add__(self, other: Iterable["Row"]) -> list["Row"]:
        return [*self, *other]

    def __radd__(self, other: Iterable["Row"]) -> list["Row"]:
        return [*other, *self]

    def __mul__(self, times: int) -> list["Row"]:
        return list(self) * times

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Rows) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    @property
    def is_storable(self) -> bool:
        """Whether `stored` has all that a pickle must keep."""
        return self._edited is None and (self.encoded.has_overflow or not self.keeps_windows)

    @property
    def keeps_windows(self) -> bool:
        """In a pickle. Those that the call did not ask for can far outweigh the rows, so they must have been read."""
        return self.encoded.has_overflow or self._windows is not None

    def stored(self) -> Stored:
        return Stored.of(self.aligned(surfaces=True), self.compiled.contents)

    def value(self, name: str, index: int) -> Any:
        """A new list, or a number."""
        if name == "n_sequences":
            return self.encoded.sequences(self.encoded.row(_SAMPLE, index))
        if name == "tokens":
            surfaces = self.aligned(surfaces=True).surfaces(index)
            return tokens_of(self.encoded.row("input_ids", index), self.compiled.contents, surfaces)
        return (self.aligned() if name in _ALIGNED else self.encoded).row(name, index)

    def searchable(self) -> _core.Lookups:
        if self._lookups is None:
            self._lookups = self._make_lookups()
            if self._edited is None:
                self.lookups = self._lookups
        return self._lookups

    def _make_lookups(self) -> _core.Lookups:
        return lookups_of(self.aligned())

    def picture(self, index: int) -> str | None:
        if self.encoded.has_byte_offsets or self.encoded.texts(index) is None:
            return None
        return page([Picture.of(self.tokenizer, self.encoded, index)])

    def aligned(self, surfaces: bool = False) -> _core.Encoded:
        if not (self.encoded.has_surfaces if surfaces else self.encoded.is_aligned):
            if self.compiled.library is not None:
                self.compiled.library.keeps_offsets = True
            self.encoded = self.encoded.aligned(False)
        return self.encoded

    def later_windows(self, index: int) -> list["Row"]:
        if self._windows is None:
            whole = self.encoded if self.encoded.has_overflow else self.encoded.aligned(True)
            by_sample: dict[int, list[int]] = {}
            for row in range(len(whole)):
                by_sample.setdefault(whole.row(_SAMPLE, row), []).append(row)
            self._windows = Rows(self.tokenizer, self.compiled, whole), by_sample
        rows, by_sample = self._windows
        first, *rest = by_sample[self.encoded.row(_SAMPLE, index)]
        return [] if self.encoded.has_overflow and index != first else [Row(rows, row) for row in rest]


class StoredRows(Rows):
    """The rows of a result that was pickled."""

    def __init__(self, stored: Stored) -> None:
        super().__init__(None, None, stored)  # type: ignore[arg-type]
        self._stored = stored

    def stored(self) -> Stored:
        return self._stored

    def value(self, name: str, index: int) -> Any:
        return self._stored.value(name, index)

    def _make_lookups(self) -> _core.Lookups:
        return self._stored.lookups()

    def picture(self, index: int) -> None:
        return None

    def later_windows(self, index: int) -> list["Row"]:
        return [Row(self, row) for row in self._stored.later_windows(index)]


def _column(name: str) -> Any:
    return property(lambda row: row._value(name))


class Row:
    """One row, with the read-only methods of `tokenizers.Encoding`. Pickled alone, it keeps its lists in `_known`."""

    _rows: Rows | None = None
    _index = 0
    _known: dict[str, Any]

    def __init__(self, rows: Rows, index: int) -> None:
        self._rows = rows
        self._index = index
        if rows._lookups is not None:
            self._lookups = rows._lookups

    def _value(self, name: str) -> Any:
        if self._rows is None:
            return copy(self._known[name])
        return self._rows.later_windows(self._index) if name == "overflowing" else self._rows.value(name, self._index)

    @cached_property
    def _lookups(self) -> _core.Lookups:
        return lookups_of_lists(self._known) if self._rows is None else self._rows.searchable()

    def _identity(self) -> Any:
        """Stock's rows equal only themselves. Ours are made anew at each lookup, so their place stands for them."""
        return (id(self._rows), self._index) if self._rows is not None else id(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Row) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __getstate__(self) -> dict[str, Any]:
        if self._rows is None:
            return {"_known": self._known}
        known = {name: self._value(name) for name in (*STORED, "tokens", "n_sequences")}
        return {"_known": known | {"overflowing": self.overflowing if self._rows.keeps_windows else []}}

    ids = _column("input_ids")
    type_ids = _column("token_type_ids")
    attention_mask = _column("attention_mask")
    special_tokens_mask = _column("special_tokens_mask")
    offsets = _column("offset_mapping")
    word_ids = words = _column("word_ids")
    sequence_ids = _column("sequence_ids")
    tokens = _column("tokens")
    overflowing = _column("overflowing")
    n_sequences = _column("n_sequences")

    def __len__(self) -> int:
        return len(self.attention_mask)

    def __repr__(self) -> str:
        return f"Encoding(num_tokens={len(self)})"

    def _repr_html_(self) -> str | None:
        return None if self._rows is None else self._rows.picture(self._index)

    def token_to_sequence(self, token_index: int) -> int | None:
        return self._lookups.token_to_sequence(self._index, token_index)

    def token_to_chars(self, token_index: int) -> tuple[int, int] | None:
        return self._lookups.token_to_chars(self._index, token_index)

    def token_to_word(self, token_index: int) -> int | None:
        return self._lookups.token_to_word(self._index, token_index)

    def word_to_tokens(self, word_index: int, sequence_index: int = 0) -> tuple[int, int] | None:
        return self._lookups.word_to_tokens(self._index, word_index, sequence_index)

    def word_to_chars(self, word_index: int, sequence_index: int = 0) -> tuple[int, int] | None:
        return self._lookups.word_to_chars(self._index, word_index, sequence_index)

    def char_to_token(self, char_pos: int, sequence_index: int = 0) -> int | None:
        return self._lookups.char_to_token(self._index, char_pos, sequence_index)

    def char_to_word(self, char_pos: int, sequence_index: int = 0) -> int | None:
        return self._lookups.char_to_word(self._index, char_pos, sequence_index)
