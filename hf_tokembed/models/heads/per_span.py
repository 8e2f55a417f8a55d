"""What the heads that learn from `target_spans` and `span_labels` share."""

from typing import Any

import torch
from torch import Tensor

from hf_tokembed import _compat
from hf_tokembed.errors import RowValueError
from hf_tokembed.layers import marks
from hf_tokembed.models.model import TokEmbedWithHead


@torch.compiler.assume_constant_result  # So it runs, for real, while a graph is traced.
def _ignored_by_trainer() -> str:
    return " and ".join(_compat.trainer_settings_without_labels("span_labels"))


class LabelPerSpan(TokEmbedWithHead):
    _label_columns = ("target_spans", "span_labels")
    accepts_loss_kwargs = True

    def _take_label_count(self, given: dict[str, Any], span_labels: Tensor | None, *, lacks_targets: bool) -> Any:
        """Take out what is `given` only for Trainer's sake. Returns its count of labels over accumulated steps."""
        # Trainer counts and smooths only a column named `labels`, so `pad` gives it the span labels under both names.
        copy, total = given.pop("labels", None), given.pop("num_items_in_batch", None)
        if lacks_targets or (copy is not None and (span_labels is None or copy.shape != span_labels.shape)):
            raise ValueError(
                "This model reads the columns target_spans and span_labels, not labels. Give target_spans= to a "
                "tokenizer from hf_tokembed.load_tokenizer, or target_spans_column= to tokenize_dataset."
            )
        if self.training and copy is None and total is None and (ignored := _ignored_by_trainer()):
            raise ValueError(
                f"Trainer follows {ignored} only in a batch that has a column named labels. Give it "
                "data_collator=DataCollatorWithPadding(tokenizer), or have your collator copy span_labels to labels."
            )
        return total

    def _checked_spans(self, target_spans: Any, hidden: Tensor, mask: Tensor | None) -> Tensor:
        marks.check_integers("target_spans", target_spans, (hidden.shape[0], "spans", 2))
        spans = target_spans.to(hidden.device, torch.long)
        if mask is not None:
            faults = marks.starts_in_padding(spans[..., 0], spans[..., 1], mask.to(spans.device) != 0)
            if fault := marks.first_fault(faults, self.embedding.may_read(spans), "A target span lies over padding."):
                raise RowValueError(fault[0], f"the target span {spans[tuple(fault)].tolist()} {marks.OVER_PADDING}")
        return spans

    def _checked_labels(self, labels: Tensor, held: Tensor) -> Tensor:
        """With -100 for each span that its row has not `held`."""
        marks.check_integers("span_labels", labels, tuple(held.shape))
        labels = labels.to(held.device, torch.long).masked_fill(~held, -100)
        classes = self.config.text_config.num_labels
        unknown = (labels != -100) & ((labels < 0) | (labels >= classes))
        if fault := marks.first_fault(unknown, self.embedding.may_read(labels), "A span label has no class."):
            raise RowValueError(
                fault[0],
                f"span {fault[1]} has the label {int(labels[tuple(fault)])}, but the model has {classes} classes. "
                "Build it with the id2label that fits the tokenizer's label2id.",
            )
        return labels

    @staticmethod
    def _per_label(summed: Tensor, labels: Tensor, total: Tensor | int | None) -> Any:
        """A batch's loss, divided by the `total` of labels in all that Trainer accumulates. There may be none."""
        count = (labels != -100).sum() if total is None else torch.as_tensor(total, device=summed.device)
        return summed / count.clamp(min=1)
