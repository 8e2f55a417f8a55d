"""What the heads that generate share."""

from typing import Any

from torch import Tensor
from transformers import (
    GenerationConfig,
    GenerationMixin,
    LogitsProcessorList,
    StoppingCriteriaList,
    UnbatchedClassifierFreeGuidanceLogitsProcessor,
)

from hf_tokembed import _compat
from hf_tokembed.models import columns
from hf_tokembed.models.balancing import BalancedTags
from hf_tokembed.models.model import TokEmbedWithHead


class Generating(TokEmbedWithHead, _compat.AdjustsProcessors, _compat.StepsOfBackbone, GenerationMixin):
    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: LogitsProcessorList | None = None,
        stopping_criteria: StoppingCriteriaList | None = None,
        *args: Any,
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
        prompt = kwargs.get("input_ids", inputs)
        if prompt is not None and not self.config.is_encoder_decoder:  # An encoder checks its own call.
            columns.check_arrived(self.config, kwargs.get("segment_ids"), kwargs.get("tag_spans"))
        for settings in (generation_config, self.generation_config):
            if balanced_tags is None:
                balanced_tags = getattr(settings, "balanced_tags", None)
        # An assistant model is handed the main model's processors.
        if balanced_tags and not any(isinstance(each, BalancedTags) for each in logits_processor or ()):
            BalancedTags.refuse(kwargs | {"stopping_criteria": stopping_criteria})
            logits_processor = LogitsProcessorList([*(logits_processor or ()), BalancedTags(self.config.tag_ids)])
        return super().generate(inputs, generation_config, logits_processor, stopping_criteria, *args, **kwargs)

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
                    processor.model = self._on_bare_ids

    def _on_bare_ids(self, input_ids: Tensor, attention_mask: Tensor | None = None, **others: Any) -> Any:
        """A negative prompt has no way to bring columns, so it lacks none."""
        return self(input_ids, attention_mask, _counts=self._count(input_ids, attention_mask, None, None), **others)
