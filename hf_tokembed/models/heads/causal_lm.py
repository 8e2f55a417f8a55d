"""The head that continues a text, and keeps its tags open and its segments counted across a cache."""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoModelForCausalLM, Cache
from transformers.utils import can_return_tuple

from hf_tokembed import _compat
from hf_tokembed.layers import marks
from hf_tokembed.models import backbones
from hf_tokembed.models.columns import naming_backbone_columns, padding_mask
from hf_tokembed.models.generation import Generating


class TokEmbedForCausalLM(Generating):
    """Predicts the next token. `generate` gives the same tokens with and without a cache.

    `guidance_scale` works, but its second pass runs without a cache.
    """

    _stock_class = AutoModelForCausalLM

    @classmethod
    def check_backbone(cls, text_config: Any, auto_class: Any) -> None:
        super().check_backbone(text_config, auto_class)
        kind = text_config.model_type
        if type(text_config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(text_config, "is_decoder", False):
            raise ValueError(
                f"{kind!r} attends in both directions, so it would see the token it has to predict. "
                "Pass is_decoder=True, or use a decoder such as GPT-2 or Llama."
            )
        stock_class = backbones.stock_class(auto_class, text_config)
        takes_cache = _compat.CACHE in inspect.signature(stock_class.forward).parameters
        if not (takes_cache and _compat.uses_standard_cache(stock_class)):
            raise ValueError(f"{kind!r} generates with a cache of its own kind. Use a decoder such as GPT-2 or Llama.")

    def _build_head(self) -> None:
        self.accepts_loss_kwargs = getattr(self._stock, "accepts_loss_kwargs", True)
        self._takes_positions = "position_ids" in inspect.signature(self._stock.forward).parameters

    @naming_backbone_columns
    @can_return_tuple
    @_compat.names_cache_as_stock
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
        cache: Cache | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        **kwargs: Any,
    ) -> Any:
        positions = position_ids if self._takes_positions else None
        kwargs.update({_compat.CACHE: cache, "use_cache": use_cache, "logits_to_keep": logits_to_keep})
        columns = input_ids, attention_mask, token_type_ids, positions, inputs_embeds, segment_ids, tag_spans
        return self._run(*columns, labels=labels, **kwargs)

    def prepare_inputs_for_generation(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        segment_ids: Tensor | None = None,
        tag_spans: Tensor | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """Count tags and segments here, where all the ids are known. With a cache, `forward` gets only the new ones."""
        self.follow_config()
        inputs = self._stock.prepare_inputs_for_generation(
            input_ids, attention_mask=attention_mask, inputs_embeds=inputs_embeds, **kwargs
        )
        new_ids = inputs.get("input_ids")
        if new_ids is None:
            return inputs
        length, cache = input_ids.shape[1], inputs.get(_compat.CACHE)
        if attention_mask is None:  # `generate` drops a mask of ones, so a pad id here is not padding.
            attention_mask = torch.ones_like(input_ids)
        skip = length - new_ids.shape[1]
        if inputs_embeds is not None or attention_mask.shape[-1] > length or (not skip and _holds_tokens(cache)):
            self._check_history_given(None, None)
        mask = padding_mask(attention_mask, length)
        if segment_ids is not None:
            segment_ids = self._continue_segments(segment_ids, input_ids, mask)
        openers, uses = self._count(input_ids, mask, segment_ids, tag_spans)
        # `generate` may keep the ids on another device than the model's. A compiled step wants the same strides.
        uses = uses[..., skip:].clone(memory_format=torch.contiguous_format)
        return inputs | {"_counts": marks.Counts(openers.to(new_ids.device), uses.to(new_ids.device))}

    def _continue_segments(self, segment_ids: Tensor, input_ids: Tensor, mask: Tensor | None) -> Tensor:
        """Extend the prompt's segment ids over the generated tokens, counting on from its last one."""
        last, layer = segment_ids.shape[1] - 1, self.embedding
        counted = marks.count_segments(
            input_ids, layer.real_tokens(input_ids, mask), layer.sep_token_id, layer.sep_count
        )
        steps = counted[:, last:] - counted[:, last, None]
        return torch.cat([segment_ids[:, :last], segment_ids[:, last:] + steps], 1)


def _holds_tokens(cache: Cache | None) -> bool:
    return cache is not None and bool(cache.get_seq_length())
