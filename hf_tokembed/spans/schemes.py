"""Label schemes such as IOB2, BIOES, BILOU and BMES: what a token's label says, and the entities that labels spell."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

OUTSIDE = "O"
MISSING = -1
# Whether a token with this prefix opens its entity, and whether it closes it.
_PREFIXES = {
    "B-": (True, False),
    "I-": (False, False),
    "M-": (False, False),
    "E-": (False, True),
    "L-": (False, True),
    "S-": (True, True),
    "U-": (True, True),
}


class Label(NamedTuple):
    """What a token's label says. `kind` is the entity's type, or None outside any."""

    kind: str | None
    opens: bool = False
    closes: bool = False


def read_label(name: str) -> Label:
    """A name without a prefix marks every token of its entity alike, as one with `I-` does."""
    if name[:2] in _PREFIXES:
        return Label(name[2:], *_PREFIXES[name[:2]])
    return Label(None if name == OUTSIDE else name)


def read_labels(names: Sequence[str]) -> list[Label]:
    """All of a model's labels. One that only looks prefixed, as `E-MAIL` does in a scheme without `E-`, is a type."""
    in_use = _prefixes_in_use({name for name in names if name != OUTSIDE})
    return [read_label(name) if name == OUTSIDE or name[:2] in in_use else Label(name) for name in names]


def _prefixes_in_use(names: set[str]) -> set[str]:
    """A scheme shows in a type that has several labels, or else in what most of the names start with."""
    prefixed = [name for name in names if name[:2] in _PREFIXES]
    counts = Counter(name[2:] for name in prefixed)
    several = {name[2:] for name in prefixed if name[:2] in ("B-", "I-") and counts[name[2:]] > 1}
    in_use = {"I-"} | {name[:2] for name in prefixed if name[2:] in several}
    if several or 2 * sum(name[:2] in ("B-", "I-") for name in names) > len(names):
        in_use.add("B-")
    # An entity of one word needs no other label of its type.
    for last, only in (("E-", "S-"), ("L-", "U-")):
        if last in in_use or all(name[:2] == only for name in names):
            in_use.add(only)
    return in_use


class Scheme:
    """The ids that a `label2id` has for the tokens of an entity."""

    def __init__(self, label2id: Mapping[Any, int]) -> None:
        self._label2id = label2id
        names = [name for name in label2id if isinstance(name, str)]
        self._labels = dict(zip(names, read_labels(names), strict=True))
        self._ids = {label: label2id[name] for name, label in self._labels.items() if label.kind not in (name, None)}

    def read(self, name: str) -> Label:
        return self._labels.get(name, Label(name))

    def id(self, kind: str, opens: bool = False, closes: bool = False) -> int:
        """That of the nearest label in the scheme, or MISSING. Not every scheme marks an entity's end, or its start."""
        nearest = [Label(kind, start, end) for start in (opens, False) for end in (closes, False)]
        return next((self._ids[label] for label in nearest if label in self._ids), self._label2id.get(kind, MISSING))


def iob2_names(kinds: Sequence[str]) -> list[str]:
    return [OUTSIDE, *(prefix + kind for kind in kinds if kind != OUTSIDE for prefix in ("B-", "I-"))]


def find_entities(labels: Sequence[Label], classes: np.ndarray, texts: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each entity's range of words, as [entities, 2], and its type.

    For each word in turn, `classes` has the index of its label in `labels`, and `texts` the number of its text. As in
    conlleval, a label that is out of turn starts an entity.
    """
    kinds = [None, *dict.fromkeys(label.kind for label in labels if label.kind is not None)]
    numbers = {kind: number for number, kind in enumerate(kinds)}
    table = np.array([(numbers[label.kind], label.opens, label.closes) for label in labels], np.int64)
    kind, opens, closes = table.reshape(-1, 3)[classes].T
    is_edge = np.ones(len(classes) + 1, bool)
    is_edge[1:-1] = (texts[1:] != texts[:-1]) | (kind[1:] != kind[:-1]) | (opens[1:] + closes[:-1] > 0)
    edges = np.flatnonzero(is_edge)
    ranges = np.stack([edges[:-1], edges[1:]], 1)[kind[edges[:-1]] > 0]
    return ranges, [str(kinds[index]) for index in kind[ranges[:, 0]].tolist()]
