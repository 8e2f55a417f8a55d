"""For `embed`: cut a document into overlapping model inputs, each of which answers for some of its tokens.

The tokenizers' own windows do not serve here: they do not say where a token lay in the uncut text, a stock
tokenizer loses the tags that are open at a cut, and every window starts again at segment 0.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hf_tokembed.data.embed_documents import Document, DocumentReader
from hf_tokembed.errors import RowValueError

# Neighbours share a quarter of a window, so a token has an eighth of one on each side, for a third more work.
_OVERLAP_DIVISOR = 4


class Window(NamedTuple):
    ids: np.ndarray
    owned: range  # the document positions whose vectors come from here
    shift: int  # a document position plus this is its position here
    first_segment: int
    tag_spans: np.ndarray | None  # [spans, 3], in all of a call's windows or none: for tags without tokens


def overlaps(ranges: np.ndarray, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each (range, window) pair of indices that overlap, by window. The windows' starts ascend, as do their ends."""
    first = windows[:, 1].searchsorted(ranges[:, 0], "right")
    counts = np.where(ranges[:, 0] < ranges[:, 1], windows[:, 0].searchsorted(ranges[:, 1]) - first, 0)
    range_index = np.repeat(np.arange(len(ranges)), counts)
    window_index = np.arange(len(range_index)) + (first - (counts.cumsum() - counts))[range_index]
    order = window_index.argsort(kind="stable")
    return range_index[order], window_index[order]


def cut_windows(document: Document, reader: DocumentReader, max_length: int) -> list[Window]:
    """Windows whose `owned` ranges tile the document. Each token goes to the one where it is farthest from an edge."""
    ids, body = document.ids, document.body
    spans = _tag_spans(document, reader)
    if len(ids) <= max_length:
        return [Window(ids, range(len(ids)), 0, 0, spans)] if len(ids) else []

    pairs = np.array(reader.pair_tag_tokens(document), dtype=np.int64).reshape(-1, 2)
    # A cut at position p falls before token p, so it splits a tag when opener < p <= closer.
    split = pairs + 1
    depth = np.bincount(split[:, 0], minlength=len(ids) + 2) - np.bincount(split[:, 1], minlength=len(ids) + 2)
    cuts = _cuts(document, depth.cumsum(), max_length)
    middles = [(start + end + 1) // 2 for (_, end), (start, _) in pairwise(cuts.tolist())]
    owned = [range(*edges) for edges in pairwise([0, *middles, len(ids)])]
    segments = (body.start + np.flatnonzero(ids[body.start : body.stop] == reader.sep_id)).searchsorted(cuts[:, 0])

    closer_of = {pair[0]: pair[1] for pair in reader.tag_ids.values()}
    reopened = _per_window(ids[pairs[:, 0]], split, cuts[:, :1] + [0, 1])
    # A tag that the text never closes stays open, as it would in a text short enough for one window.
    unclosed = _per_window(ids[pairs[:, 0]], split.clip(max=body.stop), cuts[:, 1:] + [0, 1])
    spans_within = None if spans is None else _per_window(spans, spans[:, :2], cuts)
    windows = []
    for index, (start, end) in enumerate(cuts.tolist()):
        closers = np.array([closer_of[opener] for opener in unclosed[index][::-1]], dtype=np.int64)
        row = np.concatenate([ids[: body.start], reopened[index], ids[start:end], closers, ids[body.stop :]])
        shift = body.start + len(reopened[index]) - start
        if spans_within is not None:
            spans = np.hstack([spans_within[index][:, :2].clip(start, end) + shift, spans_within[index][:, 2:]])
        windows.append(Window(row, owned[index], shift, int(segments[index]), spans))
    return windows


def _cuts(document: Document, depth: np.ndarray, max_length: int) -> np.ndarray:
    """[windows, 2]: ranges of the body that fit beside the special tokens and the tags re-opened and closed."""
    body = document.body
    room = max_length - (len(document.ids) - len(body))
    # A token closes at most one tag, so this never falls.
    cost_of_end = np.arange(body.stop + 1) + depth[: body.stop + 1]

    def end_from(start: int) -> int:
        return int(cost_of_end.searchsorted(start + room - depth[start], "right")) - 1

    cuts = []
    start = done = body.start
    while done < body.stop:
        if end_from(start) <= done:
            start = done
        end = end_from(start)
        if end <= done:
            problem = (
                f"there is no room for text at character {document.offsets[done, 0]}, since special tokens and open "
                f"tags fill a window of {max_length} tokens. Raise max_length, or pass tag_tokens=False."
            )
            raise RowValueError(document.row, problem)
        cuts.append((start, end))
        start, done = end - (end - start) // _OVERLAP_DIVISOR, end
    return np.array(cuts)


def _per_window(values: np.ndarray, ranges: np.ndarray, windows: np.ndarray) -> list[np.ndarray]:
    range_index, window_index = overlaps(ranges, windows)
    return np.split(values[range_index], window_index.searchsorted(np.arange(1, len(windows))))


def _tag_spans(document: Document, reader: DocumentReader) -> np.ndarray | None:
    if not reader.tag_ids or document.tag_tokens:
        return None
    openers = np.array([reader.tag_ids[name][0] for _, _, name in document.tags], dtype=np.int64)
    return np.column_stack([document.tag_ranges() + document.body.start, openers])
