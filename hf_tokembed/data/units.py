"""From a chunk's texts to the units that each get a vector: texts, segments, words or tagged spans."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hf_tokembed.data.windows import Chunk, Reader, Windows, run_edges
from hf_tokembed.errors import RowError
from hf_tokembed.tokenization.inputs import without_surrogates
from hf_tokembed.tokenization.spans import Spans, as_tags, read_spans


class Units(NamedTuple):
    windows: Windows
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


def _by_text(reader: Reader, chunk: Chunk) -> Units:
    windows = reader.windows(chunk)
    if reader.reading.truncate:
        pooled = np.flatnonzero(windows.is_first[windows.homes])
    else:
        pooled = np.sort(np.concatenate([windows.positions, windows.special_positions()]))
    edges = windows.rows[windows.homes[pooled]].searchsorted(np.arange(len(chunk) + 1))
    return Units(windows, pooled, _between(edges), chunk.first_texts[:-1], whole_rows(chunk), [None] * len(chunk))


def _by_segment(reader: Reader, chunk: Chunk) -> Units:
    """A row's several texts, or else its one as `str.split` cuts at each separator. So a segment may be empty."""
    if not reader.segments and reader.separator_id in reader.prompt_ids:
        raise ValueError("The prompt holds a separator, which would start a segment. Take it out of the prompt.")
    windows = reader.windows(chunk, return_offsets_mapping=True)
    positions, token_texts = windows.positions[windows.plain], windows.texts[windows.plain]
    cuts = windows.ids[positions] == (None if reader.segments else reader.separator_id)
    counts = np.bincount(token_texts[cuts], minlength=len(chunk.texts)) + 1
    texts = np.repeat(np.arange(len(counts)), counts)
    rows = chunk.text_rows[texts]
    first_units = rows.searchsorted(np.arange(len(chunk)))
    token_units = first_units[chunk.text_rows[token_texts]] + windows.column("segment_ids")[positions]

    starts, ends = np.zeros_like(texts), chunk.lengths[texts]
    # A separator is in the segment that it ends.
    ends[token_units[cuts]], starts[token_units[cuts] + 1] = windows.column("offset_mapping")[positions[cuts]].T
    ranges = _between(token_units[~cuts].searchsorted(np.arange(len(texts) + 1)))
    labels = list(map(str, (np.arange(len(texts)) - first_units[rows]).tolist()))
    return Units(windows, positions[~cuts], ranges, texts, chunk.stripped(texts, starts, ends), labels)


def _by_word(reader: Reader, chunk: Chunk) -> Units:
    windows = reader.windows(chunk, return_offsets_mapping=True)
    words = windows.column("word_ids")[windows.positions]
    in_word = windows.plain & (words >= 0) & (windows.ids[windows.positions] != reader.separator_id)
    pooled, token_texts = windows.positions[in_word], windows.texts[in_word]
    ranges = _between(run_edges(token_texts, words[in_word]))
    texts, offsets = token_texts[ranges[:, 0]], windows.column("offset_mapping")[pooled]
    # Byte-level tokenizers count the space before a word as part of it, and a run of spaces as a word.
    chars = chunk.stripped(texts, offsets[ranges[:, 0], 0], offsets[ranges[:, 1] - 1, 1])
    ranges, texts, chars = (column[chars[:, 0] < chars[:, 1]] for column in (ranges, texts, chars))
    written = list(map(without_surrogates, chunk.texts))  # which Arrow does not take
    labels = [written[text][start:end] for text, (start, end) in zip(texts.tolist(), chars.tolist(), strict=True)]
    return Units(windows, pooled, ranges, texts, chars, labels)


def _by_tag(reader: Reader, chunk: Chunk) -> Units:
    spans, declared = chunk.spans.get("char_spans") or _written_tags(reader, chunk), list(reader.tokenizer.tag_ids)
    names: list[str | None]
    if declared:
        names = [declared[ids.only] for ids in as_tags(spans, declared).ids]
    else:  # The spans then only say what to pool, so any label will do.
        names = [None if label is None else str(label) for label in spans.labels]
    windows = reader.windows(chunk, target_spans=spans.unlabelled())
    texts = chunk.texts_of(spans)
    ranges = np.flatnonzero(windows.plain).searchsorted(windows.target_ranges(texts))
    labels = [names[label] for label in spans.table[:, 2].tolist()]
    return Units(windows, windows.positions[windows.plain], ranges, texts, spans.table[:, :2], labels)


def _written_tags(reader: Reader, chunk: Chunk) -> Spans:
    try:
        found = iter(reader.tokenizer._spans(chunk.texts, reader.on_bad_tags))
    except RowError as error:
        raise error.at(int(chunk.text_rows[error.row])) from None
    rows = [[(*span, segment) for segment in range(len(row)) for span in next(found)] for row in chunk.rows]
    return read_spans("char_spans", rows)


def _between(edges: np.ndarray) -> np.ndarray:
    return np.stack([edges[:-1], edges[1:]], 1)


UNITS = {"text": _by_text, "segment": _by_segment, "word": _by_word, "tag": _by_tag}
