"""The causal language model, and what it takes to keep tags open and segments counted across a cache."""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoModelForCausalLM, Cache, GenerationMixin
from transformers.utils import can_return_tuple

from hf_tokembed import _compat
from hf_tokembed.layers import marks
from hf_tokembed.models.model import TokEmbedWithHead


class TokEmbedForCausalLM(TokEmbedWithHead, GenerationMixin):
    """Predicts the next token. `generate` gives the same tokens with and without a cache."""

    _stock_class = AutoModelForCausalLM

    @classmethod
    def _check_backbone(cls, text_config: Any, auto_class: Any) -> None:
        super()._check_backbone(text_config, auto_class)
        kind = text_config.model_type
        if type(text_config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(text_config, "is_decoder", False):
            raise ValueError(
                f"{kind!r} attends in both directions, so it would see the token it has to predict. "
                "Pass is_decoder=True, or use a decoder such as GPT-2 or Llama."
            )
        stock_class = _compat.class_for(auto_class, text_config)
        takes_cache = "cache" in inspect.signature(stock_class.forward).parameters
        if not (takes_cache and _compat.uses_standard_cache(stock_class)):
            raise ValueError(f"{kind!r} generates with a cache of its own kind. Use a decoder such as GPT-2 or Llama.")

    def _build_head(self) -> None:
        self.accepts_loss_kwargs = getattr(self.backbone, "accepts_loss_kwargs", True)
        self._takes_positions = "position_ids" in inspect.signature(self.backbone.forward).parameters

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
        cache: Cache | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        **kwargs: Any,
    ) -> Any:
        positions = position_ids if self._takes_positions else None
        kwargs.update(cache=cache, use_cache=use_cache, logits_to_keep=logits_to_keep)
        inputs = self._backbone_inputs(
            input_ids, attention_mask, token_type_ids, positions, inputs_embeds, segment_ids, tag_spans, **kwargs
        )
        return self.backbone(**inputs, labels=labels)

    def prepare_inputs_for_generation(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        segment_ids: Tensor | None = None,
        tag_spans: Tensor | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """Run the layer here, where all the ids so far are known. With a cache, `forward` gets only the new ones."""
        self._follow_config()
        inputs = self.backbone.prepare_inputs_for_generation(
            input_ids, attention_mask=attention_mask, inputs_embeds=inputs_embeds, **kwargs
        )
        new_ids = inputs.pop("input_ids", None)
        if new_ids is None:
            return inputs
        length, cache = input_ids.shape[1], inputs.get("cache")
        if attention_mask is None:  # `generate` drops a mask of ones, so a pad id here is not padding.
            attention_mask = torch.ones_like(input_ids)
        skip = length - new_ids.shape[1]
        if inputs_embeds is not None or attention_mask.shape[-1] > length or (not skip and _holds_tokens(cache)):
            self._check_history_given(None, None)
        if attention_mask.dim() == 2:
            attention_mask = attention_mask[:, -length:]
        if segment_ids is not None:
            segment_ids = self._continue_segments(segment_ids, input_ids)
        # `generate` may keep the ids on another device than the model's.
        columns = (input_ids, attention_mask, segment_ids, tag_spans)
        moved: list[Any] = [None if column is None else column.to(new_ids.device) for column in columns]
        input_ids, attention_mask, segment_ids, tag_spans = moved
        if not skip:  # The prompt. What the model writes itself is not the tokenizer's doing.
            self._warn_of_other_mode(input_ids, tag_spans)
        inputs["inputs_embeds"] = self._embed(input_ids, attention_mask, segment_ids, tag_spans, skip)
        return inputs

    def _continue_segments(self, segment_ids: Tensor, input_ids: Tensor) -> Tensor:
        """Extend the prompt's segment ids over the generated tokens, counting on from its last one."""
        last = segment_ids.shape[1] - 1
        tail = input_ids[:, last:]
        steps = marks.count_separators(tail, torch.ones_like(tail, dtype=torch.bool), self.config.sep_token_id)
        return torch.cat([segment_ids[:, :last], segment_ids[:, last:] + steps], 1)


def _holds_tokens(cache: Cache | None) -> bool:
    return cache is not None and bool(cache.get_seq_length())
