"""The model without a head, and the base class of those with one."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput
from transformers.utils import can_return_tuple

from hf_tokembed.models.base import TokEmbedPreTrainedModel


class TokEmbedModel(TokEmbedPreTrainedModel):
    """The backbone's hidden states or, with no backbone, the layer's output, as `last_hidden_state`."""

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
        **kwargs: Any,
    ) -> Any:
        inputs = self._backbone_inputs(
            input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, segment_ids, tag_spans, **kwargs
        )
        if self.backbone is not None:
            return self._stock(**inputs)
        vectors = inputs["inputs_embeds"]
        wants_all = inputs.get("output_hidden_states", self.config.output_hidden_states)
        return BaseModelOutput(last_hidden_state=vectors, hidden_states=(vectors,) if wants_all else None)


class TokEmbedWithHead(TokEmbedPreTrainedModel):
    """A model whose `backbone` includes a head."""

    @property
    def base_model(self) -> TokEmbedModel:
        """This model without its head: a `TokEmbedModel` on the same modules and config."""
        # Built on demand, since a second submodule would double every weight key.
        view = TokEmbedModel.__new__(TokEmbedModel)
        PreTrainedModel.__init__(view, self.config)
        view.embedding = self.embedding
        view._attach(self.backbone.base_model)
        view.training = self.training
        with torch.device("meta"):  # Under it, `post_init` leaves the weights alone.
            view.post_init()
        return view
