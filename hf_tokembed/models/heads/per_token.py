"""What the heads with a label for each token share."""

from typing import Any

from torch import Tensor
from transformers.utils import can_return_tuple

from hf_tokembed.models.columns import naming_backbone_columns
from hf_tokembed.models.model import TokEmbedWithHead


class LabelPerToken(TokEmbedWithHead):
    accepts_loss_kwargs = True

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
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        columns = input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, segment_ids, tag_spans
        return self._run_on_labels(*columns, labels=labels, **kwargs)
