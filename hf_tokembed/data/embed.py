"""`embed`: texts of any length to one vector per text, segment, word or tagged span."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from hf_tokembed.data.tasks import Listener, Task, stripped
from hf_tokembed.data.windows import Chunk, Reader, Windows, run_edges
from hf_tokembed.errors import RowError, check_choice
from hf_tokembed.tokenization.spans import Spans, as_tags, read_spans

POOLINGS = ("mean", "max", "first")
_LONGEST_RUN = 512  # of float32 vectors that are added one by one, before sums are added in pairs


def embed(
    model: Any,
    tokenizer: PreTrainedTokenizerBase,
    texts: Any,
    *,
    by: str = "text",
    pooling: str = "mean",
    normalize: bool = False,
    batch_size: int = 32,
    max_length: int | None = None,
    column: str = "text",
    segment_columns: str | Sequence[str] | None = None,
    char_spans: Any = None,
    tag_tokens: bool | None = None,
    on_bad_tags: str | None = None,
) -> Any:
    """A `datasets.Dataset` with a row per unit, in input order: `row`, `start`, `end`, `label` and `embedding`.

    `by` is "text", "segment", "word" or "tag", and `pooling` is "mean", "max" or "first". `texts` is an iterable of
    strings, or a table with the text in `column` or several in `segment_columns`; `char_spans` is then a list per
    row, or the name of a column. Text past `max_length` tokens, by default the model's limit, is read in overlapping
    windows. `tag_tokens` is the tokenizer's, for a model that records its tags. A Ray dataset gives a Ray dataset.
    """
    options = {"batch_size": batch_size, "max_length": max_length, "tag_tokens": tag_tokens, "on_bad_tags": on_bad_tags}
    task = EmbedTask(model, tokenizer, by, pooling, normalize, char_spans, segment_columns, **options)
    return task.run(texts, column)


class EmbedTask(Task):
    head = False
    doing = "Embedding"

    def __init__(
        self,
        model: Any,
        tokenizer: PreTrainedTokenizerBase,
        by: str = "text",
        pooling: str = "mean",
        normalize: bool = False,
        char_spans: Any = None,
        segment_columns: str | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        self.noun = check_choice("by", by, tuple(_UNITS))
        self.pooling = check_choice("pooling", pooling, POOLINGS)
        self.normalize = normalize
        super().__init__(model, tokenizer, {"char_spans": char_spans}, segment_columns, **options)
        if by == "tag" and char_spans is None and not self.reader.tokenizer.tag_ids:
            raise ValueError("by='tag' needs tags. Declare them with tokenizer.add_tags(names), or give char_spans=.")

    def results(self, chunk: Chunk, listener: Listener) -> tuple[np.ndarray, dict[str, pa.Array]]:
        units = _UNITS[self.noun](self.reader, chunk)
        listener.on_plan(chunk.text_rows[units.texts])
        vectors = _pool(self.reader, units, self.pooling, listener.on_progress)
        if self.normalize:
            vectors = torch.nn.functional.normalize(vectors, dim=1)
        return units.texts, {
            "start": pa.array(units.chars[:, 0], mask=units.chars[:, 0] < 0),
            "end": pa.array(units.chars[:, 1], mask=units.chars[:, 0] < 0),
            "label": pa.array(units.labels, pa.string()),
            "embedding": pa.FixedSizeListArray.from_arrays(vectors.float().cpu().numpy().ravel(), vectors.shape[1]),
        }


# From texts to the units that each get a vector


class Units(NamedTuple):
    windows: Windows
    pooled: np.ndarray  # the positions of the tokens that may be pooled, in the order of the texts
    ranges: np.ndarray  # [units, 2]: each unit's range within `pooled`
    texts: np.ndarray  # the text that it lies in
    chars: np.ndarray  # [units, 2], or -1 for a unit of several texts
    labels: Sequence[str | None]


def _by_text(reader: Reader, chunk: Chunk) -> Units:
    windows = reader.windows(chunk)
    pooled = np.sort(np.concatenate([windows.positions, windows.special_positions()]))
    edges = windows.rows[windows.homes[pooled]].searchsorted(np.arange(len(chunk.rows) + 1))
    chars = np.array([(-1, -1) if reader.segments else (0, len(row[0])) for row in chunk.rows], np.int64)
    return Units(windows, pooled, _between(edges), chunk.first_texts[:-1], chars.reshape(-1, 2), [None] * len(chars))


def _by_segment(reader: Reader, chunk: Chunk) -> Units:
    """A row's several texts, or else its one as `str.split` cuts at each separator. So a segment may be empty."""
    windows = reader.windows(chunk, return_offsets_mapping=True)
    positions, token_texts = windows.positions[windows.plain], windows.texts[windows.plain]
    cuts = windows.ids[positions] == (None if reader.segments else reader.separator_id)
    counts = np.bincount(token_texts[cuts], minlength=len(chunk.texts)) + 1
    texts = np.repeat(np.arange(len(counts)), counts)
    rows = chunk.text_rows[texts]
    first_units = rows.searchsorted(np.arange(len(chunk.rows)))
    token_units = first_units[chunk.text_rows[token_texts]] + windows.column("segment_ids")[positions]

    starts, ends = np.zeros_like(texts), np.array([len(text) for text in chunk.texts], np.int64)[texts]
    # A separator is in the segment that it ends.
    ends[token_units[cuts]], starts[token_units[cuts] + 1] = windows.column("offset_mapping")[positions[cuts]].T
    ranges = _between(token_units[~cuts].searchsorted(np.arange(len(texts) + 1)))
    labels = list(map(str, (np.arange(len(texts)) - first_units[rows]).tolist()))
    return Units(windows, positions[~cuts], ranges, texts, stripped(chunk, texts, starts, ends), labels)


def _by_word(reader: Reader, chunk: Chunk) -> Units:
    windows = reader.windows(chunk, return_offsets_mapping=True)
    words = windows.column("word_ids")[windows.positions]
    in_word = windows.plain & (words >= 0) & (windows.ids[windows.positions] != reader.separator_id)
    pooled, token_texts = windows.positions[in_word], windows.texts[in_word]
    ranges = _between(run_edges(token_texts, words[in_word]))
    texts, offsets = token_texts[ranges[:, 0]], windows.column("offset_mapping")[pooled]
    # Byte-level tokenizers count the space before a word as part of it, and a run of spaces as a word.
    chars = stripped(chunk, texts, offsets[ranges[:, 0], 0], offsets[ranges[:, 1] - 1, 1])
    ranges, texts, chars = (column[chars[:, 0] < chars[:, 1]] for column in (ranges, texts, chars))
    labels = [chunk.texts[text][start:end] for text, (start, end) in zip(texts.tolist(), chars.tolist(), strict=True)]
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


_UNITS = {"text": _by_text, "segment": _by_segment, "word": _by_word, "tag": _by_tag}


# From units to vectors


def _pool(reader: Reader, units: Units, pooling: str, on_progress: Callable[[int], object]) -> Tensor:
    """[units, width]. The units' edges cut the tokens into runs, and each batch is folded into those at once.

    So a token is read once however many units hold it, and its vector does not outlive its batch.
    """
    ranges = np.minimum(units.ranges, units.ranges[:, :1] + 1) if pooling == "first" else units.ranges
    count = len(units.pooled)
    edges = np.union1d(ranges, np.arange(0, count, _LONGEST_RUN))
    opened, closed = (np.bincount(side, minlength=count + 1) for side in ranges.T)
    used = np.flatnonzero((opened - closed).cumsum())
    token_runs = torch.from_numpy(edges.searchsorted(used, "right") - 1)

    nothing = -torch.inf if pooling == "max" else 0.0
    runs = None
    for tokens, vectors in reader.read(units.windows, units.pooled[used], on_progress):
        runs = vectors.new_full((len(edges), vectors.shape[1]), nothing) if runs is None else runs
        index = token_runs[tokens].to(runs.device)
        if pooling == "max":
            runs.scatter_reduce_(0, index[:, None].expand_as(vectors), vectors, "amax")
        else:
            runs.index_add_(0, index, vectors)
    if runs is None:
        return torch.zeros(len(ranges), reader.width())
    join = torch.maximum if pooling == "max" else torch.add
    pooled = _join_ranges(runs.cpu(), edges.searchsorted(ranges), join, nothing)
    sizes = torch.from_numpy(ranges[:, 1:] - ranges[:, :1])
    return (pooled.div_(sizes) if pooling == "mean" else pooled).masked_fill_(sizes == 0, 0)


def _join_ranges(
    values: Tensor, ranges: np.ndarray, join: Callable[[Tensor, Tensor], Tensor], nothing: float
) -> Tensor:
    """`join` over each range of `values`, by a segment tree: at each level a range takes its odd ends, and halves."""
    starts, ends = ranges.T
    joined = values.new_full((len(starts), values.shape[1]), nothing)
    while (starts < ends).any():
        for takes, index in ((starts % 2 == 1, starts), (ends % 2 == 1, ends - 1)):
            chosen = np.flatnonzero(takes & (starts < ends))
            joined[chosen] = join(joined[chosen], values[index[chosen]])
        starts, ends = (starts + 1) // 2, ends // 2
        values = join(values[:-1:2], values[1::2])
    return joined
