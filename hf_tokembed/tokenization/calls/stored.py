"""A result's alignment in flat arrays, apart from its tokenizer and texts: what a pickle holds, and lookups search."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_tokembed import _core
from hf_tokembed.tokenization.calls.columns import COLUMNS, NOTHING, Column
from hf_tokembed.tokenization.calls.outputs import flat, row_starts

_SEARCHED = ("sequence_ids", "word_ids", "offset_mapping")
STORED = ("input_ids", "token_type_ids", "attention_mask", "special_tokens_mask", *_SEARCHED)


@dataclass
class Stored:
    starts: np.ndarray  # of each row in the columns, and where the last ends
    text_counts: np.ndarray
    samples: np.ndarray
    columns: dict[str, np.ndarray]  # with -1 for None
    contents: dict[int, str]  # of the ids that occur
    surfaces: dict[int, dict[int, str]]  # by row and position, the tokens whose text is another
    has_overflow: bool

    @classmethod
    def of(cls, encoded: _core.Encoded, contents: Mapping[int, str]) -> "Stored":
        columns = {name: flat(encoded, name, _narrowest(COLUMNS[name]))[0] for name in STORED}
        ordered = np.sort(columns["input_ids"])  # a set takes six times as long, and `np.unique` four
        ids = ordered[np.diff(ordered, prepend=-1) != 0].tolist()
        return cls(
            row_starts(encoded),
            np.frombuffer(encoded.text_counts(), np.int32),
            flat(encoded, "overflow_to_sample_mapping")[0],
            columns,
            dict(zip(ids, map(contents.__getitem__, ids), strict=True)),
            {row: found for row in range(len(encoded)) if (found := encoded.surfaces(row))},
            encoded.has_overflow,
        )

    def __len__(self) -> int:
        return len(self.samples)

    def value(self, name: str, row: int) -> Any:
        if name == "n_sequences":
            return int(self.text_counts[row])
        if name == "tokens":
            return tokens_of(self.value("input_ids", row), self.contents, self.surfaces.get(row, {}))
        values = self.columns[name][self.starts[row] : self.starts[row + 1]].tolist()
        if COLUMNS[name].width:
            return list(map(tuple, values))
        return [None if value < 0 else value for value in values] if COLUMNS[name].padding == NOTHING else values

    def later_windows(self, row: int) -> range:
        first, end = self.samples.searchsorted([self.samples[row], self.samples[row] + 1]).tolist()
        return range(row + 1, end if row == first else row)

    def lookups(self) -> _core.Lookups:
        return _core.Lookups(self.starts, self.text_counts, *(self.columns[name] for name in _SEARCHED))


def tokens_of(ids: list[int], contents: Mapping[int, str], surfaces: Mapping[int, str]) -> list[str]:
    tokens = list(map(contents.__getitem__, ids))
    for position, text in surfaces.items():
        tokens[position] = text or tokens[position]
    return tokens


def lookups_of(aligned: _core.Encoded) -> _core.Lookups:
    columns = (flat(aligned, name, np.int32)[0] for name in _SEARCHED)
    return _core.Lookups(row_starts(aligned), aligned.text_counts(), *columns)


def lookups_of_lists(row: Mapping[str, Any]) -> _core.Lookups:
    columns = [[-1 if value is None else value for value in row[name]] for name in _SEARCHED]
    lists = ([0, len(columns[0])], [row["n_sequences"]], *columns)
    return _core.Lookups(*(np.array(values, np.int32) for values in lists))


def _narrowest(column: Column) -> type:
    return np.int8 if column.type.bit_width == 8 else np.int32
