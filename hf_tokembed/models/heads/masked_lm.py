"""The head that fills in masked tokens."""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForMaskedLM

from hf_tokembed.layers import marks
from hf_tokembed.models.heads.per_token import LabelPerToken


class TokEmbedForMaskedLM(LabelPerToken):
    """Predicts masked tokens.

    The collator for this task replaces some tokens at random. If it draws a tag token or a separator, that would change
    the tags or the segment of every later token. The model therefore puts the original token back, from `labels`.
    """

    _stock_class = AutoModelForMaskedLM

    def _run_on_labels(self, *columns: Any, labels: Tensor | None, **others: Any) -> Any:
        input_ids, *rest = columns
        if labels is not None and isinstance(input_ids, Tensor) and labels.shape == input_ids.shape:
            layer, originals = self.embedding, labels.to(input_ids.device)
            ids = [id_ for pair in (*layer.tag_ids, [layer.sep_token_id]) for id_ in pair if id_ is not None]
            is_mark = (input_ids[..., None] == marks.constant(ids, input_ids)).any(-1)
            input_ids = torch.where(is_mark & (originals >= 0), originals, input_ids)
        return super()._run_on_labels(input_ids, *rest, labels=labels, **others)
