"""The head that labels tokens."""

from collections.abc import Sequence

import numpy as np
from transformers import AutoModelForTokenClassification, PreTrainedModel

from hf_tokembed.models.heads.decoding import Decoder, Found, Logits
from hf_tokembed.models.heads.per_token import LabelPerToken
from hf_tokembed.spans.schemes import find_entities, read_labels


def _entities(logits: Logits, names: Sequence[str], threshold: float) -> Found:
    """An entity's score is the mean of its words' probabilities."""
    words = logits.of_words()
    classes, scores = words.likeliest()
    ranges, kinds = find_entities(read_labels(names), classes, words.texts)
    first, end = ranges.T
    chars, sums = np.stack([words.chars[first, 0], words.chars[end - 1, 1]], 1), np.append(0, scores.cumsum())
    return Found(words.texts[first], chars, kinds, (sums[end] - sums[first]) / (end - first))


class TokEmbedForTokenClassification(LabelPerToken):
    """Gives each token a label."""

    _stock_class = AutoModelForTokenClassification
    span_decoder = Decoder(_entities)


def decoder_of(model: PreTrainedModel) -> Decoder | None:
    """The head's own. One of transformers' token classifiers, which share no base class, is decoded as ours is."""
    labels_tokens = any(base.__name__.endswith("ForTokenClassification") for base in type(model).__mro__)
    return getattr(model, "span_decoder", TokEmbedForTokenClassification.span_decoder if labels_tokens else None)
