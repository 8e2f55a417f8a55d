"""The head that finds an answer in a text."""

from typing import Any

from torch import Tensor
from transformers import AutoModelForQuestionAnswering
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
