"""What a head must say for `predict_spans` to turn its logits into spans."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor


class Outputs(NamedTuple):
    """A head's logits for the words of some texts, or for their target spans."""

    texts: np.ndarray  # the text that each lies in
    chars: np.ndarray  # [items, 2]
    # Batch by batch, some of the items and their logits, so that none need be kept. An item without tokens has none.
    batches: Iterable[tuple[np.ndarray, Tensor]]

    def likeliest(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item's class, or -1, and the probability of that."""
        classes, scores = np.full(len(self.texts), -1), np.zeros(len(self.texts))
        for items, logits in self.batches:
            scores[items], classes[items] = (best.cpu().numpy() for best in logits.softmax(-1).max(-1))
        return classes, scores


class Found(NamedTuple):
    texts: np.ndarray
    chars: np.ndarray
    labels: Sequence[str | None]
    scores: np.ndarray


class Decoder(NamedTuple):
    decode: Callable[[Outputs, Sequence[str]], Found]  # which also takes the names of the classes
    takes_targets: bool  # it has logits for the spans that it is given, and otherwise for each word
