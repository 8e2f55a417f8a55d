"""The model without a head, and the base class of those with one."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.utils import can_return_tuple

from hf_tokembed.models.base import TokEmbedPreTrainedModel
from hf_tokembed.models.columns import naming_backbone_columns
from hf_tokembed.models.recipe_files import runs_decoder, share_recipe


class _WithEncoder(TokEmbedPreTrainedModel):
    def get_encoder(self, modality: str | None = None) -> Any:
        """An encoder-decoder's encoder, behind the layer. `generate` calls it itself, past `forward`."""
        if self.config.is_encoder_decoder:
            return _view_of(self, self._stock.get_encoder())
        return super().get_encoder(modality)


class TokEmbedModel(_WithEncoder):
    """A model without a head. Its `last_hidden_state` is the backbone's, or the layer's output if there is no backbone.

    An encoder-decoder runs only its encoder if it is given no input for its decoder and cannot make that input itself.
    """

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
        **kwargs: Any,
    ) -> Any:
        columns = input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, segment_ids, tag_spans
        if self._lacks_decoder_input(kwargs):
            return self.get_encoder()(*columns, **kwargs | {"return_dict": True})
        return self._run(*columns, **kwargs)

    def _lacks_decoder_input(self, given: dict[str, Any]) -> bool:
        has_decoder = self.config.is_encoder_decoder and self._stock.get_encoder() is not self._stock
        names = ("decoder_input_ids", "decoder_inputs_embeds", "encoder_outputs")
        return has_decoder and not runs_decoder(self.config.text_config) and all(given.get(n) is None for n in names)

    def _init_as_view(self, model: TokEmbedPreTrainedModel, part: PreTrainedModel) -> None:
        PreTrainedModel.__init__(self, model.config)
        self.embedding, self.training = model.embedding, model.training
        self._attach(part)
        share_recipe(model, self)
        with torch.device("meta"):  # Under it, `post_init` leaves the weights alone.
            self.post_init()


class TokEmbedWithHead(_WithEncoder):
    """A model with a head, either its backbone's or one of ours."""

    _has_head = True

    @property
    def base_model(self) -> TokEmbedModel:
        """This model without its head: a `TokEmbedModel` on the same modules and config."""
        return _view_of(self, self.backbone.base_model)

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


def _view_of(model: TokEmbedPreTrainedModel, part: PreTrainedModel) -> TokEmbedModel:
    """The model's layer in front of a part of its backbone. Built on demand: a submodule would double the keys."""
    view = TokEmbedModel.__new__(TokEmbedModel)
    view._init_as_view(model, part)
    return view
