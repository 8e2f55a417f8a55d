"""Runs a model over a chunk's windows in the way that its head asks for: by word, by target span or by stretch."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from torch import Tensor

from hf_tokembed.data.job import OnProgress
from hf_tokembed.data.reader import Reader
from hf_tokembed.data.windows import Chunk, Windows, run_edges
from hf_tokembed.errors import RowValueError, about
from hf_tokembed.models.heads.decoding import Found, Outputs, Search
from hf_tokembed.spans.records import Spans


class _Words(NamedTuple):
    """Those that have tokens, in the order of the texts."""

    texts: np.ndarray
    ranges: np.ndarray  # within the windows' `positions`
    chars: np.ndarray


class _Stretch(NamedTuple):
    """Neighbouring tokens of one text. The numbers count within the windows' `positions`."""

    logits: Tensor
    start: int
    firsts: tuple[int, int]  # the range in which a span's first token is looked for
    lasts: tuple[int, int]
    holders: tuple[int, int]  # it answers for a span if `Windows.holders` gives a number in this range


class ChunkLogits:
    def __init__(self, reader: Reader, chunk: Chunk, on_progress: OnProgress) -> None:
        self._reader, self._chunk, self._on_progress = reader, chunk, on_progress

    def of_words(self) -> Outputs:
        """A word's logits are those of its first token, which has its label in training."""
        given = self._chunk.spans.get("words")
        windows = self._windows(given)
        texts, ranges, chars = words = _Words(*windows.words(splits_unspaced=True))
        firsts = ranges[:, 0]
        if given is not None:
            texts, _, chars = own = self._placed(windows, given)
            firsts = _labelled_tokens(own, words)
        edges = run_edges(firsts)  # words that start in one token count as one
        heads, tails = edges[:-1], edges[1:] - 1
        batches = self._reader.read(windows, windows.positions[firsts[heads]], self._on_progress)
        return Outputs(texts[heads], np.stack([chars[heads, 0], chars[tails, 1]], 1), batches)

    def of_targets(self) -> Outputs:
        spans = self._chunk.spans["target_spans"]
        windows = self._reader.cutter.windows(self._chunk, target_spans=spans.unlabelled())
        texts = self._chunk.texts_of(spans)
        ranges = windows.target_ranges(texts)
        covering = np.flatnonzero(ranges[:, 0] < ranges[:, 1])
        holders = windows.holders(*ranges[covering].T)
        for at in covering[holders < 0].tolist():
            problem = (
                "the target span {0} has {1} tokens, and no window has room for them. Shorten or remove it, or raise "
                "{max_length} if the model takes more."
            )
            span, size = tuple(spans.table[at, :2].tolist()), int(ranges[at, 1] - ranges[at, 0])
            raise RowValueError(int(self._chunk.text_rows[texts[at]]), about(problem, span, size, max_length=...))
        asked = ranges[covering] + (windows.positions[holders] - holders)[:, None]
        batches = self._reader.read(windows, asked, self._on_progress)
        return Outputs(texts, spans.table[:, :2], ((covering[items], logits) for items, logits in batches))

    def searched(self, search: Search, names: Sequence[str]) -> Found:
        """The spans that `search` finds on the edges of words, each once, with outer ones before those in them."""
        # The words are placed as target spans are, so their edges are the tokens that were taught as such.
        given = self._chunk.spans.get("words") or self._words_by_rule()
        windows = self._windows(given)
        texts, ranges, chars = self._placed(windows, given)
        heads, tails = run_edges(ranges[:, 0])[:-1], run_edges(ranges[:, 1])[1:] - 1  # one word for each token
        firsts, lasts = ranges[heads, 0], ranges[tails, 1] - 1
        found, scores = [np.zeros((0, 3), np.int64)], [np.zeros(0, np.float32)]
        for stretch in self._stretches(windows):
            (a, b), (c, d) = firsts.searchsorted(stretch.firsts), lasts.searchsorted(stretch.lasts)
            spans, score = search(stretch.logits, firsts[a:b] - stretch.start, lasts[c:d] - stretch.start)
            spans += (a, c, 0)
            starts, ends = firsts[spans[:, 0]], lasts[spans[:, 1]] + 1
            holders, (low, high) = windows.holders(starts, ends), stretch.holders
            kept = (low <= holders) & (holders < high) & (ends - starts <= self._reader.cutter.max_length)
            found.append(spans[kept])
            scores.append(score[kept])
        head, tail, classes = np.concatenate(found).T
        order = np.lexsort((classes, -tail, head))
        head, tail, labels = heads[head[order]], tails[tail[order]], [names[id] for id in classes[order].tolist()]
        return Found(texts[head], np.stack([chars[head, 0], chars[tail, 1]], 1), labels, np.concatenate(scores)[order])

    def _stretches(self, windows: Windows) -> Iterator[_Stretch]:
        """Each window's share of each text. Then, for spans that no window holds whole, what lies across two."""
        edges = run_edges(windows.texts, windows.homes[windows.positions])
        lows, highs = edges[:-1], edges[1:]  # the tokens that one window answers for
        starts, ends = lows - windows.before[lows], highs + windows.after[highs - 1]  # and all that it has of the text
        text_ends = windows.texts.searchsorted(windows.texts[lows], "right")
        sizes, goes_on = ends - starts, np.flatnonzero(ends < text_ends)
        owners = np.repeat(np.arange(len(sizes)), sizes)
        asked = (
            np.arange(len(owners)) + (windows.positions[lows] - windows.before[lows] + sizes - sizes.cumsum())[owners]
        )
        joined = None  # each token's logits, from the window that answers for it
        for items, logits in self._reader.read(windows, asked, self._on_progress):
            logits = logits.cpu()
            if joined is None:
                joined = logits.new_empty(len(windows.positions) if len(goes_on) else 0, logits.shape[-1])
            for begin, stop in pairwise(run_edges(owners[items]).tolist()):
                at, own = owners[items[begin]], logits[begin:stop]
                low, high, start, end = lows[at], highs[at], starts[at], ends[at]
                yield _Stretch(own, start, (start, end), (start, end), (low, high))
                if len(goes_on):
                    joined[low:high] = own[low - start : high - start]
        for at in goes_on.tolist():
            assert joined is not None
            low, end = lows[at], min(text_ends[at], highs[at] + self._reader.cutter.max_length)
            yield _Stretch(joined[low:end], low, (low, highs[at]), (ends[at], end), (-1, 0))

    def _windows(self, words: Spans | None) -> Windows:
        targets = None if words is None else words.unlabelled()
        return self._reader.cutter.windows(self._chunk, return_offsets_mapping=True, target_spans=targets)

    def _words_by_rule(self) -> Spans:
        texts, _, chars = self._windows(None).words(splits_unspaced=True)
        rows = self._chunk.text_rows[texts]
        table = np.column_stack([chars, np.zeros_like(texts), texts - self._chunk.first_texts[rows]])
        return Spans(np.bincount(rows, minlength=len(self._chunk)).cumsum(), table, [None])

    def _placed(self, windows: Windows, words: Spans) -> _Words:
        """`words` are the target spans of `windows`."""
        texts, chars = self._chunk.texts_of(words), words.table[:, :2]
        ranges, order = windows.target_ranges(texts), np.lexsort((chars[:, 0], texts))
        order = order[ranges[order, 0] < ranges[order, 1]]
        texts, ranges, chars = texts[order], ranges[order], chars[order]
        for at in np.flatnonzero((texts[1:] == texts[:-1]) & (chars[1:, 0] < chars[:-1, 1])).tolist():
            problem = "the words {0} and {1} overlap. In {words}, give each character to one word at most."
            pair = map(tuple, chars[at : at + 2].tolist())
            raise RowValueError(int(self._chunk.text_rows[texts[at]]), about(problem, *pair, words=...))
        return _Words(texts, ranges, chars)


def _labelled_tokens(given: _Words, by_rule: _Words) -> np.ndarray:
    """The token on which `label_spans` would put the label of a span that starts with each of the `given` words."""
    firsts, ends = given.ranges.T
    taken = np.append(0, ends)[:-1]  # A token that two words share goes to the first.
    firsts = np.where((firsts < taken) & (taken < ends), taken, firsts)
    # The rule knows more, as that a word's first token may be its leading space alone.
    keys = (words.texts << 32 | words.chars[:, 0] for words in (given, by_rule))
    _, ours, theirs = np.intersect1d(*keys, return_indices=True)
    firsts[ours] = by_rule.ranges[theirs, 0]
    return firsts
