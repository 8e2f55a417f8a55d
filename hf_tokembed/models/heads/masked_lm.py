"""The head that fills in masked tokens."""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForMaskedLM

from hf_tokembed.layers import marks
from hf_tokembed.models.heads.per_token import LabelPerToken


class TokEmbedForMaskedLM(LabelPerToken):
    """Predicts masked tokens.

    The collator replaces some tokens at random. Where it drew a tag token or the separator, which would change every
    token after it, the original is put back from `labels`.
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
