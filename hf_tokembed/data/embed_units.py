"""For `embed`: cut a document into the units that each get a vector."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hf_tokembed.data.embed_documents import Document


class Units(NamedTuple):
    pooled: np.ndarray  # the positions, ascending, of the document's tokens that may be pooled
    ranges: np.ndarray  # [units, 2]: each unit's range within `pooled`
    chars: list[tuple[int, int]]
    labels: list[str | None]


def _by_text(document: Document, sep_id: int | None) -> Units:
    count = len(document.ids)
    return Units(np.arange(count), np.array([[0, count]]), [(0, len(document.text))], [None])


def _by_segment(document: Document, sep_id: int | None) -> Units:
    """As `str.split` cuts at each separator, so a segment may be empty. White space at its ends is left out."""
    is_sep = document.ids[document.plain] == sep_id
    pooled, separators = document.plain[~is_sep], document.plain[is_sep]
    ranges = list(pairwise([0, *pooled.searchsorted(separators), len(pooled)]))
    edges = [0, *document.offsets[separators].flatten().tolist(), len(document.text)]
    chars = [_stripped(document.text, start, end) for start, end in zip(edges[::2], edges[1::2], strict=True)]
    return Units(pooled, np.array(ranges), chars, [str(number) for number in range(len(ranges))])


def _by_word(document: Document, sep_id: int | None) -> Units:
    assert document.words is not None
    plain = document.plain
    pooled = plain[(document.words[plain] >= 0) & (document.ids[plain] != sep_id)]
    edges = np.flatnonzero(np.diff(document.words[pooled], prepend=-1, append=-1))
    ranges = np.stack([edges[:-1], edges[1:]], 1)
    starts, ends = document.offsets[pooled[edges[:-1]], 0], document.offsets[pooled[edges[1:] - 1], 1]
    # Byte-level tokenizers count the space before a word as part of it, and a run of spaces as a word.
    chars = [_stripped(document.text, start, end) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    kept = [index for index, (start, end) in enumerate(chars) if start < end]
    chars = [chars[index] for index in kept]
    return Units(pooled, ranges[kept], chars, [document.text[start:end] for start, end in chars])


def _by_tag(document: Document, sep_id: int | None) -> Units:
    chars = [(start, end) for start, end, _ in document.tags]
    return Units(document.plain, document.tag_ranges(), chars, [name for _, _, name in document.tags])


def _stripped(text: str, start: int, end: int) -> tuple[int, int]:
    start = end - len(text[start:end].lstrip())
    return start, start + len(text[start:end].rstrip())


UNITS: dict[str, Callable[[Document, int | None], Units]] = {
    "text": _by_text,
    "segment": _by_segment,
    "word": _by_word,
    "tag": _by_tag,
}
