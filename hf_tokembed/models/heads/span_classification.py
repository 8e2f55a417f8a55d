"""The model that labels given spans."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from hf_tokembed import _compat
from hf_tokembed.errors import RowValueError
from hf_tokembed.layers import marks
from hf_tokembed.layers.pooling import SpanPooler
from hf_tokembed.models import backbones
from hf_tokembed.models.columns import naming_backbone_columns, padding_mask
from hf_tokembed.models.heads.decoding import Decoder, Found, Outputs
from hf_tokembed.models.model import TokEmbedWithHead


def _labelled(targets: Outputs, names: Sequence[str]) -> Found:
    classes, scores = targets.likeliest()
    return Found(targets.texts, targets.chars, [names[id] if id >= 0 else None for id in classes.tolist()], scores)


@torch.compiler.assume_constant_result  # So it runs, for real, while a graph is traced.
def _ignored_by_trainer() -> str:
    return " and ".join(_compat.trainer_settings_without_labels("span_labels"))


class TokEmbedForSpanClassification(TokEmbedWithHead):
    """Gives each of a row's `target_spans` a label, in one pass: logits are [batch, spans, classes].

    `target_spans` [batch, spans, 2] holds token starts and ends, or [-1, -1] where there is no span. A linear head
    reads each span's `SpanPooler` vector, in `config.pool_mode`, joined with its first and last token. The loss is the
    mean over the `span_labels` [batch, spans] that have a span and are not -100.
    """

    _label_columns = ("target_spans", "span_labels")
    accepts_loss_kwargs = True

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
        # Trainer counts and smooths only a column named `labels`, so `pad` gives it the span labels under both names.
        copy, total = kwargs.pop("labels", None), kwargs.pop("num_items_in_batch", None)
        if target_spans is None or (copy is not None and (span_labels is None or copy.shape != span_labels.shape)):
            raise ValueError(
                "This model reads the columns target_spans and span_labels, not labels. Give target_spans= to a "
                "tokenizer from hf_tokembed.load_tokenizer, or target_spans_column= to tokenize_dataset."
            )
        if self.training and copy is None and total is None and (ignored := _ignored_by_trainer()):
            raise ValueError(
                f"Trainer follows {ignored} only in a batch that has a column named labels. Give it "
                "data_collator=DataCollatorWithPadding(tokenizer), or have your collator copy span_labels to labels."
            )
        columns = input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, segment_ids, tag_spans
        outputs = self._run(*columns, span_labels=span_labels, **kwargs)
        hidden = outputs.last_hidden_state
        batch, length, width = hidden.shape
        marks.check_integers("target_spans", target_spans, (batch, "spans", 2))
        spans = target_spans.to(hidden.device, torch.long)
        pooled = self.span_pooler(hidden, spans)
        self._check_off_padding(spans, padding_mask(attention_mask, length))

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

    def _check_off_padding(self, spans: Tensor, mask: Tensor | None) -> None:
        if mask is None:
            return
        faults = marks.starts_in_padding(spans[..., 0], spans[..., 1], mask.to(spans.device) != 0)
        if fault := marks.first_fault(faults, self.embedding.may_read(spans), "A target span lies over padding."):
            raise RowValueError(fault[0], f"the target span {spans[tuple(fault)].tolist()} {marks.OVER_PADDING}")

    def _loss(self, logits: Tensor, labels: Tensor, held: Tensor, total: Tensor | int | None) -> Any:
        """The sum over this batch, divided by the `total` of labels in all that Trainer accumulates."""
        marks.check_integers("span_labels", labels, tuple(held.shape))
        labels, classes = labels.to(logits.device, torch.long).masked_fill(~held, -100), logits.shape[-1]
        unknown = (labels != -100) & ((labels < 0) | (labels >= classes))
        if fault := marks.first_fault(unknown, self.embedding.may_read(labels), "A span label has no class."):
            raise RowValueError(
                fault[0],
                f"span {fault[1]} has the label {int(labels[tuple(fault)])}, but the model has {classes} classes. "
                "Build it with the id2label that fits the tokenizer's label2id.",
            )
        # Not the mean, which is NaN for a batch of windows that hold no span.
        summed = nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")
        count = (labels != -100).sum() if total is None else torch.as_tensor(total, device=summed.device)
        return summed / count.clamp(min=1)
