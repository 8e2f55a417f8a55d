"""From a chunk's windows to the units that each get a vector: texts, segments, words or tagged spans."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hf_tokembed.data.cutter import Cutter
from hf_tokembed.data.windows import Chunk, Windows
from hf_tokembed.inputs import without_surrogates
from hf_tokembed.spans.labels import as_tags
from hf_tokembed.spans.records import Spans
from hf_tokembed.tokenization.engine.boundary import Boundary


class Units(NamedTuple):
    pooled: np.ndarray  # the positions of the tokens that may be pooled, in the order of the texts
    ranges: np.ndarray  # [units, 2]: each unit's range within `pooled`
    texts: np.ndarray  # the text that it lies in
    chars: np.ndarray  # [units, 2], or -1 for a unit of several texts
    labels: Sequence[str | None]

    def only(self, kept: np.ndarray) -> "Units":
        """The same units, with those of `pooled` that are `kept`."""
        return self._replace(pooled=self.pooled[kept], ranges=np.flatnonzero(kept).searchsorted(self.ranges))


def whole_rows(chunk: Chunk) -> np.ndarray:
    """[rows, 2]: the characters of each row's text, or -1 where rows have several."""
    if chunk.has_segments:
        return np.full((len(chunk), 2), -1)
    return np.stack([np.zeros_like(chunk.lengths), chunk.lengths], 1)


def by_text(windows: Windows, cutter: Cutter, pooling: str) -> Units:
    """First-token and last-token pooling are to take the mean of these, since each window has a token of its own."""
    starts, ends = windows.starts[:-1] + cutter.unpooled, windows.starts[1:]
    if pooling in ("first", "last"):
        # A window counts as often as it answers for a token, so a short last one does not weigh as a full one.
        counts = np.bincount(windows.homes[windows.positions], minlength=len(starts))
        is_alone = cutter.reading.truncate | (np.bincount(windows.rows)[windows.rows] == 1)
        pooled = np.repeat(starts if pooling == "first" else ends - 1, np.where(is_alone, 1, counts) * (starts < ends))
    elif cutter.reading.truncate:
        pooled = np.arange(len(windows.ids))
    else:
        pooled = np.sort(np.concatenate([windows.positions, windows.special_positions()]))
    pooled = pooled[pooled >= starts[windows.homes[pooled]]]
    chunk = windows.chunk
    edges = windows.rows[windows.homes[pooled]].searchsorted(np.arange(len(chunk) + 1))
    return Units(pooled, _between(edges), chunk.first_texts[:-1], whole_rows(chunk), [None] * len(chunk))


def by_segment(windows: Windows, boundary: Boundary) -> Units:
    """A row's several texts, or else the segments of its one, which end at separators and so may be empty."""
    chunk, positions, token_texts = windows.chunk, windows.positions[windows.plain], windows.texts[windows.plain]
    is_separator = windows.ids[positions] == (None if chunk.has_segments else boundary.id)
    separators, separator_texts = positions[is_separator], token_texts[is_separator]
    counts = np.bincount(separator_texts, minlength=len(chunk.texts)) // boundary.width + 1
    texts, first_units = np.repeat(np.arange(len(counts)), counts), counts.cumsum() - counts
    token_units = first_units[token_texts] + (0 if chunk.has_segments else windows.column("segment_ids")[positions])

    # Every `width`th separator of a text ends a segment, together with those that stand just before it.
    ranks = np.arange(len(separators)) - separator_texts.searchsorted(separator_texts)
    lasts, places = np.flatnonzero((ranks + 1) % boundary.width == 0), np.flatnonzero(is_separator)
    firsts = lasts - (boundary.width - 1)
    firsts = np.where(places[lasts] - places[firsts] < boundary.width, firsts, lasts)
    starts, ends, offsets = np.zeros_like(texts), chunk.lengths[texts], windows.column("offset_mapping")[separators]
    ended = token_units[places[lasts]]
    ends[ended], starts[ended + 1] = offsets[firsts, 0], offsets[lasts, 1]

    ranges = _between(token_units[~is_separator].searchsorted(np.arange(len(texts) + 1)))
    rows = chunk.text_rows[texts]
    labels = list(map(str, (np.arange(len(texts)) - rows.searchsorted(rows)).tolist()))
    return Units(positions[~is_separator], ranges, texts, chunk.stripped(texts, starts, ends), labels)


def by_word(windows: Windows, boundary: Boundary) -> Units:
    texts, ranges, chars = windows.words(splits_unspaced=False)
    in_word = windows.plain & (windows.ids[windows.positions] != boundary.id)
    pooled, ranges = windows.positions[in_word], np.flatnonzero(in_word).searchsorted(ranges)
    texts, ranges, chars = (column[ranges[:, 0] < ranges[:, 1]] for column in (texts, ranges, chars))
    written = list(map(without_surrogates, windows.chunk.texts))  # which Arrow does not take
    labels = [written[text][start:end] for text, (start, end) in zip(texts.tolist(), chars.tolist(), strict=True)]
    return Units(pooled, ranges, texts, chars, labels)


def by_tag(windows: Windows, spans: Spans, declared: list[str]) -> Units:
    """`spans` were the windows' `target_spans`."""
    names: list[str | None]
    if declared:
        names = [declared[ids.only] for ids in as_tags(spans, declared).ids]
    else:  # The spans then only say what to pool, so any label will do.
        names = [None if label is None else without_surrogates(str(label)) for label in spans.labels]
    texts = windows.chunk.texts_of(spans)
    ranges = np.flatnonzero(windows.plain).searchsorted(windows.target_ranges(texts))
    labels = [names[label] for label in spans.table[:, 2].tolist()]
    return Units(windows.positions[windows.plain], ranges, texts, spans.table[:, :2], labels)


def _between(edges: np.ndarray) -> np.ndarray:
    return np.stack([edges[:-1], edges[1:]], 1)
