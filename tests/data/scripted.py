"""A token classifier whose answers are given."""

import torch
from transformers import BertConfig, BertForTokenClassification
from transformers.modeling_outputs import TokenClassifierOutput


class ScriptedForTokenClassification(BertForTokenClassification):
    """Sure of the class that `answer` gives each token of a window's ids, and for -100 of the last class."""

    def __init__(self, tokenizer, names, answer):
        sizes = {"hidden_size": 1, "num_hidden_layers": 0, "num_attention_heads": 1}
        super().__init__(BertConfig(vocab_size=len(tokenizer), id2label=dict(enumerate(names)), **sizes))
        self.answer = answer

    def forward(self, input_ids, attention_mask, **_):
        logits = torch.zeros(*input_ids.shape, self.config.num_labels)
        for row, (ids, mask) in enumerate(zip(input_ids, attention_mask.bool(), strict=True)):
            classes = torch.tensor(self.answer(tuple(ids[mask].tolist()))).clamp(min=-1)
            logits[row, torch.arange(len(classes)), classes] = 50
        return TokenClassifierOutput(logits=logits)


def perfect_model(tokenizer, texts, spans):
    """It answers with the labels of `label_spans`, and with nonsense where those are -100. Each text fits a window."""
    kinds = sorted({kind for found in spans for _, _, kind in found})
    names = ["O", *(f"{prefix}-{kind}" for kind in kinds for prefix in "BI"), "B-nonsense"]
    label2id = {name: id for id, name in enumerate(names)}
    rows = tokenizer(texts, label_spans=spans, label2id=label2id, on_overlap="longest")
    labels = dict(zip(map(tuple, rows["input_ids"]), rows["labels"], strict=True))
    return ScriptedForTokenClassification(tokenizer, names, labels.get)
