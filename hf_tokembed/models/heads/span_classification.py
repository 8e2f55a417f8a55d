"""The model that labels given spans."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from hf_tokembed.layers.pooling import SpanPooler
from hf_tokembed.models import backbones
from hf_tokembed.models.columns import naming_backbone_columns, padding_mask
from hf_tokembed.models.heads.decoding import Decoder, Found, Logits
from hf_tokembed.models.heads.per_span import LabelPerSpan


def _labelled(logits: Logits, names: Sequence[str], threshold: float) -> Found:
    targets = logits.of_targets()
    classes, scores = targets.likeliest()
    return Found(targets.texts, targets.chars, [names[id] if id >= 0 else None for id in classes.tolist()], scores)


class TokEmbedForSpanClassification(LabelPerSpan):
    """Gives a label to each span that you ask about, in one pass over the text.

    `target_spans` has the shape [batch, spans, 2]. It holds each span's start and end in tokens, or [-1, -1] as
    padding. The logits have the shape [batch, spans, classes]. A linear head computes them from the span's first token,
    its last token, and a vector that is pooled over the span as `config.pool_mode` says.

    `span_labels` has the shape [batch, spans]. The loss is the mean over the spans whose label is not -100.
    """

    span_decoder = Decoder(_labelled, takes_targets=True)

    def _build_head(self) -> None:
        width = self.config.hidden_size
        self.span_pooler = SpanPooler(width, self.config.pool_mode)
        self.dropout = nn.Dropout(backbones.head_dropout(self.config.text_config))
        # peft trains and saves a head named `classifier` or `score`, and the first is the name of the `pool_tags` head.
        self.score = nn.Linear(3 * width, self.config.text_config.num_labels)

    def follow_config(self) -> None:
        super().follow_config()
        if self.config.pool_mode != self.span_pooler.mode:
            raise ValueError(
                f"config.pool_mode became {self.config.pool_mode!r} after the head was built. "
                "Pass it to from_backbone, for_tokenizer or from_pretrained."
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
        target_spans: Tensor | None = None,
        span_labels: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        total = self._take_label_count(kwargs, span_labels, lacks_targets=target_spans is None)
        columns = input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, segment_ids, tag_spans
        outputs = self._run(*columns, span_labels=span_labels, **kwargs)
        hidden = outputs.last_hidden_state
        batch, length, width = hidden.shape
        spans = self._checked_spans(target_spans, hidden, padding_mask(attention_mask, length))
        pooled = self.span_pooler(hidden, spans)

        starts, ends = spans.unbind(-1)
        edges = torch.stack([starts, ends - 1], -1).clamp(0, length - 1).flatten(1)  # [B, 2 * S]
        edges = hidden.gather(1, edges[..., None].expand(-1, -1, width)).view(batch, spans.shape[1], 2 * width)
        features = torch.cat([pooled, edges.masked_fill((starts == ends)[..., None], 0)], -1)
        logits = self.score(self.dropout(features))
        return TokenClassifierOutput(
            loss=None if span_labels is None else self._loss(logits, span_labels, starts >= 0, total),
            logits=logits,
            hidden_states=outputs.get("hidden_states"),
            attentions=outputs.get("attentions"),
        )

    def _loss(self, logits: Tensor, labels: Tensor, held: Tensor, total: Tensor | int | None) -> Any:
        labels = self._checked_labels(labels, held)
        summed = nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")
        return self._per_label(summed, labels, total)
