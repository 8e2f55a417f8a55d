"""The head that labels or scores a whole row."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForSequenceClassification
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.utils import can_return_tuple

from hf_tokembed.layers import marks
from hf_tokembed.layers.pooling import SpanPooler
from hf_tokembed.models import backbones
from hf_tokembed.models.columns import naming_backbone_columns
from hf_tokembed.models.model import TokEmbedWithHead


class TokEmbedForSequenceClassification(TokEmbedWithHead):
    """Gives each row a label or a score.

    With `pool_tags`, a new head named `classifier` takes the place of transformers' own. It reads the first token, or
    on a causal backbone the last, together with one vector for each of those tags. That vector is pooled over all the
    text inside the tag. It is all zeros in a row that has no such text.
    """

    _stock_class = AutoModelForSequenceClassification
    _has_warned = False

    @classmethod
    def auto_class_for(cls, pool_tags: list[str] | None) -> Any:
        return AutoModel if pool_tags else cls._stock_class

    def _build_head(self) -> None:
        self._pool_tags = list(self.config.pool_tags or ())
        if not self._pool_tags:
            return
        if self.config.pool_last_token is None:  # A decoder's first token has seen nothing else.
            self.config.pool_last_token = backbones.is_causal(self._stock)
        width = self.config.hidden_size
        self.span_pooler = SpanPooler(width, self.config.pool_mode)
        self.dropout = nn.Dropout(backbones.head_dropout(self.config.text_config))
        self.classifier = nn.Linear(width * (1 + len(self._pool_tags)), self.config.text_config.num_labels)

    def follow_config(self) -> None:
        super().follow_config()
        tags, mode = list(self.config.pool_tags or ()), self.config.pool_mode
        if tags != self._pool_tags or (tags and mode != self.span_pooler.mode):
            raise ValueError(
                f"config.pool_tags and pool_mode became {tags} and {mode!r} after the head was built. "
                "Pass them to from_backbone, for_tokenizer or from_pretrained."
            )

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
        if not self._pool_tags:
            outputs = self._run(*columns, labels=labels, **kwargs)
            if labels is not None:
                self.config.problem_type = self.backbone.config.problem_type  # The stock head infers it from them.
            return outputs
        if input_ids is None:
            raise ValueError(
                "pool_tags finds its spans from input_ids, so inputs_embeds cannot take their place. Give input_ids."
            )
        outputs = self._run(*columns, labels=labels, **kwargs)
        features = self._pool(outputs.last_hidden_state, input_ids, attention_mask, tag_spans)
        logits = self.classifier(self.dropout(features))
        return SequenceClassifierOutput(
            loss=None if labels is None else self.loss_function(labels, logits, self.config),
            logits=logits,
            hidden_states=outputs.get("hidden_states"),
            attentions=outputs.get("attentions"),
        )

    def _pool(
        self, hidden_states: Tensor, input_ids: Tensor, attention_mask: Tensor | None, tag_spans: Tensor | None
    ) -> Tensor:
        """[B, L, H] to [B, (1 + T) * H], for T pooled tags."""
        batch, length, width = hidden_states.shape
        input_ids = input_ids.long()
        real = self.embedding.real_tokens(input_ids, attention_mask)
        all_tags = marks.constant(list(self.config.tag_ids.values()), input_ids)
        pooled_tags = marks.constant([self.config.tag_ids[name] for name in self._pool_tags], input_ids)
        if tag_spans is not None:
            marks.check_tag_spans(tag_spans, real, all_tags, self.embedding.may_read(input_ids))
        inside = marks.count_open_tags(input_ids, real, pooled_tags, tag_spans) > 0  # [B, T, L]
        inside = (inside & marks.text_tokens(input_ids, real, all_tags)[:, None]).to(hidden_states.device)
        if not self._has_warned and self.embedding.may_read(input_ids) and len(lacking := (~inside.any(-1)).nonzero()):
            self._has_warned = True
            row, tag = lacking[0].tolist()
            warnings.warn(
                f"Row {row} of a batch has no text inside <{self._pool_tags[tag]}>, so that tag is pooled as zeros. If "
                "it should have, check that truncation did not cut it. This warning is given once.",
                stacklevel=2,
            )

        # Sorting a tag's tokens to the front makes them one span, however many times the tag occurs.
        every_row = torch.arange(batch, device=hidden_states.device)
        # Distinct keys, because ONNX export knows no stable sort.
        order = (torch.arange(length, device=inside.device) + length * (~inside).long()).argsort(-1)
        counts = inside.sum(-1).view(-1, 1)
        spans = torch.stack([torch.zeros_like(counts), counts], -1)  # [B * T, 1, 2]
        pooled = self.span_pooler(hidden_states[every_row[:, None, None], order].flatten(0, 1), spans)

        first, last = real.int().argmax(-1), length - 1 - real.flip(-1).int().argmax(-1)
        summary = last if self.config.pool_last_token else first
        summaries = hidden_states[every_row, summary.to(every_row.device)]
        return torch.cat([summaries, pooled.view(batch, len(self._pool_tags) * width)], -1)
