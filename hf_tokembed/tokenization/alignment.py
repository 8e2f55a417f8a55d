"""The rows behind `word_ids()`, `char_to_token()` and the rest, worked out only when someone asks."""

from collections.abc import Iterable, MutableSequence
from typing import TYPE_CHECKING, Any

from hf_tokembed import _core
from hf_tokembed.tokenization.compiled import Compiled
from hf_tokembed.tokenization.picture import Picture, page

if TYPE_CHECKING:
    from hf_tokembed.tokenization.tokenizer import Tokenizer

_ALIGNED = ("offset_mapping", "word_ids")
_COLUMNS = ("input_ids", "token_type_ids", "attention_mask", "special_tokens_mask", "sequence_ids", *_ALIGNED)


class Rows(MutableSequence["Row"]):
    """What `BatchEncoding.encodings` gives: a list whose rows are made on demand. It pickles as a real one."""

    __slots__ = ("_edited", "_latest", "_windows", "compiled", "encoded", "tokenizer")

    def __init__(self, tokenizer: "Tokenizer", compiled: Compiled, encoded: _core.Encoded) -> None:
        self.tokenizer = tokenizer
        self.compiled = compiled
        self.encoded = encoded
        self._edited: list[Row] | None = None
        self._latest: tuple[int, dict[str, Any]] | None = None
        self._windows: tuple[Rows, dict[int, list[int]]] | None = None

    def __len__(self) -> int:
        return len(self.encoded if self._edited is None else self._edited)

    def __getitem__(self, index: Any) -> Any:
        if self._edited is not None:
            return self._edited[index]
        found = range(len(self))[index]
        if isinstance(found, range):
            return [Row(self, i) for i in found]
        # Lookups tend to come many to a row. Keeping its lists, not the row, makes no reference cycle.
        latest = self._latest
        if latest is None or latest[0] != found:
            latest = self._latest = found, {}
        return Row(self, *latest)

    def _editable(self) -> list["Row"]:
        if self._edited is None:
            self._edited = list(self)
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

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def aligned(self, surfaces: bool = False) -> _core.Encoded:
        if not (self.encoded.has_surfaces if surfaces else self.encoded.is_aligned):
            self.encoded = self.encoded.aligned(False)
        return self.encoded

    def later_windows(self, index: int) -> list["Row"]:
        if self._windows is None:
            whole = self.encoded if self.encoded.has_overflow else self.encoded.aligned(True)
            by_sample: dict[int, list[int]] = {}
            for row in range(len(whole)):
                by_sample.setdefault(whole.row("overflow_to_sample_mapping", row), []).append(row)
            self._windows = Rows(self.tokenizer, self.compiled, whole), by_sample
        rows, by_sample = self._windows
        first, *rest = by_sample[self.encoded.row("overflow_to_sample_mapping", index)]
        return [] if self.encoded.has_overflow and index != first else [Row(rows, row) for row in rest]


def _copy_of(name: str) -> Any:
    return property(lambda row: list(row._get(name)))


class Row:
    """One row, with the read-only methods of `tokenizers.Encoding`."""

    def __init__(self, rows: Rows, index: int, known: dict[str, Any] | None = None) -> None:
        self._rows = rows
        self._index = index
        self._known = {} if known is None else known

    def _get(self, name: str) -> Any:
        if name not in self._known:
            self._known[name] = self._work_out(name)
        return self._known[name]

    def _work_out(self, name: str) -> Any:
        rows, index = self._rows, self._index
        if name == "n_sequences":
            return rows.encoded.sequences(rows.encoded.row("overflow_to_sample_mapping", index))
        if name == "overflowing":
            return rows.later_windows(index)
        if name != "tokens":
            return (rows.aligned() if name in _ALIGNED else rows.encoded).row(name, index)
        surfaces, compiled = rows.aligned(surfaces=True).surfaces(index), rows.compiled
        contents = compiled.spec.added_contents
        ids = enumerate(self._get("input_ids"))
        return [surfaces.get(at) or contents.get(id) or compiled.spec.pieces.token(id) for at, id in ids]

    def _identity(self) -> Any:
        """Stock's rows equal only themselves. Ours are made anew at each lookup, so their place stands for them."""
        return (id(self._rows), self._index) if hasattr(self, "_rows") else id(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Row) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __getstate__(self) -> dict[str, Any]:
        known = {name: self._get(name) for name in (*_COLUMNS, "tokens", "n_sequences")}
        # Windows that the call did not ask for can far outweigh the row.
        has_windows = "overflowing" in self._known or self._rows.encoded.has_overflow
        return {"_known": known | {"overflowing": self.overflowing if has_windows else []}}

    ids = _copy_of("input_ids")
    type_ids = _copy_of("token_type_ids")
    attention_mask = _copy_of("attention_mask")
    special_tokens_mask = _copy_of("special_tokens_mask")
    offsets = _copy_of("offset_mapping")
    word_ids = words = _copy_of("word_ids")
    sequence_ids = _copy_of("sequence_ids")
    tokens = _copy_of("tokens")
    overflowing = _copy_of("overflowing")

    @property
    def n_sequences(self) -> int:
        return self._get("n_sequences")

    def __len__(self) -> int:
        return len(self._get("input_ids"))

    def __repr__(self) -> str:
        return f"Encoding(num_tokens={len(self)})"

    def _repr_html_(self) -> str | None:
        rows = getattr(self, "_rows", None)
        if rows is None or rows.encoded.has_byte_offsets or rows.encoded.texts(self._index) is None:
            return None
        return page([Picture.of(rows.tokenizer, rows.encoded, self._index)])

    def _positions(self, sequence_index: int) -> range:
        """Stock searches the whole row for a sequence that it does not have."""
        sequences = self._get("sequence_ids")
        if sequence_index >= self.n_sequences:
            return range(len(sequences))
        count = sequences.count(sequence_index)
        start = sequences.index(sequence_index) if count else 0
        return range(start, start + count)

    def token_to_sequence(self, token_index: int) -> int | None:
        sequences = self._get("sequence_ids")
        return sequences[token_index] if 0 <= token_index < len(sequences) else None

    def token_to_chars(self, token_index: int) -> tuple[int, int] | None:
        return None if self.token_to_sequence(token_index) is None else self._get("offset_mapping")[token_index]

    def token_to_word(self, token_index: int) -> int | None:
        return None if self.token_to_sequence(token_index) is None else self._get("word_ids")[token_index]

    def word_to_tokens(self, word_index: int, sequence_index: int = 0) -> tuple[int, int] | None:
        words = self._get("word_ids")
        found = [at for at in self._positions(sequence_index) if words[at] == word_index]
        return (found[0], found[-1] + 1) if found else None

    def word_to_chars(self, word_index: int, sequence_index: int = 0) -> tuple[int, int] | None:
        tokens, offsets = self.word_to_tokens(word_index, sequence_index), self._get("offset_mapping")
        return tokens and (offsets[tokens[0]][0], offsets[tokens[1] - 1][1])

    def char_to_token(self, char_pos: int, sequence_index: int = 0) -> int | None:
        offsets = self._get("offset_mapping")
        return next((at for at in self._positions(sequence_index) if offsets[at][0] <= char_pos < offsets[at][1]), None)

    def char_to_word(self, char_pos: int, sequence_index: int = 0) -> int | None:
        token = self.char_to_token(char_pos, sequence_index)
        return None if token is None else self.token_to_word(token)
