"""The head that finds an answer in a text."""

import inspect
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from transformers import AutoModelForQuestionAnswering, PreTrainedModel
from transformers.utils import can_return_tuple

from hf_tokembed.models.columns import naming_backbone_columns
from hf_tokembed.models.model import TokEmbedWithHead


class TokEmbedForQuestionAnswering(TokEmbedWithHead):
    """Scores each token as the start and as the end of an answer."""

    _stock_class = AutoModelForQuestionAnswering
    _label_columns = ("start_positions", "end_positions")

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
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        columns = input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, segment_ids, tag_spans
        return self._run(*columns, start_positions=start_positions, end_positions=end_positions, **kwargs)


def finds_answers(model: PreTrainedModel) -> bool:
    """transformers' heads share no base class. Those that take `is_impossible` search beams, and give no logits."""
    takes = inspect.signature(model.forward).parameters
    return "start_positions" in takes and "is_impossible" not in takes


class Context(NamedTuple):
    """One context's tokens, each from the window where it is farthest from an edge."""

    logits: np.ndarray  # [tokens, 2]: as an answer's start, and as its end
    none_logits: np.ndarray  # [tokens, 2]: those of no answer, in the same window
    words: np.ndarray  # the word that each lies in. They ascend without a gap.
    windows: np.ndarray  # [windows, 2]: the first and the last word of each


def best_answers(context: Context, top_k: int, allow_none: bool) -> list[tuple[tuple[int, int] | None, float]]:
    """The first and the last word of each of the likeliest answers, or None for no answer, and its probability."""
    if not len(context.words):
        return [(None, 1.0)]
    # A window's logits mean nothing alone, but their lead over no answer can be compared with another window's.
    leads = context.logits - context.none_logits
    by_word = np.logaddexp.reduceat(leads, np.flatnonzero(np.diff(context.words, prepend=-1)))
    found: dict[tuple[int, int] | None, float] = {None: 0.0} if allow_none else {}
    for first, last in context.windows.tolist():
        starts, ends = by_word[first - context.words[0] : last - context.words[0] + 1].T
        # The best answers can only have those ends whose own best answers lead, so no square of pairs is needed.
        for end in _highest(np.maximum.accumulate(starts) + ends, top_k):
            for start in _highest(starts[: end + 1], top_k):
                found[first + start, first + end] = starts[start] + ends[end]
        found = dict(sorted(found.items(), key=lambda item: -item[1])[:top_k])
    total = np.logaddexp.reduce(by_word, initial=0.0).sum()
    return [(words, np.exp(lead - total)) for words, lead in sorted(found.items(), key=lambda item: -item[1])[:top_k]]


def _highest(values: np.ndarray, count: int) -> list[int]:
    return (-values).argsort(kind="stable")[:count].tolist()
