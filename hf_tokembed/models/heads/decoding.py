"""How `predict_spans` and a head turn logits into spans: the job offers `Logits`, and the head has a `Decoder`."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

# From the logits of a stretch of tokens, and the places in it where a span may start and where its last token may be,
# to spans. Those are [spans, 3], of an index into each list of places and a class, and then their scores.
Search = Callable[[Tensor, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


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


class Logits(Protocol):
    """The ways in which a head can have its model run over some texts of any length."""

    def of_words(self) -> Outputs: ...

    def of_targets(self) -> Outputs: ...

    def searched(self, search: Search, names: Sequence[str]) -> Found: ...


class Decoder(NamedTuple):
    # It also takes the names of the classes and the threshold. The job drops any span that scores less.
    decode: Callable[[Logits, Sequence[str], float], Found]
    takes_targets: bool = False  # it labels the spans that it is given, and otherwise finds its own among words
    threshold: float = 0.0  # where the caller gives none
    window: int | None = None  # the most tokens to read at once, where the caller gives no length
