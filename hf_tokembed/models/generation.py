"""The models that generate, and what it takes to keep tags open and segments counted across a cache."""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    Cache,
    GenerationConfig,
    GenerationMixin,
    LogitsProcessorList,
    StoppingCriteriaList,
    UnbatchedClassifierFreeGuidanceLogitsProcessor,
)
from transformers.utils import can_return_tuple

from hf_tokembed import _compat
from hf_tokembed.layers import marks
from hf_tokembed.models import feeding
from hf_tokembed.models.balancing import BalancedTags
from hf_tokembed.models.model import TokEmbedWithHead, view_of


class _Generating(TokEmbedWithHead, _compat.AdjustsProcessors, GenerationMixin):
    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: LogitsProcessorList | None = None,
        stopping_criteria: StoppingCriteriaList | None = None,
        prefix_allowed_tokens_fn: Any = None,
        synced_gpus: bool | None = None,
        assistant_model: Any = None,
        streamer: Any = None,
        negative_prompt_ids: Tensor | None = None,
        negative_prompt_attention_mask: Tensor | None = None,
        custom_generate: Any = None,
        *,
        balanced_tags: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """transformers' `generate`. With `balanced_tags`, only the innermost open tag may close, and all do close.

        It defaults to the entry of that name in the generation config, or False.

        No tag opens without room to close before the length limit, and a causal model also closes those that its prompt
        left open. This works with greedy search, sampling, beams and an assistant that shares the vocabulary, and
        overrules settings such as `no_repeat_ngram_size` where they leave no way to close. `stop_strings`,
        `stopping_criteria`, `max_time` and a tag token as `eos_token_id` are refused, since they can end the output
        inside a tag.
        """
        for settings in (generation_config, self.generation_config):
            if balanced_tags is None:
                balanced_tags = getattr(settings, "balanced_tags", None)
        # An assistant model is handed the main model's processors.
        if balanced_tags and not any(isinstance(each, BalancedTags) for each in logits_processor or ()):
            BalancedTags.refuse(kwargs | {"stopping_criteria": stopping_criteria})
            logits_processor = LogitsProcessorList([*(logits_processor or ()), BalancedTags(self.config.tag_ids)])
        return super().generate(
            inputs,
            generation_config,
            logits_processor,
            stopping_criteria,
            prefix_allowed_tokens_fn,
            synced_gpus,
            assistant_model,
            streamer,
            negative_prompt_ids,
            negative_prompt_attention_mask,
            custom_generate,
            **kwargs,
        )

    def init_continuous_batching(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError(
            'Continuous batching (generate_batch, cache_implementation="paged") would lose the open tags and the '
            "segment of each request. Call generate() on a padded batch."
        )

    def _adjust_processors(self, processors: LogitsProcessorList, settings: GenerationConfig) -> None:
        for processor in processors:
            if isinstance(processor, BalancedTags):
                processor.start(settings)
            elif isinstance(processor, UnbatchedClassifierFreeGuidanceLogitsProcessor):
                if self.config.is_encoder_decoder:
                    raise ValueError("guidance_scale would feed the decoder's tokens to the encoder. Leave it out.")
                if self._needs_history():  # With a cache, it would pass only the newest id.
                    processor.unconditional_context["use_cache"] = False


class TokEmbedForSeq2SeqLM(_Generating):
    """An encoder-decoder such as T5, BART or Marian, with the layer before its encoder.

    To the decoder, tag tokens are plain tokens, so targets may hold tags.

    Both tag modes and `segment_ids` apply in the encoder. T5 has no separator, so its segments come from that column
    alone. Where a family multiplies its token vectors by the root of their width, the tag term is multiplied with them.
    `TokEmbedModel` takes these backbones too. A decoder with a vocabulary of its own is refused, and so is
    `guidance_scale`.
    """

    _stock_class = AutoModelForSeq2SeqLM
    accepts_loss_kwargs = True

    @can_return_tuple
    @_compat.names_cache_as_stock
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: Any = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        token_type_ids: Tensor | None = None,
        segment_ids: Tensor | None = None,
        tag_spans: Tensor | None = None,
        global_attention_mask: Tensor | None = None,  # LED's. Unnamed, `generate` would refuse it and Trainer drop it.
        **kwargs: Any,
    ) -> Any:
        return self._run_on_labels(
            *(input_ids, attention_mask, token_type_ids, None, inputs_embeds, segment_ids, tag_spans),
            decoder_input_ids=decoder_input_ids,
            decoder_attention_mask=decoder_attention_mask,
            decoder_inputs_embeds=decoder_inputs_embeds,
            global_attention_mask=global_attention_mask,
            encoder_outputs=encoder_outputs,
            use_cache=use_cache,
            labels=labels,
            **{_compat.CACHE: cache},
            **kwargs,
        )

    def get_encoder(self, modality: str | None = None) -> Any:
        """The encoder behind the layer, as a `TokEmbedModel`. `generate` calls it itself, past `forward`."""
        return view_of(self, self._stock.get_encoder())

    def get_decoder(self) -> Any:
        return self._stock.get_decoder()

    @property
    def prepare_decoder_input_ids_from_labels(self) -> Any:
        """The backbone's method. `DataCollatorForSeq2Seq` looks whether there is one, and some families have none."""
        return self._stock.prepare_decoder_input_ids_from_labels


class TokEmbedForCausalLM(_Generating):
    """Predicts the next token. `generate` gives the same tokens with and without a cache.

    `guidance_scale` works, but its second pass runs without a cache.
    """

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
        takes_cache = _compat.CACHE in inspect.signature(stock_class.forward).parameters
        if not (takes_cache and _compat.uses_standard_cache(stock_class)):
            raise ValueError(f"{kind!r} generates with a cache of its own kind. Use a decoder such as GPT-2 or Llama.")

    def _build_head(self) -> None:
        self.accepts_loss_kwargs = getattr(self.backbone, "accepts_loss_kwargs", True)
        self._takes_positions = "position_ids" in inspect.signature(self.backbone.forward).parameters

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
        self._follow_config()
        inputs = self.backbone.prepare_inputs_for_generation(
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
        if segment_ids is not None:
            segment_ids = self._continue_segments(segment_ids, input_ids)
        if not skip:  # The prompt. What the model writes itself is not the tokenizer's doing.
            self._warn_of_other_mode(input_ids, tag_spans)
        mask, spans = feeding.padding_mask(attention_mask, length), tag_spans if self.config.use_tags else None
        openers, uses = self.embedding._count(input_ids, mask, segment_ids, spans)
        # `generate` may keep the ids on another device than the model's. A compiled step wants the same strides.
        uses = uses[..., skip:].clone(memory_format=torch.contiguous_format)
        return inputs | {"_counted": (openers.to(new_ids.device), uses.to(new_ids.device))}

    def _continue_segments(self, segment_ids: Tensor, input_ids: Tensor) -> Tensor:
        """Extend the prompt's segment ids over the generated tokens, counting on from its last one."""
        last = segment_ids.shape[1] - 1
        tail = input_ids[:, last:]
        steps = marks.count_separators(tail, torch.ones_like(tail, dtype=torch.bool), self.config.sep_token_id)
        return torch.cat([segment_ids[:, :last], segment_ids[:, last:] + steps], 1)


def _holds_tokens(cache: Cache | None) -> bool:
    return cache is not None and bool(cache.get_seq_length())
