"""A chunk of texts, and the overlapping windows that the core cuts from it. One of them answers for each token."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from hf_tokembed import _core
from hf_tokembed.spans.records import Spans
from hf_tokembed.tokenization.calls.outputs import target_ranges

# From a column's name to its values end to end, and where each window's start.
Columns = Callable[[str], tuple[np.ndarray, np.ndarray]]


class Chunk:
    """Neighbouring rows that are read together. Its rows count from 0, and its texts through all the rows."""

    def __init__(self, texts: list[str], spans: dict[str, Spans], counts: list[int] | None = None) -> None:
        """`counts` has the number of texts in each row, where rows are lists of them."""
        self.texts, self.has_segments = texts, counts is not None
        self.spans = spans  # by the argument that gave them
        self.first_texts = np.arange(len(texts) + 1) if counts is None else np.cumsum([0, *counts])  # and one more
        self.text_rows = np.repeat(np.arange(len(self)), np.diff(self.first_texts))

    def __len__(self) -> int:
        return len(self.first_texts) - 1

    @cached_property
    def rows(self) -> list[list[str]]:
        return [self.texts[first:last] for first, last in pairwise(self.first_texts.tolist())]

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.fromiter(map(len, self.texts), np.int64, len(self.texts))

    def texts_of(self, spans: Spans) -> np.ndarray:
        return np.repeat(self.first_texts[:-1], np.diff(spans.ends, prepend=0)) + spans.table[:, 3]

    def stripped(self, texts: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """[stretches, 2]: the characters of each stretch of a text, without the white space at its ends."""
        found = []
        for text, start, end in zip(texts.tolist(), starts.tolist(), ends.tolist(), strict=True):
            rest = self.texts[text][start:end].lstrip()
            found.append((end - len(rest), end - len(rest) + len(rest.rstrip())))
        return np.array(found, np.int64).reshape(-1, 2)


def _token_column(name: str) -> Any:
    return property(lambda windows: windows._tokens[name])


class Windows:
    """A chunk's windows, end to end. A *position* is a place in that sequence.

    `positions` has each token of the texts once, in their order: in the window where it is farthest from an edge, or
    the first such. `texts`, `plain`, `before` and `after` run beside it. The `plain` are neither tags nor prompt.
    """

    def __init__(
        self, encoded: _core.Encoded, ragged: Columns, chunk: Chunk, tag_token_ids: list[int], prompt_chars: int
    ) -> None:
        self.encoded, self.ragged, self.chunk, self._prompt_chars = encoded, ragged, chunk, prompt_chars
        self.ids, self.starts = ragged("input_ids")
        self.rows = self.column("overflow_to_sample_mapping")  # of each window
        self.is_first = np.diff(self.rows, prepend=-1) > 0
        self._tag_token_ids = tag_token_ids

    # These are worked out on first use. Whole texts' vectors need none of them, and an accelerator would wait.

    @cached_property
    def homes(self) -> np.ndarray:
        """The window of each position."""
        return np.repeat(np.arange(len(self.rows)), np.diff(self.starts))

    @cached_property
    def _tokens(self) -> dict[str, np.ndarray]:
        index = self.column("token_index")
        inside = np.flatnonzero(index >= 0)
        texts = self.chunk.first_texts[self.rows[self.homes[inside]]] + self.column("sequence_ids")[inside]
        keys = _key(texts, index[inside])
        edges = run_edges(texts, self.homes[inside])
        before = np.arange(len(inside)) - np.repeat(edges[:-1], np.diff(edges))
        after = np.repeat(edges[1:], np.diff(edges)) - 1 - np.arange(len(inside))
        best_first = np.lexsort((-np.minimum(before, after), keys))
        chosen = best_first[run_edges(keys[best_first])[:-1]]
        columns = {"positions": inside, "texts": texts, "keys": keys, "before": before, "after": after}
        return {name: values[chosen] for name, values in columns.items()}

    positions, texts, _keys = map(_token_column, ("positions", "texts", "keys"))
    before, after = map(_token_column, ("before", "after"))  # how many tokens of its text that window has there

    @cached_property
    def plain(self) -> np.ndarray:
        plain = ~np.isin(self.ids[self.positions], self._tag_token_ids)
        if self._prompt_chars:
            past_prompt = (self.column("sequence_ids") > 0) | (self.column("offset_mapping")[:, 1] > 0)
            plain &= past_prompt[self.positions]
        return plain

    def column(self, name: str) -> np.ndarray:
        """Offsets count from the end of the prompt."""
        values = self.ragged(name)[0]
        if name == "offset_mapping" and self._prompt_chars:
            values = np.maximum(values - self._prompt_chars * (self.column("sequence_ids") == 0)[:, None], 0)
        return values

    def count_long_rows(self) -> int:
        return len(np.unique(self.rows[~self.is_first]))

    def target_ranges(self, texts: np.ndarray) -> np.ndarray:
        """[spans, 2]: the range within `positions` of each of the call's `target_spans`, which lie in `texts`."""
        return self._keys.searchsorted(_key(texts[:, None], target_ranges(self.encoded)))

    def holders(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """For each range within `positions`, the token whose window answers for it, or -1 if none holds it whole."""
        # If any window holds a range whole, so does the one that answers for one of its two middle tokens.
        middles = np.stack([starts + ends - 1, starts + ends]) // 2
        holds = (self.before[middles] >= middles - starts) & (self.after[middles] >= ends - 1 - middles)
        return np.select(list(holds), list(middles), -1)

    def words(self, splits_unspaced: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each word's text, its range within `positions` and its characters. The windows must have offsets.

        With `splits_unspaced`, each character of a script that is written without spaces may be a word.
        """
        table = np.frombuffer(self.encoded.words(splits_unspaced), np.int64).reshape(-1, 5)
        texts = table[:, 0]
        chars = np.maximum(table[:, 3:] - self._prompt_chars * np.isin(texts, self.chunk.first_texts)[:, None], 0)
        kept = chars[:, 1] > 0
        return texts[kept], self._keys.searchsorted(_key(texts[kept, None], table[kept, 1:3])), chars[kept]

    def special_positions(self) -> np.ndarray:
        """Each row's special tokens once: those before its texts from its first window, the rest from its last."""
        sequences = self.column("sequence_ids")
        special, inside = np.flatnonzero(sequences < 0), np.flatnonzero(sequences >= 0)
        homes = self.homes[special]
        leads = inside.searchsorted(special) == inside.searchsorted(self.starts[homes])
        return special[np.where(leads, self.is_first[homes], np.append(self.is_first[1:], True)[homes])]


def run_edges(*columns: np.ndarray) -> np.ndarray:
    """Where each run of equal values in all the `columns` starts, and where the last ends."""
    changes = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return np.flatnonzero(np.concatenate([[True], changes, [True]])) if len(columns[0]) else np.zeros(1, np.int64)


def _key(texts: np.ndarray, token_index: np.ndarray) -> np.ndarray:
    return texts << 32 | token_index
