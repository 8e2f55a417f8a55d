"""The model that finds nested and overlapping spans."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from hf_tokembed import _compat
from hf_tokembed.errors import RowValueError
from hf_tokembed.layers import marks
from hf_tokembed.layers.softmax import widen
from hf_tokembed.models import backbones
from hf_tokembed.models.columns import naming_backbone_columns, padding_mask
from hf_tokembed.models.heads.decoding import Decoder, Found, Logits
from hf_tokembed.models.heads.per_span import LabelPerSpan

# Saved weights depend on these three.
_WIDTH = 64
_RARITY = 3.0  # Few ranges are spans, and few labels are a span's, so a fresh model starts at odds of e^-3.
_SIZES = (_WIDTH, _WIDTH, 1, 1, 1, 1)
_SHORTEST_WINDOW = 128
_BLOCK = 2**20  # how many numbers decoding works on at once


class _Scorer:
    """Scores any range of tokens from their `logits`, [..., tokens, numbers]. It has no weights.

    A token's numbers are a vector and a score as a span's first token, and the same as its last; a score for lying in
    any span; a weight; and for each class a score as the first token, as the last, and as one within.
    """

    def __init__(self, logits: Tensor) -> None:
        classes = (logits.shape[-1] - sum(_SIZES)) // 3
        parts = widen(logits).split([*_SIZES, *[classes] * 3], -1)
        query, key, first, last, inside, self._weight, self._first, self._last, self._within = parts
        # Each token of a range can veto it, so that ranges wider than any in training do not score by chance.
        veto = F.logsigmoid(inside + _RARITY)
        so_far, one = veto.cumsum(-2), torch.ones_like(veto)
        self._queries = torch.cat([_rotated(query) / _WIDTH**0.5, first + veto - so_far - _RARITY, one], -1)
        self._keys = torch.cat([_rotated(key), one, last + so_far], -1)

    def spans(self, firsts: Any = slice(None), lasts: Any = slice(None)) -> Tensor:
        """[..., firsts, lasts]: the log odds that the range from one token to the other is a span."""
        return self._queries[..., firsts, :] @ self._keys[..., lasts, :].mT

    def classes(self, firsts: Tensor, lasts: Tensor) -> Tensor:
        """[..., ranges, classes]: for each of these ranges, the log odds of each class, given that it is a span."""
        firsts, lasts = firsts[..., None], lasts[..., None]
        places = torch.arange(self._weight.shape[-2], device=firsts.device)
        weights = torch.where((firsts <= places) & (places <= lasts), self._weight.mT, -torch.inf).softmax(-1)
        edges = self._first.take_along_dim(firsts, -2) + self._last.take_along_dim(lasts, -2)
        return edges + weights @ self._within - _RARITY


def _rotated(vectors: Tensor) -> Tensor:
    """Rotary positions: the product of two such vectors depends on how far apart they are, and not on where."""
    count = partial(torch.arange, dtype=vectors.dtype, device=vectors.device)
    angles = count(vectors.shape[-2])[:, None] * 10_000 ** (count(0, _WIDTH, 2) / -_WIDTH)
    (x, y), cos, sin = vectors.chunk(2, -1), angles.cos(), angles.sin()
    return torch.cat([x * cos - y * sin, x * sin + y * cos], -1)


def _search(threshold: float, logits: Tensor, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A score is the probability of the span times that of the class, so only likely spans need their classes."""
    if not logits.isfinite().all():  # No range would pass the threshold, as if the text had no spans.
        raise ValueError("The model's logits are not finite. Load it in float32, or train it again at a lower rate.")
    scorer, firsts, lasts = _Scorer(logits), torch.from_numpy(starts), torch.from_numpy(ends)
    block, found, scores = max(1, _BLOCK // len(logits)), [], []
    for rows in torch.arange(len(firsts)).split(block):
        chances = scorer.spans(firsts[rows], lasts).sigmoid()
        for pairs in ((chances >= threshold) & (firsts[rows, None] <= lasts)).nonzero().split(block):
            row, column = pairs.T
            joint = chances[row, column, None] * scorer.classes(firsts[rows[row]], lasts[column]).sigmoid()
            kept, classes = (joint >= threshold).nonzero().T
            found.append(torch.stack([rows[row[kept]], column[kept], classes], 1))
            scores.append(joint[kept, classes])
    return torch.cat(found).numpy(), torch.cat(scores).numpy()


def _likely_spans(logits: Logits, names: Sequence[str], threshold: float) -> Found:
    return logits.searched(partial(_search, threshold), names)


@torch.compiler.assume_constant_result  # So it runs, for real, while a graph is traced.
def _is_smoothed() -> bool:
    return _compat.trainer_smooths("span_labels")


class TokEmbedForSpanFinding(LabelPerSpan):
    """Finds labelled spans of any length, which may nest, cross or share a range. `predict_spans` returns them.

    It learns from `target_spans`, of shape [batch, spans, 2], and `span_labels`, of shape [batch, spans]. It takes
    every other range of a row's tokens for an example of what is not a span. A range whose only label is -100 is left
    out. The loss is the sum over all ranges, divided by the number of labels.

    The `logits` hold one vector for each token, and the score of any range is computed from those. The output therefore
    does not grow with the square of the length.
    """

    @property
    def span_decoder(self) -> Decoder:
        """Trained on sentences, a finder misses many spans in windows that are several times as long."""
        longest = self.config.longest_trained_row
        return Decoder(_likely_spans, threshold=0.5, window=max(longest, _SHORTEST_WINDOW) if longest else None)

    def _build_head(self) -> None:
        width, numbers = self.config.hidden_size, sum(_SIZES) + 3 * self.config.text_config.num_labels
        self.dropout = nn.Dropout(backbones.head_dropout(self.config.text_config))
        # peft trains and saves a head named `classifier` or `score`, and the first is the name of the `pool_tags` head.
        self.score = nn.Sequential(
            nn.Linear(3 * width, width), nn.GELU(), nn.LayerNorm(width), nn.Linear(width, numbers)
        )

    @naming_backbone_columns
    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        segment_ids: Tensor | None = None,
        tag_spans: Tensor | None = None,
        target_spans: Tensor | None = None,
        span_labels: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        if span_labels is not None and "labels" not in kwargs and _is_smoothed():
            raise ValueError(
                "To smooth labels, Trainer would replace this model's loss with one that is wrong for spans. Leave "
                "label_smoothing_factor at 0."
            )
        total = self._take_label_count(
            kwargs, span_labels, lacks_targets=target_spans is None and span_labels is not None
        )
        columns = input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, segment_ids, tag_spans
        outputs = self._run(*columns, span_labels=span_labels, **kwargs)
        hidden = outputs.last_hidden_state
        mask = padding_mask(attention_mask, hidden.shape[1])
        real = hidden.new_ones(hidden.shape[:2], dtype=torch.bool) if mask is None else mask.to(hidden.device) != 0
        # An edge shows in the token beyond it, which a causal backbone has not seen. So each token gets its neighbours.
        padded = F.pad(self.dropout(hidden).masked_fill(~real[..., None], 0), (0, 0, 1, 1))
        logits = self.score(torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], -1))
        loss = None
        if span_labels is not None:
            # Sums along a row are subtracted from each other, which half precision would not survive.
            with torch.autocast(logits.device.type, enabled=False):
                loss = self._loss(logits, real, self._checked_spans(target_spans, logits, real), span_labels, total)
            if loss.requires_grad and not torch.compiler.is_compiling():
                self.config.longest_trained_row = max(self.config.longest_trained_row, logits.shape[1])
        return TokenClassifierOutput(
            loss=loss, logits=logits, hidden_states=outputs.get("hidden_states"), attentions=outputs.get("attentions")
        )

    def _loss(self, logits: Tensor, real: Tensor, spans: Tensor, labels: Tensor, total: Tensor | int | None) -> Any:
        (batch, length), (starts, ends), scorer = real.shape, spans.unbind(-1), _Scorer(logits)
        faults = (ends > length) | (starts > ends)
        if fault := marks.first_fault(faults, self.embedding.may_read(spans), "A target span is not in its row."):
            raise RowValueError(
                fault[0],
                f"the target span {spans[tuple(fault)].tolist()} does not lie in the row's {length} tokens. Give "
                "its start and then its end, as positions of tokens and not of characters.",
            )
        held = (starts >= 0) & (starts < ends)
        labels = self._checked_labels(labels, held)
        labelled, firsts, lasts = labels != -100, starts * held, (ends - 1) * held
        cells = firsts * length + lasts

        def counted(which: Tensor) -> Tensor:
            return cells.new_zeros(batch, length * length, dtype=torch.int32).scatter_add(1, cells, which.int())

        counts, is_range = counted(labelled), (real[:, :, None] & real[:, None]).triu().flatten(1)
        is_taught = is_range & ((counts > 0) | (counted(held) == 0))
        found = F.binary_cross_entropy_with_logits(scorer.spans().flatten(1), (counts > 0).float(), reduction="none")

        # Spans on one range are taught together, each with the labels of all, and share the weight of one.
        classes, order = scorer.classes(firsts, lasts), torch.arange(cells.shape[1], device=cells.device)
        leaders = (
            cells.new_zeros(counts.shape).scatter_reduce(1, cells, order.expand_as(cells), "amax").gather(1, cells)
        )
        own = labels[..., None] == torch.arange(classes.shape[-1], device=labels.device)
        leaders = leaders[..., None].expand_as(own)
        wanted = (
            torch.zeros_like(classes).scatter_add(1, leaders, own.to(classes.dtype)).gather(1, leaders).clamp(max=1)
        )
        named = F.binary_cross_entropy_with_logits(classes, wanted, reduction="none").sum(-1)
        shares = labelled / counts.gather(1, cells).clamp(min=1)
        return self._per_label((found * is_taught).sum() + (named * shares).sum(), labels, total)
