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
        """Generate as transformers does, and with `balanced_tags=True` write only well-formed tags.

        Only the innermost open tag may then close, and every tag is closed before the output ends. No tag opens unless
        there is room to close it before the length limit. A causal model also closes the tags that its prompt left
        open. The default is the generation config's `balanced_tags`, or else False.

        This works with greedy search, sampling, beam search, and an assistant model that has the same vocabulary. It
        overrules a setting such as `no_repeat_ngram_size` where that would leave no way to close a tag. `stop_strings`,
        `stopping_criteria`, `max_time` and a tag token as `eos_token_id` are refused, because they could end the output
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
