"""The model without a head, and the base class of those with one."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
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
        return self._run(
            input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, segment_ids, tag_spans, **kwargs
        )

    def get_encoder(self, modality: str | None = None) -> Any:
        """An encoder-decoder's encoder, behind the layer."""
        return (
            view_of(self, self._stock.get_encoder())
            if self.config.is_encoder_decoder
            else super().get_encoder(modality)
        )


class TokEmbedWithHead(TokEmbedPreTrainedModel):
    """A model with a head, either its backbone's or one of ours."""

    _has_head = True

    @property
    def base_model(self) -> TokEmbedModel:
        """This model without its head: a `TokEmbedModel` on the same modules and config."""
        return view_of(self, self.backbone.base_model)

    def _run_on_labels(self, *columns: Any, labels: Tensor | None, **others: Any) -> Any:
        """`_run` for a label per token, with the loss as this batch's share of all that Trainer accumulates.

        Stock heads take `num_items_in_batch`, but only some use it. So they are asked for the plain mean.
        """
        total = others.pop("num_items_in_batch", None)
        outputs = self._run(*columns, labels=labels, **others)
        if total is not None and labels is not None:
            count = (labels != -100).sum().to(outputs.loss.device)
            share = count / torch.as_tensor(total, device=count.device).clamp(min=1)
            outputs.loss = torch.where(count > 0, outputs.loss, 0) * share  # The mean of nothing is NaN.
        return outputs


def view_of(model: TokEmbedPreTrainedModel, part: PreTrainedModel) -> TokEmbedModel:
    """The model's layer in front of a part of its backbone. Built on demand: a submodule would double the keys."""
    view = TokEmbedModel.__new__(TokEmbedModel)
    PreTrainedModel.__init__(view, model.config)
    view.embedding = model.embedding
    view._attach(part)
    view.training, view._warned = model.training, model._warned
    with torch.device("meta"):  # Under it, `post_init` leaves the weights alone.
        view.post_init()
    return view
